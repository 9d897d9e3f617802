//! Slow requests, answered off the FUSE threads so that they hold up nobody else.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender};
use fuser::{Errno, Request, RequestId};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use crate::Cancel;

/// How long a thread without work is kept.
const IDLE: Duration = Duration::from_secs(10);

/// The signals by which a program is told to stop. A fatal one of any kind shows as `SIGKILL`.
const ENDING: [i32; 5] = [
    libc::SIGHUP,
    libc::SIGINT,
    libc::SIGQUIT,
    libc::SIGKILL,
    libc::SIGTERM,
];

/// How long an interrupted request goes on if we cannot see which signal its caller got.
const UNKNOWN_SIGNAL_GRACE: Duration = Duration::from_secs(2);

type Job = Box<dyn FnOnce() + Send>;

/// As many threads as there are waiting callers, so that no request queues behind a runaway one.
pub struct Workers {
    to_idle: Sender<Job>,
    jobs: Receiver<Job>,
    running: Arc<Mutex<FxHashMap<RequestId, Running>>>,
}

struct Running {
    caller: u32,
    cancel: Cancel,
    began: Instant,
}

impl Workers {
    pub fn new() -> Self {
        let (to_idle, jobs) = crossbeam_channel::bounded(0);
        let running = Arc::default();
        Self {
            to_idle,
            jobs,
            running,
        }
    }

    /// Runs `answer`, which replies to `request`. A reply that is dropped unanswered is `EIO`.
    pub fn run(&self, request: &Request, answer: impl FnOnce(&Cancel) + Send + 'static) {
        let (id, caller, cancel) = (request.request_id(), request.pid(), Cancel::default());
        let running = self.running.clone();
        running.lock().insert(
            id,
            Running {
                caller,
                cancel: cancel.clone(),
                began: Instant::now(),
            },
        );
        let job = Box::new(move || {
            answer(&cancel);
            running.lock().remove(&id);
        });
        let Err(refused) = self.to_idle.try_send(job) else {
            return;
        };
        let jobs = self.jobs.clone();
        let work = move || {
            refused.into_inner()();
            while let Ok(job) = jobs.recv_timeout(IDLE) {
                job();
            }
        };
        if let Err(error) = std::thread::Builder::new().name("query".into()).spawn(work) {
            log::error!("cannot start a thread: {error}");
            self.running.lock().remove(&id);
        }
    }

    /// Cancels a request whose caller was told to stop.
    ///
    /// The kernel also reports signals such as `SIGCHLD` and `SIGWINCH`, and no program expects
    /// those to fail its `open`. It reports only the first, so `EAGAIN` has fuser ask again.
    pub fn interrupt(&self, id: RequestId) -> Result<(), Errno> {
        let running = self.running.lock();
        let Some(Running {
            caller,
            cancel,
            began,
        }) = running.get(&id)
        else {
            return Ok(());
        };
        let ending = ENDING.iter().fold(0, |set, signal| set | 1 << (signal - 1));
        let is_ending = match pending_signals(*caller) {
            Some(pending) => pending & ending != 0,
            // The caller is outside our PID namespace.
            None => began.elapsed() > UNKNOWN_SIGNAL_GRACE,
        };
        if !is_ending {
            return Err(Errno::EAGAIN);
        }
        cancel.cancel();
        Ok(())
    }
}

/// The signals that wait for a thread, as a bit set.
fn pending_signals(thread: u32) -> Option<u64> {
    let status = std::fs::read(format!("/proc/{thread}/status")).ok()?;
    let status = String::from_utf8_lossy(&status);
    let set = |field| {
        let digits = status.lines().find_map(|line| line.strip_prefix(field))?;
        u64::from_str_radix(digits.trim(), 16).ok()
    };
    Some(set("SigPnd:")? | set("ShdPnd:")?)
}
