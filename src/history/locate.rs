//! Which history belongs to a directory?
//!
//! A directory is known by its inode number and birth time. They survive a move and a restart, and
//! no copy or new directory has both.

use std::fs;
use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use rusqlite::params;
use rusqlite::types::ValueRef;

use super::{database, no_history};
use crate::source::Source;
use crate::{Digest, Result, dirs, mounts};

const ZFS_SUPER_MAGIC: u32 = 0x2fc1_2fc1;

/// What tells a directory from all others.
pub struct Identity {
    path: PathBuf,
    pub dev: i64,
    pub ino: i64,
    key: Digest,
    /// False where the filesystem has no birth times or, as overlayfs at copy-up, changes them.
    is_stable: bool,
}

impl Identity {
    pub fn of(source: &Source) -> Result<Self> {
        let (tree, path) = (source.dir().ok_or_else(no_history)?, source.path());
        let metadata = fs::metadata(tree.proc_path())?;
        let filesystem = rustix::fs::fstatfs(tree.root())?.f_type as u32;
        let birth = metadata.created().ok();
        let birth = birth.and_then(|time| time.duration_since(UNIX_EPOCH).ok());
        let birth = birth.filter(|birth| !birth.is_zero());

        let mut key = metadata.ino().to_le_bytes().to_vec();
        match birth {
            Some(birth) => key.extend(birth.as_nanos().to_le_bytes()),
            None => key.extend(path.as_os_str().as_bytes()),
        }
        // A snapshot has the same inodes. Elsewhere the filesystem's id may change at a restart.
        if [libc::BTRFS_SUPER_MAGIC as u32, ZFS_SUPER_MAGIC].contains(&filesystem) {
            key.extend(rustix::fs::fstatvfs(tree.root())?.f_fsid.to_le_bytes());
        }
        // Machines that share a home cannot share a write-ahead log.
        key.extend(mounts::machine_suffix(&directory()?).as_bytes());
        Ok(Self {
            path: path.into(),
            dev: metadata.dev() as i64,
            ino: metadata.ino() as i64,
            key: Digest::of(&key),
            is_stable: birth.is_some() && filesystem != libc::OVERLAYFS_SUPER_MAGIC as u32,
        })
    }

    /// The directory's path, as SQL text.
    pub fn path(&self) -> ValueRef<'_> {
        ValueRef::Text(self.path.as_os_str().as_bytes())
    }

    /// The file of the directory's history, which may not exist yet.
    pub fn find(&self) -> Result<PathBuf> {
        let own = file_named(self.key)?;
        let found = own.canonicalize().ok().or_else(|| self.predecessor());
        Ok(found.unwrap_or(own))
    }

    /// Makes `file`, as [`Identity::find`] gave it, the directory's history from now on.
    pub fn claim(&self, file: &Path) -> Result<()> {
        let own = file_named(self.key)?;
        dirs::create_private(&directory()?)?;
        // In a sandbox this fails, with a clearer error than SQLite's.
        tempfile::tempfile_in(directory()?)?;
        if own.exists() {
            return Ok(());
        }
        if own.is_symlink() {
            // The history that it led to was deleted.
            fs::remove_file(&own)?;
        }
        // A link, since SQLite cannot follow a file that is renamed while it is open.
        match file.file_name().filter(|_| file != own) {
            Some(name) => match symlink(name, own) {
                Err(error) if error.kind() != ErrorKind::AlreadyExists => Err(error.into()),
                _ => Ok(()),
            },
            None => Ok(()),
        }
    }

    /// A history that this directory had under another name.
    fn predecessor(&self) -> Option<PathBuf> {
        // Version 1 named a journal after the directory's path.
        let by_path = file_named(Digest::of(self.path.as_os_str().as_bytes())).ok()?;
        if by_path.exists() && !is_claimed(&by_path) {
            return by_path.canonicalize().ok();
        }
        if self.is_stable {
            return None;
        }
        // Such a filesystem may number its inodes anew each time that it is mounted.
        let is_same = |file: &PathBuf| {
            let sql = "SELECT 1 FROM source WHERE path = ? AND (ino = ? OR dev != ?)";
            let params = params![self.path(), self.ino, self.dev];
            database::open_read_only(file)
                .and_then(|db| database::value::<bool>(&db, sql, params))
                .is_ok_and(|found| found.is_some())
        };
        fs::read_dir(directory().ok()?)
            .ok()?
            .filter_map(|entry| entry.ok()?.path().canonicalize().ok())
            .filter(|file| file.extension() == Some("sqlite".as_ref()))
            .filter(is_same)
            .max_by_key(|file| file.metadata().and_then(|meta| meta.modified()).ok())
    }
}

/// Whether some directory has made `file` its history. Its version would tell too, but SQLite
/// cannot read that on a full or read-only disk.
fn is_claimed(file: &Path) -> bool {
    let entries = file.parent().and_then(|dir| fs::read_dir(dir).ok());
    let links = entries.into_iter().flatten();
    let mut targets = links.filter_map(|entry| entry.ok()?.path().read_link().ok());
    targets.any(|target| target.file_name() == file.file_name())
}

fn directory() -> Result<PathBuf> {
    Ok(dirs::state()?.join("journals"))
}

fn file_named(key: Digest) -> Result<PathBuf> {
    Ok(directory()?.join(format!("{key:.32}.sqlite")))
}
