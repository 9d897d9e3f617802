//! What is remembered of a directory that was renamed behind the mount.
//!
//! It keeps its node, for the sake of whoever stands in it. So a request that came by its old name
//! looks like any other, and each thread has to be made to walk its path again, once.

use std::time::Instant;

use rustc_hash::FxHashSet;

use super::caller::Caller;
use super::retries::IN_FLIGHT;
use crate::RelPath;

#[derive(Default)]
pub struct Moves {
    /// The paths that it has lost, and when.
    former: Vec<(Instant, RelPath)>,
    /// When the kernel first looked it up where it is now.
    seen: Option<Instant>,
    /// The threads that have walked their paths since it got there.
    informed: FxHashSet<u32>,
}

impl Moves {
    /// Notes that it is no longer at `path`, if it had one.
    pub fn leave(&mut self, path: Option<RelPath>) {
        (self.former).retain(|(when, old)| is_recent(*when) && Some(old) != path.as_ref());
        self.former.extend(path.map(|path| (Instant::now(), path)));
        self.seen = None;
        self.informed.clear();
    }

    pub fn recent_paths(&self) -> impl Iterator<Item = &RelPath> {
        let recent = self.former.iter().filter(|(when, _)| is_recent(*when));
        recent.map(|(_, path)| path)
    }

    pub fn is_unsettled(&self) -> bool {
        self.seen.is_none_or(is_recent)
    }

    pub fn may_mislead(&self, caller: Caller) -> bool {
        self.is_unsettled() && !self.informed.contains(&caller.tid)
    }

    /// Notes that `caller` is about to walk its path again.
    pub fn inform(&mut self, caller: Caller) {
        if self.is_unsettled() {
            self.informed.insert(caller.tid);
        }
    }

    /// Notes that `caller` has looked it up, by which the kernel drops the old name.
    pub fn look_up(&mut self, caller: Caller) {
        self.seen.get_or_insert_with(Instant::now);
        self.inform(caller);
    }
}

fn is_recent(when: Instant) -> bool {
    when.elapsed() < IN_FLIGHT
}
