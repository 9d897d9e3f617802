//! The lines of a Pi session file.
//!
//! The Pi SDK adds types and members over time, so everything is optional and unknown ones are
//! passed over.

use serde_json::Value;

use super::{Facts, SUMMARY_LENGTH, squeeze};

/// The metadata key under which a session file's id is catalogued.
pub const ID_KEY: &str = "session.id";

const TITLE_LENGTH: usize = 80;

/// The facts of a file that starts with `head`, if it is a session. It is titled by its first prompt.
pub(super) fn facts(head: &str) -> Option<Facts> {
    let mut lines = head.lines().filter(|line| !line.trim().is_empty());
    let header: Value = serde_json::from_str(lines.next()?).ok()?;
    if header["type"] != "session" || !header["id"].is_string() {
        return None;
    }
    let prompt = lines
        .filter_map(|line| serde_json::from_str::<Value>(line).ok())
        .find(|entry| entry["message"]["role"] == "user")
        .and_then(|entry| Some(first_text(&entry["message"]["content"])?.to_owned()))
        .unwrap_or_default();
    let members = [
        (ID_KEY, "id"),
        ("session.started", "timestamp"),
        ("session.cwd", "cwd"),
    ];
    Some(Facts {
        title: squeeze(&prompt, TITLE_LENGTH).unwrap_or_default(),
        summary: squeeze(&prompt, SUMMARY_LENGTH),
        metadata: members
            .into_iter()
            .filter_map(|(key, member)| Some((key.into(), header[member].as_str()?.into())))
            .collect(),
        ..Facts::default()
    })
}

/// A message's `content` is a string or a list of blocks.
fn first_text(content: &Value) -> Option<&str> {
    let in_blocks = || {
        content
            .as_array()?
            .iter()
            .find_map(|block| block["text"].as_str())
    };
    content.as_str().or_else(in_blocks)
}
