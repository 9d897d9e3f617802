//! The SQLite file that holds a directory's history: its versions, its settings and its lock.

use std::fs::File;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use rusqlite::{Connection, OpenFlags, OptionalExtension, Transaction, TransactionBehavior};

use super::Limits;
use crate::{Context, Error, ErrorKind, Result};

const SCHEMA: &str = include_str!("../../schema/journal.sql");
const VERSION: u32 = 2;

/// How long a process waits for another's transaction.
const BUSY_TIMEOUT: Duration = Duration::from_secs(30);

/// Runs before and after [`SCHEMA`], in one transaction, on a journal of version 1.
const FROM_VERSION_1: [&str; 2] = [
    "DROP INDEX history_by_path;
     DROP INDEX history_by_old_path;
     ALTER TABLE source RENAME TO old_source;
     ALTER TABLE history RENAME TO old_history;",
    "INSERT INTO source (path, since_ns) SELECT path, since_ns FROM old_source;
     UPDATE source SET (dropped_id, dropped_ns) = (SELECT id - 1, time_ns FROM old_history ORDER BY id)
         WHERE (SELECT min(id) FROM old_history) > 1;
     INSERT INTO files (path, sha256, ino, mtime_ns, unread)
         SELECT path, sha256, ino, mtime_ns, 0 FROM known;
     INSERT INTO history
         SELECT id, time_ns, kind, path, old_path, before, after, NULL, NULL,
                iif(uid IS NULL, 'outside', 'mount'), program, pid, uid, actor
         FROM old_history;
     DROP TABLE old_source;
     DROP TABLE known;
     DROP TABLE old_history;",
];

/// Opens the history at `path`, creating or migrating it if need be.
pub fn open(path: &Path) -> Result<Connection> {
    // SQLite gives its other files the same mode. To open and close one that exists would drop
    // this process's locks on it.
    let _ = File::options()
        .write(true)
        .create_new(true)
        .mode(0o600)
        .open(path);
    let opened = || {
        let db = connect(path, OpenFlags::default())?;
        // A power cut can lose the commits since the last checkpoint, but not the file.
        db.execute_batch(
            "PRAGMA synchronous = NORMAL; PRAGMA secure_delete = ON;
             PRAGMA wal_autocheckpoint = 4000",
        )?;
        if version(&db)? < VERSION {
            upgrade(&db, path)?;
        }
        Ok::<_, Error>(db)
    };
    opened().with_context(|| format!("cannot open the change journal {}", path.display()))
}

/// Opens the history at `path` as it is.
pub fn open_read_only(path: &Path) -> Result<Connection> {
    connect(path, OpenFlags::SQLITE_OPEN_READ_ONLY)
}

fn connect(path: &Path, flags: OpenFlags) -> Result<Connection> {
    let db = Connection::open_with_flags(path, flags)?;
    db.busy_timeout(BUSY_TIMEOUT)?;
    db.set_prepared_statement_cache_capacity(32);
    match version(&db) {
        Ok(version) if version > VERSION => Err(Error::other(format!(
            "it has version {version}; install a newer workfs"
        ))),
        Err(error) if error.kind() == ErrorKind::Damaged => Err(Error::other(format!(
            "{error}; move it away to start a new one"
        ))),
        other => other.map(|_| db),
    }
}

fn version(db: &Connection) -> Result<u32> {
    Ok(db.pragma_query_value(None, "user_version", |row| row.get(0))?)
}

fn upgrade(db: &Connection, path: &Path) -> Result<()> {
    // SQLite does not wait for another process that is changing the journal mode too.
    let dir = File::open(path.parent().unwrap_or(path))?;
    dir.lock()?;
    let [before, after] = match version(db)? {
        0 => ["", ""],
        1 => FROM_VERSION_1,
        _ => return Ok(()),
    };
    // With auto_vacuum the file shrinks as contents are dropped. An empty file needs no sync.
    let sync = if before.is_empty() { "OFF" } else { "NORMAL" };
    db.execute_batch(&format!(
        "PRAGMA synchronous = {sync}; PRAGMA auto_vacuum = FULL; VACUUM;
         PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL"
    ))?;
    write(db, |db| {
        db.execute_batch(&[before, SCHEMA, after].concat())?;
        Ok(db.pragma_update(None, "user_version", VERSION)?)
    })
}

/// Runs `work` in a transaction that no other writer overlaps.
pub fn write<T>(db: &Connection, work: impl FnOnce(&Connection) -> Result<T>) -> Result<T> {
    let transaction = Transaction::new_unchecked(db, TransactionBehavior::Immediate)?;
    let result = work(db)?;
    transaction.commit()?;
    Ok(result)
}

/// Runs one cached statement, and returns how many rows it changed.
pub fn run(db: &Connection, sql: &str, params: impl rusqlite::Params) -> Result<usize> {
    Ok(db.prepare_cached(sql)?.execute(params)?)
}

/// All rows of one cached statement.
pub fn select<T>(
    db: &Connection,
    sql: &str,
    params: impl rusqlite::Params,
    read: impl FnMut(&rusqlite::Row<'_>) -> rusqlite::Result<T>,
) -> Result<Vec<T>> {
    let mut statement = db.prepare_cached(sql)?;
    let rows = statement.query_map(params, read)?;
    Ok(rows.collect::<Result<_, _>>()?)
}

/// The first column of the first row of one cached statement.
pub fn value<T: rusqlite::types::FromSql>(
    db: &Connection,
    sql: &str,
    params: impl rusqlite::Params,
) -> Result<Option<T>> {
    let mut statement = db.prepare_cached(sql)?;
    let value = statement.query_row(params, |row| row.get::<_, Option<T>>(0));
    Ok(value.optional()?.flatten())
}

/// The SQL condition that `column` is the path `?1`, which is not the root, or lies below it.
pub fn at_or_below(column: &str) -> String {
    // All that lies below `a` sorts between `a/` and `a0`.
    format!("({column} = ?1 OR ({column} > ?1 || '/' AND {column} < ?1 || '0'))")
}

/// The id of the newest change, or 0.
pub fn last_id(db: &Connection) -> Result<i64> {
    Ok(value(db, "SELECT max(id) FROM history", [])?.unwrap_or(0))
}

/// Syncs all commits to the disk, and empties the write-ahead log.
pub fn checkpoint(db: &Connection) -> Result<()> {
    match value(db, "PRAGMA wal_checkpoint(TRUNCATE)", [])? {
        Some(true) => Err(Error::new(
            ErrorKind::Busy,
            "another process is reading the change journal; try again",
        )),
        _ => Ok(()),
    }
}

/// The same, but it leaves the log as it is if another process is using it.
pub fn checkpoint_unless_busy(db: &Connection) -> Result<()> {
    db.busy_timeout(Duration::ZERO)?;
    let done = checkpoint(db);
    db.busy_timeout(BUSY_TIMEOUT)?;
    done.or_else(|error| match error.kind() {
        ErrorKind::Busy => Ok(()),
        _ => Err(error),
    })
}

/// The row of the table `source`.
#[derive(Clone, Debug)]
pub struct Settings {
    pub since_ns: i64,
    pub keeps: bool,
    pub mounted: bool,
    pub stored: u64,
    /// The id and time of the last change that was dropped with all before it.
    pub dropped: Option<(i64, i64)>,
    pub limits: Limits,
}

impl Settings {
    /// `None` until the directory's files have first been listed.
    pub fn read_if_any(db: &Connection) -> Result<Option<Self>> {
        let sql = "SELECT since_ns, keeps, mounted, stored, dropped_id, dropped_ns,
                          max_file, max_total, max_age_s FROM source";
        let usual = Limits::default();
        let mut rows = select(db, sql, [], |row| {
            let limit = |column| row.get::<_, Option<u64>>(column);
            Ok(Self {
                since_ns: row.get(0)?,
                keeps: row.get(1)?,
                mounted: row.get(2)?,
                stored: row.get(3)?,
                dropped: Some(row.get(4)?).zip(row.get(5)?),
                limits: Limits {
                    file_bytes: limit(6)?.unwrap_or(usual.file_bytes),
                    total_bytes: limit(7)?.unwrap_or(usual.total_bytes),
                    age_seconds: limit(8)?.unwrap_or(usual.age_seconds),
                },
            })
        })?;
        Ok(rows.pop())
    }

    pub fn read(db: &Connection) -> Result<Self> {
        Self::read_if_any(db)?.ok_or_else(|| Error::other("the change journal has not begun"))
    }

    /// The earliest time whose state is known.
    pub fn earliest_ns(&self) -> i64 {
        self.dropped.map_or(self.since_ns, |(_, time)| time)
    }
}

/// Tells whether a path still leads to the file that was opened there.
pub fn file_id(path: &Path) -> Option<(u64, u64)> {
    let metadata = path.metadata().ok()?;
    Some((metadata.dev(), metadata.ino()))
}

/// Held by a full mount, which alone knows who wrote its changes.
pub struct MountLock {
    _file: File,
}

impl MountLock {
    pub fn take(database: &Path) -> Result<Self> {
        let file = File::create(Self::path(database))?;
        file.lock_shared()?;
        Ok(Self { _file: file })
    }

    pub fn is_held(database: &Path) -> bool {
        File::open(Self::path(database)).is_ok_and(|file| file.try_lock().is_err())
    }

    fn path(database: &Path) -> PathBuf {
        database.with_extension("lock")
    }
}
