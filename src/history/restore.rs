//! Puts kept versions back, each atomically, and replaces nothing that is not kept.

use std::cell::Cell;
use std::ffi::OsStr;
use std::fs::{File, Permissions};
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, fchown};
use std::time::{Duration, UNIX_EPOCH};

use bstr::ByteSlice;
use rustix::buffer::spare_capacity;
use rustix::fs::{AtFlags, Mode, OFlags, XattrFlags};
use rustix::io::Errno;

use super::capture::{self, Capture, Job};
use super::database::{self, Settings};
use super::{Journal, Step, Version};
use crate::tree::{DirTree, Kind, Meta, Tree, proc_path};
use crate::{Error, Hasher, RelPath, Result};

/// The kernel's limit on the value of an extended attribute, and on a file's list of them.
const MAX_XATTR: usize = 64 << 10;

/// Carries out the steps of an undo in one directory. No path leads through a symlink.
pub struct Restorer<'a> {
    journal: &'a Journal,
    tree: &'a DirTree,
}

impl<'a> Restorer<'a> {
    /// Syncs the journal first, so that not even a power cut loses what will be replaced.
    pub fn new(journal: &'a Journal, tree: &'a DirTree) -> Result<Self> {
        journal.change(|_| Ok(()))?;
        Ok(Self { journal, tree })
    }

    /// Puts one file back, or leaves it as it is and says why.
    pub fn apply(&self, step: &Step) -> Result<()> {
        step.check()?;
        let path = &step.difference.path;
        let dir = path.parent().unwrap_or_default();
        let now = step.difference.now.as_ref();
        if self.journal.can_still_keep(now)? {
            self.keep(path)?;
        }
        let present = self.check_present(path, now)?;
        match (&step.difference.then, present) {
            (Some(version), present) => self.write(&dir, path, version, present.as_ref()),
            (None, Some(present)) => {
                let handle = self.open_dir(&dir)?;
                self.check_unchanged(path, &present)?;
                rustix::fs::unlinkat(handle, path.name(), AtFlags::empty())?;
                self.remove_new_directories(step);
                Ok(())
            }
            (None, None) => Ok(()),
        }
    }

    /// Tries to keep what the file at `path` holds now.
    fn keep(&self, path: &RelPath) -> Result<()> {
        let job = Job {
            path: path.clone(),
            size: 0,
            previous: None,
        };
        let keep = |db: &rusqlite::Connection| {
            let capture = Capture {
                tree: self.tree,
                db,
                database: self.journal.path(),
                // Past this it could be dropped at once.
                ceiling: Settings::read(db)?.limits.total_bytes,
                always_keeps: true,
                space_wanted: &Cell::default(),
            };
            capture.run(&[job]).map(drop)
        };
        self.journal.change(|db| database::write(db, keep))
    }

    /// Describes the file at `path`, which must hold `expected`, and that must be kept.
    fn check_present(&self, path: &RelPath, expected: Option<&Version>) -> Result<Option<Meta>> {
        match self.tree.stat(path).map(|meta| meta.kind) {
            Ok(Kind::File) => {}
            Ok(Kind::Dir) => return Ok(None),
            Ok(_) => return Err(Error::other("a symlink or special file is in its place")),
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            Err(error) if crate::index::is_gone(&error) => {
                return Err(Error::other(
                    "a symlink or file is in the place of its directory",
                ));
            }
            Err(error) => return Err(error.into()),
        }
        let (mut file, meta) = capture::open(self.tree, path)?;
        let mut hasher = Hasher::default();
        io::copy(&mut file, &mut hasher)?;
        let digest = hasher.finish();
        let held = expected.filter(|version| version.digest == Some(digest));
        match self.journal.why_missing(held.ok_or_else(not_kept)?)? {
            Some(why) => Err(Error::other(format!("its later content is {why}"))),
            None => Ok(Some(meta)),
        }
    }

    fn check_unchanged(&self, path: &RelPath, was: &Meta) -> Result<()> {
        let state = |meta: &Meta| (meta.ino, meta.size, meta.mtime_ns, meta.ctime_ns);
        match state(&self.tree.stat(path)?) == state(was) {
            true => Ok(()),
            false => Err(not_kept()),
        }
    }

    fn write(
        &self,
        dir: &RelPath,
        path: &RelPath,
        version: &Version,
        present: Option<&Meta>,
    ) -> Result<()> {
        let content = self.journal.content(version)?;
        let content =
            content.map_err(|why| Error::other(format!("its earlier content is {why}")))?;
        let handle = self.make_dir(dir)?;
        // The index and the history skip such a name, as they do an editor's backup.
        let mut draft = tempfile::Builder::new()
            .prefix(".workfs-")
            .suffix("~")
            .tempfile_in(proc_path(&handle))
            .map_err(|error| io::Error::from(error.kind()))?;
        draft.write_all(&content)?;
        if let Some(present) = present {
            // Only root can give a file away, and only root needs to.
            let _ = fchown(draft.as_file(), Some(present.uid), Some(present.gid));
            copy_attributes(&capture::open(self.tree, path)?.0, draft.as_file())?;
        }
        // Permissions are not versions, so a file that was made private stays so.
        let mode = match present {
            Some(present) if !version.differs_in_mode(Some(present.mode)) => present.mode,
            Some(present) => present.mode & 0o666 | version.permissions() & 0o111,
            None => version.permissions(),
        };
        draft
            .as_file()
            .set_permissions(Permissions::from_mode(mode & 0o777))?;
        draft.as_file().sync_data()?;

        let target = proc_path(&handle).join(OsStr::from_bytes(path.name()));
        let placed = match present {
            Some(present) => {
                self.check_unchanged(path, present)?;
                draft.persist(target)
            }
            None => {
                self.remove_empty_tree(path)?;
                draft.persist_noclobber(target)
            }
        };
        Ok(placed.map(drop).map_err(|failure| failure.error)?)
    }

    fn open_dir(&self, dir: &RelPath) -> rustix::io::Result<OwnedFd> {
        let flags = OFlags::PATH | OFlags::DIRECTORY;
        self.tree.open_beneath(dir, flags, Mode::empty())
    }

    fn make_dir(&self, dir: &RelPath) -> rustix::io::Result<OwnedFd> {
        let (mut path, mut handle) = (RelPath::root(), self.open_dir(&RelPath::root())?);
        for name in dir.names() {
            path = path.join(name);
            handle = match self.open_dir(&path) {
                Err(Errno::NOENT) => rustix::fs::mkdirat(handle, name, Mode::from_raw_mode(0o777))
                    .and_then(|()| self.open_dir(&path)),
                opened => opened,
            }?;
        }
        Ok(handle)
    }

    fn remove_dir(&self, dir: &RelPath) -> rustix::io::Result<()> {
        let parent = self.open_dir(&dir.parent().ok_or(Errno::BUSY)?)?;
        rustix::fs::unlinkat(parent, dir.name(), AtFlags::REMOVEDIR)
    }

    /// Removes a directory that holds only directories, if one is at `path`.
    fn remove_empty_tree(&self, path: &RelPath) -> Result<()> {
        let Ok(entries) = self.tree.list(path) else {
            return Ok(());
        };
        for entry in entries {
            if entry.meta.kind != Kind::Dir {
                return Err(Error::other(
                    "a directory that is not empty is in its place",
                ));
            }
            self.remove_empty_tree(&path.join(entry.name))?;
        }
        Ok(self.remove_dir(path)?)
    }

    /// Removes the directories above the file of `step`, for as long as they are empty and were
    /// made since its moment, or moved there with the file.
    fn remove_new_directories(&self, step: &Step) {
        let since = UNIX_EPOCH + Duration::from_nanos(step.since_ns.unsigned_abs());
        let is_new = |dir: &RelPath| {
            let birth = self
                .open_dir(dir)
                .map(|handle| File::from(handle).metadata()?.created());
            matches!(birth, Ok(Ok(birth)) if birth > since)
        };
        let (mut path, mut old) = (step.difference.path.clone(), step.moved_from.clone());
        while let Some(dir) = path.parent() {
            // Below a directory that moved, the names are the same, and its old place is gone.
            old = old
                .filter(|old| old.name() == path.name())
                .and_then(|old| old.parent());
            let has_moved = old.as_ref().is_some_and(|old| self.open_dir(old).is_err());
            if !(has_moved || is_new(&dir)) || self.remove_dir(&dir).is_err() {
                break;
            }
            path = dir;
        }
    }
}

/// Gives `to` the ACL and the user's extended attributes of `from`.
fn copy_attributes(from: &File, to: &File) -> rustix::io::Result<()> {
    let mut names = Vec::with_capacity(MAX_XATTR);
    match rustix::fs::flistxattr(from, spare_capacity(&mut names)) {
        Ok(_) | Err(Errno::OPNOTSUPP) => {}
        Err(errno) => return Err(errno),
    }
    let is_wanted =
        |name: &&[u8]| name.starts_with(b"user.") || *name == b"system.posix_acl_access";
    for name in names.split_str("\0").filter(is_wanted) {
        let mut value = Vec::with_capacity(MAX_XATTR);
        rustix::fs::fgetxattr(from, name, spare_capacity(&mut value))?;
        rustix::fs::fsetxattr(to, name, &value, XattrFlags::empty())?;
    }
    Ok(())
}

fn not_kept() -> Error {
    Error::other("what it holds now is not kept: it has just changed, or it is skipped")
}
