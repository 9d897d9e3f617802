//! The inodes that the kernel knows, each by its names. No node holds a descriptor.
//!
//! The table mirrors the kernel's dentries, and not the disk: a name that went stale behind the
//! mount stays until a lookup finds that out. So a request that came through a stale dentry
//! always meets the stale name, fails with `ESTALE`, and is sent again after a fresh lookup.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use fuser::{FileHandle, INodeNo};
use rustc_hash::FxHashMap;

use super::handles::OpenInode;
use super::moves::Moves;
use super::stat::{Identity, Stamp, Stat};
use crate::RelPath;
use crate::fs::indexes::Indexes;

/// How long the kernel trusts what inotify vouches for. It bounds the life of what inotify misses.
pub const WATCHED_TTL: Duration = Duration::from_secs(600);
const UNWATCHED_TTL: Duration = Duration::from_secs(1);

/// Inode numbers from here up are made up, and the top half belongs to `indexes/`.
const MADE_UP: u64 = 1 << 62;

type Name = (INodeNo, Arc<[u8]>);

pub struct Node {
    /// What the kernel was last told.
    pub stat: Stat,
    /// The state after our own last change, which is no news to the kernel.
    pub own: Stamp,
    /// The last outside change that was announced.
    pub heard: Stamp,
    /// The state whose pages or listing the kernel holds, and since when.
    pub cached: Option<(Stamp, Instant)>,
    pub moves: Option<Box<Moves>>,
    /// Whether inotify reports changes to a directory's entries.
    pub watched: bool,
    /// Counts the changes found in a directory. What the kernel has yet to be given cannot be
    /// expired, so a reply that a change has overtaken must see to that itself.
    pub changes: u64,
    /// Whether it lost its last name through the mount. A link count of zero does not tell:
    /// a file that is being deleted behind the mount shows one too.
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
            heard: Stamp::default(),
            cached: None,
            moves: None,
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

    pub fn is_first_name(&self, parent: INodeNo, name: &[u8]) -> bool {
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

    pub fn get_mut(&mut self, ino: INodeNo) -> Option<&mut Node> {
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

    /// Each path by which a request for `name` in `dir` may have come just now.
    pub fn ways_to(&self, dir: INodeNo, name: &[u8]) -> Vec<RelPath> {
        let (mut ways, mut below) = (Vec::new(), name.to_vec());
        for (_, node) in self.ancestors(dir) {
            let recent = node.moves.iter().flat_map(|moves| moves.recent_paths());
            ways.extend(recent.map(|path| path.join(&below)));
            if let Some((_, name)) = node.names.first() {
                below = [name, &below[..]].join(&b'/');
            }
        }
        ways.extend(self.path(dir).map(|path| path.join(name)));
        ways
    }

    fn remember_path(&mut self, dir: INodeNo) {
        let path = self.path(dir);
        if let Some(node) = self.get_mut(dir) {
            node.moves.get_or_insert_default().leave(path);
        }
    }

    pub fn moves_of(&mut self, ino: INodeNo) -> Option<&mut Moves> {
        self.get_mut(ino)?.moves.as_deref_mut()
    }

    /// How long the kernel may trust the node's names.
    pub fn entry_ttl(&self, ino: INodeNo) -> Duration {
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
            // Those who write a file together with outsiders need its true size at all times.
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
    pub fn insert(&mut self, stat: Stat) -> INodeNo {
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
    pub fn set_hidden(&mut self, ino: INodeNo, name: &[u8], stat: Stat) {
        let node = self
            .nodes
            .entry(ino)
            .or_insert_with(|| Box::new(Node::new(stat)));
        (node.stat, node.names) = (stat, vec![(INodeNo::ROOT, name.into())]);
    }

    /// Records that a reply gives the kernel one more reference to the node, with `stat`.
    pub fn hand_out(&mut self, ino: INodeNo, stat: Stat) {
        if let Some(node) = self.get_mut(ino) {
            node.lookups += 1;
            node.stat = stat;
        }
    }

    pub fn forget(&mut self, ino: INodeNo, lookups: u64) {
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
            self.detach(ino, &name);
        }
        self.retire(ino);
        self.nodes.remove(&ino);
    }

    /// Gives the node one more name, which must be free.
    pub fn attach(&mut self, ino: INodeNo, parent: INodeNo, name: &[u8]) {
        let name: Arc<[u8]> = name.into();
        if ino != parent
            && let [Some(node), Some(dir)] = self.nodes.get_disjoint_mut([&ino, &parent])
        {
            dir.children.insert(name.clone(), ino);
            node.names.push((parent, name));
        }
    }

    /// Takes a name away, and says whose it was.
    pub fn detach(&mut self, parent: INodeNo, name: &[u8]) -> Option<INodeNo> {
        let dir = self.get_mut(parent)?;
        let ino = dir.children.remove(name)?;
        dir.changes += 1;
        let names = &mut self.get_mut(ino)?.names;
        names.retain(|other| other.0 != parent || *other.1 != *name);
        Some(ino)
    }

    /// Takes away a name that we removed ourselves.
    pub fn unlink(&mut self, parent: INodeNo, name: &[u8]) {
        if let Some(ino) = self.detach(parent, name)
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

    /// Takes away a name that no longer leads to its node.
    ///
    /// A request may still be on its way through the cached dentry, and must not reach the file
    /// under some new name. So the file will get a new node. A directory keeps its own, for the
    /// sake of whoever stands in it.
    pub fn displace(&mut self, parent: INodeNo, name: &[u8]) {
        let Some(ino) = self.child(parent, name) else {
            return;
        };
        match self.get(ino) {
            Some(node) if node.stat.is_dir() => self.remember_path(ino),
            Some(node) if node.is_first_name(parent, name) => self.retire(ino),
            _ => {}
        }
        self.detach(parent, name);
    }

    /// Leaves the node to those who hold it: no lookup will find it again.
    pub fn retire(&mut self, ino: INodeNo) {
        self.detach_all(ino);
        if let Some(identity) = self.get(ino).map(|node| node.stat.identity)
            && self.find(&identity) == Some(ino)
        {
            self.by_identity.remove(&identity);
        }
    }

    fn detach_all(&mut self, ino: INodeNo) {
        let names = self
            .get_mut(ino)
            .map(|node| std::mem::take(&mut node.names));
        for (parent, name) in names.unwrap_or_default() {
            self.detach(parent, &name);
        }
    }

    /// Follows a rename of ours.
    pub fn rename(&mut self, from: (INodeNo, &[u8]), to: (INodeNo, &[u8]), exchange: bool) {
        if !exchange {
            self.unlink(to.0, to.1);
        }
        let moves = [
            (self.detach(from.0, from.1), to),
            (self.detach(to.0, to.1), from),
        ];
        for (ino, (parent, name)) in moves {
            if let Some(ino) = ino {
                self.attach_first(ino, parent, name);
            }
        }
    }

    /// The kernel moves a dentry with its lifetime, so a renamed name may be the cached one.
    fn attach_first(&mut self, ino: INodeNo, parent: INodeNo, name: &[u8]) {
        self.attach(ino, parent, name);
        if let Some(node) = self.get_mut(ino).filter(|node| !node.names.is_empty()) {
            node.names.rotate_right(1);
        }
    }

    /// Follows a directory that was renamed behind the mount, unless that would close a loop.
    pub fn follow_move(&mut self, ino: INodeNo, parent: INodeNo, name: &[u8]) -> bool {
        if self.ancestors(parent).any(|(above, _)| above == ino) {
            return false;
        }
        self.remember_path(ino);
        self.detach_all(ino);
        self.displace(parent, name);
        self.attach(ino, parent, name);
        true
    }
}

fn ttl(watched: bool) -> Duration {
    if watched { WATCHED_TTL } else { UNWATCHED_TTL }
}

#[cfg(test)]
mod tests {
    use std::fs::{self, File};

    use super::*;

    const ROOT: INodeNo = INodeNo::ROOT;

    /// A table that knows the directories `a` and `a/b` and the file `a/b/note`.
    fn sample() -> (Nodes, [INodeNo; 3]) {
        let source = tempfile::tempdir().unwrap();
        fs::create_dir_all(source.path().join("a/b")).unwrap();
        fs::write(source.path().join("a/b/note"), "").unwrap();
        let root = File::open(source.path()).unwrap();
        let mut nodes = Nodes::new(Stat::of(&root).unwrap());
        let mut parent = ROOT;
        let inos = ["a", "a/b", "a/b/note"].map(|path| {
            let stat = Stat::at(&root, path.as_bytes()).unwrap();
            let ino = nodes.insert(stat);
            let name = path.rsplit('/').next().unwrap();
            nodes.attach(ino, std::mem::replace(&mut parent, ino), name.as_bytes());
            nodes.hand_out(ino, stat);
            ino
        });
        (nodes, inos)
    }

    #[test]
    fn a_rename_carries_all_below_it() {
        let (mut nodes, [a, _, note]) = sample();
        nodes.rename((a, b"b"), (ROOT, b"c"), false);
        assert_eq!(nodes.path(note).unwrap().as_bytes(), b"c/note");
    }

    #[test]
    fn a_request_may_come_by_a_path_that_was_just_lost() {
        let (mut nodes, [a, b, _]) = sample();
        assert!(nodes.follow_move(a, ROOT, b"c"));
        nodes.displace(a, b"b");
        let ways = nodes.ways_to(b, b"new");
        assert_eq!(ways, [RelPath::new("c/b/new").unwrap()]);
        let ways = nodes.ways_to(a, b"new");
        assert_eq!(ways, ["a/new", "c/new"].map(|it| RelPath::new(it).unwrap()));
    }

    #[test]
    fn a_directory_never_moves_into_itself() {
        let (mut nodes, [a, b, _]) = sample();
        assert!(!nodes.follow_move(a, b, b"a"));
    }

    #[test]
    fn a_number_is_not_used_again_until_the_kernel_forgets_it() {
        let (mut nodes, [_, b, note]) = sample();
        let stat = nodes.get(note).unwrap().stat;
        nodes.displace(b, b"note");
        assert_eq!(nodes.find(&stat.identity), None);
        assert_ne!(nodes.insert(stat), note);
        nodes.forget(note, 1);
        assert_eq!(nodes.insert(stat), note);
    }

    #[test]
    fn forgetting_in_any_order_leaves_only_the_root() {
        for order in [[0, 1, 2], [2, 1, 0], [1, 2, 0]] {
            let (mut nodes, inos) = sample();
            order.into_iter().for_each(|at| nodes.forget(inos[at], 1));
            assert_eq!((nodes.nodes.len(), nodes.by_identity.len()), (1, 0));
            assert_eq!(nodes.get(ROOT).unwrap().children().count(), 0);
            assert_eq!(nodes.changes_in(ROOT), 0);
        }
    }
}
