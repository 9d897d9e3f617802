//! The vectors of one index: which are missing, adding them, and comparing them with a question.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use rustc_hash::FxHashSet;

use super::MeaningStatus;
use super::plan::{Plan, ProseReader};
use crate::Result;
use crate::index::{FactReader, Snapshot};
use crate::meaning::{Key, KeyLists, Store, Vector, model};

/// Vectors of text that is gone are kept up to this many, or half as many as are in use. The text
/// may come back, as it does when git switches branches.
const SPARE_VECTORS: usize = 1000;

pub struct Vectors {
    /// The index's directory.
    pub dir: PathBuf,
    known: Mutex<KeyLists>,
    /// The last plan for which every part was cut.
    plan: Mutex<Option<Arc<Plan>>>,
    /// The fingerprint of a plan that is wholly embedded. With it, the store can stay unloaded.
    finished: Mutex<Option<u64>>,
    loaded: Mutex<Option<Loaded>>,
    /// Tells of damage that was found, until somebody takes it.
    pub damage: Mutex<Option<String>>,
}

/// A plan's generation and fingerprint.
type PlanId = (u64, u64);

struct Loaded {
    store: Store,
    /// The row of each passage of the last plan.
    rows: Option<(PlanId, Vec<Option<u32>>)>,
    has_imported: bool,
    last_use: Instant,
}

impl Loaded {
    /// The row of each passage of `plan`. Looking all keys up costs more than comparing vectors,
    /// so only those that were missing last time are looked up again.
    fn rows(&mut self, plan: &Plan) -> &[Option<u32>] {
        let id = (plan.generation, plan.fingerprint);
        let known = self.rows.take().filter(|(known, _)| *known == id);
        let mut rows = known.map_or_else(|| vec![None; plan.passages], |(_, rows)| rows);
        for (row, key) in rows.iter_mut().zip(plan.keys()) {
            *row = row.or_else(|| self.store.row(key));
        }
        &self.rows.insert((id, rows)).1
    }
}

impl Vectors {
    pub fn open(dir: PathBuf) -> Self {
        Self {
            known: Mutex::new(KeyLists::open(&dir)),
            dir,
            plan: Mutex::default(),
            finished: Mutex::default(),
            loaded: Mutex::default(),
            damage: Mutex::default(),
        }
    }

    pub fn plan(
        &self,
        snapshot: &Snapshot,
        facts: &FactReader,
        has_time: &dyn Fn() -> bool,
    ) -> Result<Arc<Plan>> {
        if let Some(plan) = self.last_plan()
            && plan.generation == snapshot.generation()
        {
            return Ok(plan);
        }
        let plan = Arc::new(Plan::make(snapshot, facts, &self.known, has_time)?);
        if plan.uncut == 0 {
            *self.plan.lock() = Some(plan.clone());
        }
        Ok(plan)
    }

    pub fn last_plan(&self) -> Option<Arc<Plan>> {
        self.plan.lock().clone()
    }

    fn loaded(&self) -> MappedMutexGuard<'_, Loaded> {
        MutexGuard::map(self.loaded.lock(), |loaded| {
            let loaded = loaded.get_or_insert_with(|| self.load());
            loaded.last_use = Instant::now();
            loaded
        })
    }

    /// Has the store in memory.
    pub fn preload(&self) {
        drop(self.loaded());
    }

    fn load(&self) -> Loaded {
        let store = Store::open(&self.dir);
        *self.finished.lock() = None;
        if let count @ 1.. = store.damaged() {
            let dir = self.dir.display();
            let notice =
                format!("dropped {count} damaged vectors in {dir}; their text is embedded again");
            log::warn!("{notice}");
            *self.damage.lock() = Some(notice);
        }
        Loaded {
            store,
            rows: None,
            has_imported: false,
            last_use: Instant::now(),
        }
    }

    /// Whether all of a snapshot is known to be embedded.
    pub fn is_finished(&self, snapshot: &Snapshot) -> bool {
        let plan = self
            .last_plan()
            .filter(|it| it.generation == snapshot.generation());
        plan.is_some_and(|plan| *self.finished.lock() == Some(plan.fingerprint))
    }

    pub fn status(&self, plan: &Plan) -> MeaningStatus {
        let is_finished = *self.finished.lock() == Some(plan.fingerprint);
        let embedded = if is_finished {
            plan.passages
        } else {
            self.loaded().rows(plan).iter().flatten().count()
        };
        if embedded == plan.passages {
            *self.finished.lock() = Some(plan.fingerprint);
        }
        MeaningStatus::of(plan, embedded)
    }

    /// The cosine of `question` with each passage of the plan that has a vector.
    pub fn cosines(&self, plan: &Plan, question: &Vector) -> Vec<Option<f32>> {
        let mut loaded = self.loaded();
        let by_row = loaded.store.cosines(question);
        let rows = loaded.rows(plan).iter();
        rows.map(|&row| Some(by_row[row? as usize])).collect()
    }

    /// The texts of the newest passages that have no vector, up to `limit`. `plan` is the snapshot's.
    pub fn missing(
        &self,
        plan: &Plan,
        snapshot: &Snapshot,
        facts: &FactReader,
        limit: usize,
    ) -> Result<Vec<(Key, String)>> {
        let mut missing: Vec<(Key, String)> = Vec::new();
        if self.status(plan).is_complete() {
            return Ok(missing);
        }
        self.import(plan)?;
        let is_missing = |key: &Key| self.loaded().store.row(*key).is_none();
        let parts = plan.parts.iter();
        for planned in parts.filter(|part| part.keys.iter().any(is_missing)) {
            let file = snapshot.by_id(planned.file).expect("it is the plan's");
            let part = file.parts().nth(planned.index).expect("it is the plan's");
            let texts = ProseReader::new(snapshot, facts, file).texts(&part)?;
            for (key, text) in planned.keys.iter().zip(texts).rev() {
                if is_missing(key) && missing.iter().all(|(taken, _)| taken != key) {
                    missing.push((*key, text));
                }
                if missing.len() == limit {
                    return Ok(missing);
                }
            }
        }
        Ok(missing)
    }

    /// Looks in other indexes for the vectors that this one lacks, once each time it is loaded.
    fn import(&self, plan: &Plan) -> Result<()> {
        let mut loaded = self.loaded();
        if std::mem::replace(&mut loaded.has_imported, true) {
            return Ok(());
        }
        let is_missing = |key: &Key| loaded.store.row(*key).is_none();
        let wanted = plan.keys().filter(is_missing).collect();
        drop(loaded);
        self.add(Store::find_in_others(&self.dir, wanted)?)
    }

    pub fn add(&self, vectors: Vec<(Key, Vector)>) -> Result<()> {
        // `workfs model remove` may have run while they were made.
        if !model::is_installed() {
            return Ok(());
        }
        self.loaded().store.extend(vectors)
    }

    /// Erases the vectors of text that is not in `plan`.
    pub fn keep_only(&self, plan: &Plan) -> Result<()> {
        let wanted: FxHashSet<_> = plan.keys().collect();
        let mut loaded = self.loaded();
        (loaded.rows, *self.finished.lock()) = (None, None);
        loaded.store.retain(&wanted)?;
        self.known.lock().save()
    }

    /// Whether the store is in memory and was last used this long ago.
    pub fn is_idle_for(&self, time: Duration) -> bool {
        let loaded = self.loaded.lock();
        loaded
            .as_ref()
            .is_some_and(|it| it.last_use.elapsed() >= time)
    }

    /// Brings the files up to date, and frees the store's memory.
    pub fn unload(&self) -> Result<()> {
        let count = self.loaded.lock().as_ref().map_or(0, |it| it.store.count());
        let is_wasteful =
            |plan: &Arc<Plan>| count > plan.passages + SPARE_VECTORS.max(plan.passages / 2);
        let pruned = match self.last_plan().filter(is_wasteful) {
            Some(plan) => self.keep_only(&plan),
            None => Ok(()),
        };
        self.loaded.lock().take();
        pruned.and(self.known.lock().save())
    }
}
