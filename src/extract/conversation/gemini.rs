//! Gemini CLI: a header and messages, as JSON lines or, formerly, as one JSON object.
//!
//! Its `packages/core/src/services/chatRecordingService.ts` writes them. A message is appended
//! again whenever it changes, and its last copy holds.

use std::borrow::Cow;
use std::collections::HashMap;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use jiff::Timestamp;
use regex::bytes::Regex;
use serde::de::IgnoredAny;
use serde_json::Value;

use super::Agent;
use super::locations::{Project, first_member, from_environment};
use super::model::{Call, NamedBy, Part, Place, Record, Session, Speaker, Turn};
use super::parse::{self, Members, pattern};
use crate::extract::format::has_extension;
use crate::tree::Tree;
use crate::{Digest, RelPath};

/// Holds the logs, in a project's directory.
const CHATS: &[u8] = b"chats";

/// `@file` in a prompt appends the file after this.
const REFERENCED_FILES: &str = "--- Content from referenced files ---";

/// How the one object's messages start, as `JSON.stringify` indents them.
const MESSAGE_START: &[u8] = b"    {";

pub struct Gemini;

pub struct GeminiJson;

impl Agent for Gemini {
    fn name(&self) -> &'static str {
        "gemini"
    }

    fn wrote(&self, record: &Value) -> bool {
        record.has("sessionId") && record.has("projectHash")
    }

    fn read(&self, mut entry: Value) -> Record {
        if let Some(id) = entry.string("$rewindTo") {
            return Record {
                place: Place::Rewind(id),
                ..Record::default()
            };
        }
        if entry.has("type") || entry.has("role") {
            return message(entry);
        }
        let header = if entry.has("$set") {
            entry.remove("$set")
        } else {
            entry
        };
        Record {
            session: Session {
                id: header.string("sessionId"),
                started: header.string("startTime").or(header.string("start_time")),
                directory: None,
                directory_digest: header.string("projectHash"),
            },
            name: header
                .string("summary")
                .map(|name| (NamedBy::Summary, name)),
            ..Record::default()
        }
    }

    fn fact_hint(&self) -> &Regex {
        pattern!(r#""(summary|startTime|start_time|sessionId|write_file|replace)""#)
    }

    fn directories(&self, home: &Path) -> Vec<PathBuf> {
        let home = from_environment("GEMINI_CLI_HOME").unwrap_or(home.into());
        vec![home.join(".gemini/tmp")]
    }

    /// A log has only the SHA-256 of its project's path. Newer versions also write the path itself
    /// beside the `chats` directory, which tells of sessions that were started further down.
    fn is_of_project(&self, tree: &dyn Tree, path: &RelPath, project: &Project) -> Option<bool> {
        let chats = std::iter::successors(path.parent(), RelPath::parent)
            .find(|dir| dir.name() == CHATS)?;
        let marker = chats.parent()?.join(".project_root");
        let root = tree
            .read(&marker, libc::PATH_MAX as u64)
            .unwrap_or_default();
        let hash = first_member(tree, path, "projectHash")?;
        let mut roots = [project.path.as_os_str().as_bytes(), root.trim_ascii()].into_iter();
        Some(roots.any(|root| {
            Digest::of(root).to_string() == hash && project.includes(&root.to_path_lossy())
        }))
    }

    fn is_kept_at(&self, path: &RelPath) -> bool {
        self.is_log_name(path) && is_in_chats(path)
    }

    fn split<'a>(&self, piece: &'a [u8]) -> Vec<(u32, Cow<'a, [u8]>)> {
        let records: Vec<_> = parse::lines(piece).collect();
        // A half-written copy does not displace a whole one.
        let id =
            |json: &'a [u8]| message_id(json).filter(|_| json.trim_ascii_end().ends_with(b"}"));
        let numbered = || records.iter().copied().enumerate();
        let last: HashMap<_, _> = numbered()
            .filter_map(|(index, (_, json))| Some((id(json)?, index)))
            .collect();
        let current =
            numbered().filter(|&(index, (_, json))| id(json).is_none_or(|id| last[id] == index));
        current
            .map(|(_, (line, json))| (line, json.into()))
            .collect()
    }

    /// The copies of a message stay in one piece, where the last one can be told.
    fn can_end(&self, piece: &[u8], next: &[u8]) -> bool {
        message_id(next).is_some_and(|id| piece.lines().rev().find_map(message_id) != Some(id))
    }
}

/// A project's directory also holds checkpoints, plans and the shell's history.
fn is_in_chats(path: &RelPath) -> bool {
    path.names().any(|name| name == CHATS)
}

fn message_id(json: &[u8]) -> Option<&[u8]> {
    let found = pattern!(r#"\A\{\s*"id"\s*:\s*"([^"]+)""#).captures(json)?;
    Some(found.get(1)?.as_bytes())
}

impl Agent for GeminiJson {
    fn name(&self) -> &'static str {
        Gemini.name()
    }

    fn format_name(&self) -> &'static str {
        "gemini-json"
    }

    fn is_log_name(&self, path: &RelPath) -> bool {
        has_extension(path, &["json"])
    }

    fn first_records<'a>(&self, head: &'a [u8]) -> Vec<&'a [u8]> {
        // Most JSON files are no logs, and need not be parsed to tell.
        let may_be_log = pattern!(r#""(projectHash|lastUpdated)""#).is_match(head);
        Vec::from_iter(may_be_log.then_some(head))
    }

    fn wrote(&self, record: &Value) -> bool {
        (Gemini.wrote(record) && record.has("messages"))
            || (record["history"][0].has("parts") && record.has("lastUpdated"))
    }

    fn read(&self, entry: Value) -> Record {
        Gemini.read(entry)
    }

    fn fact_hint(&self) -> &Regex {
        Gemini.fact_hint()
    }

    fn directories(&self, home: &Path) -> Vec<PathBuf> {
        Gemini.directories(home)
    }

    fn is_of_project(&self, tree: &dyn Tree, path: &RelPath, project: &Project) -> Option<bool> {
        Gemini.is_of_project(tree, path, project)
    }

    fn is_kept_at(&self, path: &RelPath) -> bool {
        self.is_log_name(path) && is_in_chats(path)
    }

    /// Each message is a record, and so is each other member of the object. A piece starts with the
    /// object or with a message.
    fn split<'a>(&self, piece: &'a [u8]) -> Vec<(u32, Cow<'a, [u8]>)> {
        let mut cursor = Cursor {
            rest: piece,
            line: 0,
        };
        let mut in_messages = piece.starts_with(MESSAGE_START);
        let mut records = Vec::new();
        loop {
            cursor.skip(if in_messages { b"," } else { b",{}" });
            let line = cursor.line;
            match cursor.rest.first() {
                None => return records,
                Some(b']') if in_messages => {
                    in_messages = false;
                    cursor.advance(1);
                }
                Some(_) if in_messages => {
                    let message = cursor.value();
                    let content = pattern!(r#""(content|parts)""#).find(message);
                    let above = &message[..content.map_or(0, |found| found.start())];
                    records.push((line + above.find_iter("\n").count() as u32, message.into()));
                }
                Some(_) => {
                    let key = cursor.value();
                    cursor.skip(b":");
                    if matches!(key, br#""messages""# | br#""history""#)
                        && cursor.rest.starts_with(b"[")
                    {
                        in_messages = true;
                        cursor.advance(1);
                    } else {
                        records.push((
                            line,
                            [b"{", key, b":", cursor.value(), b"}"].concat().into(),
                        ));
                    }
                }
            }
        }
    }

    fn can_end(&self, _: &[u8], next: &[u8]) -> bool {
        next.trim_ascii_end() == MESSAGE_START
    }
}

/// Steps over the values of some JSON that need not be whole.
struct Cursor<'a> {
    rest: &'a [u8],
    line: u32,
}

impl<'a> Cursor<'a> {
    fn advance(&mut self, length: usize) -> &'a [u8] {
        let passed;
        (passed, self.rest) = self.rest.split_at(length);
        self.line += memchr::memchr_iter(b'\n', passed).count() as u32;
        passed
    }

    fn skip(&mut self, punctuation: &[u8]) {
        let is_skipped = |byte: &&u8| byte.is_ascii_whitespace() || punctuation.contains(byte);
        self.advance(self.rest.iter().take_while(is_skipped).count());
    }

    /// The next value. If it is damaged, all that is left.
    fn value(&mut self) -> &'a [u8] {
        let mut values = serde_json::Deserializer::from_slice(self.rest).into_iter::<IgnoredAny>();
        match values.next() {
            Some(Ok(_)) => self.advance(values.byte_offset()),
            _ => self.advance(self.rest.len()),
        }
    }
}

fn message(mut entry: Value) -> Record {
    let seconds = || {
        Some(
            Timestamp::from_second(entry["ts"].as_i64()?)
                .ok()?
                .to_string(),
        )
    };
    let time = entry.string("timestamp").or_else(seconds);
    let mut record = Record {
        place: entry.string("id").map_or(Place::Next, Place::Marked),
        ..Record::default()
    };
    let content = entry.remove(if entry.has("parts") {
        "parts"
    } else {
        "content"
    });
    match entry.string("type").or(entry.string("role")).as_deref() {
        Some("user") => record.turns = vec![Turn::new(Speaker::User, time, prompt(content))],
        Some("gemini" | "model") => record.turns = answer(entry, content, time),
        Some("info" | "warning" | "error") => {
            record.note = Some(parse::strings(&content).join(" "))
        }
        _ => {}
    }
    record
}

fn prompt(content: Value) -> Vec<Part> {
    let mut is_file = false;
    let read = |text: String| {
        if is_file {
            return vec![Part::Injected(text)];
        }
        match text.split_once(REFERENCED_FILES) {
            Some((own, files)) => {
                is_file = true;
                vec![Part::Text(own.into()), Part::Injected(files.into())]
            }
            None => parse::split_injected(text, &["session_context", "hook_context"], Part::Text),
        }
    };
    parts(content, read)
}

/// `text` reads the parts that are text. Calls and their results are in `toolCalls` as well.
fn parts(content: Value, mut text: impl FnMut(String) -> Vec<Part>) -> Vec<Part> {
    let read = |mut part: Value| match &part["inlineData"] {
        Value::Null if part["thought"] == true => vec![Part::Thinking(part.remove_text("text"))],
        Value::Null => text(part.remove_text("text")),
        image => vec![parse::image(image.text("mimeType"), image.text("data"))],
    };
    parse::blocks(content).flat_map(read).collect()
}

fn answer(mut entry: Value, content: Value, time: Option<String>) -> Vec<Turn> {
    let thought = |thought: Value| {
        let lines = [thought.text("subject"), thought.text("description")];
        Part::Thinking(lines.join("\n").trim().into())
    };
    let mut said: Vec<_> = parse::blocks(entry.remove("thoughts"))
        .map(thought)
        .collect();
    said.extend(parts(content, |text| vec![Part::Text(text)]));
    let mut results = Vec::new();
    for mut call in parse::blocks(entry.remove("toolCalls")) {
        let (id, name, arguments) = (
            call.remove_text("id"),
            call.remove_text("name"),
            call.remove("args"),
        );
        let responses = parse::blocks(call.remove("result")).map(|mut part| {
            let response = part.remove("functionResponse").remove("response");
            Part::Output(parse::strings(&response).join("\n") + part.text("text"))
        });
        let tool = Speaker::Tool {
            name: name.clone(),
            call: id.clone(),
            failed: matches!(call.text("status"), "error" | "cancelled"),
        };
        results.push(Turn::new(
            tool,
            call.string("timestamp"),
            responses.collect(),
        ));
        let is_write = matches!(name.as_str(), "write_file" | "replace");
        let writes = Vec::from_iter(arguments.string("file_path").filter(|_| is_write));
        said.push(Part::Call(Call {
            id,
            name,
            arguments,
            writes,
        }));
    }
    [Turn::new(Speaker::Assistant, time, said)]
        .into_iter()
        .chain(results)
        .collect()
}
