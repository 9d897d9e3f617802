//! The tool call behind a write, in `about` and in `log`.

use serde_json::{Value, json};

use super::Output;
use crate::escape::Escaped;
use crate::query::reports::tool_calls::ToolCall;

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

/// The agent, the tool, and where to read what led to the call.
pub fn describe(call: &ToolCall, out: &Output<'_>) -> String {
    let ToolCall { agent, conversation, write, .. } = call;
    let (tool, line) = (&write.tool, write.line);
    let log = out.paths().shown(call.source, &call.log);
    let place = format!("{agent} {tool} in conversations/{conversation}/{line}.md");
    format!("{}, {}:{line}", Escaped(place.as_bytes()), String::from_utf8_lossy(&log))
}

pub fn time(call: &ToolCall) -> Option<jiff::Timestamp> {
    jiff::Timestamp::from_millisecond(call.write.called_ms?).ok()
}
