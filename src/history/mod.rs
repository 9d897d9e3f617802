//! What did the files hold before, and who changed them?
//!
//! A thread for each directory compares the paths that may have changed with its own record of the
//! tree, and commits the differences and their contents to one SQLite file. It needs no index.
//! [`History`] is the handle of that thread, and [`Journal`] reads what it has recorded.

mod capture;
mod change;
mod contents;
mod credits;
mod database;
mod files;
mod forget;
mod journal;
mod locate;
mod pace;
mod past;
mod recorder;
mod restore;
mod round;
mod trim;
mod undo;
mod versions;
mod when;
mod worker;
mod writer;

use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use serde::{Deserialize, Serialize};

pub use self::change::{Change, ChangeKind, Origin, Version};
pub use self::contents::Missing;
use self::credits::Credits;
pub use self::forget::Forgotten;
pub use self::journal::{Filter, Journal, Mark, Summary};
use self::pace::Urgency;
pub use self::past::{Difference, Past};
pub use self::restore::Restorer;
use self::round::Hint;
pub use self::trim::Limits;
pub use self::undo::{Step, Undo};
pub use self::versions::{NamedVersion, Replaced, Versions};
pub use self::when::{Moment, When, parse_age};
use self::worker::{Inbox, Mounted};
pub use self::writer::Writer;
use crate::index::Snapshot;
use crate::source::Source;
use crate::tree::{DirTree, Tree};
use crate::watch::Watcher;
use crate::{Cancel, Error, RelPath, Result};

/// How soon a waiting question notices that it was cancelled.
const CANCEL_CHECK: Duration = Duration::from_millis(25);

/// How long a search waits for the files that it saw to be read as versions.
const SEARCH_WAIT: Duration = Duration::from_secs(1);

/// How long a new mount waits for the files to be listed, and then for their first contents.
const MOUNT_WAITS: [Duration; 2] = [Duration::from_secs(10), Duration::from_millis(500)];

/// Looking at everything is cheaper than looking at this many paths one by one.
const MANY_PATHS: usize = 1000;

/// Whether the files' present contents are kept.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Contents {
    /// Only the journal is kept.
    #[default]
    Off,
    /// First contents are being taken, or some wait for space on the disk.
    Taking,
    /// Every file's content is kept, within the limits.
    Whole,
}

/// How the history is doing.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct HistoryStatus {
    /// Whether the files' present contents are kept.
    pub contents: Contents,
    /// Files that are still to be read for the first time.
    pub pending: u64,
    /// The size of the kept contents.
    pub bytes: u64,
}

/// What must be recorded before a question is answered.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Thoroughness {
    /// Every change that was complete before the call.
    Changes,
    /// The first contents too.
    Contents,
    /// Even writes that raise no event: every file is looked at.
    Rescan,
    /// The same, and contents are kept from now on.
    Keep,
}

/// Records the history of one directory, on a thread of its own.
pub struct History {
    shared: Arc<Shared>,
    worker: Mutex<Option<JoinHandle<()>>>,
}

/// What that thread shares with those who write and ask.
struct Shared {
    source: Arc<Source>,
    tree: Arc<DirTree>,
    watcher: Option<Arc<Watcher>>,
    hints: Arc<Hints>,
    credits: Mutex<Credits>,
    /// Spares a new journal from hashing the files that a command has just indexed.
    indexed: Mutex<Option<Snapshot>>,
}

/// Takes word of the paths that may have changed.
#[derive(Default)]
pub struct Hints {
    inbox: Mutex<Inbox>,
    work_arrived: Condvar,
    progressed: Condvar,
}

impl Hints {
    /// Notes that something has just happened at or below `path`, and whether it was a write.
    pub fn note(&self, path: &RelPath, written: bool) {
        let time_ns = (!path.is_root()).then(now_ns);
        self.add(path, Hint { written, time_ns });
    }

    fn add(&self, path: &RelPath, hint: Hint) {
        if self.inbox.lock().note(path, hint) {
            self.work_arrived.notify_one();
        }
    }
}

impl History {
    /// `None` for an archive. `watcher` must give its events to `hints`. Nothing is opened until
    /// there is a hint or a question.
    pub(crate) fn start(
        source: &Arc<Source>,
        watcher: Option<Arc<Watcher>>,
        hints: Arc<Hints>,
    ) -> Option<Self> {
        let shared = Arc::new(Shared {
            tree: source.dir()?.clone(),
            source: source.clone(),
            watcher,
            hints,
            credits: Mutex::default(),
            indexed: Mutex::default(),
        });
        let worker = Mutex::new(Some(worker::spawn(shared.clone())));
        Some(Self { shared, worker })
    }

    /// Starts the history of a mount. It returns once a change can be told from what was there.
    pub fn begin_mount(&self, keeps_contents: bool, reports_writers: bool) {
        let hints = &self.shared.hints;
        let mut inbox = hints.inbox.lock();
        inbox.mounted = Some(Mounted {
            keeps_contents,
            reports_writers,
        });
        inbox.keeps = Some(keeps_contents);
        let round = inbox.demand(Urgency::Complete);
        hints.work_arrived.notify_one();
        let [listing, contents] = MOUNT_WAITS;
        let progressed = &hints.progressed;
        progressed.wait_while_for(&mut inbox, |inbox| inbox.rounds_ended < round, listing);
        progressed.wait_while_for(&mut inbox, |inbox| inbox.is_taking_contents(), contents);
    }

    /// Runs `change`, by which `writer` alters what is at `path`, and credits them with the result.
    pub fn credit<T, E>(
        &self,
        path: &RelPath,
        writer: &Writer,
        change: impl FnOnce() -> Result<T, E>,
    ) -> Result<T, E> {
        let Shared {
            credits,
            tree,
            hints,
            ..
        } = &*self.shared;
        if !worker::may_be_recorded(path) {
            return change();
        }
        // A round may see the change at any moment from here on.
        credits.lock().begin(path, writer);
        let result = change();
        let left = result.is_ok().then(|| tree.stat(path).ok());
        let mut credits = credits.lock();
        credits.withdraw(path, writer);
        if let Some(left) = left {
            credits.add(path, writer, left);
            drop(credits);
            hints.note(path, true);
        }
        result
    }

    /// Says who is writing the file with this device and inode number in a way that the mount does
    /// not see, or that nobody is any more.
    pub fn set_open_writer(&self, inode: (u64, u64), writer: Option<Writer>) {
        self.shared.credits.lock().set_open_writer(inode, writer);
    }

    /// Takes word of `paths` at which the indexer found changes. The history begins at the first call.
    pub(crate) fn note_found<'a>(
        &self,
        index: &Snapshot,
        paths: impl Iterator<Item = &'a RelPath>,
    ) {
        let Shared { watcher, hints, .. } = &*self.shared;
        let paths: Vec<_> = paths.take(MANY_PATHS).collect();
        let has_begun = hints.inbox.lock().rounds_begun > 0;
        // A command that finds nothing changed does not even open the journal.
        let must_begin = !has_begun && (watcher.is_some() || !Journal::exists(&self.shared.source));
        if must_begin && watcher.is_none() {
            *self.shared.indexed.lock() = Some(index.clone());
        }
        if must_begin || paths.len() == MANY_PATHS {
            return hints.note(&RelPath::root(), false);
        }
        paths
            .into_iter()
            .for_each(|path| hints.add(path, Hint::default()));
    }

    /// Runs `search`, and returns once each file that it can have seen is read as a version. That
    /// happens meanwhile, and includes no wait for the disk.
    pub(crate) fn while_catching_up<T>(&self, search: impl FnOnce() -> T) -> T {
        let hints = &self.shared.hints;
        let hurry = |inbox: &mut Inbox| {
            let is_behind = self.shared.watcher.is_some() && inbox.is_behind(inbox.noted);
            if is_behind {
                inbox.demand(Urgency::Search);
                hints.work_arrived.notify_one();
            }
            is_behind.then_some(inbox.noted)
        };
        let asked = hurry(&mut hints.inbox.lock());
        let result = search();
        let mut inbox = hints.inbox.lock();
        let awaited = match asked {
            Some(noted) if noted == inbox.noted => asked,
            _ => hurry(&mut inbox),
        };
        if let Some(noted) = awaited {
            let is_behind = |inbox: &mut Inbox| inbox.is_behind(noted);
            (hints.progressed).wait_while_for(&mut inbox, is_behind, SEARCH_WAIT);
        }
        result
    }

    /// The journal, once it is up to date.
    pub fn journal(&self, thoroughness: Thoroughness, cancel: &Cancel) -> Result<Arc<Journal>> {
        let Shared { watcher, hints, .. } = &*self.shared;
        let is_watched = watcher.as_ref().is_some_and(|it| it.barrier().is_ok());
        let mut inbox = hints.inbox.lock();
        if thoroughness == Thoroughness::Keep {
            if inbox.mounted.is_some_and(|mount| !mount.keeps_contents) {
                return Err(Error::invalid(
                    "it is mounted with --no-history, so no contents are kept; mount it without",
                ));
            }
            inbox.keeps = Some(true);
        }
        if !is_watched || thoroughness >= Thoroughness::Rescan {
            inbox.note(&RelPath::root(), Hint::default());
        }
        inbox.is_asked = true;
        let round = inbox.demand(Urgency::Complete);
        hints.work_arrived.notify_one();
        loop {
            let waits_for_contents =
                thoroughness > Thoroughness::Changes && inbox.is_taking_contents();
            if let Some(outcome) = &inbox.outcome
                && (inbox.has_stopped || inbox.rounds_ended >= round && !waits_for_contents)
            {
                return outcome.clone();
            }
            cancel.check()?;
            hints.progressed.wait_for(&mut inbox, CANCEL_CHECK);
        }
    }

    /// The journal as far as it could be written, if it is open.
    pub fn recorded_so_far(&self) -> Option<Arc<Journal>> {
        self.shared.hints.inbox.lock().opened.clone()
    }

    /// Why changes are not being recorded, if so.
    pub fn failure(&self) -> Option<Error> {
        self.shared.hints.inbox.lock().outcome.clone()?.err()
    }

    /// How the history is doing. It never waits.
    pub fn status(&self) -> HistoryStatus {
        self.shared.hints.inbox.lock().status
    }

    /// Records the changes that are pending, and ends the thread.
    pub fn close(&self) {
        let Some(worker) = self.worker.lock().take() else {
            return;
        };
        let Shared { watcher, hints, .. } = &*self.shared;
        if watcher.as_ref().is_some_and(|it| it.barrier().is_err()) {
            hints.note(&RelPath::root(), false);
        }
        hints.inbox.lock().closing = Some(Instant::now());
        hints.work_arrived.notify_one();
        let _ = worker.join();
    }
}

impl Drop for History {
    fn drop(&mut self) {
        self.close();
    }
}

/// The error for asking about the history of an archive, or of agents' logs.
pub(crate) fn no_history() -> Error {
    Error::invalid(
        "archives and session logs have no change journal; compare two archives with `workfs diff`",
    )
}

fn now_ns() -> i64 {
    files::clamp(jiff::Timestamp::now().as_nanosecond())
}

/// A time in UTC, to the second.
pub(crate) fn timestamp(nanoseconds: i64) -> String {
    let time = jiff::Timestamp::from_nanosecond(nanoseconds.into()).unwrap_or_default();
    format!("{time:.0}")
}

#[cfg(test)]
mod tests;
