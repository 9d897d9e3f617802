//! Files and directories of the past. What lies below such a directory never changes, so the
//! kernel may keep its names, and gets their attributes with the listing.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

use fuser::{Generation, INodeNo, ReplyDirectoryPlus};

use super::nodes::{Body, Inode};
use super::{Core, number};
use crate::fs::attributes::{FOREVER, attr};
use crate::projection::Kept;
use crate::tree::{Kind, Meta};
use crate::{RelPath, Result};

impl Core {
    pub(super) fn describe_kept(&self, path: &RelPath, kept: Kept) -> Inode {
        let mut identity = self.identity(path);
        let digest = kept.meta.digest.map(|digest| digest.0);
        identity.update(&digest.unwrap_or_default());
        for part in [kept.state.into(), kept.meta.size.into(), kept.meta.mtime_ns] {
            identity.update(&i128::to_ne_bytes(part));
        }
        Inode {
            path: path.clone(),
            meta: Meta {
                ino: number(&identity).0,
                ..kept.meta.clone()
            },
            original: None,
            kept: Some(kept),
        }
    }

    /// Looks `path` up in `parent`, if that is a directory of the past.
    pub(super) fn lookup_kept(
        &self,
        parent: INodeNo,
        path: &RelPath,
    ) -> Result<Option<(Meta, Duration)>> {
        let inode = self.kept_child(parent, path.name()).transpose()?;
        Ok(inode.map(|inode| (self.nodes.lock().remember(inode), FOREVER)))
    }

    /// Adds `name` to the listing of `dir`, if that is a directory of the past. Says whether the
    /// reply was full.
    pub(super) fn add_kept(
        &self,
        dir: INodeNo,
        name: &[u8],
        offset: u64,
        reply: &mut ReplyDirectoryPlus,
    ) -> Option<bool> {
        let inode = self.kept_child(dir, name)?.ok()?;
        let (name, attr) = (OsStr::from_bytes(name), attr(&inode.meta));
        let is_full = reply.add(offset, name, &FOREVER, &attr, Generation(0));
        if !is_full {
            self.nodes.lock().remember(inode);
        }
        Some(is_full)
    }

    fn kept_child(&self, dir: INodeNo, name: &[u8]) -> Option<Result<Inode>> {
        let dir = self.nodes.lock().get(dir)?;
        let child = dir.kept?.child(name);
        Some(child.map(|child| self.describe_kept(&dir.path.join(name), child)))
    }
}

pub(super) fn body(kept: &Kept) -> Result<Body> {
    Ok(match kept.meta.kind {
        Kind::Dir => Body::Listing(kept.list()?.into()),
        _ => Body::Bytes(kept.tree.open(&kept.path)?.into()),
    })
}
