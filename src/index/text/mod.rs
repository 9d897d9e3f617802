//! The text index: immutable tantivy segments of words, trigrams and the text itself.
//!
//! A document is one piece of a file. Nothing here knows of files, or which documents are alive.

mod builder;
mod bundle;
mod segment;
mod stored;
pub mod terms;
pub mod trigrams;
pub mod words;

pub use builder::{Builder, HEADING_STRIDE};
pub use segment::{Segment, SegmentRecord};
pub use stored::Stored;
