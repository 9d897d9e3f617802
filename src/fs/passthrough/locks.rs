//! Locks, taken on the backing file so that they exclude programs on both sides.
//!
//! POSIX locks belong to a process, and all of ours would be one process's. So each owner gets
//! an open file description of its own, and takes open file description locks on that.

use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::thread::JoinHandleExt;
use std::sync::{Arc, Once};
use std::thread::JoinHandle;

use fuser::{FileHandle, LockOwner, LockType, RequestId};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use rustix::fs::{self, FlockOperation, OFlags};
use rustix::io::{Errno, Result};

use crate::tree::reopen;

const TO_THE_END: u64 = i64::MAX as u64;

/// Files that a database maps as shared memory, by the end of their names, each with the byte that
/// a process keeps locked for as long as it uses that memory. FUSE does not report a mapping, and
/// by the first page fault it is too late to refuse, so these have to be known by name.
const SHARED_MEMORY: [(&[u8], u64); 3] = [
    (b"-shm", 128),   // SQLite in WAL mode
    (b"lock.mdb", 0), // LMDB
    (b"-lock", 0),    // LMDB with MDB_NOSUBDIR
];

/// Where the mount's own users lock instead, while we hold that byte against the source's.
const IN_USE_IN_MOUNT: u64 = 1 << 40;

/// A lock on the bytes from `start` to `end`, inclusive.
#[derive(Clone, Copy)]
pub struct Lock {
    pub kind: LockType,
    pub start: u64,
    pub end: u64,
    pub pid: u32,
}

/// The handle through which a lock is taken.
#[derive(Clone, Copy)]
pub struct LockHandle<'a> {
    pub fh: FileHandle,
    pub fd: &'a Arc<OwnedFd>,
    pub access: OFlags,
}

/// The locks on one inode.
#[derive(Default)]
pub struct Locks {
    owners: FxHashMap<u64, Owner>,
    flocked: Vec<Holder>,
    /// If the file is shared memory, of which the mount has its own copy: the byte that marks its use.
    in_use_byte: Option<u64>,
    /// Holds that byte against the source.
    guard: Option<OwnedFd>,
}

struct Owner {
    file: Arc<OwnedFd>,
    /// The handle that it last locked through.
    holder: Holder,
    pid: u32,
}

/// A handle whose release ends a lock.
#[derive(Clone, Copy)]
struct Holder {
    fh: FileHandle,
    may_be_closed: bool,
}

impl Holder {
    fn new(handle: LockHandle) -> Self {
        // Only a writer is sure to be flushed as it is closed.
        let (fh, may_be_closed) = (handle.fh, handle.access == OFlags::RDONLY);
        Self { fh, may_be_closed }
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        // Closing would not do while a waiter or a handle shares the description.
        let _ = set(&self.file, Lock::whole(LockType::Unlock), false);
    }
}

impl Lock {
    pub fn new(kind: LockType, start: u64, end: u64) -> Self {
        Self {
            kind,
            start,
            end,
            pid: 0,
        }
    }

    pub fn whole(kind: LockType) -> Self {
        Self::new(kind, 0, TO_THE_END)
    }
}

impl Locks {
    pub fn is_empty(&self) -> bool {
        self.owners.is_empty()
    }

    /// `owner` has closed a descriptor of `fh`, which may have been the last.
    pub fn close(&mut self, fh: FileHandle, owner: LockOwner) {
        self.owners.remove(&owner.0);
        let others = self.owners.values_mut().map(|owner| &mut owner.holder);
        for holder in others.chain(&mut self.flocked) {
            holder.may_be_closed |= holder.fh == fh;
        }
    }

    pub fn drop_handle(&mut self, handle: LockHandle) {
        self.owners.retain(|_, owner| owner.holder.fh != handle.fh);
        if let Some(at) = self.flocked.iter().position(|it| it.fh == handle.fh) {
            self.flocked.swap_remove(at);
            let _ = fs::flock(handle.fd, FlockOperation::Unlock);
        }
    }

    /// Finds a lock that is in the way of `lock`.
    pub fn find_conflict(
        &mut self,
        handle: LockHandle,
        owner: LockOwner,
        lock: Lock,
    ) -> Result<Lock> {
        let exclusive = |lock| Lock {
            kind: LockType::Write,
            ..lock
        };
        let Ok(asked) = self.guard_shared_memory(handle, lock) else {
            return Ok(exclusive(lock));
        };
        let own = self.owners.get(&owner.0).map(|owner| &owner.file);
        let mut found = test(own.unwrap_or(handle.fd), asked)?;
        if found.kind != LockType::Unlock && found.pid == 0 {
            // It is one of ours, if it is in nobody's way but its holder's.
            let holds = |other: &&Owner| {
                test(&other.file, exclusive(found)).is_ok_and(|it| it.kind == LockType::Unlock)
            };
            found.pid = self
                .owners
                .values()
                .find(holds)
                .map_or(0, |holder| holder.pid);
        }
        Ok(found)
    }

    /// Records the holder of a POSIX lock or, without an `owner`, a `flock` lock. Gives the lock
    /// that is to be taken, and the descriptor to take it on.
    pub fn prepare(
        &mut self,
        handle: LockHandle,
        owner: Option<LockOwner>,
        lock: Lock,
    ) -> Result<(Arc<OwnedFd>, Lock)> {
        if let Some(owner) = owner {
            let file = self.file_of(owner, handle, lock.pid);
            return Ok((file, self.guard_shared_memory(handle, lock)?));
        }
        self.flocked.retain(|other| other.fh != handle.fh);
        if lock.kind != LockType::Unlock {
            self.flocked.push(Holder::new(handle));
        }
        Ok((handle.fd.clone(), lock))
    }

    fn file_of(&mut self, owner: LockOwner, handle: LockHandle, pid: u32) -> Arc<OwnedFd> {
        let holder = Holder::new(handle);
        let owner = self.owners.entry(owner.0).or_insert_with(|| {
            // The owner may lock through another handle later, for reading or for writing.
            let own = reopen(handle.fd, OFlags::RDWR).or_else(|_| reopen(handle.fd, handle.access));
            let file = own.map_or_else(|_| handle.fd.clone(), Arc::new);
            Owner { file, holder, pid }
        });
        owner.holder = holder;
        owner.file.clone()
    }

    /// Has [`Self::guard_shared_memory`] apply, if `name` is that of a database's shared memory.
    pub fn guard_if_shared_memory(&mut self, name: &[u8]) {
        let known = SHARED_MEMORY.iter().find(|(end, _)| name.ends_with(end));
        self.in_use_byte = known.map(|(_, byte)| *byte);
    }

    /// Keeps a database to one side, where the two would each have their own copy of its shared
    /// memory and overwrite each other's commits. Gives the lock to take in place of `lock`.
    fn guard_shared_memory(&mut self, handle: LockHandle, lock: Lock) -> Result<Lock> {
        if self.in_use_byte != Some(lock.start) || lock.end != lock.start {
            return Ok(lock);
        }
        if self.guard.is_none() && lock.kind != LockType::Unlock {
            let guard = reopen(handle.fd, OFlags::RDWR)?;
            let exclusive = Lock::new(LockType::Write, lock.start, lock.end);
            set(&guard, exclusive, false)?;
            self.guard = Some(guard);
        }
        Ok(Lock::new(lock.kind, IN_USE_IN_MOUNT, IN_USE_IN_MOUNT))
    }

    /// Whether a refusal may be due to a handle that is closed already.
    pub fn may_await_release(&self, asker: FileHandle) -> bool {
        let owners = self.owners.values().map(|owner| &owner.holder);
        let mut holders = owners.chain(&self.flocked);
        holders.any(|holder| holder.may_be_closed && holder.fh != asker)
    }
}

/// The threads that wait for a lock, each in place of one request.
#[derive(Default)]
pub struct Waiters(pub Mutex<FxHashMap<RequestId, JoinHandle<()>>>);

impl Waiters {
    /// Signals the thread of `request`, if it has one. That may not be waiting yet, so repeat this.
    pub fn interrupt(&self, request: RequestId) -> bool {
        extern "C" fn do_nothing(_: libc::c_int) {}
        static HANDLER: Once = Once::new();
        // SAFETY: the handler does nothing, and zeroes are a valid mask and flags. Without
        // SA_RESTART, the signal makes a wait fail with EINTR.
        HANDLER.call_once(|| unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            action.sa_sigaction = do_nothing as *const () as usize;
            libc::sigaction(libc::SIGRTMIN(), &action, std::ptr::null_mut());
        });
        // SAFETY: a thread's id is valid for as long as its `JoinHandle` lives.
        let signal = |thread: &JoinHandle<()>| unsafe {
            libc::pthread_kill(thread.as_pthread_t(), libc::SIGRTMIN())
        };
        self.0.lock().get(&request).map(signal).is_some()
    }
}

pub fn flock(file: &OwnedFd, kind: LockType, wait: bool) -> Result<()> {
    let operation = match (kind, wait) {
        (LockType::Read, true) => FlockOperation::LockShared,
        (LockType::Read, false) => FlockOperation::NonBlockingLockShared,
        (LockType::Write, true) => FlockOperation::LockExclusive,
        (LockType::Write, false) => FlockOperation::NonBlockingLockExclusive,
        (LockType::Unlock, _) => FlockOperation::Unlock,
    };
    fs::flock(file, operation)
}

pub fn set(file: &OwnedFd, lock: Lock, wait: bool) -> Result<()> {
    let command = if wait {
        libc::F_OFD_SETLKW
    } else {
        libc::F_OFD_SETLK
    };
    fcntl(file, command, lock).map(drop)
}

fn test(file: &OwnedFd, lock: Lock) -> Result<Lock> {
    fcntl(file, libc::F_OFD_GETLK, lock)
}

fn fcntl(file: &OwnedFd, command: i32, lock: Lock) -> Result<Lock> {
    let mut raw = libc::flock {
        l_type: match lock.kind {
            LockType::Read => libc::F_RDLCK,
            LockType::Write => libc::F_WRLCK,
            LockType::Unlock => libc::F_UNLCK,
        } as _,
        l_whence: libc::SEEK_SET as _,
        l_start: lock.start as _,
        l_len: if lock.end >= TO_THE_END {
            0
        } else {
            (lock.end - lock.start + 1) as _
        },
        l_pid: 0,
    };
    // SAFETY: the lock commands take a pointer to a `flock`, which outlives the call.
    if unsafe { libc::fcntl(file.as_raw_fd(), command, &raw mut raw) } != 0 {
        return Err(Errno::from_io_error(&std::io::Error::last_os_error()).unwrap_or(Errno::IO));
    }
    Ok(Lock {
        kind: match raw.l_type.into() {
            libc::F_RDLCK => LockType::Read,
            libc::F_WRLCK => LockType::Write,
            _ => LockType::Unlock,
        },
        start: raw.l_start as u64,
        end: if raw.l_len == 0 {
            TO_THE_END
        } else {
            (raw.l_start + raw.l_len - 1) as u64
        },
        pid: raw.l_pid.max(0) as u32,
    })
}
