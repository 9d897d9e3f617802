//! Reading and syncing a real file.

use std::cell::RefCell;
use std::os::fd::OwnedFd;

use rustix::fs;
use rustix::io::{self, Result};

/// Reads `size` bytes, or up to the end of the file, and lends them to `take`.
pub fn read_with<T>(
    file: &OwnedFd,
    offset: u64,
    size: usize,
    take: impl FnOnce(Result<&[u8]>) -> T,
) -> T {
    thread_local!(static BUFFER: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) });
    BUFFER.with_borrow_mut(|buffer| {
        if buffer.len() < size {
            buffer.resize(size, 0);
        }
        let mut filled = 0;
        // The kernel takes a short read for the end of the file.
        while filled < size {
            match io::pread(file, &mut buffer[filled..size], offset + filled as u64) {
                Ok(0) => break,
                Ok(count) => filled += count,
                Err(errno) => return take(Err(errno)),
            }
        }
        take(Ok(&buffer[..filled]))
    })
}

pub fn sync(file: &OwnedFd, only_data: bool) -> Result<()> {
    if only_data {
        fs::fdatasync(file)
    } else {
        fs::fsync(file)
    }
}
