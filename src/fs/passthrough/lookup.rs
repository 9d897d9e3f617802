//! From a name to a node.

use std::time::Duration;

use fuser::{FileAttr, INodeNo};
use rustix::fs::Mode;
use rustix::io::{Errno, Result};

use super::Core;
use super::caller::Caller;
use super::names::Place;
use super::nodes::Nodes;
use super::resolve::{Found, HANDLE};
use super::stat::Stat;

/// Longer than the herald takes for one piece of news.
const NUDGE_TIME: Duration = Duration::from_millis(20);

/// A node as a reply gives it to the kernel, which then owes one `forget`.
pub struct Entry {
    pub attr: FileAttr,
    pub attr_ttl: Duration,
    pub entry_ttl: Duration,
}

impl Core {
    pub(super) fn lookup(&self, caller: Caller, (parent, name): Place) -> Result<Entry> {
        // When the kernel only checks a name that it has, it takes any error to mean that it must
        // drop the name and ask once more. Only that second answer reaches the caller.
        let nodes = self.nodes.lock();
        let (is_check, changes) = (
            nodes.child(parent, name).is_some(),
            nodes.changes_in(parent),
        );
        drop(nodes);
        let entry = self.open_node(caller, parent, HANDLE).and_then(|dir| {
            match self.retries.includes(caller) {
                true => self.lookup_again(caller, &dir, name),
                false => self.enter(&dir, name),
            }
        });
        if let Ok(entry) = &entry {
            self.let_kernel_follow(caller, entry.attr.ino);
        }
        match entry {
            Ok(entry) if self.nodes.lock().changes_in(parent) != changes => Ok(Entry {
                attr_ttl: Duration::ZERO,
                ..entry
            }),
            Err(Errno::STALE) if is_check => {
                self.nodes.lock().displace(parent, name);
                entry
            }
            Err(Errno::STALE) => Err(self.absent_or_again(caller, (parent, name))),
            Err(Errno::NOENT) if !is_check && self.may_have_come_by_old_name(caller, parent) => {
                Err(self.absent_or_again(caller, (parent, name)))
            }
            _ => entry,
        }
    }

    /// Runs before a lookup is answered, which may make the kernel move a directory's name.
    fn let_kernel_follow(&self, caller: Caller, ino: INodeNo) {
        let is_unsettled = self.nodes.lock().moves_of(ino).is_some_and(|moves| {
            moves.look_up(caller);
            moves.is_unsettled()
        });
        // The kernel fails the call if a nudge holds the old parent's lock. The wait has a limit,
        // since the nudge may in turn be waiting for this lookup.
        if is_unsettled && !self.outside.is_herald(caller) {
            drop(self.outside.announcing.try_lock_for(NUDGE_TIME));
        }
    }

    /// The answer when the caller may mean another directory than `parent`. The kernel does not
    /// repeat `mkdir`, `mknod`, `symlink` or `link` if it cannot look up the new name, so one that
    /// is in none of those directories is said to be absent.
    fn absent_or_again(&self, caller: Caller, (parent, name): Place) -> Errno {
        let ways = self.nodes.lock().ways_to(parent, name);
        let is_absent = |path| self.stat_path(path).err() == Some(Errno::NOENT);
        match !ways.is_empty() && ways.iter().all(is_absent) {
            true => Errno::NOENT,
            false => self.ask_again(caller, parent),
        }
    }

    /// Gives the kernel whatever is at `name` in `dir`.
    pub(super) fn enter(&self, dir: &Found, name: &[u8]) -> Result<Entry> {
        let look = || Stat::at(&dir.fd, name);
        let entry = self.enter_with(dir, name, look, false)?;
        Ok(self.watch_new_dir(dir, name, entry))
    }

    /// A lookup on the way to a second try. It holds the file for the request that follows.
    fn lookup_again(&self, caller: Caller, dir: &Found, name: &[u8]) -> Result<Entry> {
        let mut pin = None;
        let look = || {
            let flags = HANDLE | rustix::fs::OFlags::CLOEXEC;
            Stat::of(pin.insert(rustix::fs::openat(&dir.fd, name, flags, Mode::empty())?))
        };
        let mut entry = self.enter_with(dir, name, look, true)?;
        if let Some(pin) = pin.filter(|_| entry.attr.kind != fuser::FileType::Directory) {
            self.retries.pin(caller, entry.attr.ino, pin);
            entry.entry_ttl = Duration::ZERO;
        } else {
            self.retries.unpin(caller);
        }
        Ok(self.watch_new_dir(dir, name, entry))
    }

    /// Enters the file that `look` finds. With `doubt`, a file's other name is checked as well.
    pub(super) fn enter_with(
        &self,
        dir: &Found,
        name: &[u8],
        mut look: impl FnMut() -> Result<Stat>,
        doubt: bool,
    ) -> Result<Entry> {
        let first_look = look();
        let mut nodes = self.nodes.lock();
        let child = nodes.child(dir.ino, name);
        match (
            first_look,
            child.and_then(|ino| Some((ino, nodes.get(ino)?))),
        ) {
            (Ok(stat), Some((ino, node)))
                if node.stat.identity == stat.identity
                    && (!doubt || node.is_first_name(dir.ino, name)) =>
            {
                return Ok(self.hand_out(&mut nodes, ino, stat));
            }
            (Ok(stat), None) if nodes.find(&stat.identity).is_none() => {
                let ino = nodes.insert(stat);
                nodes.attach(ino, dir.ino, name);
                return Ok(self.hand_out(&mut nodes, ino, stat));
            }
            (Err(errno), known) if errno != Errno::NOENT || known.is_none() => return Err(errno),
            _ => drop(nodes),
        }
        // The table and the disk disagree. Look again while no rename of ours is half done.
        let _still = self.renaming.write();
        let known = self.nodes.lock().child(dir.ino, name);
        let entry = look()
            .map(|stat| self.enter_changed(dir, name, stat))
            .inspect_err(|_| self.nodes.lock().displace(dir.ino, name));
        // The kernel may keep a name that the table has lost, where its event will not find it.
        if let Some(ino) = known.filter(|ino| Ok(*ino) != entry.as_ref().map(|new| new.attr.ino)) {
            self.announce_gone(ino, dir.path.join(name));
        }
        entry
    }

    /// Enters a file that has replaced another, has moved, or has another name too.
    fn enter_changed(&self, dir: &Found, name: &[u8], stat: Stat) -> Entry {
        let parent = dir.ino;
        let nodes = self.nodes.lock();
        let known_path = nodes.find(&stat.identity).and_then(|ino| nodes.path(ino));
        drop(nodes);
        let has_moved = known_path
            .as_ref()
            .map(|path| !self.leads_to(path, stat.identity));

        let mut nodes = self.nodes.lock();
        let mut left = None;
        let kept = match nodes.find(&stat.identity) {
            // A directory that is in two places at once, by a bind mount, is two nodes.
            Some(ino) if stat.is_dir() && nodes.child(parent, name) != Some(ino) => {
                (has_moved != Some(false) && nodes.follow_move(ino, parent, name)).then_some(ino)
            }
            Some(ino) if !stat.is_dir() && has_moved == Some(true) => {
                nodes.retire(ino);
                left = known_path.map(|path| (ino, path));
                None
            }
            known => known,
        };
        let ino = kept.unwrap_or_else(|| nodes.insert(stat));
        if nodes.child(parent, name) != Some(ino) {
            nodes.displace(parent, name);
            nodes.attach(ino, parent, name);
        }
        let entry = self.hand_out(&mut nodes, ino, stat);
        drop(nodes);
        if let Some((ino, path)) = left {
            self.announce_gone(ino, path);
        }
        // A directory that has moved has lost its watches, and its new place may raise no event.
        if stat.is_dir() && kept.is_some() {
            self.outside.look_again(dir.path.join(name));
        }
        entry
    }

    pub(super) fn hand_out(&self, nodes: &mut Nodes, ino: INodeNo, stat: Stat) -> Entry {
        nodes.hand_out(ino, stat);
        Entry {
            attr: stat.attr(ino),
            attr_ttl: nodes.attr_ttl(ino),
            entry_ttl: match self.retries.is_pinned(ino) {
                true => Duration::ZERO,
                false => nodes.entry_ttl(ino),
            },
        }
    }

    /// Watches a directory as soon as the kernel knows it: an editor may start to listen there
    /// without a word to us.
    fn watch_new_dir(&self, dir: &Found, name: &[u8], mut entry: Entry) -> Entry {
        let ino = entry.attr.ino;
        let is_new = |nodes: &Nodes| nodes.get(ino).is_some_and(|node| !node.watched);
        if entry.attr.kind != fuser::FileType::Directory || !is_new(&self.nodes.lock()) {
            return entry;
        }
        self.watch(ino, &dir.path.join(name));
        // What was read before the watch began may have changed unseen.
        let now = Stat::at(&dir.fd, name);
        let mut nodes = self.nodes.lock();
        if let (Ok(now), Some(node)) = (now, nodes.get_mut(ino))
            && now.identity == node.stat.identity
        {
            node.stat = now;
            (entry.attr, entry.attr_ttl) = (now.attr(ino), nodes.attr_ttl(ino));
        }
        entry
    }
}
