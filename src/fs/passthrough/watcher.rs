//! What only a full mount needs: inotify on the source, and the thread that passes changes on.

use std::sync::Arc;

use parking_lot::Mutex;

use super::notifier::ChangeNotifier;
use super::path_queue::PathQueue;
use crate::RelPath;
use crate::tree::DirTree;
use crate::watch::{Change, Watcher};

pub struct SourceWatcher {
    /// `None` where inotify is not to be had. The kernel then caches everything only briefly.
    inotify: Option<Watcher>,
    /// With whether something was created, removed or renamed there.
    pub events: Arc<PathQueue<bool>>,
    /// Held while events are applied.
    pub applying: Mutex<()>,
    pub notifier: Arc<ChangeNotifier>,
}

impl SourceWatcher {
    pub fn new(tree: Arc<DirTree>) -> Self {
        let events = Arc::<PathQueue<bool>>::default();
        let pending = events.clone();
        let queue = move |change| match change {
            Change::Content(path) | Change::Metadata(path) => pending.put(path, false),
            Change::Name(path) => pending.put(path, true),
            Change::Lost => pending.put(RelPath::root(), true),
        };
        let warn = |error: &_| log::warn!("cannot watch the source: {error}");
        Self {
            inotify: Watcher::new(tree, queue).inspect_err(warn).ok(),
            events,
            applying: Mutex::default(),
            notifier: Arc::default(),
        }
    }

    /// Watches the entries of `dir`, and returns whether that worked.
    pub fn add(&self, dir: &RelPath) -> bool {
        self.inotify
            .as_ref()
            .is_some_and(|inotify| inotify.add(dir).is_ok())
    }

    /// Queues the events of every change that is complete, and returns whether that worked.
    pub fn drain(&self) -> bool {
        self.inotify
            .as_ref()
            .is_some_and(|inotify| inotify.barrier().is_ok())
    }

    pub fn close(&self) {
        self.events.close();
        self.notifier.queue.close();
    }
}
