//! What changed? Hints from inotify, and a barrier that says when all of them have arrived.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use notify::event::{EventKind, ModifyKind};
use notify::{
    Config, Event, EventKindMask, INotifyWatcher, PathOp, RecursiveMode, WatchPathConfig,
    Watcher as _,
};
use parking_lot::Mutex;

use crate::tree::DirTree;
use crate::{Error, RelPath, Result};

/// A hint to look again. The disk says what happened.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Change {
    /// A file was written to, or closed after being open for writing.
    Content(RelPath),
    /// Permissions, owner, times, links or extended attributes changed.
    Metadata(RelPath),
    /// Something was created, removed or renamed here. Watches at and below the path are gone.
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
    /// Keeps `root` valid.
    _tree: Arc<DirTree>,
    root: PathBuf,
}

impl Watcher {
    /// `on_change` runs on the watcher's thread, and must not call the watcher.
    pub fn new(tree: Arc<DirTree>, on_change: impl Fn(Change) + Send + 'static) -> Result<Self> {
        let root = tree.proc_path();
        let prefix = root.clone();
        let handler = move |event: notify::Result<Event>| match event {
            Ok(event) if !event.need_rescan() => {
                for path in &event.paths {
                    on_change(translate(event.kind, path, &prefix).unwrap_or(Change::Lost));
                }
            }
            _ => on_change(Change::Lost),
        };
        let config = Config::default()
            .with_follow_symlinks(false)
            .with_event_kinds(EventKindMask::CORE | EventKindMask::ACCESS_CLOSE);
        Ok(Self {
            inotify: Mutex::new(INotifyWatcher::new(handler, config).map_err(describe)?),
            _tree: tree,
            root,
        })
    }

    /// Watches the entries of `dir`. Adding a directory again is harmless.
    pub fn add(&self, dir: &RelPath) -> Result<()> {
        let failure = self.add_all(std::slice::from_ref(dir)).pop();
        failure.map_or(Ok(()), |(_, error)| Err(error))
    }

    /// Watches many directories in one exchange, and returns those that it could not.
    pub fn add_all(&self, dirs: &[RelPath]) -> Vec<(RelPath, Error)> {
        let mut operations: Vec<_> = dirs
            .iter()
            .map(|dir| {
                // The root's path is the link in /proc; any other link could lead outside.
                let config = WatchPathConfig::new(RecursiveMode::NonRecursive)
                    .with_dereference_symlinks(dir.is_root());
                PathOp::Watch(self.absolute(dir), config)
            })
            .collect();
        let mut failures = Vec::new();
        while !operations.is_empty() {
            let Err(stop) = self.inotify.lock().update_paths(operations) else {
                break;
            };
            operations = stop.remaining;
            let failed = dirs.len().saturating_sub(operations.len() + 1);
            let error = describe(stop.source);
            // At the limit each of the rest would fail too, one exchange at a time.
            if error.errno() == libc::ENOSPC || stop.origin.is_none() {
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

    fn absolute(&self, dir: &RelPath) -> PathBuf {
        if dir.is_root() {
            return self.root.clone();
        }
        self.root.join(dir.as_path())
    }
}

fn translate(kind: EventKind, path: &Path, root: &Path) -> Option<Change> {
    let path = RelPath::new(path.strip_prefix(root).ok()?.as_os_str().as_bytes()).ok()?;
    Some(match kind {
        EventKind::Modify(ModifyKind::Data(_)) | EventKind::Access(_) => Change::Content(path),
        EventKind::Modify(ModifyKind::Metadata(_)) => Change::Metadata(path),
        _ => Change::Name(path),
    })
}

fn describe(error: notify::Error) -> Error {
    match error.kind {
        notify::ErrorKind::MaxFilesWatch => Error::new(
            libc::ENOSPC,
            "the inotify watch limit is reached; raise fs.inotify.max_user_watches",
        ),
        notify::ErrorKind::PathNotFound => rustix::io::Errno::NOENT.into(),
        notify::ErrorKind::Io(error) => error.into(),
        _ => Error::other(error),
    }
}
