//! The thread that owns the index: rounds, sweeps and merges, and recovery when one fails.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use super::backlog::Backlog;
use super::{Mode, Shared, memory};
use crate::index::{Index, Round, Snapshot};
use crate::{Error, ErrorKind, RelPath, Result};

/// The least time between sweeps, which find what inotify cannot see.
const SWEEP_EVERY: Duration = Duration::from_secs(30);

/// Sweeps are at least this many times their own length apart, to stay under 0.1% of a core.
const SWEEP_SPACING: u32 = 3000;

/// A file that never stops growing gets at most about a fifth of a core, unless somebody asks.
const REST_FACTOR: u32 = 4;
const MAX_REST: Duration = Duration::from_secs(2);

/// Slow merges wait for this long a pause.
const IDLE_AFTER: Duration = Duration::from_secs(1);

/// After a failure, how soon to try again though nobody asks.
const RETRY_AFTER: Duration = Duration::from_secs(5);

/// A merge that failed, as on a full disk, is not tried again sooner.
const MERGE_RETRY_AFTER: Duration = Duration::from_secs(60);

/// A round this long has used far more memory than an idle mount needs.
const LONG_ROUND: Duration = Duration::from_millis(150);

enum Task {
    Round(Backlog),
    Compact { idle: bool },
}

struct Worker {
    shared: Arc<Shared>,
    index: Option<Index>,
    last_round: Instant,
    rest_until: Instant,
    merges_resume: Instant,
    next_sweep: Option<Instant>,
}

pub fn spawn(shared: Arc<Shared>) -> JoinHandle<()> {
    let now = Instant::now();
    let run = move || {
        Worker {
            shared,
            index: None,
            last_round: now,
            rest_until: now,
            merges_resume: now,
            next_sweep: None,
        }
        .run();
    };
    thread::Builder::new()
        .name("indexer".into())
        .spawn(run)
        .expect("cannot start a thread")
}

impl Worker {
    fn run(mut self) {
        while let Some(task) = self.next_task() {
            match task {
                Task::Round(backlog) => self.round(backlog),
                Task::Compact { idle } => self.compact(idle),
            }
        }
        // A command has no quiet moment to come.
        while self.shared.mode == Mode::Once && self.wants_compacting(false) {
            self.compact(false);
        }
        self.shared.schedule.state.lock().outcome = Some(Err(Error::other("the index is closed")));
        if let Some(Err(error)) = self.index.map(Index::close) {
            log::warn!("cannot close the index: {error}");
        }
    }

    fn wants_compacting(&self, idle: bool) -> bool {
        let is_wanted = |index: &Index| index.wants_compacting(idle);
        Instant::now() >= self.merges_resume && self.index.as_ref().is_some_and(is_wanted)
    }

    fn next_task(&mut self) -> Option<Task> {
        let live = self.shared.mode == Mode::Live;
        let quick_merge = live && self.wants_compacting(false);
        let slow_merge =
            (live && self.wants_compacting(true)).then(|| self.last_round + IDLE_AFTER);
        let schedule = &self.shared.schedule;
        let mut state = schedule.state.lock();
        while !self.shared.closing.is_cancelled() {
            let now = Instant::now();
            let is_due = |time: Option<Instant>| time.is_some_and(|time| time <= now);
            let round = state.backlog.due().map(|due| due.max(self.rest_until));
            // A quick merge goes first, or a steady stream of queries would starve it.
            if quick_merge || (is_due(slow_merge) && !state.backlog.demanded) {
                state.compacting = true;
                return Some(Task::Compact { idle: !quick_merge });
            }
            if state.backlog.demanded || is_due(round) || is_due(self.next_sweep) {
                let mut backlog = std::mem::take(&mut state.backlog);
                if is_due(self.next_sweep) {
                    backlog.add_all();
                }
                for (dir, _) in &state.unwatched {
                    backlog.dirty.entry(dir.clone()).or_default();
                }
                state.rounds_begun += 1;
                return Some(Task::Round(backlog));
            }
            match [round, self.next_sweep, slow_merge]
                .into_iter()
                .flatten()
                .min()
            {
                Some(time) => _ = schedule.work_arrived.wait_until(&mut state, time),
                None => schedule.work_arrived.wait(&mut state),
            }
        }
        None
    }

    fn round(&mut self, mut backlog: Backlog) {
        let began = Instant::now();
        let mut unwatched = Vec::new();
        let mut outcome = without_panic(|| self.reconcile(&mut backlog, &mut unwatched));
        if outcome.as_ref().is_err_and(|error| self.is_damage(error)) {
            backlog.rebuild = true;
            outcome = without_panic(|| self.reconcile(&mut backlog, &mut unwatched));
        }
        let was_cancelled = self.shared.closing.is_cancelled();
        if let Some(error) = outcome.as_ref().err().filter(|_| !was_cancelled) {
            log::info!("cannot index: {error}");
        }
        if outcome.is_err() {
            self.index = None;
        }
        self.plan_after(&backlog, began);

        let shared = &self.shared;
        let mut state = shared.schedule.state.lock();
        shared.progress.total.store(0, Ordering::Relaxed);
        state.outcome = Some(outcome);
        state.unwatched = unwatched;
        state.rounds_ended += 1;
        shared.schedule.round_ended.notify_all();
        drop(state);
        if shared.mode == Mode::Live && began.elapsed() > LONG_ROUND {
            memory::release_memory();
        }
    }

    /// Whether a failure is due to damage, which a rebuild mends. A bug or a full disk is not.
    fn is_damage(&self, error: &Error) -> bool {
        let is_damaged = |index: &Index| index.snapshot().is_damaged();
        matches!(error.kind(), ErrorKind::Damaged | ErrorKind::Panic)
            && self.index.as_ref().is_none_or(is_damaged)
    }

    fn plan_after(&mut self, backlog: &Backlog, began: Instant) {
        let (now, took) = (Instant::now(), began.elapsed());
        let files_read = self.shared.progress.total.load(Ordering::Relaxed);
        self.last_round = now;
        self.rest_until = now
            + if backlog.demanded {
                Duration::ZERO
            } else {
                (took * REST_FACTOR).min(MAX_REST)
            };
        if self.shared.watcher.is_none() {
            return;
        }
        if self.index.is_none() {
            self.rest_until = now + RETRY_AFTER;
            self.next_sweep = Some(now + (took * REST_FACTOR).max(RETRY_AFTER));
        } else if backlog.has_all() {
            // Only a round that read next to nothing shows what a sweep costs.
            let spacing = if files_read < 100 {
                took * SWEEP_SPACING
            } else {
                Duration::ZERO
            };
            let usual = spacing.clamp(SWEEP_EVERY, 20 * SWEEP_EVERY);
            self.next_sweep = now.checked_add(chosen_sweep_period().unwrap_or(usual));
        }
    }

    fn reconcile(
        &mut self,
        backlog: &mut Backlog,
        unwatched: &mut Vec<(RelPath, Error)>,
    ) -> Result<Arc<Snapshot>> {
        let shared = &self.shared;
        let rebuild = backlog.rebuild
            || self
                .index
                .as_ref()
                .is_some_and(|index| !index.snapshot().is_intact());
        if rebuild {
            // Queries must wait from here on, and the status must say so.
            shared.schedule.state.lock().outcome = None;
            self.index = None;
        }
        if self.index.is_none() {
            backlog.add_all();
        }
        let mut round = Round {
            dirty: &backlog.dirty,
            watch: &mut |dirs| {
                if let Some(Ok(watcher)) = &shared.watcher {
                    unwatched.extend(watcher.add_for_listing(dirs));
                }
            },
            is_awaited: backlog.demanded,
            progress: &shared.progress,
            cancel: &shared.closing,
        };
        let index = match &mut self.index {
            Some(index) => index,
            closed => {
                let (source, for_command) = (shared.source.clone(), shared.mode == Mode::Once);
                closed.insert(Index::open(source, for_command, rebuild, &mut round)?)
            }
        };
        #[cfg(test)]
        super::tests::panic_if_asked(&shared.source);
        let changed = index.reconcile(round)?;
        if let Some(history) = &shared.history {
            // A sweep, a command or a hard link can show changes for which there was no event.
            let is_unreported = |path: &&RelPath| !backlog.dirty.contains_key(*path);
            history.note_found(index.snapshot(), changed.iter().filter(is_unreported));
        }
        Ok(Arc::new(index.snapshot().clone()))
    }

    fn compact(&mut self, idle: bool) {
        let Some(index) = &mut self.index else {
            return;
        };
        let is_intact = index.snapshot().is_intact();
        let merged = without_panic(|| {
            // Merging would give damaged bytes a valid checksum.
            if !is_intact {
                return Err(Error::other("the cache was changed"));
            }
            index.compact(idle)?;
            Ok(index.snapshot().clone())
        });
        let is_damage = merged
            .as_ref()
            .is_err_and(|error| !is_intact || self.is_damage(error));
        let mut state = self.shared.schedule.state.lock();
        state.compacting = false;
        match merged {
            Ok(snapshot) => state.outcome = Some(Ok(Arc::new(snapshot))),
            Err(error) => {
                log::warn!("cannot merge segments: {error}");
                self.index = None;
                self.merges_resume = Instant::now() + MERGE_RETRY_AFTER;
                if is_damage {
                    state.backlog.demand_rebuild();
                } else {
                    state.backlog.demand_all();
                }
            }
        }
    }
}

fn chosen_sweep_period() -> Option<Duration> {
    let seconds = std::env::var("WORKFS_SWEEP_SECONDS").ok()?;
    Duration::try_from_secs_f64(seconds.parse().ok()?).ok()
}

/// Runs `work`, and turns a panic into an error.
pub fn without_panic<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        let cause = text
            .or(panic.downcast_ref::<&str>().copied())
            .unwrap_or("no message");
        Err(Error::new(
            ErrorKind::Panic,
            format!("workfs panicked: {cause}"),
        ))
    })
}
