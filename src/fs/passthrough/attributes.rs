//! Modes, owners, sizes, times and extended attributes.

use std::os::fd::{AsFd, OwnedFd};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use bstr::ByteSlice;
use fuser::{FileAttr, FileHandle, INodeNo, SetAttr, TimeOrNow};
use rustix::fs::{
    self, Access, AtFlags, CWD, Gid, Mode, OFlags, Timespec, Timestamps, Uid, XattrFlags,
};
use rustix::io::{Errno, Result};

use super::core::Core;
use super::notifier::is_touch;
use super::stat::{PATH_ONLY, Stat};
use crate::fs::caller::Caller;
use crate::tree::{proc_path, reopen};

/// No value of an extended attribute, and no list of their names, is longer.
const XATTR_MAX: usize = 64 * 1024;

/// Attributes, and how long the kernel may trust them.
pub type AttrReply = (FileAttr, Duration);

impl Core {
    pub(super) fn getattr(&self, caller: Caller, ino: INodeNo) -> Result<AttrReply> {
        let stat = match self.any_handle(ino) {
            Some(fd) if !self.is_notifier(caller) => Stat::of(fd)?,
            _ => match self
                .stat_if_removed(ino)
                .or_else(|| self.stat_if_listed(ino))
            {
                Some(last) if !self.is_notifier(caller) => last,
                _ => self.find(caller, ino, PATH_ONLY)?.stat,
            },
        };
        if self.is_notifier(caller) {
            // It has looked the name up before it asks.
            self.names.lock().confirm_move(ino);
        }
        Ok(self.report(ino, stat))
    }

    /// The last state of what was removed through the mount while it is a working directory, or is
    /// held by `O_PATH`.
    pub(super) fn stat_if_removed(&self, ino: INodeNo) -> Option<Stat> {
        let names = self.names.lock();
        let node = names.get(ino)?;
        node.removed.then_some(node.stat)
    }

    /// The directory's state, if anyone has it open. The kernel does not repeat an `fstat`.
    fn stat_if_listed(&self, ino: INodeNo) -> Option<Stat> {
        let fh = *self.names.lock().get(ino)?.listers.last()?;
        let listing = self.listings.get(fh).ok()?;
        Stat::of(&listing.dir.as_ref()?.fd).ok()
    }

    fn report(&self, ino: INodeNo, stat: Stat) -> AttrReply {
        let mut names = self.names.lock();
        if let Some(node) = names.get_mut(ino) {
            node.stat = stat;
        }
        (stat.attr(ino), names.attr_ttl(ino))
    }

    pub(super) fn setattr(
        &self,
        caller: Caller,
        ino: INodeNo,
        fh: Option<FileHandle>,
        changes: SetAttr,
        drop_set_id: bool,
    ) -> Result<AttrReply> {
        if is_touch(&changes) {
            return self.answer_touch(caller, ino);
        }
        let handle = fh.and_then(|fh| self.files.get(fh).ok());
        let file = match &handle {
            Some(handle) => handle.fd.clone(),
            // `ftruncate` has a handle, so this came by a path, which must not be stale.
            None if changes.size.is_some() => self.find(caller, ino, PATH_ONLY)?.fd.into(),
            None => self.find_even_unlinked(caller, ino)?,
        };
        if changes == SetAttr::default() {
            // This is how the kernel asks for setuid bits and capabilities to go before a write.
            // If we may not, neither could our write keep them.
            let _ = fs::chownat(&file, c"", None, None, AtFlags::EMPTY_PATH);
        }
        if changes.uid.is_some() || changes.gid.is_some() {
            let (uid, gid) = (
                changes.uid.map(Uid::from_raw),
                changes.gid.map(Gid::from_raw),
            );
            fs::chownat(&file, c"", uid, gid, AtFlags::EMPTY_PATH)?;
        }
        if let Some(mode) = changes.mode {
            let chmod = || fs::chmod(proc_path(&file), Mode::from_raw_mode(mode.bits().into()));
            self.credited_if_file(caller, ino, chmod)?;
        }
        if let Some(size) = changes.size {
            let is_writable = handle.is_some_and(|handle| handle.is_writable());
            self.truncate(caller, ino, (&file, is_writable), size, drop_set_id)?;
        }
        if changes.atime.is_some() || changes.mtime.is_some() {
            let (last_access, last_modification) =
                (timespec(changes.atime), timespec(changes.mtime));
            let times = Timestamps {
                last_access,
                last_modification,
            };
            let touch = || fs::utimensat(&file, c"", &times, AtFlags::EMPTY_PATH);
            self.credited_if_file(caller, ino, touch)?;
        }
        let stat = Stat::of(&file)?;
        self.record_own_change(ino, &stat);
        Ok(self.report(ino, stat))
    }

    pub(super) fn truncate(
        &self,
        caller: Caller,
        ino: INodeNo,
        (file, is_writable): (&OwnedFd, bool),
        size: u64,
        drop_set_id: bool,
    ) -> Result<()> {
        let inode = self.open_inode(ino);
        let truncate = || {
            let mut truncated_by = inode.as_ref().map(|inode| inode.truncated_by.lock());
            if let Some(thread) = &mut truncated_by {
                **thread = Some(caller.tid);
            }
            match is_writable {
                true => fs::ftruncate(file, size),
                false => fs::ftruncate(reopen(file, OFlags::WRONLY)?, size),
            }
        };
        let path = self.names.lock().path(ino);
        self.credited(path.as_ref(), Some(self.writers.describe(caller)), truncate)?;
        if drop_set_id && self.options.allow_other {
            drop_set_id_bits(file)?;
        }
        Ok(())
    }

    /// Changes nothing. The kernel would take a new mtime here for its own doing and keep the
    /// file's pages, so it gets the old one, and has to ask again.
    fn answer_touch(&self, caller: Caller, ino: INodeNo) -> Result<AttrReply> {
        if let Some(notifier) = self.change_notifier().filter(|it| it.is_caller(caller)) {
            notifier.begin_answer();
        }
        let last = self.names.lock().get(ino).ok_or(Errno::NOENT)?.stat;
        let now = match self.any_handle(ino) {
            Some(file) => Stat::of(file),
            None => self.find(caller, ino, PATH_ONLY).map(|file| file.stat),
        };
        let size = now.map_or(last.size, |now| now.size);
        Ok((last.with_size(size).attr(ino), Duration::ZERO))
    }

    pub(super) fn readlink(&self, caller: Caller, ino: INodeNo) -> Result<Vec<u8>> {
        let link = self.find(caller, ino, PATH_ONLY)?;
        Ok(fs::readlinkat(link.fd, c"", Vec::new())?.into_bytes())
    }

    pub(super) fn access(&self, caller: Caller, ino: INodeNo, mask: i32) -> Result<()> {
        let file = self.find_even_unlinked(caller, ino)?;
        let mask = Access::from_bits_truncate(mask as u32);
        fs::accessat(CWD, proc_path(&file), mask, AtFlags::empty())
    }

    pub(super) fn statfs(&self, caller: Caller, ino: INodeNo) -> Result<fs::StatVfs> {
        match self.find_even_unlinked(caller, ino) {
            Ok(file) => fs::fstatvfs(file),
            Err(_) => fs::fstatvfs(self.tree.root()),
        }
    }

    pub(super) fn syncfs(&self) -> Result<()> {
        fs::syncfs(self.tree.open_beneath(
            &crate::RelPath::root(),
            OFlags::DIRECTORY,
            Mode::empty(),
        )?)
    }

    pub(super) fn getxattr(&self, caller: Caller, ino: INodeNo, name: &[u8]) -> Result<Vec<u8>> {
        if name == b"security.capability" {
            self.note_writer(caller, ino);
        }
        let file = self.find_even_unlinked(caller, ino)?;
        let mut value = Vec::with_capacity(XATTR_MAX);
        fs::getxattr(
            proc_path(&file),
            name,
            rustix::buffer::spare_capacity(&mut value),
        )?;
        Ok(value)
    }

    /// The kernel asks for a file's capabilities in the name of whoever is about to write. With
    /// kernel passthrough nothing else tells `cat` from the shell that opened its output.
    fn note_writer(&self, caller: Caller, ino: INodeNo) {
        let Some(inode) = self.open_inode(ino) else {
            return;
        };
        let mut state = inode.state.lock();
        if let Some((writer, _)) = &mut state.writer {
            *writer = self.writers.describe(caller);
            self.report_open_writer(&state);
        }
    }

    pub(super) fn listxattr(&self, caller: Caller, ino: INodeNo) -> Result<Vec<u8>> {
        let file = self.find_even_unlinked(caller, ino)?;
        let mut names = Vec::with_capacity(XATTR_MAX);
        fs::listxattr(proc_path(&file), rustix::buffer::spare_capacity(&mut names))?;
        let is_shown = |name: &&[u8]| caller.uid == 0 || !name.starts_with_str("trusted.");
        let shown = names.split_inclusive(|&byte| byte == 0).filter(is_shown);
        Ok(shown.flatten().copied().collect())
    }

    pub(super) fn setxattr(
        &self,
        caller: Caller,
        ino: INodeNo,
        (name, value): (&[u8], &[u8]),
        flags: i32,
        drop_setgid: bool,
    ) -> Result<()> {
        self.change_xattr(caller, ino, |file| {
            let flags = XattrFlags::from_bits_retain(flags as u32);
            let set = || fs::setxattr(proc_path(file), name, value, flags);
            match name {
                // This is how `cp -p` sets the mode.
                b"system.posix_acl_access" => self.credited_if_file(caller, ino, set)?,
                _ => set()?,
            }
            if drop_setgid {
                drop_mode_bits(file, |_| Mode::SGID)?;
            }
            Ok(())
        })
    }

    pub(super) fn removexattr(&self, caller: Caller, ino: INodeNo, name: &[u8]) -> Result<()> {
        self.change_xattr(caller, ino, |file| fs::removexattr(proc_path(file), name))
    }

    fn change_xattr(
        &self,
        caller: Caller,
        ino: INodeNo,
        change: impl FnOnce(&OwnedFd) -> Result<()>,
    ) -> Result<()> {
        let file = self.find_even_unlinked(caller, ino)?;
        change(&file)?;
        self.record_own_change(ino, &Stat::of(&file)?);
        // An ACL changes the mode.
        self.invalidate_attributes(ino);
        Ok(())
    }
}

/// Does what a write by an ordinary user does, and one by a daemon that is root does not.
pub fn drop_set_id_bits(file: &OwnedFd) -> Result<()> {
    let dropped = drop_mode_bits(file, |mode| match mode.contains(Mode::XGRP) {
        true => Mode::SUID | Mode::SGID,
        false => Mode::SUID,
    });
    // A daemon that may not change the mode is an ordinary user itself.
    dropped.or_else(|errno| {
        if errno == Errno::PERM {
            Ok(())
        } else {
            Err(errno)
        }
    })
}

fn drop_mode_bits(file: impl AsFd, bits: impl FnOnce(Mode) -> Mode) -> Result<()> {
    let mode = Mode::from_raw_mode(Stat::of(&file)?.mode.into());
    match mode - bits(mode) {
        same if same == mode => Ok(()),
        fewer => fs::chmod(proc_path(&file), fewer),
    }
}

fn timespec(time: Option<TimeOrNow>) -> Timespec {
    let special = |tv_nsec| Timespec { tv_sec: 0, tv_nsec };
    match time {
        None => special(fs::UTIME_OMIT),
        Some(TimeOrNow::Now) => special(fs::UTIME_NOW),
        Some(TimeOrNow::SpecificTime(time)) => since_epoch(time),
    }
}

fn since_epoch(time: SystemTime) -> Timespec {
    let nanos = match time.duration_since(UNIX_EPOCH) {
        Ok(after) => after.as_nanos() as i128,
        Err(before) => -(before.duration().as_nanos() as i128),
    };
    Timespec {
        tv_sec: nanos.div_euclid(1_000_000_000) as i64,
        tv_nsec: nanos.rem_euclid(1_000_000_000) as _,
    }
}
