//! One rendering of a virtual file.

use std::io::{self, Write};
use std::sync::Arc;

use bytesize::ByteSize;
use tempfile::{SpooledData, SpooledTempFile};

use crate::tree::ReadAt;
use crate::{Error, ErrorKind, Result, dirs};

/// A longer rendering goes to an unlinked file in the cache, since `/tmp` is often memory too.
const IN_MEMORY: usize = 1 << 20;

/// Bytes that never change. Clones share them.
#[derive(Clone)]
pub struct Content {
    bytes: Arc<dyn ReadAt>,
    length: u64,
}

impl Content {
    /// Keeps what `render` writes. Its writes fail once they pass `limit` bytes.
    pub fn render(limit: u64, render: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<Self> {
        let mut out = Limited {
            spool: SpooledTempFile::new_in(IN_MEMORY, dirs::cache()?),
            length: 0,
            limit,
        };
        render(&mut out)?;
        let Limited { spool, length, .. } = out;
        let bytes: Arc<dyn ReadAt> = match spool.into_inner() {
            SpooledData::InMemory(cursor) => Arc::new(cursor.into_inner()),
            SpooledData::OnDisk(file) => Arc::new(file),
        };
        Ok(Self { bytes, length })
    }

    /// Its size in bytes.
    pub fn len(&self) -> u64 {
        self.length
    }

    /// Whether it takes room on disk.
    pub fn is_large(&self) -> bool {
        self.length > IN_MEMORY as u64
    }

    /// Whether it has no bytes.
    pub fn is_empty(&self) -> bool {
        self.length == 0
    }
}

impl From<String> for Content {
    fn from(text: String) -> Self {
        Self {
            length: text.len() as u64,
            bytes: Arc::new(text.into_bytes()),
        }
    }
}

impl ReadAt for Content {
    fn read_at(&self, buf: &mut [u8], offset: u64) -> io::Result<usize> {
        self.bytes.read_at(buf, offset)
    }
}

struct Limited {
    spool: SpooledTempFile,
    length: u64,
    limit: u64,
}

impl Write for Limited {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.length + bytes.len() as u64 > self.limit {
            let limit = ByteSize(self.limit);
            let message =
                format!("the answer is over {limit}; narrow it, or use the workfs command");
            return Err(Error::new(ErrorKind::TooLarge, message).into());
        }
        let written = self.spool.write(bytes)?;
        self.length += written as u64;
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.spool.flush()
    }
}
