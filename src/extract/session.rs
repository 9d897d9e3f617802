//! The lines of a Pi session file.
//!
//! The Pi SDK adds types and members over time, so everything is optional and unknown ones are
//! passed over.

use std::sync::LazyLock;

use bstr::ByteSlice;
use regex::{Captures, Regex};
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::facts::{Facts, Property, SUMMARY_LENGTH, squeeze};
use super::format::{Block, FactReader, FileFormat, Location, has_extension};
use crate::RelPath;

/// The metadata key under which a session file's id is catalogued.
pub const ID_KEY: &str = "session.id";

/// The metadata key for the time at which a session began.
pub const STARTED_KEY: &str = "session.started";

const TITLE_LENGTH: usize = 80;

/// Parses a line as JavaScript would. That cuts long output between the halves of a surrogate
/// pair, and such a half, like an invalid byte, must not cost the whole message.
pub fn parse_line<T: DeserializeOwned>(line: &[u8]) -> serde_json::Result<T> {
    static ESCAPE: LazyLock<Regex> = LazyLock::new(|| {
        let pattern =
            r"(?i-u)\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}|(\\ud[89a-f][0-9a-f]{2})|\\\\";
        Regex::new(pattern).expect("it is tested")
    });
    serde_json::from_slice(line).or_else(|_| {
        let line = String::from_utf8_lossy(line);
        serde_json::from_str(&ESCAPE.replace_all(&line, |escape: &Captures<'_>| {
            escape.get(1).map_or(&escape[0], |_| "\u{fffd}").to_owned()
        }))
    })
}

/// The format.
pub struct Pi;

impl FileFormat for Pi {
    fn name(&self) -> &'static str {
        "pi"
    }

    fn recognizes(&self, path: &RelPath, head: &[u8]) -> bool {
        has_extension(path, &["jsonl"]) && facts(&head.to_str_lossy()).is_some()
    }

    fn blocks<'a>(&self, piece: &'a [u8]) -> Vec<Block<'a>> {
        super::json::Json.blocks(piece)
    }

    fn fact_reader(&self) -> Box<dyn FactReader> {
        Box::new(Head(Vec::new()))
    }
}

struct Head(Vec<u8>);

impl FactReader for Head {
    fn read(&mut self, piece: &[u8]) {
        if self.0.len() < 64 << 10 {
            self.0.extend_from_slice(piece);
        }
    }

    fn finish(self: Box<Self>, _: &Location<'_>) -> Facts {
        facts(&self.0.to_str_lossy()).unwrap_or_default()
    }
}

/// The facts of a file that starts with `head`, if it is a session. It is titled by its first prompt.
fn facts(head: &str) -> Option<Facts> {
    let head = head.trim_start_matches('\u{feff}');
    let mut lines = head.lines().filter(|line| !line.trim().is_empty());
    let header: Value = parse_line(lines.next()?.as_bytes()).ok()?;
    if header["type"] != "session" || !header["id"].is_string() {
        return None;
    }
    let prompt = lines
        .filter_map(|line| parse_line::<Value>(line.as_bytes()).ok())
        .find(|entry| entry["message"]["role"] == "user")
        .and_then(|entry| Some(first_text(&entry["message"]["content"])?.to_owned()))
        .unwrap_or_default();
    let members = [
        (ID_KEY, "id"),
        (STARTED_KEY, "timestamp"),
        ("session.cwd", "cwd"),
    ];
    Some(Facts {
        title: squeeze(&prompt, TITLE_LENGTH).unwrap_or_default(),
        summary: squeeze(&prompt, SUMMARY_LENGTH),
        metadata: members
            .into_iter()
            .filter_map(|(key, member)| Some(Property::new(key, header[member].as_str()?)))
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
