//! A directory as it is at one moment: its entries, and the digests of its files.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use rayon::prelude::*;
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use xxhash_rust::xxh3::Xxh3Default;

use crate::archive::Job;
use crate::archive::defect::Fault;
use crate::archive::format::decoder::{Sink, gather};
use crate::archive::format::limits;
use crate::archive::format::listing::Attrs;
use crate::archive::format::tree::{Content, TreeEntry};
use crate::escape::Escaped;
use crate::extract::secrets::Screen;
use crate::tree::{DirTree, Kind, Meta, Tree, proc_path};
use crate::{Context, Error, ErrorKind, Hasher, RelPath, Result};

const BUFFER: usize = 256 << 10;

/// A file up to this size stays in memory once it is read, which costs less than opening it again.
const SMALL: u64 = 8 << 10;
/// The most bytes of such files that are kept.
const MOST_KEPT: u64 = 128 << 20;

/// An entry, with its path from the directory that was captured.
#[derive(Clone)]
pub struct Captured {
    pub path: RelPath,
    /// A file's `digest` is set once it has been read.
    pub meta: Meta,
    /// A symlink's target.
    pub target: Vec<u8>,
    /// Lets a second reading show cheaply that the content is still the same.
    checksum: u64,
    /// The content of a small file, if it was kept.
    content: Option<Vec<u8>>,
    /// An extended attribute that an archive would lose.
    pub xattr: Option<Box<[u8]>>,
    /// The kind of credential that a file seems to hold, if it was searched for one.
    pub secret: Option<String>,
}

impl Captured {
    pub fn new(path: RelPath, meta: Meta) -> Self {
        Self {
            path,
            meta,
            target: Vec::new(),
            checksum: 0,
            content: None,
            xattr: None,
            secret: None,
        }
    }

    /// What all names of a file have in common, if it has several.
    pub fn shared_inode(&self) -> Option<(u64, u64)> {
        let Meta { kind, nlink, .. } = self.meta;
        (kind == Kind::File && nlink > 1).then_some((self.meta.dev, self.meta.ino))
    }

    /// The entry as it is on disk, under `path`.
    pub fn entry(&self, path: RelPath) -> TreeEntry {
        let meta = &self.meta;
        TreeEntry {
            path,
            attrs: Attrs {
                uid: meta.uid,
                gid: meta.gid,
                mode: meta.mode,
                mtime_ns: meta.mtime_ns,
            },
            content: match (meta.kind, meta.digest) {
                (Kind::Dir, _) => Content::Dir,
                (Kind::File, Some(digest)) => Content::File {
                    digest,
                    size: meta.size,
                },
                (Kind::Symlink, _) => Content::Symlink(self.target.clone()),
                _ => Content::Special,
            },
            link: None,
        }
    }
}

/// Which entries a capture takes.
pub struct Scope<'a> {
    /// The first entry; the others lie below it.
    pub start: RelPath,
    /// Whether to pass over an entry, and all that is in it.
    pub skip: &'a (dyn Fn(&RelPath, &Meta) -> bool + Sync),
    /// The walk stops with an error beyond this many entries.
    pub most: u64,
}

impl Scope<'_> {
    pub fn all_of(start: RelPath) -> Self {
        Self {
            start,
            skip: &|_, _| false,
            most: u64::MAX,
        }
    }
}

pub struct Capture {
    /// The directory as the user named it.
    root: PathBuf,
    dir: DirTree,
    /// In path order.
    pub found: Vec<Captured>,
}

impl Capture {
    /// Lists the entries, and reads nothing in them yet.
    pub fn list(root: &Path, scope: &Scope<'_>, job: &Job) -> Result<Self> {
        let mut capture = Self {
            root: root.to_owned(),
            dir: DirTree::open(root).with_context(|| root.display())?,
            found: Vec::new(),
        };
        capture.found = capture.walk(scope, job)?;
        Ok(capture)
    }

    fn walk(&self, scope: &Scope<'_>, job: &Job) -> Result<Vec<Captured>> {
        let start = self.dir.stat(&scope.start);
        let start = start.with_context(|| self.shown(&scope.start))?;
        let mut found = vec![Captured::new(scope.start.clone(), start)];
        let list = |dir: &Captured| {
            job.cancel.check()?;
            let entries = self
                .dir
                .list(&dir.path)
                .with_context(|| self.shown(&dir.path))?;
            let mut below = Vec::with_capacity(entries.len());
            for entry in entries {
                let (path, mut meta) = (dir.path.join(entry.name), entry.meta);
                // For the root of another mount, a listing has only what the kernel has cached.
                if meta.kind == Kind::Dir && meta.dev != dir.meta.dev {
                    meta = self
                        .dir
                        .stat_uncached(&path)
                        .with_context(|| self.shown(&path))?;
                }
                if !(scope.skip)(&path, &meta) {
                    below.push(Captured::new(path, meta));
                }
            }
            Ok(below)
        };
        let mut listed = 0;
        while listed < found.len() {
            let dirs = found[listed..]
                .par_iter()
                .filter(|found| found.meta.kind == Kind::Dir);
            let below: Vec<Vec<Captured>> = dirs.map(list).collect::<Result<_>>()?;
            listed = found.len();
            found.extend(below.into_iter().flatten());
            if found.len() as u64 > scope.most {
                limits::ENTRIES.check(found.len() as u64)?;
            }
        }
        found.par_sort_unstable_by(|a, b| a.path.cmp(&b.path));
        Ok(found)
    }

    /// Reads each file's digest, each symlink's target and everything's extended attributes.
    pub fn read_all(&mut self, job: &Job) -> Result<()> {
        self.read_and_screen(job, |_| false)
    }

    /// The same, and in that one pass looks for secrets in each file that `is_searched`.
    pub fn read_and_screen(
        &mut self,
        job: &Job,
        is_searched: impl Fn(&RelPath) -> bool + Sync,
    ) -> Result<()> {
        let mut first_names = HashMap::new();
        let first_name = |(index, found): (usize, &Captured)| match found.shared_inode() {
            Some(inode) => *first_names.entry(inode).or_insert(index),
            None => index,
        };
        let first: Vec<usize> = self.found.iter().enumerate().map(first_name).collect();
        let mut found = std::mem::take(&mut self.found);
        let to_read = found
            .iter()
            .enumerate()
            .filter(|(index, found)| first[*index] == *index && found.meta.kind == Kind::File);
        job.begin("reading", to_read.map(|(_, found)| found.meta.size).sum());
        let mut room = MOST_KEPT;
        for (index, found) in found.iter_mut().enumerate() {
            let size = found.meta.size;
            if first[index] == index && found.meta.kind == Kind::File && size <= SMALL.min(room) {
                (found.content, room) = (Some(Vec::new()), room - size);
            }
        }
        // Short runs, so that one thread is not left with all the large files.
        found
            .par_iter_mut()
            .enumerate()
            .with_max_len(64)
            .filter(|(index, _)| first[*index] == *index)
            .try_for_each(|(_, found)| {
                let examined = self.examine(found, is_searched(&found.path), job);
                examined.with_context(|| self.shown(&found.path))
            })?;
        for (index, first) in first.into_iter().enumerate().filter(|(a, b)| a != b) {
            found[index].meta.digest = found[first].meta.digest;
            found[index].checksum = found[first].checksum;
            found[index].secret = found[first].secret.clone();
        }
        self.found = found;
        Ok(())
    }

    fn examine(&self, found: &mut Captured, is_searched: bool, job: &Job) -> Result<()> {
        if found.meta.kind == Kind::Symlink {
            found.target = self.dir.read_link(&found.path)?;
            let parent = found.path.parent().unwrap_or_default();
            let parent = self
                .dir
                .open_beneath(&parent, OFlags::PATH, Mode::empty())?;
            let path = proc_path(&parent).join(OsStr::from_bytes(found.path.name()));
            found.xattr = lost_xattr(|names| rustix::fs::llistxattr(&path, names))?;
        } else if found.meta.kind != Kind::Special {
            let file = self.open(found)?;
            found.xattr = lost_xattr(|names| rustix::fs::flistxattr(file.as_fd(), names))?;
            if found.meta.kind == Kind::File {
                let mut hasher = Hasher::default();
                let mut screen = is_searched.then(|| Screen::new(&found.path));
                found.checksum = read(file, found.meta.size, &mut |piece| {
                    hasher.update(piece);
                    found.content.iter_mut().for_each(|kept| kept.extend(piece));
                    screen.iter_mut().for_each(|screen| screen.feed(piece));
                    Ok(job.advance(piece.len())?)
                })?;
                found.meta.digest = Some(hasher.finish());
                found.secret = screen.and_then(Screen::finish);
            }
        }
        Ok(())
    }

    fn open(&self, found: &Captured) -> io::Result<File> {
        // Should a FIFO have taken the file's place, opening it must not wait for a writer.
        let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY;
        match self.dir.open_beneath(&found.path, flags, Mode::empty()) {
            Err(Errno::NOENT) => Err(changed().into()),
            opened => Ok(opened?.into()),
        }
    }

    /// Passes a file to `sink` again. It fails in the end unless that was the content it had.
    pub fn reread(&self, found: &Captured, sink: &mut Sink<'_>) -> Result<(), Fault> {
        if let Some(content) = &found.content {
            return sink(content);
        }
        let place = || self.shown(&found.path);
        let mut refusal = None;
        let file = self.open(found).with_context(place)?;
        let checksum = read(file, found.meta.size, &mut |piece| {
            sink(piece).inspect_err(|fault| refusal = Some(fault.clone()))
        });
        // The sink's failure, such as a full disk, is not this file's.
        refusal.map_or(Ok(()), Err)?;
        if checksum.with_context(place)? != found.checksum {
            return Ok(Err(changed()).with_context(place)?);
        }
        Ok(())
    }

    /// The content of a file that is known to be small.
    pub fn load(&self, found: &Captured) -> Result<Vec<u8>> {
        Ok(gather(|sink| self.reread(found, sink))?)
    }

    /// The same for the file at `path`.
    pub fn load_at(&self, path: &RelPath) -> Result<Vec<u8>> {
        let found = self.file(path).ok_or_else(Error::not_found);
        self.load(found.with_context(|| self.shown(path))?)
    }

    /// Fails if anything was added, removed or changed since the entries were listed.
    pub fn check_unchanged(&self, scope: &Scope<'_>, job: &Job) -> Result<()> {
        let now = self.walk(scope, job)?;
        let is_same = |then: &Captured, now: &Captured| {
            let digest = None;
            now.meta
                == Meta {
                    digest,
                    ..then.meta
                }
        };
        // A directory changes along with its entries, which say more, so files go first.
        let in_files = first_difference(
            &self.found,
            &now,
            |found| &found.path,
            |then, now| now.meta.kind == Kind::Dir || is_same(then, now),
        );
        match in_files.or_else(|| first_difference(&self.found, &now, |found| &found.path, is_same))
        {
            Some(path) => Err(changed()).context(self.shown(path)),
            None => Ok(()),
        }
    }

    /// The whole capture as one tree.
    pub fn entries(&self) -> Vec<TreeEntry> {
        let entry = |found: &Captured| (found.entry(found.path.clone()), found.shared_inode());
        link_names(self.found.iter().map(entry).collect(), |_| false)
    }

    pub fn position(&self, path: &RelPath) -> Option<usize> {
        self.found
            .binary_search_by(|found| found.path.cmp(path))
            .ok()
    }

    /// The regular file at `path`, if there is one.
    pub fn file(&self, path: &RelPath) -> Option<&Captured> {
        Some(&self.found[self.position(path)?]).filter(|found| found.meta.kind == Kind::File)
    }

    /// Where in [`Capture::found`] the entries below `dir` are.
    pub fn below(&self, dir: &RelPath) -> Range<usize> {
        if dir.is_root() {
            return 1..self.found.len();
        }
        // '0' is the byte after '/'.
        let [start, end] = [b"/", b"0"].map(|next| {
            let bound = [dir.as_bytes(), next].concat();
            self.found
                .partition_point(|found| found.path.as_bytes() < &bound[..])
        });
        start..end
    }

    /// `dir` and all below it, each with its path from `dir`.
    pub fn subtree(&self, dir: &RelPath) -> impl Iterator<Item = (RelPath, &Captured)> {
        let indices = self.position(dir).into_iter().chain(self.below(dir));
        indices.map(|index| {
            let found = &self.found[index];
            let path = match dir.is_root() {
                true => found.path.clone(),
                false => RelPath::root().join(found.path.below(dir).unwrap_or_default()),
            };
            (path, found)
        })
    }

    /// A path as the user would name it.
    pub fn shown(&self, path: &RelPath) -> String {
        let full: PathBuf = self.root.join(path.as_path()).components().collect();
        Escaped(full.as_os_str().as_encoded_bytes()).to_string()
    }
}

/// The first path that only one of two lists in path order has, or at which they are not the same.
pub fn first_difference<'a, T>(
    then: &'a [T],
    now: &'a [T],
    path: impl Fn(&T) -> &RelPath,
    is_same: impl Fn(&T, &T) -> bool,
) -> Option<&'a RelPath> {
    let same = |(then, now): &(&T, &T)| path(then) == path(now) && is_same(then, now);
    let common = then.iter().zip(now).take_while(same).count();
    let next = [then.get(common), now.get(common)];
    next.into_iter().flatten().map(path).min()
}

/// Makes every name of an inode but one a hard link. That one is the name that `was_file` picks, or
/// else the first in a depth-first walk, as in piwork.
pub fn link_names(
    entries: Vec<(TreeEntry, Option<(u64, u64)>)>,
    was_file: impl Fn(&RelPath) -> bool,
) -> Vec<TreeEntry> {
    let mut files: HashMap<_, RelPath> = HashMap::new();
    for (TreeEntry { path, .. }, inode) in &entries {
        let Some(inode) = inode else { continue };
        let file = files.entry(*inode).or_insert_with(|| path.clone());
        let order = was_file(file)
            .cmp(&was_file(path))
            .then(path.names().cmp(file.names()));
        if order.is_lt() {
            *file = path.clone();
        }
    }
    let linked = |(entry, inode): (TreeEntry, Option<_>)| {
        let file = inode.map(|inode| &files[&inode]);
        let link = file.filter(|file| **file != entry.path).cloned();
        TreeEntry { link, ..entry }
    };
    entries.into_iter().map(linked).collect()
}

/// Passes on a file that must have `size` bytes, and gives their checksum.
fn read(mut file: File, size: u64, sink: &mut Sink<'_>) -> Result<u64> {
    let mut checksum = Xxh3Default::new();
    let mut buffer = vec![0; size.min(BUFFER as u64) as usize];
    let mut left = size;
    while left > 0 {
        let piece = &mut buffer[..left.min(BUFFER as u64) as usize];
        file.read_exact(piece).map_err(|error| match error.kind() {
            io::ErrorKind::UnexpectedEof => changed(),
            _ => error.into(),
        })?;
        checksum.update(piece);
        sink(piece)?;
        left -= piece.len() as u64;
    }
    Ok(checksum.digest())
}

/// Attributes that the system lists on every file, and that nobody can remove: the SELinux label,
/// and NFSv4's view of the mode.
const SYSTEM_XATTRS: [&[u8]; 4] = [
    b"security.selinux",
    b"system.nfs4_acl",
    b"system.nfs4_dacl",
    b"system.nfs4_sacl",
];

/// The first extended attribute that is not one of [`SYSTEM_XATTRS`].
fn lost_xattr(list: impl Fn(&mut [u8]) -> rustix::io::Result<usize>) -> Result<Option<Box<[u8]>>> {
    let mut names = [0; 512];
    let size = match list(&mut names) {
        Err(Errno::OPNOTSUPP) => 0,
        Err(Errno::RANGE) => return Ok(Some(Box::from(*b"too many to list"))),
        size => size?,
    };
    let mut names = names[..size].split_str("\0");
    let lost = names.find(|name| !name.is_empty() && !SYSTEM_XATTRS.contains(name));
    Ok(lost.map(Into::into))
}

fn changed() -> Error {
    let message = "changed while it was being read; stop what is writing there and try again";
    Error::new(ErrorKind::Busy, message)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_acl_that_nfs_lists_on_every_file_is_not_the_users() {
        let lost = |names: &[u8]| {
            let list = |buffer: &mut [u8]| {
                buffer[..names.len()].copy_from_slice(names);
                Ok(names.len())
            };
            lost_xattr(list).unwrap()
        };
        assert_eq!(lost(b"system.nfs4_acl\0system.nfs4_dacl\0"), None);
        let tagged = lost(b"system.nfs4_acl\0user.tag\0");
        assert_eq!(tagged.as_deref(), Some(&b"user.tag"[..]));
    }
}
