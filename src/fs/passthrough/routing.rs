//! Is a request about a real file, or about `indexes/`?

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use fuser::INodeNo;
use rustix::io::{Errno, Result};

use super::names::Place;
use super::{INDEXES, Passthrough};
use crate::fs::indexes::Indexes;
use crate::workspace::is_fleet_pi_database;

impl Passthrough {
    pub(super) fn is_virtual(&self, ino: INodeNo) -> bool {
        self.indexes.owns(ino)
    }

    /// A node that is to be changed.
    pub(super) fn real(&self, ino: INodeNo) -> Result<INodeNo> {
        if self.is_virtual(ino) {
            return Err(Errno::ROFS);
        }
        Ok(ino)
    }

    pub(super) fn is_indexes(&self, parent: INodeNo, name: &OsStr) -> bool {
        parent == INodeNo::ROOT && name.as_bytes() == INDEXES && !self.is_virtual(parent)
    }

    /// Whether the entry is `indexes/` or in it. Fleet Pi's database there is a real file.
    pub(super) fn is_virtual_entry(&self, parent: INodeNo, name: &OsStr) -> bool {
        let is_database = self.indexes.is_root(parent) && is_fleet_pi_database(name.as_bytes());
        self.is_indexes(parent, name) || (self.is_virtual(parent) && !is_database)
    }

    /// Where a real entry lies.
    pub(super) fn place<'a>(&self, parent: INodeNo, name: &'a OsStr) -> Result<Place<'a>> {
        if self.is_virtual_entry(parent, name) {
            return Err(Errno::ROFS);
        }
        if !self.is_virtual(parent) {
            return Ok((parent, name.as_bytes()));
        }
        self.core.find_real_indexes()?;
        Ok((Indexes::ROOT, name.as_bytes()))
    }

    /// The same for a file to come. The mount shows `indexes/` even if the source has none yet.
    pub(super) fn new_place<'a>(&self, parent: INodeNo, name: &'a OsStr) -> Result<Place<'a>> {
        match self.place(parent, name) {
            Err(Errno::NOENT) => self
                .core
                .make_real_indexes()
                .and_then(|()| self.place(parent, name)),
            place => place,
        }
    }
}
