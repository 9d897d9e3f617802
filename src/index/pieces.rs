//! Reads a file as pieces of whole lines, in bounded memory.

use std::io::{self, BufRead, BufReader, Read};

use bstr::ByteSlice;
use encoding_rs_io::{DecodeReaderBytes, DecodeReaderBytesBuilder};

use crate::RelPath;
use crate::extract::{self, FileFormat};

/// A piece ends with the line that reaches this size. Smaller pieces make snippets and grep read
/// less, and the trigram index larger.
const PIECE: usize = 16 << 10;

/// If the line that fills a piece has this length, it starts the next one instead. Showing a
/// short message of a log then parses no large tool result.
const LONG_LINE: usize = PIECE / 4;

/// This much of a file decides its format, and whether it is binary.
const HEAD: usize = 64 << 10;

/// A format sees this much of a line before it lets that start a piece.
const LOOKAHEAD: usize = 128;

/// Text without its byte-order mark. UTF-16 that has one becomes UTF-8, and all else stays as it is.
pub struct Pieces<'a> {
    /// The file's format.
    pub format: &'static dyn FileFormat,
    text: BufReader<Filled<Decoded<'a>>>,
    /// The last piece, and then what was read beyond it.
    buffer: Vec<u8>,
    piece_end: usize,
    ended: bool,
}

type Decoded<'a> = DecodeReaderBytes<Box<dyn Read + 'a>, Vec<u8>>;

/// The text of one piece.
pub struct PieceText<'a> {
    pub bytes: &'a [u8],
    pub is_last: bool,
    /// Whether it is part of one very long line, which goes on in the next piece.
    pub is_cut: bool,
}

impl<'a> Pieces<'a> {
    /// Starts to read the file at `path`. `None` if it is binary.
    pub fn open(path: &RelPath, file: impl Read + 'a) -> io::Result<Option<Self>> {
        let decoded = DecodeReaderBytesBuilder::new()
            .utf8_passthru(true)
            .strip_bom(true)
            .build(extract::decompressed(path, file)?);
        let mut text = BufReader::with_capacity(HEAD, Filled(decoded));
        Ok(
            extract::format_of(path, text.fill_buf()?).map(|format| Self {
                format,
                text,
                buffer: Vec::with_capacity(2 * PIECE),
                piece_end: 0,
                ended: false,
            }),
        )
    }

    /// An empty file has one piece.
    pub fn next_piece(&mut self) -> io::Result<Option<PieceText<'_>>> {
        if self.ended {
            return Ok(None);
        }
        self.buffer.drain(..self.piece_end);
        self.piece_end = self.find_end()?;
        self.ended = self.piece_end == self.buffer.len() && self.text.fill_buf()?.is_empty();
        let bytes = &self.buffer[..self.piece_end];
        Ok(Some(PieceText {
            bytes,
            is_last: self.ended,
            is_cut: !self.ended && !bytes.ends_with(b"\n"),
        }))
    }

    /// Reads the next piece into the buffer, and says where it ends.
    fn find_end(&mut self) -> io::Result<usize> {
        let missing = PIECE.saturating_sub(self.buffer.len());
        (&mut self.text)
            .take(missing as u64)
            .read_to_end(&mut self.buffer)?;
        let limit = self.format.max_piece();
        self.finish_line(limit)?;
        if let Some(start) = self.long_last_line() {
            return Ok(start);
        }
        loop {
            let end = self.buffer.len();
            if self.text.fill_buf()?.is_empty() {
                return Ok(end);
            } else if end >= limit {
                return Ok(forced_end(&self.buffer));
            }
            self.read_line(LOOKAHEAD)?;
            if self
                .format
                .can_end(&self.buffer[..end], &self.buffer[end..])
            {
                return Ok(end);
            }
            self.finish_line(limit)?;
        }
    }

    /// Where the last line of a full buffer starts, if it is long and a piece can end there.
    fn long_last_line(&self) -> Option<usize> {
        let (_, unended) = self.buffer.split_last()?;
        let (before, line) = self.buffer.split_at(unended.rfind_byte(b'\n')? + 1);
        let is_long = self.buffer.len() >= PIECE && line.len() >= LONG_LINE;
        (is_long && self.format.can_end(before, line)).then_some(before.len())
    }

    /// Reads to the end of the line, or until the buffer has `limit` bytes.
    fn finish_line(&mut self, limit: usize) -> io::Result<()> {
        if !self.buffer.ends_with(b"\n") {
            self.read_line(limit.saturating_sub(self.buffer.len()))?;
        }
        Ok(())
    }

    fn read_line(&mut self, limit: usize) -> io::Result<usize> {
        (&mut self.text)
            .take(limit as u64)
            .read_until(b'\n', &mut self.buffer)
    }
}

/// Where to end a piece that can grow no more: after a line, or else after a word or a character.
fn forced_end(text: &[u8]) -> usize {
    let late = text.len() - PIECE;
    let after_word = || Some(late + text[late..].rfind_byteset(b" \t,")? + 1);
    let before_char = || (late..text.len()).rfind(|&at| text[at] & 0xc0 != 0x80);
    let after_line = text.rfind_byte(b'\n').map(|newline| newline + 1);
    after_line
        .or_else(after_word)
        .or_else(before_char)
        .unwrap_or(text.len())
}

/// Fills each buffer that it is given. The decoder would hand over its first bytes alone.
struct Filled<R>(R);

impl<R: Read> Read for Filled<R> {
    fn read(&mut self, mut buffer: &mut [u8]) -> io::Result<usize> {
        let room = buffer.len();
        while !buffer.is_empty()
            && let count @ 1.. = self.0.read(buffer)?
        {
            buffer = &mut buffer[count..];
        }
        Ok(room - buffer.len())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn piece_lengths(line_lengths: &[usize]) -> Vec<usize> {
        let line = |length: &usize| "x".repeat(length - 1) + "\n";
        let text: String = line_lengths.iter().map(line).collect();
        let path = RelPath::new("log.txt").unwrap();
        let mut pieces = Pieces::open(&path, text.as_bytes()).unwrap().unwrap();
        std::iter::from_fn(|| Some(pieces.next_piece().unwrap()?.bytes.len())).collect()
    }

    #[test]
    fn a_long_line_that_would_fill_a_piece_starts_the_next() {
        assert_eq!(piece_lengths(&[10, 20, PIECE, 30]), [30, PIECE, 30]);
        assert_eq!(piece_lengths(&[10, PIECE]), [10, PIECE]);
        assert_eq!(piece_lengths(&[PIECE - 10, 20, 30]), [PIECE + 10, 30]);
        assert_eq!(piece_lengths(&[10, LONG_LINE]), [10 + LONG_LINE]);
    }
}
