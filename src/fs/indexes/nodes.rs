//! The inodes of `indexes/` that the kernel knows, and what was last made for them.

use std::sync::Arc;

use fuser::INodeNo;
use lru::LruCache;
use rustc_hash::FxHashMap;

use crate::RelPath;
use crate::projection::Kept;
use crate::tree::{Kind, Meta, ReadAt};

/// How many bytes are kept for inodes that nobody has open.
const CACHE_BYTES: u64 = 16 << 20;

/// What one item counts for, at least and at most. So the newest is always kept.
const WEIGHT: (u64, u64) = (16 << 10, CACHE_BYTES);

/// How many new inodes pile up before the kernel is asked to let go of the unused ones.
const PRUNE_AFTER: usize = 2048;

/// One version of what is at a path.
#[derive(Clone)]
pub struct Inode {
    /// Relative to `indexes/`.
    pub path: RelPath,
    /// As it is shown.
    pub meta: Meta,
    /// The file of the source that it shows, if any.
    pub original: Option<RelPath>,
    /// The file or directory of the past that it shows, if any.
    pub kept: Option<Kept>,
}

/// What reading an inode gives. It never changes.
#[derive(Clone)]
pub enum Body {
    Bytes(Arc<dyn ReadAt>),
    Listing(Arc<[(Vec<u8>, Kind)]>),
}

pub struct Nodes {
    /// Each with the number of lookups that the kernel has yet to forget.
    known: FxHashMap<INodeNo, (Inode, u64)>,
    added: usize,
    /// Carries a rendering from its lookup to its open. What falls off is made again.
    cache: LruCache<INodeNo, (Body, u64)>,
    cached_bytes: u64,
}

impl Nodes {
    pub fn new() -> Self {
        Self {
            known: FxHashMap::default(),
            added: 0,
            cache: LruCache::unbounded(),
            cached_bytes: 0,
        }
    }

    pub fn get(&self, ino: INodeNo) -> Option<Inode> {
        self.known.get(&ino).map(|(inode, _)| inode.clone())
    }

    /// Counts a lookup. An inode that is known already keeps its description, and so its mtime.
    pub fn remember(&mut self, inode: Inode) -> Meta {
        let (inode, lookups) = self
            .known
            .entry(INodeNo(inode.meta.ino))
            .or_insert_with(|| {
                self.added += 1;
                (inode, 0)
            });
        *lookups += 1;
        inode.meta.clone()
    }

    pub fn forget(&mut self, ino: INodeNo, count: u64) {
        let Some((_, lookups)) = self.known.get_mut(&ino) else {
            return;
        };
        *lookups = lookups.saturating_sub(count);
        if *lookups == 0 {
            self.known.remove(&ino);
            self.cached_bytes -= self.cache.pop(&ino).map_or(0, |(_, weight)| weight);
        }
    }

    /// Now and then, the inodes that the kernel might let go of. By itself it would wait for
    /// memory to run short.
    pub fn prunable(&mut self) -> Vec<INodeNo> {
        if self.added < PRUNE_AFTER.max(self.known.len() / 2) {
            return Vec::new();
        }
        self.added = 0;
        // A program that looked at a file a moment ago expects to find the same mtime again.
        let old = self.known.keys().filter(|ino| !self.cache.contains(ino));
        old.copied().collect()
    }

    pub fn cache(&mut self, ino: INodeNo, body: Body, size: u64) {
        let weight = size.clamp(WEIGHT.0, WEIGHT.1);
        self.cached_bytes += weight;
        self.cached_bytes -= self
            .cache
            .put(ino, (body, weight))
            .map_or(0, |(_, weight)| weight);
        while self.cached_bytes > CACHE_BYTES
            && let Some((_, (_, weight))) = self.cache.pop_lru()
        {
            self.cached_bytes -= weight;
        }
    }

    pub fn cached(&mut self, ino: INodeNo) -> Option<Body> {
        self.cache.get(&ino).map(|(body, _)| body.clone())
    }
}
