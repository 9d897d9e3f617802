//! From a word's position to the line that it stands in.

use std::ops::Range;

use bstr::ByteSlice;

use crate::Result;
use crate::extract::{Block, Message};
use crate::index::text::{HEADING_STRIDE, Stored};
use crate::index::{Entry, Piece, Place, Snapshot};

/// So much of a message's text is looked for in its record, to give a match a column.
const LOCATED_BYTES: usize = 32;

/// A way to name a line of text. In a conversation, one line of the file holds many of those.
#[derive(Clone, Copy)]
pub enum Spot {
    /// By a word in it.
    Position(u32),
    /// By the number of the file's line. Of a conversation's, this is the start of a tool call.
    Line(u32),
    /// By the index of its piece, and its own there.
    Index(usize, usize),
}

impl Spot {
    /// The first line of text.
    pub const FIRST: Self = Self::Index(0, 0);

    /// The line of a word in the heading zone.
    pub fn of_heading(position: u32) -> Self {
        Self::Line(position / HEADING_STRIDE)
    }

    fn is_in(self, index: usize, start: Place, piece: &Piece) -> bool {
        match self {
            Self::Position(at) => (start.position..start.position + piece.positions).contains(&at),
            Self::Line(at) => (start.line..start.line + piece.lines).contains(&at),
            Self::Index(at, _) => at == index,
        }
    }
}

/// One line of a file's text.
pub struct Line<'a> {
    /// Of the file's line.
    pub number: u32,
    /// The positions of its words.
    pub positions: Range<u32>,
    /// As the file's format reads it, without its ending.
    pub text: &'a [u8],
    /// The message that it is part of.
    pub message: Option<Message>,
    /// The line of text after it.
    pub next: Spot,
    piece: &'a Loaded<'a>,
}

impl Line<'_> {
    /// Where the byte at `offset` of the text is in the file's line, counted from 1.
    pub fn column(&self, offset: usize) -> usize {
        let (start, stored) = (self.piece.start, self.piece.stored.text());
        if self.message.is_none() {
            let before = if self.number == start.line {
                start.column
            } else {
                0
            };
            return before as usize + offset + 1;
        }
        // Parsing kept no offsets, but text that needs no escape stands in the record as it is.
        let rest = &self.text[offset..self.text.len().min(offset + LOCATED_BYTES)];
        let is_plain = |byte: &&u8| matches!(byte, b' '..=b'~') && !b"\"\\".contains(byte);
        let plain = rest.iter().take_while(is_plain).count();
        let record = nth_line(stored, (self.number - start.line) as usize);
        let found = record.find(rest).or_else(|| record.find(&rest[..plain]));
        found.unwrap_or(0) + 1
    }
}

/// Reads lines of one file, keeping the piece that it read last.
pub struct Lines<'a> {
    snapshot: &'a Snapshot,
    file: &'a Entry,
    loaded: Option<Loaded<'a>>,
}

struct Loaded<'a> {
    index: usize,
    start: Place,
    piece: &'a Piece,
    stored: Stored,
    /// Each after the index of its first line of text.
    blocks: Vec<(usize, Block<'static>)>,
    /// For each line of text.
    positions: Vec<Range<u32>>,
}

impl<'a> Lines<'a> {
    pub fn new(snapshot: &'a Snapshot, file: &'a Entry) -> Self {
        Self {
            snapshot,
            file,
            loaded: None,
        }
    }

    /// `None` if the file has no such line.
    pub fn at(&mut self, spot: Spot) -> Result<Option<Line<'_>>> {
        let holds = |loaded: &Loaded<'_>| spot.is_in(loaded.index, loaded.start, loaded.piece);
        if !self.loaded.as_ref().is_some_and(holds) {
            self.loaded = self.load(spot)?;
        }
        if let (Spot::Index(piece, index), Some(loaded)) = (spot, &self.loaded)
            && index >= loaded.positions.len()
        {
            // Pieces of a log can be without any text.
            let mut later = self.file.pieces().enumerate().skip(piece + 1);
            return match later.find(|(_, (_, piece))| piece.positions > 0) {
                Some((piece, _)) => self.at(Spot::Index(piece, 0)),
                None => Ok(None),
            };
        }
        Ok(self.loaded.as_ref().and_then(|loaded| loaded.line(spot)))
    }

    fn load(&self, spot: Spot) -> Result<Option<Loaded<'a>>> {
        let mut pieces = self.file.pieces().enumerate();
        let Some((index, (start, piece))) =
            pieces.find(|(index, (start, piece))| spot.is_in(*index, *start, piece))
        else {
            return Ok(None);
        };
        let stored = self.snapshot.stored(piece)?;
        let (mut blocks, mut first) = (Vec::<(_, Block<'_>)>::new(), 0);
        for block in self.file.format.blocks(stored.text()) {
            first += blocks.last().map_or(0, |(_, last)| last.lines().count());
            let text = block.text.into_owned().into();
            blocks.push((first, Block { text, ..block }));
        }
        Ok(Some(Loaded {
            index,
            start,
            piece,
            positions: stored.line_positions().collect(),
            stored,
            blocks,
        }))
    }
}

impl Loaded<'_> {
    fn line(&self, spot: Spot) -> Option<Line<'_>> {
        let start = self.start;
        let index = match spot {
            Spot::Position(at) => self
                .positions
                .partition_point(|line| line.end <= at - start.position),
            Spot::Line(at) => self.index_of_line(at - start.line)?,
            Spot::Index(_, index) => index,
        };
        let positions = self.positions.get(index)?;
        let (first, block) = self.blocks.iter().rfind(|(first, _)| *first <= index)?;
        let below = if block.message.is_some() {
            0
        } else {
            index - first
        };
        Some(Line {
            number: start.line + block.line + below as u32,
            positions: start.position + positions.start..start.position + positions.end,
            text: nth_line(&block.text, index - first),
            message: block.message,
            next: Spot::Index(self.index, index + 1),
            piece: self,
        })
    }

    fn index_of_line(&self, line: u32) -> Option<usize> {
        self.blocks
            .iter()
            .find_map(|(first, block)| match block.message {
                None => Some(line as usize),
                Some(_) => (block.line == line && block.is_tool()).then_some(*first),
            })
    }
}

/// The line of `text` at `index`, counted from 0, without its ending.
fn nth_line(text: &[u8], index: usize) -> &[u8] {
    // Counting whole chunks is several times faster than finding each line.
    let (mut rest, mut to_skip) = (text, index);
    while let Some((chunk, after)) = rest.split_at_checked(512) {
        let endings = memchr::memchr_iter(b'\n', chunk).count();
        if endings >= to_skip {
            break;
        }
        (rest, to_skip) = (after, to_skip - endings);
    }
    rest.lines().nth(to_skip).unwrap_or_default()
}
