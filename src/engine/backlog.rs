//! What has changed since the last round, and when is the next one due?

use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use crate::RelPath;
use crate::index::tool_directory;

/// With nobody asking, a round waits for this long a pause. A burst of writes then has the
/// processor to itself.
const QUIET: Duration = Duration::from_millis(50);

/// How long it waits for such a pause.
const PATIENCE: Duration = Duration::from_secs(3);

/// Past this many paths, looking at everything is cheaper than remembering more.
const MAX_PATHS: usize = 200_000;

/// The work of the next round.
#[derive(Default)]
pub struct Backlog {
    /// With whether each was written to.
    pub dirty: FxHashMap<RelPath, bool>,
    /// Somebody is waiting.
    pub demanded: bool,
    pub rebuild: bool,
    /// When the first and the last change were noted.
    span: Option<(Instant, Instant)>,
}

impl Backlog {
    /// Notes a change, and returns whether it is the first.
    pub fn note(&mut self, path: &RelPath, written: bool) -> bool {
        if path
            .names()
            .rev()
            .skip(1)
            .any(|dir| tool_directory(dir).is_some())
        {
            return false;
        }
        if self.dirty.len() < MAX_PATHS {
            *self.dirty.entry(path.clone()).or_default() |= written;
        } else {
            self.add_all();
        }
        let now = Instant::now();
        let first = self.span.map(|(first, _)| first);
        self.span = Some((first.unwrap_or(now), now));
        first.is_none()
    }

    /// Has the next round look at everything.
    pub fn add_all(&mut self) {
        self.dirty.entry(RelPath::root()).or_default();
    }

    pub fn has_all(&self) -> bool {
        self.dirty.contains_key(&RelPath::root())
    }

    pub fn demand(&mut self) {
        self.demanded = true;
    }

    pub fn demand_all(&mut self) {
        self.add_all();
        self.demand();
    }

    pub fn demand_rebuild(&mut self) {
        self.rebuild = true;
        self.demand_all();
    }

    pub fn is_empty(&self) -> bool {
        self.dirty.is_empty() && !self.demanded
    }

    /// When the noted changes should be indexed though nobody asks.
    pub fn due(&self) -> Option<Instant> {
        self.span
            .map(|(first, last)| (last + QUIET).min(first + PATIENCE))
    }
}
