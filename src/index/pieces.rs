//! Reads a file as pieces of whole lines, in bounded memory.

use std::io::{self, BufRead, BufReader, Read};

use bstr::ByteSlice;
use encoding_rs_io::{DecodeReaderBytes, DecodeReaderBytesBuilder};

use crate::RelPath;
use crate::extract::{self, FileFormat};

/// A piece ends with the line that reaches this size. Smaller pieces make snippets and grep read
/// less, and the trigram index larger.
const PIECE: usize = 16 << 10;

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
        loop {
            if !self.buffer.ends_with(b"\n") {
                self.read_line(limit.saturating_sub(self.buffer.len()))?;
            }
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
        }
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
