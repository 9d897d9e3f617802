//! What is not the user's text, and why.

use std::collections::{HashMap, HashSet};
use std::iter;

use bstr::ByteSlice;
use ignore::Match;
use ignore::gitignore::{Gitignore, GitignoreBuilder};

use crate::source::Source;
use crate::tree::{self, Kind, Meta, Tree};
use crate::workspace::{DIR_NAME, INDEXES, is_fleet_pi_database};
use crate::{RelPath, mounts};

/// Names more things to skip, in the syntax of `.gitignore`. That file itself is not consulted,
/// since private memory is often kept out of git and must still be found.
const IGNORE_FILE: &[u8] = b".ignore";

const MAX_IGNORE_FILE: u64 = 1 << 20;

/// Marks a directory of build output or the like, if it starts with the signature.
const CACHE_TAG: &[u8] = b"CACHEDIR.TAG";
const CACHE_SIGNATURE: &[u8] = b"Signature: 8a477f597d28d172789f06886806bc55";

/// A file of this name says where a worktree's or a submodule's repository is.
const GIT_LINK: &[u8] = b".git";

/// Makes its parent an Obsidian vault.
const VAULT_SETTINGS: &[u8] = b".obsidian";

const MAX_MARKER_FILE: u64 = 64 << 10;

/// Whether an entry of this name decides how the rest of its directory is indexed.
pub fn is_marker(name: &[u8]) -> bool {
    [IGNORE_FILE, CACHE_TAG, GIT_LINK, VAULT_SETTINGS].contains(&name)
}

/// Why a directory that holds `entries` is skipped after all.
pub fn reason_inside(
    tree: &dyn Tree,
    dir: &RelPath,
    entries: &[tree::DirEntry],
) -> Option<&'static str> {
    let read = |name: &[u8]| {
        tree.read(&dir.join(name), MAX_MARKER_FILE)
            .unwrap_or_default()
    };
    let mut files = entries.iter().filter(|entry| entry.meta.kind == Kind::File);
    files.find_map(|file| match &file.name[..] {
        CACHE_TAG if read(CACHE_TAG).starts_with(CACHE_SIGNATURE) => Some("has a CACHEDIR.TAG"),
        GIT_LINK if is_extra_worktree(&read(GIT_LINK)) => Some("git worktree"),
        _ => None,
    })
}

/// A submodule is no copy of anything, and a bare repository has no checkout but its worktrees.
fn is_extra_worktree(git_link: &[u8]) -> bool {
    let mut upwards = git_link.trim_ascii().rsplit_str("/").skip(1);
    upwards.next() == Some(b"worktrees") && upwards.any(|name| name == b".git")
}

/// Why a directory of this name is never entered.
pub fn tool_directory(name: &[u8]) -> Option<&'static str> {
    match name {
        b".git" | b".hg" | b".svn" | b".jj" | b".bzr" => Some("version control"),
        b"node_modules" | b".venv" | b".tox" | b".pnpm-store" => Some("dependencies"),
        b"__pycache__" | b".mypy_cache" | b".pytest_cache" | b".ruff_cache" => {
            Some("a tool's cache")
        }
        b".trash" => Some("deleted files"),
        b".stversions" => Some("old versions of files"),
        VAULT_SETTINGS => Some("Obsidian's settings"),
        _ => None,
    }
}

/// `indexes/` is reserved in a workspace inside the source too, and Fleet Pi's database anywhere.
fn is_derived(path: &RelPath) -> bool {
    let mut upwards = path.names().rev();
    let (name, dir) = (upwards.next().unwrap_or_default(), upwards.next());
    (dir == Some(DIR_NAME.as_bytes()) && name == INDEXES.as_bytes())
        || (dir == Some(INDEXES.as_bytes()) && is_fleet_pi_database(name))
}

fn is_editor_file(name: &[u8]) -> bool {
    let vim_swap = matches!(name, [b'.', .., b'.', b's', b'w', b'a'..=b'p' | b'x']);
    let emacs = matches!(name, [b'#', .., b'#'] | [b'.', b'#', ..]);
    vim_swap || emacs || name.ends_with(b"~") || name.ends_with(b".kate-swp")
}

/// The rules of one source.
pub struct Rules {
    excluded: Vec<(RelPath, &'static str)>,
    ignore_files: HashMap<RelPath, Gitignore>,
    vaults: HashSet<RelPath>,
    own_device: Option<u64>,
    /// Whether each other device is a workfs mount.
    mounts: HashMap<u64, bool>,
}

impl Rules {
    pub fn new(source: &Source) -> Self {
        Self {
            excluded: source.excluded(),
            ignore_files: HashMap::new(),
            vaults: HashSet::new(),
            own_device: source
                .tree()
                .stat(&RelPath::root())
                .ok()
                .map(|root| root.dev),
            mounts: HashMap::new(),
        }
    }

    /// A device's number is used again once it is unmounted.
    pub fn forget_mounts(&mut self) {
        self.mounts.clear();
    }

    /// The nearest Obsidian vault that holds `path`.
    pub fn vault_of(&self, path: &RelPath) -> Option<&RelPath> {
        if self.vaults.is_empty() {
            return None;
        }
        iter::successors(path.parent(), RelPath::parent).find_map(|dir| self.vaults.get(&dir))
    }

    /// Takes the rules that `dir` has now that it holds `entries`, and forgets those it had.
    pub fn reload(&mut self, tree: &dyn Tree, dir: &RelPath, entries: &[tree::DirEntry]) {
        let has = |name: &[u8]| entries.iter().any(|entry| entry.name == name);
        if has(VAULT_SETTINGS) {
            self.vaults.insert(dir.clone());
        } else {
            self.vaults.remove(dir);
        }
        let text = has(IGNORE_FILE).then(|| tree.read(&dir.join(IGNORE_FILE), MAX_IGNORE_FILE));
        // A file or line that cannot be read hides nothing.
        let patterns = text.and_then(|text| {
            let mut builder = GitignoreBuilder::new("");
            for line in encoding_rs::UTF_8.decode(&text.ok()?).0.lines() {
                let _ = builder.add_line(None, line);
            }
            builder.build().ok()
        });
        match patterns {
            Some(patterns) => self.ignore_files.insert(dir.clone(), patterns),
            None => self.ignore_files.remove(dir),
        };
    }

    /// Why the entry at `path` is skipped, given that its directory is not.
    pub fn reason(&mut self, path: &RelPath, meta: &Meta) -> Option<&'static str> {
        if let Some((_, reason)) = self.excluded.iter().find(|(excluded, _)| excluded == path) {
            return Some(reason);
        }
        let by_name = match meta.kind {
            Kind::Symlink => Some("symlink"),
            Kind::Special => Some("special file"),
            Kind::Dir if self.is_other_mount(meta.dev) => Some("another workfs mount"),
            _ if is_derived(path) => Some("reserved for indexes"),
            Kind::Dir => tool_directory(path.name()),
            Kind::File if path.name() == GIT_LINK => tool_directory(GIT_LINK),
            Kind::File => is_editor_file(path.name()).then_some("editor's swap or backup file"),
        };
        by_name.or_else(|| {
            self.is_ignored(path, meta.kind == Kind::Dir)
                .then_some("named in .ignore")
        })
    }

    /// Such a mount has its own index, views that repeat its text, and changes that raise no event.
    fn is_other_mount(&mut self, device: u64) -> bool {
        self.own_device != Some(device)
            && *self
                .mounts
                .entry(device)
                .or_insert_with(|| mounts::is_workfs(device))
    }

    /// The nearest `.ignore` that speaks of the path decides.
    fn is_ignored(&self, path: &RelPath, is_dir: bool) -> bool {
        if self.ignore_files.is_empty() {
            return false;
        }
        let verdict = iter::successors(path.parent(), RelPath::parent).find_map(|dir| {
            let rest = path.below(&dir)?.to_path().ok()?;
            Some(self.ignore_files.get(&dir)?.matched(rest, is_dir))
                .filter(|found| !found.is_none())
        });
        matches!(verdict, Some(Match::Ignore(_)))
    }
}
