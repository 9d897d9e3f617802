//! The process behind a mount: starting it, finding it, asking it and ending it.
//!
//! The kernel's mount table is the only list of mounts, so no record of ours can go stale. Each
//! daemon listens on a socket that is named after its mount's device.

mod control;
mod event;
mod holders;
mod launch;
mod lease;
mod logging;
mod order;
mod plan;
mod release;
mod serve;
mod unmount;

pub(crate) use control::{Report, ask, report};
pub(crate) use launch::{Started, announce, launch, leave_terminal};
pub(crate) use lease::Lease;
pub(crate) use order::{Mode, Options, Order};
pub(crate) use serve::Daemon;
pub(crate) use unmount::unmount;
