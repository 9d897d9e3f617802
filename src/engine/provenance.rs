//! Tells the journal what each round found. A journal that fails never stops the index.

use std::path::PathBuf;
use std::sync::Arc;

use super::backlog::Backlog;
use crate::index::{Entry, Snapshot};
use crate::journal::{Journal, Observation, State, Writer};
use crate::source::Source;
use crate::tree::Kind;
use crate::{Error, RelPath, Result};

pub struct Recorder {
    source: Arc<Source>,
    /// `None` until the journal has been compared with the whole index.
    journal: Option<Result<Journal>>,
}

impl Recorder {
    pub fn new(source: Arc<Source>) -> Self {
        Self {
            source,
            journal: None,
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

    pub fn record(
        &mut self,
        snapshot: &Snapshot,
        changed: &[RelPath],
        backlog: &Backlog,
        open_writer: &dyn Fn(&RelPath) -> Option<Writer>,
    ) {
        if self.source.dir().is_none() {
            return;
        }
        let state_at = |path: &RelPath| snapshot.entry(path).and_then(|entry| state(entry));
        let observe = |path: &RelPath| Observation {
            path: path.clone(),
            now: state_at(path),
            writer: backlog.writer_of(path).or_else(|| open_writer(path)),
        };
        let is_canonical = |path: &&RelPath| !snapshot.layout().classify(path).temporary;
        let is_there = |path: &RelPath| {
            self.source
                .tree()
                .stat(path)
                .is_ok_and(|meta| meta.kind == Kind::File)
        };
        let observations = changed
            .iter()
            .filter(is_canonical)
            .map(observe)
            .filter(|seen| seen.now.is_some() || !is_there(&seen.path));

        let recorded = match self.journal.take() {
            Some(Ok(mut journal)) => {
                let settled = if backlog.history_was_read {
                    journal.settle()
                } else {
                    Ok(())
                };
                settled
                    .and_then(|()| journal.record(&observations.collect::<Vec<_>>()))
                    .map(|()| journal)
            }
            _ => Journal::open(&self.source.key(), self.source.path()).and_then(|mut journal| {
                let files = snapshot
                    .files()
                    .filter_map(|file| Some((file.path.clone(), state(file)?)));
                journal.synchronise(files, is_there)?;
                Ok(journal)
            }),
        };
        self.journal = Some(recorded);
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
