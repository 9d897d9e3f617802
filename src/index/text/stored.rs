//! The stored copy of a piece: its text, and the table that leads from a position to its line.
//!
//! Snippets and grep read this copy, so an answer never mixes an index with newer files.

use std::ops::Range;

use tantivy::directory::OwnedBytes;

/// A count of 255 or more goes on in the next byte of the table.
const MORE: u8 = u8::MAX;

/// Appends the number of words in one more line to `table`.
pub fn push_line(table: &mut Vec<u8>, words: u32) {
    table.resize(table.len() + (words / u32::from(MORE)) as usize, MORE);
    table.push((words % u32::from(MORE)) as u8);
}

/// Lays out a document: the table's length, the table, the text.
pub fn encode(table: &[u8], text: &[u8]) -> Vec<u8> {
    [&(table.len() as u32).to_le_bytes(), table, text].concat()
}

/// One piece of a file, read back from a segment.
pub struct Stored {
    table: OwnedBytes,
    text: OwnedBytes,
}

impl Stored {
    pub(super) fn decode(mut document: OwnedBytes) -> Self {
        let length = document.read_u32();
        let (table, text) = document.split(length as usize);
        Self { table, text }
    }

    /// Text that is in no segment, and so has no positions.
    pub(in crate::index) fn unindexed(text: Vec<u8>) -> Self {
        Self {
            table: OwnedBytes::empty(),
            text: OwnedBytes::new(text),
        }
    }

    /// The whole lines of the piece.
    pub fn text(&self) -> &[u8] {
        &self.text
    }

    /// The range of positions of each line of its blocks' text.
    pub fn line_positions(&self) -> impl Iterator<Item = Range<u32>> {
        let counts = self.table.split_inclusive(|&count| count != MORE);
        counts.scan(0, |end, counts| {
            let start = *end;
            *end += counts.iter().copied().map(u32::from).sum::<u32>();
            Some(start..*end)
        })
    }
}
