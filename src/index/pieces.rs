//! Reads a file as pieces of whole lines, in bounded memory.

use std::io::{self, BufRead, BufReader, Read};

use encoding_rs_io::{DecodeReaderBytes, DecodeReaderBytesBuilder};

/// A piece ends with the line that reaches this size. Smaller pieces make snippets and grep read
/// less, and the trigram index larger.
const PIECE: usize = 16 << 10;

/// A NUL within this many bytes marks a binary file, as it does for ripgrep.
const SNIFF: usize = 64 << 10;

/// A line is cut here. Only a file that is too large for the index can have such a line.
const MAX_LINE: u64 = super::MAX_TEXT_BYTES * 2;

/// Text without its byte-order mark. UTF-16 that has one becomes UTF-8, and all else stays as it is.
pub struct Pieces<R> {
    text: BufReader<Filled<DecodeReaderBytes<R, Vec<u8>>>>,
    piece: Vec<u8>,
    ended: bool,
}

impl<R: Read> Pieces<R> {
    pub fn new(file: R) -> Self {
        let text = DecodeReaderBytesBuilder::new()
            .utf8_passthru(true)
            .strip_bom(true)
            .build(file);
        Self {
            text: BufReader::with_capacity(SNIFF, Filled(text)),
            piece: Vec::with_capacity(2 * PIECE),
            ended: false,
        }
    }

    /// The start of the text. Ask before the first piece.
    pub fn head(&mut self) -> io::Result<&[u8]> {
        self.text.fill_buf()
    }

    /// Whether the file is binary. Ask before the first piece.
    pub fn is_binary(&mut self) -> io::Result<bool> {
        Ok(memchr::memchr(0, self.head()?).is_some())
    }

    /// The next piece, and whether it is the last. An empty file has one piece.
    pub fn next_piece(&mut self) -> io::Result<Option<(&[u8], bool)>> {
        if self.ended {
            return Ok(None);
        }
        self.piece.clear();
        (&mut self.text)
            .take(PIECE as u64)
            .read_to_end(&mut self.piece)?;
        if self.piece.len() == PIECE {
            let rest = (&mut self.text)
                .take(MAX_LINE)
                .read_until(b'\n', &mut self.piece)?;
            if rest as u64 == MAX_LINE {
                return Err(io::Error::other("it has a line of over 512 MiB"));
            }
        }
        self.ended = self.piece.len() < PIECE || self.text.fill_buf()?.is_empty();
        Ok(Some((&self.piece, self.ended)))
    }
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
