//! A tree as it was imported, against which the disk is read.
//!
//! Where the disk still holds what an import made of a recorded value, the recorded value is
//! given back. Anything else on the disk is the user's edit.

use std::collections::{HashMap, HashSet};

use super::record::Record;
use crate::archive::disk::capture::{Capture, Captured, first_difference, link_names};
use crate::archive::disk::restore::{InexactTimes, LONGEST_TARGET, live_mode};
use crate::archive::format::listing::{Attrs, shown_path};
use crate::archive::format::tree::{self, Content, TreeEntry, split};
use crate::{RelPath, Result};

pub struct Baseline {
    /// The tree's blob.
    pub text: Vec<u8>,
    pub entries: Vec<TreeEntry>,
    /// The index of each entry, by the path that it has on disk.
    on_disk: HashMap<RelPath, usize>,
    owners_restored: bool,
    /// The user and group who imported the Work.
    importer: (u32, u32),
    /// The users who own something in the tree.
    users: HashSet<u32>,
    inexact_times: InexactTimes,
}

impl Baseline {
    pub fn new(record: &Record, digest: &str, importer: (u32, u32)) -> Result<Self> {
        let text = record.tree(digest)?;
        let entries = tree::parse_entries(&text)?;
        let paths = entries.iter().map(|entry| shown_path(&entry.path));
        let times = record.inexact_times.iter();
        Ok(Self {
            on_disk: paths.zip(0..).collect(),
            inexact_times: times
                .filter_map(|(wanted, got)| Some((wanted.parse().ok()?, got.parse().ok()?)))
                .collect(),
            users: entries.iter().map(|entry| entry.attrs.uid).collect(),
            owners_restored: record.owners_restored,
            importer,
            text,
            entries,
        })
    }

    /// The tree in `dir` as an archive should record it.
    pub fn entries_now(&self, capture: &Capture, dir: &RelPath) -> Vec<TreeEntry> {
        let mut entries: Vec<(TreeEntry, _)> = Vec::new();
        let mut dirs = HashMap::new();
        // All names of an inode must agree, and only some of them may have been imported.
        let mut inode_attrs = HashMap::new();
        for (path, found) in capture.subtree(dir) {
            let parent = dirs.get(split(path.as_bytes()).0);
            let parent = parent.map(|&index: &usize| &entries[index].0);
            let (entry, is_known) = self.entry_now(&path, found, parent);
            if entry.content == Content::Dir {
                dirs.insert(path, entries.len());
            }
            if let Some(inode) = found.shared_inode() {
                let attrs = inode_attrs.entry(inode).or_insert(entry.attrs);
                *attrs = if is_known { entry.attrs } else { *attrs };
            }
            entries.push((entry, found.shared_inode()));
        }
        for (entry, inode) in &mut entries {
            entry.attrs = inode.map_or(entry.attrs, |inode| inode_attrs[&inode]);
        }
        // Names that were shortened on disk may sort otherwise at their full length.
        entries.sort_by(|(a, _), (b, _)| a.path.cmp(&b.path));
        link_names(entries, |path| {
            self.recorded(&shown_path(path))
                .is_some_and(|entry| entry.link.is_none())
        })
    }

    fn recorded(&self, path: &RelPath) -> Option<&TreeEntry> {
        Some(&self.entries[*self.on_disk.get(path)?])
    }

    /// The entry for what was found at `path`, and whether something of its type was imported there.
    fn entry_now(
        &self,
        path: &RelPath,
        found: &Captured,
        parent: Option<&TreeEntry>,
    ) -> (TreeEntry, bool) {
        let recorded = self.recorded(path);
        let mut now = found.entry(match (recorded, parent) {
            (Some(recorded), _) => recorded.path.clone(),
            (None, Some(parent)) => parent.path.join(path.name()),
            (None, None) => path.clone(),
        });
        let kind = std::mem::discriminant(&now.content);
        let recorded = recorded.filter(|then| std::mem::discriminant(&then.content) == kind);

        (now.attrs.uid, now.attrs.gid) = self.owner(now.attrs, recorded);
        let Some(then) = recorded else {
            return (now, false);
        };
        if now.attrs.mode == live_mode(then.attrs.mode, found.meta.kind, self.owners_restored) {
            now.attrs.mode = then.attrs.mode;
        }
        if self.inexact_times.get(&then.attrs.mtime_ns) == Some(&now.attrs.mtime_ns) {
            now.attrs.mtime_ns = then.attrs.mtime_ns;
        }
        if let Content::Symlink(target) = &then.content
            && target.get(..LONGEST_TARGET) == Some(&found.target)
        {
            now.content = then.content.clone();
        }
        (now, true)
    }

    /// The user and group to record for an entry that has `now` on disk.
    fn owner(&self, now: Attrs, recorded: Option<&TreeEntry>) -> (u32, u32) {
        let (user, group) = self.importer;
        let is_from_the_work =
            self.owners_restored && now.uid != user && self.users.contains(&now.uid);
        // Editors save a file as a new one of their user's. `chown` leaves the time alone.
        let is_replaced =
            |then: Attrs| now.uid != then.uid && (now.uid == user || now.mtime_ns != then.mtime_ns);
        match recorded.map(|entry| entry.attrs) {
            // It was moved or copied within the tree.
            None if is_from_the_work => (now.uid, now.gid),
            // The agent owns the root of the tree, and must be able to write what was added.
            None => (self.entries[0].attrs.uid, self.entries[0].attrs.gid),
            Some(then) if !self.owners_restored => (
                if now.uid == user { then.uid } else { now.uid },
                if now.gid == group { then.gid } else { now.gid },
            ),
            Some(then) if !is_from_the_work && is_replaced(then) => (then.uid, then.gid),
            Some(_) => (now.uid, now.gid),
        }
    }

    /// The first path at which `now` differs in more than its time, links or owner. piwork gives a
    /// context's files to its own user.
    pub fn first_edit(&self, now: &[TreeEntry]) -> Option<RelPath> {
        let is_same = |then: &TreeEntry, now: &TreeEntry| {
            then.content == now.content && then.attrs.mode == now.attrs.mode
        };
        first_difference(&self.entries, now, |entry| &entry.path, is_same).cloned()
    }
}
