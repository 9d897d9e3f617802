//! Spreads one question's work over the cores.
//!
//! Each call has threads of its own. In a shared pool, a slow question would hold up the others.

use std::sync::LazyLock;
use std::thread;

use parking_lot::Mutex;

use crate::Result;

/// Asked once, since the answer comes from several files of the cgroup.
static CORES: LazyLock<usize> =
    LazyLock::new(|| thread::available_parallelism().map_or(1, usize::from));

/// The result of `work` for each item, in order. Fewer than `per_task` items are not worth a thread.
pub fn map<T: Sync, U: Send>(
    items: &[T],
    per_task: usize,
    work: impl Fn(&T) -> Result<U> + Sync,
) -> Result<Vec<U>> {
    if items.len() < 2 * per_task {
        return items.iter().map(work).collect();
    }
    let mut results: Vec<_> = items.chunks(per_task).map(|_| Ok(Vec::new())).collect();
    let tasks = Mutex::new(items.chunks(per_task).zip(&mut results));
    let next_task = || tasks.lock().next();
    let run = || {
        while let Some((items, result)) = next_task() {
            *result = items.iter().map(&work).collect::<Result<_>>();
        }
    };
    thread::scope(|scope| {
        for _ in 1..CORES.min(items.len() / per_task) {
            // Without the thread, this one does its share.
            let _ = thread::Builder::new().spawn_scoped(scope, run);
        }
        run();
    });
    let mut all = Vec::with_capacity(items.len());
    for result in results {
        all.extend(result?);
    }
    Ok(all)
}
