//! An archive as a read-only filesystem, with `indexes/` in its root.
//!
//! Nothing in it ever changes, so the kernel keeps all that it learns and opens files without
//! asking. Only the first visit of a name costs a request, and often not even that: a listing
//! carries its entries' attributes, and a reader of several files is sent their neighbours.

mod read_ahead;

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

use fuser::{
    AccessFlags, Errno, FileHandle, FileType, Filesystem, Generation, INodeNo, InitFlags,
    KernelConfig, LockOwner, Notifier, OpenFlags, ReplyAttr, ReplyData, ReplyDirectoryPlus,
    ReplyEmpty, ReplyEntry, ReplyOpen, ReplyStatfs, Request, RequestId,
};

use self::read_ahead::ReadAhead;
use super::attributes::{FOREVER, attr, errno};
use super::busy_poll;
use super::indexes::Indexes;
use super::workers::Workers;
use crate::archive::Archive;
use crate::workspace::INDEXES;

/// A mounted archive. Mount it read-only: it leaves refusing changes to the kernel.
#[derive(Clone)]
pub struct ArchiveFs {
    archive: Arc<Archive>,
    indexes: Indexes,
    workers: Arc<Workers>,
    read_ahead: Arc<ReadAhead>,
}

impl ArchiveFs {
    pub fn new(archive: Arc<Archive>, indexes: Indexes) -> Self {
        Self {
            read_ahead: Arc::new(ReadAhead::new()),
            archive,
            indexes,
            workers: Arc::new(Workers::new()),
        }
    }

    /// Gives it the means to fill the kernel's cache, once it is mounted.
    pub fn attach(&self, notifier: Notifier) {
        self.read_ahead.set_notifier(Some(notifier));
    }

    /// Call this before the process ends. A thread that is filling the cache may be waiting for
    /// another's reply, and could not be killed.
    pub fn detach(&self) {
        self.read_ahead.set_notifier(None);
    }

    /// Runs `answer` here, or on another thread if `ino` must first be hashed or scanned.
    fn answer(
        &self,
        request: &Request,
        ino: INodeNo,
        answer: impl FnOnce(&Archive) + Send + 'static,
    ) {
        if !self.archive.is_slow(ino.0) {
            answer(&self.archive);
            return busy_poll::until_next_request();
        }
        let archive = self.archive.clone();
        self.workers.run(request, move |_| answer(&archive));
    }
}

impl Filesystem for ArchiveFs {
    fn init(&mut self, _: &Request, config: &mut KernelConfig) -> io::Result<()> {
        let wanted = InitFlags::FUSE_DO_READDIRPLUS
            | InitFlags::FUSE_PARALLEL_DIROPS
            | InitFlags::FUSE_CACHE_SYMLINKS;
        config
            .add_capabilities(wanted)
            .map_err(|missing| io::Error::other(format!("the kernel lacks {missing:?}")))
    }

    fn interrupt(&self, request: &Request, id: RequestId) -> Result<(), Errno> {
        self.indexes.interrupt(request, id)
    }

    fn lookup(&self, request: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEntry) {
        if self.indexes.owns(parent) {
            return self.indexes.lookup(request, parent, name, reply);
        }
        if parent == INodeNo::ROOT && name == INDEXES {
            return self.indexes.enter(reply);
        }
        let name = name.as_bytes().to_vec();
        self.answer(request, parent, move |archive| {
            match archive.lookup(parent.0, &name) {
                Ok(meta) => reply.entry(&FOREVER, &attr(&meta), Generation(0)),
                // Inode 0 has the kernel remember the absence, which rg asks about in every directory.
                Err(error) if error.kind() == io::ErrorKind::NotFound => {
                    match archive.meta(parent.0) {
                        Ok(meta) => reply.entry(
                            &FOREVER,
                            &fuser::FileAttr {
                                ino: INodeNo(0),
                                ..attr(&meta)
                            },
                            Generation(0),
                        ),
                        Err(error) => reply.error(errno(error)),
                    }
                }
                Err(error) => reply.error(errno(error)),
            }
        });
    }

    fn forget(&self, request: &Request, ino: INodeNo, count: u64) {
        if self.indexes.owns(ino) {
            self.indexes.forget(request, ino, count);
        }
    }

    fn getattr(
        &self,
        request: &Request,
        ino: INodeNo,
        handle: Option<FileHandle>,
        reply: ReplyAttr,
    ) {
        if self.indexes.owns(ino) {
            return self.indexes.getattr(request, ino, handle, reply);
        }
        match self.archive.meta(ino.0) {
            Ok(meta) => reply.attr(&FOREVER, &attr(&meta)),
            Err(error) => reply.error(errno(error)),
        }
    }

    fn readlink(&self, request: &Request, ino: INodeNo, reply: ReplyData) {
        if self.indexes.owns(ino) {
            return self.indexes.readlink(request, ino, reply);
        }
        match self.archive.link_target(ino.0) {
            Ok(target) if target.len() >= libc::PATH_MAX as usize => {
                reply.error(Errno::ENAMETOOLONG);
            }
            Ok(target) => reply.data(target),
            Err(error) => reply.error(errno(error)),
        }
    }

    fn read(
        &self,
        request: &Request,
        ino: INodeNo,
        handle: FileHandle,
        offset: u64,
        size: u32,
        flags: OpenFlags,
        owner: Option<LockOwner>,
        reply: ReplyData,
    ) {
        if self.indexes.owns(ino) {
            return self
                .indexes
                .read(request, ino, handle, offset, size, flags, owner, reply);
        }
        if offset == 0 {
            self.read_ahead.missed(&self.archive, ino.0);
        }
        self.answer(request, ino, move |archive| {
            match archive.read_inode(ino.0, offset, size as usize) {
                Ok(bytes) => reply.data(&bytes),
                Err(error) => reply.error(errno(error)),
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
        if self.indexes.owns(ino) {
            return self
                .indexes
                .readdirplus(request, ino, handle, offset, reply);
        }
        self.answer(request, ino, move |archive| {
            match list(archive, ino, offset, &mut reply) {
                Ok(()) => reply.ok(),
                Err(error) => reply.error(errno(error)),
            }
        });
    }

    fn statfs(&self, _: &Request, _: INodeNo, reply: ReplyStatfs) {
        const BLOCK: u32 = 4096;
        reply.statfs(
            self.archive.size().div_ceil(BLOCK.into()),
            0,
            0,
            0,
            0,
            BLOCK,
            255,
            BLOCK,
        );
    }

    // After one `ENOSYS`, the kernel lets these succeed without asking.

    fn open(&self, _: &Request, _: INodeNo, _: OpenFlags, _: bool, reply: ReplyOpen) {
        reply.error(Errno::ENOSYS);
    }

    fn opendir(&self, _: &Request, _: INodeNo, _: OpenFlags, reply: ReplyOpen) {
        reply.error(Errno::ENOSYS);
    }

    fn access(&self, _: &Request, _: INodeNo, _: AccessFlags, reply: ReplyEmpty) {
        reply.error(Errno::ENOSYS);
    }
}

/// Fills `reply` with the entries of `dir` that follow the first `offset`.
fn list(
    archive: &Archive,
    dir: INodeNo,
    offset: u64,
    reply: &mut ReplyDirectoryPlus,
) -> io::Result<()> {
    let own = [
        (".", dir),
        ("..", INodeNo(archive.parent(dir.0)?)),
        (INDEXES, Indexes::ROOT),
    ];
    let own = &own[..if dir == INodeNo::ROOT { 3 } else { 2 }];
    for (next, (name, ino)) in (1..).zip(own).skip(offset as usize) {
        if reply.add_without_attr(*ino, next, FileType::Directory, name) {
            return Ok(());
        }
    }
    let listed = offset.max(own.len() as u64);
    let children = archive.children(dir.0)?.skip(listed as usize - own.len());
    for ((name, meta), next) in children.zip(listed + 1..) {
        if reply.add(
            next,
            OsStr::from_bytes(name),
            &FOREVER,
            &attr(&meta),
            Generation(0),
        ) {
            break;
        }
    }
    Ok(())
}
