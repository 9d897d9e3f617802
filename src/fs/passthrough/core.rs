//! What all threads of a mount share, and the small operations that every other module needs.

use std::os::fd::OwnedFd;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use fuser::{INodeNo, Notifier};
use parking_lot::{Mutex, RwLock};
use rustix::fs::Mode;
use rustix::io::Result;

use super::handles::{Handle, Handles, OpenDir, OpenInode};
use super::locks::Waiters;
use super::names::Names;
use super::notifier::ChangeNotifier;
use super::stat::{Identity, PATH_ONLY, Stat};
use super::watcher::SourceWatcher;
use super::writers::Writers;
use crate::RelPath;
use crate::engine::Engine;
use crate::fs::caller::Caller;
use crate::tree::DirTree;

/// How a full mount behaves.
#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    /// Enforce the workspace contract.
    pub strict: bool,
    /// Other users get in. The mount needs `default_permissions` too.
    pub allow_other: bool,
}

/// What the request threads and the background threads share.
pub struct Core {
    pub tree: Arc<DirTree>,
    pub engine: Arc<Engine>,
    pub options: Options,
    pub names: Mutex<Names>,
    /// Shared while a name changes on disk and then in `names`. Whoever finds the two to differ
    /// takes it exclusively, and looks again.
    pub renaming: RwLock<()>,
    pub files: Handles<Handle>,
    pub listings: Handles<OpenDir>,
    pub writers: Writers,
    pub waiters: Waiters,
    /// `None` in a mount in place. That covers all the files that it serves, so they have no other side.
    pub watcher: Option<SourceWatcher>,
    pub kernel: OnceLock<Notifier>,
    pub may_pass_through: AtomicBool,
    /// Whether a file that bypasses the page cache can still be mapped, as of Linux 6.6.
    pub may_map_direct: AtomicBool,
}

impl Core {
    pub fn new(
        tree: Arc<DirTree>,
        engine: Arc<Engine>,
        options: Options,
        watcher: Option<SourceWatcher>,
    ) -> Result<Self> {
        Ok(Self {
            names: Mutex::new(Names::new(Stat::of(tree.root())?, Instant::now)),
            tree,
            engine,
            options,
            renaming: RwLock::default(),
            files: Handles::default(),
            listings: Handles::default(),
            writers: Writers::default(),
            waiters: Waiters::default(),
            watcher,
            kernel: OnceLock::new(),
            may_pass_through: AtomicBool::default(),
            may_map_direct: AtomicBool::default(),
        })
    }

    pub(super) fn change_notifier(&self) -> Option<&ChangeNotifier> {
        self.watcher.as_ref().map(|watcher| &*watcher.notifier)
    }

    /// Whether the request comes from our own [`ChangeNotifier`].
    pub(super) fn is_notifier(&self, caller: Caller) -> bool {
        self.change_notifier()
            .is_some_and(|notifier| notifier.is_caller(caller))
    }

    pub(super) fn stat_path(&self, path: &RelPath) -> Result<Stat> {
        Stat::of(self.tree.open_beneath(path, PATH_ONLY, Mode::empty())?)
    }

    /// Whether `path` leads to the file `identity`.
    pub(super) fn leads_to(&self, path: &RelPath, identity: Identity) -> bool {
        self.stat_path(path)
            .is_ok_and(|now| now.identity == identity)
    }

    pub(super) fn open_inode(&self, ino: INodeNo) -> Option<Arc<OpenInode>> {
        self.names.lock().get(ino)?.open.upgrade()
    }

    /// A descriptor of the node's file, if anyone has it open.
    pub(super) fn any_handle(&self, ino: INodeNo) -> Option<Arc<OwnedFd>> {
        let inode = self.open_inode(ino)?;
        inode.state.lock().files.values().next().cloned()
    }

    /// Notes a state that came about through the mount, so that its inotify events are skipped.
    pub(super) fn record_own_change(&self, ino: INodeNo, stat: &Stat) {
        if let Some(node) = self.names.lock().get_mut(ino) {
            node.own = stat.stamp();
        }
    }

    pub(super) fn record_report_as_own(&self, ino: INodeNo) {
        if let Some(node) = self.names.lock().get_mut(ino) {
            node.own = node.stat.stamp();
        }
    }

    /// Makes the kernel ask for the node's attributes, and drop its pages if they show a change.
    pub(super) fn invalidate_attributes(&self, ino: INodeNo) {
        self.invalidate_from(ino, -1);
    }

    /// Drops the node's pages too. This waits for reads, so no FUSE thread may call it.
    pub(super) fn invalidate_pages(&self, ino: INodeNo) {
        self.invalidate_from(ino, 0);
    }

    fn invalidate_from(&self, ino: INodeNo, offset: i64) {
        if let Some(Err(error)) = self
            .kernel
            .get()
            .map(|kernel| kernel.inval_inode(ino, offset, 0))
        {
            log::debug!("cannot invalidate inode {ino}: {error}");
        }
    }

    /// Puts `content` into the node's page cache, and returns whether that worked.
    pub(super) fn store(&self, ino: INodeNo, offset: u64, content: &[u8]) -> bool {
        let kernel = self.kernel.get();
        kernel.is_some_and(|kernel| kernel.store(ino, offset, content).is_ok())
    }
}
