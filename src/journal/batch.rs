//! One transaction: from how files look now to the changes that explain it.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use bstr::ByteSlice;
use rusqlite::types::ValueRef;
use rusqlite::{Connection, OptionalExtension, Row, params};
use rustc_hash::FxHashMap;

use super::{Observation, RETAINED, State, Writer};
use crate::{Digest, RelPath, Result};

/// How long an editor may take over the steps of one save, in nanoseconds.
const SAVE_WINDOW: i64 = 2_000_000_000;

/// How long a temporary file may exist before it is renamed into place, in nanoseconds.
const DRAFT_WINDOW: i64 = 60_000_000_000;

pub(super) struct Batch<'a> {
    db: &'a Connection,
    now_ns: i64,
    settled: i64,
}

/// A row of the history, as it is written.
struct Change<'a> {
    kind: &'static str,
    path: &'a RelPath,
    old_path: Option<&'a RelPath>,
    before: Option<Digest>,
    after: Option<Digest>,
    writer: Option<&'a Writer>,
}

/// The latest row about a path.
struct Latest {
    id: i64,
    age_ns: i64,
    kind: String,
    before: Option<Digest>,
    pid: Option<u32>,
}

impl<'a> Batch<'a> {
    pub fn new(db: &'a Connection, settled: i64) -> Self {
        let now_ns = jiff::Timestamp::now().as_nanosecond() as i64;
        Self {
            db,
            now_ns,
            settled,
        }
    }

    /// Notes when the history of `source` starts, and says whether that is now.
    pub fn begin_history(&self, source: &Path) -> Result<bool> {
        let sql = "INSERT INTO source SELECT ?, ? WHERE NOT EXISTS (SELECT 1 FROM source)";
        Ok(self.db.execute(
            sql,
            params![ValueRef::Text(source.as_os_str().as_bytes()), self.now_ns],
        )? == 1)
    }

    pub fn all_known(&self) -> Result<FxHashMap<Vec<u8>, State>> {
        let mut all = self
            .db
            .prepare("SELECT sha256, ino, mtime_ns, CAST(path AS BLOB) FROM known")?;
        let rows = all.query_map([], |row| Ok((row.get(3)?, state(row)?)))?;
        Ok(rows.collect::<Result<_, _>>()?)
    }

    pub fn remember(&self, path: &RelPath, now: Option<&State>) -> Result<()> {
        match now {
            Some(now) => self.run(
                "REPLACE INTO known VALUES (?, ?, ?, ?)",
                params![
                    path,
                    now.digest.map(|digest| digest.0),
                    now.ino as i64,
                    now.mtime_ns
                ],
            ),
            None => self.run("DELETE FROM known WHERE path = ?", [path]),
        }
    }

    pub fn record(&self, observations: &[Observation]) -> Result<()> {
        let mut present = Vec::new();
        // Hard links share an inode, so it can have left several paths.
        let mut gone: FxHashMap<u64, Vec<(&Observation, State)>> = FxHashMap::default();
        for seen in observations {
            let before = self.known(&seen.path)?;
            match (before, seen.now) {
                _ if before == seen.now => continue,
                (_, Some(now)) => present.push((seen, before, now)),
                (Some(before), None) => {
                    gone.entry(before.ino).or_default().push((seen, before));
                }
                (None, None) => {}
            }
            self.remember(&seen.path, seen.now.as_ref())?;
        }
        present.sort_by_key(|(seen, _, now)| (now.mtime_ns, &seen.path));
        for (seen, before, now) in present {
            // A freed inode number is soon used again, so by itself it proves no rename.
            let origins = gone.entry(now.ino).or_default();
            if let Some((origin, _)) = origins.pop_if(|(_, was)| *was == now) {
                self.moved(origin, seen, before, now)?;
                continue;
            }
            // A temporary file may have been seen half written, just before its rename.
            if let Some((draft, _)) = origins.last()
                && is_save(&draft.path, &seen.path, before)
                && self.forget_draft(&draft.path)?
            {
                origins.pop();
            }
            self.written(&seen.path, before, now, seen.writer.as_ref())?;
        }
        let mut deleted: Vec<_> = gone.into_values().flatten().collect();
        deleted.sort_by_key(|(seen, _)| &seen.path);
        for (seen, before) in deleted {
            self.deleted(&seen.path, before, seen.writer.as_ref())?;
        }
        self.run(
            "DELETE FROM history WHERE id <= ?",
            [last_id(self.db)? - RETAINED],
        )
    }

    fn written(
        &self,
        path: &RelPath,
        before: Option<State>,
        now: State,
        writer: Option<&Writer>,
    ) -> Result<()> {
        if before.is_some_and(|before| same_content(&before, &now)) {
            return Ok(());
        }
        let mut existed = before.is_some();
        let mut before = before.and_then(|state| state.digest);
        // Editors also save by removing or emptying a file and then writing it.
        let was_cleared = !existed || before == Some(Digest::of(b""));
        if was_cleared
            && let Some(step) = self.latest(path)?
            && step.id > self.settled
            && step.age_ns < SAVE_WINDOW
            && step.pid == writer.map(|writer| writer.pid)
            && step.kind != "rename"
            && existed != (step.kind == "delete")
        {
            self.forget(&step)?;
            (existed, before) = (step.kind != "create", step.before);
            if before.is_some() && before == now.digest {
                return Ok(());
            }
        }
        let kind = if existed { "change" } else { "create" };
        self.insert(&Change {
            kind,
            path,
            old_path: None,
            before,
            after: now.digest,
            writer,
        })
    }

    fn moved(
        &self,
        from: &Observation,
        to: &Observation,
        replaced: Option<State>,
        now: State,
    ) -> Result<()> {
        let writer = to.writer.as_ref().or(from.writer.as_ref());
        if is_save(&from.path, &to.path, replaced) && self.forget_draft(&from.path)? {
            return self.written(&to.path, replaced, now, writer);
        }
        if let Some(replaced) = replaced {
            self.deleted(&to.path, replaced, writer)?;
        }
        self.insert(&Change {
            kind: "rename",
            path: &to.path,
            old_path: Some(&from.path),
            before: now.digest,
            after: now.digest,
            writer,
        })
    }

    fn deleted(&self, path: &RelPath, was: State, writer: Option<&Writer>) -> Result<()> {
        self.insert(&Change {
            kind: "delete",
            path,
            old_path: None,
            before: was.digest,
            after: None,
            writer,
        })
    }

    /// If `path` was created a moment ago and nobody has read of it, takes it out of the history.
    fn forget_draft(&self, path: &RelPath) -> Result<bool> {
        let mut start = self.db.prepare_cached(
            "SELECT id, kind = 'create' AND id > ?2 AND time_ns > ?3 FROM history
             WHERE path = ?1 AND kind != 'change' ORDER BY id DESC LIMIT 1",
        )?;
        let since = self.now_ns - DRAFT_WINDOW;
        let start = start.query_row(params![path, self.settled, since], |row| row.try_into());
        let Some::<(i64, bool)>((id, true)) = start.optional()? else {
            return Ok(false);
        };
        self.run(
            "DELETE FROM history WHERE path = ? AND id >= ?",
            params![path, id],
        )?;
        Ok(true)
    }

    fn forget(&self, step: &Latest) -> Result<()> {
        self.run("DELETE FROM history WHERE id = ?", [step.id])
    }

    fn known(&self, path: &RelPath) -> Result<Option<State>> {
        let mut known = self
            .db
            .prepare_cached("SELECT sha256, ino, mtime_ns FROM known WHERE path = ?")?;
        Ok(known.query_row([path], state).optional()?)
    }

    fn latest(&self, path: &RelPath) -> Result<Option<Latest>> {
        let mut latest = self.db.prepare_cached(
            "SELECT id, time_ns, kind, before, pid FROM history WHERE path = ? ORDER BY id DESC LIMIT 1",
        )?;
        let row = latest.query_row([path], |row| {
            Ok(Latest {
                id: row.get(0)?,
                age_ns: self.now_ns - row.get::<_, i64>(1)?,
                kind: row.get(2)?,
                before: digest(row, 3)?,
                pid: row.get(4)?,
            })
        });
        Ok(row.optional()?)
    }

    fn insert(&self, change: &Change) -> Result<()> {
        let writer = change.writer;
        self.run(
            "INSERT INTO history VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            params![
                self.now_ns,
                change.kind,
                change.path,
                change.old_path,
                change.before.map(|digest| digest.0),
                change.after.map(|digest| digest.0),
                writer.and_then(|writer| writer.program.as_deref()),
                writer.map(|writer| writer.pid),
                writer.map(|writer| writer.uid),
                writer.and_then(|writer| writer.actor.as_deref()),
            ],
        )
    }

    fn run(&self, sql: &str, params: impl rusqlite::Params) -> Result<()> {
        self.db.prepare_cached(sql)?.execute(params)?;
        Ok(())
    }
}

pub(super) fn last_id(db: &Connection) -> Result<i64> {
    let mut last = db.prepare_cached("SELECT ifnull(max(id), 0) FROM history")?;
    Ok(last.query_row([], |row| row.get(0))?)
}

fn same_content(before: &State, now: &State) -> bool {
    match (before.digest, now.digest) {
        (Some(before), Some(now)) => before == now,
        _ => (before.ino, before.mtime_ns) == (now.ino, now.mtime_ns),
    }
}

/// Whether renaming a new file from `path` to `target` is the last step of a save: it replaces a
/// file, or is named as temporary files are.
fn is_save(path: &RelPath, target: &RelPath, replaced: Option<State>) -> bool {
    let name = path.name();
    let extends_target = name.len() > target.name().len() && name.contains_str(target.name());
    replaced.is_some()
        || extends_target
        || name.starts_with(b"tmp")
        || [".tmp", "-tmp", "_tmp", ".temp", ".part"]
            .iter()
            .any(|mark| name.contains_str(mark))
}

fn digest(row: &Row, column: usize) -> rusqlite::Result<Option<Digest>> {
    Ok(row.get::<_, Option<[u8; 32]>>(column)?.map(Digest))
}

fn state(row: &Row) -> rusqlite::Result<State> {
    Ok(State {
        digest: digest(row, 0)?,
        ino: row.get::<_, i64>(1)? as u64,
        mtime_ns: row.get(2)?,
    })
}
