//! From a node to the real file, by a path that follows no symlink and ends at the right inode.
//!
//! When the path leads elsewhere the answer is `ESTALE`, upon which the kernel looks every name up
//! again and repeats the request, once. That second try must not fail the same way, however fast
//! the file is being replaced, so its lookup keeps the file open for it.

use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use fuser::INodeNo;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use rustix::fs::{Mode, OFlags};
use rustix::io::{Errno, Result};

use super::Core;
use super::caller::Caller;
use super::stat::{Identity, Stat};
use crate::RelPath;

/// Longer than a request takes to come again, or to arrive after its path was walked.
const IN_FLIGHT: Duration = Duration::from_secs(1);

pub const HANDLE: OFlags = OFlags::PATH.union(OFlags::NOFOLLOW);

/// A node's file, open and checked.
pub struct Found {
    pub ino: INodeNo,
    pub fd: OwnedFd,
    pub stat: Stat,
    /// Empty for the root, and for a file that was found without its name.
    pub path: RelPath,
}

/// The threads that were lately told `ESTALE`.
#[derive(Default)]
pub struct Retries(Mutex<FxHashMap<u32, Retry>>);

#[derive(Clone)]
struct Retry {
    since: Instant,
    /// The node that failed. Meeting it again means that no lookup leads to it.
    stale: INodeNo,
    pinned: Option<(INodeNo, Arc<OwnedFd>)>,
}

impl Retries {
    fn with<T>(&self, action: impl FnOnce(&mut FxHashMap<u32, Retry>) -> T) -> T {
        let mut retries = self.0.lock();
        if !retries.is_empty() {
            retries.retain(|_, retry| retry.since.elapsed() < IN_FLIGHT);
        }
        action(&mut retries)
    }

    fn get(&self, caller: Caller) -> Option<Retry> {
        self.with(|retries| retries.get(&caller.tid).cloned())
    }

    pub fn includes(&self, caller: Caller) -> bool {
        self.get(caller).is_some()
    }

    pub fn pin(&self, caller: Caller, ino: INodeNo, fd: OwnedFd) {
        if let Some(retry) = self.0.lock().get_mut(&caller.tid) {
            retry.pinned = Some((ino, Arc::new(fd)));
        }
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

impl Core {
    /// Opens the file that the caller's path names now.
    pub(super) fn find(&self, caller: Caller, ino: INodeNo, flags: OFlags) -> Result<Found> {
        let retry = self.retries.get(caller);
        let first_try = retry.is_none() && !self.outside.is_herald(caller);
        let mut found = self.open_by_name(ino, flags, first_try);
        if matches!(found, Err(Errno::STALE)) {
            // A rename, ours or not, may have reached the disk and not yet the table.
            if retry.is_some() {
                self.catch_up();
            }
            let _still = self.renaming.write();
            found = self.open_by_name(ino, flags, first_try);
        }
        match (found, retry) {
            (
                Err(Errno::STALE),
                Some(Retry {
                    pinned: Some((pinned, fd)),
                    ..
                }),
            ) if pinned == ino => Found::without_name(ino, &*fd, flags),
            (Err(Errno::STALE), Some(retry)) if retry.stale == ino => Err(Errno::NOENT),
            (Err(Errno::STALE), _) => Err(self.ask_again(caller, ino)),
            (found, _) => found,
        }
    }

    /// The file for a request that may have come through a descriptor, which the kernel does not
    /// repeat, and which must work after the file has lost its name.
    pub(super) fn find_even_unlinked(&self, caller: Caller, ino: INodeNo) -> Result<Arc<OwnedFd>> {
        match self.any_handle(ino) {
            Some(fd) if !self.outside.is_herald(caller) => Ok(fd),
            _ => Ok(Arc::new(self.find(caller, ino, HANDLE)?.fd)),
        }
    }

    /// Gives the error that makes the kernel look the path up afresh and repeat the request.
    pub(super) fn ask_again(&self, caller: Caller, stale: INodeNo) -> Errno {
        if !self.outside.is_herald(caller) {
            // If no lookup comes between, the path was /proc/PID/fd/N, and means this very file.
            let pinned = self.any_handle(stale).map(|fd| (stale, fd));
            let since = Instant::now();
            let retry = Retry {
                since,
                stale,
                pinned,
            };
            self.retries
                .with(|retries| retries.insert(caller.tid, retry));
        }
        Errno::STALE
    }

    fn open_by_name(&self, ino: INodeNo, flags: OFlags, first_try: bool) -> Result<Found> {
        let nodes = self.nodes.lock();
        let identity = nodes.get(ino).ok_or(Errno::STALE)?.stat.identity;
        let path = nodes.path(ino).ok_or(Errno::STALE)?;
        // The request may have come by the old name of a directory that has just moved.
        let mut moves = nodes.ancestors(ino).filter_map(|(_, node)| node.moved);
        if first_try && moves.any(|moved| moved.elapsed() < IN_FLIGHT) {
            return Err(Errno::STALE);
        }
        drop(moves);
        drop(nodes);
        let fd = match self.tree.open_beneath(&path, flags, Mode::empty()) {
            Ok(fd) => fd,
            Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP | Errno::ISDIR) => {
                return Err(Errno::STALE);
            }
            // The refusal may concern another file that has taken the name.
            Err(_)
                if self
                    .stat_path(&path)
                    .is_ok_and(|now| now.identity != identity) =>
            {
                return Err(Errno::STALE);
            }
            Err(errno) => return Err(errno),
        };
        let stat = Stat::of(&fd)?;
        if stat.identity != identity {
            return Err(Errno::STALE);
        }
        Ok(Found {
            ino,
            fd,
            stat,
            path,
        })
    }

    pub(super) fn stat_path(&self, path: &RelPath) -> Result<Stat> {
        Stat::of(self.tree.open_beneath(path, HANDLE, Mode::empty())?)
    }

    /// Whether `path` leads to the file `identity`.
    pub(super) fn leads_to(&self, path: &RelPath, identity: Identity) -> bool {
        self.stat_path(path)
            .is_ok_and(|now| now.identity == identity)
    }
}

impl Found {
    fn without_name(ino: INodeNo, file: impl AsFd, flags: OFlags) -> Result<Self> {
        let fd = reopen(file, flags)?;
        let (stat, path) = (Stat::of(&fd)?, RelPath::root());
        Ok(Self {
            ino,
            fd,
            stat,
            path,
        })
    }
}

/// A path to an open file, for calls that take no `O_PATH` descriptor. It leads to a symlink
/// itself, never to its target.
pub fn proc_path(file: impl AsFd) -> String {
    format!("/proc/self/fd/{}", file.as_fd().as_raw_fd())
}

/// Opens the same file anew, whatever has become of its name.
pub fn reopen(file: impl AsFd, flags: OFlags) -> Result<OwnedFd> {
    let flags = (flags - OFlags::NOFOLLOW) | OFlags::CLOEXEC;
    rustix::fs::open(proc_path(&file), flags, Mode::empty())
}
