//! What is remembered of a directory that was renamed in the source.
//!
//! It keeps its node, since it may be a working directory. So a request that came by its old name
//! looks like any other, and each thread has to be made to walk its path again, once.

use std::time::Instant;

use rustc_hash::FxHashSet;

use super::retries::IN_FLIGHT;
use crate::RelPath;
use crate::fs::caller::Caller;

#[derive(Default)]
pub struct Move {
    /// The paths that it has lost, and when.
    former: Vec<(Instant, RelPath)>,
    /// When the kernel first looked it up where it is now.
    looked_up: Option<Instant>,
    /// Whether the kernel is known to have dropped the old name.
    pub is_confirmed: bool,
    /// The threads that have walked their paths since it got there.
    informed: FxHashSet<u32>,
}

impl Move {
    /// Records that it is no longer at `path`, if it had one.
    pub fn leave(&mut self, path: Option<RelPath>, now: Instant) {
        let mut former = std::mem::take(&mut self.former);
        former.retain(|(when, old)| now - *when < IN_FLIGHT && Some(old) != path.as_ref());
        former.extend(path.map(|path| (now, path)));
        *self = Self {
            former,
            ..Self::default()
        };
    }

    /// The paths by which a request that is now in flight may have come.
    pub fn former_paths(&self, now: Instant) -> impl Iterator<Item = &RelPath> {
        let recent = self
            .former
            .iter()
            .filter(move |(when, _)| now - *when < IN_FLIGHT);
        recent.map(|(_, path)| path)
    }

    /// Whether a request can still come by the old name.
    pub fn is_recent(&self, now: Instant) -> bool {
        self.looked_up.is_none_or(|when| now - when < IN_FLIGHT)
    }

    pub fn may_mislead(&self, caller: Caller, now: Instant) -> bool {
        self.is_recent(now) && !self.informed.contains(&caller.tid)
    }

    /// Records that `caller` is about to walk its path again. Returns whether it had to.
    pub fn inform(&mut self, caller: Caller, now: Instant) -> bool {
        self.is_recent(now) && self.informed.insert(caller.tid)
    }

    /// Records that `caller` has looked it up, by which the kernel drops the old name.
    /// Returns whether nobody had before.
    pub fn look_up(&mut self, caller: Caller, now: Instant) -> bool {
        let is_first = self.looked_up.is_none();
        self.looked_up.get_or_insert(now);
        self.inform(caller, now);
        is_first
    }
}
