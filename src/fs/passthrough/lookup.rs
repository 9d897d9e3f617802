//! From a name to a node.

use std::time::Duration;

use fuser::{FileAttr, INodeNo};
use rustix::fs::Mode;
use rustix::io::{Errno, Result};

use super::core::Core;
use super::handles::Resolved;
use super::names::{Names, Place};
use super::notifier::Invalidation;
use super::stat::{PATH_ONLY, Stat};
use crate::fs::caller::Caller;

/// Longer than the notifier takes for one path.
const NOTIFY_TIME: Duration = Duration::from_millis(20);

/// A node as a reply gives it to the kernel, which then owes one `forget`.
pub struct EntryReply {
    pub attr: FileAttr,
    pub attr_ttl: Duration,
    pub entry_ttl: Duration,
}

impl EntryReply {
    /// Counts the reference that the kernel is about to get.
    pub fn new(names: &mut Names, ino: INodeNo, stat: Stat) -> Self {
        names.add_reference(ino, stat);
        Self {
            attr: stat.attr(ino),
            attr_ttl: names.attr_ttl(ino),
            entry_ttl: names.entry_ttl(ino),
        }
    }
}

impl Core {
    pub(super) fn lookup(&self, caller: Caller, (parent, name): Place) -> Result<EntryReply> {
        // When the kernel only checks a name that it has, it takes any error to mean that it must
        // drop the name and ask once more. Only that second answer reaches the caller.
        let names = self.names.lock();
        let (is_check, changes) = (
            names.child(parent, name).is_some(),
            names.changes_in(parent),
        );
        drop(names);
        let entry = self.open_node(caller, parent, PATH_ONLY).and_then(|dir| {
            let is_retrying = self.names.lock().is_retrying(caller);
            match is_retrying {
                true => self.lookup_again(caller, &dir, name),
                false => self.enter(&dir, name),
            }
        });
        if let Ok(entry) = &entry {
            self.let_kernel_follow(caller, entry.attr.ino)?;
        }
        match entry {
            Ok(entry) if self.names.lock().changes_in(parent) != changes => Ok(EntryReply {
                attr_ttl: Duration::ZERO,
                ..entry
            }),
            Err(Errno::STALE) if is_check => {
                self.names.lock().drop_stale((parent, name));
                entry
            }
            Err(Errno::STALE) => Err(self.absent_or_retry(caller, (parent, name))),
            Err(Errno::NOENT)
                if !is_check && self.names.lock().may_have_come_by_old_name(caller, parent) =>
            {
                Err(self.absent_or_retry(caller, (parent, name)))
            }
            _ => entry,
        }
    }

    /// Runs before a lookup is answered, which may make the kernel move a directory's name.
    fn let_kernel_follow(&self, caller: Caller, ino: INodeNo) -> Result<()> {
        let mut names = self.names.lock();
        if !names.accept_lookup(caller, ino) {
            let path = names.path(ino);
            names.forget(ino, 1);
            drop(names);
            // The kernel drops the directory's name on this error, and needs it back for `getcwd`.
            if let Some(path) = path {
                self.announce(path, Invalidation::MovedDir);
            }
            return Err(Errno::STALE);
        }
        let has_just_moved = names.has_just_moved(ino);
        drop(names);
        // The kernel fails the call if a touch holds the old parent's lock. The wait has a limit,
        // since the touch may in turn be waiting for this lookup.
        if let Some(notifier) = self.change_notifier()
            && has_just_moved
            && !notifier.is_caller(caller)
        {
            drop(notifier.busy.try_lock_for(NOTIFY_TIME));
        }
        Ok(())
    }

    /// The answer when the caller may mean another directory than `parent`. The kernel does not
    /// repeat `mkdir`, `mknod`, `symlink` or `link` if it cannot look up the new name, so one that
    /// is in none of those directories is said to be absent.
    fn absent_or_retry(&self, caller: Caller, (parent, name): Place) -> Errno {
        let paths = self.names.lock().recent_paths((parent, name));
        let is_absent = |path| self.stat_path(path).err() == Some(Errno::NOENT);
        match !paths.is_empty() && paths.iter().all(is_absent) {
            true => Errno::NOENT,
            false => self.request_retry(caller, parent),
        }
    }

    /// Gives the kernel whatever is at `name` in `dir`.
    pub(super) fn enter(&self, dir: &Resolved, name: &[u8]) -> Result<EntryReply> {
        let look = || Stat::at(&dir.fd, name);
        let entry = self.enter_with(dir, name, look, false)?;
        Ok(self.watch_new_dir(dir, name, entry))
    }

    /// A lookup on the way to a second try. It holds the file for the request that follows.
    fn lookup_again(&self, caller: Caller, dir: &Resolved, name: &[u8]) -> Result<EntryReply> {
        let mut pin = None;
        let look = || {
            let flags = PATH_ONLY | rustix::fs::OFlags::CLOEXEC;
            Stat::of(pin.insert(rustix::fs::openat(&dir.fd, name, flags, Mode::empty())?))
        };
        let mut entry = self.enter_with(dir, name, look, true)?;
        let pin = pin.filter(|_| entry.attr.kind != fuser::FileType::Directory);
        if pin.is_some() {
            entry.entry_ttl = Duration::ZERO;
        }
        self.names
            .lock()
            .pin(caller, pin.map(|file| (entry.attr.ino, file)));
        Ok(self.watch_new_dir(dir, name, entry))
    }

    /// Enters the file that `look` finds. With `check_links`, a hard link's first name is checked as well.
    pub(super) fn enter_with(
        &self,
        dir: &Resolved,
        name: &[u8],
        mut look: impl FnMut() -> Result<Stat>,
        check_links: bool,
    ) -> Result<EntryReply> {
        let first_look = look();
        let mut names = self.names.lock();
        match first_look {
            Ok(stat) => {
                if let Some(ino) = names.enter((dir.ino, name), stat, check_links) {
                    return Ok(EntryReply::new(&mut names, ino, stat));
                }
            }
            Err(Errno::NOENT) if names.child(dir.ino, name).is_some() => {}
            Err(errno) => return Err(errno),
        }
        drop(names);
        // The table and the disk disagree. Look again while no rename of ours is half done.
        let _no_renames = self.renaming.write();
        let known = self.names.lock().child(dir.ino, name);
        let entry = look()
            .map(|stat| self.enter_changed(dir, name, stat))
            .inspect_err(|_| self.names.lock().drop_stale((dir.ino, name)));
        // The kernel may keep a name that the table has lost, where its event will not find it.
        if let Some(ino) = known.filter(|ino| Ok(*ino) != entry.as_ref().map(|new| new.attr.ino)) {
            self.announce_gone(ino, dir.path.join(name));
        }
        entry
    }

    /// Enters a file that has replaced another, has moved, or has another name too.
    fn enter_changed(&self, dir: &Resolved, name: &[u8], stat: Stat) -> EntryReply {
        let names = self.names.lock();
        let known_path = names.find(&stat.identity).and_then(|ino| names.path(ino));
        drop(names);
        let has_moved = known_path
            .as_ref()
            .map(|path| !self.leads_to(path, stat.identity));

        let mut names = self.names.lock();
        let entered = names.enter_changed((dir.ino, name), stat, has_moved);
        let entry = EntryReply::new(&mut names, entered.ino, stat);
        drop(names);
        if let Some((ino, path)) = entered.retired.zip(known_path) {
            self.announce_gone(ino, path);
        }
        // A directory that has moved has lost its watches, and its new place may raise no event.
        if entered.is_known_dir {
            self.rescan_later(dir.path.join(name));
        }
        entry
    }

    /// Watches a directory as soon as the kernel knows it: an editor may start to listen there
    /// without any request to us.
    fn watch_new_dir(&self, dir: &Resolved, name: &[u8], mut entry: EntryReply) -> EntryReply {
        let ino = entry.attr.ino;
        let is_new = |names: &Names| names.get(ino).is_some_and(|node| !node.watched);
        if entry.attr.kind != fuser::FileType::Directory || !is_new(&self.names.lock()) {
            return entry;
        }
        self.watch(ino, &dir.path.join(name));
        // What was read before the watch began may have changed unseen.
        let now = Stat::at(&dir.fd, name);
        let mut names = self.names.lock();
        if let (Ok(now), Some(node)) = (now, names.get_mut(ino))
            && now.identity == node.stat.identity
        {
            node.stat = now;
            (entry.attr, entry.attr_ttl) = (now.attr(ino), names.attr_ttl(ino));
        }
        entry
    }
}
