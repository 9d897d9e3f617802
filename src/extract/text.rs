//! Text without any structure that we know.

use super::escapes::hide_terminal_codes;
use super::format::{Block, FileFormat, has_extension};
use crate::RelPath;

const PROSE_EXTENSIONS: [&str; 9] = [
    "txt", "text", "rst", "adoc", "asciidoc", "org", "pod", "tex", "wiki",
];

/// Sentences in plain text, or in a markup that reads like it.
pub struct Prose;

/// Everything else: source code, data and logs.
pub struct Text;

impl FileFormat for Prose {
    fn name(&self) -> &'static str {
        "prose"
    }

    fn recognizes(&self, path: &RelPath, _: &[u8]) -> bool {
        has_extension(path, &PROSE_EXTENSIONS) || path.name().eq_ignore_ascii_case(b"README")
    }

    fn blocks<'a>(&self, piece: &'a [u8]) -> Vec<Block<'a>> {
        Text.blocks(piece)
    }

    fn has_prose(&self) -> bool {
        true
    }
}

impl FileFormat for Text {
    fn name(&self) -> &'static str {
        "text"
    }

    fn recognizes(&self, _: &RelPath, _: &[u8]) -> bool {
        true
    }

    fn blocks<'a>(&self, piece: &'a [u8]) -> Vec<Block<'a>> {
        Block::document(hide_terminal_codes(piece.into()))
    }
}
