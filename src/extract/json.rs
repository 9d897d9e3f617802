//! JSON, whole or a value to a line. It is not parsed, so a damaged file reads as well as any.

use super::escapes;
use super::format::{Block, FileFormat, has_extension};
use crate::RelPath;

const EXTENSIONS: [&str; 16] = [
    "json",
    "jsonl",
    "ndjson",
    "jsonc",
    "json5",
    "jsonld",
    "ldjson",
    "geojson",
    "topojson",
    "ipynb",
    "canvas",
    "excalidraw",
    "har",
    "sarif",
    "webmanifest",
    "avsc",
];

/// The format.
pub struct Json;

impl FileFormat for Json {
    fn name(&self) -> &'static str {
        "json"
    }

    fn recognizes(&self, path: &RelPath, head: &[u8]) -> bool {
        has_extension(path, &EXTENSIONS) || starts_with_object(head)
    }

    fn blocks<'a>(&self, piece: &'a [u8]) -> Vec<Block<'a>> {
        Block::document(escapes::unescape(piece))
    }
}

/// Whether `text` starts with an object that has a key, or a list of such. Rotated logs, backups
/// and many tools' files are JSON under names that no list could hold.
fn starts_with_object(text: &[u8]) -> bool {
    let mut marks = text.iter().filter(|byte| !byte.is_ascii_whitespace());
    matches!(
        [marks.next(), marks.next(), marks.next()],
        [Some(b'{'), Some(b'"'), _] | [Some(b'['), Some(b'{'), Some(b'"')]
    )
}
