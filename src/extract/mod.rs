//! What does this file say? Each format is one module here, and a line in [`formats`].
//!
//! Nothing here fails: what cannot be understood is passed over, and the rest is still read.

mod confidential;
pub mod conversation;
mod escapes;
mod facts;
mod format;
mod json;
mod markdown;
pub mod passages;
pub mod secrets;
mod text;

pub use confidential::{has_private_key, is_confidential_name};
pub use escapes::{PAD, unpadded};
pub use facts::{Facts, Section, Task, is_skill, number};
pub use format::{Block, FactExtractor, FileFormat, Location, Message, Role};
pub use markdown::{FACTS_LEFT_OUT, Link, LinkKind, first_paragraph, link_name, tag_name};

use std::io::{self, Read};

use crate::RelPath;

/// The format of whatever no other format recognises.
pub const PLAIN: &dyn FileFormat = &text::Text;

/// A file has the first of these that recognises it.
fn formats() -> impl Iterator<Item = &'static dyn FileFormat> {
    let logs = conversation::LOGS.iter().map(|log| log as &dyn FileFormat);
    let others: [&dyn FileFormat; _] = [&markdown::Markdown, &json::Json, &text::Prose, PLAIN];
    logs.chain(others)
}

/// The format of the file at `path`, whose text starts with `head`. `None` if it has no text.
pub fn format_of(path: &RelPath, head: &[u8]) -> Option<&'static dyn FileFormat> {
    let nul = memchr::memchr(0, head);
    let text = &head[..nul.unwrap_or(head.len())];
    let format = formats().find(|format| format.recognizes(path, text))?;
    // A NUL marks a binary file, as it does for ripgrep. But a crash or a paste can leave some in a
    // note or a log, whose first line is then still text.
    if nul.is_some() && (format == PLAIN || !text.contains(&b'\n')) {
        return None;
    }
    // Other compressed lines are a data set, and may be of any size.
    (!is_compressed_log(path) || format.as_log().is_some()).then_some(format)
}

/// The format that has this name.
pub fn format_named(name: &[u8]) -> Option<&'static dyn FileFormat> {
    formats().find(|format| format.name().as_bytes() == name)
}

/// Codex compresses the logs of idle sessions.
fn is_compressed_log(path: &RelPath) -> bool {
    path.name().ends_with(b".jsonl.zst")
}

/// The bytes of `file` that its format reads.
pub fn decompressed<'a>(path: &RelPath, file: impl Read + 'a) -> io::Result<Box<dyn Read + 'a>> {
    if is_compressed_log(path) {
        return Ok(Box::new(zstd::Decoder::new(file)?));
    }
    Ok(Box::new(file))
}

#[cfg(test)]
mod tests;
