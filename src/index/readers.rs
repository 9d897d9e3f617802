//! Read-only connections to the catalog.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use rusqlite::{Connection, OpenFlags};
use serde::{Deserialize, Serialize};

use super::stamp;
use crate::{Error, ErrorKind, Result};

/// How many connections are kept for later questions.
const MAX_IDLE: usize = 4;

/// One build of the catalog, which another process can open too.
#[derive(Clone, Serialize, Deserialize)]
pub struct CatalogFile {
    path: OsString,
    /// Tells this catalog from one that a rebuild is filling at the same path.
    build: i32,
}

impl CatalogFile {
    pub(super) fn path(&self) -> &Path {
        Path::new(&self.path)
    }

    /// A read-only connection that is the caller's to configure.
    pub fn open(&self) -> Result<Connection> {
        let flags = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        match Connection::open_with_flags(&self.path, flags) {
            Ok(db) if pragma(&db, "application_id")? == self.build => Ok(db),
            Err(error) if self.path().exists() => Err(error.into()),
            _ => Err(outdated()),
        }
    }

    pub(super) fn verify(&self) -> Result<()> {
        let db = self.open()?;
        let verdict: String = db.query_row("PRAGMA integrity_check(1)", [], |row| row.get(0))?;
        if verdict != "ok" {
            return Err(Error::new(ErrorKind::Damaged, verdict));
        }
        Ok(())
    }
}

/// A pool of connections to one build.
pub struct Readers {
    file: CatalogFile,
    log: PathBuf,
    facts_version: AtomicU64,
    idle: Mutex<Vec<Connection>>,
}

impl Readers {
    pub fn new(path: PathBuf, build: i32) -> Self {
        Self {
            log: path.with_extension("sqlite-wal"),
            file: CatalogFile {
                path: path.into(),
                build,
            },
            facts_version: AtomicU64::new(0),
            idle: Mutex::default(),
        }
    }

    pub fn file(&self) -> &CatalogFile {
        &self.file
    }

    pub fn facts_version(&self) -> u64 {
        self.facts_version.load(Ordering::SeqCst)
    }

    /// The writer calls this before it commits a change to entries or facts.
    pub fn expire_facts(&self) {
        self.facts_version.fetch_add(1, Ordering::SeqCst);
    }

    /// A transaction that reads `facts_version`, unless that has been replaced.
    pub fn begin(self: &Arc<Self>, facts_version: u64) -> Result<ReadTransaction> {
        let idle = self.idle.lock().pop();
        let db = idle.map_or_else(|| self.file.open(), Ok)?;
        // A transaction takes its state at its first read.
        db.execute_batch("BEGIN")?;
        pragma(&db, "user_version")?;
        let transaction = ReadTransaction {
            db: Some(db),
            pool: self.clone(),
        };
        // The version moves before a commit, so if it is still ours, that read saw no later one.
        if self.facts_version() != facts_version {
            return Err(outdated());
        }
        Ok(transaction)
    }

    pub fn stamp(&self) -> i64 {
        stamp::of_paths(&[self.file.path(), &self.log])
    }

    pub fn bytes(&self) -> u64 {
        [self.file.path(), &self.log]
            .iter()
            .filter_map(|path| Some(path.metadata().ok()?.len()))
            .sum()
    }
}

/// A pooled connection in a transaction. Until it is dropped, the catalog's log cannot be reused.
pub struct ReadTransaction {
    db: Option<Connection>,
    pool: Arc<Readers>,
}

impl ReadTransaction {
    pub fn connection(&self) -> &Connection {
        self.db.as_ref().expect("it is taken only on drop")
    }
}

impl Drop for ReadTransaction {
    fn drop(&mut self) {
        let db = self.db.take().filter(|db| db.execute_batch("END").is_ok());
        let mut idle = self.pool.idle.lock();
        if idle.len() < MAX_IDLE {
            idle.extend(db);
        }
    }
}

pub fn pragma(db: &Connection, name: &str) -> Result<i32> {
    Ok(db.pragma_query_value(None, name, |row| row.get(0))?)
}

fn outdated() -> Error {
    Error::new(ErrorKind::Outdated, "the catalog was replaced or removed")
}
