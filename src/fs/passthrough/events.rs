//! Invalidates the kernel's caches for each change in the source that inotify reports.
//!
//! Only attributes are invalidated from here. That never waits, and is enough: whoever next uses a
//! stale name then has to ask, and gets `ESTALE`. Invalidating a name would wait for a lock that a
//! client holds while it waits for us, and a daemon killed in that state could never exit.

use std::fs::File;
use std::time::Duration;

use fuser::INodeNo;
use rustc_hash::FxHashMap;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::Mode;
use rustix::io::Errno;

use super::core::Core;
use super::names::Node;
use super::notifier::Invalidation;
use super::real_indexes::INDEXES;
use super::stat::{PATH_ONLY, Stat};
use super::watcher::SourceWatcher;
use crate::RelPath;

/// The pause after each batch of events, in which the next gathers. Most events are our own.
const GATHER: Duration = Duration::from_millis(2);

impl Core {
    /// Starts to watch a directory, and records whether that worked.
    pub(super) fn watch(&self, ino: INodeNo, path: &RelPath) {
        let Some(dir) = self.names.lock().get(ino).map(|node| node.stat.identity) else {
            return;
        };
        // An event finds its node by a walk from the root, which does not enter `indexes/`.
        let is_reachable = path.names().next() != Some(INDEXES);
        let watcher = self.watcher.as_ref().filter(|_| is_reachable);
        // A watch goes by path, and another directory may have taken that.
        let watched = watcher.is_some_and(|watcher| watcher.add(path) && self.leads_to(path, dir));
        if let Some(node) = self.names.lock().get_mut(ino) {
            node.watched = watched;
        }
    }

    /// Applies events until the filesystem ends.
    pub(super) fn follow_events(&self) {
        while let Some(watcher) = self.watcher.as_ref().filter(|it| it.events.wait()) {
            self.apply_events(watcher);
            self.names.lock().expire_retries();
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
        if let Some(watcher) = self.watcher.as_ref().filter(|it| it.drain()) {
            self.apply_events(watcher);
        }
    }

    /// Has all at and below `path` watched and compared anew.
    pub(super) fn rescan_later(&self, path: RelPath) {
        if let Some(watcher) = &self.watcher {
            watcher.events.put(path, true);
        }
    }

    /// Has the notifier's thread go to `path` in the mount.
    pub(super) fn announce(&self, path: RelPath, invalidation: Invalidation) {
        if let Some(notifier) = self.change_notifier() {
            notifier.queue.put(path, invalidation);
        }
    }

    fn apply_events(&self, watcher: &SourceWatcher) {
        let _applying = watcher.applying.lock();
        let mut parents = FxHashMap::default();
        for (path, is_name) in watcher.events.take() {
            let now = self.stat_path(&path).ok();
            let mut names = self.names.lock();
            let parent = path.parent().and_then(|dir| Some((names.at(&dir)?, dir)));
            if let Some(dir) = parent.as_ref().and_then(|dir| names.get_mut(dir.0)) {
                dir.changes += 1;
            }
            let known = names.at(&path);
            drop(names);
            if let Some(ino) = known {
                if now.is_some_and(|now| self.may_have_old_pages(ino, &now)) {
                    self.announce(path.clone(), Invalidation::Rewritten);
                }
                let must_rescan = self.compare(ino, &path, now, true) || is_name;
                if must_rescan {
                    self.rescan(ino, &path);
                }
            }
            let Some((parent, dir)) = parent else {
                continue;
            };
            match now {
                Some(now) if now.is_dir() && self.follow_moved_dir(parent, &path, now) => {}
                Some(_) if known.is_none() => self.announce(path, Invalidation::Changed),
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
        !self.names.lock().get(ino).is_none_or(is_own) && self.has_cached_readers(ino)
    }

    fn has_cached_readers(&self, ino: INodeNo) -> bool {
        self.open_inode(ino)
            .is_some_and(|open| !open.state.lock().cached_readers.is_empty())
    }

    /// Invalidates the node if the file at its path has changed. Returns whether what lies below
    /// must be compared too.
    fn compare(&self, ino: INodeNo, path: &RelPath, now: Option<Stat>, announce: bool) -> bool {
        let mut names = self.names.lock();
        let Some(node) = names.get_mut(ino) else {
            return false;
        };
        let same_file = now.filter(|now| now.identity == node.stat.identity);
        let Some(now) = same_file else {
            drop(names);
            self.announce_gone(ino, path.clone());
            return true;
        };
        let is_own = now.stamp() == node.own;
        let is_unannounced = !is_own && now.stamp() != node.announced;
        // Only what is announced counts: the state may be newer than this event, and have its own.
        if is_unannounced && announce {
            node.announced = now.stamp();
        }
        let must_rescan = is_unannounced && now.mode != node.stat.mode;
        drop(names);
        // The kernel knows of our own changes, yet for a directory it still takes an older answer.
        if is_own && !now.is_dir() {
            return false;
        }
        if self.has_cached_readers(ino)
            && self.change_notifier().is_some_and(|it| it.queue.is_open())
        {
            // The kernel ignores an end of file that crosses an invalidation, and gives the reader
            // zeros. What the notifier asks brings the true size along.
            self.announce(path.clone(), Invalidation::Rewritten);
        } else {
            self.invalidate_attributes(ino);
            if is_unannounced && announce {
                self.announce(path.clone(), Invalidation::Changed);
            }
        }
        must_rescan
    }

    /// Makes the kernel drop `path` as the name of `ino`.
    pub(super) fn announce_gone(&self, ino: INodeNo, path: RelPath) {
        self.invalidate_attributes(ino);
        self.announce(path, Invalidation::Gone);
    }

    /// Follows a directory that was renamed in the source, so that it stays usable as a working directory.
    fn follow_moved_dir(&self, parent: INodeNo, path: &RelPath, now: Stat) -> bool {
        let moved = || {
            let names = self.names.lock();
            let ino = names
                .find(&now.identity)
                .filter(|ino| names.child(parent, path.name()) != Some(*ino))?;
            let old_path = names.path(ino);
            drop(names);
            old_path
                .is_none_or(|old| !self.leads_to(&old, now.identity))
                .then_some(ino)
        };
        if moved().is_none() {
            return false;
        }
        let no_renames = self.renaming.write();
        let ino = moved().filter(|_| self.leads_to(path, now.identity));
        let Some(ino) =
            ino.filter(|ino| self.names.lock().follow_move(*ino, (parent, path.name())))
        else {
            return false;
        };
        drop(no_renames);
        self.announce(path.clone(), Invalidation::MovedDir);
        self.rescan(ino, path);
        true
    }

    /// Watches a directory and all below it anew, and invalidates what changed in the meantime.
    fn rescan(&self, top: INodeNo, path: &RelPath) {
        let mut dirs = vec![(top, path.clone())];
        while let Some((dir, path)) = dirs.pop() {
            let Some(last) = self
                .names
                .lock()
                .get(dir)
                .map(|node| node.stat)
                .filter(Stat::is_dir)
            else {
                continue;
            };
            self.watch(dir, &path);
            let handle = self.tree.open_beneath(&path, PATH_ONLY, Mode::empty()).ok();
            let now = handle.as_ref().and_then(|handle| Stat::of(handle).ok());
            let is_there = now.is_some_and(|now| now.identity == last.identity);
            self.invalidate_if_changed(dir, &path, now);

            let names = self.names.lock();
            let children = names.get(dir).into_iter().flat_map(|node| node.children());
            let is_dir = |ino| names.get(ino).is_some_and(|node| node.stat.is_dir());
            let children: Vec<_> = children
                .map(|(name, ino)| (ino, path.join(name), is_dir(ino)))
                .collect();
            drop(names);
            for (ino, path, is_dir) in children {
                match &handle {
                    _ if is_dir => dirs.push((ino, path)),
                    Some(handle) if is_there => {
                        self.invalidate_if_changed(ino, &path, Stat::at(handle, path.name()).ok());
                    }
                    _ => self.invalidate_attributes(ino),
                }
            }
        }
    }

    fn invalidate_if_changed(&self, ino: INodeNo, path: &RelPath, now: Option<Stat>) {
        let last = self
            .names
            .lock()
            .get(ino)
            .map(|node| (node.stat.identity, node.stat.stamp()));
        if last != now.map(|now| (now.identity, now.stamp())) {
            self.compare(ino, path, now, true);
        }
    }
}
