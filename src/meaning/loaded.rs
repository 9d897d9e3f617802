//! The one copy of the model that all engines of a process share.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::{Encoder, model};
use crate::Result;

static LOADED: Mutex<Option<Loaded>> = Mutex::new(None);

struct Loaded {
    /// A failure is kept too, so that a damaged file is not read for every question.
    encoder: Result<Arc<Encoder>>,
    stamp: Option<model::Stamp>,
    last_use: Instant,
}

/// The installed model. It is loaded if it is not in memory, or if its file has changed.
pub fn encoder() -> Result<Arc<Encoder>> {
    let (path, stamp) = (model::path()?, model::stamp());
    let mut loaded = LOADED.lock();
    loaded.take_if(|loaded| loaded.stamp != stamp);
    let loaded = loaded.get_or_insert_with(|| Loaded {
        encoder: Encoder::load(&path).map(Arc::new),
        stamp,
        last_use: Instant::now(),
    });
    loaded.last_use = Instant::now();
    loaded.encoder.clone()
}

/// Drops the model if nobody has asked for it for this long, and says whether it did.
pub fn unload_encoder(idle: Duration) -> bool {
    let unused = LOADED.lock().take_if(|it| it.last_use.elapsed() >= idle);
    unused.is_some()
}
