//! Tells the journal what each round found. A journal that fails never stops the index.

use std::collections::BTreeSet;
use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use rustix::fs::{Mode, OFlags};

use super::Shared;
use super::backlog::Backlog;
use crate::index::{Entry, Snapshot};
use crate::journal::{Journal, Observation, State};
use crate::tree::Kind;
use crate::{Error, RelPath, Result};

/// How far the times of files can lag behind the clock.
const TICK: Duration = Duration::from_millis(10);

pub struct Recorder {
    shared: Arc<Shared>,
    started: SystemTime,
    /// `None` until the journal has been compared with the whole index.
    journal: Option<Result<Journal>>,
    /// Paths that the index may have read already, but whose writers come with the next round.
    deferred: BTreeSet<RelPath>,
}

impl Recorder {
    pub fn new(shared: Arc<Shared>) -> Self {
        Self {
            shared,
            started: SystemTime::now() - TICK,
            journal: None,
            deferred: BTreeSet::new(),
        }
    }

    /// The index starts anew, so what it reports as changed is no guide to the journal.
    pub fn forget(&mut self) {
        self.journal = None;
    }

    /// The journal's file, which an archive has not.
    pub fn path(&self) -> Result<Option<PathBuf>> {
        let journal = self.journal.as_ref().map(Result::as_ref).transpose();
        Ok(journal
            .map_err(Error::clone)?
            .map(|journal| journal.path().into()))
    }

    pub fn record(&mut self, snapshot: &Snapshot, changed: Vec<RelPath>, backlog: &Backlog) {
        if self.shared.source.dir().is_none() {
            return;
        }
        let mut due = std::mem::take(&mut self.deferred);
        let journal = match self.journal.take() {
            Some(Ok(journal)) => {
                due.extend(changed);
                Ok(journal)
            }
            _ => {
                due.extend(backlog.written().cloned());
                self.deferred
                    .extend(self.shared.desk.state.lock().backlog.written().cloned());
                self.open(snapshot, &(&due | &self.deferred))
            }
        };
        self.journal = Some(journal.and_then(|mut journal| {
            if backlog.history_was_read {
                journal.settle()?;
            }
            let observe = |path| self.observe(path, snapshot, backlog);
            let observations: Vec<_> = due.difference(&self.deferred).filter_map(observe).collect();
            journal.record(&observations)?;
            Ok(journal)
        }));
    }

    fn observe(
        &self,
        path: &RelPath,
        snapshot: &Snapshot,
        backlog: &Backlog,
    ) -> Option<Observation> {
        let now = snapshot.entry(path).and_then(|entry| state(entry));
        // A file that is merely ignored from now on was not deleted.
        if snapshot.layout().classify(path).temporary || (now.is_none() && self.is_there(path)) {
            return None;
        }
        let writer = backlog
            .writer_of(path)
            .or_else(|| self.shared.open_writers.get()?(path));
        Some(Observation {
            path: path.clone(),
            now,
            writer,
        })
    }

    /// Opens the journal and catches up with what happened unwatched. Paths that were `written`
    /// since the engine started are left for ordinary records, which name their writers.
    fn open(&self, snapshot: &Snapshot, written: &BTreeSet<RelPath>) -> Result<Journal> {
        let source = &self.shared.source;
        let mut journal = Journal::open(&source.key(), source.path())?;
        let is_new = journal.is_new()?;
        let before_start = |file: &Arc<Entry>| {
            let now = state(file)?;
            let before = match written.contains(&file.path) {
                false => now,
                true => self
                    .state_before_start(&file.path, now)
                    .filter(|_| is_new)?,
            };
            Some((file.path.clone(), before))
        };
        let is_hidden = |path: &RelPath| written.contains(path) || self.is_there(path);
        journal.synchronise(snapshot.files().filter_map(before_start), is_hidden)?;
        Ok(journal)
    }

    /// As much as can still be told of a file that was written to during the very first index.
    fn state_before_start(&self, path: &RelPath, now: State) -> Option<State> {
        let handle = self
            .shared
            .source
            .dir()?
            .open_beneath(path, OFlags::PATH, Mode::empty());
        let times = File::from(handle.ok()?).metadata().ok()?;
        if times.modified().ok()? < self.started {
            return Some(now);
        }
        (times.created().ok()? < self.started).then_some(State {
            digest: None,
            mtime_ns: 0,
            ..now
        })
    }

    fn is_there(&self, path: &RelPath) -> bool {
        self.shared
            .source
            .tree()
            .stat(path)
            .is_ok_and(|meta| meta.kind == Kind::File)
    }
}

fn state(entry: &Entry) -> Option<State> {
    let Entry {
        digest,
        ino,
        mtime_ns,
        ..
    } = *entry;
    (entry.is_indexed() && !entry.class.temporary).then_some(State {
        digest,
        ino,
        mtime_ns,
    })
}
