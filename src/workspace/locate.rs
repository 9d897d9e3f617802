//! Finds the workspace that a user means.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;

use super::contract::{DIR_NAME, MANIFEST};

/// The `agent-workspace/` inside `dir` if that is a project root, and otherwise `dir` itself.
pub fn locate(dir: &Path) -> PathBuf {
    let inner = dir.join(DIR_NAME);
    if inner.is_dir() && !has_manifest(dir) {
        return inner;
    }
    dir.to_path_buf()
}

/// The nearest workspace that is `cwd` or holds it. `cwd` must be absolute.
pub fn enclosing(cwd: &Path) -> Option<PathBuf> {
    cwd.ancestors()
        .find(|dir| dir.ends_with(DIR_NAME) || has_manifest(dir))
        .map(Path::to_path_buf)
}

/// Many projects have a `manifest.json` of another kind. A damaged one of ours still counts.
fn has_manifest(dir: &Path) -> bool {
    let path = dir.join(MANIFEST);
    let mut start = Vec::new();
    path.is_file()
        && File::open(path).is_ok_and(|file| file.take(64 * 1024).read_to_end(&mut start).is_ok())
        && start.contains_str("\"workspaceRoot\"")
        && start.contains_str("\"fleet-pi\"")
}
