//! Who asks: whose name goes into the journal, and who owns what is created.

use std::cell::Cell;
use std::fs::File;
use std::num::NonZeroUsize;
use std::os::unix::fs::FileExt;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use fuser::{INodeNo, Owner, Request};
use lru::LruCache;
use parking_lot::Mutex;
use rustix::fs::Mode;
use rustix::io::Result;
use rustix::thread::{self, CapabilitySet, UnshareFlags};

use super::Core;
use super::handles::OpenState;
use super::real_indexes::is_database;
use crate::RelPath;
use crate::history::Writer;

/// The thread behind a request.
#[derive(Clone, Copy)]
pub struct Caller {
    /// Zero when the kernel acts by itself, or for a thread outside our PID namespace.
    pub tid: u32,
    pub uid: u32,
}

impl From<&Request> for Caller {
    fn from(request: &Request) -> Self {
        // Only an idmapped mount withholds the uid, and we do not offer to be one.
        let (tid, uid) = (request.pid(), request.uid().unwrap_or(u32::MAX));
        Self { tid, uid }
    }
}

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
    pub fn is_guest(&self) -> bool {
        self.ids.0 != DAEMON.0.0
    }

    /// `mode`, less the bits that would let a guest run a program as the mounting user.
    pub fn allowed(&self, mode: Mode) -> Mode {
        match self.is_guest() && !DAEMON.1 {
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

/// Recent writers. Describing a process costs more than most writes do.
pub struct Writers(Mutex<LruCache<u32, Described>>);

struct Described {
    writer: Writer,
    since: Instant,
    /// The thread's name in /proc. It changes at `exec`, and is unreadable once the thread is gone.
    comm: File,
    name: [u8; 16],
}

impl Default for Writers {
    fn default() -> Self {
        const REMEMBERED: NonZeroUsize = NonZeroUsize::new(32).unwrap();
        Self(Mutex::new(LruCache::new(REMEMBERED)))
    }
}

impl Writers {
    pub fn describe(&self, caller: Caller) -> Writer {
        const TRUSTED: Duration = Duration::from_millis(100);
        if let Some(known) = self.0.lock().get(&caller.tid)
            && known.since.elapsed() < TRUSTED
            && known.writer.uid == caller.uid
            && read_name(&known.comm) == Some(known.name)
        {
            return known.writer.clone();
        }
        let writer = Writer::of_process(caller.tid, caller.uid);
        if let Ok(comm) = File::open(format!("/proc/{}/comm", caller.tid))
            && let Some(name) = read_name(&comm)
        {
            let (writer, since) = (writer.clone(), Instant::now());
            let described = Described {
                writer,
                since,
                comm,
                name,
            };
            self.0.lock().put(caller.tid, described);
        }
        writer
    }
}

fn read_name(comm: &File) -> Option<[u8; 16]> {
    let mut name = [0; 16];
    comm.read_at(&mut name, 0).ok().map(|_| name)
}

impl Core {
    /// Runs `change` and tells the journal who made it.
    pub(super) fn credited<T>(
        &self,
        path: Option<&RelPath>,
        writer: Option<Writer>,
        change: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        match path.filter(|path| !is_database(path)).zip(writer) {
            Some((path, writer)) => self.engine.write_as(path, &writer, change),
            None => change(),
        }
    }

    /// Tells the journal who has a file open for writing by kernel passthrough, or that nobody has.
    pub(super) fn report_open_writer(&self, state: &OpenState) {
        if let Some(history) = self.engine.history().filter(|_| state.backing.is_some()) {
            let writer = state.writer.as_ref().map(|known| known.0.clone());
            history.set_open_writer(state.real_inode, writer);
        }
    }

    /// The same as [`Core::credited`], for the mode or times of a node. Those of a directory say
    /// nothing of who wrote the files in it.
    pub(super) fn credited_if_file(
        &self,
        caller: Caller,
        ino: INodeNo,
        change: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let nodes = self.nodes.lock();
        let is_file = nodes.get(ino).is_some_and(|node| !node.stat.is_dir());
        let path = nodes.path(ino).filter(|_| is_file);
        drop(nodes);
        let writer = path.as_ref().map(|_| self.writers.describe(caller));
        self.credited(path.as_ref(), writer, change)
    }

    /// Tells the journal who changed a node, if that still has a name.
    pub(super) fn credit_node(&self, ino: INodeNo, writer: Writer) {
        let path = self.nodes.lock().path(ino);
        let _ = self.credited(path.as_ref(), Some(writer), || Ok(()));
    }
}
