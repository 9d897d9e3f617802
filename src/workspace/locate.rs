//! Finds the workspace that a user means.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;

use super::classify::{Layout, is_work};
use super::contract::{DIR_NAME, MANIFEST};
use crate::RelPath;
use crate::tree::{DirTree, Reader, Tree};

/// The `agent-workspace/` inside `dir` if that is a project root, and otherwise `dir` itself.
pub fn locate(dir: &Path) -> PathBuf {
    let inner = dir.join(DIR_NAME);
    if inner.is_dir() && !has_manifest(dir) {
        return inner;
    }
    dir.to_path_buf()
}

/// The directory that the contract is about: like [`locate`], but it also looks inside a Work.
pub fn contract_root(dir: &Path) -> PathBuf {
    match DirTree::open(dir) {
        Ok(tree) if is_work(&tree) => dir.join(Layout::of(&tree).contract_root.as_path()),
        _ => locate(dir),
    }
}

/// The nearest workspace or Work that is `cwd` or holds it. `cwd` must be absolute.
pub fn enclosing(cwd: &Path) -> Option<PathBuf> {
    let holds_work = |dir: &Path| DirTree::open(dir).is_ok_and(|tree| is_work(&tree));
    cwd.ancestors()
        .find(|dir| dir.ends_with(DIR_NAME) || has_manifest(dir) || holds_work(dir))
        .map(Path::to_path_buf)
}

fn has_manifest(dir: &Path) -> bool {
    let path = dir.join(MANIFEST);
    path.is_file() && File::open(path).is_ok_and(is_manifest)
}

/// Whether `dir` in `tree` has a workspace's manifest.
pub fn holds_manifest(tree: &dyn Tree, dir: &RelPath) -> bool {
    let file = tree.open(&dir.join(MANIFEST));
    file.is_ok_and(|file| is_manifest(Reader::new(file)))
}

/// Many projects have a `manifest.json` of another kind. A damaged one of ours still counts.
fn is_manifest(file: impl Read) -> bool {
    let mut start = Vec::new();
    file.take(64 * 1024).read_to_end(&mut start).is_ok()
        && start.contains_str("\"workspaceRoot\"")
        && start.contains_str("\"fleet-pi\"")
}
