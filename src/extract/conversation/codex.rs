//! Codex: records of `{timestamp, type, payload}`. Its first versions wrote the payloads alone.
//!
//! The conversation is in the `response_item` records. `event_msg` records repeat it for display.

use std::path::{Path, PathBuf};

use regex::bytes::Regex;
use serde_json::Value;

use super::Agent;
use super::locations::from_environment;
use super::model::{Call, NamedBy, Part, Place, Record, Session, Speaker, Turn};
use super::parse::{self, Members, pattern};

const RECORD_TYPES: [&str; 5] = [
    "session_meta",
    "response_item",
    "event_msg",
    "turn_context",
    "world_state",
];

/// Codex records these as if the user had typed them.
const INJECTED: [&str; 7] = [
    "environment_context",
    "user_instructions",
    "user_shell_command",
    "user_action",
    "skill",
    "subagent_notification",
    "turn_aborted",
];

/// An editor's extension puts the open files before this.
const AFTER_EDITOR_CONTEXT: &str = "\n## My request for Codex:\n";

/// The lines of a patch that name a file.
const PATCH_FILE_LINES: [&str; 4] = [
    "*** Add File: ",
    "*** Update File: ",
    "*** Delete File: ",
    "*** Move to: ",
];

pub struct Codex;

impl Agent for Codex {
    fn name(&self) -> &'static str {
        "codex"
    }

    fn wrote(&self, record: &Value) -> bool {
        (RECORD_TYPES.contains(&record.text("type")) && record.has("payload"))
            || record["record_type"] == "state"
    }

    fn read(&self, mut entry: Value) -> Record {
        let time = entry.string("timestamp").or(entry.string("created_at"));
        let mut payload = entry.remove("payload");
        let mut record = Record {
            place: Place::Next,
            ..Record::default()
        };
        record.session.started = time.clone();
        match (entry.text("type"), payload.text("type")) {
            ("session_meta", _) => record.session = session(&payload, time),
            ("", _) if entry.has("instructions") => record.session = session(&entry, time),
            ("turn_context", _) => record.session.directory = payload.string("cwd"),
            ("response_item", _) => record.turns.extend(item(payload, time)),
            ("compacted", _) => {
                let text = vec![Part::Text(payload.remove_text("message"))];
                record.turns = vec![Turn::new(Speaker::Summary("the talk so far"), time, text)];
            }
            ("event_msg", "thread_name_updated") => {
                record.name = Some((NamedBy::User, payload.remove_text("thread_name")));
            }
            ("event_msg", "turn_aborted") => {
                record.note = Some(format!("Stopped: {}", payload.text("reason")));
            }
            ("event_msg", "thread_rolled_back") => {
                let count = payload["num_turns"].as_u64().unwrap_or(0);
                record.place = Place::Undo(count as usize);
                record.note = Some(format!("Turns backed out of: {count}"));
            }
            _ if payload.is_null() => record.turns.extend(item(entry, time)),
            _ => {}
        }
        if record.turns.iter().any(|turn| turn.prompt().is_some()) {
            record.place = Place::Prompt;
        }
        record
    }

    fn fact_hint(&self) -> &Regex {
        pattern!(r#"\*\*\* Begin Patch|"(thread_name_updated|turn_context)""#)
    }

    fn directories(&self, home: &Path) -> Vec<PathBuf> {
        let own = from_environment("CODEX_HOME").unwrap_or(home.join(".codex"));
        vec![own.join("sessions"), own.join("archived_sessions")]
    }
}

fn session(header: &Value, time: Option<String>) -> Session {
    Session {
        id: header.string("id"),
        started: header.string("timestamp").or(time),
        directory: header.string("cwd"),
        directory_digest: None,
    }
}

fn item(mut item: Value, time: Option<String>) -> Option<Turn> {
    let (speaker, parts) = match (item.text("type"), item.text("role")) {
        ("message" | "", "user") => (Speaker::User, content(item, prompt)),
        ("message" | "", "assistant") | ("agent_message", _) => (
            Speaker::Assistant,
            content(item, |text| vec![Part::Text(text)]),
        ),
        ("message", _) => (
            Speaker::System,
            content(item, |text| vec![Part::Injected(text)]),
        ),
        ("reasoning", _) => {
            let blocks = parse::blocks(item.remove("summary"));
            let thoughts = blocks.map(|mut block| Part::Thinking(block.remove_text("text")));
            (Speaker::Assistant, thoughts.collect())
        }
        (kind, _) if kind.ends_with("_call") => (Speaker::Assistant, vec![call(item)]),
        (kind, _) if kind.ends_with("_call_output") || kind.ends_with("_result") => result(item),
        _ => return None,
    };
    Some(Turn::new(speaker, time, parts))
}

/// `text` reads the blocks that are text.
fn content(mut message: Value, text: impl Fn(String) -> Vec<Part>) -> Vec<Part> {
    let blocks =
        parse::blocks(message.remove("content")).chain(parse::blocks(message.remove("message")));
    let read = |mut block: Value| match block.text("type") {
        _ if block.has("text") => text(block.remove_text("text")),
        "input_image" => vec![Part::Note("Image".into())],
        _ => vec![parse::unknown(&block)],
    };
    blocks.flat_map(read).collect()
}

fn prompt(text: String) -> Vec<Part> {
    if text.starts_with("# AGENTS.md instructions") {
        return vec![Part::Injected(text)];
    }
    if text.starts_with("<image") || text == "</image>" {
        return Vec::new();
    }
    match text.split_once(AFTER_EDITOR_CONTEXT) {
        Some((context, request)) => {
            vec![Part::Injected(context.into()), Part::Text(request.into())]
        }
        None => parse::split_injected(text, &INJECTED, Part::Text),
    }
}

/// Arguments and outputs are often JSON inside a string.
fn decoded(value: Value) -> Value {
    let json = value.as_str().filter(|text| text.starts_with('{'));
    json.and_then(|json| parse::value(json.as_bytes()))
        .unwrap_or(value)
}

fn call(mut item: Value) -> Part {
    let given = ["arguments", "input", "action"].map(|key| item.remove(key));
    let arguments = decoded(
        given
            .into_iter()
            .find(|value| !value.is_null())
            .unwrap_or_default(),
    );
    let name = item.string("name").or(item["function"].string("name"));
    let name = name.unwrap_or_else(|| item.text("type").trim_end_matches("_call").into());
    Part::Call(Call {
        id: item.remove_text("call_id"),
        writes: patched_files(&name, &arguments),
        name,
        arguments,
    })
}

/// `apply_patch` is a tool of its own, and also a command of the shell tool.
fn patched_files(tool: &str, arguments: &Value) -> Vec<String> {
    let texts = parse::strings(arguments);
    if tool != "apply_patch" && !texts.iter().any(|text| text.contains("apply_patch")) {
        return Vec::new();
    }
    let directory = Path::new(arguments.text("workdir"));
    let named = |line: &str| {
        let file = PATCH_FILE_LINES
            .iter()
            .find_map(|start| line.strip_prefix(start))?;
        Some(directory.join(file.trim()).to_string_lossy().into_owned())
    };
    texts
        .into_iter()
        .flat_map(str::lines)
        .filter_map(named)
        .collect()
}

fn result(mut item: Value) -> (Speaker, Vec<Part>) {
    let mut output = item.remove(if item.has("output") {
        "output"
    } else {
        "result"
    });
    let mut exit_code = None;
    let mut wrapped = decoded(output.clone());
    if wrapped.has("output") && wrapped.has("metadata") {
        exit_code = wrapped["metadata"]["exit_code"].as_i64();
        output = wrapped.remove("output");
    }
    let text = |mut block: Value| match block.has("type") {
        true => block.remove_text("text"),
        false => parse::strings(&block).join("\n"),
    };
    let texts: Vec<_> = parse::blocks(output).map(text).collect();
    let failure =
        pattern!(r"\A(Exit code: -?[1-9]|apply_patch verification failed|patch rejected|aborted)");
    let speaker = Speaker::Tool {
        name: item.remove_text("name"),
        call: item.remove_text("call_id"),
        failed: exit_code.is_some_and(|code| code != 0)
            || texts
                .first()
                .is_some_and(|text| failure.is_match(text.as_bytes())),
    };
    (speaker, texts.into_iter().map(Part::Output).collect())
}
