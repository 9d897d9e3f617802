//! Setting the filesystem up: its features, and its threads.

use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::thread;

use fuser::{INodeNo, InitFlags, KernelConfig, Notifier, Request};
use parking_lot::MutexGuard;

use super::core::{Core, Options};
use super::reply::Reply;
use super::watcher::SourceWatcher;
use crate::engine::Engine;
use crate::fs::indexes::Indexes;
use crate::fs::workers::Workers;
use crate::tree::DirTree;
use crate::{RelPath, Result};

/// The most that one request reads or writes. A longer append is several.
const MAX_WRITE: u32 = 1024 * 1024;

/// A directory, passed through, with `indexes/` in its root.
pub struct Passthrough {
    pub(super) core: Arc<Core>,
    pub(super) indexes: Indexes,
    workers: Workers,
}

impl Passthrough {
    /// Serves `tree`, and tells `engine` who changes what.
    pub fn new(
        tree: Arc<DirTree>,
        engine: Arc<Engine>,
        indexes: Indexes,
        options: Options,
    ) -> Result<Self> {
        let watcher = (!indexes.is_whole_mount()).then(|| SourceWatcher::new(tree.clone()));
        let core = Arc::new(Core::new(tree, engine, options, watcher)?);
        core.watch(INodeNo::ROOT, &RelPath::root());
        Ok(Self {
            core,
            indexes,
            workers: Workers::new(),
        })
    }

    /// Answers on another thread a request that may wait long for the disk.
    pub(super) fn answer_on_worker<T>(
        &self,
        request: &Request,
        reply: impl Reply<T> + Send + 'static,
        answer: impl FnOnce(&Core) -> rustix::io::Result<T> + Send + 'static,
    ) {
        let core = self.core.clone();
        self.workers
            .run(request, move |_| reply.send(answer(&core)));
    }

    /// What is to be started once the filesystem is mounted.
    pub fn cache_updater(&self) -> CacheUpdater {
        let core = self.core.clone();
        CacheUpdater { core }
    }
}

/// Keeps the kernel's caches, and programs that watch the mount, up to date with the source.
pub struct CacheUpdater {
    core: Arc<Core>,
}

impl CacheUpdater {
    /// Starts the threads, which end with the process. The filesystem is mounted on `point`.
    pub fn start(&self, kernel: Notifier, point: &Path) -> io::Result<()> {
        self.core.kernel.get_or_init(|| kernel);
        let Some(watcher) = &self.core.watcher else {
            return Ok(());
        };
        watcher.notifier.clone().spawn(point)?;
        let named = |name: &str| thread::Builder::new().name(name.into());
        let (core, table) = (self.core.clone(), File::open("/proc/self/mountinfo")?);
        named("mount table").spawn(move || core.follow_mounts(&table))?;
        let core = self.core.clone();
        named("source events")
            .spawn(move || core.follow_events())
            .map(drop)
    }

    /// Keeps our own threads out of the mount, so that they do not make it busy.
    pub fn pause(&self) -> Option<MutexGuard<'_, ()>> {
        Some(self.core.change_notifier()?.busy.lock())
    }
}

impl Core {
    /// Agrees on features with the kernel.
    pub(super) fn negotiate(&self, config: &mut KernelConfig) -> io::Result<()> {
        let mut wanted = InitFlags::FUSE_POSIX_LOCKS
            | InitFlags::FUSE_FLOCK_LOCKS
            | InitFlags::FUSE_DONT_MASK
            | InitFlags::FUSE_ATOMIC_O_TRUNC
            | InitFlags::FUSE_AUTO_INVAL_DATA
            | InitFlags::FUSE_DO_READDIRPLUS
            | InitFlags::FUSE_PARALLEL_DIROPS
            | InitFlags::FUSE_HANDLE_KILLPRIV_V2
            | InitFlags::FUSE_DIRECT_IO_ALLOW_MMAP
            | InitFlags::FUSE_HAS_SYNCFS;
        // Without this the kernel would let in a user whom only an ACL keeps out.
        wanted.set(InitFlags::FUSE_POSIX_ACL, self.options.allow_other);
        let is_off =
            std::env::var_os("WORKFS_KERNEL_PASSTHROUGH").is_some_and(|value| value == "off");
        wanted.set(InitFlags::FUSE_PASSTHROUGH, !is_off);

        let agreed = wanted & config.capabilities();
        let refused = |what| io::Error::other(format!("the kernel refuses {what}"));
        config
            .add_capabilities(agreed)
            .map_err(|_| refused("features that it offered"))?;
        config
            .set_max_write(MAX_WRITE)
            .map_err(|_| refused("large writes"))?;
        if agreed.contains(InitFlags::FUSE_PASSTHROUGH) {
            // The kernel stacks two filesystems at most: an overlay may lie below us, or above.
            let is_overlay =
                rustix::fs::fstatfs(self.tree.root())?.f_type == libc::OVERLAYFS_SUPER_MAGIC;
            config
                .set_max_stack_depth(1 + u32::from(is_overlay))
                .map_err(|_| refused("to stack"))?;
            self.may_pass_through.store(true, Ordering::Relaxed);
        }
        let may_map = agreed.contains(InitFlags::FUSE_DIRECT_IO_ALLOW_MMAP);
        self.may_map_direct.store(may_map, Ordering::Relaxed);
        if !may_map {
            // `page_cache` drops pages before a read, which would wait for the last read's readahead.
            config.remove_capabilities(InitFlags::FUSE_ASYNC_READ);
        }
        Ok(())
    }
}
