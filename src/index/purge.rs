//! Removes the old text of `.env` files and private keys from the cache at once. Any other text
//! stays in its segment until a merge happens to drop it.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Entry, Index};
use crate::Result;
use crate::extract::{has_private_key, is_confidential_name};

/// A larger file is not read to see whether it is a key.
const MAX_KEY_FILE: u64 = 64 << 10;

impl Index {
    /// Rewrites each segment that still holds confidential text of the `outdated` entries.
    pub(super) fn purge(&mut self, outdated: &[Arc<Entry>]) -> Result<()> {
        let mut holding = BTreeMap::new();
        for entry in outdated {
            for piece in &entry.pieces {
                let shard = self.current.shard(piece.segment);
                // The commit deletes a segment in which nothing is alive.
                if shard.alive() == 0 || shard.owner(piece.doc).is_some() {
                    continue;
                }
                if is_confidential_name(entry.path.name())
                    || (entry.size <= MAX_KEY_FILE
                        && has_private_key(shard.segment.stored(piece.doc)?.text()))
                {
                    holding.insert(piece.segment, shard.clone());
                }
            }
        }
        holding
            .into_values()
            .try_for_each(|shard| self.merge(&[shard]))
    }
}
