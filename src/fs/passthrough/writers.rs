//! Which program is a caller, for the journal?

use std::fs::File;
use std::num::NonZeroUsize;
use std::os::unix::fs::FileExt;
use std::time::{Duration, Instant};

use lru::LruCache;
use parking_lot::Mutex;

use crate::fs::caller::Caller;
use crate::history::Writer;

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
