//! The source's own `indexes/`, which lies beneath the virtual one. Who sees and changes it?

use super::{Core, Indexes};
use crate::fs::caller::Caller;
use crate::fs::tree_tools::{Program, RootListing};
use crate::projection::Projection;
use crate::source::Source;
use crate::tree::{Kind, Meta};
use crate::workspace::{INDEXES, is_fleet_pi_database};
use crate::{Cancel, RelPath, Result};

/// Virtual files that a real file of the same name replaces.
const REPLACEABLE: [&[u8]; 2] = [b".ignore", b"README.md"];

/// Listed only for people. A walk would wait for the index in `views/`, and a copy would keep these
/// answers for ever.
const ANSWERS: [&[u8]; 3] = [b"health.json", b"status.json", b"views"];

/// `git clean` and `rsync --delete` fail on a directory that they have emptied and cannot remove.
/// They skip one that they cannot empty (`remove_dirs` in git's `clean.c`, `delete_dir_contents` in
/// rsync's `delete.c`). So they are shown this virtual directory, which lists as empty.
const PLACEHOLDER: &[u8] = b"hits";

/// git leaves the placeholder alone if it holds a `.git` that cannot be opened
/// (`is_nonbare_repository_dir` in git's `setup.c`).
const GIT_FILE: &[u8] = b"hits/.git";

impl Indexes {
    /// Whether the thread `pid` may change the real files, and make new ones.
    pub fn may_change(&self, pid: u32) -> bool {
        self.core.is_users_folder || Program::of(pid).is_tree_tool()
    }

    /// Whether `name` in `indexes/` means the real file to the thread `pid`. That may not exist.
    pub fn is_real_entry(&self, pid: u32, name: &[u8]) -> bool {
        let exists = || self.core.real(&RelPath::root().join(name)).is_some();
        if !RelPath::is_valid_name(name) {
            false
        } else if REPLACEABLE.contains(&name) {
            exists() || Program::of(pid).is_tree_tool()
        } else if Projection::is_virtual_name(name) {
            exists() && self.may_change(pid)
        } else {
            true
        }
    }
}

impl Core {
    /// What the source itself has at `path` in its `indexes/`.
    pub(super) fn real(&self, path: &RelPath) -> Option<Meta> {
        self.source.tree().stat(&real_root().join(path)).ok()
    }

    /// The entries of `indexes/` itself, as `caller` sees them.
    pub(super) fn list_root(
        &self,
        caller: Caller,
        cancel: &Cancel,
    ) -> Result<Vec<(Vec<u8>, Kind)>> {
        let program = Program::of(caller.tid);
        let listing = program.listing();
        if listing != RootListing::Real {
            let mut entries = self.projection.list(&RelPath::root(), cancel)?;
            let is_users = |name: &[u8]| {
                self.is_users_folder && self.real(&RelPath::root().join(name)).is_some()
            };
            entries.retain(|(name, _)| {
                listing == RootListing::Everything
                    || !ANSWERS.contains(&&name[..])
                    || is_users(name)
            });
            return Ok(entries);
        }
        let mut entries = list_real(&self.source)?;
        if (program.is_git_clean() || program.is_deleting_rsync())
            && self.may_query(caller.uid)
            && entries.iter().all(|(name, _)| name != PLACEHOLDER)
        {
            entries.push((PLACEHOLDER.into(), Kind::Dir));
        }
        Ok(entries)
    }
}

/// Whether `path` is [`GIT_FILE`], and the thread `pid` finds it.
pub fn is_git_file(path: &RelPath, pid: u32) -> bool {
    path.as_bytes() == GIT_FILE && Program::of(pid).is_git_clean()
}

/// Whether the real `indexes/` is a folder of the user's notes that happens to have that name.
pub fn is_users_folder(source: &Source) -> bool {
    let is_note = |name: &[u8]| !name.starts_with(b".") && !is_fleet_pi_database(name);
    !source.reserves_indexes()
        && list_real(source).is_ok_and(|real| real.iter().any(|(name, _)| is_note(name)))
}

fn list_real(source: &Source) -> Result<Vec<(Vec<u8>, Kind)>> {
    match source.tree().list(&real_root()) {
        Ok(entries) => Ok(Vec::from_iter(
            entries.into_iter().map(|it| (it.name, it.meta.kind)),
        )),
        // A full mount shows `indexes/` even if the source has no such directory.
        Err(error)
            if matches!(
                error.raw_os_error(),
                Some(libc::ENOENT | libc::ENOTDIR | libc::ELOOP)
            ) =>
        {
            Ok(Vec::new())
        }
        Err(error) => Err(error.into()),
    }
}

fn real_root() -> RelPath {
    RelPath::root().join(INDEXES)
}
