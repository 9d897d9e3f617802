//! The facts of a session: its title, where and when it began, and the files that it wrote.

use std::collections::VecDeque;
use std::ops::Range;
use std::path::{Component, Path, PathBuf};

use bstr::ByteSlice;

use super::Log;
use super::model::{Call, NamedBy, Part, Record, Session, Speaker, Turn};
use crate::extract::facts::{Facts, Property, SUMMARY_LENGTH, squeeze};
use crate::extract::format::{FactExtractor, Location};

/// The metadata key under which a session's id is catalogued.
pub const ID_KEY: &str = "session.id";

/// The metadata key for the time at which a session began.
pub const STARTED_KEY: &str = "session.started";

/// The metadata key for the SHA-256 of the path at which a session ran.
pub const DIRECTORY_DIGEST_KEY: &str = "session.cwd_sha256";

const TITLE_LENGTH: usize = 80;

/// Every record is searched for the ids of this many calls that await a result.
const MAX_AWAITED: usize = 32;

/// A tool call that wrote a file.
#[derive(Clone, Debug, PartialEq)]
pub struct ToolWrite {
    /// The call's line in the log.
    pub line: u32,
    /// The tool's name.
    pub tool: String,
    /// Absolute, unless the log does not say where the agent worked.
    pub file: String,
    /// The last name in `file`.
    pub name: String,
    /// When the call was made, in milliseconds since 1970.
    pub called_ms: Option<i64>,
    /// When its result came.
    pub returned_ms: Option<i64>,
}

pub(super) struct SessionReader {
    log: Log,
    /// The first line of the next piece.
    line: u32,
    session: Session,
    /// Where the agent works now.
    directory: PathBuf,
    name: Option<(NamedBy, String)>,
    first_prompt: Option<String>,
    /// A call that failed leaves `None`.
    writes: Vec<Option<ToolWrite>>,
    /// The ids of calls that have no result yet, with their places in `writes`.
    awaited: VecDeque<(String, Range<usize>)>,
}

impl SessionReader {
    pub fn new(log: Log) -> Self {
        Self {
            log,
            line: 1,
            session: Session::default(),
            directory: PathBuf::new(),
            name: None,
            first_prompt: None,
            writes: Vec::new(),
            awaited: VecDeque::new(),
        }
    }

    fn may_have_facts(&self, json: &[u8]) -> bool {
        self.first_prompt.is_none()
            || self.log.0.fact_hint().is_match(json)
            || self.awaited.iter().any(|(id, _)| json.contains_str(id))
    }

    fn record(&mut self, line: u32, record: Record) {
        if let Some(directory) = &record.session.directory {
            self.directory = directory.into();
        }
        self.session.complete(record.session);
        if let Some(name) = record.name
            && self.name.as_ref().is_none_or(|(known, _)| *known <= name.0)
        {
            self.name = Some(name);
        }
        for turn in &record.turns {
            if self.first_prompt.is_none() {
                self.first_prompt = turn.prompt().and_then(|text| squeeze(text, SUMMARY_LENGTH));
            }
            for part in &turn.parts {
                if let Part::Call(call) = part {
                    self.call(line, turn, call);
                }
            }
            self.result(turn);
        }
    }

    fn call(&mut self, line: u32, turn: &Turn, call: &Call) {
        let start = self.writes.len();
        let time = turn.timestamp().map(|time| time.as_millisecond());
        for written in &call.writes {
            let file = without_dots(&self.directory.join(written));
            self.writes.push(Some(ToolWrite {
                line,
                tool: call.name.clone(),
                name: file
                    .file_name()
                    .unwrap_or_default()
                    .to_string_lossy()
                    .into(),
                file: file.to_string_lossy().into(),
                called_ms: time,
                returned_ms: None,
            }));
        }
        if !call.writes.is_empty() && !call.id.is_empty() {
            if self.awaited.len() == MAX_AWAITED {
                self.awaited.pop_front();
            }
            self.awaited
                .push_back((call.id.clone(), start..self.writes.len()));
        }
    }

    fn result(&mut self, turn: &Turn) {
        if let Speaker::Tool { call, failed, .. } = &turn.speaker
            && let Some(index) = self.awaited.iter().rposition(|(id, _)| id == call)
            && let Some((_, places)) = self.awaited.remove(index)
        {
            let returned_ms = turn.timestamp().map(|time| time.as_millisecond());
            for write in &mut self.writes[places] {
                let done = write.take().filter(|_| !failed);
                *write = done.map(|write| ToolWrite {
                    returned_ms,
                    ..write
                });
            }
        }
    }
}

impl FactExtractor for SessionReader {
    fn read(&mut self, piece: &[u8]) {
        for (line, json) in self.log.0.split(piece) {
            if self.may_have_facts(&json)
                && let Some(record) = self.log.record(&json)
            {
                self.record(self.line + line, record);
            }
        }
        self.line += memchr::memchr_iter(b'\n', piece).count() as u32;
    }

    fn finish(self: Box<Self>, location: &Location<'_>) -> Facts {
        let name = self
            .name
            .and_then(|(_, name)| squeeze(&name, SUMMARY_LENGTH));
        let prompt = || squeeze(self.first_prompt.as_ref()?, TITLE_LENGTH);
        let file_stem = || Some(super::file_stem(location.path).to_str_lossy().into_owned());
        let members = [
            (ID_KEY, self.session.id.or_else(file_stem)),
            (STARTED_KEY, self.session.started),
            ("session.cwd", self.session.directory),
            (DIRECTORY_DIGEST_KEY, self.session.directory_digest),
            ("session.agent", Some(self.log.agent().into())),
        ];
        Facts {
            title: name.or_else(prompt).unwrap_or_default(),
            summary: self.first_prompt,
            metadata: members
                .into_iter()
                .filter_map(|(key, value)| Some(Property::new(key, value?)))
                .collect(),
            writes: self.writes.into_iter().flatten().collect(),
            ..Facts::default()
        }
    }
}

/// The log may come from another machine, so no symlink can be followed.
fn without_dots(path: &Path) -> PathBuf {
    let mut plain = PathBuf::new();
    for component in path.components() {
        match component {
            Component::CurDir => {}
            Component::ParentDir if plain.file_name().is_some() => drop(plain.pop()),
            _ => plain.push(component),
        }
    }
    plain
}
