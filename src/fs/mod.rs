//! What does the kernel see? Each filesystem here translates FUSE requests for the layers above.

mod archive;
mod attributes;
pub(crate) mod busy_poll;
mod caller;
mod errno;
pub(crate) mod indexes;
pub(crate) mod passthrough;
mod tree_tools;
mod workers;

use std::sync::LazyLock;
use std::thread::available_parallelism;

pub(crate) use archive::ArchiveFs;

/// How many threads take requests from the kernel. More than there are cores only get in each
/// other's way, so what waits for a disk or a lock is given to other threads.
pub(crate) fn threads() -> usize {
    static CORES: LazyLock<usize> =
        LazyLock::new(|| available_parallelism().map_or(1, usize::from));
    CORES.clamp(2, 8)
}
