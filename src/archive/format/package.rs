//! The rules for the tree of a Pi package, and its content digest.

use std::collections::HashMap;

use bstr::ByteSlice;
use serde_json::Value;

use super::decoder::Sink;
use super::listing::{Body, Listing};
use super::rows::BlobRows;
use super::values::RESOURCE_KINDS;
use crate::archive::defect::{Brief, Checked, Defect, Fault, require};
use crate::archive::json::Json;
use crate::{Hasher, RelPath};

const MAX_LINKS: u32 = 40;
const MAX_PACKAGE_JSON: u64 = 1 << 20;

/// Checks all that needs no file's content, and gives the blob of `package.json`.
pub fn check_tree(artifact: Json<'_>, tree: &Listing, rows: &BlobRows) -> Checked<u32> {
    let is_portable = |text: &[u8]| text.is_utf8() && !text.contains(&b'\\');
    let mut paths = Resolver {
        tree,
        followed: HashMap::new(),
    };
    for (index, node) in (0..).zip(tree.nodes()) {
        let problem = match node.body {
            _ if !is_portable(tree.recorded_name(index)) => "has a backslash or is not UTF-8",
            Body::Hardlink(_) => "is a hard link",
            Body::Symlink(target)
                if !is_portable(tree.bytes(target)) || paths.follow(index, &mut 0).is_none() =>
            {
                "is a symlink that does not lead to an entry of the package"
            }
            _ => continue,
        };
        let path = tree.path(index);
        return Err(Defect::invalid(format_args!("'{path}' {problem}")));
    }
    let inventory = artifact.get("resourceInventory");
    for path in RESOURCE_KINDS.iter().flat_map(|kind| inventory.list(kind)) {
        let path = path.str();
        let path = path.as_bytes();
        let is_file = |node| matches!(tree.node(node).body, Body::File(_));
        require!(
            is_portable(path)
                && RelPath::new(path).is_ok()
                && paths.resolve(0, path, &mut 0).is_some_and(is_file),
            "the inventory lists '{}', which is not a file of the package",
            Brief(path)
        );
    }
    match tree.find(b"package.json").map(|node| tree.node(node).body) {
        Some(Body::File(blob)) if rows[blob as usize].size <= MAX_PACKAGE_JSON => Ok(blob),
        _ => Err(Defect::invalid("needs a package.json of at most 1 MiB")),
    }
}

/// Follows paths without leaving the tree. `links` counts the symlinks on the way.
struct Resolver<'a> {
    tree: &'a Listing,
    /// Where each symlink leads, and through how many. Many may lead into one long chain.
    followed: HashMap<u32, (u32, u32)>,
}

impl Resolver<'_> {
    fn resolve(&mut self, from: u32, path: &[u8], links: &mut u32) -> Option<u32> {
        let tree = self.tree;
        if path.starts_with(b"/") {
            return None;
        }
        path.split_str("/")
            .try_fold(from, |at, name| match (name, tree.node(at).body) {
                (b"" | b".", Body::Dir(_)) => Some(at),
                (b"..", Body::Dir(_)) => (at != 0).then(|| tree.node(at).parent),
                _ => self.follow(tree.child(at, name)?, links),
            })
    }

    /// Where `node` leads, which is to itself unless it is a symlink.
    fn follow(&mut self, node: u32, links: &mut u32) -> Option<u32> {
        let tree = self.tree;
        let Body::Symlink(target) = tree.node(node).body else {
            return Some(node);
        };
        if let Some(&(end, count)) = self.followed.get(&node) {
            *links += count;
            return (*links <= MAX_LINKS).then_some(end);
        }
        let before = *links;
        *links += 1;
        if *links > MAX_LINKS {
            return None;
        }
        let end = self.resolve(tree.node(node).parent, tree.bytes(target), links)?;
        self.followed.insert(node, (end, *links - before));
        Some(end)
    }
}

/// Checks that `package.json`, which is ordinary JSON, describes the artifact.
pub fn check_package_json(artifact: Json<'_>, bytes: &[u8]) -> Checked {
    let package: Value = serde_json::from_slice(bytes)
        .map_err(|error| Defect::invalid(format_args!("package.json: {error}")))?;
    for member in ["name", "version"] {
        let wanted = artifact.get(member);
        require!(
            package.get(member) == wanted.as_str().map(Value::from).as_ref(),
            "package.json: {member} must be {wanted}, as in the manifest"
        );
    }
    Ok(())
}

/// The digest that names a package. `read` passes a blob's content to a sink.
pub fn content_digest(
    tree: &Listing,
    rows: &BlobRows,
    read: impl Fn(u32, &mut Sink<'_>) -> Result<(), Fault>,
) -> Result<String, Fault> {
    let mut hasher = Hasher::default();
    hasher.update(b"piwork-pi-package-tree-v1\0");
    for (index, node) in (0..).zip(tree.nodes()).skip(1) {
        let mut fields = |fields: &[&[u8]]| {
            for field in [tree.path(index).as_bytes()].iter().chain(fields) {
                hasher.update(&(field.len() as u32).to_be_bytes());
                hasher.update(field);
            }
        };
        match node.body {
            Body::File(blob) => {
                let executable = node.attrs.mode & 0o111 != 0;
                let mode = if executable { b"755" } else { b"644" };
                let size = rows[blob as usize].size.to_string();
                fields(&[b"file", mode, size.as_bytes()]);
                read(blob, &mut |content| {
                    hasher.update(content);
                    Ok(())
                })?;
            }
            Body::Symlink(target) => fields(&[b"symlink", b"777", tree.bytes(target)]),
            _ => fields(&[b"directory", b"755"]),
        }
    }
    Ok(format!("sha256:{}", hasher.finish()))
}
