//! An image's layers, stacked into one hierarchy as OCI says.

use std::collections::{BTreeMap, HashMap};

use bstr::ByteSlice;

use super::blobs::Blobs;
use crate::archive::defect::{Brief, Checked, Defect, Fault, Locate};
use crate::archive::format::layer::{Member, MemberKind, Scanner};
use crate::archive::format::limits::{self, Limit};
use crate::archive::format::listing::{Attrs, Body, Listing};
use crate::archive::format::tree::split;

/// A million headers can imply 128 million directories, so the memory they take has a bound too.
const MEMORY: Limit = Limit(400 << 20, "bytes of memory to list an image");
const BYTES_PER_NAME: usize = 300;
const READ_SIZE: u64 = 64 << 10;

const IMPLIED_DIR: Attrs = Attrs::plain(0o755);

pub struct Rootfs {
    pub listing: Listing,
    /// What [`Body::Member`] points at.
    pub extents: Vec<Extent>,
    /// What is wrong with the layers but does not hinder reading.
    pub finding: Option<Defect>,
}

/// Where a file's content lies.
pub struct Extent {
    pub layer: u32,
    /// `None` for a sparse file, whose content is not in one piece.
    pub offset: Option<u64>,
    pub size: u64,
}

impl Rootfs {
    pub fn stack(blobs: &Blobs, layers: &[u32]) -> Result<Self, Fault> {
        limits::IMAGE.check_sum(layers.iter().map(|&layer| blobs.row(layer).size))?;
        let mut stack = Stack::default();
        let (mut headers, mut finding) = (0, None);
        for &layer in layers {
            let row = blobs.row(layer);
            let mut members = Vec::new();
            let mut scanner = Scanner::default();
            while scanner.wanted() < row.size {
                let start = scanner.wanted() / READ_SIZE * READ_SIZE;
                let bytes = blobs.read(layer, start..start + READ_SIZE)?;
                let mut keep = |member: Member| {
                    let target = match &member.kind {
                        MemberKind::Symlink(target) | MemberKind::Hardlink(target) => target.len(),
                        _ => 0,
                    };
                    let cost = member.path.len() + 2 * target + size_of::<Member>();
                    members.push(member);
                    stack.spend(cost)
                };
                scanner.feed(start, &bytes, &mut keep).within(|| row)?;
            }
            headers += scanner.headers;
            limits::TAR_HEADERS.check(headers)?;
            let minor_defect = scanner.finish(row.size).within(|| row)?;
            finding = finding.or(minor_defect.map(|minor_defect| minor_defect.within(|| row)));
            stack.add_layer(layer, members).within(|| row)?;
        }
        let mut flat = Flat::default();
        flat.listing.push(0, b"", IMPLIED_DIR, Body::DIR);
        flat.add_children(0, stack.root, &stack.leaves);
        flat.listing.finish()?;
        Ok(Self {
            listing: flat.listing,
            extents: flat.extents,
            finding: finding.or(stack.broken_link),
        })
    }
}

type Names = BTreeMap<Box<[u8]>, Place>;

#[derive(Clone)]
enum Place {
    Dir(Box<(Attrs, Names)>),
    /// An index into [`Stack::leaves`], shared by hard links.
    Leaf(usize),
}

/// Anything but a directory, with the layer that it came from.
type Leaf = (Attrs, MemberKind, u32);

#[derive(Default)]
struct Stack {
    root: Names,
    leaves: Vec<Leaf>,
    spent: u64,
    /// The first hard link that leads to no file.
    broken_link: Option<Defect>,
}

impl Stack {
    fn spend(&mut self, bytes: usize) -> Checked {
        self.spent += bytes as u64;
        MEMORY.check(self.spent)
    }

    fn add_layer(&mut self, layer: u32, members: Vec<Member>) -> Checked {
        // Whiteouts act only on the layers below, wherever they stand in this one.
        for Member { path, kind, .. } in &members {
            let (dir, name) = split(path);
            match kind {
                MemberKind::Whiteout => drop(self.find_dir(dir).map(|names| names.remove(name))),
                MemberKind::Opaque => drop(self.find_dir(path).map(Names::clear)),
                _ => {}
            }
        }
        for Member { path, attrs, kind } in members {
            let (dir, name) = split(&path);
            let place = match kind {
                _ if path.is_empty() => continue,
                MemberKind::Whiteout | MemberKind::Opaque => continue,
                MemberKind::Dir => Place::Dir(Box::new((attrs, Names::new()))),
                MemberKind::Hardlink(target) => {
                    let Some(place) = self.find_leaf(&target) else {
                        let (path, target) = (Brief(&path), Brief(&target));
                        self.broken_link.get_or_insert_with(|| {
                            let cause = "which is no file, and is left out";
                            Defect::invalid(format_args!("'{path}' links to '{target}', {cause}"))
                        });
                        continue;
                    };
                    place
                }
                _ => {
                    self.leaves.push((attrs, kind, layer));
                    Place::Leaf(self.leaves.len() - 1)
                }
            };
            let (names, implied) = make_dirs(&mut self.root, dir);
            match (names.get_mut(name), place) {
                (Some(Place::Dir(lower)), Place::Dir(_)) => lower.0 = attrs,
                (_, place) => drop(names.insert(name.into(), place)),
            }
            // A directory with one entry still takes a whole node of its map.
            self.spend(BYTES_PER_NAME * (1 + 2 * implied))?;
        }
        Ok(())
    }

    fn find_dir(&mut self, path: &[u8]) -> Option<&mut Names> {
        names(path).try_fold(&mut self.root, |dir, name| match dir.get_mut(name)? {
            Place::Dir(dir) => Some(&mut dir.1),
            Place::Leaf(_) => None,
        })
    }

    fn find_leaf(&mut self, path: &[u8]) -> Option<Place> {
        let (dir, name) = split(path);
        let place = self.find_dir(dir)?.get(name);
        place
            .filter(|place| matches!(place, Place::Leaf(_)))
            .cloned()
    }
}

fn names(path: &[u8]) -> impl Iterator<Item = &[u8]> {
    path.split_str("/").filter(|name| !name.is_empty())
}

/// The directory at `path`, and how many directories had to be made for it.
fn make_dirs<'a>(mut dir: &'a mut Names, path: &[u8]) -> (&'a mut Names, usize) {
    let mut made = 0;
    for name in names(path) {
        if !matches!(dir.get(name), Some(Place::Dir(_))) {
            let implied = Place::Dir(Box::new((IMPLIED_DIR, Names::new())));
            dir.insert(name.into(), implied);
            made += 1;
        }
        let Some(Place::Dir(child)) = dir.get_mut(name) else {
            unreachable!("a directory was just put there");
        };
        dir = &mut child.1;
    }
    (dir, made)
}

#[derive(Default)]
struct Flat {
    listing: Listing,
    extents: Vec<Extent>,
    /// The node of the first name of each leaf.
    first_names: HashMap<usize, u32>,
}

impl Flat {
    fn add_children(&mut self, dir: u32, names: Names, leaves: &[Leaf]) {
        for (name, place) in names {
            match place {
                Place::Dir(child) => {
                    let node = self.listing.push(dir, &name, child.0, Body::DIR);
                    self.add_children(node, child.1, leaves);
                }
                Place::Leaf(leaf) => self.add_leaf(dir, &name, leaf, &leaves[leaf]),
            }
        }
    }

    fn add_leaf(&mut self, dir: u32, name: &[u8], index: usize, leaf: &Leaf) {
        let &(attrs, ref kind, layer) = leaf;
        if let Some(&first) = self.first_names.get(&index) {
            let node = self.listing.push(dir, name, attrs, Body::Hardlink(first));
            return self.listing.link(node, first);
        }
        let body = match *kind {
            MemberKind::File { offset, size } => {
                self.extents.push(Extent {
                    layer,
                    offset,
                    size,
                });
                Body::Member(self.extents.len() as u32 - 1)
            }
            MemberKind::Symlink(ref target) => Body::Symlink(self.listing.store(target)),
            _ => Body::Special,
        };
        let node = self.listing.push(dir, name, attrs, body);
        self.first_names.insert(index, node);
    }
}
