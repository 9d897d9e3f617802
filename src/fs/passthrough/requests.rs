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
use rustix::io::Errno;

use super::core::Core;
use super::creator::Creator;
use super::entries::New;
use super::file_io::sync;
use super::filesystem::Passthrough;
use super::locking::LockRequest;
use super::locks::Lock;
use super::open::OpenBacking;
use super::reply::Reply;

type Labels<'a> = [SecurityContext<'a>];

impl Filesystem for Passthrough {
    fn init(&mut self, _: &Request, config: &mut KernelConfig) -> io::Result<()> {
        self.core.negotiate(config)
    }

    fn destroy(&self) {
        if let Some(watcher) = &self.core.watcher {
            watcher.close();
        }
    }

    fn interrupt(&self, request: &Request, id: RequestId) -> Result<(), fuser::Errno> {
        if self.core.waiters.interrupt(id) {
            return Err(fuser::Errno::EAGAIN);
        }
        self.indexes.interrupt(request, id)
    }

    fn lookup(&self, request: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEntry) {
        if self.is_indexes(parent, name) {
            self.indexes.enter(reply);
        } else if self.is_virtual_entry(request, parent, name) {
            self.indexes.lookup(request, parent, name, reply);
        } else {
            let place = self.place(parent, name);
            reply.send(place.and_then(|place| self.core.lookup(request.into(), place)));
        }
    }

    fn forget(&self, request: &Request, ino: INodeNo, lookups: u64) {
        match self.is_virtual(ino) {
            true => self.indexes.forget(request, ino, lookups),
            false => self.core.names.lock().forget(ino, lookups),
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
        if self.is_virtual(ino) {
            return self
                .indexes
                .read(request, ino, fh, offset, size, flags, owner, reply);
        }
        let caller = request.into();
        self.core
            .read(caller, fh, offset, size as usize, flags, |data| {
                reply.send(data)
            });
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

    fn getattr(&self, request: &Request, ino: INodeNo, fh: Option<FileHandle>, reply: ReplyAttr) {
        if self.is_virtual(ino) {
            return self.indexes.getattr(request, ino, fh, reply);
        }
        let caller = request.into();
        match fh.and_then(|fh| self.core.reader_to_refresh(fh)) {
            Some(reader) => self.answer_on_worker(request, reply, move |core| {
                core.refresh_pages(&reader);
                core.getattr(caller, ino)
            }),
            None => reply.send(self.core.getattr(caller, ino)),
        }
    }

    fn setattr(
        &self,
        request: &Request,
        ino: INodeNo,
        changes: SetAttr,
        fh: Option<FileHandle>,
        drop_set_id: bool,
        reply: ReplyAttr,
    ) {
        // A handle was checked as it was opened, and may since have passed to another program.
        let node = match fh {
            Some(_) if !self.is_virtual(ino) => Ok(ino),
            _ => self.node_to_change(request, ino),
        };
        let change = |ino| {
            self.core
                .setattr(request.into(), ino, fh, changes, drop_set_id)
        };
        match node.and_then(change) {
            Ok(_) if self.is_virtual(ino) => self.indexes.getattr(request, ino, fh, reply),
            changed => reply.send(changed),
        }
    }

    fn readlink(&self, request: &Request, ino: INodeNo, reply: ReplyData) {
        match self.is_virtual(ino) {
            true => self.indexes.readlink(request, ino, reply),
            false => reply.send(self.core.readlink(request.into(), ino)),
        }
    }

    fn access(&self, request: &Request, ino: INodeNo, mask: AccessFlags, reply: ReplyEmpty) {
        if self.is_virtual(ino) {
            return self.indexes.access(request, ino, mask, reply);
        }
        let node = match mask.contains(AccessFlags::W_OK) {
            true => self.node_to_change(request, ino),
            false => Ok(ino),
        };
        reply.send(node.and_then(|ino| self.core.access(request.into(), ino, mask.bits())));
    }

    fn statfs(&self, request: &Request, ino: INodeNo, reply: ReplyStatfs) {
        reply.send(match self.is_virtual(ino) {
            true => fs::fstatvfs(self.core.tree.root()),
            false => self.core.statfs(request.into(), ino),
        });
    }

    fn syncfs(&self, request: &Request, _: INodeNo, reply: ReplyEmpty) {
        self.answer_on_worker(request, reply, |core| core.syncfs());
    }

    fn mknod(
        &self,
        request: &Request,
        parent: INodeNo,
        name: &OsStr,
        kind: FileType,
        mode: Mode,
        umask: Mode,
        device: u32,
        owner: Owner,
        _: &Labels<'_>,
        reply: ReplyEntry,
    ) {
        let creator = Creator::new(request.into(), owner, bits(umask));
        let make = |place| {
            self.core
                .make(creator, place, New::Node(kind, bits(mode), device))
        };
        reply.send(self.place_to_change(request, parent, name).and_then(make));
    }

    fn mkdir(
        &self,
        request: &Request,
        parent: INodeNo,
        name: &OsStr,
        mode: Mode,
        umask: Mode,
        owner: Owner,
        _: &Labels<'_>,
        reply: ReplyEntry,
    ) {
        let creator = Creator::new(request.into(), owner, bits(umask));
        let make = |place| self.core.make(creator, place, New::Dir(bits(mode)));
        reply.send(self.place_to_change(request, parent, name).and_then(make));
    }

    fn symlink(
        &self,
        request: &Request,
        parent: INodeNo,
        name: &OsStr,
        target: &Path,
        owner: Owner,
        _: &Labels<'_>,
        reply: ReplyEntry,
    ) {
        let creator = Creator::new(request.into(), owner, fs::Mode::empty());
        let link = New::Symlink(target.as_os_str().as_bytes());
        let make = |place| self.core.make(creator, place, link);
        reply.send(self.place_to_change(request, parent, name).and_then(make));
    }

    fn link(
        &self,
        request: &Request,
        ino: INodeNo,
        parent: INodeNo,
        name: &OsStr,
        reply: ReplyEntry,
    ) {
        let link = |place| {
            self.core
                .link(request.into(), self.node_to_change(request, ino)?, place)
        };
        reply.send(self.place_to_change(request, parent, name).and_then(link));
    }

    fn unlink(&self, request: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        let remove = |place| self.core.remove(request.into(), place, AtFlags::empty());
        reply.send(self.place_to_change(request, parent, name).and_then(remove));
    }

    fn rmdir(&self, request: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        if self.is_virtual_entry(request, parent, name) {
            return reply.send(Err(self.refuse_rmdir(request, parent)));
        }
        let remove = |place| self.core.remove(request.into(), place, AtFlags::REMOVEDIR);
        reply.send(self.place_to_change(request, parent, name).and_then(remove));
    }

    fn rename(
        &self,
        request: &Request,
        parent: INodeNo,
        name: &OsStr,
        new_parent: INodeNo,
        new_name: &OsStr,
        flags: RenameFlags,
        _: Option<Owner>,
        reply: ReplyEmpty,
    ) {
        let flags = fs::RenameFlags::from_bits_retain(flags.bits());
        reply.send(
            self.place_to_change(request, parent, name)
                .and_then(|from| {
                    let to = self.place_to_change(request, new_parent, new_name)?;
                    self.core.rename(request.into(), from, to, flags)
                }),
        );
    }

    fn open(
        &self,
        request: &Request,
        ino: INodeNo,
        flags: OpenFlags,
        drop_set_id: bool,
        reply: ReplyOpen,
    ) {
        if self.is_virtual(ino) {
            return self.indexes.open(request, ino, flags, drop_set_id, reply);
        }
        let node = match flags.0 & (libc::O_ACCMODE | libc::O_TRUNC) {
            libc::O_RDONLY => Ok(ino),
            _ => self.node_to_change(request, ino),
        };
        let backing: OpenBacking = &|file| reply.open_backing(file);
        let open = |ino| {
            self.core
                .open(request.into(), ino, flags, drop_set_id, backing)
        };
        let opened = node.and_then(open);
        reply.send(opened);
    }

    fn create(
        &self,
        request: &Request,
        parent: INodeNo,
        name: &OsStr,
        mode: Mode,
        umask: Mode,
        flags: OpenFlags,
        _: bool,
        owner: Owner,
        _: &Labels<'_>,
        reply: ReplyCreate,
    ) {
        let creator = Creator::new(request.into(), owner, bits(umask));
        let backing: OpenBacking = &|file| reply.open_backing(file);
        let create = |place| self.core.create(creator, place, bits(mode), flags, backing);
        let created = self.place_to_change(request, parent, name).and_then(create);
        reply.send(created);
    }

    fn tmpfile(
        &self,
        request: &Request,
        parent: INodeNo,
        mode: Mode,
        umask: Mode,
        flags: OpenFlags,
        _: bool,
        owner: Owner,
        _: &Labels<'_>,
        reply: ReplyCreate,
    ) {
        let creator = Creator::new(request.into(), owner, bits(umask));
        let backing: OpenBacking = &|file| reply.open_backing(file);
        let create = |dir| self.core.tmpfile(creator, dir, bits(mode), flags, backing);
        let created = self.node_to_change(request, parent).and_then(create);
        reply.send(created);
    }

    fn flush(
        &self,
        _: &Request,
        ino: INodeNo,
        fh: FileHandle,
        owner: LockOwner,
        reply: ReplyEmpty,
    ) {
        match self.is_virtual(ino) {
            true => reply.ok(),
            false => reply.send(self.core.flush(fh, owner)),
        }
    }

    fn release(
        &self,
        request: &Request,
        ino: INodeNo,
        fh: FileHandle,
        flags: OpenFlags,
        owner: Option<LockOwner>,
        flush: bool,
        reply: ReplyEmpty,
    ) {
        match self.is_virtual(ino) {
            true => self
                .indexes
                .release(request, ino, fh, flags, owner, flush, reply),
            false => reply.send(self.core.release(fh)),
        }
    }

    fn write(
        &self,
        request: &Request,
        ino: INodeNo,
        fh: FileHandle,
        offset: u64,
        data: &[u8],
        how: WriteFlags,
        flags: OpenFlags,
        _: Option<LockOwner>,
        reply: ReplyWrite,
    ) {
        if self.is_virtual(ino) {
            return reply.error(fuser::Errno::EROFS);
        }
        let caller = request.into();
        let write =
            move |core: &Core, data: &[u8]| core.write(caller, fh, offset, data, how, flags);
        let Some(writer) = self.core.writer_past_pages(fh) else {
            return reply.send(write(&self.core, data));
        };
        let data = data.to_vec();
        self.answer_on_worker(request, reply, move |core| {
            core.without_pages(&writer, || write(core, &data))
        });
    }

    fn fsync(
        &self,
        request: &Request,
        ino: INodeNo,
        fh: FileHandle,
        only_data: bool,
        reply: ReplyEmpty,
    ) {
        if self.is_virtual(ino) {
            return reply.ok();
        }
        self.answer_on_worker(request, reply, move |core| {
            sync(&core.files.get(fh)?.fd, only_data)
        });
    }

    fn fallocate(
        &self,
        request: &Request,
        ino: INodeNo,
        fh: FileHandle,
        offset: u64,
        length: u64,
        mode: FallocateFlags,
        reply: ReplyEmpty,
    ) {
        reply.send(match self.is_virtual(ino) {
            true => Err(Errno::ROFS),
            false => self
                .core
                .fallocate(request.into(), fh, offset, length, mode),
        });
    }

    fn lseek(
        &self,
        _: &Request,
        ino: INodeNo,
        fh: FileHandle,
        offset: u64,
        whence: Whence,
        reply: ReplyLseek,
    ) {
        reply.send(match self.is_virtual(ino) {
            true => Err(Errno::INVAL),
            false => self.core.seek(fh, offset, whence),
        });
    }

    fn copy_file_range(
        &self,
        request: &Request,
        ino: INodeNo,
        from: FileHandle,
        start: u64,
        _: INodeNo,
        to: FileHandle,
        offset: u64,
        length: u64,
        _: CopyFileRangeFlags,
        reply: ReplyCopyFileRange,
    ) {
        if self.is_virtual(ino) {
            return reply.error(fuser::Errno::EXDEV);
        }
        let caller = request.into();
        self.answer_on_worker(request, reply, move |core| {
            core.copy(caller, (from, start), (to, offset), length)
        });
    }

    fn getlk(
        &self,
        _: &Request,
        ino: INodeNo,
        fh: FileHandle,
        owner: LockOwner,
        start: u64,
        end: u64,
        kind: LockType,
        reply: ReplyLock,
    ) {
        reply.send(match self.is_virtual(ino) {
            true => Ok(Lock::whole(LockType::Unlock)),
            false => self.core.getlk(fh, owner, Lock::new(kind, start, end)),
        });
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
        let wanted = LockRequest {
            id: request.request_id(),
            fh,
            owner: Some(owner),
            lock: Lock {
                pid,
                ..Lock::new(kind, start, end)
            },
            wait,
        };
        match self.is_virtual(ino) {
            true => reply.ok(),
            false => self.core.setlk(wanted, reply),
        }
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
        let wanted = LockRequest {
            id: request.request_id(),
            fh,
            owner: None,
            lock: Lock::whole(kind),
            wait,
        };
        match self.is_virtual(ino) {
            true => reply.ok(),
            false => self.core.setlk(wanted, reply),
        }
    }

    fn opendir(&self, request: &Request, ino: INodeNo, flags: OpenFlags, reply: ReplyOpen) {
        match self.is_virtual(ino) {
            true => self.indexes.opendir(request, ino, flags, reply),
            false => reply.send(self.core.opendir(request.into(), ino)),
        }
    }

    fn readdirplus(
        &self,
        request: &Request,
        ino: INodeNo,
        fh: FileHandle,
        offset: u64,
        mut reply: ReplyDirectoryPlus,
    ) {
        if self.is_virtual(ino) {
            return self.indexes.readdirplus(request, ino, fh, offset, reply);
        }
        let listed = self.core.readdirplus(fh, offset, &mut reply);
        reply.send(listed);
    }

    fn fsyncdir(
        &self,
        request: &Request,
        ino: INodeNo,
        fh: FileHandle,
        only_data: bool,
        reply: ReplyEmpty,
    ) {
        if self.indexes.is_root(ino) {
            self.answer_on_worker(request, reply, |core| core.sync_real_indexes());
        } else if self.is_virtual(ino) {
            reply.ok();
        } else {
            self.answer_on_worker(request, reply, move |core| core.fsyncdir(fh, only_data));
        }
    }

    fn releasedir(
        &self,
        request: &Request,
        ino: INodeNo,
        fh: FileHandle,
        flags: OpenFlags,
        reply: ReplyEmpty,
    ) {
        match self.is_virtual(ino) {
            true => self.indexes.releasedir(request, ino, fh, flags, reply),
            false => reply.send(self.core.releasedir(fh)),
        }
    }

    fn getxattr(
        &self,
        request: &Request,
        ino: INodeNo,
        name: &OsStr,
        size: u32,
        reply: ReplyXattr,
    ) {
        let value = match self.is_virtual(ino) {
            true => Err(Errno::NODATA),
            false => self.core.getxattr(request.into(), ino, name.as_bytes()),
        };
        reply.send(value.map(|value| (value, size)));
    }

    fn listxattr(&self, request: &Request, ino: INodeNo, size: u32, reply: ReplyXattr) {
        let names = match self.is_virtual(ino) {
            true => Ok(Vec::new()),
            false => self.core.listxattr(request.into(), ino),
        };
        reply.send(names.map(|names| (names, size)));
    }

    fn setxattr(
        &self,
        request: &Request,
        ino: INodeNo,
        name: &OsStr,
        value: &[u8],
        flags: XattrFlags,
        _: u32,
        drop_setgid: bool,
        reply: ReplyEmpty,
    ) {
        let (caller, attribute) = (request.into(), (name.as_bytes(), value));
        let set = |ino| {
            self.core
                .setxattr(caller, ino, attribute, flags.bits(), drop_setgid)
        };
        reply.send(self.node_to_change(request, ino).and_then(set));
    }

    fn removexattr(&self, request: &Request, ino: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        let remove = |ino| self.core.removexattr(request.into(), ino, name.as_bytes());
        reply.send(self.node_to_change(request, ino).and_then(remove));
    }
}

fn bits(mode: Mode) -> fs::Mode {
    fs::Mode::from_raw_mode(mode.bits().into())
}
