//! A file or directory that is built beside its target and takes that name only once it is whole.
//!
//! It has a fixed hidden name and is locked while in use. So the next run can tell what a killed
//! one left from what a running one is writing, and clear it.

use std::ffi::OsStr;
use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::fs::{Mode, OFlags};

use crate::archive::format::listing::shown_name;
use crate::tick::ticking;
use crate::tree::{DirTree, Kind, Tree};
use crate::{Context, Error, ErrorKind, RelPath, Result};

const SUFFIX: &str = ".workfs-partial";

pub struct Staging {
    path: PathBuf,
    target: PathBuf,
    pub handle: File,
    inode: (u64, u64),
    kind: Kind,
}

impl Staging {
    /// An empty file with mode 0600. Nothing may be at `target`.
    pub fn file(target: &Path) -> Result<Self> {
        if target.symlink_metadata().is_ok() {
            return Err(exists(target));
        }
        Self::create(target, Kind::File)
    }

    /// An empty directory with mode 0700. At most an empty directory may be at `target`.
    pub fn dir(target: &Path) -> Result<Self> {
        let target: PathBuf = target.components().collect();
        if let Ok(there) = target.symlink_metadata() {
            // Replacing the current directory would leave the user's shell in a deleted one.
            let is_current = fs::metadata(".").is_ok_and(|here| inode(&here) == inode(&there));
            if !there.is_dir() || is_current || target.read_dir()?.next().is_some() {
                return Err(exists(&target));
            }
        }
        Self::create(&target, Kind::Dir)
    }

    fn create(target: &Path, kind: Kind) -> Result<Self> {
        let path = partial_path(target);
        clear(&path).with_context(|| path.display())?;
        let handle = create_private(&path, kind);
        let handle = handle.with_context(|| parent_of(target).display())?;
        lock(&handle, &path)?;
        let staging = Self {
            path,
            target: target.to_owned(),
            inode: inode(&handle.metadata()?),
            handle,
            kind,
        };
        if kind == Kind::Dir {
            // What is made inside would inherit these, and an archive cannot hold them.
            for acl in ["system.posix_acl_default", "system.posix_acl_access"] {
                let _ = rustix::fs::fremovexattr(&staging.handle, acl);
            }
        }
        let mode = if kind == Kind::Dir { 0o700 } else { 0o600 };
        staging
            .handle
            .set_permissions(fs::Permissions::from_mode(mode))?;
        Ok(staging)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// A file with no name on the same filesystem.
    pub fn scratch_file(&self) -> Result<File> {
        Ok(tempfile::tempfile_in(parent_of(&self.target))?)
    }

    /// Waits until all that was written is on the disk.
    pub fn flush(&self) -> Result<()> {
        match self.kind {
            // One call for the whole filesystem is far quicker than one for each file.
            Kind::Dir => Ok(rustix::fs::syncfs(&self.handle)?),
            _ => Ok(self.handle.sync_all()?),
        }
    }

    /// Keeps the disk writing while `work` runs, so that little is left for the last flush.
    pub fn flushing_during<T>(&self, work: impl FnOnce() -> T) -> T {
        // The last flush, on a descriptor of its own, reports any failure again.
        let handle = File::open(&self.path);
        let flush = || _ = handle.as_ref().map(rustix::fs::syncfs);
        ticking(Duration::from_millis(50), flush, work)
    }

    /// Gives it the target's name, unless something has taken that meanwhile. Flush it first.
    pub fn publish(self) -> Result<()> {
        let renamed = match self.kind {
            // This replaces nothing but an empty directory.
            Kind::Dir => fs::rename(&self.path, &self.target),
            _ => {
                let mut file = tempfile::TempPath::try_from_path(&self.path)?;
                file.disable_cleanup(true);
                file.persist_noclobber(&self.target)
                    .map_err(|failed| failed.error)
            }
        };
        renamed.map_err(|error| match error.raw_os_error() {
            Some(libc::EEXIST | libc::ENOTEMPTY | libc::ENOTDIR) => exists(&self.target),
            _ => error.into(),
        })?;
        Ok(File::open(parent_of(&self.target))?.sync_all()?)
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        if self
            .path
            .symlink_metadata()
            .is_ok_and(|there| inode(&there) == self.inode)
        {
            // What cannot be removed now is removed by the next run.
            let _ = remove(&self.path);
        }
    }
}

/// Where `target` is built.
pub fn partial_path(target: &Path) -> PathBuf {
    let name = target.file_name().unwrap_or_default();
    let name = [b".", name.as_bytes(), SUFFIX.as_bytes()].concat();
    target.with_file_name(OsStr::from_bytes(&shown_name(&name)))
}

pub fn is_partial(name: &str) -> bool {
    name.starts_with('.') && name.ends_with(SUFFIX)
}

fn create_private(path: &Path, kind: Kind) -> io::Result<File> {
    if kind == Kind::Dir {
        fs::DirBuilder::new().mode(0o700).create(path)?;
        return open_to_lock(path);
    }
    let mut options = File::options();
    options.write(true).create_new(true).mode(0o600).open(path)
}

/// Opens a file or directory so that it can be locked. NFS makes `flock` on a file a write lock,
/// which needs a writable descriptor.
fn open_to_lock(path: &Path) -> io::Result<File> {
    let is_dir = path.symlink_metadata()?.is_dir();
    let mut options = File::options();
    options.custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK);
    options.read(true).write(!is_dir).open(path)
}

/// Removes what a killed run left at `path`.
fn clear(path: &Path) -> Result<()> {
    match open_to_lock(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        left => {
            let left = left?;
            lock(&left, path)?;
            Ok(remove(path)?)
        }
    }
}

/// Locks `handle`, which must still be what is at `path`.
pub fn lock(handle: &File, path: &Path) -> Result<()> {
    match handle.try_lock() {
        Ok(()) if inode(&path.metadata()?) == inode(&handle.metadata()?) => Ok(()),
        Ok(()) | Err(TryLockError::WouldBlock) => Err(Error::new(
            ErrorKind::Busy,
            "another workfs command is working on it; wait for that to end",
        )),
        Err(TryLockError::Error(error)) => Err(error.into()),
    }
}

fn remove(path: &Path) -> io::Result<()> {
    if !path.symlink_metadata()?.is_dir() {
        return fs::remove_file(path);
    }
    // An ordinary user cannot empty a restored directory that is read-only.
    let tree = DirTree::open(path)?;
    let mut dirs = vec![RelPath::root()];
    while let Some(dir) = dirs.pop() {
        let handle = tree.open_beneath(&dir, OFlags::RDONLY | OFlags::DIRECTORY, Mode::empty())?;
        rustix::fs::fchmod(handle, Mode::RWXU)?;
        let inside = tree.list(&dir)?.into_iter();
        dirs.extend(
            inside
                .filter(|e| e.meta.kind == Kind::Dir)
                .map(|e| dir.join(e.name)),
        );
    }
    fs::remove_dir_all(path)
}

pub fn inode(metadata: &fs::Metadata) -> (u64, u64) {
    (metadata.dev(), metadata.ino())
}

fn parent_of(path: &Path) -> &Path {
    let parent = path.parent().filter(|parent| *parent != Path::new(""));
    parent.unwrap_or(Path::new("."))
}

fn exists(target: &Path) -> Error {
    let target = target.display();
    let message = format!("{target} already exists, and is never overwritten; choose a new name");
    Error::new(ErrorKind::AlreadyExists, message)
}
