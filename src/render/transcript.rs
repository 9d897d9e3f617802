//! A conversation as Markdown that can be read from top to bottom.

use std::io::Write;

use bstr::ByteSlice;
use serde_json::Value;

use super::Output;
use crate::Result;
use crate::escape::Escaped;
use crate::extract::session;
use crate::query::reports::Transcript;

pub fn write(transcript: &Transcript<'_>, out: &mut Output<'_>) -> Result<()> {
    let path = out.paths().shown(0, transcript.path());
    writeln!(out, "# {}\n", Escaped(transcript.title()))?;
    writeln!(out, "- File: {}", path.as_bstr())?;
    let mut page = Page { out };
    transcript.each_record(false, |line, text| page.entry(line, text))?;
    if transcript.has_abandoned() {
        writeln!(page.out, "\n# Abandoned branches")?;
        transcript.each_record(true, |line, text| page.entry(line, text))?;
    }
    Ok(())
}

struct Page<'a, 'out> {
    out: &'a mut Output<'out>,
}

impl Page<'_, '_> {
    fn entry(&mut self, line: u64, text: &[u8]) -> Result<()> {
        let Ok(entry) = session::parse_line::<Value>(text) else {
            return self.aside(&format!(
                "Line {line} is not valid JSON; it may be half written."
            ));
        };
        let field = |key| string(&entry[key]);
        match field("type") {
            "session" => {
                let members = [
                    ("Session", "id"),
                    ("Started", "timestamp"),
                    ("Directory", "cwd"),
                ];
                for (label, key) in members
                    .into_iter()
                    .filter(|(_, key)| entry[key].is_string())
                {
                    writeln!(self.out, "- {label}: {}", Escaped(field(key).as_bytes()))?;
                }
                Ok(())
            }
            "message" => self.message(line, &entry),
            "custom_message" => {
                self.heading(&format!("Message: {}", field("customType")), line, &entry)?;
                self.content(&entry["content"], Self::prose)
            }
            kind @ ("compaction" | "branch_summary") => {
                let what = if kind == "compaction" {
                    "the talk so far"
                } else {
                    "another branch"
                };
                self.heading(&format!("Summary of {what}"), line, &entry)?;
                self.prose(field("summary"))
            }
            "model_change" => self.aside(&format!(
                "Model: {}/{}",
                field("provider"),
                field("modelId")
            )),
            "thinking_level_change" => {
                self.aside(&format!("Thinking level: {}", field("thinkingLevel")))
            }
            "session_info" => self.aside(&format!("Session named: {}", field("name"))),
            _ => Ok(()),
        }
    }

    fn message(&mut self, line: u64, entry: &Value) -> Result<()> {
        let message = &entry["message"];
        let field = |key| string(&message[key]);
        match field("role") {
            "toolResult" => {
                let outcome = if message["isError"] == true {
                    "Tool error"
                } else {
                    "Tool result"
                };
                self.heading(&format!("{outcome}: {}", field("toolName")), line, entry)?;
                self.content(&message["content"], |page, text| page.fenced("", text))
            }
            "bashExecution" => {
                self.heading("Shell", line, entry)?;
                self.fenced("", &format!("$ {}\n{}", field("command"), field("output")))?;
                match message["exitCode"].as_i64() {
                    None | Some(0) => Ok(()),
                    Some(status) => self.aside(&format!("Exit status {status}")),
                }
            }
            role => {
                let speaker = match role {
                    "user" => "User",
                    "assistant" => "Assistant",
                    other => other,
                };
                self.heading(speaker, line, entry)?;
                self.content(&message["content"], Self::prose)?;
                match (field("stopReason"), field("errorMessage")) {
                    ("" | "stop" | "toolUse", _) => Ok(()),
                    (reason, "") => self.aside(&format!("Stopped: {reason}")),
                    (reason, error) => self.aside(&format!("Stopped: {reason}: {error}")),
                }
            }
        }
    }

    /// Content is a string or a list of blocks. `text` writes those that are text.
    fn content(&mut self, content: &Value, text: fn(&mut Self, &str) -> Result<()>) -> Result<()> {
        let Some(blocks) = content.as_array() else {
            return text(self, string(content));
        };
        blocks
            .iter()
            .try_for_each(|block| match string(&block["type"]) {
                "text" => text(self, string(&block["text"])),
                "thinking" => {
                    self.lines("> ", &format!("Thinking: {}", string(&block["thinking"])))
                }
                "toolCall" => {
                    self.lines("", &format!("Tool call: {}", string(&block["name"])))?;
                    self.fenced("json", &format!("{:#}", block["arguments"]))
                }
                "image" => {
                    let bytes = string(&block["data"]).trim_end_matches('=').len() * 3 / 4;
                    self.aside(&format!(
                        "Image: {}, {bytes} bytes",
                        string(&block["mimeType"])
                    ))
                }
                other => self.aside(&format!("Not shown: a block of type {other}")),
            })
    }

    fn heading(&mut self, title: &str, line: u64, entry: &Value) -> Result<()> {
        let time = entry["timestamp"]
            .as_str()
            .map(|time| format!(", {time}"))
            .unwrap_or_default();
        let heading = format!("## {title} (line {line}{time})");
        Ok(writeln!(self.out, "\n{}", Escaped(heading.as_bytes()))?)
    }

    /// A remark of ours, and not part of the talk.
    fn aside(&mut self, remark: &str) -> Result<()> {
        Ok(writeln!(self.out, "\n*[{}]*", Escaped(remark.as_bytes()))?)
    }

    fn prose(&mut self, text: &str) -> Result<()> {
        if text.trim().is_empty() {
            return Ok(());
        }
        self.lines("", text.trim_end())
    }

    fn fenced(&mut self, language: &str, text: &str) -> Result<()> {
        let longest_run = text.split(|c| c != '`').map(str::len).max().unwrap_or(0);
        let fence = "`".repeat(longest_run.max(2) + 1);
        self.lines(
            "",
            &format!("{fence}{language}\n{}\n{fence}", text.trim_end()),
        )
    }

    /// A paragraph. Tools' output is full of terminal codes, which are shown and not obeyed.
    fn lines(&mut self, prefix: &str, text: &str) -> Result<()> {
        writeln!(self.out)?;
        Ok(text
            .lines()
            .try_for_each(|line| writeln!(self.out, "{prefix}{}", Escaped(line.as_bytes())))?)
    }
}

fn string(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
