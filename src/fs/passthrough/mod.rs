//! The full mount: every operation goes to the real file, and `indexes/` to [`Indexes`].
//!
//! `kernel` translates requests, `nodes` remembers what the kernel knows, `resolve` finds the real
//! file of a node, and `outside` follows what happens behind the mount. `docs/semantics.md` has
//! the promises that they keep together.

mod attributes;
mod caller;
mod data;
mod handles;
mod herald;
mod kernel;
mod listing;
mod locks;
mod lookup;
mod moves;
mod names;
mod nodes;
mod open;
mod outside;
mod page_cache;
mod real_indexes;
mod reply;
mod resolve;
mod retries;
mod routing;
mod stat;

use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use fuser::{INodeNo, InitFlags, KernelConfig, Notifier, Request};
use parking_lot::{Mutex, MutexGuard, RwLock};

use self::caller::Writers;
use self::handles::{Handle, Handles};
use self::herald::Herald;
use self::listing::Listing;
use self::locks::Waiters;
use self::nodes::Nodes;
use self::outside::Outside;
use self::reply::Reply;
use self::retries::Retries;
use self::stat::Stat;
use super::indexes::Indexes;
use super::workers::Workers;
use crate::engine::Engine;
use crate::tree::DirTree;
use crate::{RelPath, Result};

const INDEXES: &[u8] = crate::workspace::INDEXES.as_bytes();

/// The most that one request reads or writes. A longer append is several.
const MAX_WRITE: u32 = 1024 * 1024;

/// How a full mount behaves.
#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    /// Enforce the workspace contract.
    pub strict: bool,
    /// Other users get in. The mount needs `default_permissions` too.
    pub allow_other: bool,
}

/// A directory, passed through, with `indexes/` in its root.
pub struct Passthrough {
    core: Arc<Core>,
    indexes: Indexes,
    workers: Workers,
}

/// What the request threads and the background threads share.
struct Core {
    tree: Arc<DirTree>,
    engine: Arc<Engine>,
    options: Options,
    nodes: Mutex<Nodes>,
    /// Shared while a name changes on disk and then in `nodes`. Whoever finds the two to differ
    /// takes it exclusively, and looks again.
    renaming: RwLock<()>,
    files: Handles<Handle>,
    listings: Handles<Listing>,
    retries: Retries,
    writers: Writers,
    waiters: Waiters,
    outside: Outside,
    notifier: OnceLock<Notifier>,
    may_pass_through: AtomicBool,
    /// Whether a file that bypasses the page cache can still be mapped, as of Linux 6.6.
    may_map_direct: AtomicBool,
}

impl Passthrough {
    /// Serves `tree`, and tells `engine` who changes what.
    pub fn new(
        tree: Arc<DirTree>,
        engine: Arc<Engine>,
        indexes: Indexes,
        options: Options,
    ) -> Result<Self> {
        let core = Arc::new(Core {
            nodes: Mutex::new(Nodes::new(Stat::of(tree.root())?)),
            outside: Outside::new((!indexes.is_whole_mount()).then(|| tree.clone())),
            tree,
            engine,
            options,
            renaming: RwLock::default(),
            files: Handles::default(),
            listings: Handles::default(),
            retries: Retries::default(),
            writers: Writers::default(),
            waiters: Waiters::default(),
            notifier: OnceLock::new(),
            may_pass_through: AtomicBool::default(),
            may_map_direct: AtomicBool::default(),
        });
        core.watch(INodeNo::ROOT, &RelPath::root());
        Ok(Self {
            core,
            indexes,
            workers: Workers::new(),
        })
    }

    /// Answers on another thread a request that may wait long for the disk.
    fn slowly<T>(
        &self,
        request: &Request,
        reply: impl Reply<T> + Send + 'static,
        answer: impl FnOnce(&Core) -> rustix::io::Result<T> + Send + 'static,
    ) {
        let core = self.core.clone();
        self.workers
            .run(request, move |_| reply.send(answer(&core)));
    }

    /// The side of the filesystem that speaks first, to be started once it is mounted.
    pub fn caches(&self) -> Caches {
        let core = self.core.clone();
        Caches {
            core,
            is_full_mount: !self.indexes.is_whole_mount(),
        }
    }
}

/// Keeps the kernel's caches, and those who watch the mount, up with changes made behind it.
pub struct Caches {
    core: Arc<Core>,
    is_full_mount: bool,
}

impl Caches {
    /// Starts the threads, which end with the process. The filesystem is mounted on `point`.
    pub fn start(&self, notifier: Notifier, point: &Path) -> io::Result<()> {
        let core = self.core.clone();
        core.notifier.get_or_init(|| notifier);
        if !self.is_full_mount {
            return Ok(());
        }
        let herald = Herald {
            point: point.into(),
            news: core.outside.news.clone(),
            tid: core.outside.herald_tid.clone(),
            touch: core.outside.touch.clone(),
            busy: core.outside.announcing.clone(),
        };
        herald.spawn()?;
        let (watcher, table) = (core.clone(), File::open("/proc/self/mountinfo")?);
        let thread = std::thread::Builder::new().name("mount table".into());
        thread.spawn(move || watcher.follow_mounts(&table))?;
        let thread = std::thread::Builder::new().name("outside".into());
        thread.spawn(move || core.follow_events()).map(drop)
    }

    /// Keeps our own threads out of the mount, so that they do not make it busy.
    pub fn pause(&self) -> MutexGuard<'_, ()> {
        self.core.outside.announcing.lock()
    }
}

impl Core {
    fn negotiate(&self, config: &mut KernelConfig) -> io::Result<()> {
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
