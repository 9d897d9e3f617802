//! Provenance: who created, changed, renamed or deleted which file, and when.
//!
//! The journal is told how files look now, and compares that with how it last saw them. So it
//! needs no events, misses nothing across a restart, and does not notice an index being rebuilt.

mod batch;
mod writer;

use std::path::{Path, PathBuf};
use std::time::Duration;

use rusqlite::{Connection, TransactionBehavior};
use rustc_hash::FxHashMap;

use self::batch::Batch;
pub use self::writer::Writer;
use crate::{Context, Digest, Error, RelPath, Result, dirs};

const SCHEMA: &str = include_str!("../../schema/journal.sql");
const VERSION: u32 = 1;

/// How many changes a source's journal keeps, however old they are.
pub const RETAINED: i64 = 500_000;

/// A file's content and identity.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct State {
    /// `None` if the file is too large or cannot be read.
    pub digest: Option<Digest>,
    /// With the modification time, this tells a rename from a new file.
    pub ino: u64,
    /// Nanoseconds since 1970.
    pub mtime_ns: i64,
}

/// How a path looks after something may have happened to it.
#[derive(Clone, Debug)]
pub struct Observation {
    /// A canonical file's path.
    pub path: RelPath,
    /// `None` if no file is there.
    pub now: Option<State>,
    /// `None` if it did not happen through the mount.
    pub writer: Option<Writer>,
}

/// The change journal of one directory, open for writing.
pub struct Journal {
    db: Connection,
    path: PathBuf,
    source: PathBuf,
    /// Changes up to this id may have been read, and are not merged with later steps of a save.
    settled: i64,
}

impl Journal {
    /// Opens or creates the journal of the directory `source`, whose key is `key`.
    pub fn open(key: &str, source: &Path) -> Result<Self> {
        let dir = dirs::state()?.join("journals");
        dirs::create_private(&dir)?;
        Self::open_at(dir.join(format!("{key}.sqlite")), source)
    }

    fn open_at(path: PathBuf, source: &Path) -> Result<Self> {
        let db = connect(&path)
            .with_context(|| format!("cannot open the change journal {}", path.display()))?;
        let mut journal = Self {
            db,
            path,
            source: source.into(),
            settled: 0,
        };
        journal.settle()?;
        Ok(journal)
    }

    /// The journal's SQLite file, for readers.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Whether it has yet to learn the source's files.
    pub fn is_new(&self) -> Result<bool> {
        Ok(!self.db.prepare("SELECT 1 FROM source")?.exists([])?)
    }

    /// Marks all changes so far as final. Call it before they are read.
    pub fn settle(&mut self) -> Result<()> {
        self.settled = batch::last_id(&self.db)?;
        Ok(())
    }

    /// Records how these paths differ from when they were last seen. Both names of a rename must be
    /// in one call, and no path twice.
    pub fn record(&mut self, observations: &[Observation]) -> Result<()> {
        if observations.is_empty() {
            return Ok(());
        }
        self.write(|batch| batch.record(observations))
    }

    /// Compares all of the source's canonical files with the journal, and records the differences
    /// as from outside. The first time, it only learns the files: they were there before us.
    ///
    /// A file that is not among them was deleted, unless it `is_hidden`, as by a new `.ignore`.
    pub fn synchronise(
        &mut self,
        files: impl IntoIterator<Item = (RelPath, State)>,
        is_hidden: impl Fn(&RelPath) -> bool,
    ) -> Result<()> {
        let source = self.source.clone();
        self.write(|batch| {
            if batch.begin_history(&source)? {
                return files
                    .into_iter()
                    .try_for_each(|(path, state)| batch.remember(&path, Some(&state)));
            }
            let mut known: FxHashMap<Vec<u8>, State> = batch.all_known()?;
            let outside = |path, now| Observation {
                path,
                now,
                writer: None,
            };
            let mut differing: Vec<_> = files
                .into_iter()
                .filter(|(path, state)| known.remove(path.as_bytes()) != Some(*state))
                .map(|(path, state)| outside(path, Some(state)))
                .collect();
            for path in known.into_keys() {
                let path = RelPath::new(path)?;
                if !is_hidden(&path) {
                    differing.push(outside(path, None));
                }
            }
            batch.record(&differing)
        })
    }

    fn write(&mut self, work: impl FnOnce(&Batch) -> Result<()>) -> Result<()> {
        let attempt = || -> Result<()> {
            let transaction = self
                .db
                .transaction_with_behavior(TransactionBehavior::Immediate)?;
            work(&Batch::new(&transaction, self.settled))?;
            Ok(transaction.commit()?)
        };
        attempt()
            .with_context(|| format!("cannot write the change journal {}", self.path.display()))
    }
}

fn connect(path: &Path) -> Result<Connection> {
    let mut db = Connection::open(path)?;
    db.busy_timeout(Duration::from_secs(10))?;
    let version: u32 = db
        .pragma_query_value(None, "user_version", |row| row.get(0))
        .map_err(|error| Error::other(format!("{error}; move it away to start a new one")))?;
    if version > VERSION {
        return Err(Error::other(format!(
            "it has version {version}; install a newer workfs"
        )));
    }
    // A power cut can lose the last commits, whose changes are then found again, but not the file.
    db.pragma_update(None, "synchronous", "NORMAL")?;
    if version == 0 {
        db.pragma_update(None, "journal_mode", "WAL")?;
        let transaction = db.transaction()?;
        transaction.execute_batch(SCHEMA)?;
        transaction.pragma_update(None, "user_version", VERSION)?;
        transaction.commit()?;
    }
    Ok(db)
}

#[cfg(test)]
mod tests;
