//! A session log as a conversation: its current branch and the abandoned ones, or one exchange.

use std::collections::HashMap;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::views;
use crate::extract::conversation::model::{Part, Record, Session, Speaker};
use crate::extract::conversation::{Branches, Log};
use crate::index::Entry;
use crate::query::Context;
use crate::{Error, ErrorKind, RelPath, Result};

/// How much of a conversation is asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Extent {
    /// Everything.
    Whole,
    /// What was said, and one line for each tool call.
    Brief,
    /// From the last prompt at or before this line, up to the next prompt.
    Around(u64),
}

/// A session, which is read as it is passed on.
pub struct Transcript<'a> {
    /// How much of it was asked for.
    pub extent: Extent,
    /// What the log says of the session as a whole.
    pub session: Session,
    /// The lines of the log that are passed on.
    pub lines: Range<u64>,
    /// The line of the prompt before those, if there is one.
    pub previous_prompt: Option<u64>,
    file: &'a Entry,
    log: Log,
    context: &'a Context<'a>,
    /// The numbers of the records among those lines that are off the current branch.
    abandoned: Vec<usize>,
    /// The tool of each call, by the call's id.
    tools: HashMap<String, String>,
}

impl<'a> Transcript<'a> {
    pub(super) fn read(path: &RelPath, extent: Extent, context: &'a Context<'a>) -> Result<Self> {
        let file = context.snapshot.entry(path).ok_or_else(Error::not_found)?;
        let mut transcript = Self {
            extent,
            session: Session::default(),
            lines: 1..u64::MAX,
            previous_prompt: None,
            file,
            log: file.format.as_log().ok_or_else(Error::not_found)?,
            context,
            abandoned: Vec::new(),
            tools: HashMap::new(),
        };
        let (mut session, mut branches, mut tools) =
            (Session::default(), Branches::default(), HashMap::new());
        let (mut record_lines, mut prompts) = (Vec::new(), Vec::new());
        transcript.scan(|number, line, record| {
            record_lines.push(line);
            let record = record.unwrap_or_default();
            session.complete(record.session);
            branches.add(number, record.place);
            prompts.extend(
                record
                    .turns
                    .iter()
                    .find_map(|turn| turn.prompt())
                    .map(|_| line),
            );
            for part in record.turns.into_iter().flat_map(|turn| turn.parts) {
                if let Part::Call(call) = part {
                    tools.insert(call.id, call.name);
                }
            }
            Ok(())
        })?;
        if let Extent::Around(line) = extent {
            let last_piece = file.pieces().last();
            let end = last_piece.map_or(1, |(start, piece)| start.line + piece.lines);
            if !(1..end.into()).contains(&line) {
                let message = format!("{path} has no line {line}; it ends at line {}", end - 1);
                return Err(Error::new(ErrorKind::NotFound, message));
            }
            // What comes before the first prompt belongs to its exchange.
            let next = prompts.partition_point(|&prompt| prompt <= line).max(1);
            let start = prompts.get(next - 1).map_or(1, |&prompt| prompt.min(line));
            transcript.lines = start..prompts.get(next).copied().unwrap_or(u64::MAX);
            transcript.previous_prompt = next.checked_sub(2).map(|index| prompts[index]);
        }
        let mut abandoned = branches.abandoned();
        abandoned.retain(|&number| transcript.lines.contains(&record_lines[number]));
        Ok(Self {
            session,
            abandoned,
            tools,
            ..transcript
        })
    }

    /// The place of the log's source among those of the question.
    pub fn source(&self) -> usize {
        self.context.source
    }

    /// The log.
    pub fn path(&self) -> &RelPath {
        &self.file.path
    }

    /// Its title.
    pub fn title(&self) -> &[u8] {
        views::title(self.file)
    }

    /// Whether any record is off the current branch.
    pub fn has_abandoned(&self) -> bool {
        !self.abandoned.is_empty()
    }

    /// Passes on the records that are `abandoned`, or those that are not, with their lines. `None`
    /// stands for one that is not JSON.
    pub fn each_record(
        &self,
        abandoned: bool,
        mut take: impl FnMut(u64, Option<Record>) -> Result<()>,
    ) -> Result<()> {
        self.scan(|number, line, mut record| {
            if !self.lines.contains(&line)
                || self.abandoned.binary_search(&number).is_ok() != abandoned
            {
                return Ok(());
            }
            for turn in record.iter_mut().flat_map(|record| &mut record.turns) {
                if let Speaker::Tool { name, call, .. } = &mut turn.speaker
                    && let Some(tool) = self
                        .tools
                        .get(call)
                        .filter(|_| name.is_empty() && !call.is_empty())
                {
                    name.clone_from(tool);
                }
            }
            take(line, record)
        })
    }

    /// Passes on the records with their numbers and lines, as far as the last line that is wanted.
    fn scan(&self, mut take: impl FnMut(usize, u64, Option<Record>) -> Result<()>) -> Result<()> {
        let mut number = 0;
        for text in self.context.snapshot.text(self.file) {
            self.context.cancel.check()?;
            let text = text?;
            if text.first_line >= self.lines.end {
                break;
            }
            for (line, record) in self.log.records(text.bytes()) {
                take(number, text.first_line + u64::from(line), record)?;
                number += 1;
            }
        }
        Ok(())
    }
}
