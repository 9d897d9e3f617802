//! How is an answer written? Each shape of answer has a module here. A [`Format`] that it does
//! not name is written as text.

mod about;
mod ask;
mod grep;
mod history;
mod hit;
mod output;
mod search;
mod table;
mod tool_call;
mod transcript;

use std::ffi::OsString;
use std::io::{self, Write};

use anstyle::AnsiColor;
use serde::{Deserialize, Serialize};

use crate::Result;
use crate::query::{Answer, Payload};
use output::Output;

const PATH_COLOR: anstyle::Style = AnsiColor::Magenta.on_default();
const LINE_COLOR: anstyle::Style = AnsiColor::Green.on_default();
const MATCH_COLOR: anstyle::Style = AnsiColor::Red.on_default().bold();
const ASIDE_COLOR: anstyle::Style = anstyle::Style::new().dimmed();

/// How an answer is written.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Style {
    /// The shape of the output.
    pub format: Format,
    /// For each source of the question, the absolute path at which the reader sees its root.
    pub roots: Vec<OsString>,
    /// The directory that shown paths are relative to. Without one they are absolute, and notes
    /// end a text answer as `#` lines, since a virtual file has no stderr.
    pub cwd: Option<OsString>,
}

/// The shape of an answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Format {
    /// For editors and pipes: `path:line:column:text`, or CSV.
    Text,
    /// One JSON object per line.
    Json,
    /// One path per line.
    Paths,
    /// For people: grouped, aligned and with ANSI colours, which the receiver may strip.
    Terminal,
}

/// What there is to say about an answer besides its text.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Outcome {
    /// Whether anything matched.
    pub found: bool,
    /// Remarks for stderr, such as that a list was cut.
    pub notes: Vec<String>,
}

/// Writes `answer` to `out`. After an error, what was written is no answer.
pub fn write(mut answer: Answer<'_>, style: &Style, out: &mut dyn Write) -> Result<Outcome> {
    let mut out = Output::new(out, style);
    // An empty report is still an answer.
    let mut found = true;
    match answer.payload {
        Payload::Passages(results) => found = ask::write(&results, &mut answer.notes, &mut out)?,
        Payload::Search(results) => found = search::write(&results, &mut out)?,
        Payload::Grep(results) => found = grep::write(&results, &mut out)?,
        Payload::Lines(lines) => hit::write_list(&lines, &mut out)?,
        Payload::Table(table) => table::write(&table, &mut out)?,
        Payload::About(about) => about::write(&about, &mut out)?,
        Payload::History(answer) => found = history::write(&answer, &mut out)?,
        Payload::Transcript(transcript) => transcript::write(&transcript, &mut out)?,
        Payload::File(mut file) => _ = io::copy(&mut file, &mut out)?,
        Payload::Status(status) => serde_json::to_writer(&mut out, &status)?,
    }
    let notes = out.finish(answer.notes)?;
    Ok(Outcome { found, notes })
}
