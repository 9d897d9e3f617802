//! The tool call behind a write, in `about` and in `log`.

use bstr::ByteSlice;
use serde_json::{Value, json};

use super::Output;
use crate::Result;
use crate::escape::Escaped;
use crate::query::reports::{Change, ToolCall};

pub fn to_json(call: &ToolCall, out: &Output<'_>) -> Value {
    json!({
        "agent": call.agent,
        "tool": call.write.tool,
        "time": time(call).map(|time| format!("{time:.3}")),
        "conversation": call.conversation,
        "log": out.paths().absolute(call.source, &call.log).to_string_lossy(),
        "line": call.write.line,
    })
}

/// The row of `change`, with the call behind it if that is known.
pub fn change_to_json(change: &Change, call: Option<&ToolCall>, out: &Output<'_>) -> Result<Value> {
    let mut row = serde_json::to_value(change)?;
    if let Some(call) = call {
        row["inferred"] = to_json(call, out);
    }
    Ok(row)
}

/// The call and its place in the log, on one line.
pub fn describe(call: &ToolCall, out: &Output<'_>) -> String {
    let log = out.paths().shown(call.source, &call.log);
    let text = format!("{call}, {}:{}", log.as_bstr(), call.write.line);
    Escaped(text.as_bytes()).to_string()
}

/// What ends the line of a change.
pub fn inferred(call: Option<&ToolCall>, out: &Output<'_>) -> String {
    let text = call.map(|call| format!(" inferred: {}", describe(call, out)));
    text.unwrap_or_default()
}

pub fn time(call: &ToolCall) -> Option<jiff::Timestamp> {
    jiff::Timestamp::from_millisecond(call.write.called_ms?).ok()
}
