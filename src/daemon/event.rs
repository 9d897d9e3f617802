//! What the daemon's main thread waits for.

use std::io;

use crossbeam_channel::Sender;

use crate::Result;

pub enum Event {
    /// Someone else unmounted it.
    Ended(io::Result<()>),
    /// It is to go, even if it is in use.
    Stop,
    /// It is to go unless it is in use.
    Unmount(Sender<Result<()>>),
    /// A lease begins. The reply says that it did.
    Hold(Sender<()>),
    /// A lease ends. The reply says that the mount stays.
    Release(Sender<()>),
    /// The command that launched a temporary mount has its lease, or has died.
    Launched,
}
