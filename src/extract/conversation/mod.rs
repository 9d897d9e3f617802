//! Coding agents' session logs. Each agent is a module that turns its records into one [`model`].
//!
//! These formats change often, so every member is optional and an unknown record is passed over.

mod branches;
mod claude;
mod codex;
mod facts;
mod gemini;
pub mod locations;
pub mod model;
mod parse;
mod pi;

use std::borrow::Cow;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use regex::bytes::Regex;
use serde_json::Value;

pub use branches::Branches;
pub use facts::{DIRECTORY_DIGEST_KEY, ID_KEY, STARTED_KEY, ToolWrite};

use super::escapes;
use super::format::{Block, FactExtractor, FileFormat, Message, has_extension};
use crate::RelPath;
use crate::tree::Tree;
use locations::Project;
use model::{Part, Record, Speaker, Turn};

/// A larger record is cut into pieces, and so cannot be parsed.
const MAX_RECORD: usize = 16 << 20;

/// A record of this size that cannot be parsed is searched as it stands, like a tool's output.
const LARGE_RECORD: usize = 64 << 10;

/// The formats of all agents' logs.
pub(super) static LOGS: [Log; 5] = [
    Log(&pi::Pi),
    Log(&claude::Claude),
    Log(&codex::Codex),
    Log(&gemini::Gemini),
    Log(&gemini::GeminiJson),
];

/// What is particular to one agent's logs.
trait Agent: Sync {
    /// What `agent:` calls it.
    fn name(&self) -> &'static str;

    /// Whether a record near the start of a file marks it as this agent's. The record may lack its
    /// later members.
    fn wrote(&self, record: &Value) -> bool;

    /// What one record means.
    fn read(&self, record: Value) -> Record;

    /// Matches every record that names the session or calls a tool that writes a file. Facts are
    /// read from these alone, so that an append does not parse the whole log again.
    fn fact_hint(&self) -> &Regex;

    /// Where the agent keeps its logs, whether or not that exists.
    fn directories(&self, home: &Path) -> Vec<PathBuf>;

    /// Whether the log at `path` in one of those is of a session in `project`. `None` if the log
    /// does not say yet.
    fn is_of_project(&self, tree: &dyn Tree, path: &RelPath, project: &Project) -> Option<bool> {
        let directory = locations::first_member(tree, path, "cwd")?;
        Some(project.includes(Path::new(&directory)))
    }

    /// The name of the format, for an agent that has several.
    fn format_name(&self) -> &'static str {
        self.name()
    }

    /// Whether a log can have this name.
    fn is_log_name(&self, path: &RelPath) -> bool {
        has_extension(path, &["jsonl", "ndjson"]) || super::is_compressed_log(path)
    }

    /// Whether the file at `path` in one of the agent's directories is a log.
    fn is_kept_at(&self, path: &RelPath) -> bool {
        self.is_log_name(path)
    }

    /// The JSON of each record in a piece, after its line there.
    fn split<'a>(&self, piece: &'a [u8]) -> Vec<(u32, Cow<'a, [u8]>)> {
        parse::lines(piece)
            .map(|(line, json)| (line, json.into()))
            .collect()
    }

    /// As [`FileFormat::can_end`].
    fn can_end(&self, _piece: &[u8], _next: &[u8]) -> bool {
        true
    }

    /// The JSON of the records at the start of a file. The last may be cut short.
    fn first_records<'a>(&self, head: &'a [u8]) -> Vec<&'a [u8]> {
        parse::lines(head).map(|(_, json)| json).take(12).collect()
    }
}

/// The format of one agent's logs.
#[derive(Clone, Copy)]
pub struct Log(&'static dyn Agent);

impl Log {
    /// What `agent:` calls the agent that writes such logs.
    pub fn agent(&self) -> &'static str {
        self.0.name()
    }

    /// The records of a piece, each after its line there. `None` stands for one that is not JSON.
    pub fn records(&self, piece: &[u8]) -> impl Iterator<Item = (u32, Option<Record>)> {
        let records = self.0.split(piece).into_iter();
        records.map(|(line, json)| (line, self.record(&json)))
    }

    fn record(&self, json: &[u8]) -> Option<Record> {
        match parse::value(json) {
            Some(record) => Some(self.0.read(record)),
            None if json.len() >= LARGE_RECORD => {
                let text = escapes::unpadded(&escapes::unescape(json))
                    .to_str_lossy()
                    .into_owned();
                let speaker = Speaker::Extension("Too large or damaged".into());
                Some(Record::of(Turn::new(
                    speaker,
                    None,
                    vec![Part::Output(text)],
                )))
            }
            None => None,
        }
    }
}

/// The name of each agent whose logs are understood.
pub fn agents() -> Vec<&'static str> {
    let mut names: Vec<_> = LOGS.iter().map(Log::agent).collect();
    names.sort_unstable();
    names.dedup();
    names
}

impl FileFormat for Log {
    fn name(&self) -> &'static str {
        self.0.format_name()
    }

    fn recognizes(&self, path: &RelPath, head: &[u8]) -> bool {
        let is_own = |json| self.0.wrote(&parse::first_members(json));
        self.0.is_log_name(path) && self.0.first_records(head).into_iter().any(is_own)
    }

    fn blocks<'a>(&self, piece: &'a [u8]) -> Vec<Block<'a>> {
        let mut blocks = Vec::new();
        for (line, record) in self.records(piece) {
            for turn in record.into_iter().flat_map(|record| record.turns) {
                let time = turn.timestamp();
                let texts = turn.into_searched().map(|(role, text)| Block {
                    line,
                    text: escapes::hide_terminal_codes(text.into_bytes().into()),
                    message: Some(Message { role, time }),
                });
                blocks.extend(texts);
            }
        }
        blocks
    }

    fn fact_extractor(&self) -> Box<dyn FactExtractor> {
        Box::new(facts::SessionReader::new(*self))
    }

    fn has_prose(&self) -> bool {
        true
    }

    fn max_piece(&self) -> usize {
        MAX_RECORD
    }

    fn can_end(&self, piece: &[u8], next: &[u8]) -> bool {
        self.0.can_end(piece, next)
    }

    fn as_log(&self) -> Option<Log> {
        Some(*self)
    }
}

/// A log's name without `.jsonl`, `.jsonl.zst` or the like.
pub fn file_stem(path: &RelPath) -> &[u8] {
    let name = path.name().trim_suffix(b".zst");
    name.rsplit_once_str(".").map_or(name, |(stem, _)| stem)
}
