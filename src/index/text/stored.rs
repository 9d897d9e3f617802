//! The stored copy of a piece: its text, and the table that leads from a position to its line.
//!
//! Snippets and grep read this copy, so an answer never mixes an index with newer files.

use std::cell::RefCell;
use std::io;
use std::ops::Range;

use tantivy::directory::OwnedBytes;

/// A count of 255 or more goes on in the next byte of the table.
const MORE: u8 = u8::MAX;

/// Appends the number of words in one more line to `table`.
pub fn push_line(table: &mut Vec<u8>, words: u32) {
    table.resize(table.len() + (words / u32::from(MORE)) as usize, MORE);
    table.push((words % u32::from(MORE)) as u8);
}

/// Set in the table's length if the text is compressed. The store's own LZ4 is quicker to read, but
/// would leave the index of agents' logs as large as they are.
const ZSTD: u32 = 1 << 31;
const ZSTD_LEVEL: i32 = 1;

/// Lays out documents: the table's length, the table, the text.
#[derive(Default)]
pub struct Encoder(Option<zstd::bulk::Compressor<'static>>);

impl Encoder {
    pub fn encode(&mut self, table: &[u8], text: &[u8], compress: bool) -> io::Result<Vec<u8>> {
        let length = table.len() as u32;
        if !compress {
            return Ok([&length.to_le_bytes(), table, text].concat());
        }
        let compressor = match &mut self.0 {
            Some(compressor) => compressor,
            none => none.insert(zstd::bulk::Compressor::new(ZSTD_LEVEL)?),
        };
        Ok([
            &(length | ZSTD).to_le_bytes()[..],
            table,
            &compressor.compress(text)?,
        ]
        .concat())
    }
}

fn decompress(frame: &[u8]) -> io::Result<Vec<u8>> {
    let size = zstd::zstd_safe::get_frame_content_size(frame)
        .ok()
        .flatten();
    let size = size.filter(|&size| size <= crate::index::MAX_TEXT_BYTES);
    let size = size.ok_or(io::ErrorKind::InvalidData)? as usize;
    // Making one takes as long as decompressing a small piece.
    thread_local!(static DECOMPRESSOR: RefCell<zstd::bulk::Decompressor<'static>> = RefCell::default());
    DECOMPRESSOR.with_borrow_mut(|decompressor| decompressor.decompress(frame, size))
}

/// One piece of a file, read back from a segment.
pub struct Stored {
    table: OwnedBytes,
    text: OwnedBytes,
}

impl Stored {
    pub(super) fn decode(mut document: OwnedBytes) -> io::Result<Self> {
        let header = document.read_u32();
        let (table, mut text) = document.split((header & !ZSTD) as usize);
        if header & ZSTD != 0 {
            text = OwnedBytes::new(decompress(&text)?);
        }
        Ok(Self { table, text })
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
