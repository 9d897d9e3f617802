//! From a word's position to the line that it stands in.

use std::ops::Range;

use crate::Result;
use crate::index::text::{HEADING_STRIDE, Stored};
use crate::index::{Entry, Piece, Place, Snapshot};

/// A way to name a line.
#[derive(Clone, Copy)]
pub enum Spot {
    /// By a word in it.
    Position(u32),
    /// By its number.
    Line(u32),
}

impl Spot {
    /// The line of a word in the heading zone.
    pub fn of_heading(position: u32) -> Self {
        Self::Line(position / HEADING_STRIDE)
    }

    fn is_in(self, start: Place, piece: &Piece) -> bool {
        match self {
            Self::Position(at) => (start.position..start.position + piece.positions).contains(&at),
            Self::Line(at) => (start.line..start.line + piece.lines).contains(&at),
        }
    }
}

/// One line of a file.
pub struct Line<'a> {
    pub number: u32,
    /// The positions of its words.
    pub positions: Range<u32>,
    stored: &'a Stored,
    index: usize,
}

impl<'a> Line<'a> {
    /// Without its ending.
    pub fn text(&self) -> &'a [u8] {
        self.stored.line(self.index)
    }
}

/// Reads lines of one file, keeping the piece that it read last.
pub struct Lines<'a> {
    snapshot: &'a Snapshot,
    file: &'a Entry,
    loaded: Option<Loaded<'a>>,
}

struct Loaded<'a> {
    start: Place,
    piece: &'a Piece,
    stored: Stored,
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
        if !self
            .loaded
            .as_ref()
            .is_some_and(|loaded| spot.is_in(loaded.start, loaded.piece))
        {
            self.loaded = None;
            if let Some((start, piece)) = self
                .file
                .pieces()
                .find(|(start, piece)| spot.is_in(*start, piece))
            {
                let stored = self.snapshot.stored(piece)?;
                let mut positions = Vec::with_capacity(piece.lines as usize);
                positions.extend(stored.line_positions());
                self.loaded = Some(Loaded {
                    start,
                    piece,
                    stored,
                    positions,
                });
            }
        }
        let Some(Loaded {
            start,
            stored,
            positions,
            ..
        }) = &self.loaded
        else {
            return Ok(None);
        };
        let index = match spot {
            Spot::Position(at) => positions.partition_point(|line| line.end <= at - start.position),
            Spot::Line(at) => (at - start.line) as usize,
        };
        Ok(positions.get(index).map(|line| Line {
            number: start.line + index as u32,
            positions: start.position + line.start..start.position + line.end,
            stored,
            index,
        }))
    }
}
