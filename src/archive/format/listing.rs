//! A hierarchy of names in memory, compact enough for a million entries.

use std::borrow::Cow;
use std::collections::HashMap;

use bstr::ByteSlice;

use crate::archive::defect::{Brief, Checked, Defect};
use crate::{Digest, RelPath};

/// The longest name that Linux programs and filesystems take.
const NAME_MAX: usize = 255;

/// What is recorded about an entry besides its content.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Attrs {
    pub uid: u32,
    pub gid: u32,
    pub mode: u32,
    pub mtime_ns: i128,
}

impl Attrs {
    /// Owned by root, and dated 1970.
    pub const fn plain(mode: u32) -> Self {
        Self {
            uid: 0,
            gid: 0,
            mode,
            mtime_ns: 0,
        }
    }
}

/// A range of a [`Listing`]'s bytes or of its table of children.
#[derive(Clone, Copy, Debug, Default)]
pub struct Span {
    start: u32,
    length: u32,
}

impl Span {
    fn range(self) -> std::ops::Range<usize> {
        self.start as usize..(self.start + self.length) as usize
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Body {
    Dir(Span),
    /// A file whose content is this blob.
    File(u32),
    Symlink(Span),
    /// Another name for this node.
    Hardlink(u32),
    /// Where this part of the archive is attached. Only the layout has these and the next.
    Part(u32),
    /// A file that shows a piece of the manifest.
    Text,
    /// A file whose content is this extent of a layer. Only images have these and the next.
    Member(u32),
    Special,
}

impl Body {
    /// A directory, whose children [`Listing::finish`] fills in.
    pub const DIR: Self = Self::Dir(Span {
        start: 0,
        length: 0,
    });
}

#[derive(Clone, Debug)]
pub struct Node {
    name: Span,
    pub parent: u32,
    pub nlink: u32,
    pub attrs: Attrs,
    pub body: Body,
}

/// Nodes are known by their index. The root is node 0, and a parent comes before its children.
#[derive(Default)]
pub struct Listing {
    nodes: Vec<Node>,
    /// Names and symlink targets.
    bytes: Vec<u8>,
    /// Each directory's children together, in the order of their names.
    children: Vec<u32>,
    /// The recorded names of the nodes that are shown under a shorter one.
    long_names: HashMap<u32, Vec<u8>>,
}

impl Listing {
    pub fn push(&mut self, parent: u32, name: &[u8], attrs: Attrs, body: Body) -> u32 {
        let index = self.nodes.len() as u32;
        if name.len() > NAME_MAX {
            self.long_names.insert(index, name.to_vec());
        }
        let name = self.store(&shown_name(name));
        self.nodes.push(Node {
            name,
            parent,
            nlink: if matches!(body, Body::Dir(_)) { 2 } else { 1 },
            attrs,
            body,
        });
        index
    }

    pub fn store(&mut self, bytes: &[u8]) -> Span {
        let start = self.bytes.len() as u32;
        self.bytes.extend_from_slice(bytes);
        let length = bytes.len() as u32;
        Span { start, length }
    }

    /// Makes `node` another name of `target`.
    pub fn link(&mut self, node: u32, target: u32) {
        self.nodes[node as usize].body = Body::Hardlink(target);
        self.nodes[target as usize].nlink += 1;
    }

    /// Sorts out each directory's children, after the last [`Listing::push`].
    pub fn finish(&mut self) -> Checked {
        let mut children: Vec<u32> = (1..self.nodes.len() as u32).collect();
        children.sort_by_key(|&child| self.node(child).parent);
        let mut start = 0;
        while let Some(&first) = children.get(start) {
            let parent = self.node(first).parent;
            let is_sibling = |child: &&u32| self.node(**child).parent == parent;
            let length = children[start..].iter().take_while(is_sibling).count();
            let siblings = &mut children[start..start + length];
            siblings.sort_by_key(|&child| self.name(child));
            let same_name = |pair: &&[u32]| self.name(pair[0]) == self.name(pair[1]);
            if let Some(pair) = siblings.windows(2).find(same_name) {
                let path = self.path(pair[0]);
                let path = Brief(path.as_bytes());
                return Err(Defect::invalid(format_args!("{path} is there twice")));
            }
            let is_dir =
                |child: &&u32| matches!(self.node(**child).body, Body::Dir(_) | Body::Part(_));
            let subdirectories = siblings.iter().filter(is_dir).count();
            let directory = &mut self.nodes[parent as usize];
            directory.nlink += subdirectories as u32;
            directory.body = Body::Dir(Span {
                start: start as u32,
                length: length as u32,
            });
            start += length;
        }
        self.children = children;
        self.nodes.shrink_to_fit();
        Ok(())
    }

    pub fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    pub fn node(&self, node: u32) -> &Node {
        &self.nodes[node as usize]
    }

    /// The node that holds the content and attributes which `node` stands for.
    pub fn inode(&self, node: u32) -> u32 {
        match self.node(node).body {
            Body::Hardlink(target) => target,
            _ => node,
        }
    }

    pub fn bytes(&self, span: Span) -> &[u8] {
        &self.bytes[span.range()]
    }

    /// The name under which `node` is shown.
    pub fn name(&self, node: u32) -> &[u8] {
        self.bytes(self.node(node).name)
    }

    /// The name that the archive records, which may be too long to show.
    pub fn recorded_name(&self, node: u32) -> &[u8] {
        self.long_names
            .get(&node)
            .map_or(self.name(node), Vec::as_slice)
    }

    /// The recorded names from the root down to `node`.
    pub fn path(&self, node: u32) -> RelPath {
        let upwards = std::iter::successors(Some(node), |&node| Some(self.node(node).parent));
        let mut names: Vec<_> = upwards
            .take_while(|&node| node != 0)
            .map(|node| self.recorded_name(node))
            .collect();
        names.reverse();
        RelPath::root().join(bstr::join("/", names))
    }

    /// Empty for all but directories.
    pub fn children(&self, node: u32) -> &[u32] {
        match self.node(node).body {
            Body::Dir(span) => &self.children[span.range()],
            _ => &[],
        }
    }

    /// Finds a child by either of its names.
    pub fn child(&self, dir: u32, name: &[u8]) -> Option<u32> {
        let name = shown_name(name);
        let children = self.children(dir);
        let found = children.binary_search_by(|&child| self.name(child).cmp(&name));
        found.ok().map(|index| children[index])
    }

    /// Finds the node at names joined by `/`.
    pub fn find(&self, path: &[u8]) -> Option<u32> {
        let mut names = path.split_str("/").filter(|name| !name.is_empty());
        names.try_fold(0, |dir, name| self.child(dir, name))
    }
}

/// A name that Linux can hold: one that is too long keeps its two ends around a mark of the whole.
pub fn shown_name(name: &[u8]) -> Cow<'_, [u8]> {
    if name.len() <= NAME_MAX {
        return Cow::Borrowed(name);
    }
    // Cut between characters, so that UTF-8 stays UTF-8.
    let cut = |near: usize| {
        let boundary = (near..near + 4).find(|&at| name[at] & 0xc0 != 0x80);
        boundary.unwrap_or(near)
    };
    let mark = format!("~{:.16}~", Digest::of(name));
    let (start, end) = (&name[..cut(200)], &name[cut(name.len() - 32)..]);
    Cow::Owned([start, mark.as_bytes(), end].concat())
}

/// `path` with each name as [`shown_name`] gives it.
pub fn shown_path(path: &RelPath) -> RelPath {
    if path
        .names()
        .all(|name| shown_name(name).len() == name.len())
    {
        return path.clone();
    }
    path.names()
        .fold(RelPath::root(), |dir, name| dir.join(shown_name(name)))
}
