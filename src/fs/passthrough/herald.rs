//! Lets programs that watch the mount hear of changes made behind it.
//!
//! FUSE has no way to raise an inotify event. But the kernel raises `IN_MODIFY` whenever a file's
//! mtime alone is set, so this thread sets it, through the mount, to a value that we ignore.

use std::ffi::CStr;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, UNIX_EPOCH};

use fuser::{SetAttr, TimeOrNow};
use parking_lot::Mutex;
use rustix::fs::{self, AtFlags, Mode, OFlags, StatxFlags, Timespec, Timestamps};
use rustix::io::{Errno, Result};

use super::outside::{Inbox, News, PendingTouch};
use super::resolve::HANDLE;
use crate::RelPath;
use crate::tree::open_beneath;

/// An instant of 1970 that no real file is given.
const NUDGE: Duration = Duration::new(0x0077_6673, 0x2776_6673);

pub fn is_nudge(changes: &SetAttr) -> bool {
    let mut nudge = SetAttr::default();
    nudge.mtime = Some(TimeOrNow::SpecificTime(UNIX_EPOCH + NUDGE));
    *changes == nudge
}

pub struct Herald {
    pub point: PathBuf,
    pub news: Arc<Inbox<News>>,
    pub tid: Arc<AtomicU32>,
    pub touch: Arc<PendingTouch>,
    /// Held while the mount is in use, which would make unmounting it fail.
    pub busy: Arc<Mutex<()>>,
}

impl Herald {
    /// Starts the thread, which ends when the news is closed.
    pub fn spawn(self) -> io::Result<()> {
        let device = device(open_root(&self.point)?)?;
        let announce_all = move || {
            // A thread that waits on its own mount cannot be killed. Were /dev/fuse among its
            // descriptors, a killed daemon would keep the mount, and itself, hanging for good.
            // SAFETY: the thread gets a table of its own, and uses no descriptor that others opened.
            if unsafe {
                libc::syscall(
                    libc::SYS_close_range,
                    3,
                    u32::MAX,
                    libc::CLOSE_RANGE_UNSHARE,
                )
            } != 0
            {
                log::warn!(
                    "watchers of the mount will not hear of outside edits: {}",
                    io::Error::last_os_error()
                );
                return self.news.close();
            }
            let tid = rustix::thread::gettid().as_raw_nonzero().get();
            self.tid.store(tid as u32, Ordering::Relaxed);
            while self.news.wait() {
                for (path, news) in self.news.take() {
                    let _busy = self.busy.lock();
                    if let Err(errno) = self.announce(&path, news, device) {
                        log::debug!("cannot announce a change of {path}: {errno}");
                    }
                }
            }
        };
        std::thread::Builder::new()
            .name("herald".into())
            .spawn(announce_all)
            .map(drop)
    }

    fn announce(&self, path: &RelPath, news: News, mount: (u32, u32)) -> Result<()> {
        let root = in_mount(open_root(&self.point)?, mount)?;
        if path.is_root() {
            return self.nudge(&root);
        }
        let open = |flags| {
            let file = open_beneath(root.as_fd(), path.as_bytes(), flags, Mode::empty())?;
            in_mount(file, mount)
        };
        // This is the file that the kernel knows by the name, and that someone may be watching.
        let old = open(HANDLE)?;
        if news == News::Rewritten {
            // Opening a file that has changed makes the kernel drop its pages.
            let _ = open(OFlags::RDONLY | OFlags::NONBLOCK);
        }
        // Asking by name makes the kernel drop a stale name, and old pages, before anyone looks.
        let is_same = fs::statx(
            &root,
            path.as_bytes(),
            AtFlags::SYMLINK_NOFOLLOW | AtFlags::STATX_FORCE_SYNC,
            StatxFlags::BASIC_STATS,
        )
        .and_then(|now| Ok(now.stx_ino == cached(&old)?.stx_ino));
        self.nudge(&old)?;
        match is_same {
            Ok(false) => self.nudge(&open(HANDLE)?),
            _ => Ok(()),
        }
    }

    fn nudge(&self, file: &OwnedFd) -> Result<()> {
        let result = set_mtime(file);
        self.touch.set(false);
        result
    }
}

fn open_root(point: &Path) -> Result<OwnedFd> {
    fs::open(point, HANDLE | OFlags::CLOEXEC, Mode::empty())
}

/// After an unmount, or past another mount, a path leads to real files, whose times must stay.
fn in_mount(file: OwnedFd, mount: (u32, u32)) -> Result<OwnedFd> {
    match device(&file)? == mount {
        true => Ok(file),
        false => Err(Errno::XDEV),
    }
}

/// What the kernel knows of a file without asking us.
fn cached(file: impl AsFd) -> Result<fs::Statx> {
    fs::statx(
        file,
        ITSELF,
        AtFlags::EMPTY_PATH | AtFlags::STATX_DONT_SYNC,
        StatxFlags::INO,
    )
}

fn device(file: impl AsFd) -> Result<(u32, u32)> {
    cached(file).map(|stat| (stat.stx_dev_major, stat.stx_dev_minor))
}

const ITSELF: &CStr = c"";

fn set_mtime(file: &OwnedFd) -> Result<()> {
    let times = Timestamps {
        last_access: Timespec {
            tv_sec: 0,
            tv_nsec: fs::UTIME_OMIT,
        },
        last_modification: Timespec {
            tv_sec: NUDGE.as_secs() as _,
            tv_nsec: NUDGE.subsec_nanos().into(),
        },
    };
    fs::utimensat(file, ITSELF, &times, AtFlags::EMPTY_PATH)
}
