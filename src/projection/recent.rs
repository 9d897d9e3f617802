//! Answers that were just given. Programs look at a name several times to read it once.

use std::hash::Hash;
use std::num::NonZeroUsize;
use std::time::{Duration, Instant};

use lru::LruCache;
use parking_lot::Mutex;

use crate::Result;
use crate::query::Context;

const CAPACITY: NonZeroUsize = NonZeroUsize::new(16).unwrap();

/// An answer can depend on the time, as with `modified:1h`, so it is not kept for long.
const LIFETIME: Duration = Duration::from_secs(1);

/// A few answers, each valid for one generation of the index.
pub struct Recent<K, V> {
    answers: Mutex<LruCache<K, (u64, Instant, V)>>,
    /// Only the newest large answer is kept.
    is_large: fn(&V) -> bool,
}

impl<K: Hash + Eq, V: Clone> Recent<K, V> {
    pub fn new(is_large: fn(&V) -> bool) -> Self {
        let answers = Mutex::new(LruCache::new(CAPACITY));
        Self { answers, is_large }
    }

    pub fn get_or(
        &self,
        key: K,
        sources: &[Context<'_>],
        answer: impl FnOnce() -> Result<V>,
    ) -> Result<V> {
        // Generations rise across all indexes, so a change in any source raises the newest.
        let generations = sources.iter().map(|source| source.snapshot.generation());
        let newest = generations.max().unwrap_or_default();
        if let Some((generation, made, value)) = self.answers.lock().get(&key)
            && *generation == newest
            && made.elapsed() < LIFETIME
        {
            return Ok(value.clone());
        }
        let value = answer()?;
        let mut recent = self.answers.lock();
        if (self.is_large)(&value) {
            recent.clear();
        }
        while recent
            .peek_lru()
            .is_some_and(|(_, (_, made, _))| made.elapsed() >= LIFETIME)
        {
            recent.pop_lru();
        }
        recent.put(key, (newest, Instant::now(), value.clone()));
        Ok(value)
    }
}
