//! The thread that embeds for a mount, and frees the model's memory when nobody uses it.

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use crate::engine::{Shared, release_memory, without_panic};
use crate::index::Snapshot;
use crate::meaning::{self, Priority, Runner, model};
use crate::{ErrorKind, Result};

/// How soon a mount notices that the model was installed or removed.
const LOOK_EVERY: Duration = Duration::from_secs(1);

/// The model and the vectors leave memory after this long without use.
const UNLOAD_AFTER: Duration = Duration::from_secs(30);

/// Longer than [`UNLOAD_AFTER`], so that a full disk does not keep the model in memory.
const RETRY_AFTER: Duration = Duration::from_secs(120);

/// After this many passages it looks for newer ones.
const BATCH: usize = 4;

/// The thread ends by itself once the engine closes. Nobody waits for that, since on a busy machine
/// its last passage may take any time.
pub fn spawn(shared: Arc<Shared>) {
    let run = move || {
        let background = Background {
            shared,
            runner: None,
            failed: None,
        };
        background.run();
    };
    if let Err(error) = thread::Builder::new().name("embedder".into()).spawn(run) {
        log::warn!("cannot embed in the background: {error}");
    }
}

struct Background {
    shared: Arc<Shared>,
    runner: Option<Runner>,
    /// When embedding last failed, and with which file of the model.
    failed: Option<(Instant, Option<model::Stamp>)>,
}

impl Background {
    fn run(mut self) {
        while !self.shared.closing.is_cancelled() {
            let snapshot = self.shared.last_snapshot();
            let is_busy = model::is_installed()
                && snapshot
                    .as_ref()
                    .is_some_and(|snapshot| self.work(snapshot));
            if !is_busy {
                let seen = snapshot.map(|snapshot| snapshot.generation());
                self.free_memory();
                self.shared.wait_for_snapshot(seen, LOOK_EVERY);
            }
        }
    }

    /// Says whether there may be more to do at once.
    fn work(&mut self, snapshot: &Snapshot) -> bool {
        let embedder = &self.shared.embedder;
        let is_recent =
            |(when, stamp): (Instant, _)| when.elapsed() < RETRY_AFTER && stamp == model::stamp();
        if self.failed.is_some_and(is_recent)
            || embedder.foreground.is_locked()
            || embedder.vectors(snapshot).is_finished(snapshot)
        {
            return false;
        }
        let stamp = model::stamp();
        let failure = without_panic(|| self.embed_batch(snapshot)).err();
        match &failure {
            Some(error) if error.kind() == ErrorKind::Outdated => return false,
            Some(error) => log::warn!("cannot embed: {error}"),
            None => {}
        }
        self.failed = failure.is_some().then(|| (Instant::now(), stamp));
        *self.shared.embedder.failure.lock() = failure;
        true
    }

    fn embed_batch(&mut self, snapshot: &Snapshot) -> Result<()> {
        let is_open = || !self.shared.closing.is_cancelled();
        let vectors = self.shared.embedder.vectors(snapshot);
        let facts = snapshot.facts()?;
        let plan = vectors.plan(snapshot, &facts, &is_open)?;
        let batch = vectors.missing(&plan, snapshot, &facts, BATCH)?;
        drop(facts);
        for (key, text) in &batch {
            let runner = self
                .runner
                .get_or_insert_with(|| Runner::new(Priority::Idle));
            let vector = meaning::encoder()?.passage(text, runner)?;
            // Another process may own the index by now.
            if !is_open() {
                break;
            }
            vectors.add(vec![(*key, vector)])?;
        }
        Ok(())
    }

    fn free_memory(&mut self) {
        let embedder = &self.shared.embedder;
        let (mut freed, mut patience) = (false, UNLOAD_AFTER);
        if !model::is_installed() {
            freed = embedder.vectors.lock().take().is_some();
            embedder.failure.lock().take();
            patience = Duration::ZERO;
        }
        let vectors = embedder.vectors.lock().clone();
        if let Some(vectors) = vectors.filter(|vectors| vectors.is_idle_for(patience)) {
            if let Err(error) = vectors.unload() {
                log::warn!("{error}");
            }
            freed = true;
        }
        if meaning::unload_encoder(patience) || freed {
            self.runner = None;
            release_memory();
        }
    }
}
