//! Open files and directories: what one `open` holds, and what all opens of one inode share.

use std::collections::{BTreeMap, VecDeque};
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use fuser::{BackingId, FileHandle, FileType, INodeNo};
use parking_lot::{Condvar, Mutex, RwLock};
use rustc_hash::FxHashMap;
use rustix::fs::OFlags;
use rustix::io::{Errno, Result};

use super::locks::{LockHandle, Locks};
use super::stat::{Stamp, Stat};
use crate::RelPath;
use crate::history::Writer;

/// One `open` of a file.
pub struct Handle {
    pub fh: FileHandle,
    pub ino: INodeNo,
    pub fd: Arc<OwnedFd>,
    /// `RDONLY`, `WRONLY` or `RDWR`.
    pub access: OFlags,
    pub was_opened_to_append: bool,
    pub was_opened_to_execute: bool,
    pub inode: Arc<OpenInode>,
}

impl Handle {
    pub fn is_writable(&self) -> bool {
        self.access != OFlags::RDONLY
    }

    pub fn for_locks(&self) -> LockHandle<'_> {
        let (fh, fd, access) = (self.fh, &self.fd, self.access);
        LockHandle { fh, fd, access }
    }
}

#[derive(Default)]
pub struct OpenInode {
    pub state: Mutex<OpenState>,
    /// Signalled when a lock may have gone.
    pub freed: Condvar,
    /// The thread that last set the size through the mount. Locked while it does so.
    pub truncated_by: Mutex<Option<u32>>,
}

#[derive(Default)]
pub struct OpenState {
    pub files: BTreeMap<u64, Arc<OwnedFd>>,
    /// With kernel passthrough. The kernel wants all opens of an inode to agree on it.
    pub backing: Option<Arc<BackingId>>,
    /// The handles that read through the page cache.
    pub cached_readers: Vec<FileHandle>,
    /// Whether the pages were dropped for a new lock, and nothing has been read since.
    pub is_refreshed_for_lock: bool,
    /// The size that the kernel last got from a refresh of the pages, or by writing up to there.
    pub known_size: u64,
    /// Who last showed an intent to write, and the state that was last credited to anyone.
    pub writer: Option<(Writer, Stamp)>,
    /// The real file's device and inode number.
    pub real_inode: (u64, u64),
    pub locks: Locks,
}

/// A node's file, open and checked.
pub struct Resolved {
    pub ino: INodeNo,
    pub fd: OwnedFd,
    pub stat: Stat,
    /// Empty for the root, and for a file that was found without its name.
    pub path: RelPath,
}

/// One `opendir`.
pub struct OpenDir {
    /// `None` for a directory that was removed before it was opened.
    pub dir: Option<Resolved>,
    /// The offset of the first entry that is read but not yet sent, and those entries.
    pub ahead: Mutex<(u64, VecDeque<PendingEntry>)>,
    pub last_reply: Mutex<SentEntries>,
}

/// The nodes of one reply, and the directory's count of changes before they were looked at.
#[derive(Default)]
pub struct SentEntries {
    pub nodes: Vec<INodeNo>,
    pub changes: u64,
}

pub struct PendingEntry {
    pub name: Vec<u8>,
    pub ino: u64,
    pub kind: FileType,
    pub next: u64,
}

/// Things that the kernel refers to by a [`FileHandle`].
pub struct Handles<T> {
    open: RwLock<FxHashMap<FileHandle, Arc<T>>>,
    next: AtomicU64,
}

impl<T> Default for Handles<T> {
    fn default() -> Self {
        let (open, next) = (RwLock::default(), AtomicU64::new(1));
        Self { open, next }
    }
}

impl<T> Handles<T> {
    pub fn insert(&self, make: impl FnOnce(FileHandle) -> T) -> (FileHandle, Arc<T>) {
        let fh = FileHandle(self.next.fetch_add(1, Ordering::Relaxed));
        let value = Arc::new(make(fh));
        self.open.write().insert(fh, value.clone());
        (fh, value)
    }

    pub fn get(&self, fh: FileHandle) -> Result<Arc<T>> {
        self.open.read().get(&fh).cloned().ok_or(Errno::BADF)
    }

    pub fn remove(&self, fh: FileHandle) -> Result<Arc<T>> {
        self.open.write().remove(&fh).ok_or(Errno::BADF)
    }
}
