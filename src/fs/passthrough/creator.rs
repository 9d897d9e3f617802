//! Who owns what a request creates?

use std::cell::Cell;
use std::sync::LazyLock;

use fuser::Owner;
use rustix::fs::Mode;
use rustix::io::Result;
use rustix::thread::{self, CapabilitySet, UnshareFlags};

use crate::fs::caller::Caller;

/// The daemon's own user and group, and whether it may take on those of others.
static DAEMON: LazyLock<((u32, u32), bool)> = LazyLock::new(|| {
    let (uid, gid) = (rustix::process::geteuid(), rustix::process::getegid());
    let needed = CapabilitySet::SETUID | CapabilitySet::SETGID;
    let may_switch = thread::capabilities(None).is_ok_and(|sets| sets.effective.contains(needed));
    ((uid.as_raw(), gid.as_raw()), may_switch)
});

/// The caller of a request that creates something.
#[derive(Clone, Copy)]
pub struct Creator {
    pub caller: Caller,
    ids: (u32, u32),
    umask: Mode,
}

impl Creator {
    pub fn new(caller: Caller, owner: Owner, umask: Mode) -> Self {
        let ids = (owner.uid, owner.gid);
        Self { caller, ids, umask }
    }

    /// Whether the caller is someone other than the mounting user.
    pub fn is_other_user(&self) -> bool {
        self.ids.0 != DAEMON.0.0
    }

    /// `mode`, less the bits that would let another user run a program as the mounting user.
    pub fn allowed(&self, mode: Mode) -> Mode {
        match self.is_other_user() && !DAEMON.1 {
            true => mode - (Mode::SUID | Mode::SGID),
            false => mode,
        }
    }

    /// Runs `create` with the caller's umask and identity. The backing filesystem then applies
    /// default ACLs and setgid directories itself, and no file is ever seen with a wrong owner.
    pub fn act<T>(&self, create: impl FnOnce() -> Result<T>) -> Result<T> {
        set_thread_umask(self.umask)?;
        let (own_ids, may_switch) = *DAEMON;
        if self.ids == own_ids || !may_switch {
            return create();
        }
        let capabilities = thread::capabilities(None)?;
        set_thread_ids(self.ids);
        // The kernel has checked the caller, with groups that we do not have. So take back the
        // capabilities that went with the uid.
        let created = thread::set_capabilities(None, capabilities).and_then(|()| create());
        set_thread_ids(own_ids);
        created
    }
}

pub fn set_thread_umask(umask: Mode) -> Result<()> {
    thread_local!(static CURRENT: Cell<Option<Mode>> = const { Cell::new(None) });
    if CURRENT.get().is_none() {
        // SAFETY: this gives the thread its own umask and directory, and leaves descriptors shared.
        unsafe { thread::unshare_unsafe(UnshareFlags::FS) }?;
    }
    if CURRENT.replace(Some(umask)) != Some(umask) {
        rustix::process::umask(umask);
    }
    Ok(())
}

fn set_thread_ids((uid, gid): (u32, u32)) {
    // SAFETY: both calls take plain numbers, and concern only this thread.
    unsafe {
        libc::setfsgid(gid);
        libc::setfsuid(uid);
    }
}
