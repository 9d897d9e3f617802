//! What the agents' modules share in reading JSON.

use std::fmt;
use std::sync::LazyLock;

use bstr::ByteSlice;
use regex::{Captures, Regex};
use serde::Deserializer;
use serde::de::{MapAccess, Visitor};
use serde_json::{Map, Value};

use super::model::Part;

/// A parsed value takes about a hundred bytes, however short it is in the file.
const MAX_VALUES: usize = 1 << 20;

/// The records of JSON lines, each after the number of its line from 0. A lone carriage return
/// ends a record too, though not a line.
pub fn lines(piece: &[u8]) -> impl Iterator<Item = (u32, &[u8])> {
    let lines = (0..).zip(piece.lines());
    let records =
        lines.flat_map(|(number, line)| line.split_str("\r").map(move |json| (number, json)));
    records.filter(|(_, json)| !json.trim_ascii().is_empty())
}

/// Parses as JavaScript would. That cuts long output between the halves of a surrogate pair, and
/// such a half, like an invalid byte, must not cost the whole message.
pub fn value(json: &[u8]) -> Option<Value> {
    static ESCAPE: LazyLock<Regex> = LazyLock::new(|| {
        let pattern =
            r"(?i-u)\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}|(\\ud[89a-f][0-9a-f]{2})|\\\\";
        Regex::new(pattern).expect("it is tested")
    });
    if json.len() > MAX_VALUES && memchr::memchr2_iter(b',', b'[', json).count() > MAX_VALUES {
        return None;
    }
    let mended = |_| {
        let json = String::from_utf8_lossy(json);
        // Logs that were joined keep the byte order mark of each.
        let json = json.trim_start_matches('\u{feff}');
        serde_json::from_str(&ESCAPE.replace_all(json, |escape: &Captures<'_>| {
            escape.get(1).map_or(&escape[0], |_| "\u{fffd}").to_owned()
        }))
    };
    serde_json::from_slice(json).or_else(mended).ok()
}

/// The members of an object that may be cut short. The one at the cut is null.
pub fn first_members(json: &[u8]) -> Value {
    struct Collect<'a>(&'a mut Map<String, Value>);

    impl<'de> Visitor<'de> for Collect<'_> {
        type Value = ();

        fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
            formatter.write_str("an object")
        }

        fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
            while let Some(key) = map.next_key::<String>()? {
                let member = self.0.entry(key).or_insert(Value::Null);
                *member = map.next_value()?;
            }
            Ok(())
        }
    }

    let mut members = Map::new();
    let _ = serde_json::Deserializer::from_slice(json).deserialize_map(Collect(&mut members));
    Value::Object(members)
}

/// Reading the members of a record, any of which may be absent or of another type.
pub trait Members {
    /// The member as a string, or the empty string.
    fn text(&self, key: &str) -> &str;

    /// A copy of the member, if it is a string that is not empty.
    fn string(&self, key: &str) -> Option<String>;

    /// Whether the member is there, even as null.
    fn has(&self, key: &str) -> bool;

    /// Moves the member out, or gives null.
    fn remove(&mut self, key: &str) -> Value;

    /// Moves a string out, or gives the empty string.
    fn remove_text(&mut self, key: &str) -> String;
}

impl Members for Value {
    fn text(&self, key: &str) -> &str {
        self[key].as_str().unwrap_or_default()
    }

    fn string(&self, key: &str) -> Option<String> {
        Some(self.text(key))
            .filter(|text| !text.is_empty())
            .map(String::from)
    }

    fn has(&self, key: &str) -> bool {
        self.get(key).is_some()
    }

    fn remove(&mut self, key: &str) -> Value {
        self.get_mut(key).map(Value::take).unwrap_or_default()
    }

    fn remove_text(&mut self, key: &str) -> String {
        match self.remove(key) {
            Value::String(text) => text,
            _ => String::new(),
        }
    }
}

/// The blocks of some content, which may also be one block or a bare string.
pub fn blocks(content: Value) -> impl Iterator<Item = Value> {
    let blocks = match content {
        Value::Array(blocks) => blocks,
        Value::Null => Vec::new(),
        one => vec![one],
    };
    blocks.into_iter().map(|block| match block {
        Value::String(_) => Value::from_iter([("type", "text".into()), ("text", block)]),
        _ => block,
    })
}

/// Every string in `value`, in order, without the keys.
pub fn strings(value: &Value) -> Vec<&str> {
    match value {
        Value::String(text) if !text.is_empty() => vec![text],
        Value::Array(items) => items.iter().flat_map(strings).collect(),
        Value::Object(members) => members.values().flat_map(strings).collect(),
        _ => Vec::new(),
    }
}

/// The note for an image that is given in base64.
pub fn image(media_type: &str, data: &str) -> Part {
    let bytes = data.trim_end_matches('=').len() * 3 / 4;
    Part::Note(format!("Image: {media_type}, {bytes} bytes"))
}

/// The note for a block of a type that we do not know.
pub fn unknown(block: &Value) -> Part {
    Part::Note(format!("Not shown: a block of type {}", block.text("type")))
}

/// Sets apart the elements that an agent adds to a text, such as `<skill …>…</skill>`. They have
/// one of these `tags`, and start a line or follow one another. `own` wraps the rest.
pub fn split_injected(text: String, tags: &[&str], own: fn(String) -> Part) -> Vec<Part> {
    let (mut parts, mut done) = (Vec::new(), 0);
    for start in memchr::memchr_iter(b'<', text.as_bytes()) {
        let Some(before) = text.get(done..start) else {
            continue;
        };
        let opens = |tag: &&&str| {
            let rest = text[start + 1..].strip_prefix(**tag);
            rest.is_some_and(|rest| rest.starts_with([' ', '>']))
        };
        let Some(tag) = tags.iter().find(opens) else {
            continue;
        };
        let indent = before.trim_end_matches([' ', '\t']);
        if !indent.is_empty() && !indent.ends_with('\n') {
            continue;
        }
        let closing = format!("</{tag}>");
        let Some(length) = text[start..].find(&closing) else {
            break;
        };
        parts.extend((!before.trim().is_empty()).then(|| own(before.trim().into())));
        done = start + length + closing.len();
        parts.push(Part::Injected(text[start..done].into()));
    }
    if done == 0 {
        return vec![own(text)];
    }
    let rest = text[done..].trim();
    parts.extend((!rest.is_empty()).then(|| own(rest.into())));
    parts
}

/// Compiles a pattern of ours once.
macro_rules! pattern {
    ($pattern:literal) => {{
        static PATTERN: std::sync::LazyLock<regex::bytes::Regex> = std::sync::LazyLock::new(|| {
            regex::bytes::Regex::new(concat!("(?-u)", $pattern)).expect("it is tested")
        });
        &*PATTERN
    }};
}
pub(super) use pattern;
