//! An archive by inode number, as a mount asks, and by path, as a [`Tree`].

use std::io;
use std::ops::Range;
use std::sync::Arc;

use rustix::io::Errno;

use super::blobs::Blobs;
use super::layout::Item;
use super::rootfs::{Extent, Rootfs};
use super::{Archive, Image, PartContent};
use crate::archive::defect::{Defect, Fault};
use crate::archive::format::listing::{Body, Listing};
use crate::tree::{DirEntry, Kind, Meta, ReadAt, Tree};
use crate::{Error, RelPath};

/// The low bits of an inode number that give the node; those above give the part.
const NODE_BITS: u32 = 24;
/// [`Tree::open`] reads a file up to this size at once.
const WHOLE: u64 = 1 << 20;

/// A node of one part.
#[derive(Clone, Copy)]
struct At<'a> {
    part: u32,
    node: u32,
    listing: &'a Listing,
    extents: &'a [Extent],
}

impl At<'_> {
    fn to(self, node: u32) -> Self {
        Self { node, ..self }
    }

    fn body(self) -> Body {
        self.listing.node(self.node).body
    }

    fn ino(self) -> u64 {
        (u64::from(self.part) << NODE_BITS | u64::from(self.node)) + Archive::ROOT
    }
}

/// Where the bytes of a file are.
enum Bytes<'a> {
    Blob(u32, Range<u64>),
    Text(&'a [u8]),
}

impl Archive {
    /// The inode of the root directory. All inode numbers are below 2^48 and never change.
    pub const ROOT: u64 = 1;

    /// Describes an inode.
    pub fn meta(&self, ino: u64) -> io::Result<Meta> {
        Ok(self.describe(self.locate(ino)?))
    }

    /// Describes the entry `name` of a directory.
    pub fn lookup(&self, dir: u64, name: &[u8]) -> io::Result<Meta> {
        let dir = self.enter(dir)?;
        let child = dir.listing.child(dir.node, name).ok_or(Errno::NOENT)?;
        Ok(self.describe(dir.to(child)))
    }

    /// The directory that holds a directory. The root is its own parent.
    pub fn parent(&self, dir: u64) -> io::Result<u64> {
        let at = self.outside(self.locate(dir)?);
        let parent = at.to(at.listing.node(at.node).parent);
        Ok(self.describe(parent).ino)
    }

    /// The entries of a directory, in the order of their names. Skipping some costs nothing.
    pub fn children(&self, dir: u64) -> io::Result<impl ExactSizeIterator<Item = (&[u8], Meta)>> {
        let dir = self.enter(dir)?;
        Ok(Children {
            archive: self,
            dir,
            nodes: dir.listing.children(dir.node).iter(),
        })
    }

    /// The target of a symlink.
    pub fn link_target(&self, link: u64) -> io::Result<&[u8]> {
        let at = self.locate(link)?;
        match at.body() {
            Body::Symlink(target) => Ok(at.listing.bytes(target)),
            _ => Err(Errno::INVAL.into()),
        }
    }

    /// Up to `size` bytes of a file from `offset`; fewer only at its end.
    pub fn read_inode(&self, file: u64, offset: u64, size: usize) -> io::Result<Vec<u8>> {
        let at = self.locate(file)?;
        let within = |whole: Range<u64>| {
            let start = whole.start.saturating_add(offset).min(whole.end);
            start..start.saturating_add(size as u64).min(whole.end)
        };
        match self.bytes(at)? {
            Bytes::Text(text) => {
                let range = within(0..text.len() as u64);
                Ok(text[range.start as usize..range.end as usize].to_vec())
            }
            Bytes::Blob(blob, whole) => self
                .blobs
                .read(blob, within(whole))
                .map_err(|fault| self.logged(at, fault)),
        }
    }

    /// Whether reading this file or entering this directory must first go through much content.
    pub fn is_slow(&self, ino: u64) -> bool {
        let Ok(at) = self.locate(ino) else {
            return false;
        };
        match (self.image(at), self.bytes(at)) {
            (Some(image), _) => image.stacked.get().is_none(),
            (_, Ok(Bytes::Blob(blob, _))) => self.blobs.is_slow(blob),
            _ => false,
        }
    }

    /// The blob that is the whole content of a file, if one is.
    pub(in crate::archive) fn blob_of(&self, file: u64) -> Option<u32> {
        match self.locate(file).ok()?.body() {
            Body::File(blob) => Some(blob),
            _ => None,
        }
    }

    fn at_layout(&self, node: u32) -> At<'_> {
        At {
            part: 0,
            node,
            listing: &self.layout,
            extents: &[],
        }
    }

    /// The root of a part. An image has none until it is stacked.
    fn root_of(&self, part: u32) -> Option<At<'_>> {
        let Some(index) = part.checked_sub(1) else {
            return Some(self.at_layout(0));
        };
        let (listing, extents) = match &self.parts.get(index as usize)?.content {
            PartContent::Tree(listing) => (&**listing, &[][..]),
            PartContent::Image(image) => {
                let rootfs = image.stacked.get()?.as_ref().ok()?;
                (&rootfs.listing, &rootfs.extents[..])
            }
        };
        Some(At {
            part,
            node: 0,
            listing,
            extents,
        })
    }

    fn locate(&self, ino: u64) -> io::Result<At<'_>> {
        let number = ino.wrapping_sub(Self::ROOT);
        let node = (number % (1 << NODE_BITS)) as u32;
        let part = u32::try_from(number >> NODE_BITS).ok();
        let root = part.and_then(|part| self.root_of(part));
        let root = root.filter(|root| (node as usize) < root.listing.nodes().len());
        Ok(root.ok_or(Errno::NOENT)?.to(node))
    }

    /// For the root of a part, its place in the layout.
    fn outside<'a>(&'a self, at: At<'a>) -> At<'a> {
        match at.part.checked_sub(1) {
            Some(index) if at.node == 0 => self.at_layout(self.parts[index as usize].anchor),
            _ => at,
        }
    }

    fn image(&self, at: At<'_>) -> Option<&Image> {
        match at.body() {
            Body::Part(part) => match &self.parts[part as usize - 1].content {
                PartContent::Image(image) => Some(image),
                PartContent::Tree(_) => None,
            },
            _ => None,
        }
    }

    /// The node that has a directory's children.
    fn enter(&self, dir: u64) -> io::Result<At<'_>> {
        let at = self.locate(dir)?;
        if let Some(image) = self.image(at) {
            image
                .stack(&self.blobs)
                .map_err(|fault| self.logged(at, fault))?;
        }
        match at.body() {
            Body::Dir(_) => Ok(at),
            Body::Part(part) => Ok(self.root_of(part).ok_or(Errno::IO)?),
            Body::Symlink(_) => Err(Errno::LOOP.into()),
            _ => Err(Errno::NOTDIR.into()),
        }
    }

    fn describe(&self, at: At<'_>) -> Meta {
        // A part's root goes by the number of its place, which it has before an image is stacked.
        let at = self.outside(at.to(at.listing.inode(at.node)));
        let mut node = at.listing.node(at.node);
        let mut nlink = node.nlink;
        let (kind, size, digest) = match node.body {
            Body::Part(part) => {
                if let PartContent::Tree(listing) = &self.parts[part as usize - 1].content {
                    node = listing.node(0);
                    nlink = node.nlink;
                }
                (Kind::Dir, 0, None)
            }
            Body::Dir(_) => (Kind::Dir, 0, None),
            Body::File(blob) => {
                let row = self.blobs.row(blob);
                (Kind::File, row.size, Some(row.digest))
            }
            Body::Text => {
                let digest = self.text_digests[&at.node];
                (Kind::File, self.text(at).len() as u64, Some(digest))
            }
            Body::Member(extent) => (Kind::File, at.extents[extent as usize].size, None),
            Body::Symlink(target) => (Kind::Symlink, at.listing.bytes(target).len() as u64, None),
            Body::Special | Body::Hardlink(_) => (Kind::Special, 0, None),
        };
        Meta {
            kind,
            mode: node.attrs.mode,
            uid: node.attrs.uid,
            gid: node.attrs.gid,
            size,
            nlink,
            dev: 0,
            ino: at.ino(),
            mtime_ns: node.attrs.mtime_ns,
            ctime_ns: 0,
            digest,
        }
    }

    fn text(&self, at: At<'_>) -> &[u8] {
        match &self.places[at.node as usize - 1].1 {
            Item::Text(text) => text,
            _ => &[],
        }
    }

    fn bytes(&self, at: At<'_>) -> io::Result<Bytes<'_>> {
        match at.body() {
            Body::File(blob) => Ok(Bytes::Blob(blob, 0..self.blobs.row(blob).size)),
            Body::Text => Ok(Bytes::Text(self.text(at))),
            Body::Member(extent) => {
                let extent = &at.extents[extent as usize];
                let start = extent.offset.ok_or(Errno::OPNOTSUPP)?;
                Ok(Bytes::Blob(extent.layer, start..start + extent.size))
            }
            Body::Dir(_) | Body::Part(_) => Err(Errno::ISDIR.into()),
            Body::Symlink(_) => Err(Errno::LOOP.into()),
            Body::Special | Body::Hardlink(_) => Err(Errno::NXIO.into()),
        }
    }

    fn logged(&self, at: At<'_>, fault: Fault) -> io::Error {
        let part = self.layout.path(self.outside(at.to(0)).node);
        let error = Error::from(fault);
        log::error!("{}: {error}", part.join(at.listing.path(at.node)));
        Error::other(error).into()
    }
}

impl Image {
    fn stack(&self, blobs: &Blobs) -> Result<(), Fault> {
        let _lock = self.lock.lock();
        if self.stacked.get().is_none() {
            let outcome: Result<Rootfs, Defect> = match Rootfs::stack(blobs, &self.layers) {
                Ok(rootfs) => Ok(rootfs),
                Err(Fault::Refused(defect)) => Err(defect),
                // Such as a full disk: it may go better next time.
                Err(failed) => return Err(failed),
            };
            self.stacked.get_or_init(|| outcome);
        }
        match self.stacked.get() {
            Some(Err(defect)) => Err(defect.clone().into()),
            _ => Ok(()),
        }
    }
}

struct Children<'a> {
    archive: &'a Archive,
    dir: At<'a>,
    nodes: std::slice::Iter<'a, u32>,
}

impl<'a> Iterator for Children<'a> {
    type Item = (&'a [u8], Meta);

    fn next(&mut self) -> Option<Self::Item> {
        self.nth(0)
    }

    fn nth(&mut self, skipped: usize) -> Option<Self::Item> {
        let &node = self.nodes.nth(skipped)?;
        let meta = self.archive.describe(self.dir.to(node));
        Some((self.dir.listing.name(node), meta))
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        self.nodes.size_hint()
    }
}

impl ExactSizeIterator for Children<'_> {}

impl Tree for Archive {
    fn stat(&self, path: &RelPath) -> io::Result<Meta> {
        path.names().try_fold(self.meta(Self::ROOT)?, |dir, name| {
            self.lookup(dir.ino, name)
        })
    }

    fn list(&self, dir: &RelPath) -> io::Result<Vec<DirEntry>> {
        let entry = |(name, meta): (&[u8], Meta)| DirEntry {
            name: name.to_vec(),
            meta,
        };
        Ok(self.children(self.stat(dir)?.ino)?.map(entry).collect())
    }

    fn open(&self, file: &RelPath) -> io::Result<Box<dyn ReadAt>> {
        let at = self.locate(self.stat(file)?.ino)?;
        let logged = |fault| self.logged(at, fault);
        Ok(match self.bytes(at)? {
            Bytes::Text(text) => Box::new(text.to_vec()),
            Bytes::Blob(blob, _)
                if matches!(at.body(), Body::File(_)) && self.blobs.row(blob).size <= WHOLE =>
            {
                Box::new(self.blobs.load(blob).map_err(logged)?)
            }
            Bytes::Blob(blob, range) => {
                self.blobs.verify(blob).map_err(logged)?;
                let blobs = self.blobs.clone();
                Box::new(OpenFile { blobs, blob, range })
            }
        })
    }

    fn read_link(&self, link: &RelPath) -> io::Result<Vec<u8>> {
        Ok(self.link_target(self.stat(link)?.ino)?.to_vec())
    }
}

struct OpenFile {
    blobs: Arc<Blobs>,
    blob: u32,
    range: Range<u64>,
}

impl ReadAt for OpenFile {
    fn read_at(&self, buf: &mut [u8], offset: u64) -> io::Result<usize> {
        let start = self.range.start.saturating_add(offset).min(self.range.end);
        let end = (start + buf.len() as u64).min(self.range.end);
        let bytes = self.blobs.read(self.blob, start..end)?;
        buf[..bytes.len()].copy_from_slice(&bytes);
        Ok(bytes.len())
    }
}
