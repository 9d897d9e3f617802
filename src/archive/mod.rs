//! piwork's `.work` archives.

use std::io;

use crate::tree::{Entry, Meta, ReadAt, Tree};
use crate::{Digest, Error, RelPath, Result};

pub const IMAGES_DIR: &str = "images";

pub enum Archive {}

impl Archive {
    pub fn open(_: &std::path::Path) -> Result<Self> {
        Err(Error::new(libc::ENOSYS, "archives are not built yet"))
    }
    pub fn identity(&self) -> Digest {
        match *self {}
    }
    pub fn health(&self) -> serde_json::Value {
        match *self {}
    }
}

impl Tree for Archive {
    fn stat(&self, _: &RelPath) -> io::Result<Meta> {
        match *self {}
    }
    fn list(&self, _: &RelPath) -> io::Result<Vec<Entry>> {
        match *self {}
    }
    fn open(&self, _: &RelPath) -> io::Result<Box<dyn ReadAt>> {
        match *self {}
    }
    fn read_link(&self, _: &RelPath) -> io::Result<Vec<u8>> {
        match *self {}
    }
}
