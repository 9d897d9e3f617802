//! Polls for a moment after a reply, since the next request is usually on its way.
//!
//! Waking a thread on an idle core costs more than most requests do.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::OnceLock;
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

const POLL_TIME: Duration = Duration::from_micros(50);

/// The device of this process's one mount. Only the thread that holds the lock polls.
static DEVICE: OnceLock<Mutex<OwnedFd>> = OnceLock::new();

/// Names the device on which requests arrive.
pub fn attach(device: impl AsFd) -> io::Result<()> {
    let device = device.as_fd().try_clone_to_owned()?;
    DEVICE.get_or_init(|| Mutex::new(device));
    Ok(())
}

/// Returns once a request waits, or [`POLL_TIME`] has passed.
pub fn until_next_request() {
    let Some(device) = DEVICE.get().and_then(Mutex::try_lock) else {
        return;
    };
    let (began, at_once) = (Instant::now(), Some(&Timespec::default()));
    while began.elapsed() < POLL_TIME
        && poll(&mut [PollFd::new(&*device, PollFlags::IN)], at_once) == Ok(0)
    {
        // The caller may be waiting for this very core.
        thread::yield_now();
    }
}
