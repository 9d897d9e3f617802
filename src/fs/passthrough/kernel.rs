//! FUSE requests, each sent to the real files or to `indexes/`.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use fuser::{
    AccessFlags, CopyFileRangeFlags, FallocateFlags, FileHandle, FileType, Filesystem, INodeNo,
    IoctlFlags, KernelConfig, LockOwner, LockType, Mode, OpenFlags, Owner, PollEvents,
    PollNotifier, RenameFlags, ReplyAttr, ReplyCopyFileRange, ReplyCreate, ReplyData,
    ReplyDirectoryPlus, ReplyEmpty, ReplyEntry, ReplyIoctl, ReplyLock, ReplyLseek, ReplyOpen,
    ReplyPoll, ReplyStatfs, ReplyWrite, ReplyXattr, Request, RequestId, SecurityContext, SetAttr,
    Whence, WriteFlags, XattrFlags,
};
use rustix::fs::{self, AtFlags};
use rustix::io::{Errno, Result};

use super::caller::{Caller, Creator};
use super::data::{read_with, sync};
use super::locks::{Lock, LockRequest};
use super::names::{New, Place};
use super::reply::Reply;
use super::{INDEXES, Passthrough};
use crate::fs::indexes::Indexes;
use crate::workspace::is_fleet_pi_database;

/// Defines requests whose reply is the result of their body. `Indexes` gets those for which the
/// condition after `unless` holds, as they came.
macro_rules! requests {
    ($self:ident, $request:ident, $caller:ident, $reply:ident;
     $(fn $name:ident $arguments:tt -> $kind:ty $(where unless $is_virtual:expr)? => $body:expr;)*) => {$(
        requests!(@one $self $request $caller $reply $name $arguments $kind, false $(|| $is_virtual)?, $body);
    )*};
    (@one $self:ident $request:ident $caller:ident $reply:ident $name:ident
     ($($argument:ident: $type:ty),*) $kind:ty, $is_virtual:expr, $body:expr) => {
        #[allow(unused_mut, unused_variables)]
        fn $name(&$self, $request: &Request, $($argument: $type,)* mut $reply: $kind) {
            if $is_virtual {
                return $self.indexes.$name($request, $($argument,)* $reply);
            }
            let $caller = Caller::from($request);
            let mut answer = || $body;
            let result = answer();
            $reply.send(result);
        }
    };
}

type Labels<'a> = [SecurityContext<'a>];

impl Filesystem for Passthrough {
    fn init(&mut self, _: &Request, config: &mut KernelConfig) -> io::Result<()> {
        self.core.negotiate(config)
    }

    fn destroy(&self) {
        self.core.outside.close();
    }

    fn interrupt(&self, request: &Request, id: RequestId) -> std::result::Result<(), fuser::Errno> {
        if self.core.waiters.interrupt(id) {
            return Err(fuser::Errno::EAGAIN);
        }
        self.indexes.interrupt(request, id)
    }

    fn lookup(&self, request: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEntry) {
        if self.is_indexes(parent, name) {
            self.indexes.enter(reply);
        } else if self.is_virtual(parent, name) {
            self.indexes.lookup(request, parent, name, reply);
        } else {
            let place = self.place(parent, name);
            reply.send(place.and_then(|place| self.core.lookup(request.into(), place)));
        }
    }

    fn forget(&self, request: &Request, ino: INodeNo, lookups: u64) {
        match self.owned(ino) {
            true => self.indexes.forget(request, ino, lookups),
            false => self.core.nodes.lock().forget(ino, lookups),
        }
    }

    fn read(
        &self,
        request: &Request,
        ino: INodeNo,
        fh: FileHandle,
        offset: u64,
        size: u32,
        flags: OpenFlags,
        owner: Option<LockOwner>,
        reply: ReplyData,
    ) {
        if self.owned(ino) {
            return self
                .indexes
                .read(request, ino, fh, offset, size, flags, owner, reply);
        }
        match self.core.files.get(fh) {
            Ok(handle) => read_with(&handle.fd, offset, size as usize, |data| reply.send(data)),
            Err(errno) => reply.send(Err::<Vec<u8>, _>(errno)),
        }
    }

    fn setlk(
        &self,
        request: &Request,
        ino: INodeNo,
        fh: FileHandle,
        owner: LockOwner,
        start: u64,
        end: u64,
        kind: LockType,
        pid: u32,
        wait: bool,
        reply: ReplyEmpty,
    ) {
        let (id, owner, lock) = (
            request.request_id(),
            Some(owner),
            Lock {
                kind,
                start,
                end,
                pid,
            },
        );
        self.lock(
            ino,
            LockRequest {
                id,
                fh,
                owner,
                lock,
                wait,
            },
            reply,
        );
    }

    fn flock(
        &self,
        request: &Request,
        ino: INodeNo,
        fh: FileHandle,
        _: LockOwner,
        kind: LockType,
        _: u32,
        wait: bool,
        reply: ReplyEmpty,
    ) {
        let (id, owner, lock) = (request.request_id(), None, Lock::whole(kind));
        self.lock(
            ino,
            LockRequest {
                id,
                fh,
                owner,
                lock,
                wait,
            },
            reply,
        );
    }

    fn ioctl(
        &self,
        _: &Request,
        _: INodeNo,
        _: FileHandle,
        _: IoctlFlags,
        _: u32,
        _: &[u8],
        _: u32,
        reply: ReplyIoctl,
    ) {
        reply.error(fuser::Errno::ENOTTY);
    }

    /// The kernel then takes every file for ready, as files on a disk are.
    fn poll(
        &self,
        _: &Request,
        _: INodeNo,
        _: FileHandle,
        _: PollEvents,
        _: Option<PollNotifier>,
        reply: ReplyPoll,
    ) {
        reply.error(fuser::Errno::ENOSYS);
    }

    /// The kernel then uses `getattr`. Birth times would cost every `stat` of a Rust or Node.js
    /// program a request, since no listing can carry them.
    fn statx(
        &self,
        _: &Request,
        _: INodeNo,
        _: Option<FileHandle>,
        _: fuser::StatxMask,
        reply: fuser::ReplyStatx,
    ) {
        reply.error(fuser::Errno::ENOSYS);
    }

    requests! {
        self, request, caller, reply;

        fn getattr(ino: INodeNo, fh: Option<FileHandle>) -> ReplyAttr
            where unless self.owned(ino)
            => self.core.getattr(caller, ino);
        fn setattr(ino: INodeNo, changes: SetAttr, fh: Option<FileHandle>, drop_set_id: bool) -> ReplyAttr
            where unless self.owned(ino)
            => self.core.setattr(caller, ino, fh, changes, drop_set_id);
        fn readlink(ino: INodeNo) -> ReplyData
            where unless self.owned(ino)
            => self.core.readlink(caller, ino);
        fn access(ino: INodeNo, mask: AccessFlags) -> ReplyEmpty
            where unless self.owned(ino)
            => self.core.access(caller, ino, mask.bits());
        fn statfs(ino: INodeNo) -> ReplyStatfs
            => match self.owned(ino) {
                true => fs::fstatvfs(self.core.tree.root()),
                false => self.core.statfs(caller, ino),
            };
        fn syncfs(ino: INodeNo) -> ReplyEmpty
            => self.core.syncfs();

        fn mknod(parent: INodeNo, name: &OsStr, kind: FileType, mode: Mode, umask: Mode, device: u32,
                 owner: Owner, labels: &Labels<'_>) -> ReplyEntry
            where unless self.is_virtual(parent, name)
            => self.core.make(Creator::new(caller, owner, bits(umask)), self.new_place(parent, name)?,
                              New::Node(kind, bits(mode), device));
        fn mkdir(parent: INodeNo, name: &OsStr, mode: Mode, umask: Mode,
                 owner: Owner, labels: &Labels<'_>) -> ReplyEntry
            where unless self.owned(parent)
            => self.core.make(Creator::new(caller, owner, bits(umask)), self.place(parent, name)?,
                              New::Dir(bits(mode)));
        fn symlink(parent: INodeNo, name: &OsStr, target: &Path,
                   owner: Owner, labels: &Labels<'_>) -> ReplyEntry
            where unless self.owned(parent)
            => self.core.make(Creator::new(caller, owner, fs::Mode::empty()), self.place(parent, name)?,
                              New::Symlink(target.as_os_str().as_bytes()));
        fn link(ino: INodeNo, parent: INodeNo, name: &OsStr) -> ReplyEntry
            where unless self.owned(ino) || self.owned(parent)
            => self.core.link(caller, ino, self.place(parent, name)?);
        fn unlink(parent: INodeNo, name: &OsStr) -> ReplyEmpty
            where unless self.is_virtual(parent, name)
            => self.core.remove(caller, self.place(parent, name)?, AtFlags::empty());
        fn rmdir(parent: INodeNo, name: &OsStr) -> ReplyEmpty
            where unless self.is_virtual(parent, name)
            => self.core.remove(caller, self.place(parent, name)?, AtFlags::REMOVEDIR);
        fn rename(parent: INodeNo, name: &OsStr, new_parent: INodeNo, new_name: &OsStr,
                  flags: RenameFlags, owner: Option<Owner>) -> ReplyEmpty
            where unless self.is_virtual(parent, name) || self.is_virtual(new_parent, new_name)
            => self.core.rename(caller, self.place(parent, name)?, self.new_place(new_parent, new_name)?,
                                fs::RenameFlags::from_bits_retain(flags.bits()));

        fn open(ino: INodeNo, flags: OpenFlags, drop_set_id: bool) -> ReplyOpen
            where unless self.owned(ino)
            => self.core.open(caller, ino, flags, &|file| reply.open_backing(file));
        fn create(parent: INodeNo, name: &OsStr, mode: Mode, umask: Mode, flags: OpenFlags,
                  drop_set_id: bool, owner: Owner, labels: &Labels<'_>) -> ReplyCreate
            where unless self.is_virtual(parent, name)
            => self.core.create(Creator::new(caller, owner, bits(umask)), self.new_place(parent, name)?,
                                bits(mode), flags, &|file| reply.open_backing(file));
        fn tmpfile(parent: INodeNo, mode: Mode, umask: Mode, flags: OpenFlags,
                   drop_set_id: bool, owner: Owner, labels: &Labels<'_>) -> ReplyCreate
            where unless self.owned(parent)
            => self.core.tmpfile(Creator::new(caller, owner, bits(umask)), parent,
                                 bits(mode), flags, &|file| reply.open_backing(file));
        fn flush(ino: INodeNo, fh: FileHandle, owner: LockOwner) -> ReplyEmpty
            => self.if_real(ino, Ok(()), || self.core.flush(fh, owner));
        fn release(ino: INodeNo, fh: FileHandle, flags: OpenFlags, owner: Option<LockOwner>,
                   flush: bool) -> ReplyEmpty
            where unless self.owned(ino)
            => self.core.release(fh);

        fn write(ino: INodeNo, fh: FileHandle, offset: u64, data: &[u8], how: WriteFlags,
                 flags: OpenFlags, owner: Option<LockOwner>) -> ReplyWrite
            => self.if_real(ino, Err(Errno::ROFS), || self.core.write(caller, fh, offset, data, how, flags));
        fn fsync(ino: INodeNo, fh: FileHandle, only_data: bool) -> ReplyEmpty
            => self.if_real(ino, Ok(()), || sync(&self.core.files.get(fh)?.fd, only_data));
        fn fallocate(ino: INodeNo, fh: FileHandle, offset: u64, length: u64,
                     mode: FallocateFlags) -> ReplyEmpty
            => self.if_real(ino, Err(Errno::ROFS), || self.core.fallocate(caller, fh, offset, length, mode));
        fn lseek(ino: INodeNo, fh: FileHandle, offset: u64, whence: Whence) -> ReplyLseek
            => self.if_real(ino, Err(Errno::INVAL), || self.core.seek(fh, offset, whence));
        fn copy_file_range(ino: INodeNo, from: FileHandle, start: u64, to_ino: INodeNo, to: FileHandle,
                           offset: u64, length: u64, flags: CopyFileRangeFlags) -> ReplyCopyFileRange
            => self.if_real(ino, Err(Errno::XDEV), || self.core.copy(caller, (from, start), (to, offset), length));
        fn getlk(ino: INodeNo, fh: FileHandle, owner: LockOwner, start: u64, end: u64,
                 kind: LockType) -> ReplyLock
            => self.if_real(ino, Ok(Lock::whole(LockType::Unlock)),
                            || self.core.getlk(fh, owner, Lock::new(kind, start, end)));

        fn opendir(ino: INodeNo, flags: OpenFlags) -> ReplyOpen
            where unless self.owned(ino)
            => self.core.opendir(caller, ino);
        fn readdirplus(ino: INodeNo, fh: FileHandle, offset: u64) -> ReplyDirectoryPlus
            where unless self.owned(ino)
            => self.core.readdirplus(fh, offset, &mut reply);
        fn fsyncdir(ino: INodeNo, fh: FileHandle, only_data: bool) -> ReplyEmpty
            => match self.indexes.is_root(ino) {
                true => self.core.sync_real_indexes(),
                false => self.if_real(ino, Ok(()), || sync(&self.core.listings.get(fh)?.dir.fd, only_data)),
            };
        fn releasedir(ino: INodeNo, fh: FileHandle, flags: OpenFlags) -> ReplyEmpty
            where unless self.owned(ino)
            => self.core.listings.remove(fh).map(drop);

        fn getxattr(ino: INodeNo, name: &OsStr, room: u32) -> ReplyXattr
            => self.if_real(ino, Err(Errno::NODATA), || self.core.getxattr(caller, ino, name.as_bytes()))
                .map(|value| (value, room));
        fn listxattr(ino: INodeNo, room: u32) -> ReplyXattr
            => self.if_real(ino, Ok(Vec::new()), || self.core.listxattr(caller, ino))
                .map(|names| (names, room));
        fn setxattr(ino: INodeNo, name: &OsStr, value: &[u8], flags: XattrFlags, position: u32,
                    drop_setgid: bool) -> ReplyEmpty
            where unless self.owned(ino)
            => self.core.setxattr(caller, ino, (name.as_bytes(), value), flags.bits(), drop_setgid);
        fn removexattr(ino: INodeNo, name: &OsStr) -> ReplyEmpty
            where unless self.owned(ino)
            => self.core.removexattr(caller, ino, name.as_bytes());
    }
}

impl Passthrough {
    fn owned(&self, ino: INodeNo) -> bool {
        self.indexes.owns(ino)
    }

    fn if_real<T>(
        &self,
        ino: INodeNo,
        otherwise: Result<T>,
        answer: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        if self.owned(ino) { otherwise } else { answer() }
    }

    fn is_indexes(&self, parent: INodeNo, name: &OsStr) -> bool {
        parent == INodeNo::ROOT && name.as_bytes() == INDEXES && !self.owned(parent)
    }

    /// Whether the entry is `indexes/` or in it. Fleet Pi's database there is a real file.
    fn is_virtual(&self, parent: INodeNo, name: &OsStr) -> bool {
        let is_database = self.indexes.is_root(parent) && is_fleet_pi_database(name.as_bytes());
        self.is_indexes(parent, name) || (self.owned(parent) && !is_database)
    }

    /// Where an entry that is not virtual lies.
    fn place<'a>(&self, parent: INodeNo, name: &'a OsStr) -> Result<Place<'a>> {
        if !self.owned(parent) {
            return Ok((parent, name.as_bytes()));
        }
        self.core.find_real_indexes()?;
        Ok((Indexes::ROOT, name.as_bytes()))
    }

    /// The same for an entry to come. The mount shows `indexes/` even if the source has none yet.
    fn new_place<'a>(&self, parent: INodeNo, name: &'a OsStr) -> Result<Place<'a>> {
        self.place(parent, name).or_else(|_| {
            self.core.make_real_indexes()?;
            self.place(parent, name)
        })
    }

    fn lock(&self, ino: INodeNo, request: LockRequest, reply: ReplyEmpty) {
        match self.owned(ino) {
            true => reply.ok(),
            false => self.core.setlk(request, reply),
        }
    }
}

fn bits(mode: Mode) -> fs::Mode {
    fs::Mode::from_raw_mode(mode.bits().into())
}
