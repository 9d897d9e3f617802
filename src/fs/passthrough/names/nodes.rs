//! The inodes that the kernel knows, each by its names. No node holds a descriptor.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use fuser::{FileHandle, INodeNo};
use rustc_hash::FxHashMap;

use crate::RelPath;
use crate::fs::indexes::Indexes;
use crate::fs::passthrough::handles::OpenInode;
use crate::fs::passthrough::stat::{Identity, Stamp, Stat};

/// How long the kernel trusts an entry of a watched directory. A change with no event shows by then.
pub const WATCHED_TTL: Duration = Duration::from_secs(600);
const UNWATCHED_TTL: Duration = Duration::from_secs(1);

/// Inode numbers from here up are made up, and the top half belongs to `indexes/`.
const MADE_UP: u64 = 1 << 62;

/// A name in a directory that the kernel knows.
pub type Place<'a> = (INodeNo, &'a [u8]);

type Name = (INodeNo, Arc<[u8]>);

pub struct Node {
    /// What the kernel was last told.
    pub stat: Stat,
    /// The state after our own last change, of which the kernel knows already.
    pub own: Stamp,
    /// The last state that a change in the source was announced for.
    pub announced: Stamp,
    /// The state whose pages or listing the kernel holds, and since when.
    pub cached: Option<(Stamp, Instant)>,
    /// Whether inotify reports changes to a directory's entries.
    pub watched: bool,
    /// Counts the changes found in a directory. If it rose while we replied, the reply's
    /// entries may be stale, and the invalidation came before the kernel had them.
    pub changes: u64,
    /// Whether it lost its last name through the mount. A link count of zero does not tell:
    /// a file that is being deleted in the source shows one too.
    pub removed: bool,
    pub open: Weak<OpenInode>,
    /// Handles that are open for writing.
    pub writers: u32,
    /// Whether it is open through the page cache without being at rest. See `page_cache`.
    pub is_read_while_changing: bool,
    /// Handles that are open for listing.
    pub listers: Vec<FileHandle>,
    /// The first is the way to the file. The kernel caches no other.
    names: Vec<Name>,
    children: FxHashMap<Arc<[u8]>, INodeNo>,
    lookups: u64,
}

impl Node {
    fn new(stat: Stat) -> Self {
        Self {
            stat,
            own: Stamp::default(),
            announced: Stamp::default(),
            cached: None,
            watched: false,
            changes: 0,
            removed: false,
            open: Weak::new(),
            writers: 0,
            is_read_while_changing: false,
            listers: Vec::new(),
            names: Vec::with_capacity(1),
            children: FxHashMap::default(),
            lookups: 0,
        }
    }

    pub fn parent(&self) -> Option<INodeNo> {
        self.names.first().map(|name| name.0)
    }

    pub fn name(&self) -> Option<&[u8]> {
        self.names.first().map(|name| &*name.1)
    }

    pub fn is_first_name(&self, (parent, name): Place) -> bool {
        let first = self.names.first();
        first.is_some_and(|first| first.0 == parent && *first.1 == *name)
    }

    pub fn children(&self) -> impl Iterator<Item = (&[u8], INodeNo)> {
        self.children.iter().map(|(name, ino)| (&**name, *ino))
    }
}

pub struct Nodes {
    nodes: FxHashMap<INodeNo, Box<Node>>,
    by_identity: FxHashMap<Identity, INodeNo>,
    source_dev: u64,
}

impl Nodes {
    pub fn new(root: Stat) -> Self {
        Self {
            nodes: FxHashMap::from_iter([(INodeNo::ROOT, Box::new(Node::new(root)))]),
            by_identity: FxHashMap::default(),
            source_dev: root.identity.dev,
        }
    }

    pub fn get(&self, ino: INodeNo) -> Option<&Node> {
        self.nodes.get(&ino).map(Box::as_ref)
    }

    pub(super) fn get_mut(&mut self, ino: INodeNo) -> Option<&mut Node> {
        self.nodes.get_mut(&ino).map(Box::as_mut)
    }

    pub fn child(&self, parent: INodeNo, name: &[u8]) -> Option<INodeNo> {
        self.get(parent)?.children.get(name).copied()
    }

    pub fn changes_in(&self, dir: INodeNo) -> u64 {
        self.get(dir).map_or(0, |node| node.changes)
    }

    pub fn find(&self, identity: &Identity) -> Option<INodeNo> {
        self.by_identity.get(identity).copied()
    }

    pub fn at(&self, path: &RelPath) -> Option<INodeNo> {
        let mut names = path.names();
        names.try_fold(INodeNo::ROOT, |dir, name| self.child(dir, name))
    }

    /// The node `ino` and each directory above it.
    pub fn ancestors(&self, ino: INodeNo) -> impl Iterator<Item = (INodeNo, &Node)> {
        let with_node = |ino| Some((ino, self.get(ino)?));
        std::iter::successors(with_node(ino), move |(_, node)| with_node(node.parent()?))
    }

    /// Where the node was last seen; `None` once it has no name.
    pub fn path(&self, ino: INodeNo) -> Option<RelPath> {
        let mut names = Vec::with_capacity(8);
        for (step, node) in self.ancestors(ino) {
            if step == INodeNo::ROOT {
                names.reverse();
                return RelPath::new(names.join(&b'/')).ok();
            }
            names.push(&*node.names.first()?.1);
        }
        None
    }

    /// How long the kernel may trust the node's names.
    pub(super) fn name_ttl(&self, ino: INodeNo) -> Duration {
        match self.get(ino) {
            Some(node) if node.names.len() == 1 && !node.stat.is_hard_linked() => {
                self.ttl_in_parent(node)
            }
            _ => Duration::ZERO,
        }
    }

    /// How long the kernel may trust the node's attributes.
    pub fn attr_ttl(&self, ino: INodeNo) -> Duration {
        match self.get(ino) {
            // The kernel must ask at each read, for the true size and so that `page_cache` can act.
            Some(node) if node.writers > 0 || node.is_read_while_changing => Duration::ZERO,
            Some(node) if ino == INodeNo::ROOT => ttl(node.watched),
            Some(node) if node.stat.is_dir() => self.ttl_in_parent(node).min(ttl(node.watched)),
            Some(node) => self
                .ttl_in_parent(node)
                .min(ttl(!node.stat.is_hard_linked())),
            None => Duration::ZERO,
        }
    }

    fn ttl_in_parent(&self, node: &Node) -> Duration {
        let parent = node.parent().filter(|parent| *parent != Indexes::ROOT);
        parent
            .and_then(|parent| self.get(parent))
            .map_or(Duration::ZERO, |parent| ttl(parent.watched))
    }

    /// Adds a node with no name. It has the backing file's inode number where that is free, so
    /// that git's index stays valid on both sides and from one mount to the next.
    pub(super) fn insert(&mut self, stat: Stat) -> INodeNo {
        let Identity { dev, ino, .. } = stat.identity;
        let real = (dev == self.source_dev && (2..MADE_UP).contains(&ino)).then_some(ino);
        let hasher = BuildHasherDefault::<DefaultHasher>::default();
        let made_up = (0u64..).map(|attempt| MADE_UP | hasher.hash_one((dev, ino, attempt)) >> 2);
        let mut numbers = real.into_iter().chain(made_up).map(INodeNo);
        let free = numbers.find(|number| !self.nodes.contains_key(number));
        let free = free.expect("the numbers never run out");
        self.nodes.insert(free, Box::new(Node::new(stat)));
        self.by_identity.insert(stat.identity, free);
        free
    }

    /// Adds or renews a node that has a name in the root and yet is not among its children.
    pub(super) fn set_hidden(&mut self, ino: INodeNo, name: &[u8], stat: Stat) {
        let node = self
            .nodes
            .entry(ino)
            .or_insert_with(|| Box::new(Node::new(stat)));
        (node.stat, node.names) = (stat, vec![(INodeNo::ROOT, name.into())]);
    }

    /// Records that a reply gives the kernel one more reference to the node, with `stat`.
    pub(super) fn add_reference(&mut self, ino: INodeNo, stat: Stat) {
        if let Some(node) = self.get_mut(ino) {
            node.lookups += 1;
            node.stat = stat;
        }
    }

    pub(super) fn forget(&mut self, ino: INodeNo, lookups: u64) {
        let Some(node) = self.get_mut(ino) else {
            return;
        };
        node.lookups = node.lookups.saturating_sub(lookups);
        if node.lookups > 0 || ino == INodeNo::ROOT {
            return;
        }
        let children: Vec<_> = node.children.keys().cloned().collect();
        // This is no change in its directories, so it must not count as one.
        for (parent, name) in std::mem::take(&mut node.names) {
            if let Some(dir) = self.get_mut(parent) {
                dir.children.remove(&name);
            }
        }
        for name in children {
            self.detach((ino, &name));
        }
        self.retire(ino);
        self.nodes.remove(&ino);
    }

    /// Gives the node one more name, which must be free.
    pub(super) fn attach(&mut self, ino: INodeNo, (parent, name): Place) {
        let name: Arc<[u8]> = name.into();
        if ino != parent
            && let [Some(node), Some(dir)] = self.nodes.get_disjoint_mut([&ino, &parent])
        {
            dir.children.insert(name.clone(), ino);
            node.names.push((parent, name));
        }
    }

    /// Takes a name away, and says whose it was.
    pub(super) fn detach(&mut self, (parent, name): Place) -> Option<INodeNo> {
        let dir = self.get_mut(parent)?;
        let ino = dir.children.remove(name)?;
        dir.changes += 1;
        let names = &mut self.get_mut(ino)?.names;
        names.retain(|other| other.0 != parent || *other.1 != *name);
        Some(ino)
    }

    /// Takes away a name that we removed ourselves.
    pub(super) fn unlink(&mut self, place: Place) {
        if let Some(ino) = self.detach(place)
            && let Some(node) = self.get_mut(ino)
        {
            if node.stat.is_hard_linked() {
                node.stat.nlink -= 1;
            } else {
                (node.stat.nlink, node.removed) = (0, true);
                self.retire(ino);
            }
        }
    }

    /// Leaves the node to those who hold it: no lookup will find it again.
    pub(super) fn retire(&mut self, ino: INodeNo) {
        self.detach_all(ino);
        if let Some(identity) = self.get(ino).map(|node| node.stat.identity)
            && self.find(&identity) == Some(ino)
        {
            self.by_identity.remove(&identity);
        }
    }

    pub(super) fn detach_all(&mut self, ino: INodeNo) {
        let names = self
            .get_mut(ino)
            .map(|node| std::mem::take(&mut node.names));
        for (parent, name) in names.unwrap_or_default() {
            self.detach((parent, &name));
        }
    }

    /// Follows a rename through the mount.
    pub(super) fn rename(&mut self, from: Place, to: Place, exchange: bool) {
        if !exchange {
            self.unlink(to);
        }
        let moves = [(self.detach(from), to), (self.detach(to), from)];
        for (ino, place) in moves {
            if let Some(ino) = ino {
                self.attach_first(ino, place);
            }
        }
    }

    /// The kernel moves a dentry with its lifetime, so a renamed name may be the cached one.
    fn attach_first(&mut self, ino: INodeNo, place: Place) {
        self.attach(ino, place);
        if let Some(node) = self.get_mut(ino).filter(|node| !node.names.is_empty()) {
            node.names.rotate_right(1);
        }
    }

    #[cfg(test)]
    pub(super) fn has_only_root(&self) -> bool {
        self.by_identity.is_empty() && self.nodes.values().map(|node| node.children.len()).eq([0])
    }
}

fn ttl(watched: bool) -> Duration {
    if watched { WATCHED_TTL } else { UNWATCHED_TTL }
}
