//! Gathers small pieces into large writes that go straight to the disk.
//!
//! Nobody reads an archive back as it is written, so the page cache would only cost a copy, push
//! other files out, and leave all the waiting to the final flush.

use std::fs::File;
use std::os::unix::fs::FileExt;

use rustix::fs::OFlags;

use crate::Result;
use crate::archive::Job;
use crate::tree::reopen;

/// How much is gathered for one write.
pub const BATCH: usize = 1 << 20;

/// Direct writes start and end at multiples of this, in memory and in the file. No page is larger.
const BLOCK: usize = 64 << 10;

/// A file whose size is known.
pub struct Destination<'a> {
    file: &'a File,
    /// `None` where the filesystem has no direct writes.
    direct: Option<File>,
    job: &'a Job,
}

impl<'a> Destination<'a> {
    pub fn new(file: &'a File, size: u64, job: &'a Job) -> Self {
        // Writes that make a file longer take turns. Where this fails, they are merely slower.
        let _ = rustix::fs::fallocate(file, rustix::fs::FallocateFlags::empty(), 0, size);
        let direct = reopen(file, OFlags::WRONLY | OFlags::DIRECT)
            .ok()
            .map(File::from);
        Self { file, direct, job }
    }

    /// Writes bytes whose address lies within a block as `offset` does.
    fn write(&self, bytes: &[u8], offset: u64) -> Result<()> {
        let to_block = offset.next_multiple_of(BLOCK as u64) - offset;
        let (head, rest) = bytes.split_at(bytes.len().min(to_block as usize));
        let (blocks, tail) = rest.split_at(rest.len() / BLOCK * BLOCK);
        let direct = self.direct.as_ref().unwrap_or(self.file);
        let mut at = offset;
        for (file, part) in [(self.file, head), (direct, blocks), (self.file, tail)] {
            file.write_all_at(part, at)?;
            at += part.len() as u64;
        }
        self.job.advance(bytes.len())
    }
}

/// One thread's way into a [`Destination`].
pub struct Batch<'a> {
    destination: &'a Destination<'a>,
    memory: Vec<u8>,
    /// Where in the file the gathered bytes belong, and how many there are.
    offset: u64,
    length: usize,
}

impl<'a> Batch<'a> {
    pub fn new(destination: &'a Destination<'a>) -> Self {
        Self {
            destination,
            memory: vec![0; BATCH + BLOCK],
            offset: 0,
            length: 0,
        }
    }

    /// Writes what is gathered, and goes on at `offset`.
    pub fn move_to(&mut self, offset: u64) -> Result<()> {
        self.flush()?;
        self.offset = offset;
        Ok(())
    }

    pub fn push(&mut self, mut piece: &[u8]) -> Result<()> {
        while !piece.is_empty() {
            let length = self.length;
            let room = &mut self.window()[length..];
            let (now, later) = piece.split_at(piece.len().min(room.len()));
            room[..now.len()].copy_from_slice(now);
            let is_full = now.len() == room.len();
            (self.length, piece) = (length + now.len(), later);
            if is_full {
                self.flush()?;
            }
        }
        Ok(())
    }

    pub fn flush(&mut self) -> Result<()> {
        let (destination, offset, length) = (self.destination, self.offset, self.length);
        destination.write(&self.window()[..length], offset)?;
        (self.offset, self.length) = (offset + length as u64, 0);
        Ok(())
    }

    /// The memory for the file from `offset` to the end of a block.
    fn window(&mut self) -> &mut [u8] {
        let start = self.memory.as_ptr().align_offset(BLOCK);
        &mut self.memory[start..start + BATCH][(self.offset % BLOCK as u64) as usize..]
    }
}
