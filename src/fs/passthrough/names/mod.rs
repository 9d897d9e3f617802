//! Which real file does each inode of the kernel stand for, and by what name?
//!
//! [`Names`] mirrors the kernel's dentries, and not the disk. A name that went stale in the source
//! stays until a lookup finds that out. So a request that came through a stale dentry always meets
//! the stale name and fails with `ESTALE`. The kernel then looks the path up and repeats the request.
//!
//! Nothing here makes a system call. Callers look at the disk, and say what they saw.

#[cfg(test)]
mod model;
mod moves;
mod nodes;
mod retries;

use std::ops::Deref;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use fuser::INodeNo;
use rustc_hash::FxHashMap;

use self::moves::Move;
use self::nodes::Nodes;
pub use self::nodes::{Node, Place, WATCHED_TTL};
use self::retries::{Pin, Retries};
use super::stat::Stat;
use crate::RelPath;
use crate::fs::caller::Caller;

/// The nodes, the directories that were renamed in the source, and the requests being repeated.
///
/// It dereferences to the nodes for reading. Only its own methods change a name.
pub struct Names {
    nodes: Nodes,
    moves: FxHashMap<INodeNo, Move>,
    retries: Retries,
    clock: fn() -> Instant,
}

/// The outcome of [`Names::enter_changed`].
pub struct Entered {
    pub ino: INodeNo,
    /// Whether it is a directory that had a node already, perhaps under another name.
    pub is_known_dir: bool,
    /// The node that the file had under a name which it has lost.
    pub retired: Option<INodeNo>,
}

impl Deref for Names {
    type Target = Nodes;

    fn deref(&self) -> &Nodes {
        &self.nodes
    }
}

/// What the kernel is given, and gives back.
impl Names {
    pub fn new(root: Stat, clock: fn() -> Instant) -> Self {
        Self {
            nodes: Nodes::new(root),
            moves: FxHashMap::default(),
            retries: Retries::default(),
            clock,
        }
    }

    /// The node, for what it records besides names.
    pub fn get_mut(&mut self, ino: INodeNo) -> Option<&mut Node> {
        self.nodes.get_mut(ino)
    }

    /// The node for the file `stat`, which was seen at `place`, if that contradicts nothing here.
    /// With `only_first_name`, a hard link's other names count as a contradiction.
    pub fn enter(&mut self, place: Place, stat: Stat, only_first_name: bool) -> Option<INodeNo> {
        let Some(ino) = self.child(place.0, place.1) else {
            let is_new = self.find(&stat.identity).is_none();
            let ino = is_new.then(|| self.nodes.insert(stat))?;
            self.nodes.attach(ino, place);
            return Some(ino);
        };
        let node = self.get(ino)?;
        let is_same = node.stat.identity == stat.identity;
        (is_same && (!only_first_name || node.is_first_name(place))).then_some(ino)
    }

    /// The node for a file that has replaced another, has moved, or has another name too.
    /// `has_moved` says whether the path that we have for the file, if any, now leads elsewhere.
    pub fn enter_changed(&mut self, place: Place, stat: Stat, has_moved: Option<bool>) -> Entered {
        let mut retired = None;
        let kept = match self.find(&stat.identity) {
            // A directory that is in two places at once, by a bind mount, is two nodes.
            Some(ino) if stat.is_dir() && self.child(place.0, place.1) != Some(ino) => {
                (has_moved != Some(false) && self.follow_move(ino, place)).then_some(ino)
            }
            Some(ino) if !stat.is_dir() && has_moved == Some(true) => {
                self.nodes.retire(ino);
                retired = Some(ino);
                None
            }
            known => known,
        };
        let ino = kept.unwrap_or_else(|| self.nodes.insert(stat));
        self.link(ino, place);
        Entered {
            ino,
            is_known_dir: stat.is_dir() && kept.is_some(),
            retired,
        }
    }

    /// The node for a file that was created without a name.
    pub fn enter_nameless(&mut self, stat: Stat) -> INodeNo {
        self.nodes.insert(stat)
    }

    /// Adds or renews a node that has a name in the root and yet is not among its children.
    pub fn enter_hidden(&mut self, ino: INodeNo, name: &[u8], stat: Stat) {
        self.nodes.set_hidden(ino, name, stat);
    }

    /// Records that a reply gives the kernel one more reference to the node, with `stat`.
    pub fn add_reference(&mut self, ino: INodeNo, stat: Stat) {
        self.nodes.add_reference(ino, stat);
    }

    pub fn forget(&mut self, ino: INodeNo, references: u64) {
        self.nodes.forget(ino, references);
        if self.get(ino).is_none() {
            self.moves.remove(&ino);
        }
    }

    /// How long the kernel may trust the node's names. A pin is only as fresh as the last lookup,
    /// so a pinned file's name is not cached.
    pub fn entry_ttl(&mut self, ino: INodeNo) -> Duration {
        match self.retries().is_pinned(ino) {
            true => Duration::ZERO,
            false => self.nodes.name_ttl(ino),
        }
    }
}

/// Changes of names.
impl Names {
    /// Gives the node the name at `place`, in place of whichever had it.
    pub fn link(&mut self, ino: INodeNo, place: Place) {
        if self.child(place.0, place.1) != Some(ino) {
            self.drop_stale(place);
            self.nodes.attach(ino, place);
        }
    }

    /// Follows an `unlink` or `rmdir` through the mount.
    pub fn unlink(&mut self, place: Place) {
        self.nodes.unlink(place);
    }

    /// Follows a rename through the mount.
    pub fn rename(&mut self, from: Place, to: Place, exchange: bool) {
        self.nodes.rename(from, to, exchange);
    }

    /// Takes away a name that no longer leads to its node.
    ///
    /// A request may still be on its way through the cached dentry, and must not reach the file
    /// under some new name. So the file will get a new node. A directory keeps its own, since it
    /// may be a working directory.
    pub fn drop_stale(&mut self, place: Place) {
        let Some(ino) = self.child(place.0, place.1) else {
            return;
        };
        match self.get(ino) {
            Some(node) if node.stat.is_dir() => self.begin_move(ino),
            Some(node) if node.is_first_name(place) => self.nodes.retire(ino),
            _ => {}
        }
        self.nodes.detach(place);
    }

    /// Follows a directory that was renamed in the source, unless that would close a loop.
    pub fn follow_move(&mut self, dir: INodeNo, place: Place) -> bool {
        if self.ancestors(place.0).any(|(above, _)| above == dir) {
            return false;
        }
        self.begin_move(dir);
        self.nodes.detach_all(dir);
        self.link(dir, place);
        true
    }

    fn begin_move(&mut self, dir: INodeNo) {
        let (path, now) = (self.path(dir), (self.clock)());
        self.moves.entry(dir).or_default().leave(path, now);
    }

    /// Each path by which a request for `place` may have come just now.
    pub fn recent_paths(&self, (dir, name): Place) -> Vec<RelPath> {
        let (mut paths, mut below) = (Vec::new(), name.to_vec());
        for (ino, node) in self.ancestors(dir) {
            if let Some(moved) = self.moves.get(&ino) {
                let former = moved.former_paths((self.clock)());
                paths.extend(former.map(|path| path.join(&below)));
            }
            if let Some(name) = node.name() {
                below = [name, &below].join(&b'/');
            }
        }
        paths.extend(self.path(dir).map(|path| path.join(name)));
        paths
    }

    /// Whether the directory was renamed in the source a moment ago.
    pub fn has_just_moved(&self, dir: INodeNo) -> bool {
        let moved = self.moves.get(&dir);
        moved.is_some_and(|moved| moved.is_recent((self.clock)()))
    }

    /// Records that the kernel is known to have dropped the directory's old name.
    pub fn confirm_move(&mut self, dir: INodeNo) {
        if let Some(moved) = self.moves.get_mut(&dir) {
            moved.is_confirmed = true;
        }
    }
}

/// Requests that have to be repeated.
impl Names {
    /// Whether the caller may have reached the node by the old name of a directory on the way.
    pub fn may_have_come_by_old_name(&self, caller: Caller, ino: INodeNo) -> bool {
        let misleads = |moved: &Move| moved.may_mislead(caller, (self.clock)());
        !self.moves.is_empty()
            && self
                .ancestors(ino)
                .any(|(dir, _)| self.moves.get(&dir).is_some_and(misleads))
    }

    /// Records that the caller gets `ESTALE` for the node, and so will walk its path again.
    /// `open_file` serves the second try if no lookup comes before it.
    pub fn begin_retry(&mut self, caller: Caller, ino: INodeNo, open_file: Option<Arc<OwnedFd>>) {
        let now = (self.clock)();
        let mut unconfirmed = Vec::new();
        for (dir, _) in self.nodes.ancestors(ino) {
            if let Some(moved) = self.moves.get_mut(&dir)
                && moved.inform(caller, now)
                && !moved.is_confirmed
            {
                unconfirmed.push(dir);
            }
        }
        let pin = open_file.map(|file| Pin::of_handle(ino, file));
        self.retries().begin(caller, now, pin, unconfirmed);
    }

    pub fn is_retrying(&mut self, caller: Caller) -> bool {
        self.retries().includes(caller)
    }

    /// Records what a retrying caller has looked up: a file, which is held for it, or a directory.
    pub fn pin(&mut self, caller: Caller, file: Option<(INodeNo, OwnedFd)>) {
        let pin = file.map(|(ino, file)| Pin::of_lookup(ino, file.into()));
        self.retries().pin(caller, pin);
    }

    /// The node's file, if it is held for the caller's second try.
    pub fn pinned(&mut self, caller: Caller, ino: INodeNo) -> Option<Arc<OwnedFd>> {
        self.retries().pinned(caller, ino)
    }

    pub fn finish_retry(&mut self, caller: Caller) {
        self.retries().finish(caller);
    }

    /// Records that a lookup has found the node. Returns false if it must fail all the same.
    ///
    /// Before Linux 6.14, `fuse_dentry_revalidate` sends the name that a dentry has by the time we
    /// read the request. A caller that is checking a directory's old name, while another's lookup
    /// moves the dentry, thus asks for the new one, and would go on in the wrong directory.
    /// After an error the kernel drops the dentry, and asks for the name that the caller gave.
    pub fn accept_lookup(&mut self, caller: Caller, ino: INodeNo) -> bool {
        let Some(moved) = self.moves.get_mut(&ino) else {
            return true;
        };
        let is_first = moved.look_up(caller, (self.clock)());
        !self.retries().take_unconfirmed(caller, ino) || is_first
    }

    /// Closes the pins of second tries that never came.
    pub fn expire_retries(&mut self) {
        self.retries.expire(self.clock);
    }

    fn retries(&mut self) -> &mut Retries {
        self.expire_retries();
        &mut self.retries
    }
}
