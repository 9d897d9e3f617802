//! What is not the user's text, and why.

use std::collections::HashMap;
use std::iter;

use bstr::ByteSlice;
use ignore::Match;
use ignore::gitignore::{Gitignore, GitignoreBuilder};

use crate::source::Source;
use crate::tree::{Kind, Meta, Tree};
use crate::{RelPath, mounts};

/// Names more things to skip, in the syntax of `.gitignore`. That file itself is not consulted,
/// since private memory is often kept out of git and must still be found.
pub const IGNORE_FILE: &[u8] = b".ignore";

const MAX_IGNORE_FILE: u64 = 1 << 20;

/// Why a directory of this name is never entered.
pub fn tool_directory(name: &[u8]) -> Option<&'static str> {
    match name {
        b".git" | b".hg" | b".svn" | b".jj" | b".bzr" => Some("version control"),
        b"node_modules" | b".venv" | b".tox" | b".pnpm-store" => Some("dependencies"),
        b"__pycache__" | b".mypy_cache" | b".pytest_cache" | b".ruff_cache" => {
            Some("a tool's cache")
        }
        _ => None,
    }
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
    own_device: Option<u64>,
    /// Whether each other device is a workfs mount.
    mounts: HashMap<u64, bool>,
}

impl Rules {
    pub fn new(source: &Source) -> Self {
        Self {
            excluded: source.excluded(),
            ignore_files: HashMap::new(),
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

    /// Takes the `.ignore` of `dir` as it is now, or forgets it.
    pub fn reload(&mut self, tree: &dyn Tree, dir: &RelPath, present: bool) {
        let text = present.then(|| tree.read(&dir.join(IGNORE_FILE), MAX_IGNORE_FILE));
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
            Kind::Dir => tool_directory(path.name()),
            Kind::File if path.name() == b".git" => tool_directory(b".git"),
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
