//! Changes made behind the mount: what inotify reports, the kernel is told to forget.
//!
//! Only attributes are expired from here. That never waits, and is enough: whoever next uses a
//! stale name then has to ask, and gets `ESTALE`. Expiring a name would wait for a lock that a
//! client holds while it waits for us, and a daemon killed in that state could never exit.

use std::fs::File;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use fuser::INodeNo;
use parking_lot::{Condvar, Mutex};
use rustc_hash::FxHashMap;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::Mode;
use rustix::io::Errno;

use super::caller::Caller;
use super::nodes::Node;
use super::resolve::HANDLE;
use super::stat::Stat;
use super::{Core, INDEXES};
use crate::RelPath;
use crate::tree::DirTree;
use crate::watch::{Change, Watcher};

/// The pause after each batch of events, in which the next gathers. Most events are our own.
const GATHER: Duration = Duration::from_millis(2);

/// Paths that wait for one thread, each once.
pub struct Inbox<T> {
    /// `None` once closed.
    paths: Mutex<Option<FxHashMap<RelPath, T>>>,
    filled: Condvar,
}

impl<T: Copy + Ord> Inbox<T> {
    fn new() -> Arc<Self> {
        let (paths, filled) = (Mutex::new(Some(FxHashMap::default())), Condvar::new());
        Arc::new(Self { paths, filled })
    }

    fn is_open(&self) -> bool {
        self.paths.lock().is_some()
    }

    fn put(&self, path: RelPath, note: T) {
        if let Some(paths) = &mut *self.paths.lock() {
            let known = paths.entry(path).or_insert(note);
            *known = note.max(*known);
            self.filled.notify_one();
        }
    }

    /// Waits for a path, and returns false once closed.
    pub fn wait(&self) -> bool {
        let mut paths = self.paths.lock();
        self.filled.wait_while(&mut paths, |paths| {
            paths.as_ref().is_some_and(|paths| paths.is_empty())
        });
        paths.is_some()
    }

    /// Takes all paths, the greatest notes first, and then from the top down.
    pub fn take(&self) -> Vec<(RelPath, T)> {
        let paths = self.paths.lock().as_mut().map(std::mem::take);
        let mut paths: Vec<_> = paths.into_iter().flatten().collect();
        paths.sort_unstable_by(|a, b| b.1.cmp(&a.1).then_with(|| a.0.cmp(&b.0)));
        paths
    }

    pub fn close(&self) {
        *self.paths.lock() = None;
        self.filled.notify_all();
    }
}

/// What the herald is to announce, in rising order of haste.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum News {
    Changed,
    /// Somebody has the file open, and reads pages that may be old.
    Rewritten,
    /// Once the kernel has let go of a file's old name, the new one can have its inode number.
    Gone,
    /// Until the kernel has the new name, `getcwd` fails in a directory whose old one is gone.
    MovedDir,
}

/// Whether we have answered a touch, and the kernel has yet to apply that. `fuse_do_setattr` takes
/// the size in the answer however late it comes, and so could undo a newer one.
#[derive(Default)]
pub struct PendingTouch {
    is_pending: Mutex<bool>,
    applied: Condvar,
}

impl PendingTouch {
    pub fn set(&self, is_pending: bool) {
        *self.is_pending.lock() = is_pending;
        self.applied.notify_all();
    }

    pub fn wait(&self) {
        let mut is_pending = self.is_pending.lock();
        if *is_pending {
            self.applied.wait(&mut is_pending);
        }
    }
}

pub struct Outside {
    /// `None` where inotify is not to be had. Everything then has a short lifetime.
    watcher: Option<Watcher>,
    /// With whether something was created, removed or renamed there.
    events: Arc<Inbox<bool>>,
    /// Held while events are applied.
    applying: Mutex<()>,
    pub news: Arc<Inbox<News>>,
    pub herald_tid: Arc<AtomicU32>,
    pub touch: Arc<PendingTouch>,
    /// Held while the herald is in the mount.
    pub announcing: Arc<Mutex<()>>,
}

impl Outside {
    /// Watches nothing without a `tree`.
    pub fn new(tree: Option<Arc<DirTree>>) -> Self {
        let events = Inbox::new();
        let inbox = events.clone();
        let note = move |change| match change {
            Change::Content(path) | Change::Metadata(path) => inbox.put(path, false),
            Change::Name(path) => inbox.put(path, true),
            Change::Lost => inbox.put(RelPath::root(), true),
        };
        let warn = |error: &_| log::warn!("cannot watch the source: {error}");
        Self {
            watcher: tree.and_then(|tree| Watcher::new(tree, note).inspect_err(warn).ok()),
            events,
            applying: Mutex::default(),
            news: Inbox::new(),
            herald_tid: Arc::new(AtomicU32::new(u32::MAX)),
            touch: Arc::default(),
            announcing: Arc::default(),
        }
    }

    pub fn is_herald(&self, caller: Caller) -> bool {
        caller.tid == self.herald_tid.load(Ordering::Relaxed)
    }

    /// Has all at and below `path` watched and compared anew.
    pub fn look_again(&self, path: RelPath) {
        self.events.put(path, true);
    }

    pub fn close(&self) {
        self.events.close();
        self.news.close();
    }
}

impl Core {
    /// Makes the kernel ask for the node's attributes, and drop its pages if they show a change.
    pub(super) fn expire_attributes(&self, ino: INodeNo) {
        self.expire_from(ino, -1);
    }

    /// Drops the node's pages too. This waits for reads, so no FUSE thread may call it.
    pub(super) fn expire_content(&self, ino: INodeNo) {
        self.expire_from(ino, 0);
    }

    fn expire_from(&self, ino: INodeNo, offset: i64) {
        if let Some(Err(error)) = self
            .notifier
            .get()
            .map(|kernel| kernel.inval_inode(ino, offset, 0))
        {
            log::debug!("cannot expire inode {ino}: {error}");
        }
    }

    /// Puts `content` into the node's page cache, and returns whether that worked.
    pub(super) fn store(&self, ino: INodeNo, offset: u64, content: &[u8]) -> bool {
        let kernel = self.notifier.get();
        kernel.is_some_and(|kernel| kernel.store(ino, offset, content).is_ok())
    }

    /// Starts to watch a directory, and records whether that worked.
    pub(super) fn watch(&self, ino: INodeNo, path: &RelPath) {
        let Some(dir) = self.nodes.lock().get(ino).map(|node| node.stat.identity) else {
            return;
        };
        // An event finds its node by a walk from the root, which does not enter `indexes/`.
        let is_reachable = path.names().next() != Some(INDEXES);
        let watcher = self.outside.watcher.as_ref().filter(|_| is_reachable);
        // A watch goes by path, and another directory may have taken that.
        let watched =
            watcher.is_some_and(|watcher| watcher.add(path).is_ok() && self.leads_to(path, dir));
        if let Some(node) = self.nodes.lock().get_mut(ino) {
            node.watched = watched;
        }
    }

    /// Applies events until the filesystem ends.
    pub(super) fn follow_events(&self) {
        while self.outside.events.wait() {
            self.apply_events();
            self.retries.expire();
            std::thread::sleep(GATHER);
        }
    }

    /// Catches up whenever a filesystem is mounted or unmounted, which inotify does not report.
    pub(super) fn follow_mounts(&self, table: &File) {
        while matches!(
            poll(&mut [PollFd::new(table, PollFlags::PRI)], None),
            Ok(_) | Err(Errno::INTR)
        ) {
            self.catch_up();
        }
    }

    /// Applies the events of every change that is complete.
    pub(super) fn catch_up(&self) {
        if self
            .outside
            .watcher
            .as_ref()
            .is_some_and(|watcher| watcher.barrier().is_ok())
        {
            self.apply_events();
        }
    }

    fn apply_events(&self) {
        let _applying = self.outside.applying.lock();
        let mut parents = FxHashMap::default();
        for (path, is_name) in self.outside.events.take() {
            let now = self.stat_path(&path).ok();
            let mut nodes = self.nodes.lock();
            let parent = path.parent().and_then(|dir| Some((nodes.at(&dir)?, dir)));
            if let Some(dir) = parent.as_ref().and_then(|dir| nodes.get_mut(dir.0)) {
                dir.changes += 1;
            }
            let known = nodes.at(&path);
            drop(nodes);
            if let Some(ino) = known {
                if now.is_some_and(|now| self.may_have_old_pages(ino, &now)) {
                    self.outside.news.put(path.clone(), News::Rewritten);
                }
                let goes_deep = self.compare(ino, &path, now, true) || is_name;
                if goes_deep {
                    self.rescan(ino, &path);
                }
            }
            let Some((parent, dir)) = parent else {
                continue;
            };
            match now {
                Some(now) if now.is_dir() && self.follow_moved_dir(parent, &path, now) => {}
                Some(_) if known.is_none() => self.outside.news.put(path, News::Changed),
                _ => {}
            }
            if is_name {
                // The loss of a name that the kernel never knew can only be announced as this.
                let announce = &mut parents.entry(parent).or_insert((dir, false)).1;
                *announce |= known.is_none() && now.is_none();
            }
        }
        for (ino, (path, announce)) in parents {
            let now = self.stat_path(&path).ok();
            if self.compare(ino, &path, now, announce) {
                self.rescan(ino, &path);
            }
        }
    }

    /// A write sets the mtime before it copies the bytes. The kernel may have seen the one, and then
    /// cached the page without the other, so that new attributes would tell it nothing.
    fn may_have_old_pages(&self, ino: INodeNo, now: &Stat) -> bool {
        let is_own = |node: &Node| node.own == now.stamp();
        !self.nodes.lock().get(ino).is_none_or(is_own) && self.has_cached_readers(ino)
    }

    fn has_cached_readers(&self, ino: INodeNo) -> bool {
        self.open_inode(ino)
            .is_some_and(|open| !open.state.lock().cached_readers.is_empty())
    }

    /// Expires the node if the file at its path is not as we left it. Returns whether that
    /// concerns what lies below as well.
    fn compare(&self, ino: INodeNo, path: &RelPath, now: Option<Stat>, announce: bool) -> bool {
        let mut nodes = self.nodes.lock();
        let Some(node) = nodes.get_mut(ino) else {
            return false;
        };
        let same_file = now.filter(|now| now.identity == node.stat.identity);
        let Some(now) = same_file else {
            drop(nodes);
            self.announce_gone(ino, path.clone());
            return true;
        };
        let is_own = now.stamp() == node.own;
        let is_news = !is_own && now.stamp() != node.heard;
        // The state may be newer than the event at hand, and its own event is still to be told.
        if is_news && announce {
            node.heard = now.stamp();
        }
        let goes_deep = is_news && now.mode != node.stat.mode;
        drop(nodes);
        // The kernel knows of our own changes, yet for a directory it still takes an older answer.
        if is_own && !now.is_dir() {
            return false;
        }
        if self.has_cached_readers(ino) && self.outside.news.is_open() {
            // The kernel ignores an end of file that crosses an invalidation, and gives the reader
            // zeros. What the herald asks brings the true size along.
            self.outside.news.put(path.clone(), News::Rewritten);
        } else {
            self.expire_attributes(ino);
            if is_news && announce {
                self.outside.news.put(path.clone(), News::Changed);
            }
        }
        goes_deep
    }

    /// Has the kernel let go of `path` as the name of `ino`.
    pub(super) fn announce_gone(&self, ino: INodeNo, path: RelPath) {
        self.expire_attributes(ino);
        self.outside.news.put(path, News::Gone);
    }

    /// Keeps those who stand in a directory with it, when it is renamed behind the mount.
    fn follow_moved_dir(&self, parent: INodeNo, path: &RelPath, now: Stat) -> bool {
        let moved = || {
            let nodes = self.nodes.lock();
            let ino = nodes
                .find(&now.identity)
                .filter(|ino| nodes.child(parent, path.name()) != Some(*ino))?;
            let old_path = nodes.path(ino);
            drop(nodes);
            old_path
                .is_none_or(|old| !self.leads_to(&old, now.identity))
                .then_some(ino)
        };
        if moved().is_none() {
            return false;
        }
        let still = self.renaming.write();
        let ino = moved().filter(|_| self.leads_to(path, now.identity));
        let Some(ino) = ino.filter(|ino| self.nodes.lock().follow_move(*ino, parent, path.name()))
        else {
            return false;
        };
        drop(still);
        self.outside.news.put(path.clone(), News::MovedDir);
        self.rescan(ino, path);
        true
    }

    /// Watches a directory and all below it anew, and expires what changed in the meantime.
    fn rescan(&self, top: INodeNo, path: &RelPath) {
        let mut dirs = vec![(top, path.clone())];
        while let Some((dir, path)) = dirs.pop() {
            let Some(last) = self
                .nodes
                .lock()
                .get(dir)
                .map(|node| node.stat)
                .filter(Stat::is_dir)
            else {
                continue;
            };
            self.watch(dir, &path);
            let handle = self.tree.open_beneath(&path, HANDLE, Mode::empty()).ok();
            let now = handle.as_ref().and_then(|handle| Stat::of(handle).ok());
            let is_there = now.is_some_and(|now| now.identity == last.identity);
            self.expire_if_changed(dir, &path, now);

            let nodes = self.nodes.lock();
            let children = nodes.get(dir).into_iter().flat_map(|node| node.children());
            let is_dir = |ino| nodes.get(ino).is_some_and(|node| node.stat.is_dir());
            let children: Vec<_> = children
                .map(|(name, ino)| (ino, path.join(name), is_dir(ino)))
                .collect();
            drop(nodes);
            for (ino, path, is_dir) in children {
                match &handle {
                    _ if is_dir => dirs.push((ino, path)),
                    Some(handle) if is_there => {
                        self.expire_if_changed(ino, &path, Stat::at(handle, path.name()).ok());
                    }
                    _ => self.expire_attributes(ino),
                }
            }
        }
    }

    fn expire_if_changed(&self, ino: INodeNo, path: &RelPath, now: Option<Stat>) {
        let last = self
            .nodes
            .lock()
            .get(ino)
            .map(|node| (node.stat.identity, node.stat.stamp()));
        if last != now.map(|now| (now.identity, now.stamp())) {
            self.compare(ino, path, now, true);
        }
    }
}
