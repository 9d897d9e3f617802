//! Errors have kinds, and only the kernel is given errnos.

use crate::{Error, ErrorKind};

impl Error {
    /// The errno that stands for this error in a mount.
    pub fn errno(&self) -> i32 {
        match self.kind() {
            ErrorKind::InvalidInput => libc::EINVAL,
            ErrorKind::NotFound => libc::ENOENT,
            ErrorKind::AlreadyExists => libc::EEXIST,
            ErrorKind::Busy => libc::EBUSY,
            ErrorKind::NoSpace => libc::ENOSPC,
            ErrorKind::TooLarge => libc::EFBIG,
            ErrorKind::TimedOut => libc::ETIMEDOUT,
            ErrorKind::Cancelled => libc::EINTR,
            ErrorKind::Disconnected => libc::ECONNRESET,
            ErrorKind::Damaged => libc::EUCLEAN,
            ErrorKind::Outdated => libc::ESTALE,
            ErrorKind::NotKept => libc::ENODATA,
            ErrorKind::Os(errno) => errno,
            ErrorKind::Panic | ErrorKind::Other => libc::EIO,
        }
    }
}
