//! The process behind a mount: starting it, finding it and ending it.
//!
//! The kernel's mount table is the only list of mounts, so no record of ours can go stale. Each
//! daemon listens on a socket that is named after its mount's device.

mod control;
mod event;
mod holders;
mod launch;
mod lease;
mod logging;
mod plan;
mod release;
mod request;
mod serve;
mod unmount;

pub(crate) use control::{MountStatus, status};
pub(crate) use launch::{Started, announce, launch, leave_terminal};
pub(crate) use lease::Lease;
pub(crate) use request::{Mode, MountRequest, Options};
pub(crate) use serve::Daemon;
pub(crate) use unmount::unmount;
