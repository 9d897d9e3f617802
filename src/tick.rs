//! Doing something now and then, for as long as other work takes.

use std::time::Duration;

use crossbeam_channel::RecvTimeoutError;

/// Runs `work`, and meanwhile `tick` on another thread, after each `period`.
pub fn ticking<T>(period: Duration, mut tick: impl FnMut() + Send, work: impl FnOnce() -> T) -> T {
    let (working, done) = crossbeam_channel::bounded::<()>(0);
    std::thread::scope(|scope| {
        scope.spawn(move || {
            while done.recv_timeout(period) == Err(RecvTimeoutError::Timeout) {
                tick();
            }
        });
        let _working = working;
        work()
    })
}
