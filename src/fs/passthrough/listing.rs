//! Reading directories.
//!
//! Offsets are the backing directory's own, so that they stay valid while entries come and go,
//! and when the kernel switches between its cached listing and ours.

use std::collections::VecDeque;
use std::ffi::OsStr;
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;
use std::time::Instant;

use fuser::{FileHandle, FileType, FopenFlags, INodeNo, ReplyDirectoryPlus};
use parking_lot::Mutex;
use rustix::fs::{self, OFlags, RawDir, SeekFrom};
use rustix::io::{Errno, Result};

use super::core::Core;
use super::file_io::sync;
use super::handles::{OpenDir, PendingEntry, Resolved, SentEntries};
use super::names::WATCHED_TTL;
use super::open::OpenReply;
use super::real_indexes::INDEXES;
use super::reply::GENERATION;
use super::stat::fuse_kind;
use crate::fs::caller::Caller;
use crate::fs::indexes::Indexes;

/// The offset after `indexes`, which comes last in the root. ext4 ends at `i64::MAX`.
const AFTER_INDEXES: u64 = i64::MAX as u64 - 1;

impl Core {
    pub(super) fn opendir(&self, caller: Caller, ino: INodeNo) -> Result<OpenReply> {
        // A first try may have come by an old name, which another directory has taken.
        if self.stat_if_removed(ino).is_some() && self.names.lock().is_retrying(caller) {
            self.names.lock().finish_retry(caller);
            return Ok(self.open_listing(None));
        }
        let dir = self.find(caller, ino, OFlags::RDONLY | OFlags::DIRECTORY)?;
        self.names.lock().finish_retry(caller);
        let (stamp, is_settled) = (dir.stat.stamp(), dir.stat.is_settled());
        let mut opened = self.open_listing(Some(dir));
        if let Some(node) = self.names.lock().get_mut(ino) {
            // A new listing also renews the entries, far more cheaply than a lookup of each.
            let is_current =
                |(listed, at): (_, Instant)| listed == stamp && at.elapsed() < WATCHED_TTL;
            if node.watched && node.cached.is_some_and(is_current) {
                opened.flags = FopenFlags::FOPEN_CACHE_DIR | FopenFlags::FOPEN_KEEP_CACHE;
            } else if !node.listers.is_empty() {
                // They may yet put what they read before the change into the kernel's cache.
                node.cached = None;
            } else {
                opened.flags = FopenFlags::FOPEN_CACHE_DIR;
                node.cached = is_settled.then(|| (stamp, Instant::now()));
            }
            node.listers.push(opened.fh);
        }
        Ok(opened)
    }

    fn open_listing(&self, dir: Option<Resolved>) -> OpenReply {
        let (fh, _) = self.listings.insert(|_| OpenDir {
            dir,
            ahead: Mutex::default(),
            last_reply: Mutex::default(),
        });
        let (flags, backing) = (FopenFlags::empty(), None);
        OpenReply { fh, flags, backing }
    }

    pub(super) fn releasedir(&self, fh: FileHandle) -> Result<()> {
        let listing = self.listings.remove(fh)?;
        if let Some(dir) = &listing.dir {
            self.invalidate_last_reply_if_stale(dir, &mut listing.last_reply.lock());
            if let Some(node) = self.names.lock().get_mut(dir.ino) {
                node.listers.retain(|lister| *lister != fh);
            }
        }
        Ok(())
    }

    /// Runs at a listing's next request, by when the kernel has taken in the last reply.
    fn invalidate_last_reply_if_stale(&self, dir: &Resolved, sent: &mut SentEntries) {
        let changes = self.names.lock().changes_in(dir.ino);
        if std::mem::replace(&mut sent.changes, changes) != changes {
            for &ino in &sent.nodes {
                self.invalidate_attributes(ino);
            }
        }
        sent.nodes.clear();
    }

    pub(super) fn fsyncdir(&self, fh: FileHandle, only_data: bool) -> Result<()> {
        match &self.listings.get(fh)?.dir {
            Some(dir) => sync(&dir.fd, only_data),
            None => Ok(()),
        }
    }

    pub(super) fn readdirplus(
        &self,
        fh: FileHandle,
        offset: u64,
        reply: &mut ReplyDirectoryPlus,
    ) -> Result<()> {
        let listing = self.listings.get(fh)?;
        let dir = listing.dir.as_ref().ok_or(Errno::NOENT)?;
        let sent = &mut *listing.last_reply.lock();
        self.invalidate_last_reply_if_stale(dir, sent);
        let is_root = dir.ino == INodeNo::ROOT;
        if is_root && offset == AFTER_INDEXES {
            return Ok(());
        }
        let (position, ahead) = &mut *listing.ahead.lock();
        if std::mem::replace(position, offset) != offset {
            ahead.clear();
            fs::seek(&dir.fd, SeekFrom::Start(offset))?;
        }
        loop {
            if ahead.is_empty() {
                match read_more(dir, ahead) {
                    Ok(()) => {}
                    // The entries given so far count as looked up, so they must get through.
                    Err(_) if *position != offset => return Ok(()),
                    // The source was deleted. The C library would take ENOENT for an empty listing.
                    Err(Errno::NOENT) if is_root => return Err(Errno::STALE),
                    Err(errno) => return Err(errno),
                }
            }
            let Some(next) = ahead.front() else { break };
            if !(is_root && next.name == INDEXES) && self.add_entry(dir, next, sent, reply) {
                return Ok(());
            }
            *position = next.next;
            ahead.pop_front();
        }
        if is_root {
            let name = OsStr::from_bytes(INDEXES);
            let _full =
                reply.add_without_attr(Indexes::ROOT, AFTER_INDEXES, FileType::Directory, name);
        }
        Ok(())
    }

    /// Returns whether the reply was too full to take the entry.
    fn add_entry(
        &self,
        dir: &Resolved,
        listed: &PendingEntry,
        sent: &mut SentEntries,
        reply: &mut ReplyDirectoryPlus,
    ) -> bool {
        let name = OsStr::from_bytes(&listed.name);
        let ino = match &listed.name[..] {
            b"." => dir.ino,
            b".." => {
                let names = self.names.lock();
                names
                    .get(dir.ino)
                    .and_then(|node| node.parent())
                    .unwrap_or(dir.ino)
            }
            _ => match self.enter(dir, &listed.name) {
                Ok(entry) => {
                    let (attr_ttl, entry_ttl) = (&entry.attr_ttl, &entry.entry_ttl);
                    let is_full = reply.add_with_ttls(
                        listed.next,
                        name,
                        attr_ttl,
                        entry_ttl,
                        &entry.attr,
                        GENERATION,
                    );
                    if is_full {
                        self.names.lock().forget(entry.attr.ino, 1);
                    } else {
                        sent.nodes.push(entry.attr.ino);
                    }
                    return is_full;
                }
                Err(Errno::NOENT) => return false,
                // A directory can be readable and not searchable.
                Err(_) => INodeNo(listed.ino),
            },
        };
        reply.add_without_attr(ino, listed.next, listed.kind, name)
    }
}

fn read_more(dir: &Resolved, into: &mut VecDeque<PendingEntry>) -> Result<()> {
    let mut buffer = [MaybeUninit::uninit(); 32 * 1024];
    let mut entries = RawDir::new(&dir.fd, &mut buffer);
    while let Some(entry) = entries.next() {
        let entry = entry?;
        into.push_back(PendingEntry {
            name: entry.file_name().to_bytes().to_vec(),
            ino: entry.ino(),
            kind: fuse_kind(entry.file_type()),
            next: entry.next_entry_cookie(),
        });
        if entries.is_buffer_empty() {
            break;
        }
    }
    Ok(())
}
