//! Stamps: numbers that change whenever a file may have, and cost no read.

use std::fs::Metadata;
use std::hash::{Hash, Hasher};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::LazyLock;

use xxhash_rust::xxh3::Xxh3Default;

use crate::RelPath;
use crate::tree::{Meta, has_ticked_since};

/// Stands for a file that must be read again, whatever it looks like.
pub const UNTRUSTED: i64 = 0;

/// The stamp of a file in the source. The `vault` that holds it changes its facts as an edit does.
pub fn of_source(meta: &Meta, vault: Option<&RelPath>) -> i64 {
    hash((meta.ino, meta.size, meta.mtime_ns, meta.ctime_ns, vault))
}

/// The stamp to keep for a file that is about to be read. One that has only just changed gets none.
pub fn before_reading(meta: &Meta, vault: Option<&RelPath>) -> i64 {
    if !has_ticked_since(meta.ctime_ns) {
        return UNTRUSTED;
    }
    of_source(meta, vault)
}

/// The stamp of a segment's file. It lasts until the machine restarts, which may lose writes.
pub fn of_segment(metadata: &Metadata) -> i64 {
    static BOOT: LazyLock<Option<Vec<u8>>> =
        LazyLock::new(|| std::fs::read("/proc/sys/kernel/random/boot_id").ok());
    hash((&*BOOT, identity(metadata)))
}

/// The stamp of some of the cache's files, any of which may be absent.
pub fn of_paths(paths: &[&Path]) -> i64 {
    let look = |path: &&Path| path.metadata().ok().map(|metadata| identity(&metadata));
    hash(paths.iter().map(look).collect::<Vec<_>>())
}

fn identity(metadata: &Metadata) -> impl Hash + use<> {
    let mtime = (metadata.mtime(), metadata.mtime_nsec());
    (metadata.ino(), metadata.nlink() > 0, metadata.len(), mtime)
}

/// A hash that is the same in every run.
pub fn hash(value: impl Hash) -> i64 {
    let mut hasher = Xxh3Default::new();
    value.hash(&mut hasher);
    hasher.finish() as i64
}
