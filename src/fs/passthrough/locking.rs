//! Requests for locks. Those that have to wait get a thread each.

use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use fuser::{FileHandle, LockOwner, LockType, ReplyEmpty, RequestId};
use rustix::io::{Errno, Result};

use super::core::Core;
use super::handles::Handle;
use super::locks::{Lock, flock, set};
use super::reply::Reply;

/// The kernel does not wait for us at a last `close`. On a busy machine we may be this far behind.
const RELEASE_LAG: Duration = Duration::from_millis(200);

/// A request to take or drop a POSIX lock or, without an `owner`, a `flock` lock.
#[derive(Clone, Copy)]
pub struct LockRequest {
    pub id: RequestId,
    pub fh: FileHandle,
    pub owner: Option<LockOwner>,
    pub lock: Lock,
    pub wait: bool,
}

impl Core {
    /// Finds a lock that is in the way of `lock`.
    pub(super) fn getlk(&self, fh: FileHandle, owner: LockOwner, lock: Lock) -> Result<Lock> {
        let handle = self.files.get(fh)?;
        let locks = &mut handle.inode.state.lock().locks;
        locks.find_conflict(handle.for_locks(), owner, lock)
    }

    /// Answers at once where it can, and otherwise from a thread of the request's own.
    pub(super) fn setlk(self: &Arc<Self>, request: LockRequest, reply: ReplyEmpty) {
        let LockRequest {
            id,
            fh,
            owner,
            lock,
            wait,
        } = request;
        let (handle, file, lock) = match self.prepare_lock(fh, owner, lock) {
            Ok(prepared) => prepared,
            Err(errno) => return reply.send(Err(errno)),
        };
        let take = move |wait| match owner {
            Some(_) => set(&file, lock, wait),
            None => flock(&file, lock.kind, wait),
        };
        // No release may come between a refusal and the search for its cause.
        let state = handle.inode.state.lock();
        let taken = take(false);
        if lock.kind == LockType::Unlock {
            handle.inode.freed.notify_all();
        }
        let has_cache = !state.cached_readers.is_empty();
        let is_slow = match taken {
            Ok(()) => has_cache && lock.kind != LockType::Unlock,
            Err(errno) => errno == Errno::AGAIN && (wait || state.locks.may_await_release(fh)),
        };
        drop(state);
        if !is_slow {
            if taken.is_ok() && lock.kind != LockType::Unlock {
                self.expire_size(&handle);
            }
            return reply.send(taken);
        }

        let core = self.clone();
        let finish = move || {
            let taken = taken.or_else(|_| match wait {
                true => take(true),
                false => try_until_released(&handle, || take(false)),
            });
            if taken.is_ok() {
                core.expire_size(&handle);
            }
            // Whoever takes a lock must read what its last holder wrote.
            if taken.is_ok() && has_cache {
                core.refresh_pages(&handle);
                handle.inode.state.lock().is_refreshed_for_lock = true;
            }
            core.waiters.0.lock().remove(&id);
            reply.send(taken);
        };
        let mut waiters = self.waiters.0.lock();
        // Without a thread the reply is dropped, which answers EIO.
        if let Ok(thread) = std::thread::Builder::new()
            .name("lock".into())
            .spawn(finish)
        {
            waiters.insert(id, thread);
        }
    }

    /// Has the kernel ask for the size, since whoever takes a lock may seek to the end.
    ///
    /// `fuse_change_attributes` ignores an answer that crosses an invalidation, so those for the
    /// last holder's writes are sent first.
    fn expire_size(&self, handle: &Handle) {
        self.catch_up();
        self.invalidate_attributes(handle.ino);
    }

    fn prepare_lock(
        &self,
        fh: FileHandle,
        owner: Option<LockOwner>,
        lock: Lock,
    ) -> Result<(Arc<Handle>, Arc<OwnedFd>, Lock)> {
        let handle = self.files.get(fh)?;
        let mut state = handle.inode.state.lock();
        let (file, lock) = state.locks.prepare(handle.for_locks(), owner, lock)?;
        drop(state);
        Ok((handle, file, lock))
    }
}

/// Repeats `take` for as long as its refusal may be due to a release that is on its way.
fn try_until_released(handle: &Handle, take: impl Fn() -> Result<()>) -> Result<()> {
    let (deadline, freed) = (Instant::now() + RELEASE_LAG, &handle.inode.freed);
    let mut state = handle.inode.state.lock();
    loop {
        let taken = take();
        let is_final = taken != Err(Errno::AGAIN) || !state.locks.may_await_release(handle.fh);
        if is_final || Instant::now() >= deadline {
            return taken;
        }
        freed.wait_until(&mut state, deadline);
    }
}
