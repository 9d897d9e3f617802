//! The bytes of open files.

use std::io::IoSlice;

use fuser::{FallocateFlags, FileHandle, OpenFlags, Whence, WriteFlags};
use rustix::fs::{self, SeekFrom};
use rustix::io::{self, Errno, ReadWriteFlags, Result};

use super::attributes::drop_set_id_bits;
use super::core::Core;
use super::file_io::read_with;
use super::handles::Handle;
use super::stat::Stat;
use crate::fs::caller::Caller;

impl Core {
    pub(super) fn read(
        &self,
        caller: Caller,
        fh: FileHandle,
        offset: u64,
        size: usize,
        flags: OpenFlags,
        answer: impl FnOnce(Result<&[u8]>),
    ) {
        let handle = match self.files.get(fh) {
            Ok(handle) => handle,
            Err(errno) => return answer(Err(errno)),
        };
        let is_direct = flags.0 & libc::O_DIRECT != 0;
        self.wait_for_truncation(caller, &handle, offset);
        read_with(&handle.fd, offset, size, |read| match read {
            Ok(data) if !is_direct && self.would_be_padded(&handle, size, data.len()) => {
                answer(Err(Errno::INTR));
            }
            read => answer(read),
        });
    }

    pub(super) fn write(
        &self,
        caller: Caller,
        fh: FileHandle,
        offset: u64,
        data: &[u8],
        how: WriteFlags,
        flags: OpenFlags,
    ) -> Result<usize> {
        let handle = self.files.get(fh)?;
        let is_writeback = how.contains(WriteFlags::FUSE_WRITE_CACHE);
        // The kernel's idea of the end is old if someone appends in the source.
        let append = match flags.0 & libc::O_APPEND != 0 && !is_writeback {
            true => ReadWriteFlags::APPEND,
            false => ReadWriteFlags::empty(),
        };
        if how.contains(WriteFlags::FUSE_WRITE_KILL_SUIDGID) && self.options.allow_other {
            drop_set_id_bits(&handle.fd)?;
        }
        let write = || io::pwritev2(&handle.fd, &[IoSlice::new(data)], offset, append);
        let written = self.change_content((!is_writeback).then_some(caller), &handle, write)?;
        let known_size = &mut handle.inode.state.lock().known_size;
        *known_size = (offset + written as u64).max(*known_size);
        Ok(written)
    }

    pub(super) fn fallocate(
        &self,
        caller: Caller,
        fh: FileHandle,
        offset: u64,
        length: u64,
        mode: FallocateFlags,
    ) -> Result<()> {
        let handle = self.files.get(fh)?;
        let mode = fs::FallocateFlags::from_bits_retain(mode.bits() as u32);
        let allocate = || fs::fallocate(&handle.fd, mode, offset, length);
        self.change_content(Some(caller), &handle, allocate)
    }

    pub(super) fn copy(
        &self,
        caller: Caller,
        mut from: (FileHandle, u64),
        mut to: (FileHandle, u64),
        length: u64,
    ) -> Result<usize> {
        let (source, target) = (self.files.get(from.0)?, self.files.get(to.0)?);
        let (start, end, length) = (Some(&mut from.1), Some(&mut to.1), length as usize);
        let copy = || fs::copy_file_range(&source.fd, start, &target.fd, end, length);
        self.change_content(Some(caller), &target, copy)
    }

    pub(super) fn seek(&self, fh: FileHandle, offset: u64, whence: Whence) -> Result<u64> {
        let goal = match whence {
            Whence::Data => SeekFrom::Data(offset),
            Whence::Hole => SeekFrom::Hole(offset),
        };
        fs::seek(&self.files.get(fh)?.fd, goal)
    }

    /// Runs `change` and credits it to `caller` or, for a mapped page, to the last known writer.
    fn change_content<T>(
        &self,
        caller: Option<Caller>,
        handle: &Handle,
        change: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let last = || Some(handle.inode.state.lock().writer.as_ref()?.0.clone());
        let writer = caller
            .map(|caller| self.writers.describe(caller))
            .or_else(last);
        let path = self.names.lock().path(handle.ino);
        let result = self.credited(path.as_ref(), writer.clone(), change)?;
        if let Ok(stat) = Stat::of(&handle.fd) {
            self.record_own_change(handle.ino, &stat);
            // Or closing would take this for a write by kernel passthrough, and credit the opener.
            handle.inode.state.lock().writer = writer.map(|writer| (writer, stat.stamp()));
        }
        Ok(result)
    }
}
