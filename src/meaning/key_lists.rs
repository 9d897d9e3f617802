//! Remembers the keys of the passages in each part of a source, so that a question need not read
//! and cut every file to learn whose vectors are whose.
//!
//! The file is a cache of a cache. It goes with the index, and any damage empties it.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::{Key, model};
use crate::{Context, Result};

/// Its name in an index's directory.
pub const KEYS_FILE: &str = "vector-keys";

/// Lists of keys, by the fingerprint of the text that they were made from.
pub struct KeyLists {
    path: PathBuf,
    lists: FxHashMap<u64, Arc<[Key]>>,
    is_saved: bool,
}

impl KeyLists {
    /// Reads the lists in an index's directory.
    pub fn open(dir: &Path) -> Self {
        let path = dir.join(KEYS_FILE);
        let lists = fs::read(&path).ok().and_then(|bytes| decode(&bytes));
        Self {
            path,
            lists: lists.unwrap_or_default(),
            is_saved: true,
        }
    }

    pub fn get(&self, fingerprint: u64) -> Option<Arc<[Key]>> {
        self.lists.get(&fingerprint).cloned()
    }

    pub fn insert(&mut self, fingerprint: u64, keys: Arc<[Key]>) {
        self.lists.insert(fingerprint, keys);
        self.is_saved = false;
    }

    /// Keeps only these lists.
    pub fn replace(&mut self, lists: impl Iterator<Item = (u64, Arc<[Key]>)>) {
        let before = self.lists.len();
        self.lists = lists.collect();
        self.is_saved &= self.lists.len() == before;
    }

    /// Writes the file, if anything has changed.
    pub fn save(&mut self) -> Result<()> {
        if std::mem::replace(&mut self.is_saved, true) {
            return Ok(());
        }
        let mut bytes = version().into_bytes();
        for (fingerprint, keys) in &self.lists {
            bytes.extend(fingerprint.to_le_bytes());
            bytes.extend((keys.len() as u32).to_le_bytes());
            bytes.extend(keys.iter().flat_map(|key| key.0));
        }
        bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
        fs::write(&self.path, bytes)
            .with_context(|| format!("cannot write {}", self.path.display()))
    }
}

/// Another release may cut passages differently.
fn version() -> String {
    format!("{} {}\n", env!("CARGO_PKG_VERSION"), model::ID)
}

fn decode(bytes: &[u8]) -> Option<FxHashMap<u64, Arc<[Key]>>> {
    let (content, crc) = bytes.split_last_chunk()?;
    let is_intact = crc32fast::hash(content) == u32::from_le_bytes(*crc);
    let mut rest = content
        .strip_prefix(version().as_bytes())
        .filter(|_| is_intact)?;
    let mut lists = FxHashMap::default();
    while let Some((fingerprint, after)) = rest.split_first_chunk() {
        let (count, after) = after.split_first_chunk()?;
        let keys;
        (keys, rest) =
            after.split_at_checked(u32::from_le_bytes(*count) as usize * size_of::<Key>())?;
        let keys = keys.as_chunks().0.iter().copied().map(Key);
        lists.insert(u64::from_le_bytes(*fingerprint), keys.collect());
    }
    Some(lists)
}
