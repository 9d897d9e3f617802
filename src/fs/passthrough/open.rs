//! Opening and closing files, and how each open reaches the file's bytes.
//!
//! With kernel passthrough, reads, writes and mappings go straight to the backing file. Without
//! it, writers bypass the page cache, and readers use it only for a file that is at rest.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, IntoRawFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use fuser::{BackingId, FileHandle, FileType, FopenFlags, INodeNo, LockOwner, OpenFlags};
use rustix::fs::{self, Mode, OFlags};
use rustix::io::{Errno, Result};

use super::Core;
use super::caller::{Caller, Creator};
use super::handles::{Handle, OpenState};
use super::lookup::Entry;
use super::names::Place;
use super::resolve::HANDLE;
use super::stat::Stat;

/// A file up to this size is put into the page cache as it is opened, which saves a round trip.
const PREFILLED: u64 = 128 * 1024;

/// By then the kernel has written a mapping's pages back, and the next store changes the mtime.
const WRITTEN_BACK: Duration = Duration::from_secs(60);

/// Registers a file for kernel passthrough.
pub type OpenBacking<'a> = &'a dyn Fn(BorrowedFd) -> io::Result<BackingId>;

/// What a reply to `open` or `create` says.
pub struct Opened {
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
    ) -> Result<Opened> {
        let mut file = match self.find(caller, ino, backing_flags(flags)) {
            // An append-only file opens for nothing else.
            Err(Errno::PERM) if flags.0 & libc::O_APPEND != 0 => {
                self.find(caller, ino, backing_flags(flags) | OFlags::APPEND)
            }
            found => found,
        }?;
        let stamp = file.stat.stamp();
        let known = self.nodes.lock().get(ino).map(|node| {
            (
                node.stat.stamp() == stamp,
                node.own == stamp || node.writers > 0,
            )
        });
        // The herald goes on to ask for the attributes, and must cause no invalidation.
        if let Some((false, is_our_change)) = known
            && !self.outside.is_herald(caller)
        {
            // The kernel has an old size, and has checked old permissions.
            if !is_our_change && !self.retries.includes(caller) {
                return Err(self.ask_again(caller, ino));
            }
            self.expire_attributes(ino);
        }
        self.retries.finish(caller);
        let is_writable = flags.0 & libc::O_ACCMODE != libc::O_RDONLY;
        let truncates = flags.0 & libc::O_TRUNC != 0;
        if truncates {
            self.truncate(caller, ino, (&file.fd, is_writable), 0, drop_set_id)?;
            file.stat = Stat::of(&file.fd)?;
            self.own_change(ino, &file.stat);
        }
        let handle = self.add_handle(ino, file.fd, flags)?;
        if is_writable || truncates {
            // They are trusted no longer: see `Nodes::attr_ttl`.
            self.expire_attributes(ino);
        }
        Ok(self.choose_route(caller, &handle, &file.stat, file.path.name(), backing))
    }

    pub(super) fn create(
        &self,
        creator: Creator,
        (parent, name): Place,
        mode: Mode,
        flags: OpenFlags,
        backing: OpenBacking,
    ) -> Result<(Entry, Opened)> {
        let caller = creator.caller;
        let dir = self.find(caller, parent, HANDLE)?;
        let asked = OFlags::from_bits_retain(flags.0 as u32) & (OFlags::EXCL | OFlags::TRUNC);
        let mut open_flags = backing_flags(flags) | OFlags::CREATE | asked;
        // A file that has just appeared is one that the kernel has not checked a guest against.
        if creator.is_guest() {
            open_flags |= OFlags::EXCL;
        }
        let create = || fs::openat(&dir.fd, name, open_flags, creator.allowed(mode));
        let fd = match self.change_entry(caller, &dir, name, || creator.act(create)) {
            Err(Errno::EXIST | Errno::LOOP) if !asked.contains(OFlags::EXCL) => {
                Err(self.ask_again(caller, parent))
            }
            created => created,
        }?;
        let stat = Stat::of(&fd)?;
        if stat.identity.kind != FileType::RegularFile {
            return Err(self.ask_again(caller, parent));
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
    ) -> Result<(Entry, Opened)> {
        let dir = self.find(creator.caller, parent, HANDLE)?;
        let open_flags = backing_flags(flags) | OFlags::TMPFILE;
        let fd = creator.act(|| fs::openat(&dir.fd, c".", open_flags, creator.allowed(mode)))?;
        let stat = Stat::of(&fd)?;
        let mut nodes = self.nodes.lock();
        let ino = nodes.insert(stat);
        let entry = self.hand_out(&mut nodes, ino, stat);
        drop(nodes);
        self.open_created(creator.caller, (entry, stat), fd, flags, b"", backing)
    }

    fn open_created(
        &self,
        caller: Caller,
        (mut entry, stat): (Entry, Stat),
        fd: OwnedFd,
        flags: OpenFlags,
        name: &[u8],
        backing: OpenBacking,
    ) -> Result<(Entry, Opened)> {
        let ino = entry.attr.ino;
        self.own_change(ino, &stat);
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
        let mut nodes = self.nodes.lock();
        let node = nodes.get_mut(ino).ok_or(Errno::STALE)?;
        let inode = node.open.upgrade().unwrap_or_default();
        node.open = Arc::downgrade(&inode);
        node.writers += u32::from(access != OFlags::RDONLY);
        drop(nodes);
        let fd = Arc::new(fd);
        Ok(self
            .files
            .insert(|fh| Handle {
                fh,
                ino,
                fd,
                access,
                was_opened_to_append: flags.0 & libc::O_APPEND != 0,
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
    ) -> Opened {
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
            state.locks.is_wal_index = state.backing.is_none() && name.ends_with(b"-shm");
        }

        let mut flags = FopenFlags::empty();
        // Closing needs a word with us only to drop locks and to credit writes.
        if !handle.is_writable() && state.locks.is_empty() {
            flags |= FopenFlags::FOPEN_NOFLUSH;
        }
        if state.backing.is_none() {
            flags |= self.use_of_cache(handle, stat, &mut state);
        } else if handle.was_opened_to_append {
            // Left to itself, the kernel would go on appending after `fcntl` has cleared the flag.
            flags |= FopenFlags::FOPEN_DIRECT_IO;
        }
        let (fh, backing) = (handle.fh, state.backing.clone());
        Opened { fh, flags, backing }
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

    fn use_of_cache(&self, handle: &Handle, stat: &Stat, state: &mut OpenState) -> FopenFlags {
        let stamp = stat.stamp();
        let cached = self
            .nodes
            .lock()
            .get_mut(handle.ino)
            .and_then(|node| node.cached.take());
        let is_current = cached.is_some_and(|cached| cached.0 == stamp);
        let is_at_rest = || is_current || self.is_at_rest(&handle.fd, stat);
        let is_cacheable = !handle.is_writable() && is_at_rest();
        let may_bypass =
            handle.access == OFlags::WRONLY || self.may_map_direct.load(Ordering::Relaxed);
        // The cache ends at the size that the kernel knows, which lags while a file is changing.
        if !is_cacheable && may_bypass {
            return FopenFlags::FOPEN_DIRECT_IO;
        }
        state.cached_readers.push(handle.fh);
        if is_cacheable && let Some(node) = self.nodes.lock().get_mut(handle.ino) {
            node.cached = Some((stamp, Instant::now()));
        }
        // Filling a page waits for any read of it, so only a file's sole opener may do that.
        if is_current || (state.files.len() == 1 && self.prefill(handle, stat)) {
            return FopenFlags::FOPEN_KEEP_CACHE;
        }
        FopenFlags::empty()
    }

    /// Whether the last change is over, and any later one is sure to change the file's stamp. A
    /// store to a mapped page that is already dirty does not.
    fn is_at_rest(&self, file: &OwnedFd, stat: &Stat) -> bool {
        stat.age() > WRITTEN_BACK
            || (stat.is_settled() && !self.outside.announcing.is_locked() && has_no_writer(file))
    }

    /// Replaces the cached content of a small file, if the kernel has its size right.
    fn prefill(&self, handle: &Handle, stat: &Stat) -> bool {
        let is_reported = |node: &super::nodes::Node| node.stat.stamp() == stat.stamp();
        if !(1..=PREFILLED).contains(&stat.size)
            || !self.nodes.lock().get(handle.ino).is_some_and(is_reported)
        {
            return false;
        }
        let store = |content: &[u8]| {
            let notifier = self
                .notifier
                .get()
                .filter(|_| content.len() as u64 == stat.size);
            notifier.is_some_and(|notifier| notifier.store(handle.ino, 0, content).is_ok())
        };
        super::data::read_with(&handle.fd, 0, stat.size as usize, |read| {
            read.is_ok_and(store)
        })
    }

    /// Makes the kernel's size of a file at least the true one. It would ask by itself, but drops an
    /// answer that crosses an invalidation, and then reads only up to the old size.
    pub(super) fn extend_size(&self, handle: &Handle) {
        drop(self.outside.announcing.lock());
        // The byte would overwrite a store to a mapping.
        let has_writers = self
            .nodes
            .lock()
            .get(handle.ino)
            .is_none_or(|node| node.writers > 0);
        let mut byte = [0];
        if !has_writers
            && let Some(last) = Stat::of(&handle.fd)
                .ok()
                .and_then(|stat| stat.size.checked_sub(1))
            && rustix::io::pread(&handle.fd, &mut byte, last) == Ok(1)
            && let Some(Err(error)) = self
                .notifier
                .get()
                .map(|kernel| kernel.store(handle.ino, last, &byte))
        {
            log::debug!("cannot extend inode {}: {error}", handle.ino);
        }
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
        let writers = self.nodes.lock().get_mut(handle.ino).map(|node| {
            node.writers -= u32::from(handle.is_writable());
            node.writers
        });
        let mut state = handle.inode.state.lock();
        state.files.remove(&fh.0);
        state.cached_readers.retain(|reader| *reader != fh);
        state.locks.drop_handle(&handle);
        if state.files.is_empty() {
            *state = OpenState::default();
        } else if writers == Some(0) {
            state.writer = None;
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
            self.own_change(handle.ino, &stat);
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

/// The kernel grants a read lease only on a file that nobody has open, or mapped, for writing.
fn has_no_writer(file: &OwnedFd) -> bool {
    const F_SETSIG: i32 = 10;
    // SAFETY: these commands take a number, and the descriptor is open.
    let fcntl =
        |command, number: i32| unsafe { libc::fcntl(file.as_raw_fd(), command, number) } == 0;
    // A lease that is broken raises SIGIO, which kills. SIGURG is ignored.
    fcntl(F_SETSIG, libc::SIGURG)
        && fcntl(libc::F_SETLEASE, libc::F_RDLCK)
        && fcntl(libc::F_SETLEASE, libc::F_UNLCK)
}
