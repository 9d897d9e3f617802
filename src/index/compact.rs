//! Which segments should be merged? Each write makes one, and each query visits all.

use super::Snapshot;
use super::snapshot::Shard;

/// Segments are merged when this many are of about one size.
const FAN_IN: usize = 6;

/// Segments of this size are merged only to drop their dead documents.
const LARGE: u64 = 4 << 20;

/// A merge of less than this takes a few milliseconds, and can go between queries.
const QUICK: u64 = 256 << 10;

/// With this many small segments, a slow merge no longer waits for a quiet moment.
const CROWDED: usize = 48;

/// The segments to merge next, if any. Unless `idle`, slow merges are put off.
pub fn choose(snapshot: &Snapshot, idle: bool) -> Vec<Shard> {
    let mut tiers: [Vec<&Shard>; 4] = Default::default();
    for shard in snapshot
        .shards()
        .filter(|shard| shard.segment.bytes() < LARGE)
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
    let mostly_dead = |shard: &&Shard| {
        shard.segment.bytes() >= QUICK && shard.alive() < shard.segment.record().docs / 2
    };
    snapshot
        .shards()
        .filter(|_| idle)
        .filter(mostly_dead)
        .take(1)
        .cloned()
        .collect()
}
