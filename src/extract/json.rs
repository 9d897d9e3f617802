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
        has_extension(path, &EXTENSIONS)
            || (has_extension(path, &["log"]) && head.starts_with(b"{\""))
    }

    fn blocks<'a>(&self, piece: &'a [u8]) -> Vec<Block<'a>> {
        Block::document(escapes::unescape(piece))
    }
}
