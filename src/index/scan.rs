//! What is in the source now, at and below some paths?

use std::collections::BTreeSet;
use std::io;
use std::iter;

use rayon::prelude::*;

use super::Snapshot;
use super::entry::Coverage;
use super::skip::{self, Rules};
use crate::tree::{Kind, Meta, Tree};
use crate::{Cancel, Context, Error, RelPath, Result};

/// Something that is there.
pub struct Seen {
    pub path: RelPath,
    pub meta: Meta,
    /// Why it is skipped or cannot be listed.
    pub left_out: Option<(Coverage, String)>,
}

impl Seen {
    /// Whether it is a file whose content belongs in the index.
    pub fn is_to_be_read(&self) -> bool {
        self.meta.kind == Kind::File && self.left_out.is_none()
    }
}

/// Whether a failure means that the path names nothing of its kind any more.
pub fn is_gone(error: &io::Error) -> bool {
    matches!(
        error.raw_os_error(),
        Some(libc::ENOENT | libc::ENOTDIR | libc::ELOOP)
    )
}

/// The fewest paths whose subtrees hold all that `dirty` may have changed.
pub fn tops<'a>(known: &Snapshot, dirty: impl Iterator<Item = &'a RelPath>) -> Vec<RelPath> {
    let tops: BTreeSet<_> = dirty.filter_map(|path| top_of(known, path)).collect();
    let is_covered = |path: &RelPath| {
        iter::successors(path.parent(), RelPath::parent).any(|dir| tops.contains(&dir))
    };
    tops.iter()
        .filter(|path| !is_covered(path))
        .cloned()
        .collect()
}

fn top_of(known: &Snapshot, path: &RelPath) -> Option<RelPath> {
    let mut top = if skip::is_marker(path.name()) {
        path.parent()?
    } else {
        path.clone()
    };
    while let Some(dir) = top.parent().filter(|dir| !dir.is_root()) {
        match known.entry(&dir) {
            Some(entry) if entry.is_entered() => break,
            Some(entry) if entry.kind == Kind::Dir && entry.coverage == Coverage::Skipped => {
                return None;
            }
            _ => top = dir,
        }
    }
    Some(top)
}

/// One walk of a source.
pub struct Scan<'a> {
    pub tree: &'a dyn Tree,
    pub rules: &'a mut Rules,
    /// Called with directories before they are listed. A file that was made between a listing and
    /// its watch would appear in neither.
    pub watch: &'a mut dyn FnMut(&[RelPath]),
    pub cancel: &'a Cancel,
}

impl Scan<'_> {
    /// Everything at and below `tops`, level by level. The root itself is not reported.
    pub fn run(mut self, tops: &[RelPath]) -> Result<Vec<Seen>> {
        let (mut seen, mut level) = (Vec::new(), Vec::new());
        self.rules.forget_mounts();
        for top in tops {
            match self.tree.stat(top) {
                Ok(meta) => self.sort(top.clone(), meta, &mut seen, &mut level),
                // Losing the right to search a directory is an event of that directory.
                Err(error)
                    if !top.is_root()
                        && (is_gone(&error) || error.raw_os_error() == Some(libc::EACCES)) => {}
                Err(error) => return Err(error).with_context(|| format!("cannot look at {top}")),
            }
        }
        while !level.is_empty() {
            self.cancel.check()?;
            let dirs: Vec<_> = level.iter().map(|dir: &Seen| dir.path.clone()).collect();
            (self.watch)(&dirs);
            let list = |dir| self.tree.list(dir);
            let listings: Vec<_> = if dirs.len() < 16 {
                dirs.iter().map(list).collect()
            } else {
                dirs.par_iter().map(list).collect()
            };
            for (mut dir, listing) in std::mem::take(&mut level).into_iter().zip(listings) {
                match listing {
                    // It stays watched, so that it is entered once its marker goes.
                    Ok(entries)
                        if !dir.path.is_root()
                            && let Some(reason) =
                                skip::reason_inside(self.tree, &dir.path, &entries) =>
                    {
                        dir.left_out = Some((Coverage::Skipped, reason.into()));
                    }
                    Ok(entries) => {
                        self.rules.reload(self.tree, &dir.path, &entries);
                        for entry in entries {
                            let path = dir.path.join(&entry.name);
                            self.sort(path, entry.meta, &mut seen, &mut level);
                        }
                    }
                    Err(error) if dir.path.is_root() => {
                        return Err(error).context("cannot list the source");
                    }
                    Err(error) if is_gone(&error) => continue,
                    Err(error) => {
                        dir.left_out = Some((
                            Coverage::Unreadable,
                            format!("unreadable: {}", Error::from(error)),
                        ));
                    }
                }
                if !dir.path.is_root() {
                    seen.push(dir);
                }
            }
        }
        Ok(seen)
    }

    fn sort(&mut self, path: RelPath, meta: Meta, seen: &mut Vec<Seen>, to_list: &mut Vec<Seen>) {
        let reason = self.rules.reason(&path, &meta);
        let list = if meta.kind == Kind::Dir && reason.is_none() {
            to_list
        } else {
            seen
        };
        let left_out = reason.map(|reason| (Coverage::Skipped, reason.into()));
        list.push(Seen {
            path,
            meta,
            left_out,
        });
    }
}
