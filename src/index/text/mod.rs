//! The text index: immutable tantivy segments of words, trigrams and the text itself.
//!
//! A document is one piece of a file. Nothing here knows of files, or which documents are alive.

mod builder;
mod bundle;
mod language;
mod segment;
pub mod stems;
mod stored;
pub mod terms;
pub mod trigrams;
mod vocabulary;
pub mod words;

pub use builder::{Added, Builder, HEADING_STRIDE};
pub use language::{Language, Languages};
pub use segment::{Segment, SegmentRecord, Term};
pub use stored::Stored;

/// The version of tantivy. Segments are written with its hidden parts, so no other may read them.
pub fn library_version() -> &'static str {
    tantivy::version_string()
}
