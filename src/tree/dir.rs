//! A real directory as a [`Tree`], held by descriptor so that it can be mounted over.

use std::fs::File;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::{LazyLock, OnceLock};

use bstr::ByteSlice;
use rustix::fs::{AtFlags, CWD, FileType, Mode, OFlags, RawDir, ResolveFlags, Stat, StatxFlags};
use rustix::io::Errno;

use super::{DirEntry, Kind, Meta, ReadAt, Tree};
use crate::RelPath;

const PATH_MAX: usize = libc::PATH_MAX as usize;
const HANDLE: OFlags = OFlags::PATH.union(OFlags::DIRECTORY);

/// The magic numbers of filesystems whose files can change without this kernel's knowing.
const REMOTE: [u32; 14] = [
    0x6969,      // NFS
    0x517B,      // SMB
    0xFF53_4D42, // CIFS
    0xFE53_4D42, // SMB2
    0x0102_1997, // 9P
    0x00C3_6400, // Ceph
    0x6573_5546, // FUSE and virtiofs
    0x5346_414F, // OpenAFS
    0x6B41_4653, // kAFS
    0x0BD0_0BD0, // Lustre
    0x4750_4653, // GPFS
    0x0116_1970, // GFS2
    0x7461_636F, // OCFS2
    0x786F_4256, // VirtualBox's shared folders
];

/// Older gVisor lacks `openat2`, and seccomp filters such as systemd's refuse it.
static HAS_OPENAT2: LazyLock<bool> = LazyLock::new(|| {
    let flags = HANDLE | OFlags::CLOEXEC;
    let opened = rustix::fs::openat2(CWD, "/", flags, Mode::empty(), ResolveFlags::empty());
    !matches!(opened, Err(Errno::NOSYS | Errno::PERM))
});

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

    /// The pinned directory, and a path that reaches it beneath its mount.
    pub(crate) fn pinned(&self) -> Option<(&RelPath, PathBuf)> {
        let (dir, handle) = self.pinned.get()?;
        Some((dir, proc_path(handle)))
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

    /// Like [`Tree::stat`], but a directory's filesystem is asked too. This waits for the daemon if
    /// `path` is the root of a mount.
    pub fn stat_uncached(&self, path: &RelPath) -> io::Result<Meta> {
        Ok(describe(self.open_entry(path)?, b"", false)?)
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

/// Opens `path`, which holds no `..`, below `dir` and without following any symlink.
pub fn open_beneath(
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
    let open = |flags| match *HAS_OPENAT2 {
        true => rustix::fs::openat2(dir, path, flags | OFlags::CLOEXEC, mode, resolve),
        false => open_name_by_name(dir, path, flags, mode),
    };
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

/// What `openat2` does with `RESOLVE_NO_SYMLINKS`, with one `openat` for each name.
fn open_name_by_name(
    dir: BorrowedFd<'_>,
    path: &[u8],
    flags: OFlags,
    mode: Mode,
) -> rustix::io::Result<OwnedFd> {
    let open = |dir: BorrowedFd<'_>, name: &[u8], flags: OFlags, mode| {
        let opened =
            rustix::fs::openat(dir, name, flags | OFlags::NOFOLLOW | OFlags::CLOEXEC, mode);
        // `O_PATH` opens a symlink itself, and `O_DIRECTORY` has another errno for one.
        let may_be_link = !flags.contains(OFlags::NOFOLLOW)
            && match &opened {
                Ok(_) => flags.contains(OFlags::PATH) && !flags.contains(OFlags::DIRECTORY),
                Err(errno) => *errno == Errno::NOTDIR,
            };
        if may_be_link && rustix::fs::readlinkat(dir, name, Vec::new()).is_ok() {
            return Err(Errno::LOOP);
        }
        opened
    };
    let mut names = path.split_str("/");
    let (mut name, mut parent) = (names.next().unwrap_or(path), None::<OwnedFd>);
    for next in names {
        let at = parent.as_ref().map_or(dir, AsFd::as_fd);
        (parent, name) = (Some(open(at, name, HANDLE, Mode::empty())?), next);
    }
    open(parent.as_ref().map_or(dir, AsFd::as_fd), name, flags, mode)
}

/// Whether other machines or processes can change the filesystem of `file` with no inotify event.
pub fn is_remote(file: impl AsFd) -> bool {
    rustix::fs::fstatfs(file).is_ok_and(|filesystem| REMOTE.contains(&(filesystem.f_type as u32)))
}

/// Describes `name` in `dir`, or `dir` itself if `name` is empty.
///
/// A network filesystem's cached times can be a minute old. Those of a directory usually have to do,
/// since it may be the root of a mount whose daemon is stopped or dead.
fn describe(dir: impl AsFd, name: &[u8], may_be_cached: bool) -> rustix::io::Result<Meta> {
    let sync = match may_be_cached {
        true => AtFlags::STATX_DONT_SYNC,
        false => AtFlags::STATX_FORCE_SYNC,
    };
    let flags = AtFlags::SYMLINK_NOFOLLOW | AtFlags::EMPTY_PATH | AtFlags::NO_AUTOMOUNT;
    let stat = match rustix::fs::statx(&dir, name, flags | sync, StatxFlags::BASIC_STATS) {
        // The same sandboxes that lack `openat2` may lack `statx`.
        Err(Errno::NOSYS) => return Ok(Meta::from(&rustix::fs::statat(dir, name, flags)?)),
        stat => stat?,
    };
    Ok(Meta {
        kind: kind_of(stat.stx_mode.into()),
        mode: u32::from(stat.stx_mode) & 0o7777,
        uid: stat.stx_uid,
        gid: stat.stx_gid,
        size: stat.stx_size,
        nlink: stat.stx_nlink,
        dev: rustix::fs::makedev(stat.stx_dev_major, stat.stx_dev_minor),
        ino: stat.stx_ino,
        mtime_ns: nanos(stat.stx_mtime.tv_sec, stat.stx_mtime.tv_nsec),
        ctime_ns: nanos(stat.stx_ctime.tv_sec, stat.stx_ctime.tv_nsec),
        digest: None,
    })
}

fn kind_of(mode: u32) -> Kind {
    match FileType::from_raw_mode(mode) {
        FileType::RegularFile => Kind::File,
        FileType::Directory => Kind::Dir,
        FileType::Symlink => Kind::Symlink,
        _ => Kind::Special,
    }
}

fn nanos(seconds: impl Into<i128>, nanos: impl Into<i128>) -> i128 {
    seconds.into() * 1_000_000_000 + nanos.into()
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
        let entry = self.open_entry(path)?;
        match describe(&entry, b"", true)? {
            dir if dir.kind == Kind::Dir => Ok(dir),
            _ => Ok(describe(&entry, b"", false)?),
        }
    }

    fn list(&self, dir: &RelPath) -> io::Result<Vec<DirEntry>> {
        let handle = self.open_beneath(dir, OFlags::RDONLY | OFlags::DIRECTORY, Mode::empty())?;
        let pinned = self.pinned_in(dir);
        let mut buffer = [MaybeUninit::uninit(); 32 * 1024];
        let mut names = RawDir::new(&handle, &mut buffer);
        let mut entries = Vec::new();
        while let Some(next) = names.next() {
            let next = next?;
            let name = next.file_name().to_bytes();
            let meta = match pinned {
                _ if matches!(name, b"." | b"..") => continue,
                Some((pinned, real)) if pinned == name => describe(real, b"", true),
                _ => describe(&handle, name, next.file_type() == FileType::Directory),
            };
            match meta {
                Ok(meta) => entries.push(DirEntry {
                    name: name.to_vec(),
                    meta,
                }),
                // A dead mount must not hide its siblings. It passes for a directory like this
                // one, and fails when it is entered.
                Err(Errno::NOTCONN) => entries.push(DirEntry {
                    name: name.to_vec(),
                    meta: describe(&handle, b"", true)?,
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
        Self {
            kind: kind_of(stat.st_mode),
            mode: stat.st_mode & 0o7777,
            uid: stat.st_uid,
            gid: stat.st_gid,
            size: stat.st_size as u64,
            nlink: stat.st_nlink as u32,
            dev: stat.st_dev,
            ino: stat.st_ino,
            mtime_ns: nanos(stat.st_mtime, stat.st_mtime_nsec),
            ctime_ns: nanos(stat.st_ctime, stat.st_ctime_nsec),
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

    #[test]
    fn opening_name_by_name_does_what_openat2_does() {
        let top = tempfile::tempdir().unwrap();
        fs::create_dir_all(top.path().join("a/b")).unwrap();
        fs::write(top.path().join("a/file"), "").unwrap();
        symlink("b", top.path().join("a/link")).unwrap();
        let tree = DirTree::open(top.path()).unwrap();
        let ino = |file| rustix::fs::fstat::<OwnedFd>(file).unwrap().st_ino;
        let link_itself = OFlags::PATH | OFlags::NOFOLLOW;
        for path in [
            ".", "a/b", "a/file", "a/file/x", "a/link", "a/link/x", "a/x",
        ] {
            for flags in [OFlags::RDONLY, OFlags::PATH, HANDLE, link_itself] {
                let (root, name, mode) = (tree.root(), path.as_bytes(), Mode::empty());
                assert_eq!(
                    open_name_by_name(root, name, flags, mode).map(ino),
                    open_beneath(root, name, flags, mode).map(ino),
                    "{path} {flags:?}"
                );
            }
        }
    }
}
