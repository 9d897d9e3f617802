//! Spreads one question's work over the cores.
//!
//! Each call has threads of its own. In a shared pool, a slow question would hold up the others.

use std::sync::LazyLock;
use std::thread;

use parking_lot::Mutex;

use crate::{Error, Result};

/// Asked once, since the answer comes from several files of the cgroup.
static CORES: LazyLock<usize> =
    LazyLock::new(|| thread::available_parallelism().map_or(1, usize::from));

/// How many tasks each thread may be ahead of the one who takes their results.
const TASKS_AHEAD: usize = 4;

/// Gives `take` each item with the result of `work` for it, in order and on the calling thread.
/// Few results wait at any time. Fewer than `per_task` items are not worth a thread.
pub fn for_each<T: Sync, U: Send>(
    items: &[T],
    per_task: usize,
    work: impl Fn(&T) -> Result<U> + Sync,
    mut take: impl FnMut(&T, U) -> Result<()>,
) -> Result<()> {
    if items.len() < 2 * per_task || *CORES == 1 {
        return items.iter().try_for_each(|item| take(item, work(item)?));
    }
    let threads = CORES.min(items.len() / per_task);
    // Each task has a channel for its results, and these queue in the order of the tasks.
    let (enqueue, queue) = crossbeam_channel::bounded(threads * TASKS_AHEAD);
    let tasks = Mutex::new(items.chunks(per_task));
    let next_task = || {
        let mut tasks = tasks.lock();
        let (task, (done, results)) = (tasks.next()?, crossbeam_channel::bounded(1));
        enqueue.send(results).ok().map(|()| (task, done))
    };
    let run = || {
        while let Some((task, done)) = next_task() {
            let _ = done.send(task.iter().map(&work).collect::<Result<Vec<_>>>());
        }
    };
    thread::scope(|scope| {
        // Dropped on any return, which stops the threads.
        let queue = queue;
        for _ in 0..threads {
            thread::Builder::new().spawn_scoped(scope, run)?;
        }
        for task in items.chunks(per_task) {
            let results = queue.recv().and_then(|results| results.recv());
            // Only a panic loses a result, and the scope passes that on.
            let results = results.map_err(Error::other)??;
            (task.iter().zip(results)).try_for_each(|(item, result)| take(item, result))?;
        }
        Ok(())
    })
}

/// The result of `work` for each item, in order.
pub fn map<T: Sync, U: Send>(
    items: &[T],
    per_task: usize,
    work: impl Fn(&T) -> Result<U> + Sync,
) -> Result<Vec<U>> {
    let mut results = Vec::with_capacity(items.len());
    for_each(items, per_task, work, |_, result| {
        results.push(result);
        Ok(())
    })?;
    Ok(results)
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};

    use super::*;

    #[test]
    fn results_keep_their_order() {
        let items: Vec<u32> = (0..10_000).collect();
        assert_eq!(map(&items, 3, |&item| Ok(item)).unwrap(), items);
    }

    #[test]
    fn work_stops_soon_after_its_results_are_refused() {
        let (items, done) = (vec![(); 1_000_000], AtomicUsize::new(0));
        let work = |(): &()| Ok(done.fetch_add(1, Ordering::Relaxed));
        assert!(for_each(&items, 2, work, |_, _| Err(Error::other("enough"))).is_err());
        assert!(done.into_inner() <= 2 * (*CORES * (TASKS_AHEAD + 1) + 1));
    }
}
