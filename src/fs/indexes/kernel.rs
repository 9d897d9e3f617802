//! FUSE requests for the inodes of `indexes/`. The filesystem around it refuses changes.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::sync::atomic::Ordering;

use fuser::{
    AccessFlags, Errno, FileHandle, FileType, Filesystem, FopenFlags, Generation, INodeNo,
    LockOwner, OpenAccMode, OpenFlags, ReplyAttr, ReplyData, ReplyDirectoryPlus, ReplyEmpty,
    ReplyEntry, ReplyOpen, Request, RequestId,
};

use super::nodes::Body;
use super::{Core, Indexes, kept, number};
use crate::fs::attributes::{FOREVER, attr, errno, file_type};
use crate::fs::busy_poll;
use crate::fs::caller::Caller;
use crate::{Error, ErrorKind, RelPath, Result};

/// The longest name that a query can have.
const NAME_MAX: usize = 1024;

impl Filesystem for Indexes {
    fn interrupt(&self, _: &Request, id: RequestId) -> Result<(), Errno> {
        self.workers.interrupt(id)
    }

    fn lookup(&self, request: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEntry) {
        let name = name.as_bytes();
        let path = match self.core.path(parent) {
            Ok(_) if name.len() > NAME_MAX => return reply.error(Errno::ENAMETOOLONG),
            Ok(dir) if RelPath::is_valid_name(name) => dir.join(name),
            Ok(_) => return reply.error(Errno::ENOENT),
            Err(error) => return reply.error(errno(error)),
        };
        let caller = Caller::from(request);
        if !self.core.admits(caller.uid, &path) {
            return reply.error(Errno::EACCES);
        }
        let core = self.core.clone();
        self.workers.run(request, move |cancel| {
            let kept = core.lookup_kept(parent, &path).transpose();
            match kept.unwrap_or_else(|| core.lookup(&path, caller.tid, cancel)) {
                Ok((meta, ttl)) => {
                    reply.entry_with_ttls(&FOREVER, &ttl, &attr(&meta), Generation(0))
                }
                Err(error) => reply.error(logged(&path, error)),
            }
            core.prune();
        });
    }

    fn forget(&self, _: &Request, ino: INodeNo, count: u64) {
        self.core.nodes.lock().forget(ino, count);
    }

    fn getattr(&self, request: &Request, ino: INodeNo, _: Option<FileHandle>, reply: ReplyAttr) {
        match self.core.attributes(ino, request.pid()) {
            Ok((meta, ttl)) => reply.attr(&ttl, &attr(&meta)),
            Err(error) => reply.error(errno(error)),
        }
    }

    fn access(&self, _: &Request, ino: INodeNo, mask: AccessFlags, reply: ReplyEmpty) {
        let is_runnable = || {
            self.core
                .inode(ino)
                .is_ok_and(|inode| inode.meta.mode & 0o100 != 0)
        };
        if mask.contains(AccessFlags::W_OK) && !self.is_root(ino) {
            reply.error(Errno::EROFS);
        } else if mask.contains(AccessFlags::X_OK) && !is_runnable() {
            reply.error(Errno::EACCES);
        } else {
            reply.ok();
        }
    }

    fn readlink(&self, _: &Request, ino: INodeNo, reply: ReplyData) {
        let target = self.core.inode(ino).and_then(|inode| {
            let link = inode.original.ok_or(rustix::io::Errno::INVAL)?;
            Ok(self.core.source.tree().read_link(&link)?)
        });
        match target {
            Ok(target) => reply.data(&target),
            Err(error) => reply.error(errno(error)),
        }
    }

    fn open(&self, request: &Request, ino: INodeNo, flags: OpenFlags, _: bool, reply: ReplyOpen) {
        if flags.acc_mode() != OpenAccMode::O_RDONLY || flags.0 & libc::O_TRUNC != 0 {
            return reply.error(Errno::EROFS);
        }
        let cached = self.core.nodes.lock().cached(ino);
        let Some(body) = cached else {
            return self.open_uncached(request, ino, reply);
        };
        self.core
            .reply_opened(body, FopenFlags::FOPEN_KEEP_CACHE, reply);
        busy_poll::until_next_request();
    }

    fn opendir(&self, request: &Request, ino: INodeNo, _: OpenFlags, reply: ReplyOpen) {
        // A directory of the past waits for no round, so it needs no thread of its own.
        let Some(dir) = self.core.inode(ino).ok().and_then(|inode| inode.kept) else {
            return self.open_uncached(request, ino, reply);
        };
        match kept::body(&dir) {
            Ok(body) => self.core.reply_opened(body, FopenFlags::empty(), reply),
            Err(error) => reply.error(logged(&dir.path, error)),
        }
        busy_poll::until_next_request();
    }

    fn read(
        &self,
        request: &Request,
        ino: INodeNo,
        handle: FileHandle,
        offset: u64,
        size: u32,
        _: OpenFlags,
        _: Option<LockOwner>,
        reply: ReplyData,
    ) {
        self.with_body(request, ino, handle, move |_, body| {
            let mut buffer = vec![0; size as usize];
            match body {
                Ok(Body::Bytes(bytes)) => match bytes.fill_at(&mut buffer, offset) {
                    Ok(filled) => reply.data(&buffer[..filled]),
                    Err(error) => reply.error(errno(error)),
                },
                Ok(Body::Listing(_)) => reply.error(Errno::EISDIR),
                Err(errno) => reply.error(errno),
            }
        });
    }

    fn readdirplus(
        &self,
        request: &Request,
        ino: INodeNo,
        handle: FileHandle,
        offset: u64,
        mut reply: ReplyDirectoryPlus,
    ) {
        self.with_body(request, ino, handle, move |core, body| {
            let (entries, dir) = match (body, core.path(ino)) {
                (Ok(Body::Listing(entries)), Ok(dir)) => (entries, dir),
                (Err(errno), _) => return reply.error(errno),
                _ => return reply.error(Errno::ESTALE),
            };
            for next in offset + 1.. {
                let entry = entries.get((next as usize).wrapping_sub(3));
                match entry.and_then(|(name, _)| core.add_kept(ino, name, next, &mut reply)) {
                    Some(true) => break,
                    Some(false) => continue,
                    // Attributes would take a rendering of every file in the directory.
                    None => {}
                }
                let (name, ino, kind) = match next {
                    1 => (&b"."[..], ino, FileType::Directory),
                    2 => (&b".."[..], INodeNo::ROOT, FileType::Directory),
                    _ => match entry {
                        Some((name, kind)) => (
                            &name[..],
                            number(&core.identity(&dir.join(name))),
                            file_type(*kind),
                        ),
                        None => break,
                    },
                };
                if reply.add_without_attr(ino, next, kind, OsStr::from_bytes(name)) {
                    break;
                }
            }
            reply.ok();
        });
    }

    fn release(
        &self,
        _: &Request,
        _: INodeNo,
        handle: FileHandle,
        _: OpenFlags,
        _: Option<LockOwner>,
        _: bool,
        reply: ReplyEmpty,
    ) {
        self.core.handles.lock().remove(&handle);
        reply.ok();
    }

    fn releasedir(
        &self,
        request: &Request,
        ino: INodeNo,
        handle: FileHandle,
        flags: OpenFlags,
        reply: ReplyEmpty,
    ) {
        self.release(request, ino, handle, flags, None, false, reply);
        busy_poll::until_next_request();
    }
}

impl Indexes {
    fn open_uncached(&self, request: &Request, ino: INodeNo, reply: ReplyOpen) {
        let inode = match self.core.inode(ino) {
            Ok(inode) => inode,
            Err(error) => return reply.error(errno(error)),
        };
        let (core, caller) = (self.core.clone(), Caller::from(request));
        self.workers.run(request, move |cancel| {
            match core.body(&inode, caller, cancel) {
                Ok((body, true)) => core.reply_opened(body, FopenFlags::empty(), reply),
                // It has changed since its lookup, so neither the inode's size nor its pages apply.
                Ok((body, false)) => core.reply_opened(body, FopenFlags::FOPEN_DIRECT_IO, reply),
                Err(error) => reply.error(logged(&inode.path, error)),
            }
        });
    }

    /// Calls `answer` with the snapshot that `handle` reads.
    ///
    /// The mount of an archive has no handles. There the snapshot is made again if need be, which
    /// gives the same bytes because an archive never changes.
    fn with_body(
        &self,
        request: &Request,
        ino: INodeNo,
        handle: FileHandle,
        answer: impl FnOnce(&Core, Result<Body, Errno>) + Send + 'static,
    ) {
        let held = self.core.handles.lock().get(&handle).cloned();
        if let Some(body) = held {
            answer(&self.core, Ok(body));
            return busy_poll::until_next_request();
        }
        let (core, caller) = (self.core.clone(), Caller::from(request));
        self.workers.run(request, move |cancel| {
            let cached = core.nodes.lock().cached(ino);
            let body = cached.map(Ok).unwrap_or_else(|| {
                let inode = core.inode(ino).map_err(errno)?;
                let (body, is_current) = core
                    .body(&inode, caller, cancel)
                    .map_err(|error| logged(&inode.path, error))?;
                if !is_current {
                    return Err(Errno::ESTALE);
                }
                let size = match &body {
                    Body::Bytes(_) => inode.meta.size,
                    Body::Listing(entries) => 2 * size_of_val(&**entries) as u64,
                };
                // The root's listing depends on who asks.
                if !core.is_root(ino) {
                    core.nodes.lock().cache(ino, body.clone(), size);
                }
                Ok(body)
            });
            answer(&core, body);
        });
    }
}

impl Core {
    fn path(&self, ino: INodeNo) -> Result<RelPath> {
        if self.is_root(ino) {
            return Ok(RelPath::root());
        }
        self.inode(ino).map(|inode| inode.path)
    }

    fn reply_opened(&self, body: Body, flags: FopenFlags, reply: ReplyOpen) {
        let handle = FileHandle(self.last_handle.fetch_add(1, Ordering::Relaxed) + 1);
        self.handles.lock().insert(handle, body);
        reply.opened(handle, flags | FopenFlags::FOPEN_NOFLUSH);
    }
}

/// The caller gets only an errno, so the cause goes to the log.
fn logged(path: &RelPath, error: Error) -> Errno {
    if !matches!(
        error.kind(),
        ErrorKind::NotFound
            | ErrorKind::Os(libc::ENOTDIR)
            | ErrorKind::Cancelled
            | ErrorKind::InvalidInput
    ) {
        log::warn!("indexes/{path}: {error}");
    }
    errno(error)
}
