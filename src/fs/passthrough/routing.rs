//! Is a request about a real file, or about the virtual `indexes/`? May its caller change the file?
//!
//! The source's own files in `indexes/` pass through like any others. They are read-only, except
//! for Fleet Pi's database and for the callers that `Indexes::may_change` names.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use fuser::{INodeNo, Request};
use rustix::io::{Errno, Result};

use super::filesystem::Passthrough;
use super::names::Place;
use super::real_indexes::INDEXES;
use crate::workspace::is_fleet_pi_database;

impl Passthrough {
    pub(super) fn is_virtual(&self, ino: INodeNo) -> bool {
        self.indexes.owns(ino)
    }

    /// Whether the entry is `indexes/` itself, in a full mount.
    pub(super) fn is_indexes(&self, parent: INodeNo, name: &OsStr) -> bool {
        parent == INodeNo::ROOT && name.as_bytes() == INDEXES && !self.is_virtual(parent)
    }

    pub(super) fn is_virtual_entry(
        &self,
        request: &Request,
        parent: INodeNo,
        name: &OsStr,
    ) -> bool {
        match self.indexes.is_root(parent) {
            true => !self.indexes.is_real_entry(request.pid(), name.as_bytes()),
            false => self.is_indexes(parent, name) || self.is_virtual(parent),
        }
    }

    /// Where an entry lies that is not virtual.
    pub(super) fn place<'a>(&self, parent: INodeNo, name: &'a OsStr) -> Result<Place<'a>> {
        if !self.is_virtual(parent) {
            return Ok((parent, name.as_bytes()));
        }
        Ok((self.core.find_real_indexes()?, name.as_bytes()))
    }

    /// The real node that the caller is about to change, or `EROFS`.
    pub(super) fn node_to_change(&self, request: &Request, ino: INodeNo) -> Result<INodeNo> {
        let may_change = || self.indexes.may_change(request.pid());
        if self.indexes.is_root(ino) && may_change() {
            return self.core.make_real_indexes();
        }
        if self.is_virtual(ino) || (self.core.is_protected(ino) && !may_change()) {
            return Err(Errno::ROFS);
        }
        Ok(ino)
    }

    /// The real entry that the caller is about to make, replace or remove, or `EROFS`.
    pub(super) fn place_to_change<'a>(
        &self,
        request: &Request,
        parent: INodeNo,
        name: &'a OsStr,
    ) -> Result<Place<'a>> {
        if self.is_virtual_entry(request, parent, name) {
            return Err(Errno::ROFS);
        }
        let dir = match self.indexes.is_root(parent) && is_fleet_pi_database(name.as_bytes()) {
            true => self.core.make_real_indexes()?,
            false => self.node_to_change(request, parent)?,
        };
        Ok((dir, name.as_bytes()))
    }

    /// Why a virtual directory cannot be removed. Tree tools get the errors that they pass over.
    pub(super) fn refuse_rmdir(&self, request: &Request, parent: INodeNo) -> Errno {
        if !self.indexes.may_change(request.pid()) {
            Errno::ROFS
        } else if self.is_virtual(parent) {
            Errno::NOTEMPTY
        } else {
            Errno::BUSY
        }
    }
}
