//! From a node to the real file, by a path that follows no symlink and ends at the right inode.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;

use fuser::INodeNo;
use rustix::fs::{Mode, OFlags};
use rustix::io::{Errno, Result};

use super::core::Core;
use super::handles::Resolved;
use super::stat::{PATH_ONLY, Stat};
use crate::RelPath;
use crate::fs::caller::Caller;
use crate::tree::reopen;

impl Core {
    /// Opens the file that the caller's path names now.
    pub(super) fn find(&self, caller: Caller, ino: INodeNo, flags: OFlags) -> Result<Resolved> {
        match self.open_node(caller, ino, flags) {
            Err(Errno::STALE) => {
                let pinned = self.names.lock().pinned(caller, ino);
                // The notifier asks about names, and a pin from its last request would hide a lost one.
                if let Some(file) = pinned.filter(|_| !self.is_notifier(caller)) {
                    return Resolved::without_name(ino, &*file, flags);
                }
                let open_file = self.any_handle(ino);
                self.names.lock().begin_retry(caller, ino, open_file);
                Err(Errno::STALE)
            }
            Ok(_) if self.names.lock().may_have_come_by_old_name(caller, ino) => {
                Err(self.request_retry(caller, ino))
            }
            found => found,
        }
    }

    /// Opens the node's file where it is now, which need not be where the caller looked.
    pub(super) fn open_node(
        &self,
        caller: Caller,
        ino: INodeNo,
        flags: OFlags,
    ) -> Result<Resolved> {
        match self.open_by_name(ino, flags) {
            Err(Errno::STALE) => {
                // A rename, ours or not, may have reached the disk and not yet the table.
                if !self.is_notifier(caller) {
                    self.catch_up();
                }
                let _no_renames = self.renaming.write();
                self.open_by_name(ino, flags)
            }
            found => found,
        }
    }

    /// The file for a request that may have come through a descriptor, which the kernel does not
    /// repeat, and which must work after the file has lost its name.
    pub(super) fn find_even_unlinked(&self, caller: Caller, ino: INodeNo) -> Result<Arc<OwnedFd>> {
        match self.any_handle(ino) {
            Some(fd) if !self.is_notifier(caller) => Ok(fd),
            _ => Ok(Arc::new(self.find(caller, ino, PATH_ONLY)?.fd)),
        }
    }

    /// Gives the error that makes the kernel look the path up afresh and repeat the request.
    pub(super) fn request_retry(&self, caller: Caller, ino: INodeNo) -> Errno {
        self.names.lock().begin_retry(caller, ino, None);
        Errno::STALE
    }

    fn open_by_name(&self, ino: INodeNo, flags: OFlags) -> Result<Resolved> {
        let names = self.names.lock();
        let identity = names.get(ino).ok_or(Errno::STALE)?.stat.identity;
        let path = names.path(ino).ok_or(Errno::STALE)?;
        drop(names);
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
        Ok(Resolved {
            ino,
            fd,
            stat,
            path,
        })
    }
}

impl Resolved {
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
