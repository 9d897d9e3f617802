//! What does the kernel see? Each filesystem here translates FUSE requests for the layers above.

mod archive;
mod attributes;
pub(crate) mod indexes;
pub(crate) mod passthrough;
mod workers;

pub(crate) use archive::ArchiveFs;

/// How many threads take requests from the kernel.
pub(crate) const THREADS: usize = 4;
