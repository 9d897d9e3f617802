//! Claude Code: no header, and about twenty types of record, of which two are messages.

use std::path::{Path, PathBuf};

use regex::bytes::Regex;
use serde_json::Value;

use super::Agent;
use super::locations::from_environment;
use super::model::{Call, NamedBy, Part, Place, Record, Session, Speaker, Turn};
use super::parse::{self, Members, pattern};

/// Claude Code records these as if the user had typed them.
const INJECTED: [&str; 9] = [
    "system-reminder",
    "command-message",
    "local-command-caveat",
    "local-command-stdout",
    "local-command-stderr",
    "ide_opened_file",
    "ide_selection",
    "task-notification",
    "user-prompt-submit-hook",
];

/// Commands whose arguments say nothing to the model.
const SETTINGS: [&str; 8] = [
    "/add-dir", "/config", "/effort", "/mcp", "/model", "/plugin", "/rename", "/resume",
];

pub struct Claude;

impl Agent for Claude {
    fn name(&self) -> &'static str {
        "claude"
    }

    fn wrote(&self, record: &Value) -> bool {
        let has = |keys: &[&str]| keys.iter().all(|key| record.has(key));
        has(&["parentUuid", "isSidechain"])
            || match record.text("type") {
                "user" | "assistant" => has(&["sessionId", "uuid", "message"]),
                "summary" => has(&["leafUuid"]),
                "file-history-snapshot" => has(&["messageId"]),
                "queue-operation" | "permission-mode" => has(&["sessionId"]),
                _ => false,
            }
    }

    fn read(&self, mut entry: Value) -> Record {
        let time = entry.string("timestamp");
        // A subagent's log has the session id of its parent.
        let subagent = entry
            .string("agentId")
            .filter(|_| entry["isSidechain"] == true);
        let mut record = Record {
            session: Session {
                id: subagent
                    .map(|id| format!("agent-{id}"))
                    .or(entry.string("sessionId")),
                started: time.clone(),
                directory: entry.string("cwd"),
                directory_digest: None,
            },
            place: Place::Next,
            ..Record::default()
        };
        let turn = |speaker, parts| vec![Turn::new(speaker, time.clone(), parts)];
        match entry.text("type") {
            "user" => {
                record.turns = from_user(&mut entry, &time);
                // Parallel tool calls fork the tree of parents too, so only a prompt starts a branch.
                if let Some(parent) = entry.string("parentUuid")
                    && record.turns.iter().any(|turn| turn.prompt().is_some())
                {
                    record.place = Place::Retry(parent);
                }
            }
            "assistant" => record.turns = turn(Speaker::Assistant, answer(entry)),
            "tool_use" => record.turns = turn(Speaker::Assistant, vec![call(entry)]),
            "tool_result" => record.turns = vec![result(entry, time)],
            "attachment" => record.turns = queued_prompt(entry.remove("attachment"), time),
            "summary" => record.name = Some((NamedBy::Summary, entry.remove_text("summary"))),
            "ai-title" => record.name = Some((NamedBy::Model, entry.remove_text("aiTitle"))),
            "custom-title" => record.name = Some((NamedBy::User, entry.remove_text("customTitle"))),
            _ => {}
        }
        record
    }

    fn fact_hint(&self) -> &Regex {
        pattern!(r#""(summary|ai-title|custom-title|Write|Edit|MultiEdit|NotebookEdit)""#)
    }

    fn directories(&self, home: &Path) -> Vec<PathBuf> {
        let own = from_environment("CLAUDE_CONFIG_DIR").unwrap_or(home.join(".claude"));
        vec![own.join("projects")]
    }
}

/// Tools' results are the user's records too. `toolUseResult` only repeats them.
fn from_user(entry: &mut Value, time: &Option<String>) -> Vec<Turn> {
    let blocks = parse::blocks(entry.remove("message").remove("content"));
    let (results, own): (Vec<_>, Vec<_>) = blocks.partition(|block| block["type"] == "tool_result");
    let speaker = if entry["isCompactSummary"] == true {
        Speaker::Summary("the talk so far")
    } else if entry["isMeta"] == true {
        Speaker::System
    } else if entry["origin"]["kind"] == "task-notification" {
        Speaker::Extension("Notification".into())
    } else {
        Speaker::User
    };
    let said = Turn::new(speaker, time.clone(), parts(own, prompt));
    let results = results.into_iter().map(|block| result(block, time.clone()));
    results.chain([said]).collect()
}

/// What the user types while the model works is recorded only here.
fn queued_prompt(mut attachment: Value, time: Option<String>) -> Vec<Turn> {
    if attachment["type"] != "queued_command" || attachment["commandMode"] != "prompt" {
        return Vec::new();
    }
    let blocks = parse::blocks(attachment.remove("prompt"));
    vec![Turn::new(Speaker::User, time, parts(blocks, prompt))]
}

fn prompt(text: String) -> Vec<Part> {
    let element = |tag: &str| {
        let (_, rest) = text.split_once(&format!("<{tag}>"))?;
        Some(rest.split_once(&format!("</{tag}>"))?.0.trim())
    };
    if text.starts_with("<command-")
        && let Some(command) = element("command-name")
    {
        let arguments = element("command-args").unwrap_or_default();
        if arguments.is_empty() || SETTINGS.contains(&command) {
            return vec![Part::Note(
                format!("Command: {command} {arguments}").trim_end().into(),
            )];
        }
        return vec![
            Part::Note(format!("Command: {command}")),
            Part::Text(arguments.into()),
        ];
    }
    if text.starts_with("<bash-") {
        let command = element("bash-input").map(|command| format!("$ {command}"));
        let printed = ["bash-stdout", "bash-stderr"]
            .into_iter()
            .filter_map(element);
        let lines: Vec<_> = command.as_deref().into_iter().chain(printed).collect();
        return vec![Part::Output(lines.join("\n"))];
    }
    if text.starts_with("[Request interrupted by user") {
        return vec![Part::Note("Interrupted".into())];
    }
    parse::split_injected(text, &INJECTED, Part::Text)
}

fn answer(mut entry: Value) -> Vec<Part> {
    let kind = if entry["isApiErrorMessage"] == true {
        Part::Note
    } else {
        Part::Text
    };
    let blocks = parse::blocks(entry.remove("message").remove("content"));
    parts(blocks, |text| vec![kind(text)])
}

fn result(mut block: Value, time: Option<String>) -> Turn {
    let speaker = Speaker::Tool {
        name: block.remove_text("name"),
        call: block.remove_text("tool_use_id"),
        failed: block["is_error"] == true,
    };
    let blocks =
        parse::blocks(block.remove("content")).chain(parse::blocks(block.remove("output")));
    let output = |text| parse::split_injected(text, &["system-reminder"], Part::Output);
    Turn::new(speaker, time, parts(blocks, output))
}

/// `text` reads the blocks that are text.
fn parts(blocks: impl IntoIterator<Item = Value>, text: impl Fn(String) -> Vec<Part>) -> Vec<Part> {
    let read = |mut block: Value| match block.text("type") {
        "text" => text(block.remove_text("text")),
        "thinking" => vec![Part::Thinking(block.remove_text("thinking"))],
        "tool_use" | "server_tool_use" => vec![call(block)],
        "image" => {
            let source = &block["source"];
            vec![parse::image(source.text("media_type"), source.text("data"))]
        }
        _ => vec![parse::unknown(&block)],
    };
    blocks.into_iter().flat_map(read).collect()
}

fn call(mut block: Value) -> Part {
    let (name, arguments) = (block.remove_text("name"), block.remove("input"));
    let written = match name.as_str() {
        "Write" | "Edit" | "MultiEdit" => arguments.string("file_path"),
        "NotebookEdit" => arguments.string("notebook_path"),
        _ => None,
    };
    Part::Call(Call {
        id: block.remove_text("id"),
        name,
        arguments,
        writes: Vec::from_iter(written),
    })
}
