//! A real directory as a [`Tree`], held by descriptor so that it can be mounted over.

use std::fs::File;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use bstr::ByteSlice;
use rustix::fs::{AtFlags, FileType, Mode, OFlags, RawDir, ResolveFlags, Stat};
use rustix::io::Errno;

use super::{Entry, Kind, Meta, ReadAt, Tree};
use crate::RelPath;

const PATH_MAX: usize = libc::PATH_MAX as usize;
const HANDLE: OFlags = OFlags::PATH.union(OFlags::DIRECTORY);

/// A directory on disk. No path leads out of it, even while others swap directories for symlinks.
#[derive(Debug)]
pub struct DirTree {
    root: OwnedFd,
    pinned: OnceLock<(RelPath, OwnedFd)>,
}

impl DirTree {
    /// Opens the directory at `path`.
    pub fn open(path: &Path) -> io::Result<Self> {
        Ok(Self {
            root: rustix::fs::open(path, HANDLE | OFlags::CLOEXEC, Mode::empty())?,
            pinned: OnceLock::new(),
        })
    }

    /// Keeps seeing the real `dir` after something is mounted on it. A daemon that went through its
    /// own mount could wait on itself for ever. One directory can be pinned.
    pub fn pin(&self, dir: &RelPath) -> io::Result<()> {
        let handle = self.open_beneath(dir, HANDLE, Mode::empty())?;
        self.pinned
            .set((dir.clone(), handle))
            .map_err(|_| Errno::BUSY.into())
    }

    /// An `O_PATH` descriptor of the directory itself.
    pub fn root(&self) -> BorrowedFd<'_> {
        self.root.as_fd()
    }

    /// A path that reaches the directory even if it is mounted over, for calls that take no
    /// descriptor, such as adding an inotify watch.
    pub fn proc_path(&self) -> PathBuf {
        proc_path(&self.root)
    }

    /// Opens `path` without following any symlink: `ELOOP` if one is on the way.
    pub fn open_beneath(
        &self,
        path: &RelPath,
        flags: OFlags,
        mode: Mode,
    ) -> rustix::io::Result<OwnedFd> {
        if let Some((dir, handle)) = self.pinned.get()
            && let Some(rest) = path.below(dir)
        {
            return open_beneath(handle.as_fd(), rest, flags, mode);
        }
        open_beneath(self.root(), path.as_bytes(), flags, mode)
    }

    /// The pinned directory's name and descriptor, if it is an entry of `dir`.
    fn pinned_in(&self, dir: &RelPath) -> Option<(&[u8], &OwnedFd)> {
        let (path, handle) = self.pinned.get()?;
        (path.below(dir) == Some(path.name())).then(|| (path.name(), handle))
    }

    fn open_entry(&self, path: &RelPath) -> rustix::io::Result<OwnedFd> {
        self.open_beneath(path, OFlags::PATH | OFlags::NOFOLLOW, Mode::empty())
    }
}

fn open_beneath(
    dir: BorrowedFd<'_>,
    path: &[u8],
    flags: OFlags,
    mode: Mode,
) -> rustix::io::Result<OwnedFd> {
    // Trees can be deeper than one system call can name.
    if path.len() >= PATH_MAX
        && let Some(slash) = path[..PATH_MAX].rfind_byte(b'/')
    {
        let middle = open_beneath(dir, &path[..slash], HANDLE, Mode::empty())?;
        return open_beneath(middle.as_fd(), &path[slash + 1..], flags, mode);
    }
    let path = if path.is_empty() { b"." } else { path };
    let resolve = ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS;
    let open = |flags| rustix::fs::openat2(dir, path, flags | OFlags::CLOEXEC, mode, resolve);
    match open(flags) {
        // `NONBLOCK` is meant for FIFOs. A lease on a regular file, as Samba takes, is waited for.
        Err(Errno::AGAIN) => {
            let file = open(OFlags::PATH)?;
            match Meta::from(&rustix::fs::fstat(&file)?).kind {
                Kind::File => reopen(file, flags - OFlags::NONBLOCK),
                _ => Err(Errno::AGAIN),
            }
        }
        opened => opened,
    }
}

/// A path to an open file, for calls that take no `O_PATH` descriptor. It leads to a symlink
/// itself, never to its target.
pub fn proc_path(file: impl AsFd) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_fd().as_raw_fd()).into()
}

/// Opens the same file anew, whatever has become of its name.
pub fn reopen(file: impl AsFd, flags: OFlags) -> rustix::io::Result<OwnedFd> {
    let flags = (flags - OFlags::NOFOLLOW) | OFlags::CLOEXEC;
    rustix::fs::open(proc_path(&file), flags, Mode::empty())
}

impl Tree for DirTree {
    fn stat(&self, path: &RelPath) -> io::Result<Meta> {
        Ok(Meta::from(&rustix::fs::fstat(self.open_entry(path)?)?))
    }

    fn list(&self, dir: &RelPath) -> io::Result<Vec<Entry>> {
        let handle = self.open_beneath(dir, OFlags::RDONLY | OFlags::DIRECTORY, Mode::empty())?;
        let pinned = self.pinned_in(dir);
        let mut buffer = [MaybeUninit::uninit(); 32 * 1024];
        let mut names = RawDir::new(&handle, &mut buffer);
        let mut entries = Vec::new();
        while let Some(next) = names.next() {
            let next = next?;
            let name = next.file_name().to_bytes();
            let stat = match pinned {
                _ if matches!(name, b"." | b"..") => continue,
                Some((pinned, real)) if pinned == name => rustix::fs::fstat(real),
                _ => match rustix::fs::statat(&handle, next.file_name(), AtFlags::SYMLINK_NOFOLLOW)
                {
                    // A dead mount must not hide its siblings. It passes for a directory like
                    // this one, and fails when it is entered.
                    Err(Errno::NOTCONN) => rustix::fs::fstat(&handle),
                    stat => stat,
                },
            };
            match stat {
                Ok(stat) => entries.push(Entry {
                    name: name.to_vec(),
                    meta: Meta::from(&stat),
                }),
                // Removed since it was listed.
                Err(Errno::NOENT) => {}
                Err(errno) => return Err(errno.into()),
            }
        }
        Ok(entries)
    }

    fn open(&self, file: &RelPath) -> io::Result<Box<dyn ReadAt>> {
        // Should a FIFO have taken the file's place, opening it must not wait for a writer.
        let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY;
        let handle = self.open_beneath(file, flags, Mode::empty())?;
        Ok(Box::new(File::from(handle)))
    }

    fn read_link(&self, link: &RelPath) -> io::Result<Vec<u8>> {
        Ok(rustix::fs::readlinkat(self.open_entry(link)?, c"", Vec::new())?.into_bytes())
    }
}

impl From<&Stat> for Meta {
    fn from(stat: &Stat) -> Self {
        let nanos = |seconds: i128, nanos: i128| seconds * 1_000_000_000 + nanos;
        Self {
            kind: match FileType::from_raw_mode(stat.st_mode) {
                FileType::RegularFile => Kind::File,
                FileType::Directory => Kind::Dir,
                FileType::Symlink => Kind::Symlink,
                _ => Kind::Special,
            },
            mode: stat.st_mode & 0o7777,
            uid: stat.st_uid,
            gid: stat.st_gid,
            size: stat.st_size as u64,
            nlink: stat.st_nlink as u32,
            dev: stat.st_dev,
            ino: stat.st_ino,
            mtime_ns: nanos(stat.st_mtime.into(), stat.st_mtime_nsec.into()),
            ctime_ns: nanos(stat.st_ctime.into(), stat.st_ctime_nsec.into()),
            digest: None,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn symlinks_are_described_and_never_followed() {
        let outer = tempfile::tempdir().unwrap();
        fs::create_dir(outer.path().join("source")).unwrap();
        fs::write(outer.path().join("secret"), "outside").unwrap();
        symlink("..", outer.path().join("source/up")).unwrap();
        let tree = DirTree::open(&outer.path().join("source")).unwrap();
        let up = RelPath::new("up").unwrap();

        assert_eq!(tree.stat(&up).unwrap().kind, Kind::Symlink);
        assert_eq!(tree.read_link(&up).unwrap(), b"..");
        assert!(tree.list(&up).is_err());
        assert!(tree.read(&up.join("secret"), 100).is_err());
    }
}
