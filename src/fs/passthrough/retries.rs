//! The threads that are on their second try.
//!
//! When a node's path leads elsewhere the answer is `ESTALE`, upon which the kernel looks every
//! name up again and repeats the request, once. That second try must not fail the same way,
//! however fast the file is being replaced, so its lookup keeps the file open for it.
//!
//! A second try can end without a word to us. So an entry may outlive it, and nothing that an
//! entry allows may be wrong for the thread's next request.

use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use fuser::INodeNo;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::caller::Caller;

/// Longer than a request takes to come again, or to arrive after its path was walked.
pub const IN_FLIGHT: Duration = Duration::from_secs(1);

type Pin = (INodeNo, Arc<OwnedFd>);

#[derive(Default)]
pub struct Retries(Mutex<FxHashMap<u32, Retry>>);

#[derive(Clone)]
pub struct Retry {
    began: Instant,
    pub pinned: Option<Pin>,
}

impl Retries {
    fn with<T>(&self, action: impl FnOnce(&mut FxHashMap<u32, Retry>) -> T) -> T {
        let mut retries = self.0.lock();
        if !retries.is_empty() {
            retries.retain(|_, retry| retry.began.elapsed() < IN_FLIGHT);
        }
        action(&mut retries)
    }

    fn update(&self, caller: Caller, change: impl FnOnce(&mut Retry)) {
        self.0.lock().get_mut(&caller.tid).map(change);
    }

    pub fn begin(&self, caller: Caller, pinned: Option<Pin>) {
        let retry = Retry {
            began: Instant::now(),
            pinned,
        };
        self.with(|retries| retries.insert(caller.tid, retry));
    }

    pub fn get(&self, caller: Caller) -> Option<Retry> {
        self.with(|retries| retries.get(&caller.tid).cloned())
    }

    pub fn includes(&self, caller: Caller) -> bool {
        self.get(caller).is_some()
    }

    /// Notes that the thread has looked up a file, and holds that for it.
    pub fn pin(&self, caller: Caller, ino: INodeNo, fd: OwnedFd) {
        self.update(caller, |retry| retry.pinned = Some((ino, fd.into())));
    }

    /// Notes that the thread has looked up a directory.
    pub fn unpin(&self, caller: Caller) {
        self.update(caller, |retry| retry.pinned = None);
    }

    /// A pinned file's name must not be cached: the pin is as fresh as the last lookup.
    pub fn is_pinned(&self, ino: INodeNo) -> bool {
        let pins = |retry: &Retry| retry.pinned.as_ref().is_some_and(|pin| pin.0 == ino);
        self.with(|retries| retries.values().any(pins))
    }

    pub fn finish(&self, caller: Caller) {
        self.with(|retries| retries.remove(&caller.tid));
    }

    /// Closes the pins of requests that never came.
    pub fn expire(&self) {
        self.with(|_| ());
    }
}
