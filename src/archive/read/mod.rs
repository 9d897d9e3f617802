//! An open archive: its manifest and trees in memory, and its content left in the file.

pub mod blobs;
mod cache;
mod inodes;
pub mod layout;
mod rootfs;
pub mod structure;
pub mod summary;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::Path;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use self::blobs::Blobs;
use self::layout::Item;
use self::rootfs::Rootfs;
use super::defect::{Defect, Fault, Locate};
use super::format::limits;
use super::format::listing::{Attrs, Body, Listing};
use super::format::manifest::Manifest;
use super::format::rows::Kinds;
use super::format::tree::{self, Content, TreeEntry};
use crate::{Context, Digest, RelPath, Result};

/// A `.work` file as a read-only hierarchy.
pub struct Archive {
    pub(super) blobs: Arc<Blobs>,
    /// The places that the manifest gives, in which the parts are attached.
    pub(super) places: Vec<(RelPath, Item)>,
    /// The same as a listing, in which node N + 1 is place N.
    layout: Listing,
    /// Parts by their number less one; the layout is part 0.
    parts: Vec<Part>,
    /// The digests of the places that are pieces of the manifest, by node.
    text_digests: HashMap<u32, Digest>,
    pub(super) trees: BTreeMap<u32, Arc<Listing>>,
    totals: Totals,
    /// Broken rules that were met while opening, and that do not hinder reading.
    minor_defects: Vec<Defect>,
    report: OnceLock<structure::StructureReport>,
}

struct Part {
    /// The node of the layout where the part's root is shown.
    anchor: u32,
    content: PartContent,
}

enum PartContent {
    Tree(Arc<Listing>),
    Image(Box<Image>),
}

/// Stacked when first entered.
struct Image {
    layers: Vec<u32>,
    stacked: OnceLock<Result<Rootfs, Defect>>,
    lock: Mutex<()>,
}

/// What restoring the Work comes to. A tree that is used twice counts twice.
#[derive(Clone, Copy, Default)]
pub(super) struct Totals {
    pub entries: u64,
    pub bytes: u64,
}

impl Archive {
    /// Opens an archive, demanding only what makes it safe to read: the framing, the blob table,
    /// the trees and the limits. [`Archive::findings`] has the rest.
    pub fn open(path: &Path) -> Result<Self> {
        let open = || Self::of_blobs(Blobs::open(path)?);
        open().with_context(|| format!("cannot open {}", path.display()))
    }

    /// Opens an archive that breaks no rule which can be checked without reading its content.
    pub(super) fn open_strictly(path: &Path) -> Result<Self, Fault> {
        Self::strictly(Blobs::open(path)?)
    }

    pub(super) fn strictly(blobs: Arc<Blobs>) -> Result<Self, Fault> {
        if let Some(finding) = &blobs.manifest.finding {
            return Err(finding.clone().into());
        }
        let archive = Self::of_blobs(blobs)?;
        match archive.report().faults.first() {
            Some(fault) => Err(fault.clone()),
            None => Ok(archive),
        }
    }

    fn of_blobs(blobs: Arc<Blobs>) -> Result<Self, Fault> {
        let places = layout::items(&blobs.manifest)?;
        blobs.check_length()?;
        let mut archive = Self {
            minor_defects: blobs.manifest.finding.iter().cloned().collect(),
            blobs,
            places,
            layout: Listing::default(),
            parts: Vec::new(),
            text_digests: HashMap::new(),
            trees: BTreeMap::new(),
            totals: Totals::default(),
            report: OnceLock::new(),
        };
        archive.read_trees()?;
        archive.totals = Totals::of(archive.manifest(), &archive.places, |blob| {
            Totals::of_tree(&archive.trees[&blob], archive.manifest())
        })?;
        archive.lay_out().within(|| "manifest")?;
        Ok(archive)
    }

    /// One at a time, so that only one tree's text is ever in memory.
    fn read_trees(&mut self) -> Result<(), Fault> {
        for (path, item) in &self.places {
            if let Item::Tree(blob) = *item
                && !self.trees.contains_key(&blob)
            {
                let rows = &self.blobs.manifest.rows;
                let parsed = self.blobs.parse(blob, |text| tree::parse(text, rows));
                let parsed = parsed.within(|| format!("the tree of {path}/"))?;
                let place = || format!("the tree of {path}/: {}", self.blobs.row(blob));
                let (listing, minor_defect) = parsed.within(place)?;
                self.trees.insert(blob, Arc::new(listing));
                self.minor_defects
                    .extend(minor_defect.map(|minor_defect| minor_defect.within(place)));
            }
        }
        Ok(())
    }

    fn lay_out(&mut self) -> Result<(), Defect> {
        let created = self.manifest().json().get("createdAt").str();
        let created = created.parse().map_or(0, jiff::Timestamp::as_nanosecond);
        let (uid, gid) = (rustix::process::geteuid(), rustix::process::getegid());
        let attrs = |mode| Attrs {
            uid: uid.as_raw(),
            gid: gid.as_raw(),
            mode,
            mtime_ns: created,
        };
        self.layout.push(0, b"", attrs(0o755), Body::DIR);
        let mut directories = HashMap::from([(&b""[..], 0)]);
        for (node, (path, item)) in (1..).zip(&self.places) {
            let mut attach = |content| {
                self.parts.push(Part {
                    anchor: node,
                    content,
                });
                (Body::Part(self.parts.len() as u32), 0o755)
            };
            let (body, mode) = match item {
                Item::Dir => {
                    directories.insert(path.as_bytes(), node);
                    (Body::DIR, 0o755)
                }
                Item::Manifest => (Body::File(self.blobs.manifest_blob()), 0o644),
                Item::Blob(blob) => (Body::File(*blob), 0o644),
                Item::Text(text) => {
                    self.text_digests.insert(node, Digest::of(text));
                    (Body::Text, 0o644)
                }
                Item::Symlink(target) => (Body::Symlink(self.layout.store(target.as_ref())), 0o777),
                Item::Tree(blob) => attach(PartContent::Tree(self.trees[blob].clone())),
                Item::Rootfs(layers) => attach(PartContent::Image(Box::new(Image {
                    layers: layers.clone(),
                    stacked: OnceLock::new(),
                    lock: Mutex::new(()),
                }))),
            };
            let (dir, name) = tree::split(path.as_bytes());
            self.layout.push(directories[dir], name, attrs(mode), body);
        }
        self.layout.finish()
    }

    pub(super) fn manifest(&self) -> &Manifest {
        &self.blobs.manifest
    }

    /// Every entry of the layout but the stacked images, under its recorded name, in path order.
    pub(super) fn entries(&self) -> Vec<TreeEntry> {
        let rows = &self.manifest().rows;
        let mut entries = Vec::new();
        for (path, item) in &self.places {
            let content = match item {
                Item::Dir => Content::Dir,
                Item::Manifest => Content::of_row(self.blobs.row(self.blobs.manifest_blob())),
                Item::Blob(blob) => Content::of_row(self.blobs.row(*blob)),
                Item::Text(text) => Content::of_bytes(text),
                Item::Symlink(target) => Content::Symlink(target.clone().into()),
                Item::Rootfs(_) => continue,
                Item::Tree(blob) => {
                    let tree = tree::entries(&self.trees[blob], rows).into_iter();
                    entries.extend(tree.map(|entry| entry.moved_into(path)));
                    continue;
                }
            };
            entries.push(TreeEntry::bare(path.clone(), content));
        }
        entries.sort_by(|a, b| a.path.cmp(&b.path));
        entries
    }

    /// Names the content: it is the digest of the manifest, which has the digest of all else.
    pub fn identity(&self) -> Digest {
        self.blobs.row(self.blobs.manifest_blob()).digest
    }

    /// The length of the file.
    pub fn size(&self) -> u64 {
        self.manifest().file_size()
    }
}

impl Totals {
    pub fn of_tree(tree: &Listing, manifest: &Manifest) -> Self {
        let sizes = tree.nodes().iter().map(|node| match node.body {
            Body::File(blob) => manifest.row(blob).size,
            _ => 0,
        });
        Self {
            entries: tree.nodes().len() as u64,
            bytes: sizes.sum(),
        }
    }

    /// Adds up a Work, given the totals of each of its trees, and checks the limits on the sums.
    pub fn of(
        manifest: &Manifest,
        places: &[(RelPath, Item)],
        of_tree: impl Fn(u32) -> Self,
    ) -> Result<Self, Defect> {
        let mut sum = Self::default();
        let mut layers = BTreeSet::new();
        for (_, item) in places {
            match item {
                Item::Tree(blob) => {
                    let tree = of_tree(*blob);
                    sum.entries = limits::ENTRIES.check_sum([sum.entries, tree.entries])?;
                    sum.bytes = limits::RESTORED.check_sum([sum.bytes, tree.bytes])?;
                }
                Item::Rootfs(stacked) => layers.extend(stacked.iter().copied()),
                _ => {}
            }
        }
        let contexts = manifest.json().list("contexts");
        let agents = contexts.flat_map(|context| manifest.blob(context, "agentsBlob", Kinds::FILE));
        let sizes = agents.chain(layers).map(|blob| manifest.row(blob).size);
        sum.bytes = limits::RESTORED.check_sum(sizes.chain([sum.bytes]))?;
        Ok(sum)
    }
}
