//! Making, removing and renaming directory entries.

use fuser::{FileType, INodeNo};
use rustix::fs::{self, AtFlags, CWD, Mode, RenameFlags};
use rustix::io::{Errno, Result};

use super::core::Core;
use super::creator::Creator;
use super::handles::Resolved;
use super::lookup::EntryReply;
use super::names::Place;
use super::stat::{PATH_ONLY, Stat, backing_kind};
use crate::fs::caller::Caller;
use crate::tree::proc_path;
use crate::{RelPath, workspace};

/// Anything that can be created without being opened.
pub enum New<'a> {
    Dir(Mode),
    Symlink(&'a [u8]),
    Node(FileType, Mode, u32),
}

impl Core {
    pub(super) fn make(
        &self,
        creator: Creator,
        (parent, name): Place,
        new: New,
    ) -> Result<EntryReply> {
        let dir = self.find(creator.caller, parent, PATH_ONLY)?;
        if matches!(new, New::Dir(_)) {
            self.check_new_dir(&dir.path.join(name))?;
        }
        let make = || match new {
            New::Dir(mode) => fs::mkdirat(&dir.fd, name, creator.allowed(mode)),
            New::Symlink(target) => fs::symlinkat(target, &dir.fd, name),
            New::Node(kind, mode, device) => {
                let mode = creator.allowed(mode);
                fs::mknodat(&dir.fd, name, backing_kind(kind), mode, device.into())
            }
        };
        self.change_entry(creator.caller, &dir, name, || creator.act(make))?;
        let entry = self.enter(&dir, name)?;
        self.record_report_as_own(entry.attr.ino);
        Ok(entry)
    }

    pub(super) fn link(
        &self,
        caller: Caller,
        ino: INodeNo,
        (parent, name): Place,
    ) -> Result<EntryReply> {
        let file = self.find_even_unlinked(caller, ino)?;
        let dir = self.find(caller, parent, PATH_ONLY)?;
        let renaming = self.renaming.read();
        let link = || {
            fs::linkat(
                CWD,
                proc_path(&file),
                &dir.fd,
                name,
                AtFlags::SYMLINK_FOLLOW,
            )
        };
        self.change_entry(caller, &dir, name, link)?;
        let stat = Stat::of(&file)?;
        let mut names = self.names.lock();
        names.link(ino, (parent, name));
        let entry = EntryReply::new(&mut names, ino, stat);
        drop((names, renaming));
        self.record_report_as_own(ino);
        Ok(entry)
    }

    /// Unlinks a file or, with `AtFlags::REMOVEDIR`, a directory.
    pub(super) fn remove(
        &self,
        caller: Caller,
        (parent, name): Place,
        flags: AtFlags,
    ) -> Result<()> {
        let dir = self.find(caller, parent, PATH_ONLY)?;
        if flags == AtFlags::REMOVEDIR {
            self.check_not_required(&dir.path.join(name))?;
        }
        let _renaming = self.renaming.read();
        self.change_entry(caller, &dir, name, || fs::unlinkat(&dir.fd, name, flags))?;
        self.names.lock().unlink((parent, name));
        Ok(())
    }

    pub(super) fn rename(
        &self,
        caller: Caller,
        from: Place,
        to: Place,
        flags: RenameFlags,
    ) -> Result<()> {
        let old_dir = self.find(caller, from.0, PATH_ONLY)?;
        let other_dir = (to.0 != from.0).then(|| self.find(caller, to.0, PATH_ONLY));
        let other_dir = other_dir.transpose()?;
        let new_dir = other_dir.as_ref().unwrap_or(&old_dir);
        let ends = [(&old_dir, from.1), (new_dir, to.1)];
        let exchange = flags.contains(RenameFlags::EXCHANGE);
        self.check_move(ends[0], ends[1])?;
        if exchange {
            self.check_move(ends[1], ends[0])?;
        }

        let renaming = self.renaming.read();
        let rename = || fs::renameat_with(&old_dir.fd, from.1, &new_dir.fd, to.1, flags);
        self.change_entry(caller, &old_dir, from.1, || {
            self.change_entry(caller, new_dir, to.1, rename)
        })?;
        self.names.lock().rename(from, to, exchange);
        drop(renaming);
        for (dir, name) in ends {
            let moved = self.names.lock().child(dir.ino, name);
            if let Some(ino) = moved
                && let Ok(stat) = Stat::at(&dir.fd, name)
            {
                self.record_own_change(ino, &stat);
                // It has lost its watches, and the event may have come before the table knew.
                if stat.is_dir() {
                    self.rescan_later(dir.path.join(name));
                }
            }
        }
        Ok(())
    }

    /// Runs `change`, by which `caller` alters what is at `name`.
    pub(super) fn change_entry<T>(
        &self,
        caller: Caller,
        dir: &Resolved,
        name: &[u8],
        change: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let path = dir.path.join(name);
        let result = self.credited(Some(&path), Some(self.writers.describe(caller)), change)?;
        self.names.lock().finish_retry(caller);
        if let Ok(stat) = Stat::of(&dir.fd) {
            self.record_own_change(dir.ino, &stat);
        }
        // The kernel expires them itself, but would still take an older answer that is on its way.
        self.invalidate_attributes(dir.ino);
        Ok(result)
    }

    /// Under `--strict`, the top level has only the contract's directories and dot-directories.
    fn check_new_dir(&self, path: &RelPath) -> Result<()> {
        let name = path.name();
        let strays =
            || path.as_bytes() == name && !name.starts_with(b".") && !workspace::is_section(name);
        refuse_if(self.options.strict && strays())
    }

    /// Under `--strict`, the directories that the contract requires stay.
    fn check_not_required(&self, path: &RelPath) -> Result<()> {
        refuse_if(self.options.strict && workspace::is_required_dir(path))
    }

    fn check_move(&self, from: (&Resolved, &[u8]), to: (&Resolved, &[u8])) -> Result<()> {
        let is_dir = |(dir, name): (&Resolved, &[u8])| {
            Stat::at(&dir.fd, name).is_ok_and(|stat| stat.is_dir())
        };
        if !self.options.strict || !is_dir(from) {
            return Ok(());
        }
        let target = to.0.path.join(to.1);
        self.check_not_required(&from.0.path.join(from.1))?;
        if is_dir(to) {
            self.check_not_required(&target)?;
        }
        self.check_new_dir(&target)
    }
}

fn refuse_if(forbidden: bool) -> Result<()> {
    if forbidden { Err(Errno::PERM) } else { Ok(()) }
}
