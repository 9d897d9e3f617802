//! Merges segments. Each write makes one and each query visits all, and only a merge frees the
//! space of text that is gone.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering;

use rustc_hash::FxHashMap;

use super::snapshot::Shard;
use super::text::Segment;
use super::{Entry, Index, Snapshot};
use crate::Result;

/// Segments are merged when this many are of about one size.
const FAN_IN: usize = 6;

/// Segments of this size are merged only to drop their dead documents.
const LARGE: u64 = 4 << 20;

/// A merge of less than this takes a few milliseconds, and can go between queries.
const QUICK: u64 = 256 << 10;

/// With this many small segments, a slow merge no longer waits for a quiet moment.
const CROWDED: usize = 48;

impl Index {
    /// Whether [`Index::compact`] has something to do.
    pub fn wants_compacting(&self, idle: bool) -> bool {
        !choose(&self.current, idle).is_empty()
    }

    /// Does one merge of segments. Unless `idle`, it is a quick one or an overdue one.
    pub fn compact(&mut self, idle: bool) -> Result<()> {
        self.catalog.begin()?;
        self.merge(&choose(&self.current, idle))?;
        self.commit()
    }

    /// Moves all that is alive in `shards` to a new segment. The next commit drops them.
    pub(super) fn merge(&mut self, shards: &[Shard]) -> Result<()> {
        let id = self.next_segment.fetch_add(1, Ordering::Relaxed);
        let (mut parts, mut new_docs, mut owners) =
            (Vec::new(), FxHashMap::default(), BTreeMap::new());
        for shard in shards {
            let record = shard.segment.record();
            let mut alive = Vec::new();
            for (doc, owner) in (0..record.docs).filter_map(|doc| Some((doc, shard.owner(doc)?))) {
                alive.push(doc);
                new_docs.insert((record.id, doc), new_docs.len() as u32);
                let entry = self.current.by_id(owner.entry);
                owners.extend(entry.map(|entry| (owner.entry, entry.clone())));
            }
            parts.push((&*shard.segment, alive));
        }
        let words = shards.iter().map(Shard::alive_words).sum();
        let merged = Segment::merge(self.dir.path(), id, &parts, words)?;
        self.catalog.put_segment(merged.record())?;
        self.current.add_segment(merged);
        for old in owners.into_values() {
            let mut entry = Entry::clone(&old);
            for piece in &mut entry.pieces {
                if let Some(&doc) = new_docs.get(&(piece.segment, piece.doc)) {
                    (piece.segment, piece.doc) = (id, doc);
                }
            }
            self.catalog.put(&entry, None, true)?;
            self.current.put(entry)?;
        }
        Ok(())
    }
}

/// The segments to merge next, if any. Unless `idle`, slow merges are put off.
fn choose(snapshot: &Snapshot, idle: bool) -> Vec<Shard> {
    let mut tiers: [Vec<&Shard>; 4] = Default::default();
    for shard in snapshot
        .shards()
        .filter(|shard| shard.segment.bytes() < LARGE && shard.alive() > 0)
    {
        let smaller_by = (LARGE / shard.segment.bytes()).ilog(FAN_IN as u64) as usize;
        tiers[smaller_by.min(3)].push(shard);
    }
    let patient = idle || tiers.iter().map(Vec::len).sum::<usize>() >= CROWDED;
    let is_quick =
        |tier: &[&Shard]| tier.iter().map(|shard| shard.segment.bytes()).sum::<u64>() < QUICK;
    if let Some(tier) = tiers
        .iter()
        .rev()
        .find(|tier| tier.len() >= FAN_IN && (patient || is_quick(tier)))
    {
        return tier.iter().copied().cloned().collect();
    }
    most_wasteful(snapshot, idle).into_iter().cloned().collect()
}

/// The segment with the most dead text, if it is worth rewriting now. Once a third of the whole
/// index is dead that no longer waits for a quiet moment, which a command or a busy mount never has.
fn most_wasteful(snapshot: &Snapshot, idle: bool) -> Option<&Shard> {
    let total: u64 = snapshot.shards().map(|shard| shard.segment.bytes()).sum();
    let dead: u64 = snapshot.shards().map(dead_bytes).sum();
    let is_overdue = dead > (total / 3).max(QUICK);
    let is_worthwhile = |shard: &&Shard| {
        let (bytes, dead) = (shard.segment.bytes(), dead_bytes(shard));
        let is_due =
            (is_overdue && dead > bytes / 3) || (idle && bytes >= QUICK && dead > bytes / 2);
        is_due && shard.alive() > 0
    };
    let worthwhile = snapshot.shards().filter(is_worthwhile);
    worthwhile.max_by_key(|shard| dead_bytes(shard))
}

/// An estimate, by the share of its words or of its documents that are dead.
fn dead_bytes(shard: &Shard) -> u64 {
    let (record, bytes) = (shard.segment.record(), shard.segment.bytes() as f64);
    let dead_words = (record.words - shard.alive_words()) as f64 / record.words.max(1) as f64;
    let dead_docs = f64::from(record.docs - shard.alive()) / f64::from(record.docs.max(1));
    (bytes * dead_words.max(dead_docs)) as u64
}
