//! Pi: a header, then a tree of entries. Its `docs/session-format.md` describes them.

use std::path::{Path, PathBuf};

use regex::bytes::Regex;
use serde_json::Value;

use super::Agent;
use super::locations::from_environment;
use super::model::{Call, NamedBy, Part, Place, Record, Session, Speaker, Turn};
use super::parse::{self, Members, pattern};

/// `/skill:name` and `@file` put these before the user's words.
const INJECTED: [&str; 2] = ["skill", "file"];

pub struct Pi;

impl Agent for Pi {
    fn name(&self) -> &'static str {
        "pi"
    }

    fn wrote(&self, record: &Value) -> bool {
        record["type"] == "session"
            && record["id"].is_string()
            && (record.has("cwd") || record.has("version"))
    }

    fn read(&self, mut entry: Value) -> Record {
        let mut record = Record::default();
        // Unlike a null one, a missing parent means that the entry is no part of the tree.
        if let Some(id) = entry.string("id").filter(|_| entry.has("parentId")) {
            let parent = entry.string("parentId");
            record.place = Place::Node { id, parent };
        }
        let time = entry.string("timestamp");
        let summary = |of, entry: &mut Value| {
            let text = Part::Text(entry.remove_text("summary"));
            vec![Turn::new(Speaker::Summary(of), time.clone(), vec![text])]
        };
        match entry.remove_text("type").as_str() {
            "session" => {
                record.session = Session {
                    id: entry.string("id"),
                    started: time,
                    directory: entry.string("cwd"),
                    directory_digest: None,
                };
            }
            "message" => record.turns = vec![message(entry.remove("message"), time)],
            "custom_message" => record.turns = vec![custom_message(entry, time)],
            "compaction" => record.turns = summary("the talk so far", &mut entry),
            "branch_summary" => record.turns = summary("another branch", &mut entry),
            "model_change" => {
                let (provider, model) = (entry.text("provider"), entry.text("modelId"));
                record.note = Some(format!("Model: {provider}/{model}"));
            }
            "thinking_level_change" => {
                record.note = Some(format!("Thinking level: {}", entry.text("thinkingLevel")));
            }
            "session_info" => {
                record.note = Some(format!("Session named: {}", entry.text("name")));
                record.name = Some((NamedBy::User, entry.remove_text("name")));
            }
            _ => {}
        }
        record
    }

    fn fact_hint(&self) -> &Regex {
        pattern!(r#""(session_info|write|edit)""#)
    }

    fn directories(&self, home: &Path) -> Vec<PathBuf> {
        let own = from_environment("PI_CODING_AGENT_DIR").unwrap_or(home.join(".pi/agent"));
        let moved = from_environment("PI_CODING_AGENT_SESSION_DIR");
        moved.into_iter().chain([own.join("sessions")]).collect()
    }
}

fn message(mut message: Value, time: Option<String>) -> Turn {
    let (speaker, parts) = match message.remove_text("role").as_str() {
        "user" => {
            let own = |text| parse::split_injected(text, &INJECTED, Part::Text);
            (Speaker::User, content(&mut message, own))
        }
        "assistant" => (Speaker::Assistant, answer(message)),
        "system" => (
            Speaker::System,
            content(&mut message, |text| vec![Part::Injected(text)]),
        ),
        "toolResult" => result(message),
        "bashExecution" => (Speaker::Shell, shell(&message)),
        "custom" | "hookMessage" => return custom_message(message, time),
        other => (
            Speaker::Extension(other.into()),
            content(&mut message, |text| vec![Part::Text(text)]),
        ),
    };
    Turn::new(speaker, time, parts)
}

/// What an extension hides from the user is meant for the model alone.
fn custom_message(mut entry: Value, time: Option<String>) -> Turn {
    let speaker = Speaker::Extension(format!("Message: {}", entry.text("customType")));
    let kind = if entry["display"] == false {
        Part::Injected
    } else {
        Part::Text
    };
    Turn::new(speaker, time, content(&mut entry, |text| vec![kind(text)]))
}

fn answer(mut message: Value) -> Vec<Part> {
    let mut parts = content(&mut message, |text| vec![Part::Text(text)]);
    match (message.text("stopReason"), message.text("errorMessage")) {
        ("" | "stop" | "toolUse", _) => {}
        (reason, "") => parts.push(Part::Note(format!("Stopped: {reason}"))),
        (reason, error) => parts.push(Part::Note(format!("Stopped: {reason}: {error}"))),
    }
    parts
}

fn result(mut message: Value) -> (Speaker, Vec<Part>) {
    let speaker = Speaker::Tool {
        name: message.remove_text("toolName"),
        call: message.remove_text("toolCallId"),
        failed: message["isError"] == true,
    };
    // A tool can call others, whose results are not recorded.
    let nested = parse::blocks(message.remove("nestedCalls").remove("calls")).map(|nested| {
        let succeeded = matches!(nested.text("status"), "ok" | "");
        let mut call = call(nested);
        call.writes.retain(|_| succeeded);
        Part::Call(call)
    });
    let output = content(&mut message, |text| vec![Part::Output(text)]);
    (speaker, nested.chain(output).collect())
}

fn shell(message: &Value) -> Vec<Part> {
    let text = format!("$ {}\n{}", message.text("command"), message.text("output"));
    let outcome = match message["exitCode"].as_i64() {
        _ if message["cancelled"] == true => Some("Cancelled".into()),
        None | Some(0) => None,
        Some(status) => Some(format!("Exit status {status}")),
    };
    [Part::Output(text)]
        .into_iter()
        .chain(outcome.map(Part::Note))
        .collect()
}

/// The content of a message. `text` reads the blocks that are text.
fn content(message: &mut Value, text: impl Fn(String) -> Vec<Part>) -> Vec<Part> {
    let parts = |mut block: Value| match block.text("type") {
        "text" => text(block.remove_text("text")),
        "thinking" => vec![Part::Thinking(block.remove_text("thinking"))],
        "toolCall" => vec![Part::Call(call(block))],
        "image" => vec![parse::image(block.text("mimeType"), block.text("data"))],
        _ => vec![parse::unknown(&block)],
    };
    parse::blocks(message.remove("content"))
        .flat_map(parts)
        .collect()
}

fn call(mut block: Value) -> Call {
    let (name, arguments) = (block.remove_text("name"), block.remove("arguments"));
    let path = arguments.string("path").or(arguments.string("file_path"));
    let written = path.filter(|_| matches!(name.as_str(), "write" | "edit"));
    Call {
        id: block.remove_text("id"),
        // Pi's tools take `@path` for `path`.
        writes: Vec::from_iter(written.map(|path| path.trim_start_matches('@').into())),
        name,
        arguments,
    }
}
