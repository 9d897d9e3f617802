//! The values that questions give.

use std::fs::File;
use std::ops::Range;

use super::history::HistoryAnswer;
use super::reports::{About, Table, Transcript};
use super::{Context, ask, grep, search};
use crate::RelPath;
use crate::engine::Status;

/// What a question gives. It borrows the state of the index that it was made from.
pub struct Answer<'a> {
    /// What was asked for.
    pub payload: Payload<'a>,
    /// What else the reader should know.
    pub notes: Notes,
}

/// The shapes that answers have.
pub enum Payload<'a> {
    /// Ranked passages.
    Passages(ask::Results<'a>),
    /// Ranked files.
    Search(search::Results<'a>),
    /// Matching lines, which are found as they are read.
    Grep(Box<grep::Results<'a>>),
    /// Places in files, each with a text.
    Lines(Vec<Line>),
    /// The rows of a statement.
    Table(Table),
    /// All that is known of one file.
    About(Box<About>),
    /// Something about the past.
    History(HistoryAnswer),
    /// A conversation.
    Transcript(Transcript<'a>),
    /// A file with a format of its own.
    File(File),
    /// The state of the index.
    Status(Status),
}

/// What there is to say about an answer.
#[derive(Debug, Default)]
pub struct Notes {
    /// Why it may lack something. No format leaves these out.
    pub gaps: Vec<String>,
    /// Anything else, such as that a list was cut.
    pub remarks: Vec<String>,
}

/// One line of a list: a place in a file, and what there is to say about it.
pub struct Line {
    /// The place of its source among those of the question.
    pub source: usize,
    /// The file.
    pub path: RelPath,
    /// Counted from 1.
    pub line: u64,
    /// In bytes, counted from 1.
    pub column: usize,
    /// What is said.
    pub text: Vec<u8>,
}

impl Context<'_> {
    /// A [`Line`] that points at the start of a line in this source.
    pub(super) fn line(
        &self,
        path: &RelPath,
        line: impl Into<u64>,
        text: impl Into<Vec<u8>>,
    ) -> Line {
        Line {
            source: self.source,
            path: path.clone(),
            line: line.into(),
            column: 1,
            text: text.into(),
        }
    }
}

/// One line of a file, with the ranges in it that matched.
pub struct Hit<'a> {
    /// Counted from 1.
    pub line: u64,
    /// The byte of the file's line at which the match starts, counted from 1.
    pub column: usize,
    /// The whole line, without its ending.
    pub text: &'a [u8],
    /// Where that match starts in `text`.
    pub offset: usize,
    /// In order. They may be left out.
    pub matches: &'a [Range<usize>],
}
