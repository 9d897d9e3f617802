//! Tells the kernel, and programs that watch the mount, of changes in the source.
//!
//! FUSE has no way to raise an inotify event. But the kernel raises `IN_MODIFY` whenever a file's
//! mtime alone is set. So a thread touches the file through the mount, with a time that we ignore.

use std::ffi::CStr;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, UNIX_EPOCH};

use fuser::{SetAttr, TimeOrNow};
use parking_lot::{Condvar, Mutex};
use rustix::fs::{self, AtFlags, Mode, OFlags, StatxFlags, Timespec, Timestamps};
use rustix::io::{Errno, Result};

use super::path_queue::PathQueue;
use super::stat::PATH_ONLY;
use crate::RelPath;
use crate::fs::caller::Caller;
use crate::tree::open_beneath;

/// An instant of 1970 that no real file is sent.
const TOUCH_TIME: Duration = Duration::new(0x0077_6673, 0x2776_6673);

/// With `AT_EMPTY_PATH`, the file that a descriptor refers to.
const ITSELF: &CStr = c"";

/// A major and a minor number.
type Device = (u32, u32);

/// What has become of a path, in rising order of urgency.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Invalidation {
    Changed,
    /// Somebody has the file open, and reads pages that may be old.
    Rewritten,
    /// Once the kernel has dropped a file's old name, the new one can have its inode number.
    Gone,
    /// Until the kernel has the new name, `getcwd` fails in a directory whose old one is gone.
    MovedDir,
}

/// The thread that touches files, and what request threads need to know of it.
#[derive(Default)]
pub struct ChangeNotifier {
    pub queue: PathQueue<Invalidation>,
    /// Held while the thread is in the mount, which would make unmounting fail.
    pub busy: Mutex<()>,
    tid: AtomicU32,
    /// Whether we have answered a touch, and the kernel has yet to apply the answer.
    is_touch_answered: Mutex<bool>,
    touch_applied: Condvar,
}

/// Whether `changes` are those of a touch.
pub fn is_touch(changes: &SetAttr) -> bool {
    let mut touch = SetAttr::default();
    touch.mtime = Some(TimeOrNow::SpecificTime(UNIX_EPOCH + TOUCH_TIME));
    *changes == touch
}

impl ChangeNotifier {
    /// Starts the thread for the mount on `point`. It ends when the queue is closed.
    pub fn spawn(self: Arc<Self>, point: &Path) -> io::Result<()> {
        let (mount, point) = (device(open_root(point)?)?, point.to_owned());
        let thread = std::thread::Builder::new().name("notifier".into());
        thread.spawn(move || self.run(&point, mount)).map(drop)
    }

    pub fn is_caller(&self, caller: Caller) -> bool {
        !caller.is_anonymous() && caller.tid == self.tid.load(Ordering::Relaxed)
    }

    /// Must be called before the size for the answer to a touch is read.
    pub fn begin_answer(&self) {
        *self.is_touch_answered.lock() = true;
    }

    /// Waits until the kernel has applied the answer to a touch, if there is one. `fuse_do_setattr`
    /// takes the size in it however late it comes, and so could undo a newer one.
    pub fn wait_for_touch(&self) {
        let mut is_answered = self.is_touch_answered.lock();
        if *is_answered {
            self.touch_applied.wait(&mut is_answered);
        }
    }

    fn run(&self, point: &Path, mount: Device) {
        // A thread that waits on its own mount cannot be killed. If it held /dev/fuse open, a
        // killed daemon would keep the mount, and itself, hanging for good.
        if let Err(error) = close_shared_descriptors() {
            log::warn!("watchers of the mount will not hear of edits in the source: {error}");
            return self.queue.close();
        }
        let tid = rustix::thread::gettid().as_raw_nonzero().get();
        self.tid.store(tid as u32, Ordering::Relaxed);
        while self.queue.wait() {
            for (path, invalidation) in self.queue.take() {
                let _busy = self.busy.lock();
                if let Err(errno) = self.notify(point, mount, &path, invalidation) {
                    log::debug!("cannot announce a change of {path}: {errno}");
                }
            }
        }
    }

    fn notify(
        &self,
        point: &Path,
        mount: Device,
        path: &RelPath,
        invalidation: Invalidation,
    ) -> Result<()> {
        let root = in_mount(open_root(point)?, mount)?;
        if path.is_root() {
            return self.touch(&root);
        }
        let open = |flags| {
            let file = open_beneath(root.as_fd(), path.as_bytes(), flags, Mode::empty())?;
            in_mount(file, mount)
        };
        // This is the file that the kernel knows by the name, and that someone may be watching.
        let old = open(PATH_ONLY)?;
        if invalidation == Invalidation::Rewritten {
            // Opening a file that has changed makes the kernel drop its pages.
            let _ = open(OFlags::RDONLY | OFlags::NONBLOCK);
        }
        // Asking by name makes the kernel drop a stale name, and old pages, before anyone looks.
        let afresh = AtFlags::SYMLINK_NOFOLLOW | AtFlags::STATX_FORCE_SYNC;
        let is_same = fs::statx(&root, path.as_bytes(), afresh, StatxFlags::BASIC_STATS)
            .and_then(|now| Ok(now.stx_ino == cached_stat(&old)?.stx_ino));
        self.touch(&old)?;
        match is_same {
            Ok(false) => self.touch(&open(PATH_ONLY)?),
            _ => Ok(()),
        }
    }

    fn touch(&self, file: &OwnedFd) -> Result<()> {
        let times = Timestamps {
            last_access: Timespec {
                tv_sec: 0,
                tv_nsec: fs::UTIME_OMIT,
            },
            last_modification: Timespec {
                tv_sec: TOUCH_TIME.as_secs() as _,
                tv_nsec: TOUCH_TIME.subsec_nanos().into(),
            },
        };
        let result = fs::utimensat(file, ITSELF, &times, AtFlags::EMPTY_PATH);
        *self.is_touch_answered.lock() = false;
        self.touch_applied.notify_all();
        result
    }
}

/// Gives this thread a table of descriptors of its own, with only the three standard ones.
fn close_shared_descriptors() -> io::Result<()> {
    let unshare = libc::CLOSE_RANGE_UNSHARE;
    // SAFETY: other threads keep their descriptors, and this one uses none that they opened.
    match unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, unshare) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

fn open_root(point: &Path) -> Result<OwnedFd> {
    fs::open(point, PATH_ONLY | OFlags::CLOEXEC, Mode::empty())
}

/// After an unmount, or past another mount, a path leads to real files, whose times must stay.
fn in_mount(file: OwnedFd, mount: Device) -> Result<OwnedFd> {
    match device(&file)? == mount {
        true => Ok(file),
        false => Err(Errno::XDEV),
    }
}

/// What the kernel knows of a file without asking us.
fn cached_stat(file: impl AsFd) -> Result<fs::Statx> {
    let flags = AtFlags::EMPTY_PATH | AtFlags::STATX_DONT_SYNC;
    fs::statx(file, ITSELF, flags, StatxFlags::INO)
}

fn device(file: impl AsFd) -> Result<Device> {
    cached_stat(file).map(|stat| (stat.stx_dev_major, stat.stx_dev_minor))
}
