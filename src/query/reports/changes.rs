//! Reads the change journal: `workfs log`, `views/changes.txt` and the `changes` table.

use std::collections::BTreeMap;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rusqlite::types::ValueRef;
use rusqlite::{Connection, Row, params};
use serde::{Serialize, Serializer};

use super::timestamp;
use crate::escape::Escaped;
use crate::query::{Context, Line, Notes};
use crate::{Context as _, Error, RelPath, Result};

const VIEW: &str = include_str!("../../../schema/changes-view.sql");

/// Stands in for the journal of an archive.
const NO_HISTORY: &str =
    "(SELECT 0 id, 0 time_ns, '' kind, '' path, '' old_path, x'' before, x'' after,
    '' program, 0 pid, 0 uid, '' actor LIMIT 0)";

const CHANGES_IN_VIEW: usize = 1000;

/// One row of `changes`.
#[derive(Serialize)]
pub struct Change {
    id: i64,
    time: String,
    /// `create`, `modify`, `delete` or `rename`.
    pub kind: String,
    /// The file.
    #[serde(serialize_with = "lossy")]
    pub path: RelPath,
    /// Its name before a rename.
    #[serde(serialize_with = "lossy_if_any")]
    pub old_path: Option<RelPath>,
    /// The digest of what the file held before.
    pub before_sha256: Option<String>,
    /// The digest of what it held afterwards.
    pub after_sha256: Option<String>,
    origin: String,
    program: Option<String>,
    pid: Option<u32>,
    uid: Option<u32>,
    actor: Option<String>,
    /// When it happened.
    pub time_ns: i64,
}

impl Change {
    fn from_row(row: &Row<'_>) -> rusqlite::Result<Self> {
        Ok(Self {
            id: row.get(0)?,
            time: row.get(1)?,
            kind: row.get(2)?,
            path: row.get(3)?,
            old_path: row.get(4)?,
            before_sha256: row.get(5)?,
            after_sha256: row.get(6)?,
            origin: row.get(7)?,
            program: row.get(8)?,
            pid: row.get(9)?,
            uid: row.get(10)?,
            actor: row.get(11)?,
            time_ns: row.get(12)?,
        })
    }

    /// When it happened, what happened and who did it, on one line.
    pub fn describe(&self) -> String {
        let from = self
            .old_path
            .as_ref()
            .map(|old| format!(" from {old}"))
            .unwrap_or_default();
        format!(
            "{} {}{from} {}",
            timestamp(self.time_ns),
            self.kind,
            self.author()
        )
    }

    /// Who made it, in parentheses.
    pub fn author(&self) -> String {
        let (Some(pid), Some(uid)) = (self.pid, self.uid) else {
            return "(outside)".into();
        };
        let program = self.program.as_deref().unwrap_or("unknown");
        let actor = self
            .actor
            .as_ref()
            .map(|actor| format!("{actor}: "))
            .unwrap_or_default();
        Escaped(format!("({actor}{program}, pid {pid}, uid {uid})").as_bytes()).to_string()
    }
}

pub(super) fn lossy<S: Serializer>(path: &RelPath, serializer: S) -> Result<S::Ok, S::Error> {
    String::from_utf8_lossy(path.as_bytes()).serialize(serializer)
}

fn lossy_if_any<S: Serializer>(path: &Option<RelPath>, serializer: S) -> Result<S::Ok, S::Error> {
    path.as_ref()
        .map(|path| String::from_utf8_lossy(path.as_bytes()))
        .serialize(serializer)
}

/// Gives `db`, a read-only connection, the `changes` table. With no journal it is empty.
pub(super) fn attach(db: &Connection, journal: Option<&Path>) -> Result<()> {
    let Some(path) = journal else {
        return Ok(db.execute_batch(&VIEW.replace("journal.history", NO_HISTORY))?);
    };
    let attached = db.execute(
        "ATTACH ? AS journal",
        [ValueRef::Text(path.as_os_str().as_bytes())],
    );
    // Whatever is wrong with the journal, rebuilding the index would not mend it.
    attached
        .and_then(|_| db.execute_batch(VIEW))
        .map_err(Error::other)
        .with_context(|| format!("cannot read the change journal {}", path.display()))
}

/// The journal of a directory, open for reading.
pub(super) struct History(Connection);

impl History {
    /// `None` for an archive.
    pub fn open(context: &Context<'_>) -> Result<Option<Self>> {
        let db =
            Connection::open_with_flags(":memory:", rusqlite::OpenFlags::SQLITE_OPEN_READ_ONLY)?;
        let journal = context.engine.journal_path()?;
        attach(&db, journal.as_deref())?;
        Ok(journal.map(|_| Self(db)))
    }

    /// Passes on the changes at or below `path`, newest first, for as long as `take` asks for more.
    /// Those of a file include the ones under its earlier names.
    fn each(&self, path: &RelPath, mut take: impl FnMut(Change) -> Result<bool>) -> Result<()> {
        if path.is_root() {
            return self.query("1", [], take);
        }
        let mut found = BTreeMap::new();
        // All that lies below `a` sorts between `a/` and `a0`.
        let below =
            |column| format!("{column} = ?1 OR ({column} > ?1 || '/' AND {column} < ?1 || '0')");
        self.query(
            &format!("{} OR {}", below("path"), below("old_path")),
            [path],
            |change| {
                found.insert(change.id, change);
                Ok(true)
            },
        )?;
        let mut earlier = Some((path.clone(), i64::MAX));
        while let Some((name, until)) = earlier.take() {
            self.query("path = ? AND id < ?", params![name, until], |change| {
                let is_start = matches!(&*change.kind, "create" | "rename");
                earlier = change.old_path.clone().map(|old| (old, change.id));
                found.insert(change.id, change);
                Ok(!is_start)
            })?;
        }
        for change in found.into_values().rev() {
            if !take(change)? {
                break;
            }
        }
        Ok(())
    }

    /// The newest `limit` changes at or below `path`, and whether there are more.
    pub fn newest(&self, path: &RelPath, limit: usize) -> Result<(Vec<Change>, bool)> {
        let mut changes = Vec::new();
        self.each(path, |change| {
            changes.push(change);
            Ok(changes.len() <= limit)
        })?;
        let more = changes.len() > limit;
        changes.truncate(limit);
        Ok((changes, more))
    }

    fn query(
        &self,
        condition: &str,
        params: impl rusqlite::Params,
        mut take: impl FnMut(Change) -> Result<bool>,
    ) -> Result<()> {
        let sql = format!("SELECT * FROM changes WHERE {condition} ORDER BY id DESC");
        let mut statement = self.0.prepare_cached(&sql)?;
        for change in statement.query_map(params, Change::from_row)? {
            if !take(change?)? {
                break;
            }
        }
        Ok(())
    }

    fn since(&self) -> Result<String> {
        let sql = "SELECT ifnull(min(since_ns), 0) FROM journal.source";
        Ok(timestamp(self.0.query_row(sql, [], |row| row.get(0))?))
    }
}

pub(super) fn log(
    path: &RelPath,
    limit: Option<usize>,
    context: &Context<'_>,
    notes: &mut Notes,
) -> Result<Vec<Change>> {
    let history = History::open(context)?;
    let history = history.ok_or_else(|| {
        Error::invalid("an archive has no change journal; compare two with `workfs diff`")
    })?;
    let mut changes = Vec::new();
    history.each(path, |change| {
        context.cancel.check()?;
        changes.push(change);
        Ok(limit != Some(changes.len()))
    })?;
    if changes.is_empty() {
        let what = if path.is_root() {
            String::new()
        } else {
            format!(" to {path}")
        };
        notes.remarks.push(format!(
            "no changes{what} since the journal began at {}",
            history.since()?
        ));
    }
    Ok(changes)
}

pub(super) fn view(context: &Context<'_>, notes: &mut Notes) -> Result<Vec<Line>> {
    let Some(history) = History::open(context)? else {
        notes
            .remarks
            .push("an archive has no change journal".into());
        return Ok(Vec::new());
    };
    let (changes, more) = history.newest(&RelPath::root(), CHANGES_IN_VIEW)?;
    if more {
        notes.remarks.push(format!(
            "the newest {CHANGES_IN_VIEW} changes; `workfs log` has all"
        ));
    }
    let line = |change: &Change| context.line(&change.path, 1_u32, change.describe());
    Ok(changes.iter().map(line).collect())
}
