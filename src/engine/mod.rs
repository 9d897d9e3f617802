//! Is the index fresh? The engine is its only writer, and hands out snapshots that are.
//!
//! A write marks its path dirty and never waits. A query first waits for inotify's queue to be
//! drained, and then for one round of the worker if anything is dirty.

mod backlog;
mod embedding;
mod memory;
mod status;
#[cfg(test)]
mod tests;
mod worker;

use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

use backlog::Backlog;
use embedding::Embedder;
pub use embedding::{MAX_PASSAGES, MeaningStatus, Similarities};
pub(crate) use memory::{release_memory, return_large_blocks};
pub use status::{Activity, IndexState, Status};
pub(crate) use worker::without_panic;

use crate::history::{Hints, History, Journal, Thoroughness, Writer};
use crate::index::{Progress, Snapshot};
use crate::source::Source;
use crate::watch::{Change, Watcher};
use crate::{Cancel, Error, RelPath, Result};

/// How soon a waiting query notices that it was cancelled.
const CANCEL_CHECK: Duration = Duration::from_millis(25);

/// How long an engine is wanted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// For as long as a mount lasts. A directory is indexed at once, and watched.
    Live,
    /// For one command. Nothing is watched: the source is compared with the index once.
    Once,
}

/// Keeps the index of one source fresh, on a thread of its own.
pub struct Engine {
    shared: Arc<Shared>,
    worker: Mutex<Option<JoinHandle<()>>>,
}

/// What the worker shares with those who write and ask.
struct Shared {
    source: Arc<Source>,
    mode: Mode,
    /// `None` where nothing is to be watched.
    watcher: Option<Result<Arc<Watcher>>>,
    schedule: Arc<Schedule>,
    embedder: Embedder,
    progress: Progress,
    closing: Cancel,
    /// `None` for an archive.
    history: Option<History>,
}

#[derive(Default)]
struct Schedule {
    state: Mutex<State>,
    work_arrived: Condvar,
    round_ended: Condvar,
}

#[derive(Default)]
struct State {
    backlog: Backlog,
    /// What the last round left; `None` before the first has ended.
    outcome: Option<Result<Arc<Snapshot>>>,
    rounds_begun: u64,
    rounds_ended: u64,
    /// Whether segments are being merged, which changes files but no answer.
    compacting: bool,
    /// Directories without a watch, which every query has to look at again.
    unwatched: Vec<(RelPath, Error)>,
}

impl Schedule {
    fn note(&self, path: &RelPath, written: bool) {
        if self.state.lock().backlog.note(path, written) {
            self.work_arrived.notify_one();
        }
    }
}

impl Shared {
    /// What the last round left, fresh or not.
    fn last_snapshot(&self) -> Option<Arc<Snapshot>> {
        self.schedule.state.lock().outcome.clone()?.ok()
    }

    /// Returns when the last snapshot's generation is not the one `seen`, or at the latest after `timeout`.
    fn wait_for_snapshot(&self, seen: Option<u64>, timeout: Duration) {
        let is_seen = |state: &mut State| {
            let snapshot = state.outcome.iter().flatten().next();
            snapshot.map(|snapshot| snapshot.generation()) == seen
        };
        let schedule = &self.schedule;
        (schedule.round_ended).wait_while_for(&mut schedule.state.lock(), is_seen, timeout);
    }
}

impl Engine {
    /// Returns at once. Whatever goes wrong later is told by queries and by [`Engine::status`].
    pub fn start(source: Arc<Source>, mode: Mode) -> Arc<Self> {
        let schedule = Arc::new(Schedule::default());
        let hints = Arc::new(Hints::default());
        let watched = source.watched_dir().filter(|_| mode == Mode::Live);
        let watcher = watched.map(|dir| {
            let (schedule, hints) = (schedule.clone(), hints.clone());
            schedule.state.lock().backlog.demand_all();
            let on_change = move |change| {
                let (path, written) = match change {
                    Change::Content(path) | Change::Name(path) => (path, true),
                    Change::Metadata(path) => (path, false),
                    Change::Lost => (RelPath::root(), false),
                };
                hints.note(&path, written);
                schedule.note(&path, written);
            };
            Watcher::new(dir.clone(), on_change).map(Arc::new)
        });
        let history = History::start(&source, watcher.clone().and_then(Result::ok), hints);
        let shared = Arc::new(Shared {
            source,
            mode,
            watcher,
            schedule,
            embedder: Embedder::default(),
            progress: Progress::default(),
            closing: Cancel::default(),
            history,
        });
        if mode == Mode::Live {
            embedding::spawn(shared.clone());
        }
        let worker = Mutex::new(Some(worker::spawn(shared.clone())));
        Arc::new(Self { shared, worker })
    }

    /// The source that is indexed.
    pub fn source(&self) -> &Arc<Source> {
        &self.shared.source
    }

    /// The source's history, which an archive has not.
    pub fn history(&self) -> Option<&History> {
        self.shared.history.as_ref()
    }

    /// The journal with every change that was complete before the call. It needs no index.
    pub fn journal(
        &self,
        thoroughness: Thoroughness,
        cancel: &Cancel,
    ) -> Result<Option<Arc<Journal>>> {
        self.shared.source.check_in_place()?;
        let journal = self.history().map(|it| it.journal(thoroughness, cancel));
        journal.transpose()
    }

    /// Runs `change`, by which `writer` alters `path` through a mount. It never waits for the
    /// indexer or the history.
    pub fn write_as<T, E>(
        &self,
        path: &RelPath,
        writer: &Writer,
        change: impl FnOnce() -> Result<T, E>,
    ) -> Result<T, E> {
        let result = match self.history() {
            Some(history) => history.credit(path, writer, change),
            None => change(),
        }?;
        self.shared.schedule.note(path, true);
        Ok(result)
    }

    /// A snapshot that shows every change that was complete before the call.
    pub fn fresh(&self, cancel: &Cancel) -> Result<Arc<Snapshot>> {
        let Shared {
            source, watcher, ..
        } = &*self.shared;
        source.check_in_place()?;
        let watched = watcher
            .as_ref()
            .is_none_or(|watcher| watcher.as_ref().is_ok_and(|it| it.barrier().is_ok()));
        match self.history() {
            Some(history) => history.while_catching_up(|| self.await_round(watched, cancel)),
            None => self.await_round(watched, cancel),
        }
    }

    /// Waits for the round that covers what is dirty, or everything if nothing is `watched`.
    fn await_round(&self, watched: bool, cancel: &Cancel) -> Result<Arc<Snapshot>> {
        let Shared {
            watcher,
            schedule,
            closing,
            ..
        } = &*self.shared;
        let mut guard = schedule.state.lock();
        let state = &mut *guard;
        let in_round = state.rounds_begun > state.rounds_ended;
        match &state.outcome {
            _ if !watched => state.backlog.demand_all(),
            // The round under way may find more directories that it cannot watch.
            _ if in_round && watcher.is_some() => state.backlog.demand(),
            _ if in_round => {}
            None | Some(Err(_)) => state.backlog.demand_all(),
            Some(Ok(snapshot)) if !state.compacting && !snapshot.is_intact() => {
                state.backlog.demand_rebuild()
            }
            Some(Ok(_)) if !state.unwatched.is_empty() => state.backlog.demand(),
            Some(Ok(_)) => {}
        }
        let mut awaited = state.rounds_begun;
        if !state.backlog.is_empty() {
            state.backlog.demand();
            awaited += 1;
            schedule.work_arrived.notify_one();
        }
        loop {
            // A rebuild that was asked for meanwhile takes the outcome away again.
            if let Some(outcome) = guard
                .outcome
                .as_ref()
                .filter(|_| guard.rounds_ended >= awaited)
            {
                return outcome.clone();
            }
            cancel.check()?;
            closing.check()?;
            schedule.round_ended.wait_for(&mut guard, CANCEL_CHECK);
        }
    }

    /// Has the index thrown away and built again before the next answer.
    pub fn rebuild(&self) {
        self.shared.schedule.state.lock().backlog.demand_rebuild();
        self.shared.schedule.work_arrived.notify_one();
    }

    /// Records the changes that are still pending, and returns once the index is closed.
    pub fn close(&self) {
        let Some(worker) = self.worker.lock().take() else {
            return;
        };
        let Shared {
            watcher,
            schedule,
            closing,
            ..
        } = &*self.shared;
        let is_built = matches!(schedule.state.lock().outcome, Some(Ok(_)));
        if is_built && watcher.is_some() {
            // The next start then finds the index up to date.
            let _ = self.fresh(&Cancel::default());
        }
        self.shared.embedder.close();
        closing.cancel();
        let state = schedule.state.lock();
        schedule.work_arrived.notify_one();
        drop(state);
        let _ = worker.join();
        self.history().inspect(|history| history.close());
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        self.close();
    }
}
