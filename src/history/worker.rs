//! The thread that records: when a round is due, and what happens between rounds.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use super::pace::{QUIET, Urgency};
use super::recorder::Recorder;
use super::round::{Dirty, Hint};
use super::{HistoryStatus, Journal, Shared, credits, database, trim};
use crate::index::tool_directory;
use crate::{Context, Error, ErrorKind, RelPath, Result};

/// How long a round waits for a pause in the changes.
const PATIENCE: Duration = Duration::from_millis(500);

/// After this long a pause, all that is recorded is synced to the disk.
const IDLE_AFTER: Duration = Duration::from_secs(1);

/// After a failure, how soon to try again though nobody asks.
const RETRY_AFTER: Duration = Duration::from_secs(2);

/// How often a mount drops the versions that are over the age limit.
const AGE_CHECK: Duration = Duration::from_secs(3600);

/// How long an unmount goes on taking first contents.
const CLOSING_WAIT: Duration = Duration::from_secs(3);

/// How long a question waits for a mount in another process to record its changes.
const OTHER_MOUNT_WAIT: Duration = Duration::from_secs(3);

/// Past this many paths, looking at everything is cheaper than remembering more.
const MAX_PATHS: usize = 200_000;

/// What a mount asks of its history.
#[derive(Clone, Copy)]
pub struct Mounted {
    pub keeps_contents: bool,
    pub reports_writers: bool,
}

/// The work that waits for the thread, and how far it has come.
#[derive(Default)]
pub struct Inbox {
    dirty: Dirty,
    /// When the first and the last of them were noted.
    span: Option<(Instant, Instant)>,
    demanded: Option<Urgency>,
    /// Somebody is waiting to read the journal.
    pub is_asked: bool,
    /// Contents are to be turned on or off.
    pub keeps: Option<bool>,
    pub mounted: Option<Mounted>,
    pub closing: Option<Instant>,

    /// How many hints there have been, and how many of them a search need not wait for.
    pub noted: u64,
    read: u64,
    pub rounds_begun: u64,
    pub rounds_ended: u64,
    /// What the last round left.
    pub outcome: Option<Result<Arc<Journal>>>,
    /// The journal that is open, even if it cannot be written.
    pub opened: Option<Arc<Journal>>,
    pub status: HistoryStatus,
    pub has_stopped: bool,
}

/// Whether a change at `path` can concern the history, judged by the path alone.
pub fn may_be_recorded(path: &RelPath) -> bool {
    let mut directories = path.names().rev().skip(1);
    directories.all(|name| tool_directory(name).is_none())
}

impl Inbox {
    /// Notes a change, and returns whether it is the first since the last round.
    pub fn note(&mut self, path: &RelPath, hint: Hint) -> bool {
        if !may_be_recorded(path) {
            return false;
        }
        if self.dirty.len() < MAX_PATHS {
            self.dirty.entry(path.clone()).or_default().merge(hint);
        } else {
            self.dirty.entry(RelPath::root()).or_default();
        }
        self.noted += 1;
        let now = Instant::now();
        let first = self.span.map(|(first, _)| first);
        self.span = Some((first.unwrap_or(now), now));
        first.is_none()
    }

    /// Asks for a round at once, and returns its number.
    pub fn demand(&mut self, urgency: Urgency) -> u64 {
        self.demanded = self.demanded.max(Some(urgency));
        self.rounds_begun + 1
    }

    /// Whether files of the first `noted` hints are still to be read, and can be.
    pub fn is_behind(&self, noted: u64) -> bool {
        self.read < noted && !matches!(self.outcome, Some(Err(_)))
    }

    pub fn is_taking_contents(&self) -> bool {
        self.status.pending > 0 && matches!(self.outcome, Some(Ok(_)))
    }
}

/// What one round is to do.
struct Work {
    dirty: Dirty,
    noted: u64,
    urgency: Urgency,
    is_asked: bool,
    keeps: Option<bool>,
    mounted: Option<Mounted>,
}

enum Task {
    Round(Work),
    FirstContents,
    Tidy,
}

struct Worker {
    shared: Arc<Shared>,
    recorder: Option<Recorder>,
    /// After a failure, no round runs before this unless somebody asks.
    retry_at: Option<Instant>,
    tidy_at: Option<Instant>,
    age_check_at: Instant,
    last_expiry: Instant,
    has_run_last_round: bool,
}

pub fn spawn(shared: Arc<Shared>) -> JoinHandle<()> {
    let worker = Worker {
        shared,
        recorder: None,
        retry_at: None,
        tidy_at: None,
        age_check_at: Instant::now(),
        last_expiry: Instant::now(),
        has_run_last_round: false,
    };
    thread::Builder::new()
        .name("history".into())
        .spawn(move || worker.run())
        .expect("cannot start a thread")
}

impl Worker {
    fn run(mut self) {
        while let Some(task) = self.next_task() {
            match task {
                Task::Round(work) => self.round(work),
                Task::FirstContents => {
                    let outcome = self.attempt(|worker| worker.open()?.take_first_contents());
                    self.publish(outcome, |_| {});
                }
                Task::Tidy => self.tidy(),
            }
        }
        let has_failed = self.retry_at.is_some();
        if let Some(recorder) = self.recorder.as_mut().filter(|_| !has_failed)
            && let Err(error) = recorder.end_mount()
        {
            log::warn!("cannot close the change journal: {error}");
        }
        let mut inbox = self.shared.hints.inbox.lock();
        inbox.outcome = Some(Err(Error::other("the change journal is closed")));
        (inbox.opened, inbox.has_stopped) = (None, true);
    }

    fn next_task(&mut self) -> Option<Task> {
        let hints = &self.shared.hints;
        let held = self.recorder.iter().flat_map(|it| it.pace.held.values());
        let release_at = held.map(|held| held.until).min();
        let mut inbox = hints.inbox.lock();
        loop {
            let now = Instant::now();
            let is_due = |time: Option<Instant>| time.is_some_and(|time| time <= now);
            let rest = inbox
                .span
                .map(|(first, last)| (last + QUIET).min(first + PATIENCE));
            let round_at = self.retry_at.or(rest.into_iter().chain(release_at).min());
            if inbox.closing.is_some()
                && !std::mem::replace(&mut self.has_run_last_round, true)
                && round_at.is_some()
            {
                inbox.demand(Urgency::Complete);
            }
            if inbox.demanded.is_some() || (is_due(round_at) && inbox.closing.is_none()) {
                inbox.span = None;
                inbox.rounds_begun += 1;
                return Some(Task::Round(Work {
                    dirty: std::mem::take(&mut inbox.dirty),
                    noted: inbox.noted,
                    urgency: inbox.demanded.take().unwrap_or_default(),
                    is_asked: std::mem::take(&mut inbox.is_asked),
                    keeps: inbox.keeps.take(),
                    mounted: inbox.mounted,
                }));
            }
            // A command has no later moment for them, and a mount has its next start.
            let has_time = self.shared.watcher.is_none()
                || inbox.closing.is_none_or(|since| now < since + CLOSING_WAIT);
            if inbox.is_taking_contents() && has_time {
                return Some(Task::FirstContents);
            }
            if inbox.closing.is_some() {
                return None;
            }
            if is_due(self.tidy_at) {
                return Some(Task::Tidy);
            }
            match round_at.into_iter().chain(self.tidy_at).min() {
                Some(time) => _ = hints.work_arrived.wait_until(&mut inbox, time),
                None => hints.work_arrived.wait(&mut inbox),
            }
        }
    }

    fn round(&mut self, mut work: Work) {
        let began = Instant::now();
        let outcome = self.attempt(|worker| worker.record(&mut work));
        let has_failed = outcome.is_err();
        let mut held = self.recorder.iter().flat_map(|it| it.pace.held.values());
        let has_read_all = !held.any(|held| held.yields_to <= Urgency::Search);
        if !has_failed && self.last_expiry.elapsed() > IDLE_AFTER {
            self.expire(began);
        }
        self.publish(outcome, |inbox| {
            inbox.rounds_ended += 1;
            if has_failed {
                // The changes are still to be recorded, and their writers are still known.
                for (path, hint) in &work.dirty {
                    inbox.note(path, *hint);
                }
                inbox.keeps = inbox.keeps.or(work.keeps);
            } else if has_read_all {
                inbox.read = work.noted;
            }
        });
    }

    fn record(&mut self, work: &mut Work) -> Result<()> {
        if self.recorder.as_ref().is_none_or(Recorder::is_stale) {
            // A copy serves a reader. Anyone else would take it that history is being kept.
            let may_copy = work.is_asked && work.keeps.is_none() && work.mounted.is_none();
            let recorder = Recorder::open(&self.shared, may_copy)?;
            if let Some(stale) = &self.recorder {
                recorder.continue_from(stale)?;
            }
            self.recorder = Some(recorder);
            work.keeps = work.keeps.or(work.mounted.map(|it| it.keeps_contents));
        }
        let hints = self.shared.hints.clone();
        let recorder = self.open()?;
        if work.mounted.is_none() && recorder.is_mounted_elsewhere() {
            // That mount knows the writers, so it is given time to record its changes.
            recorder.start_over();
            if !work.is_asked {
                return Ok(());
            }
            let deadline = Instant::now() + OTHER_MOUNT_WAIT;
            while Instant::now() < deadline && recorder.is_behind()? {
                thread::sleep(QUIET);
            }
        }
        if recorder.is_blind && work.urgency == Urgency::Complete {
            work.dirty.entry(RelPath::root()).or_default();
        }

        // A history that is new can be told only after its first round.
        let untold = match work.keeps {
            Some(keeps) if !recorder.set_keeping(keeps)? => Some(keeps),
            _ => None,
        };
        recorder.record(&work.dirty, work.urgency, &|| {
            if work.urgency >= Urgency::Search {
                hints.inbox.lock().read = work.noted;
                hints.progressed.notify_all();
            }
        })?;
        if let Some(keeps) = untold {
            recorder.set_keeping(keeps)?;
        }
        if work.mounted.is_some_and(|mount| mount.reports_writers) {
            recorder.begin_mount()?;
        }
        if work.keeps.is_some() {
            trim::by_age(&recorder.db)?;
            self.age_check_at = Instant::now() + AGE_CHECK;
        }
        Ok(())
    }

    fn open(&mut self) -> Result<&mut Recorder> {
        let closed = || Error::other("the change journal is not open");
        self.recorder.as_mut().ok_or_else(closed)
    }

    /// Runs `work`, and returns the journal and its state afterwards.
    fn attempt(
        &mut self,
        work: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<(Arc<Journal>, HistoryStatus)> {
        let panicked = |_| Err(Error::new(ErrorKind::Panic, "workfs panicked"));
        let done = catch_unwind(AssertUnwindSafe(|| work(self))).unwrap_or_else(panicked);
        let Some(recorder) = &self.recorder else {
            return Err(done.err().unwrap_or_else(Error::not_found));
        };
        let journal = &recorder.journal;
        done.and_then(|()| Ok((journal.clone(), recorder.status()?)))
            .with_context(|| {
                format!(
                    "cannot write the change journal {}",
                    journal.path().display()
                )
            })
    }

    fn publish(
        &mut self,
        outcome: Result<(Arc<Journal>, HistoryStatus)>,
        update: impl FnOnce(&mut Inbox),
    ) {
        let now = Instant::now();
        if let Err(error) = &outcome
            && self.retry_at.is_none()
        {
            log::info!("{error}");
        }
        self.retry_at = outcome.is_err().then_some(now + RETRY_AFTER);
        self.tidy_at = outcome.is_ok().then_some(now + IDLE_AFTER);
        let mut inbox = self.shared.hints.inbox.lock();
        if let Ok((_, status)) = &outcome {
            inbox.status = *status;
        }
        inbox.opened = self.recorder.as_ref().map(|it| it.journal.clone());
        inbox.outcome = Some(outcome.map(|(journal, _)| journal));
        update(&mut inbox);
        self.shared.hints.progressed.notify_all();
    }

    /// Forgets what no round after the one that `began` then can need.
    fn expire(&mut self, began: Instant) {
        let held = self.recorder.iter().flat_map(|it| it.pace.held.values());
        let oldest = held.map(|held| held.made_after).fold(began, Instant::min);
        self.shared.credits.lock().expire(oldest);
        self.recorder.iter_mut().for_each(|it| it.pace.expire());
        self.last_expiry = began;
    }

    fn tidy(&mut self) {
        if self.open().is_ok_and(|it| it.has_wanted_space()) {
            let outcome = self.attempt(|worker| worker.open()?.set_keeping(true).map(drop));
            return self.publish(outcome, |_| {});
        }
        let now = Instant::now();
        self.expire(now - IDLE_AFTER);
        let checks_age = now >= self.age_check_at;
        if checks_age {
            self.age_check_at = now + AGE_CHECK;
        }
        let wants_space = self.open().is_ok_and(|it| it.wants_space());
        self.tidy_at = Some(match self.shared.credits.lock().is_empty() {
            _ if wants_space => now + RETRY_AFTER,
            true => self.age_check_at,
            false => now + credits::KEPT_FOR,
        });
        let tidied = self.open().and_then(|recorder| {
            if checks_age {
                trim::by_age(&recorder.db)?;
            }
            database::checkpoint_unless_busy(&recorder.db)
        });
        if let Err(error) = tidied {
            log::info!("cannot tidy the change journal: {error}");
        }
    }
}
