//! A tree's descriptions and errors, as the kernel takes them.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use fuser::{Errno, FileAttr, FileType, INodeNo};

use crate::Error;
use crate::tree::{Kind, Meta};

/// How long the kernel may keep what never changes.
pub const FOREVER: Duration = Duration::from_secs(u32::MAX as u64);

/// Programs size their buffers by this, and a larger buffer means fewer requests.
const BLOCK_SIZE: u32 = 128 * 1024;

pub fn attr(meta: &Meta) -> FileAttr {
    let time = time(meta.mtime_ns);
    FileAttr {
        ino: INodeNo(meta.ino),
        size: meta.size,
        // With fewer, tar and cp would take the file for sparse.
        blocks: meta.size.div_ceil(512),
        atime: time,
        mtime: time,
        ctime: time,
        crtime: time,
        kind: file_type(meta.kind),
        perm: meta.mode as u16,
        nlink: meta.nlink,
        uid: meta.uid,
        gid: meta.gid,
        rdev: 0,
        blksize: BLOCK_SIZE,
        flags: 0,
    }
}

pub fn file_type(kind: Kind) -> FileType {
    match kind {
        Kind::File => FileType::RegularFile,
        Kind::Dir => FileType::Directory,
        Kind::Symlink => FileType::Symlink,
        // Opening a FIFO would block whoever reads the whole tree. A socket fails at once.
        Kind::Special => FileType::Socket,
    }
}

pub fn errno(error: impl Into<Error>) -> Errno {
    Errno::from_i32(error.into().errno())
}

/// The nearest time that the kernel can show.
fn time(nanos: i128) -> SystemTime {
    const LIMIT: u128 = (i64::MAX as u128 - 1) * 1_000_000_000;
    let distance = Duration::from_nanos_u128(nanos.unsigned_abs().min(LIMIT));
    if nanos < 0 {
        UNIX_EPOCH - distance
    } else {
        UNIX_EPOCH + distance
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_are_exact_or_clamped() {
        assert_eq!(time(-1), UNIX_EPOCH - Duration::from_nanos(1));
        assert_eq!(time(1_000_000_007), UNIX_EPOCH + Duration::new(1, 7));
        assert!(time(i128::MIN) < time(i64::MIN.into()));
        assert!(time(i128::MAX) > time(i64::MAX.into()));
    }
}
