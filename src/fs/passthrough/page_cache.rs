//! Keeps the kernel's page cache true, for files that are open without kernel passthrough.
//!
//! Writers bypass the cache, and readers use it only for a file that is at rest. That relies on two
//! changes in Linux 6.6: a handle that bypasses the cache can be mapped (e78662e818f9), and its
//! writes drop the cached pages (80e4f25262f9). On older kernels every handle that might be mapped
//! has to use the cache, so we drop the pages ourselves, around such a write and before a read.

use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use fuser::{FileHandle, FopenFlags};
use rustix::fs::OFlags;
use rustix::param::page_size;

use super::core::Core;
use super::file_io::read_with;
use super::handles::{Handle, OpenState};
use super::names::Node;
use super::stat::Stat;
use crate::fs::caller::Caller;

/// A file up to this size is put into the page cache as it is opened, which saves a round trip.
const PREFILLED: u64 = 128 * 1024;

/// By then the kernel has written a mapping's pages back, and the next store changes the mtime.
const WRITTEN_BACK: Duration = Duration::from_secs(60);

impl Core {
    fn is_before_linux_6_6(&self) -> bool {
        !self.may_map_direct.load(Ordering::Relaxed)
    }

    /// Decides whether a new handle uses the page cache, and whether the pages there are kept.
    pub(super) fn cache_flags(
        &self,
        caller: Caller,
        handle: &Handle,
        stat: &Stat,
        state: &mut OpenState,
    ) -> FopenFlags {
        let stamp = stat.stamp();
        let cached = self
            .names
            .lock()
            .get_mut(handle.ino)
            .and_then(|node| node.cached.take());
        let is_current = cached.is_some_and(|cached| cached.0 == stamp);
        let is_at_rest = || is_current || self.is_at_rest(&handle.fd, stat);
        let is_cacheable = !handle.is_writable() && is_at_rest();
        // `fuse_fill_write_pages` splits a cached write at a page's end, which would tear an append.
        let must_bypass = handle.access == OFlags::WRONLY
            || (handle.is_writable() && handle.was_opened_to_append);
        // The cache ends at the size that the kernel knows, which lags while a file is changing.
        if must_bypass || !(is_cacheable || self.is_before_linux_6_6()) {
            return FopenFlags::FOPEN_DIRECT_IO;
        }
        state.cached_readers.push(handle.fh);
        if is_cacheable {
            self.record_cached(handle, stat);
        } else if !self.is_notifier(caller) {
            // The notifier reads nothing, and an invalidation could cross a reader's `getattr`.
            if let Some(node) = self.names.lock().get_mut(handle.ino) {
                node.is_read_while_changing = true;
            }
            self.invalidate_attributes(handle.ino);
        }
        // Filling a page waits for any read of it, so only a file's sole opener may do that.
        if is_current || (is_cacheable && state.files.len() == 1 && self.prefill(handle, stat)) {
            return FopenFlags::FOPEN_KEEP_CACHE;
        }
        FopenFlags::empty()
    }

    fn record_cached(&self, handle: &Handle, stat: &Stat) {
        if let Some(node) = self.names.lock().get_mut(handle.ino) {
            node.cached = Some((stat.stamp(), Instant::now()));
            node.is_read_while_changing = false;
        }
    }

    /// Whether the last change is over, and any later one is sure to change the file's stamp. A
    /// store to a mapped page that is already dirty does not.
    fn is_at_rest(&self, file: &OwnedFd, stat: &Stat) -> bool {
        let is_notifying = || self.change_notifier().is_some_and(|it| it.busy.is_locked());
        stat.age() > WRITTEN_BACK || (stat.is_settled() && !is_notifying() && has_no_writer(file))
    }

    /// Replaces the cached content of a small file, if the kernel has its size right.
    fn prefill(&self, handle: &Handle, stat: &Stat) -> bool {
        let is_reported = |node: &Node| node.stat.stamp() == stat.stamp();
        if !(1..=PREFILLED).contains(&stat.size)
            || !self.names.lock().get(handle.ino).is_some_and(is_reported)
        {
            return false;
        }
        read_with(&handle.fd, 0, stat.size as usize, |read| {
            read.is_ok_and(|content| {
                content.len() as u64 == stat.size && self.store(handle.ino, 0, content)
            })
        })
    }

    /// The handle, if its pages must be refreshed before the read that the kernel is preparing.
    ///
    /// The kernel names a handle in `getattr` only for a cached read or a seek. It drops the pages
    /// if the answer has a new size or mtime, but two writes in one clock tick have one mtime.
    pub(super) fn reader_to_refresh(&self, fh: FileHandle) -> Option<Arc<Handle>> {
        if !self.is_before_linux_6_6() {
            return None;
        }
        let handle = self.files.get(fh).ok()?;
        let mut state = handle.inode.state.lock();
        // A refresh makes the kernel ignore our answer. A reader learns of a smaller size from its
        // short read, but whoever takes a lock may seek to the end first.
        if !state.cached_readers.contains(&fh) || std::mem::take(&mut state.is_refreshed_for_lock) {
            return None;
        }
        drop(state);
        let cached = self.names.lock().get(handle.ino)?.cached;
        let stamp = Stat::of(&handle.fd).ok()?.stamp();
        cached
            .is_none_or(|cached| cached.0 != stamp)
            .then_some(handle)
    }

    /// Drops the file's pages, and makes the kernel's size at least the true one. The kernel would
    /// ask for the size, but ignores an answer that crosses an invalidation.
    ///
    /// This waits for reads, so no FUSE thread may call it.
    pub(super) fn refresh_pages(&self, handle: &Handle) {
        if let Some(notifier) = self.change_notifier() {
            notifier.wait_for_touch();
        }
        let Ok(stat) = Stat::of(&handle.fd) else {
            return;
        };
        let is_at_rest = self.is_at_rest(&handle.fd, &stat);
        self.invalidate_pages(handle.ino);
        self.extend_to(handle, &stat);
        if is_at_rest {
            self.record_cached(handle, &stat);
        }
    }

    /// Stores the file's last byte, since `fuse_notify_store` extends the file to the end of what
    /// is stored. `fuse_write_update_attr` passes over an empty store.
    ///
    /// That byte could overwrite a store to a mapping, so a file that has changed only through the
    /// mount is left alone.
    fn extend_to(&self, handle: &Handle, stat: &Stat) {
        let known = std::mem::replace(&mut handle.inode.state.lock().known_size, stat.size);
        let is_own = |node: &Node| node.own == stat.stamp();
        if known == stat.size && self.names.lock().get(handle.ino).is_some_and(is_own) {
            return;
        }
        if let Some(last) = stat.size.checked_sub(1) {
            read_with(&handle.fd, last, 1, |byte| {
                byte.is_ok_and(|byte| self.store(handle.ino, last, byte))
            });
        }
    }

    /// The handle, if a write through it would leave old pages for the file's other handles.
    pub(super) fn writer_past_pages(&self, fh: FileHandle) -> Option<Arc<Handle>> {
        if !self.is_before_linux_6_6() {
            return None;
        }
        self.files.get(fh).ok().filter(|handle| {
            let readers = &handle.inode.state.lock().cached_readers;
            !readers.is_empty() && !readers.contains(&fh)
        })
    }

    /// Runs `write` with the file's pages dropped before, so that stores to a mapping are written
    /// back first, and after, since a reader may have brought them in again.
    ///
    /// This waits for reads, so no FUSE thread may call it.
    pub(super) fn without_pages<T>(&self, handle: &Handle, write: impl FnOnce() -> T) -> T {
        self.invalidate_pages(handle.ino);
        let written = write();
        self.invalidate_pages(handle.ino);
        written
    }

    /// Whether a short answer to a read must be refused, because the file has shrunk and the kernel
    /// might fill its cache with zeros.
    ///
    /// Of several short answers to reading ahead it takes only the first for the end of the file,
    /// and if they fail it asks again for a single page. While it truncates a file it takes none.
    /// The reader then has to try again, by when the size is right.
    pub(super) fn would_be_padded(&self, handle: &Handle, asked: usize, found: usize) -> bool {
        let was_truncated = || handle.inode.truncated_by.lock().is_some();
        asked - found >= page_size()
            && handle
                .inode
                .state
                .lock()
                .cached_readers
                .contains(&handle.fh)
            && (asked > page_size() || (!self.is_before_linux_6_6() && was_truncated()))
    }

    /// Holds back a read past the end of a file until the kernel has finished truncating it.
    ///
    /// Refusing it would not end. Before Linux 5.16 (8c8387ee3f55) the kernel asks for the page past
    /// the end even when it has the size right, and before 6.6 we make it ignore the size that we
    /// report. The kernel sets the new size as soon as the truncating thread runs again.
    pub(super) fn wait_for_truncation(&self, caller: Caller, handle: &Handle, offset: u64) {
        if !self.is_before_linux_6_6() {
            return;
        }
        let mut truncated_by = handle.inode.truncated_by.lock();
        if truncated_by.is_some_and(|tid| tid != caller.tid || caller.is_anonymous())
            && Stat::of(&handle.fd).is_ok_and(|stat| offset >= stat.size)
        {
            // Many short sleeps give that thread its turn even if the whole machine stalls.
            for _ in 0..20 {
                std::thread::sleep(Duration::from_millis(5));
            }
            *truncated_by = None;
        }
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
