//! What is kept of the blobs that have been verified, within bounds.

use std::collections::HashMap;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use lru::LruCache;

use crate::archive::space;
use crate::{Context, Result, dirs};

const MEMORY_BUDGET: u64 = 64 << 20;
const DISK_BUDGET: u64 = 2 << 30;
/// Decoding a blob again for each read would take quadratic time. So the budget for the disk gives
/// way to the last few blobs and to all that are being read, up to a bound on open files.
const FEWEST_SPILLS: usize = 4;
const MOST_SPILLS: usize = 256;
const IN_USE: Duration = Duration::from_secs(5);

pub enum Verified {
    /// For a raw blob: a checksum of each chunk, as it was when the digest matched.
    Checksums(Vec<u64>),
    /// A zstd frame can only be decoded from its start, so its content is kept.
    Memory(Vec<u8>),
    Spilled(Spill),
}

/// Decoded content in a file with no name. It lies in the cache directory, as `/tmp` may be memory.
pub struct Spill {
    pub file: File,
    length: u64,
}

impl Spill {
    pub fn new(size: u64) -> Result<Self> {
        let dir = dirs::spill()?;
        let create = || {
            let file = tempfile::tempfile_in(&dir)?;
            space::require(&file, size, 0)?;
            file.set_len(size)?;
            Ok::<_, crate::Error>(Self { file, length: 0 })
        };
        create().with_context(|| format!("cannot decode a blob into {}", dir.display()))
    }

    pub fn append(&mut self, piece: &[u8]) -> Result<()> {
        self.file
            .write_all_at(piece, self.length)
            .context("cannot decode a blob into the cache directory")?;
        self.length += piece.len() as u64;
        Ok(())
    }
}

pub struct Cache {
    /// These take 1/8192 of a blob's size, and so are all kept.
    checksums: HashMap<u32, Arc<Verified>>,
    memory: Shelf,
    disk: Shelf,
}

struct Shelf {
    items: LruCache<u32, Item>,
    bytes: u64,
}

struct Item {
    verified: Arc<Verified>,
    bytes: u64,
    used: Instant,
}

impl Default for Cache {
    fn default() -> Self {
        let shelf = || Shelf {
            items: LruCache::unbounded(),
            bytes: 0,
        };
        Self {
            checksums: HashMap::new(),
            memory: shelf(),
            disk: shelf(),
        }
    }
}

impl Cache {
    pub fn get(&mut self, blob: u32) -> Option<Arc<Verified>> {
        let sums = self.checksums.get(&blob).cloned();
        sums.or_else(|| self.memory.get(blob))
            .or_else(|| self.disk.get(blob))
    }

    pub fn insert(&mut self, blob: u32, verified: Arc<Verified>) {
        match &*verified {
            Verified::Checksums(_) => drop(self.checksums.insert(blob, verified)),
            Verified::Memory(content) => {
                self.memory.insert(blob, content.len() as u64, verified);
                self.memory.evict(|shelf, _| shelf.bytes > MEMORY_BUDGET);
            }
            Verified::Spilled(spill) => {
                self.disk.insert(blob, spill.length, verified);
                self.disk.evict(|shelf, oldest| match shelf.items.len() {
                    ..=FEWEST_SPILLS => false,
                    MOST_SPILLS.. => true,
                    _ => shelf.bytes > DISK_BUDGET && oldest.used.elapsed() > IN_USE,
                });
            }
        }
    }
}

impl Shelf {
    fn get(&mut self, blob: u32) -> Option<Arc<Verified>> {
        let item = self.items.get_mut(&blob)?;
        item.used = Instant::now();
        Some(item.verified.clone())
    }

    fn insert(&mut self, blob: u32, bytes: u64, verified: Arc<Verified>) {
        let used = Instant::now();
        let item = Item {
            verified,
            bytes,
            used,
        };
        self.items.put(blob, item);
        self.bytes += bytes;
    }

    fn evict(&mut self, should: impl Fn(&Self, &Item) -> bool) {
        while let Some((_, oldest)) = self.items.peek_lru()
            && should(self, oldest)
        {
            self.bytes -= oldest.bytes;
            self.items.pop_lru();
        }
    }
}
