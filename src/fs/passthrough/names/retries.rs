//! The threads that are on their second try.
//!
//! When a node's path leads elsewhere the answer is `ESTALE`, upon which the kernel looks every
//! name up again and repeats the request, once. That second try must not fail the same way,
//! however fast the file is being replaced, so its lookup keeps the file open for it: a pin.
//!
//! A second try can end without a request to us. So an entry may outlive it, and nothing that an
//! entry allows may be wrong for the thread's next request.
//!
//! All threads outside our PID namespace have the number 0. None of them may end an entry that
//! could be another's, so theirs pile up until they expire.

use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use fuser::INodeNo;

use crate::fs::caller::Caller;

/// Longer than a request takes to come again, or to arrive after its path was walked.
pub const IN_FLIGHT: Duration = Duration::from_secs(1);

/// The most entries that threads without a number have. Each may hold a descriptor.
const MAX_ANONYMOUS: usize = 256;

/// A file that is held for a second try.
pub struct Pin {
    ino: INodeNo,
    file: Arc<OwnedFd>,
    is_from_lookup: bool,
}

impl Pin {
    /// The file that the second try's lookup found.
    pub fn of_lookup(ino: INodeNo, file: Arc<OwnedFd>) -> Self {
        Self {
            ino,
            file,
            is_from_lookup: true,
        }
    }

    /// A file that someone has open. If no lookup follows, the path was /proc/PID/fd/N and means it.
    pub fn of_handle(ino: INodeNo, file: Arc<OwnedFd>) -> Self {
        Self {
            ino,
            file,
            is_from_lookup: false,
        }
    }
}

/// Oldest first.
#[derive(Default)]
pub struct Retries(Vec<Retry>);

struct Retry {
    tid: u32,
    began: Instant,
    pin: Option<Pin>,
    /// The directories on its way whose old names the kernel may still have had.
    unconfirmed: Vec<INodeNo>,
}

impl Retries {
    pub fn expire(&mut self, clock: fn() -> Instant) {
        self.0.retain(|retry| clock() - retry.began < IN_FLIGHT);
    }

    fn of(&mut self, caller: Caller) -> impl DoubleEndedIterator<Item = &mut Retry> {
        self.0.iter_mut().filter(move |it| it.tid == caller.tid)
    }

    pub fn begin(
        &mut self,
        caller: Caller,
        began: Instant,
        pin: Option<Pin>,
        unconfirmed: Vec<INodeNo>,
    ) {
        self.finish(caller);
        let tid = caller.tid;
        if self.of(caller).count() >= MAX_ANONYMOUS
            && let Some(oldest) = self.0.iter().position(|retry| retry.tid == tid)
        {
            self.0.remove(oldest);
        }
        self.0.push(Retry {
            tid,
            began,
            pin,
            unconfirmed,
        });
    }

    pub fn includes(&mut self, caller: Caller) -> bool {
        self.of(caller).next().is_some()
    }

    /// Records what the thread has looked up.
    pub fn pin(&mut self, caller: Caller, pin: Option<Pin>) {
        if !caller.is_anonymous() {
            if let Some(retry) = self.of(caller).next() {
                retry.pin = pin;
            }
            return;
        }
        for retry in self.of(caller) {
            retry.pin.take_if(|pin| !pin.is_from_lookup);
        }
        // A lookup must not prolong the retries, or a busy mount would never leave them.
        let began = self.of(caller).next_back().map(|retry| retry.began);
        if let Some((pin, began)) = pin.zip(began) {
            self.begin(caller, began, Some(pin), Vec::new());
        }
    }

    pub fn pinned(&mut self, caller: Caller, ino: INodeNo) -> Option<Arc<OwnedFd>> {
        let mut pins = self.of(caller).rev().map(|retry| &mut retry.pin);
        let pin = pins.find(|pin| pin.as_ref().is_some_and(|pin| pin.ino == ino))?;
        let file = pin.as_ref().map(|pin| pin.file.clone());
        // The next anonymous thread may have come by a stale name.
        pin.take_if(|pin| caller.is_anonymous() && !pin.is_from_lookup);
        file
    }

    pub fn is_pinned(&self, ino: INodeNo) -> bool {
        let mut pins = self.0.iter().filter_map(|retry| retry.pin.as_ref());
        pins.any(|pin| pin.ino == ino)
    }

    /// Whether the thread began its retry before the kernel had moved `dir`. It says so once.
    pub fn take_unconfirmed(&mut self, caller: Caller, dir: INodeNo) -> bool {
        self.of(caller).any(|retry| {
            let found = retry.unconfirmed.iter().position(|other| *other == dir);
            found.map(|at| retry.unconfirmed.swap_remove(at)).is_some()
        })
    }

    pub fn finish(&mut self, caller: Caller) {
        if !caller.is_anonymous() {
            self.0.retain(|retry| retry.tid != caller.tid);
        }
    }
}
