//! A conversation as Markdown that can be read from top to bottom.

use std::io::Write;

use bstr::ByteSlice;

use super::Output;
use crate::Result;
use crate::escape::Escaped;
use crate::extract::conversation::model::{Call, Part, Record, Speaker, Turn};
use crate::query::reports::{Extent, Transcript};

/// A tool call's line in a brief is cut after this many bytes.
const BRIEF_CALL: usize = 160;

/// In an exchange, tools' input and output are cut here, except at the line that was asked for.
const EXCERPT: usize = 2000;

pub fn write(transcript: &Transcript<'_>, out: &mut Output<'_>) -> Result<()> {
    let path = out.paths().shown(transcript.source(), transcript.path());
    writeln!(out, "# {}\n", Escaped(transcript.title()))?;
    writeln!(out, "- File: {}", path.as_bstr())?;
    let session = &transcript.session;
    let next_prompt = Some(transcript.lines.end).filter(|&line| line != u64::MAX);
    let exchange = |line: Option<u64>| line.map(|line| format!("{line}.md"));
    for (label, value) in [
        ("Session", &session.id),
        ("Started", &session.started),
        ("Directory", &session.directory),
        ("Previous exchange", &exchange(transcript.previous_prompt)),
        ("Next exchange", &exchange(next_prompt)),
    ] {
        if let Some(value) = value {
            writeln!(out, "- {label}: {}", Escaped(value.as_bytes()))?;
        }
    }
    let mut page = Page {
        out,
        extent: transcript.extent,
        line: 0,
        is_in_list: false,
    };
    transcript.each_record(false, |line, record| page.record(line, record))?;
    if transcript.has_abandoned() {
        page.lines("", "# Abandoned branches")?;
        transcript.each_record(true, |line, record| page.record(line, record))?;
    }
    Ok(())
}

struct Page<'a, 'out> {
    out: &'a mut Output<'out>,
    extent: Extent,
    /// The line of the log that is being written.
    line: u64,
    /// Whether the last thing written is an item of a list.
    is_in_list: bool,
}

impl Page<'_, '_> {
    fn record(&mut self, line: u64, record: Option<Record>) -> Result<()> {
        self.line = line;
        let Some(record) = record else {
            return self.aside(&format!(
                "Line {line} is not valid JSON; it may be half written."
            ));
        };
        if self.extent == Extent::Brief {
            return record
                .turns
                .iter()
                .try_for_each(|turn| self.brief_turn(turn));
        }
        record.turns.iter().try_for_each(|turn| self.turn(turn))?;
        record.note.map_or(Ok(()), |note| self.aside(&note))
    }

    fn turn(&mut self, turn: &Turn) -> Result<()> {
        let is_blank = |part: &Part| matches!(part, Part::Text(text) | Part::Thinking(text) | Part::Injected(text) if text.trim().is_empty());
        let mut parts = turn.parts.iter().filter(|part| !is_blank(part)).peekable();
        if parts.peek().is_some() || matches!(turn.speaker, Speaker::Tool { .. }) {
            self.heading(turn)?;
        }
        parts.try_for_each(|part| match part {
            Part::Text(text) => self.lines("", text.trim_end()),
            Part::Thinking(text) => self.lines("> ", &format!("Thinking: {text}")),
            Part::Injected(text) | Part::Output(text) => self.excerpt("", text),
            Part::Note(note) => self.aside(note),
            Part::Call(call) => {
                self.lines("", &format!("Tool call: {}", call.name))?;
                match call.arguments.as_str() {
                    Some(text) => self.excerpt("", text),
                    None => self.excerpt("json", &format!("{:#}", call.arguments)),
                }
            }
        })
    }

    fn brief_turn(&mut self, turn: &Turn) -> Result<()> {
        let is_talk = matches!(turn.speaker, Speaker::User | Speaker::Assistant);
        let mut needs_heading = true;
        for part in &turn.parts {
            let text = match part {
                Part::Call(call) => {
                    self.item(&call_line(call))?;
                    continue;
                }
                Part::Output(text)
                    if text.starts_with("$ ")
                        && matches!(turn.speaker, Speaker::Shell | Speaker::User) =>
                {
                    self.item(text.lines().next().unwrap_or_default())?;
                    continue;
                }
                Part::Text(text) | Part::Note(text) if is_talk && !text.trim().is_empty() => text,
                _ => continue,
            };
            if std::mem::take(&mut needs_heading) {
                self.heading(turn)?;
            }
            match part {
                Part::Note(_) => self.aside(text)?,
                _ => self.lines("", text.trim_end())?,
            }
        }
        Ok(())
    }

    fn heading(&mut self, turn: &Turn) -> Result<()> {
        let title = match &turn.speaker {
            Speaker::User => "User".into(),
            Speaker::Assistant => "Assistant".into(),
            Speaker::System => "System".into(),
            Speaker::Shell => "Shell".into(),
            Speaker::Summary(of) => format!("Summary of {of}"),
            Speaker::Extension(name) => name.clone(),
            Speaker::Tool { name, failed, .. } => {
                let outcome = if *failed { "error" } else { "result" };
                let colon = if name.is_empty() { "" } else { ": " };
                format!("Tool {outcome}{colon}{name}")
            }
        };
        let time = turn.time.as_ref().map(|time| format!(", {time}"));
        let heading = format!(
            "## {title} (line {}{})",
            self.line,
            time.unwrap_or_default()
        );
        self.one_line(&heading)
    }

    fn item(&mut self, text: &str) -> Result<()> {
        if !std::mem::replace(&mut self.is_in_list, true) {
            writeln!(self.out)?;
        }
        let (shown, rest) = text.split_at(text.floor_char_boundary(BRIEF_CALL));
        let ellipsis = if rest.is_empty() { "" } else { "…" };
        Ok(writeln!(
            self.out,
            "- {}{ellipsis} (line {})",
            Escaped(shown.as_bytes()),
            self.line
        )?)
    }

    fn excerpt(&mut self, language: &str, text: &str) -> Result<()> {
        let is_cut = matches!(self.extent, Extent::Around(asked) if asked != self.line);
        let length = if is_cut { EXCERPT } else { text.len() };
        let (shown, rest) = text.split_at(text.floor_char_boundary(length));
        self.fenced(language, shown)?;
        if rest.is_empty() {
            return Ok(());
        }
        self.aside(&format!(
            "{} more bytes are in {}.md",
            rest.len(),
            self.line
        ))
    }

    /// A remark of ours, and not part of the talk.
    fn aside(&mut self, remark: &str) -> Result<()> {
        self.one_line(&format!("*[{remark}]*"))
    }

    /// A paragraph in which no line break can forge another.
    fn one_line(&mut self, text: &str) -> Result<()> {
        self.is_in_list = false;
        Ok(writeln!(self.out, "\n{}", Escaped(text.as_bytes()))?)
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
        self.is_in_list = false;
        writeln!(self.out)?;
        Ok(text
            .lines()
            .try_for_each(|line| writeln!(self.out, "{prefix}{}", Escaped(line.as_bytes())))?)
    }
}

/// The tool, and the files that it writes or else its arguments.
fn call_line(call: &Call) -> String {
    let mut values = call.values();
    if !call.writes.is_empty() {
        values = call.writes.iter().map(String::as_str).collect();
    }
    let words = values
        .into_iter()
        .flat_map(str::split_whitespace)
        .take(BRIEF_CALL);
    format!("{}: {}", call.name, Vec::from_iter(words).join(" "))
}
