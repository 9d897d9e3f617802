//! What does this file say? Each format is one module here, and a line in [`FORMATS`].
//!
//! Nothing here fails: what cannot be understood is passed over, and the rest is still read.

mod escapes;
mod facts;
mod format;
mod json;
mod markdown;
pub mod passages;
pub mod secrets;
pub(crate) mod session;
mod text;

pub use escapes::{PAD, unescape};
pub use facts::{Facts, Section, Task, is_skill};
pub use format::{Block, FactReader, FileFormat, Location, Message, Role};
pub use markdown::{Link, LinkKind, first_paragraph, link_name, tag_name};

use crate::RelPath;

/// The format of whatever no other format recognises.
pub const PLAIN: &dyn FileFormat = &text::Text;

/// A file has the first format that recognises it.
const FORMATS: &[&dyn FileFormat] = &[
    &markdown::Markdown,
    &session::Pi,
    &json::Json,
    &text::Prose,
    PLAIN,
];

/// The format of the file at `path`, whose text starts with `head`.
pub fn format_of(path: &RelPath, head: &[u8]) -> &'static dyn FileFormat {
    let found = FORMATS.iter().find(|format| format.recognizes(path, head));
    found.copied().unwrap_or(PLAIN)
}

/// The format that has this name.
pub fn format_named(name: &[u8]) -> Option<&'static dyn FileFormat> {
    let mut formats = FORMATS.iter().copied();
    formats.find(|format| format.name().as_bytes() == name)
}

#[cfg(test)]
mod tests;
