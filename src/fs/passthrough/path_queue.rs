//! A queue of paths for one thread, in which each path waits at most once.

use parking_lot::{Condvar, Mutex};
use rustc_hash::FxHashMap;

use crate::RelPath;

/// Each path keeps the greatest value that it was sent.
pub struct PathQueue<T> {
    /// `None` once closed.
    paths: Mutex<Option<FxHashMap<RelPath, T>>>,
    filled: Condvar,
}

impl<T> Default for PathQueue<T> {
    fn default() -> Self {
        let (paths, filled) = (Mutex::new(Some(FxHashMap::default())), Condvar::new());
        Self { paths, filled }
    }
}

impl<T: Copy + Ord> PathQueue<T> {
    pub fn is_open(&self) -> bool {
        self.paths.lock().is_some()
    }

    pub fn put(&self, path: RelPath, value: T) {
        if let Some(paths) = &mut *self.paths.lock() {
            let known = paths.entry(path).or_insert(value);
            *known = value.max(*known);
            self.filled.notify_one();
        }
    }

    /// Waits for a path, and returns false once closed.
    pub fn wait(&self) -> bool {
        let mut paths = self.paths.lock();
        self.filled.wait_while(&mut paths, |paths| {
            paths.as_ref().is_some_and(|paths| paths.is_empty())
        });
        paths.is_some()
    }

    /// Takes all paths, the greatest values first, and then from the top down.
    pub fn take(&self) -> Vec<(RelPath, T)> {
        let paths = self.paths.lock().as_mut().map(std::mem::take);
        let mut paths: Vec<_> = paths.into_iter().flatten().collect();
        paths.sort_unstable_by(|a, b| b.1.cmp(&a.1).then_with(|| a.0.cmp(&b.0)));
        paths
    }

    pub fn close(&self) {
        *self.paths.lock() = None;
        self.filled.notify_all();
    }
}
