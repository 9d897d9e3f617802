//! Gives the passages of a source their vectors, if the model is installed.
//!
//! A mount does this in the background, and a question uses the vectors that are there. Nothing
//! here can fail a question or the index: a failure is kept, and told with the next answer.

mod background;
mod plan;
mod vectors;

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

pub(super) use background::spawn;
pub use plan::MAX_PASSAGES;
use plan::Plan;
use vectors::Vectors;

use super::{Engine, Mode};
use crate::index::{Entry, FactReader, Snapshot};
use crate::meaning::{self, Key, Priority, Runner, Vector, model};
use crate::{Cancel, Error, Result, parallel};

/// How long a command with no mount embeds before it answers.
const COMMAND_TIME: Duration = Duration::from_secs(1);

/// How long a mount's answer may spend on cutting text that the background has not reached.
const MOUNT_TIME: Duration = Duration::from_millis(10);

/// How many passages a caller's threads embed between two writes.
const BATCH: usize = 64;

/// How much of a source can be ranked by meaning.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct MeaningStatus {
    /// The passages that should have a vector. Text that is not cut yet counts as few.
    pub passages: usize,
    /// Those that have one.
    pub embedded: usize,
}

impl MeaningStatus {
    fn of(plan: &Plan, embedded: usize) -> Self {
        Self {
            passages: plan.passages + plan.uncut,
            embedded,
        }
    }

    /// Whether nothing is left to embed.
    pub fn is_complete(self) -> bool {
        self.embedded == self.passages
    }
}

/// How near each passage of a snapshot is to one question.
pub struct Similarities {
    plan: Arc<Plan>,
    cosines: Vec<Option<f32>>,
}

impl Similarities {
    /// The cosines of the prose passages in one part of a file. It is empty if none has a key.
    pub fn of(&self, file: &Entry, part: usize) -> &[Option<f32>] {
        let planned = self.plan.part(file, part);
        planned.map_or(&[], |it| &self.cosines[it.offset..][..it.keys.len()])
    }

    /// The file's id, the part and the cosine of each passage that has a vector.
    pub fn all(&self) -> impl Iterator<Item = (u32, usize, f32)> {
        self.plan.parts.iter().flat_map(|part| {
            let cosines = self.cosines[part.offset..][..part.keys.len()].iter();
            cosines.filter_map(|&cosine| Some((part.file, part.index, cosine?)))
        })
    }

    /// How many passages could be compared.
    pub fn status(&self) -> MeaningStatus {
        MeaningStatus::of(&self.plan, self.cosines.iter().flatten().count())
    }

    /// Whether older prose is left out for [`MAX_PASSAGES`].
    pub fn is_over_limit(&self) -> bool {
        self.plan.is_over_limit
    }
}

#[derive(Default)]
pub(super) struct Embedder {
    vectors: Mutex<Option<Arc<Vectors>>>,
    /// Held by a caller who embeds. The background thread then stands back.
    foreground: Mutex<()>,
    /// How far that caller is.
    progress: Mutex<Option<MeaningStatus>>,
    /// Why the last attempt to embed failed.
    failure: Mutex<Option<Error>>,
}

impl Embedder {
    fn vectors(&self, snapshot: &Snapshot) -> Arc<Vectors> {
        let mut vectors = self.vectors.lock();
        vectors.take_if(|vectors| vectors.dir != snapshot.dir());
        let open = || Arc::new(Vectors::open(snapshot.dir().into()));
        vectors.get_or_insert_with(open).clone()
    }

    /// `None` without a model.
    pub fn status(&self, snapshot: Option<&Snapshot>) -> Option<MeaningStatus> {
        let status = |snapshot: &Snapshot| {
            let vectors = self.vectors(snapshot);
            let has_time = until(MOUNT_TIME);
            let plan = snapshot
                .facts()
                .and_then(|facts| vectors.plan(snapshot, &facts, &has_time));
            Some(vectors.status(&*plan.ok().or_else(|| vectors.last_plan())?))
        };
        model::is_installed().then(|| snapshot.and_then(status).unwrap_or_default())
    }

    /// Embeds on all cores, until all is done or time is up.
    fn catch_up(
        &self,
        snapshot: &Snapshot,
        facts: &FactReader,
        has_time: &(dyn Fn() -> bool + Sync),
    ) {
        let _turn = self.foreground.lock();
        *self.failure.lock() = self.embed_missing(snapshot, facts, has_time).err();
        *self.progress.lock() = None;
    }

    fn embed_missing(
        &self,
        snapshot: &Snapshot,
        facts: &FactReader,
        has_time: &(dyn Fn() -> bool + Sync),
    ) -> Result<()> {
        let vectors = self.vectors(snapshot);
        let plan = vectors.plan(snapshot, facts, has_time)?;
        loop {
            let batch = vectors.missing(&plan, snapshot, facts, BATCH)?;
            let Some(&(first, _)) = batch.first() else {
                break;
            };
            *self.progress.lock() = Some(vectors.status(&plan));
            let encoder = meaning::encoder()?;
            let embed = |&(key, ref text): &(Key, String)| {
                // Loading the model may have taken all the time, and each call should get further.
                let is_due = key == first || has_time();
                let vector = is_due.then(|| encoder.passage(text, &Runner::new(Priority::Normal)));
                Ok(vector.transpose()?.map(|vector| (key, vector)))
            };
            let embedded = parallel::map(&batch, 1, embed)?;
            vectors.add(embedded.into_iter().flatten().collect())?;
            if !has_time() || !model::is_installed() {
                break;
            }
        }
        Ok(())
    }

    /// Saves what is only in memory. The index must still be open.
    pub fn close(&self) {
        let vectors = self.vectors.lock().take();
        if let Some(Err(error)) = vectors
            .filter(|_| model::is_installed())
            .map(|it| it.unload())
        {
            log::warn!("{error}");
        }
    }
}

fn until(time: Duration) -> impl Fn() -> bool + Sync {
    let deadline = Instant::now() + time;
    move || Instant::now() < deadline
}

impl Engine {
    /// Returns once every passage has its vector, or embedding has failed.
    pub fn embed_all(
        &self,
        snapshot: &Snapshot,
        facts: &FactReader,
        cancel: &Cancel,
    ) -> Result<()> {
        let (embedder, closing) = (&self.shared.embedder, &self.shared.closing);
        if model::is_installed() {
            let is_wanted = || !cancel.is_cancelled() && !closing.is_cancelled();
            embedder.catch_up(snapshot, facts, &is_wanted);
        }
        cancel.check().and(closing.check())
    }

    /// Makes ready for [`Engine::similarities`]. With no mount to do it later, this embeds until
    /// about a second after the question `began`.
    pub fn prepare_vectors(&self, snapshot: &Snapshot, facts: &FactReader, began: Instant) {
        let embedder = &self.shared.embedder;
        if self.shared.mode == Mode::Once {
            let has_time = || began.elapsed() < COMMAND_TIME;
            embedder.catch_up(snapshot, facts, &has_time);
        }
        embedder.vectors(snapshot).preload();
    }

    /// Compares a question with the vectors that are there.
    pub fn similarities(
        &self,
        snapshot: &Snapshot,
        facts: &FactReader,
        question: &Vector,
    ) -> Result<Similarities> {
        let vectors = self.shared.embedder.vectors(snapshot);
        let plan = vectors.plan(snapshot, facts, &until(MOUNT_TIME))?;
        let cosines = vectors.cosines(&plan, question);
        Ok(Similarities { plan, cosines })
    }

    /// How much of the snapshot is embedded; `None` without the model.
    pub fn meaning(&self, snapshot: &Snapshot) -> Option<MeaningStatus> {
        self.shared.embedder.status(Some(snapshot))
    }

    /// How far a caller who waits for vectors has got.
    pub(super) fn embedding_progress(&self) -> Option<MeaningStatus> {
        *self.shared.embedder.progress.lock()
    }

    /// Why the last attempt to embed failed, if it did.
    pub fn embedding_failure(&self) -> Option<Error> {
        self.shared.embedder.failure.lock().clone()
    }

    /// Tells, once, of damaged vectors that were found.
    pub fn take_vector_damage(&self) -> Option<String> {
        self.shared
            .embedder
            .vectors
            .lock()
            .as_ref()?
            .damage
            .lock()
            .take()
    }

    /// Erases the vectors of all text that the snapshot does not hold.
    pub fn forget_vectors(&self, snapshot: &Snapshot, facts: &FactReader) -> Result<()> {
        if !snapshot.dir().join(meaning::STORE_FILE).exists() {
            return Ok(());
        }
        let vectors = self.shared.embedder.vectors(snapshot);
        vectors.keep_only(&*vectors.plan(snapshot, facts, &|| true)?)
    }
}
