//! What the index knows of one path.

use super::text::{Language, Languages};
use crate::extract::{self, FileFormat};
use crate::tree::Kind;
use crate::workspace::Class;
use crate::{Digest, RelPath};

/// Why some of a text file's words may be missed.
pub(super) const NOT_UTF8: &str = "not valid UTF-8, so words with non-ASCII letters may be missed";

/// How much of an entry the index holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Coverage {
    /// A directory whose entries are known, or a file with all of its text.
    Whole,
    /// Nothing: it is not the user's text.
    Skipped,
    /// The name of a binary file.
    Binary,
    /// The name of a text file that is over the limit. Grep reads it from the source.
    Oversize,
    /// The name of a file or directory that could not be read. It is tried again at each sweep.
    Unreadable,
}

impl Coverage {
    /// Every coverage, in the order of their numbers.
    pub(super) const ALL: [Self; 5] = [
        Self::Whole,
        Self::Skipped,
        Self::Binary,
        Self::Oversize,
        Self::Unreadable,
    ];
}

/// A file, directory or other thing in the source.
#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    /// A small number, free for another path once this one is gone.
    pub id: u32,
    /// Where it is.
    pub path: RelPath,
    /// What it is.
    pub kind: Kind,
    /// How much of it is indexed.
    pub coverage: Coverage,
    /// Why not all of it is.
    pub skipped: Option<Box<str>>,
    /// Its place in the workspace contract.
    pub class: Class,
    /// How its text is read.
    pub format: &'static dyn FileFormat,
    /// The size of an indexed file.
    pub size: u64,
    /// The modification time of an indexed file.
    pub mtime_ns: i64,
    /// The inode number of an indexed file.
    pub ino: u64,
    /// The digest of a file that was read.
    pub digest: Option<Digest>,
    /// The title of a text file.
    pub title: Option<Box<str>>,
    /// How many words its text has, without tools' calls and results.
    pub length: u32,
    /// Whether a line is so long that it lies in several pieces.
    pub has_cut_line: bool,
    /// The languages of its pieces.
    pub languages: Languages,
    /// Whether the file had other names when it was read.
    pub(super) linked: bool,
    pub(super) stamp: i64,
    pub(super) pieces: Box<[Piece]>,
}

impl Entry {
    /// An entry of which only the path and kind are known so far.
    pub(super) fn bare(path: RelPath, kind: Kind, class: Class) -> Self {
        Self {
            id: 0,
            path,
            kind,
            coverage: Coverage::Whole,
            skipped: None,
            class,
            format: extract::PLAIN,
            size: 0,
            mtime_ns: 0,
            ino: 0,
            digest: None,
            title: None,
            length: 0,
            has_cut_line: false,
            languages: Languages::default(),
            linked: false,
            stamp: 0,
            pieces: Box::default(),
        }
    }

    pub(super) fn leave_out(&mut self, coverage: Coverage, reason: impl Into<Box<str>>) {
        self.coverage = coverage;
        self.skipped = Some(reason.into());
    }

    pub(super) fn set_pieces(&mut self, pieces: Vec<Piece>) {
        self.length = pieces
            .iter()
            .map(|piece| piece.positions - piece.tool_positions)
            .sum();
        self.has_cut_line = pieces.iter().any(|piece| piece.cut > 0);
        self.languages = pieces.iter().map(|piece| piece.language).collect();
        self.pieces = pieces.into();
    }

    /// Whether this is a file that queries find, by its name at least.
    pub fn is_indexed(&self) -> bool {
        self.kind == Kind::File && self.coverage != Coverage::Skipped
    }

    pub(super) fn is_not_utf8(&self) -> bool {
        self.skipped.as_deref() == Some(NOT_UTF8)
    }

    /// Whether this is a directory whose entries are known.
    pub fn is_entered(&self) -> bool {
        self.kind == Kind::Dir && self.coverage == Coverage::Whole
    }

    /// Each piece of the file, with the place where it starts.
    pub fn pieces(&self) -> impl Iterator<Item = (Place, &Piece)> {
        self.pieces.iter().scan(
            Place {
                line: 1,
                column: 0,
                position: 0,
            },
            |next, piece| {
                let start = *next;
                (next.line, next.column) = match piece.cut {
                    0 => (next.line + piece.lines, 0),
                    bytes => (next.line, next.column + bytes),
                };
                next.position += piece.positions;
                Some((start, piece))
            },
        )
    }
}

/// A place in a file's text.
#[derive(Clone, Copy, Debug)]
pub struct Place {
    /// Counted from 1.
    pub line: u32,
    /// The number of bytes before it in that line.
    pub column: u32,
    /// The number of words before it.
    pub position: u32,
}

/// Some whole lines of a file: one document of the text index. Appending to a file leaves all but
/// its last piece as they are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Piece {
    /// The segment that holds it.
    pub segment: u32,
    /// Its number there.
    pub doc: u32,
    /// How many lines it has.
    pub lines: u32,
    /// How many words it has.
    pub positions: u32,
    /// How many of those are in tools' calls and results.
    pub(super) tool_positions: u32,
    /// Its size if it is part of a line that goes on in the next piece, and otherwise 0.
    pub(super) cut: u32,
    pub(super) language: Language,
    pub(super) hash: u64,
}

impl Piece {
    pub(super) fn to_bytes(self) -> impl Iterator<Item = u8> {
        let (low, high) = (self.hash as u32, (self.hash >> 32) as u32);
        let numbers = [
            self.segment,
            self.doc,
            self.lines,
            self.positions,
            low,
            high,
            self.cut,
            self.language.number() as u32,
            self.tool_positions,
        ];
        numbers.into_iter().flat_map(u32::to_le_bytes)
    }

    pub(super) fn from_bytes(bytes: &[u8; 36]) -> Self {
        let number = |index: usize| u32::from_le_bytes(bytes.as_chunks().0[index]);
        Self {
            segment: number(0),
            doc: number(1),
            lines: number(2),
            positions: number(3),
            cut: number(6),
            tool_positions: number(8),
            language: Language::numbered(number(7) as usize),
            hash: u64::from(number(4)) | u64::from(number(5)) << 32,
        }
    }
}
