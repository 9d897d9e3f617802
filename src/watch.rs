//! What changed? Hints from inotify, and a barrier that says when all of them have arrived.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use notify::event::{EventKind, ModifyKind};
use notify::{
    Config, Event, EventKindMask, INotifyWatcher, PathOp, RecursiveMode, WatchPathConfig,
    Watcher as _,
};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use rustix::fs::{Mode, OFlags};

use crate::mounts::TableChanges;
use crate::tree::{DirTree, is_remote};
use crate::{Error, ErrorKind, RelPath, Result};

/// A hint to look again. The disk says what happened.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Change {
    /// A file was written to, or closed after being open for writing.
    Content(RelPath),
    /// Permissions, owner, times, links or extended attributes changed.
    Metadata(RelPath),
    /// Something was created, removed, renamed, mounted or unmounted here. Watches at and below the path are gone.
    Name(RelPath),
    /// Events were dropped: anything may have changed.
    Lost,
}

/// Watches single directories of a tree.
///
/// notify's recursive mode reports a new directory before it watches it, and so misses files.
/// Callers instead add each directory and only then list it.
pub struct Watcher {
    inotify: Mutex<INotifyWatcher>,
    tree: Arc<DirTree>,
    on_change: Arc<dyn Fn(Change) + Send + Sync>,
    /// inotify says nothing when a filesystem is mounted on a watched directory.
    mounts: Mutex<TableChanges>,
    /// Whether each device is remote. Asking for each directory would be a trip to its server.
    remote: Mutex<FxHashMap<u64, bool>>,
}

impl Watcher {
    /// `on_change` runs on any thread, and must not call the watcher.
    pub fn new(
        tree: Arc<DirTree>,
        on_change: impl Fn(Change) + Send + Sync + 'static,
    ) -> Result<Self> {
        let on_change = Arc::new(on_change);
        let (watched, report) = (tree.clone(), on_change.clone());
        let handler = move |event: notify::Result<Event>| match event {
            Ok(event) if !event.need_rescan() => {
                for path in &event.paths {
                    report(translate(event.kind, path, &watched).unwrap_or(Change::Lost));
                }
            }
            _ => report(Change::Lost),
        };
        let config = Config::default()
            .with_follow_symlinks(false)
            .with_event_kinds(EventKindMask::CORE | EventKindMask::ACCESS_CLOSE);
        Ok(Self {
            inotify: Mutex::new(INotifyWatcher::new(handler, config).map_err(describe)?),
            tree,
            on_change,
            mounts: Mutex::new(TableChanges::new()?),
            remote: Mutex::default(),
        })
    }

    /// Watches the entries of `dir`. Adding a directory again is harmless.
    pub fn add(&self, dir: &RelPath) -> Result<()> {
        let failure = self.add_all(std::slice::from_ref(dir)).pop();
        failure.map_or(Ok(()), |(_, error)| Err(error))
    }

    /// Watches directories that are about to be listed, and returns those that every question must
    /// look at again. Nothing can happen in one that is gone, or be seen in one that is shut.
    pub fn add_for_listing(&self, dirs: &[RelPath]) -> Vec<(RelPath, Error)> {
        let harmless = [ErrorKind::NotFound, ErrorKind::Os(libc::EACCES)];
        let mut failures = self.add_all(dirs);
        failures.retain(|(_, error)| !harmless.contains(&error.kind()));
        failures
    }

    /// Watches many directories in one exchange, and returns those whose changes will not all be
    /// reported: they have no watch, or lie on a remote filesystem.
    fn add_all(&self, dirs: &[RelPath]) -> Vec<(RelPath, Error)> {
        let mut operations: Vec<_> = dirs
            .iter()
            .map(|dir| {
                let (top, rest) = self.path_of(dir);
                // Only the link in /proc is followed; any other could lead outside.
                let config = WatchPathConfig::new(RecursiveMode::NonRecursive)
                    .with_dereference_symlinks(rest.is_empty());
                let path = if rest.is_empty() {
                    top
                } else {
                    top.join(OsStr::from_bytes(rest))
                };
                PathOp::Watch(path, config)
            })
            .collect();
        let remote = dirs.iter().filter(|dir| self.is_remote(dir));
        let cause = || Error::other("a network or FUSE filesystem does not report every change");
        let mut failures: Vec<_> = remote.map(|dir| (dir.clone(), cause())).collect();
        while !operations.is_empty() {
            let Err(stop) = self.inotify.lock().update_paths(operations) else {
                break;
            };
            operations = stop.remaining;
            let failed = dirs.len().saturating_sub(operations.len() + 1);
            let error = describe(stop.source);
            // At the limit each of the rest would fail too, one exchange at a time.
            if error.kind() == ErrorKind::NoSpace || stop.origin.is_none() {
                let rest = &dirs[if stop.origin.is_some() { failed } else { 0 }..];
                failures.extend(rest.iter().map(|dir| (dir.clone(), error.clone())));
                break;
            }
            failures.push((dirs[failed].clone(), error));
        }
        failures
    }

    /// Returns once `on_change` has seen every change that was complete before the call.
    pub fn barrier(&self) -> Result<()> {
        self.report_mounts()?;
        let mut inotify = self.inotify.lock();
        // notify drains the kernel's queue before it replies, but delivers those events just
        // after. It handles messages in order, so a second reply proves their delivery.
        for _ in 0..2 {
            inotify
                .update_paths(Vec::new())
                .map_err(|stop| describe(stop.source))?;
        }
        Ok(())
    }

    fn report_mounts(&self) -> Result<()> {
        // Held until they are reported, or another barrier could return too soon.
        let mut mounts = self.mounts.lock();
        let points = mounts.take()?;
        if points.is_empty() {
            return Ok(());
        }
        // A device's number is used again once it is unmounted.
        self.remote.lock().clear();
        let root = std::fs::read_link(self.tree.proc_path())?;
        let inside = points.iter().filter_map(|point| below(&root, point));
        // A mount on the root or on the pinned directory hides nothing from us.
        for point in inside.filter(|point| !self.path_of(point).1.is_empty()) {
            (self.on_change)(Change::Name(point));
        }
        Ok(())
    }

    fn is_remote(&self, dir: &RelPath) -> bool {
        let handle = self.tree.open_beneath(dir, OFlags::PATH, Mode::empty());
        let found = handle.and_then(|handle| Ok((rustix::fs::fstat(&handle)?.st_dev, handle)));
        found.is_ok_and(|(device, handle)| {
            let mut known = self.remote.lock();
            *known.entry(device).or_insert_with(|| is_remote(handle))
        })
    }

    /// A link in /proc that leads beneath our own mounts, and the path from there to `dir`.
    fn path_of<'a>(&self, dir: &'a RelPath) -> (PathBuf, &'a [u8]) {
        let pinned = self.tree.pinned();
        pinned
            .and_then(|(pinned, link)| Some((link, dir.below(pinned)?)))
            .unwrap_or_else(|| (self.tree.proc_path(), dir.as_bytes()))
    }
}

fn below(top: &Path, path: &Path) -> Option<RelPath> {
    RelPath::new(path.strip_prefix(top).ok()?.as_os_str().as_bytes()).ok()
}

fn translate(kind: EventKind, path: &Path, tree: &DirTree) -> Option<Change> {
    let path = below(&tree.proc_path(), path).or_else(|| {
        let (pinned, link) = tree.pinned()?;
        Some(pinned.join(&below(&link, path)?))
    })?;
    Some(match kind {
        EventKind::Modify(ModifyKind::Data(_)) | EventKind::Access(_) => Change::Content(path),
        EventKind::Modify(ModifyKind::Metadata(_)) => Change::Metadata(path),
        _ => Change::Name(path),
    })
}

fn describe(error: notify::Error) -> Error {
    match error.kind {
        notify::ErrorKind::MaxFilesWatch => Error::new(
            ErrorKind::NoSpace,
            "the inotify watch limit is reached; raise fs.inotify.max_user_watches",
        ),
        notify::ErrorKind::PathNotFound => rustix::io::Errno::NOENT.into(),
        notify::ErrorKind::Io(error) => error.into(),
        _ => Error::other(error),
    }
}
