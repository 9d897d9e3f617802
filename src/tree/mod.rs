//! What is at this path? A directory and an archive both answer, and the indexer cannot tell
//! which did.

mod dir;

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;

pub use dir::DirTree;
pub(crate) use dir::{is_remote, open_beneath, proc_path, reopen};

use crate::{Digest, RelPath};

/// A read-only hierarchy of files. No method follows a symlink, at any step of a path.
pub trait Tree: Send + Sync {
    /// Describes what is at `path`.
    fn stat(&self, path: &RelPath) -> io::Result<Meta>;

    /// The entries of `dir`, in no particular order, without `.` and `..`.
    fn list(&self, dir: &RelPath) -> io::Result<Vec<DirEntry>>;

    /// Opens a regular file.
    fn open(&self, file: &RelPath) -> io::Result<Box<dyn ReadAt>>;

    /// The target of a symlink.
    fn read_link(&self, link: &RelPath) -> io::Result<Vec<u8>>;

    /// The whole content of a regular file, or `EFBIG` if it has more than `limit` bytes.
    fn read(&self, file: &RelPath, limit: u64) -> io::Result<Vec<u8>> {
        let mut content = Vec::new();
        Reader::new(self.open(file)?)
            .take(limit.saturating_add(1))
            .read_to_end(&mut content)?;
        if content.len() as u64 > limit {
            return Err(rustix::io::Errno::FBIG.into());
        }
        Ok(content)
    }
}

/// The type of an entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// A regular file.
    File,
    /// A directory.
    Dir,
    /// A symbolic link.
    Symlink,
    /// A device, FIFO or socket.
    Special,
}

/// What `lstat` would say.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Meta {
    /// The type of the entry.
    pub kind: Kind,
    /// Permissions with setuid, setgid and sticky; no type bits.
    pub mode: u32,
    /// The owner.
    pub uid: u32,
    /// The group.
    pub gid: u32,
    /// Bytes in a file, or in a symlink's target.
    pub size: u64,
    /// How many names the entry has.
    pub nlink: u32,
    /// With `ino`, the same for all names of one file.
    pub dev: u64,
    /// The inode number.
    pub ino: u64,
    /// Nanoseconds since 1970; an archive's may exceed 64 bits.
    pub mtime_ns: i128,
    /// The time of the last change of any kind; zero in a tree that never changes.
    pub ctime_ns: i128,
    /// The content's digest, where the tree knows it without reading.
    pub digest: Option<Digest>,
}

/// Whether the filesystem's clock has ticked since `changed_ns`. Until it has, another change could
/// leave a file's times as they are.
pub(crate) fn has_ticked_since(changed_ns: i128) -> bool {
    const SECOND: i128 = 1_000_000_000;
    let has_whole_seconds = changed_ns % SECOND == 0;
    let tick = if has_whole_seconds {
        2 * SECOND
    } else {
        SECOND / 50
    };
    // Files get their times from the coarse clock, which can stand still in a busy virtual machine.
    let now = rustix::time::clock_gettime(rustix::time::ClockId::RealtimeCoarse);
    (i128::from(now.tv_sec) * SECOND + i128::from(now.tv_nsec) - changed_ns).abs() > tick
}

/// One name in a directory.
#[derive(Clone, Debug)]
pub struct DirEntry {
    /// A valid name for [`RelPath::join`].
    pub name: Vec<u8>,
    /// What the name stands for.
    pub meta: Meta,
}

/// An open file that many threads can read at once.
pub trait ReadAt: Send + Sync {
    /// Reads from `offset` like `pread`: possibly fewer bytes than fit, and none at the end.
    fn read_at(&self, buf: &mut [u8], offset: u64) -> io::Result<usize>;

    /// Reads from `offset` until `buf` is full or the file ends.
    fn fill_at(&self, buf: &mut [u8], offset: u64) -> io::Result<usize> {
        let mut filled = 0;
        while filled < buf.len() {
            match self.read_at(&mut buf[filled..], offset.saturating_add(filled as u64))? {
                0 => break,
                count => filled += count,
            }
        }
        Ok(filled)
    }
}

impl ReadAt for File {
    fn read_at(&self, buf: &mut [u8], offset: u64) -> io::Result<usize> {
        FileExt::read_at(self, buf, offset)
    }
}

impl ReadAt for Vec<u8> {
    fn read_at(&self, buf: &mut [u8], offset: u64) -> io::Result<usize> {
        let start = usize::try_from(offset).unwrap_or(usize::MAX);
        self.get(start..).unwrap_or_default().read(buf)
    }
}

/// Reads an open file from start to end.
pub struct Reader {
    file: Box<dyn ReadAt>,
    offset: u64,
}

impl Reader {
    /// Starts at the first byte.
    pub fn new(file: Box<dyn ReadAt>) -> Self {
        Self { file, offset: 0 }
    }
}

impl Read for Reader {
    fn read(&mut self, buf: &mut [u8]) -> io::Result<usize> {
        let count = self.file.read_at(buf, self.offset)?;
        self.offset += count as u64;
        Ok(count)
    }
}
