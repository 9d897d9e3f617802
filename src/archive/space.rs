//! Finds out that a disk is too small before it is filled.

use std::os::fd::AsFd;

use bytesize::ByteSize;

use crate::{Error, ErrorKind, Result};

/// Fails with `ENOSPC` unless the filesystem of `near` has room for `bytes` in `entries` entries.
pub fn require(near: impl AsFd, bytes: u64, entries: u64) -> Result<()> {
    let disk = rustix::fs::fstatvfs(near)?;
    let free = disk.f_bavail.saturating_mul(disk.f_frsize);
    // A filesystem that has no fixed number of blocks or inodes reports a total of zero.
    let lack = if disk.f_blocks > 0 && free < bytes {
        let (needed, free) = (ByteSize(bytes), ByteSize(free));
        format!("{needed} is needed and {free} is free")
    } else if disk.f_files > 0 && disk.f_favail < entries {
        format!("{entries} inodes are needed and {} are free", disk.f_favail)
    } else {
        return Ok(());
    };
    let message = format!("not enough space: {lack}; free some or choose another disk");
    Err(Error::new(ErrorKind::NoSpace, message))
}
