//! From a node to the real file, by a path that follows no symlink and ends at the right inode.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;

use fuser::INodeNo;
use rustix::fs::{Mode, OFlags};
use rustix::io::{Errno, Result};

use super::Core;
use super::caller::Caller;
use super::stat::{Identity, Stat};
use crate::RelPath;
use crate::tree::reopen;

pub const HANDLE: OFlags = OFlags::PATH.union(OFlags::NOFOLLOW);

/// A node's file, open and checked.
pub struct Found {
    pub ino: INodeNo,
    pub fd: OwnedFd,
    pub stat: Stat,
    /// Empty for the root, and for a file that was found without its name.
    pub path: RelPath,
}

impl Core {
    /// Opens the file that the caller's path names now.
    pub(super) fn find(&self, caller: Caller, ino: INodeNo, flags: OFlags) -> Result<Found> {
        match self.open_node(caller, ino, flags) {
            Err(Errno::STALE) => match self.retries.get(caller).and_then(|retry| retry.pinned) {
                // The herald asks about names, and a pin from its last question would hide a lost one.
                Some((pinned, fd)) if pinned == ino && !self.outside.is_herald(caller) => {
                    Found::without_name(ino, &*fd, flags)
                }
                // If no lookup comes between, the path was /proc/PID/fd/N, and means this very file.
                _ => Err(self.ask_again_with(caller, ino, self.any_handle(ino))),
            },
            Ok(_) if self.may_have_come_by_old_name(caller, ino) => {
                Err(self.ask_again(caller, ino))
            }
            found => found,
        }
    }

    /// Opens the node's file where it is now, which need not be where the caller looked.
    pub(super) fn open_node(&self, caller: Caller, ino: INodeNo, flags: OFlags) -> Result<Found> {
        match self.open_by_name(ino, flags) {
            Err(Errno::STALE) => {
                // A rename, ours or not, may have reached the disk and not yet the table.
                if !self.outside.is_herald(caller) {
                    self.catch_up();
                }
                let _still = self.renaming.write();
                self.open_by_name(ino, flags)
            }
            found => found,
        }
    }

    /// Whether a directory on the way has just been renamed behind the mount.
    pub(super) fn may_have_come_by_old_name(&self, caller: Caller, ino: INodeNo) -> bool {
        let nodes = self.nodes.lock();
        let mut moves = nodes
            .ancestors(ino)
            .filter_map(|(_, node)| node.moves.as_ref());
        moves.any(|moves| moves.may_mislead(caller))
    }

    /// The file for a request that may have come through a descriptor, which the kernel does not
    /// repeat, and which must work after the file has lost its name.
    pub(super) fn find_even_unlinked(&self, caller: Caller, ino: INodeNo) -> Result<Arc<OwnedFd>> {
        match self.any_handle(ino) {
            Some(fd) if !self.outside.is_herald(caller) => Ok(fd),
            _ => Ok(Arc::new(self.find(caller, ino, HANDLE)?.fd)),
        }
    }

    /// Gives the error that makes the kernel look the path up afresh and repeat the request.
    pub(super) fn ask_again(&self, caller: Caller, ino: INodeNo) -> Errno {
        self.ask_again_with(caller, ino, None)
    }

    fn ask_again_with(&self, caller: Caller, ino: INodeNo, held: Option<Arc<OwnedFd>>) -> Errno {
        let mut nodes = self.nodes.lock();
        let on_the_way: Vec<_> = nodes.ancestors(ino).map(|(dir, _)| dir).collect();
        for dir in on_the_way {
            if let Some(moves) = nodes.moves_of(dir) {
                moves.inform(caller);
            }
        }
        drop(nodes);
        self.retries.begin(caller, held.map(|file| (ino, file)));
        Errno::STALE
    }

    fn open_by_name(&self, ino: INodeNo, flags: OFlags) -> Result<Found> {
        let nodes = self.nodes.lock();
        let identity = nodes.get(ino).ok_or(Errno::STALE)?.stat.identity;
        let path = nodes.path(ino).ok_or(Errno::STALE)?;
        drop(nodes);
        let fd = match self.tree.open_beneath(&path, flags, Mode::empty()) {
            Ok(fd) => fd,
            Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP | Errno::ISDIR) => {
                return Err(Errno::STALE);
            }
            // The refusal may concern another file that has taken the name.
            Err(_)
                if self
                    .stat_path(&path)
                    .is_ok_and(|now| now.identity != identity) =>
            {
                return Err(Errno::STALE);
            }
            Err(errno) => return Err(errno),
        };
        let stat = Stat::of(&fd)?;
        if stat.identity != identity {
            return Err(Errno::STALE);
        }
        Ok(Found {
            ino,
            fd,
            stat,
            path,
        })
    }

    pub(super) fn stat_path(&self, path: &RelPath) -> Result<Stat> {
        Stat::of(self.tree.open_beneath(path, HANDLE, Mode::empty())?)
    }

    /// Whether `path` leads to the file `identity`.
    pub(super) fn leads_to(&self, path: &RelPath, identity: Identity) -> bool {
        self.stat_path(path)
            .is_ok_and(|now| now.identity == identity)
    }
}

impl Found {
    fn without_name(ino: INodeNo, file: impl AsFd, flags: OFlags) -> Result<Self> {
        let fd = reopen(file, flags)?;
        let (stat, path) = (Stat::of(&fd)?, RelPath::root());
        Ok(Self {
            ino,
            fd,
            stat,
            path,
        })
    }
}
