//! piwork imports the private volume only if its databases are sound, and each conversation that
//! they list has its file.

use std::fs::File;
use std::io::Write;

use rusqlite::config::DbConfig;
use rusqlite::{Connection, OptionalExtension};
use serde_json::Value;
use tempfile::TempDir;

use crate::archive::disk::capture::Capture;
use crate::archive::format::tree::{self, Content, TreeEntry};
use crate::{Context, Error, RelPath, Result};

const DATABASE: &str = "work.sqlite";
const LOG: &str = "work.sqlite-wal";
const MEMORY: &str = "memory.sqlite";
/// Where the agent sees the volume.
const MOUNT_POINT: &str = "/var/data/";

const RESTORE: &str = "put back the original, which `workfs mount` of the imported archive shows";

/// Finds a run whose events are not the unbroken sequence that its row declares.
const RUN_WITH_GAP: &str = "
    SELECT run_id FROM runs LEFT JOIN run_events USING (run_id) GROUP BY run_id
    HAVING count(sequence) != latest_sequence - earliest_available_sequence + 1
        OR min(sequence) != earliest_available_sequence OR max(sequence) != latest_sequence";

/// The private volume as it was imported and as it is now, in `dir` of the capture.
pub struct PrivateVolume<'a> {
    pub capture: &'a Capture,
    pub dir: &'a RelPath,
    pub then: &'a [TreeEntry],
    pub now: &'a [TreeEntry],
}

impl PrivateVolume<'_> {
    /// Checks the edits, for a Work that was imported with the manifest `head`.
    pub fn check(&self, head: &Value) -> Result<()> {
        self.check_files(head)?;
        if !is_file(self.now, DATABASE) {
            return Ok(());
        }
        if self.is_edited(MEMORY) && is_file(self.now, MEMORY) {
            let (_copy, database) = self.open(MEMORY)?;
            self.check_sound(MEMORY, &database)?;
        }
        let is_edited = self.is_edited(DATABASE) || self.is_edited(LOG);
        let is_gone = |entry: &TreeEntry| self.is_removed(entry.path.as_bytes());
        if !is_edited && !self.then.iter().any(is_gone) {
            return Ok(());
        }
        let (_copy, database) = self.open(DATABASE)?;
        if is_edited {
            self.check_sound(DATABASE, &database)?;
        }
        let files = match session_files(&database) {
            Ok(files) => files,
            Err(error) if is_edited => return Err(self.unsound(DATABASE, error)),
            // It was imported like this, and lists no file that could be missed.
            Err(_) => return Ok(()),
        };
        for file in &files {
            let file = file.trim_prefix(MOUNT_POINT);
            if self.is_removed(file) || is_edited && !is_file(self.now, file) {
                return Err(Error::invalid(format!(
                    "{} is missing, and piwork refuses a Work without each conversation that \
                     {DATABASE} lists; put it back, and to empty it keep only its first line",
                    self.shown(file)
                )));
            }
        }
        Ok(())
    }

    fn check_files(&self, head: &Value) -> Result<()> {
        let has_memory = head["compatibility"]["workHistorySchema"].as_u64() >= Some(5);
        let needs_database = !head["activeContext"].is_null()
            || [LOG, "work.sqlite-shm", MEMORY]
                .iter()
                .any(|name| is_file(self.now, name));
        // A database that is as it was has not taken in the rows that were in its log.
        let needs_log = is_file(self.now, DATABASE)
            && !self.is_edited(DATABASE)
            && matches!(
                content(self.then, LOG),
                Some(Content::File { size: 1.., .. })
            );
        for (name, is_needed, outcome) in [
            (DATABASE, needs_database, "refuse the Work"),
            (
                MEMORY,
                has_memory && is_file(self.now, DATABASE),
                "refuse the Work",
            ),
            (LOG, needs_log, "lose the rows in it"),
        ] {
            if is_needed && self.is_removed(name) {
                let path = self.shown(name);
                let message = format!("{path} was removed, and piwork would {outcome}; {RESTORE}");
                return Err(Error::invalid(message));
            }
        }
        for database in [DATABASE, MEMORY] {
            let journal = format!("{database}-journal");
            if self.is_edited(&journal) && content(self.now, &journal).is_some() {
                return Err(Error::invalid(format!(
                    "{} marks an unfinished transaction, which piwork refuses; close what has the \
                     database open, then run `sqlite3 {} VACUUM`",
                    self.shown(&journal),
                    self.shown(database)
                )));
            }
        }
        Ok(())
    }

    /// Opens a copy of a database and its log: SQLite writes beside a database even to read it.
    fn open(&self, name: &str) -> Result<(TempDir, Connection)> {
        let copy = tempfile::tempdir().context("cannot make a temporary directory")?;
        for name in [name.to_owned(), format!("{name}-wal")] {
            if let Some(found) = self.capture.file(&self.dir.join(&name)) {
                let mut file = File::create(copy.path().join(&name))?;
                self.capture
                    .reread(found, &mut |piece| Ok(file.write_all(piece)?))?;
            }
        }
        let database = Connection::open(copy.path().join(name))?;
        // It came from an archive, and a view in it could run any query, for ever.
        database.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_VIEW, false)?;
        database.set_db_config(DbConfig::SQLITE_DBCONFIG_TRUSTED_SCHEMA, false)?;
        Ok((copy, database))
    }

    fn check_sound(&self, name: &str, database: &Connection) -> Result<()> {
        match first_flaw(database) {
            Ok(None) => Ok(()),
            Ok(Some(flaw)) => Err(self.unsound(name, flaw)),
            Err(error) => Err(self.unsound(name, error)),
        }
    }

    fn unsound(&self, name: &str, cause: impl std::fmt::Display) -> Error {
        let path = self.shown(name);
        Error::invalid(format!(
            "{path} was edited, and piwork would refuse it ({cause}); {RESTORE}"
        ))
    }

    fn is_edited(&self, path: &str) -> bool {
        content(self.then, path) != content(self.now, path)
    }

    fn is_removed(&self, path: impl AsRef<[u8]>) -> bool {
        is_file(self.then, &path) && !is_file(self.now, &path)
    }

    fn shown(&self, path: &str) -> String {
        RelPath::new(path).map_or(path.into(), |path| self.capture.shown(&self.dir.join(path)))
    }
}

fn content(entries: &[TreeEntry], path: impl AsRef<[u8]>) -> Option<&Content> {
    Some(&tree::find(entries, &RelPath::new(path).ok()?)?.content)
}

fn is_file(entries: &[TreeEntry], path: impl AsRef<[u8]>) -> bool {
    matches!(content(entries, path), Some(Content::File { .. }))
}

fn session_files(database: &Connection) -> rusqlite::Result<Vec<String>> {
    let mut query = database.prepare("SELECT sdk_history_path FROM sessions")?;
    query.query_map([], |row| row.get(0))?.collect()
}

fn first_flaw(database: &Connection) -> rusqlite::Result<Option<String>> {
    let first = |sql| {
        database
            .query_row(sql, [], |row| row.get::<_, String>(0))
            .optional()
    };
    if let Some(damage) = first("PRAGMA integrity_check(1)")?.filter(|verdict| verdict != "ok") {
        return Ok(Some(damage));
    }
    if let Some(table) = first("PRAGMA foreign_key_check")? {
        return Ok(Some(format!("a row of {table} refers to a deleted one")));
    }
    if !database.table_exists(None, "run_events")? {
        return Ok(None);
    }
    Ok(first(RUN_WITH_GAP)?.map(|run| format!("run {run} lacks some of its events")))
}
