//! What is in the source, in a form that answers quickly? A cache, which can always be rebuilt.
//!
//! [`Index::reconcile`] compares some paths of a tree with what is known of them, reads what
//! differs into new segments, and commits the catalog. Readers hold a [`Snapshot`].

mod catalog;
mod compact;
mod dir;
mod entry;
mod facts;
mod passages;
mod pieces;
mod purge;
mod read;
mod readers;
mod scan;
mod skip;
mod snapshot;
mod stamp;
pub mod text;

use std::panic::resume_unwind;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};
use std::thread;

use rustc_hash::{FxHashMap, FxHashSet};

use catalog::Catalog;
use dir::IndexDir;
pub use dir::{Cleaned, clean};
pub use entry::{Coverage, Entry, Piece, Place};
pub use facts::{FactReader, ResolvedLink, Session};
pub use passages::{Outline, Part, Passage, Passages};
use read::{Job, Product, Reading};
pub use readers::CatalogFile;
use scan::Seen;
pub(crate) use scan::{Scan, is_gone};
pub use skip::tool_directory;
pub(crate) use skip::{Rules, is_marker};
pub use snapshot::{Owner, Shard, Snapshot, Text, Totals};
use text::Segment;

use crate::extract::Facts;
use crate::source::Source;
use crate::tree::{Kind, Tree};
use crate::{Cancel, Context, Error, RelPath, Result};

/// Of a larger file, only the name is indexed.
pub const MAX_TEXT_BYTES: u64 = 256 << 20;

/// How many files a reconciliation has to read, and has read.
#[derive(Debug, Default)]
pub struct Progress {
    /// Files to read.
    pub total: AtomicU64,
    /// Files read.
    pub done: AtomicU64,
}

/// One round of bringing the index up to date.
pub struct Round<'a> {
    /// Paths at or below which something may differ. Those marked `true` were written to, and are
    /// read whatever their times say.
    pub dirty: &'a FxHashMap<RelPath, bool>,
    /// Called with directories before they are listed.
    pub watch: &'a mut dyn FnMut(&[RelPath]),
    /// Whether somebody waits for it. If not, a core is left to whoever is writing.
    pub is_awaited: bool,
    /// Kept current as files are read.
    pub progress: &'a Progress,
    /// Ends the round early, with an error.
    pub cancel: &'a Cancel,
}

impl Round<'_> {
    fn scan(&mut self, tree: &dyn Tree, rules: &mut Rules, tops: &[RelPath]) -> Result<Vec<Seen>> {
        let scan = Scan {
            tree,
            rules,
            watch: self.watch,
            cancel: self.cancel,
        };
        scan.run(tops)
    }
}

/// The writer of one source's index. After any error it must be dropped and opened again.
pub struct Index {
    source: Arc<Source>,
    rules: Rules,
    /// The whole source as it was listed on opening, until the first round takes it.
    first_listing: Option<Vec<Seen>>,
    catalog: Catalog,
    current: Snapshot,
    free_ids: Vec<u32>,
    next_id: u32,
    next_segment: AtomicU32,
    /// Last, so that the lock outlives the catalog.
    dir: IndexDir,
}

impl Index {
    /// Opens the index of `source`, or starts an empty one if it is absent, damaged, outdated or
    /// to be rebuilt. Meanwhile it lists the whole source, for the `round` that must follow.
    pub fn open(
        source: Arc<Source>,
        for_command: bool,
        rebuild: bool,
        round: &mut Round<'_>,
    ) -> Result<Self> {
        let dir = IndexDir::claim(&source, for_command)?;
        let mut rules = Rules::new(&source);
        let (loaded, listing) = thread::scope(|scope| {
            let loading = thread::Builder::new()
                .spawn_scoped(scope, || load_or_start(&source, &dir, rebuild))?;
            let listing = round.scan(source.tree(), &mut rules, &[RelPath::root()]);
            let loaded = loading.join().unwrap_or_else(|panic| resume_unwind(panic));
            Ok::<_, Error>((loaded?, listing?))
        })?;
        let (catalog, current) = loaded;
        let next_id = current.id_limit() as u32;
        let last_segment = current
            .shards()
            .map(|shard| shard.segment.record().id)
            .max();
        Ok(Self {
            rules,
            first_listing: Some(listing),
            free_ids: (0..next_id)
                .filter(|&id| current.by_id(id).is_none())
                .collect(),
            next_id,
            next_segment: AtomicU32::new(last_segment.map_or(0, |id| id + 1)),
            source,
            catalog,
            current,
            dir,
        })
    }

    /// The index as it was last committed.
    pub fn snapshot(&self) -> &Snapshot {
        &self.current
    }

    /// Closes the index so that the next open is quick and can trust it.
    pub fn close(self) -> Result<()> {
        drop(self.current);
        self.catalog.close()
    }

    /// Makes the index agree with the source at the dirty paths. Returns the paths that changed.
    pub fn reconcile(&mut self, mut round: Round<'_>) -> Result<Vec<RelPath>> {
        let source = self.source.clone();
        let (seen, tops) = match self.first_listing.take() {
            Some(seen) => (seen, vec![RelPath::root()]),
            None => {
                let tops = scan::tops(&self.current, round.dirty.keys());
                (round.scan(source.tree(), &mut self.rules, &tops)?, tops)
            }
        };
        let mut unseen: FxHashMap<_, _> = tops
            .iter()
            .flat_map(|top| self.current.subtree(top))
            .map(|entry| (&entry.path, entry))
            .collect();
        let mut differing: Vec<_> = seen
            .into_iter()
            .map(|seen| (unseen.remove(&seen.path), seen))
            .filter(|(old, seen)| old.is_none_or(|old| !self.is_unchanged(old, seen, round.dirty)))
            .map(|(old, seen)| (seen, old.cloned()))
            .collect();
        differing.sort_unstable_by(|a, b| a.0.path.cmp(&b.0.path));
        let mut gone: Vec<_> = unseen.into_values().cloned().collect();
        let (mut entries, mut jobs) = self.compare(differing, round.dirty);
        self.add_other_names(&mut jobs, &entries, &gone);
        if gone.is_empty() && entries.is_empty() && jobs.is_empty() {
            return Ok(Vec::new());
        }

        self.catalog.begin()?;
        for entry in &entries {
            self.catalog.put(
                entry,
                Some(&Facts::default()),
                self.current.entry(&entry.path).is_some(),
            )?;
        }
        round.progress.done.store(0, Ordering::Relaxed);
        round
            .progress
            .total
            .store(jobs.len() as u64, Ordering::Relaxed);
        let reading = Reading {
            tree: source.tree(),
            rules: &self.rules,
            layout: &self.current.layout().clone(),
            dir: self.dir.path(),
            next_segment: &self.next_segment,
            starts_small: std::mem::take(&mut self.catalog.was_interrupted),
            spare_cores: usize::from(!round.is_awaited),
            progress: round.progress,
            cancel: round.cancel,
        };
        reading.run(&jobs, |product| {
            match product {
                Product::Segment(segment) => {
                    self.catalog.put_segment(segment.record())?;
                    self.current.add_segment(*segment);
                }
                Product::Checkpoint => {
                    self.catalog.readers().expire_facts();
                    self.catalog.commit()?;
                    self.catalog.begin()?;
                }
                Product::File(entry, facts) => {
                    let old = self.current.entry(&entry.path);
                    if old.is_none_or(|old| **old != entry) {
                        self.catalog.put(&entry, facts.as_deref(), old.is_some())?;
                        entries.push(entry);
                    }
                }
                Product::Vanished(entry) => match self.current.entry(&entry.path) {
                    Some(old) => gone.push(old.clone()),
                    None => self.free_ids.push(entry.id),
                },
            }
            Ok(())
        })?;

        let gone_paths = gone.iter().map(|entry| entry.path.clone());
        let changed = gone_paths
            .chain(entries.iter().map(|entry| entry.path.clone()))
            .collect();
        let replaced = entries
            .iter()
            .filter_map(|new| self.current.entry(&new.path));
        let outdated: Vec<_> = replaced.chain(&gone).cloned().collect();
        for entry in gone {
            self.catalog.remove(entry.id)?;
            self.current.remove(&entry)?;
            self.free_ids.push(entry.id);
        }
        entries
            .into_iter()
            .try_for_each(|entry| self.current.put(entry))?;
        self.purge(&outdated)?;
        self.catalog.readers().expire_facts();
        self.commit()?;
        Ok(changed)
    }

    /// Whether `seen` is a file that need not be read again.
    fn is_unchanged(&self, old: &Entry, seen: &Seen, dirty: &FxHashMap<RelPath, bool>) -> bool {
        seen.is_to_be_read()
            && old.stamp == stamp::of_source(&seen.meta, self.rules.vault_of(&seen.path))
            && dirty.get(&seen.path) != Some(&true)
    }

    /// Sorts what was seen into entries that differ and need no reading, and files to read.
    fn compare(
        &mut self,
        seen: Vec<(Seen, Option<Arc<Entry>>)>,
        dirty: &FxHashMap<RelPath, bool>,
    ) -> (Vec<Entry>, Vec<Job>) {
        let (mut entries, mut jobs) = (Vec::new(), Vec::new());
        for (seen, old) in seen {
            let is_read = seen.is_to_be_read();
            let Seen {
                path,
                meta,
                left_out,
            } = seen;
            let is_written = || dirty.get(&path) == Some(&true);
            let mut entry = Entry::bare(
                path.clone(),
                meta.kind,
                self.current.layout().classify(&path),
            );
            entry.id = old.as_ref().map_or_else(|| self.new_id(), |old| old.id);
            if let Some((coverage, reason)) = left_out {
                entry.leave_out(coverage, reason);
                entry.linked = meta.kind == Kind::File && meta.nlink > 1;
                entry.ino = if entry.linked { meta.ino } else { 0 };
            }
            if is_read {
                jobs.push(Job { entry, meta, old });
            } else if old.as_deref() != Some(&entry) || (entry.linked && is_written()) {
                entries.push(entry);
            }
        }
        (entries, jobs)
    }

    /// inotify reports a write under one name only, but it changes every hard link. That name may
    /// be among those that are `gone` or `replaced` by now.
    fn add_other_names(&self, jobs: &mut Vec<Job>, replaced: &[Entry], gone: &[Arc<Entry>]) {
        let paths = jobs
            .iter()
            .map(|job| &job.entry)
            .chain(replaced)
            .map(|entry| &entry.path);
        let before = || {
            paths
                .clone()
                .filter_map(|path| self.current.entry(path))
                .chain(gone)
        };
        let linked_now = jobs
            .iter()
            .filter(|job| job.meta.nlink > 1)
            .map(|job| job.meta.ino);
        let linked = before()
            .map(Arc::as_ref)
            .chain(replaced)
            .filter(|entry| entry.linked);
        let inodes: FxHashSet<_> = linked.map(|entry| entry.ino).chain(linked_now).collect();
        if inodes.is_empty() {
            return;
        }
        let taken: FxHashSet<_> = before().map(|old| old.id).collect();
        for old in self
            .current
            .files()
            .filter(|old| inodes.contains(&old.ino) && !taken.contains(&old.id))
        {
            if let Some(meta) = self
                .source
                .tree()
                .stat(&old.path)
                .ok()
                .filter(|meta| meta.ino == old.ino)
            {
                let entry = Entry {
                    id: old.id,
                    ..Entry::bare(old.path.clone(), old.kind, old.class)
                };
                jobs.push(Job {
                    entry,
                    meta,
                    old: Some(old.clone()),
                });
            }
        }
    }

    fn new_id(&mut self) -> u32 {
        self.free_ids.pop().unwrap_or_else(|| {
            self.next_id += 1;
            self.next_id - 1
        })
    }

    fn commit(&mut self) -> Result<()> {
        let dead = self.current.drop_dead_segments();
        dead.iter()
            .try_for_each(|&id| self.catalog.remove_segment(id))?;
        self.catalog
            .commit()
            .with_context(|| format!("cannot write in {}", self.dir.path().display()))?;
        for id in dead {
            std::fs::remove_file(Segment::path(self.dir.path(), id))?;
        }
        self.current.mark_committed();
        Ok(())
    }
}

fn load_or_start(
    source: &Arc<Source>,
    dir: &IndexDir,
    rebuild: bool,
) -> Result<(Catalog, Snapshot)> {
    if !rebuild {
        match load(source, dir) {
            Ok(kept) => return Ok(kept),
            Err(error) => log::info!("rebuilding the index: {error}"),
        }
    }
    dir.keep_only(|_| false)?;
    load(source, dir).with_context(|| format!("cannot write in {}", dir.path().display()))
}

fn load(source: &Arc<Source>, dir: &IndexDir) -> Result<(Catalog, Snapshot)> {
    let catalog = Catalog::open(dir.path(), &source.layout())?;
    let mut snapshot = Snapshot::empty(source.clone(), catalog.readers());
    let mut listed = FxHashSet::default();
    for record in catalog.segments()? {
        let segment = Segment::open(dir.path(), record)?;
        if segment.record() != record {
            catalog.put_segment(segment.record())?;
        }
        snapshot.add_segment(segment);
        listed.insert(Segment::path(dir.path(), record.id));
    }
    // A crash leaves segments that no commit came to list.
    dir.keep_only(|path| listed.contains(path) || path.extension() != Some("segment".as_ref()))?;
    // A round that was killed after a checkpoint leaves files whose text never reached a segment.
    let mut unfinished = Vec::new();
    catalog.for_each_entry(&snapshot.layout().clone(), |entry| {
        if !snapshot.has_segments_of(&entry) {
            unfinished.push(entry.id);
            return Ok(());
        }
        snapshot.put(entry)
    })?;
    if !unfinished.is_empty() {
        catalog.begin()?;
        unfinished
            .into_iter()
            .try_for_each(|id| catalog.remove(id))?;
        catalog.commit()?;
    }
    snapshot.mark_committed();
    Ok((catalog, snapshot))
}
