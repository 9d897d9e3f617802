//! Reads the change journal: `workfs log`, `views/changes.txt` and the `changes` table.

use std::collections::BTreeMap;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;

use rusqlite::types::ValueRef;
use rusqlite::{Connection, Row, params};
use serde::{Serialize, Serializer};

use super::{select, timestamp};
use crate::escape::Escaped;
use crate::query::output::{ASIDE_COLOR, PATH_COLOR};
use crate::query::{Context, Format, Output};
use crate::{Context as _, Error, RelPath, Result};

const VIEW: &str = include_str!("../../../schema/changes-view.sql");

/// Stands in for the journal of an archive.
const NO_HISTORY: &str =
    "(SELECT 0 id, 0 time_ns, '' kind, '' path, '' old_path, x'' before, x'' after,
    '' program, 0 pid, 0 uid, '' actor LIMIT 0)";

const CHANGES_IN_VIEW: usize = 1000;

/// One row of `changes`.
#[derive(Serialize)]
pub(super) struct Change {
    id: i64,
    time: String,
    kind: String,
    #[serde(serialize_with = "lossy")]
    path: RelPath,
    #[serde(serialize_with = "lossy_if_any")]
    old_path: Option<RelPath>,
    before_sha256: Option<String>,
    after_sha256: Option<String>,
    origin: String,
    program: Option<String>,
    pid: Option<u32>,
    uid: Option<u32>,
    actor: Option<String>,
    time_ns: i64,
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

    fn author(&self) -> String {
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

/// Gives `db`, a read-only connection, the `changes` table. Says whether the source has a journal;
/// if not, the table is empty.
pub(super) fn attach(db: &Connection, context: &Context<'_>) -> Result<bool> {
    let Some(path) = context.engine.journal_path()? else {
        db.execute_batch(&VIEW.replace("journal.history", NO_HISTORY))?;
        return Ok(false);
    };
    let attached = db.execute(
        "ATTACH ? AS journal",
        [ValueRef::Text(path.as_os_str().as_bytes())],
    );
    // Whatever is wrong with the journal, rebuilding the index would not mend it.
    attached
        .and_then(|_| db.execute_batch(VIEW))
        .map_err(Error::other)
        .with_context(|| format!("cannot read the change journal {}", path.display()))?;
    Ok(true)
}

/// The journal of a directory, open for reading.
pub(super) struct History(Connection);

impl History {
    /// `None` for an archive.
    pub fn open(context: &Context<'_>) -> Result<Option<Self>> {
        let db =
            Connection::open_with_flags(":memory:", rusqlite::OpenFlags::SQLITE_OPEN_READ_ONLY)?;
        Ok(attach(&db, context)?.then_some(Self(db)))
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
        let since: Vec<(i64,)> = select(&self.0, "SELECT since_ns FROM journal.source", [])?;
        Ok(timestamp(since.first().map_or(0, |since| since.0)))
    }
}

pub(super) fn log(
    path: &RelPath,
    limit: Option<usize>,
    context: &Context<'_>,
    out: &mut Output<'_>,
) -> Result<()> {
    let history = History::open(context)?;
    let history = history.ok_or_else(|| {
        Error::invalid("an archive has no change journal; compare two with `workfs diff`")
    })?;
    let mut count = 0;
    history.each(path, |change| {
        context.cancel.check()?;
        count += 1;
        write_entry(&change, out)?;
        Ok(limit != Some(count))
    })?;
    if count == 0 {
        let what = if path.is_root() {
            String::new()
        } else {
            format!(" to {path}")
        };
        out.note(format!(
            "no changes{what} since the journal began at {}",
            history.since()?
        ));
    }
    Ok(())
}

fn write_entry(change: &Change, out: &mut Output<'_>) -> Result<()> {
    if out.format() == Format::Json {
        serde_json::to_writer(&mut *out, change)?;
        return Ok(writeln!(out)?);
    }
    let (aside, path) = match out.format() {
        Format::Terminal => (ASIDE_COLOR, PATH_COLOR),
        _ => Default::default(),
    };
    let names = change.old_path.iter().chain([&change.path]);
    let names = names
        .map(|name| out.shown(name))
        .collect::<Vec<_>>()
        .join(&b" -> "[..]);
    let [before, after] = [&change.before_sha256, &change.after_sha256]
        .map(|digest| digest.as_deref().unwrap_or("-------"));
    let time = timestamp(change.time_ns);
    write!(
        out,
        "{aside}{time}{aside:#} {} {aside}{before:.7}..{after:.7}{aside:#} {path}",
        change.kind
    )?;
    out.write_all(&names)?;
    Ok(writeln!(out, "{path:#} {}", change.author())?)
}

pub(super) fn write_view(context: &Context<'_>, out: &mut Output<'_>) -> Result<()> {
    let Some(history) = History::open(context)? else {
        out.note("an archive has no change journal".into());
        return Ok(());
    };
    let (changes, more) = history.newest(&RelPath::root(), CHANGES_IN_VIEW)?;
    for change in changes {
        out.hit(&change.path, 1, 1, change.describe().as_bytes())?;
    }
    if more {
        out.note(format!(
            "the newest {CHANGES_IN_VIEW} changes; `workfs log` has all"
        ));
    }
    Ok(())
}
