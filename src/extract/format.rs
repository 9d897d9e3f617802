//! The trait behind which each file format stands.
//!
//! The index stores a file in pieces of whole lines, and indexes a piece again only if it changed.
//! So a format finds the text of a piece from that piece alone. Facts are of the whole file.

use std::borrow::Cow;
use std::fmt;

use bstr::ByteSlice;
use jiff::Timestamp;

use super::conversation::Log;
use super::facts::{Facts, Summary};
use crate::RelPath;
use crate::workspace::Layout;

/// A longer line of a document is cut into several pieces.
const MAX_PIECE: usize = 1 << 20;

/// One way to read a file.
pub trait FileFormat: Sync {
    /// What the catalog calls it. No two formats have the same name.
    fn name(&self) -> &'static str;

    /// Whether the file is of this format. `head` is its first 64 KiB, or all of a smaller file.
    fn recognizes(&self, path: &RelPath, head: &[u8]) -> bool;

    /// The text that search finds in one piece, in order.
    fn blocks<'a>(&self, piece: &'a [u8]) -> Vec<Block<'a>>;

    /// Starts to read the facts of one file.
    fn fact_extractor(&self) -> Box<dyn FactExtractor> {
        Box::new(Summary::default())
    }

    /// Whether its text is sentences, as opposed to code or data. Tools' output never is.
    fn has_prose(&self) -> bool {
        false
    }

    /// The offset after any front matter, given the start of the file's text.
    fn body_start(&self, _text: &[u8]) -> usize {
        0
    }

    /// Whether its facts can have sections.
    fn has_headings(&self) -> bool {
        false
    }

    /// The size at which a piece ends wherever it is. Indexing it takes about ten times as much.
    fn max_piece(&self) -> usize {
        MAX_PIECE
    }

    /// Whether `piece` can end before the line that starts with `next`.
    fn can_end(&self, _piece: &[u8], _next: &[u8]) -> bool {
        true
    }

    /// The format as a session log, if it is one.
    fn as_log(&self) -> Option<Log> {
        None
    }
}

impl PartialEq for dyn FileFormat {
    fn eq(&self, other: &Self) -> bool {
        self.name() == other.name()
    }
}

impl fmt::Debug for dyn FileFormat {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.name())
    }
}

/// Gathers the facts of one file from its pieces.
pub trait FactExtractor {
    /// Takes the next piece. This runs for unchanged pieces too, so it must be cheap.
    fn read(&mut self, piece: &[u8]);

    /// The facts. An empty title stands for the file's name.
    fn finish(self: Box<Self>, location: &Location<'_>) -> Facts;
}

/// Where a file lies, which decides where its links lead.
pub struct Location<'a> {
    /// Of its source.
    pub layout: &'a Layout,
    /// In its source.
    pub path: &'a RelPath,
    /// The Obsidian vault that holds it.
    pub vault: Option<&'a RelPath>,
}

/// Some text of a piece: all of a document's, or one message of a conversation.
#[derive(Clone, Debug, PartialEq)]
pub struct Block<'a> {
    /// The line of the piece at which it starts, counted from 0.
    pub line: u32,
    /// It may hold [`PAD`](super::PAD). In a document, each byte is where it is in the file.
    pub text: Cow<'a, [u8]>,
    /// Set for a message, all of whose text stands at that one line of the file.
    pub message: Option<Message>,
}

/// Who said something, and when.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Message {
    /// Who.
    pub role: Role,
    /// When, if the log says.
    pub time: Option<Timestamp>,
}

/// A party to a conversation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    /// Whoever gives the prompts.
    User,
    /// The model.
    Assistant,
    /// A tool call or its result.
    Tool,
}

impl Role {
    /// Every role.
    pub const ALL: [Self; 3] = [Self::User, Self::Assistant, Self::Tool];

    /// What `role:` calls it.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::User => "user",
            Self::Assistant => "assistant",
            Self::Tool => "tool",
        }
    }
}

impl<'a> Block<'a> {
    /// The one block of a piece whose text is the file's, line for line.
    pub(super) fn document(text: Cow<'a, [u8]>) -> Vec<Self> {
        vec![Self {
            line: 0,
            text,
            message: None,
        }]
    }

    /// Each line of the text with its ending, after the line of the piece at which it stands.
    pub fn lines(&self) -> impl Iterator<Item = (u32, &[u8])> {
        let step = u32::from(self.message.is_none());
        let numbers = (0..).map(move |index| self.line + index * step);
        numbers.zip(self.text.lines_with_terminator())
    }

    /// Whether this is a tool call or its result.
    pub fn is_tool(&self) -> bool {
        self.message
            .is_some_and(|message| message.role == Role::Tool)
    }
}

/// Whether the file's extension is one of these, in any case.
pub(super) fn has_extension(path: &RelPath, extensions: &[&str]) -> bool {
    let found = path.extension().unwrap_or_default();
    extensions
        .iter()
        .any(|known| found.eq_ignore_ascii_case(known.as_bytes()))
}
