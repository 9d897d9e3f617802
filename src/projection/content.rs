//! One rendering of a virtual file.

use std::io::{self, Seek, Write};
use std::sync::Arc;

use tempfile::{SpooledData, SpooledTempFile};

use crate::tree::ReadAt;
use crate::{Result, dirs};

/// A longer rendering goes to an unlinked file in the cache, since `/tmp` is often memory too.
const IN_MEMORY: usize = 1 << 20;

/// Bytes that never change. Clones share them.
#[derive(Clone)]
pub struct Content {
    bytes: Arc<dyn ReadAt>,
    length: u64,
}

impl Content {
    /// Keeps what `render` writes.
    pub fn render(render: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<Self> {
        let mut spool = SpooledTempFile::new_in(IN_MEMORY, dirs::cache()?);
        render(&mut spool)?;
        let length = spool.stream_position()?;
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
