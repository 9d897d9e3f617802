//! How is the index doing?

use std::fmt;
use std::sync::atomic::Ordering;

use serde::{Deserialize, Serialize};

use super::{Engine, MeaningStatus};
use crate::history::{History, HistoryStatus};

/// Whether queries are answered.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum IndexState {
    /// The index is being built, and queries wait for it.
    Indexing,
    /// Queries are answered.
    Ready,
    /// Queries fail, for the reason in [`Status::error`].
    Degraded,
}

impl fmt::Display for IndexState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// What `indexes/status.json` holds.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Status {
    /// Whether queries are answered.
    pub state: IndexState,
    /// Files that are indexed.
    pub files: u64,
    /// Changed paths and files that are not indexed yet.
    pub pending: u64,
    /// Entries in `views/skipped.txt`.
    pub skipped: u64,
    /// Those of them that could not be read.
    pub unreadable: u64,
    /// How changes are noticed: `inotify`, `none`, or `rescan` with the reason.
    pub watcher: String,
    /// False until a first index is complete. An archive's is built at its first query.
    pub built: bool,
    /// The index's size on disk.
    pub index_bytes: u64,
    /// How much can be ranked by meaning; `None` without the model.
    pub meaning: Option<MeaningStatus>,
    /// How far contents are kept; `None` for an archive.
    pub history: Option<HistoryStatus>,
    /// Why the state is degraded, why changes are not being recorded, or why nothing is embedded.
    pub error: Option<String>,
}

/// Work that somebody waits for, with how much of it is done and how much there is.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Activity {
    /// Reading files.
    Indexing(u64, u64),
    /// Embedding passages.
    Embedding(u64, u64),
}

impl Engine {
    /// What a caller is waiting for, if anything.
    pub fn progress(&self) -> Option<Activity> {
        match (self.files_read(), self.embedding_progress()) {
            (Some((read, total)), _) => Some(Activity::Indexing(read, total)),
            (_, Some(it)) => Some(Activity::Embedding(it.embedded as u64, it.passages as u64)),
            _ => None,
        }
    }

    /// How many files the round under way has read, and of how many.
    fn files_read(&self) -> Option<(u64, u64)> {
        let total = self.shared.progress.total.load(Ordering::Relaxed);
        let read = self.shared.progress.done.load(Ordering::Relaxed);
        (total > 0).then_some((read.min(total), total))
    }

    /// How the index is doing. It never waits for the indexer.
    pub fn status(&self) -> Status {
        let shared = &self.shared;
        let misplaced = shared.source.check_in_place().err();
        let meaning = shared.embedder.status(shared.last_snapshot().as_deref());
        let state = shared.schedule.state.lock();
        let snapshot = state
            .outcome
            .as_ref()
            .and_then(|outcome| outcome.as_ref().ok());
        let failure = misplaced.or_else(|| state.outcome.clone()?.err());
        let totals = snapshot
            .map(|snapshot| snapshot.totals())
            .unwrap_or_default();
        let (read, to_read) = self.files_read().unwrap_or_default();
        let is_wanted = state.rounds_begun > 0 || state.backlog.demanded;
        Status {
            state: match snapshot {
                _ if failure.is_some() => IndexState::Degraded,
                None if is_wanted => IndexState::Indexing,
                _ => IndexState::Ready,
            },
            files: if snapshot.is_some() {
                totals.files
            } else {
                read
            },
            pending: state.backlog.dirty.len() as u64 + to_read - read,
            skipped: totals.skipped,
            unreadable: totals.unreadable,
            watcher: match (&shared.watcher, state.unwatched.first()) {
                (None, _) => "none".into(),
                (Some(Err(error)), _) | (_, Some((_, error))) => format!("rescan: {error}"),
                (Some(Ok(_)), None) => "inotify".into(),
            },
            built: snapshot.is_some(),
            index_bytes: snapshot.map_or(0, |snapshot| snapshot.bytes_on_disk()),
            meaning,
            history: self.history().map(History::status),
            error: failure
                .or_else(|| self.history()?.failure())
                .or_else(|| self.embedding_failure())
                .map(|error| error.to_string()),
        }
    }
}
