//! Puts small files into the kernel's cache before they are asked for. Whoever reads two files of
//! a directory is likely to read them all, and sending one costs far less than a request for it.

use std::num::NonZeroUsize;

use fuser::{INodeNo, Notifier};
use lru::LruCache;
use parking_lot::{Mutex, RwLock};

use crate::archive::Archive;
use crate::tree::Kind;

/// Files of one directory are neighbours if their inodes lie in the same run of this many.
const RUN: u64 = 128;

/// The largest file that is sent.
const SMALL: u64 = 128 << 10;

const REMEMBERED: NonZeroUsize = NonZeroUsize::new(256).unwrap();

/// A directory, and the first inode of a run.
type Neighbours = (u64, u64);

pub struct ReadAhead {
    notifier: RwLock<Option<Notifier>>,
    state: Mutex<State>,
}

struct State {
    /// The one file that was read so far; `None` once the others were sent.
    seen: LruCache<Neighbours, Option<u64>>,
    sending: Vec<Neighbours>,
}

impl ReadAhead {
    pub fn new() -> Self {
        let (seen, sending) = (LruCache::new(REMEMBERED), Vec::new());
        Self {
            notifier: RwLock::default(),
            state: Mutex::new(State { seen, sending }),
        }
    }

    /// Starts or stops. Stopping waits for what is being sent.
    pub fn set_notifier(&self, notifier: Option<Notifier>) {
        *self.notifier.write() = notifier;
    }

    /// The kernel did not have `file`. Call this before replying, so that the reader does not race us.
    pub fn missed(&self, archive: &Archive, file: u64) {
        let (Some(notifier), Ok(dir)) = (self.notifier.try_read(), archive.parent(file)) else {
            return;
        };
        let start = file / RUN * RUN;
        let Some((notifier, first)) = notifier
            .as_ref()
            .and_then(|it| Some((it, self.begin((dir, start), file)?)))
        else {
            return;
        };
        for ino in (start..start + RUN).filter(|ino| ![file, first].contains(ino)) {
            if archive.parent(ino).is_ok_and(|parent| parent == dir)
                && let Ok(meta) = archive.meta(ino)
                && (meta.ino, meta.kind) == (ino, Kind::File)
                && (1..=SMALL).contains(&meta.size)
                && !archive.is_slow(ino)
                && let Ok(content) = archive.read_inode(ino, 0, meta.size as usize)
                // The kernel refuses a file that it does not know: this reader has listed nothing.
                && notifier.store(INodeNo(ino), 0, &content).is_err()
            {
                break;
            }
        }
        self.state.lock().sending.retain(|run| *run != (dir, start));
    }

    /// If `file` is the second to be read among its neighbours, takes them on and gives the first.
    fn begin(&self, neighbours: Neighbours, file: u64) -> Option<u64> {
        let State { seen, sending } = &mut *self.state.lock();
        let first = seen.get_or_insert_mut(neighbours, || Some(file));
        // Sending waits for pages that are being read, so a FUSE thread must stay free to fill those.
        let is_free = sending.len() + 1 < crate::fs::threads() && !sending.contains(&neighbours);
        let first = first.take_if(|first| *first != file && is_free)?;
        sending.push(neighbours);
        Some(first)
    }
}
