//! Opening and closing files.
//!
//! With kernel passthrough, reads, writes and mappings go straight to the backing file. Without
//! it, `page_cache` decides how each handle reaches the file's bytes.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, IntoRawFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use fuser::{BackingId, FileHandle, FileType, FopenFlags, INodeNo, LockOwner, OpenFlags};
use rustix::fs::{self, Mode, OFlags};
use rustix::io::{Errno, Result};

use super::core::Core;
use super::creator::Creator;
use super::handles::{Handle, OpenState};
use super::lookup::EntryReply;
use super::names::Place;
use super::stat::{PATH_ONLY, Stat};
use crate::fs::caller::Caller;

/// Marks the `open` that `execve` makes. It is the kernel's `__FMODE_EXEC`.
const FOR_EXEC: i32 = 0x20;

/// Registers a file for kernel passthrough.
pub type OpenBacking<'a> = &'a dyn Fn(BorrowedFd) -> io::Result<BackingId>;

/// What a reply to `open` or `create` says.
pub struct OpenReply {
    pub fh: FileHandle,
    pub flags: FopenFlags,
    pub backing: Option<Arc<BackingId>>,
}

/// The flags for the backing file. Appending is decided write by write, since `fcntl` can change
/// it, and our buffers are not aligned for `O_DIRECT`.
fn backing_flags(flags: OpenFlags) -> OFlags {
    let kept = OFlags::ACCMODE | OFlags::SYNC | OFlags::DSYNC | OFlags::NOATIME;
    // Should a FIFO have taken the file's place, opening it must not wait.
    let always = OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    OFlags::from_bits_retain(flags.0 as u32) & kept | always
}

impl Core {
    pub(super) fn open(
        &self,
        caller: Caller,
        ino: INodeNo,
        flags: OpenFlags,
        drop_set_id: bool,
        backing: OpenBacking,
    ) -> Result<OpenReply> {
        let mut file = match self.find(caller, ino, backing_flags(flags)) {
            // An append-only file opens for nothing else.
            Err(Errno::PERM) if flags.0 & libc::O_APPEND != 0 => {
                self.find(caller, ino, backing_flags(flags) | OFlags::APPEND)
            }
            found => found,
        }?;
        let stamp = file.stat.stamp();
        let known = self.names.lock().get(ino).map(|node| {
            (
                node.stat.stamp() == stamp,
                node.own == stamp || node.writers > 0,
            )
        });
        // The notifier goes on to ask for the attributes, and must cause no invalidation.
        if let Some((false, is_our_change)) = known
            && !self.is_notifier(caller)
        {
            // The kernel has an old size, and has checked old permissions.
            if !is_our_change && !self.names.lock().is_retrying(caller) {
                return Err(self.request_retry(caller, ino));
            }
            self.invalidate_attributes(ino);
        }
        self.names.lock().finish_retry(caller);
        let is_writable = flags.0 & libc::O_ACCMODE != libc::O_RDONLY;
        let truncates = flags.0 & libc::O_TRUNC != 0;
        if truncates {
            // For a read-only descriptor the kernel checks this only after we have answered.
            if !is_writable && self.is_running(ino) {
                return Err(Errno::TXTBSY);
            }
            self.truncate(caller, ino, (&file.fd, is_writable), 0, drop_set_id)?;
            file.stat = Stat::of(&file.fd)?;
            self.record_own_change(ino, &file.stat);
        }
        let handle = self.add_handle(ino, file.fd, flags)?;
        if is_writable || truncates {
            // The kernel may no longer cache them, now that the file has a writer.
            self.invalidate_attributes(ino);
        }
        Ok(self.choose_route(caller, &handle, &file.stat, file.path.name(), backing))
    }

    /// Whether the file is a program that was started through the mount.
    fn is_running(&self, ino: INodeNo) -> bool {
        let executes = |&fh: &u64| {
            let handle = self.files.get(FileHandle(fh));
            handle.is_ok_and(|handle| handle.was_opened_to_execute)
        };
        self.open_inode(ino)
            .is_some_and(|open| open.state.lock().files.keys().any(executes))
    }

    pub(super) fn create(
        &self,
        creator: Creator,
        (parent, name): Place,
        mode: Mode,
        flags: OpenFlags,
        backing: OpenBacking,
    ) -> Result<(EntryReply, OpenReply)> {
        let caller = creator.caller;
        let dir = self.find(caller, parent, PATH_ONLY)?;
        let asked = OFlags::from_bits_retain(flags.0 as u32) & (OFlags::EXCL | OFlags::TRUNC);
        let mut open_flags = backing_flags(flags) | OFlags::CREATE | asked;
        // A file that has just appeared is one that the kernel has not checked another user against.
        if creator.is_other_user() {
            open_flags |= OFlags::EXCL;
        }
        let create = || fs::openat(&dir.fd, name, open_flags, creator.allowed(mode));
        let fd = match self.change_entry(caller, &dir, name, || creator.act(create)) {
            Err(Errno::EXIST | Errno::LOOP) if !asked.contains(OFlags::EXCL) => {
                Err(self.request_retry(caller, parent))
            }
            created => created,
        }?;
        let stat = Stat::of(&fd)?;
        if stat.identity.kind != FileType::RegularFile {
            return Err(self.request_retry(caller, parent));
        }
        let entry = self.enter_with(&dir, name, || Ok(stat), false)?;
        self.open_created(caller, (entry, stat), fd, flags, name, backing)
    }

    /// Creates a file with no name, for `O_TMPFILE`.
    pub(super) fn tmpfile(
        &self,
        creator: Creator,
        parent: INodeNo,
        mode: Mode,
        flags: OpenFlags,
        backing: OpenBacking,
    ) -> Result<(EntryReply, OpenReply)> {
        let dir = self.find(creator.caller, parent, PATH_ONLY)?;
        let open_flags = backing_flags(flags) | OFlags::TMPFILE;
        let fd = creator.act(|| fs::openat(&dir.fd, c".", open_flags, creator.allowed(mode)))?;
        let stat = Stat::of(&fd)?;
        let mut names = self.names.lock();
        let ino = names.enter_nameless(stat);
        let entry = EntryReply::new(&mut names, ino, stat);
        drop(names);
        self.open_created(creator.caller, (entry, stat), fd, flags, b"", backing)
    }

    fn open_created(
        &self,
        caller: Caller,
        (mut entry, stat): (EntryReply, Stat),
        fd: OwnedFd,
        flags: OpenFlags,
        name: &[u8],
        backing: OpenBacking,
    ) -> Result<(EntryReply, OpenReply)> {
        let ino = entry.attr.ino;
        self.record_own_change(ino, &stat);
        let handle = self.add_handle(ino, fd, flags)?;
        entry.attr_ttl = Duration::ZERO;
        // The kernel has no such inode yet, so nothing can be put into its cache.
        let stat = stat.with_size(0);
        Ok((
            entry,
            self.choose_route(caller, &handle, &stat, name, backing),
        ))
    }

    fn add_handle(&self, ino: INodeNo, fd: OwnedFd, flags: OpenFlags) -> Result<Arc<Handle>> {
        let access = backing_flags(flags) & OFlags::ACCMODE;
        let mut names = self.names.lock();
        let node = names.get_mut(ino).ok_or(Errno::STALE)?;
        let inode = node.open.upgrade().unwrap_or_default();
        node.open = Arc::downgrade(&inode);
        node.writers += u32::from(access != OFlags::RDONLY);
        drop(names);
        let fd = Arc::new(fd);
        Ok(self
            .files
            .insert(|fh| Handle {
                fh,
                ino,
                fd,
                access,
                was_opened_to_append: flags.0 & libc::O_APPEND != 0,
                was_opened_to_execute: flags.0 & FOR_EXEC != 0,
                inode,
            })
            .1)
    }

    fn choose_route(
        &self,
        caller: Caller,
        handle: &Handle,
        stat: &Stat,
        name: &[u8],
        backing: OpenBacking,
    ) -> OpenReply {
        let writer = handle.is_writable().then(|| self.writers.describe(caller));
        let mut state = handle.inode.state.lock();
        let is_first = state.files.is_empty();
        state.files.insert(handle.fh.0, handle.fd.clone());
        if let Some(writer) = writer {
            let credited = state.writer.as_ref().map_or(stat.stamp(), |known| known.1);
            state.writer = Some((writer, credited));
        }
        if is_first {
            state.backing = self.register(handle.fd.as_fd(), backing);
            if state.backing.is_none() {
                state.locks.guard_if_shared_memory(name);
            }
        }
        if handle.is_writable() {
            state.real_inode = (stat.identity.dev, stat.identity.ino);
            self.report_open_writer(&state);
        }

        let mut flags = FopenFlags::empty();
        // Closing needs a request only to drop locks and to credit writes.
        if !handle.is_writable() && state.locks.is_empty() {
            flags |= FopenFlags::FOPEN_NOFLUSH;
        }
        if state.backing.is_none() {
            flags |= self.cache_flags(caller, handle, stat, &mut state);
        } else if handle.was_opened_to_append {
            // Left to itself, the kernel would go on appending after `fcntl` has cleared the flag.
            flags |= FopenFlags::FOPEN_DIRECT_IO;
        }
        let (fh, backing) = (handle.fh, state.backing.clone());
        OpenReply { fh, flags, backing }
    }

    fn register(&self, file: BorrowedFd, backing: OpenBacking) -> Option<Arc<BackingId>> {
        if !self.may_pass_through.load(Ordering::Relaxed) {
            return None;
        }
        let registered = backing(file).inspect_err(|error| {
            if error.kind() == io::ErrorKind::PermissionDenied {
                self.may_pass_through.store(false, Ordering::Relaxed);
            }
        });
        registered.ok().map(Arc::new)
    }

    /// Runs at each `close` of a descriptor.
    pub(super) fn flush(&self, fh: FileHandle, owner: LockOwner) -> Result<()> {
        let handle = self.files.get(fh)?;
        handle.inode.state.lock().locks.close(fh, owner);
        handle.inode.freed.notify_all();
        self.credit_unseen_writes(&handle);
        if handle.is_writable() {
            close_a_copy(&handle.fd)?;
        }
        Ok(())
    }

    /// Runs some time after the last `close` or `munmap`.
    pub(super) fn release(&self, fh: FileHandle) -> Result<()> {
        let handle = self.files.remove(fh)?;
        self.credit_unseen_writes(&handle);
        let writers = self.names.lock().get_mut(handle.ino).map(|node| {
            node.writers -= u32::from(handle.is_writable());
            node.writers
        });
        let mut state = handle.inode.state.lock();
        state.files.remove(&fh.0);
        state.cached_readers.retain(|reader| *reader != fh);
        state.locks.drop_handle(handle.for_locks());
        if (state.files.is_empty() || writers == Some(0)) && state.writer.take().is_some() {
            self.report_open_writer(&state);
        }
        if state.files.is_empty() {
            *state = OpenState::default();
            if let Some(node) = self.names.lock().get_mut(handle.ino) {
                node.is_read_while_changing = false;
            }
        }
        handle.inode.freed.notify_all();
        Ok(())
    }

    /// Writes by kernel passthrough never reach us. They show in the file's state.
    fn credit_unseen_writes(&self, handle: &Handle) {
        let mut state = handle.inode.state.lock();
        if handle.is_writable()
            && state.backing.is_some()
            && let Some((writer, credited)) = &mut state.writer
            && let Ok(stat) = Stat::of(&handle.fd)
            && std::mem::replace(credited, stat.stamp()) != stat.stamp()
        {
            self.record_own_change(handle.ino, &stat);
            self.credit_node(handle.ino, writer.clone());
        }
    }
}

/// NFS and SMB send a file's writes as it is closed, and only then report a full disk.
fn close_a_copy(file: &OwnedFd) -> Result<()> {
    let copy = rustix::io::fcntl_dupfd_cloexec(file, 0)?.into_raw_fd();
    // SAFETY: the descriptor is open, and nothing else has it.
    match unsafe { libc::close(copy) } {
        0 => Ok(()),
        _ => Err(Errno::from_io_error(&io::Error::last_os_error()).unwrap_or(Errno::IO)),
    }
}
