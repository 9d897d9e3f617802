//! Has a file come to rest? The steps of one save should make one version, and a file that never
//! rests should not flood the journal.

use std::time::{Duration, Instant};

use bstr::ByteSlice;
use rustc_hash::FxHashMap;

use super::now_ns;
use crate::RelPath;
use crate::tree::Meta;

/// A file is at rest once nothing has changed it for this long.
pub const QUIET: Duration = Duration::from_millis(50);

/// Editors also save by moving a file away and then writing it anew.
const REPLACING: Duration = Duration::from_millis(200);

/// No change is held back for longer.
const LONGEST: Duration = Duration::from_secs(2);

/// How many versions a file gets in quick succession, before it gets one for each [`LONGEST`].
const BURST: u32 = 12;

/// How much a round must record.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Urgency {
    /// What has come to rest.
    #[default]
    Background,
    /// Every text that a search could show.
    Search,
    /// Everything.
    Complete,
}

/// A change that is not recorded yet.
#[derive(Clone, Copy, Debug)]
pub struct Held {
    since: Instant,
    /// The start of the last round that did not see it.
    pub made_after: Instant,
    /// When it happened, by the wall clock.
    pub time_ns: i64,
    pub until: Instant,
    /// The least urgency that records it sooner.
    pub yields_to: Urgency,
}

/// Decides which changes wait for a later round.
#[derive(Default)]
pub struct Pace {
    /// What the last round held back.
    pub held: FxHashMap<RelPath, Held>,
    /// When the last round began.
    pub last_round: Option<Instant>,
    /// When each busy file will have its whole burst again.
    recovered: FxHashMap<RelPath, Instant>,
}

impl Pace {
    /// Whether the change that left `meta` at `path` at `time_ns` should wait.
    pub fn hold(
        &self,
        path: &RelPath,
        meta: Option<&Meta>,
        time_ns: i64,
        urgency: Urgency,
    ) -> Option<Held> {
        let now = Instant::now();
        let earlier = self.held.get(path);
        let new = (now, self.last_round.unwrap_or(now));
        let (since, made_after) = earlier.map_or(new, |held| (held.since, held.made_after));
        let (until, yields_to) = match meta {
            None => (since + REPLACING, Urgency::Complete),
            // `program > file` empties the file long before it writes.
            Some(meta) if meta.size == 0 || is_temporary(path.name()) => {
                (since + LONGEST, Urgency::Complete)
            }
            Some(meta) => {
                let age = u64::try_from(i128::from(now_ns()) - meta.ctime_ns);
                let rest = QUIET.saturating_sub(age.map_or(QUIET, Duration::from_nanos));
                let recovered = self.recovered.get(path);
                let allowed = recovered.and_then(|time| time.checked_sub(LONGEST * (BURST - 1)));
                let until = allowed.unwrap_or(now).max(now + rest);
                (until.min(since + LONGEST), Urgency::Search)
            }
        };
        (until > now && urgency < yields_to).then_some(Held {
            since,
            made_after,
            time_ns,
            until,
            yields_to,
        })
    }

    /// Counts a new version for each of `paths`.
    pub fn count<'a>(&mut self, paths: impl Iterator<Item = &'a RelPath>) {
        let now = Instant::now();
        for path in paths {
            let recovered = self.recovered.entry(path.clone()).or_insert(now);
            *recovered = ((*recovered).max(now) + LONGEST).min(now + LONGEST * BURST);
        }
    }

    /// Forgets the files that have calmed down.
    pub fn expire(&mut self) {
        let now = Instant::now();
        self.recovered.retain(|_, recovered| *recovered > now);
        self.recovered.shrink_to(64);
    }
}

/// Whether `name` is one that programs give a file which they will rename into place.
fn is_temporary(name: &[u8]) -> bool {
    let is_seds = name.len() == 9 && name.starts_with(b"sed") && !name.contains(&b'.');
    let mut parts = name.split_str(".");
    is_seds || parts.any(|part| part.starts_with(b"tmp") || part == b"temp" || part == b"part")
}
