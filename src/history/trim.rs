//! Keeps a history within its limits. The files that change most lose their versions first.

use std::collections::BinaryHeap;

use rusqlite::{Connection, params};
use rustc_hash::{FxHashMap, FxHashSet};
use serde::Serialize;

use super::contents::{self, Missing};
use super::database::{Settings, run, select, value, write};
use super::{When, now_ns};
use crate::{Digest, RelPath, Result};

/// How many changes a journal keeps.
pub const MAX_CHANGES: i64 = 500_000;

/// How many changes a file keeps, however noisy it is, until the oldest of all are dropped.
const SPARED_CHANGES: i64 = 100;

/// The limits on the contents that are kept of one directory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Limits {
    /// The content of a larger file is not kept.
    pub file_bytes: u64,
    /// The size of all contents, compressed.
    pub total_bytes: u64,
    /// A version is dropped this long after it was replaced.
    pub age_seconds: u64,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            file_bytes: 64 << 20,
            total_bytes: 1 << 30,
            age_seconds: 90 * 24 * 3600,
        }
    }
}

impl Limits {
    /// The most that [`Limits::file_bytes`] can be, since a file is compressed in memory.
    pub const LARGEST_FILE: u64 = 512 << 20;

    /// How much the files' present contents may take. The rest is for what they replace.
    pub(super) fn for_present_files(&self) -> u64 {
        self.total_bytes / 4 * 3
    }
}

/// The SQL condition that the digest `column` is not the content of a present file.
fn is_not_present(column: &str) -> String {
    format!("{column} NOT IN (SELECT sha256 FROM files WHERE sha256 NOT NULL AND hidden_id ISNULL)")
}

/// The kept contents that no file is known to have held since the change `last_id`.
pub fn unused_since(db: &Connection, last_id: i64) -> Result<Vec<Digest>> {
    let sql = "SELECT sha256 FROM contents WHERE stream NOT NULL
        EXCEPT SELECT sha256 FROM files WHERE hidden_id ISNULL OR hidden_id > ?1
        EXCEPT SELECT before FROM history WHERE id > ?1
        EXCEPT SELECT after FROM history WHERE id > ?1";
    select(db, sql, [last_id], |row| row.get(0))
}

/// Drops the versions that are over the age limit.
pub fn by_age(db: &Connection) -> Result<()> {
    let settings = Settings::read(db)?;
    let age_ns = i64::try_from(settings.limits.age_seconds.saturating_mul(1_000_000_000));
    let oldest_ns = now_ns().saturating_sub(age_ns.unwrap_or(i64::MAX));
    if settings.since_ns <= oldest_ns {
        write(db, |db| {
            let (oldest, _) = When::Time(oldest_ns).resolve(db)?;
            contents::remove(db, unused_since(db, oldest.last_id)?, Missing::TooOld)
        })?;
    }
    Ok(())
}

/// If the contents are over the total size, drops some until there is room to spare.
pub fn to_size(db: &Connection) -> Result<()> {
    let Settings { stored, limits, .. } = Settings::read(db)?;
    if stored <= limits.total_bytes {
        return Ok(());
    }
    let target = limits.total_bytes / 10 * 9;
    write(db, |db| {
        contents::remove(db, excess_present(db, &limits)?, Missing::NoRoom)?;
        for spares_marks in [true, false] {
            // Versions that share a stream free less than expected, so this may take several turns.
            while let excess @ 1.. = Settings::read(db)?.stored.saturating_sub(target) {
                let victims = thin_out(past_versions(db, spares_marks)?, excess);
                if contents::remove(db, victims, Missing::NoRoom)? == 0 {
                    break;
                }
            }
        }
        Ok(())
    })
}

/// The largest present contents, without which the others fit in their share.
fn excess_present(db: &Connection, limits: &Limits) -> Result<Vec<Digest>> {
    let sql = format!(
        "SELECT sha256, (SELECT sum(length(data)) FROM blocks WHERE stream = it.stream AND end <= size)
         FROM contents AS it WHERE stream NOT NULL AND NOT {} ORDER BY 2",
        is_not_present("sha256")
    );
    let present = select(db, &sql, [], |row| <(Digest, u64)>::try_from(row))?;
    let mut total = 0;
    let excess = present.into_iter().filter(|(_, bytes)| {
        total += bytes;
        total > limits.for_present_files()
    });
    Ok(excess.map(|(digest, _)| digest).collect())
}

/// Contents with the bytes that each takes, oldest first.
type Series = Vec<(Digest, u64)>;

/// The past versions of each file that take space of their own.
fn past_versions(db: &Connection, spares_marks: bool) -> Result<Vec<Series>> {
    let sql = "SELECT sha256, length(data) FROM contents JOIN blocks USING (stream)
        WHERE end = size AND size > 0 AND NOT EXISTS (
            SELECT 1 FROM present WHERE present.stream = contents.stream AND length >= end)";
    let present = format!(
        "WITH present AS MATERIALIZED (SELECT stream, max(size) AS length FROM contents
            WHERE NOT {} GROUP BY stream)",
        is_not_present("sha256")
    );
    let read = |row: &rusqlite::Row<'_>| <(Digest, u64)>::try_from(row);
    let mut unclaimed = FxHashMap::from_iter(select(db, &format!("{present} {sql}"), [], read)?);

    let marks = marks(db)?;
    let sql = "SELECT path, before, id, lag(id, 1, 0) OVER (PARTITION BY path ORDER BY id)
               FROM history WHERE kind != 'rename' ORDER BY id DESC";
    let rows = select(db, sql, [], |row| {
        <(RelPath, Option<Digest>, i64, i64)>::try_from(row)
    })?;
    for (_, digest, id, made_id) in rows.iter().filter(|_| spares_marks) {
        if let Some(digest) = digest.filter(|_| has_mark(&marks, *made_id, *id)) {
            unclaimed.remove(&digest);
        }
    }
    let mut by_path = FxHashMap::<RelPath, Series>::default();
    for (path, digest, ..) in rows {
        if let Some(version) = digest.and_then(|digest| unclaimed.remove_entry(&digest)) {
            by_path.entry(path).or_default().push(version);
        }
    }
    by_path.values_mut().for_each(|series| series.reverse());
    // What is left belongs to files that are skipped now.
    Ok(by_path
        .into_values()
        .chain([Vec::from_iter(unclaimed)])
        .collect())
}

/// The last change before each mark, in order.
fn marks(db: &Connection) -> Result<Vec<i64>> {
    let sql = "SELECT last_id FROM marks ORDER BY 1";
    select(db, sql, [], |row| row.get(0))
}

/// Whether one of the sorted `marks` lies after the change `from` and before the change `to`.
fn has_mark(marks: &[i64], from: i64, to: i64) -> bool {
    let first = marks.partition_point(|mark| *mark < from);
    marks.get(first).is_some_and(|mark| *mark < to)
}

/// Chooses versions that take `excess` bytes. Again and again, the file with the most versions
/// times bytes loses every second one.
fn thin_out(files: Vec<Series>, mut excess: u64) -> Vec<Digest> {
    let weighed = |series: Series| {
        let bytes: u64 = series.iter().map(|(_, bytes)| bytes).sum();
        (bytes.saturating_mul(series.len() as u64), series)
    };
    let mut heap = BinaryHeap::from_iter(files.into_iter().map(weighed));
    let mut victims = Vec::new();
    while excess > 0
        && let Some((1.., series)) = heap.pop()
    {
        let (count, mut left) = (series.len(), Series::new());
        for (index, (digest, bytes)) in series.into_iter().enumerate() {
            // The newest is the last to go.
            if excess > 0 && (count == 1 || (count - index) % 2 == 0) {
                victims.push(digest);
                excess = excess.saturating_sub(bytes);
            } else {
                left.push((digest, bytes));
            }
        }
        heap.push(weighed(left));
    }
    victims
}

/// If the journal has more than `limit` changes, drops some until there is room to spare: first
/// those of the files that have most, and only then the oldest of all.
pub fn changes(db: &Connection, limit: i64) -> Result<()> {
    let count =
        || Ok::<i64, crate::Error>(value(db, "SELECT count(*) FROM history", [])?.unwrap_or(0));
    if count()? <= limit {
        return Ok(());
    }
    let target = limit / 10 * 9;
    write(db, |db| {
        let sql =
            "SELECT path, count(*) FROM history GROUP BY 1 HAVING count(*) > ? ORDER BY 2 DESC";
        let noisy = select(db, sql, [SPARED_CHANGES], |row| {
            <(RelPath, i64)>::try_from(row)
        })?;
        let mut excess = count()? - target;
        for (path, rows) in noisy {
            if excess > 0 {
                excess -= drop_changes_of(db, &path, excess.min(rows - SPARED_CHANGES))?;
            }
        }
        if count()? > limit - (limit - target) / 2 {
            drop_oldest_changes(db, excess)?;
        }
        // Nothing can name these contents any more.
        let sql = "DELETE FROM contents WHERE sha256 NOT IN (
            SELECT before FROM history WHERE before NOT NULL
            UNION SELECT after FROM history WHERE after NOT NULL
            UNION SELECT sha256 FROM files WHERE sha256 NOT NULL)";
        run(db, sql, [])?;
        contents::collect_garbage(db)
    })
}

/// Drops up to `wanted` of the oldest changes to `path`, and returns how many. It spares the first,
/// renames, and those that tell what a mark saw.
fn drop_changes_of(db: &Connection, path: &RelPath, wanted: i64) -> Result<i64> {
    let marks = marks(db)?;
    let sql =
        "SELECT id, kind = 'rename' FROM history WHERE path = ?1 OR old_path = ?1 ORDER BY +id";
    let rows = select(db, sql, [path], |row| <(i64, bool)>::try_from(row))?;
    let mut dropped = FxHashSet::default();
    let mut gaps = Vec::new();
    for [(previous, _), (id, is_rename), (next, next_is_rename)] in rows.array_windows() {
        let is_needed = *is_rename || *next_is_rename || has_mark(&marks, *previous, *id);
        if !is_needed && (dropped.len() as i64) < wanted {
            dropped.insert(*id);
            gaps.push((*next, *id));
        }
    }
    for (next, id) in gaps {
        run(db, "DELETE FROM history WHERE id = ?", [id])?;
        run(db, "DELETE FROM gaps WHERE next_id = ?", [id])?;
        if !dropped.contains(&next) {
            // A gap that is there already ends later.
            run(db, "INSERT OR IGNORE INTO gaps VALUES (?, ?)", [next, id])?;
        }
    }
    Ok(dropped.len() as i64)
}

fn drop_oldest_changes(db: &Connection, count: i64) -> Result<()> {
    let sql = "UPDATE source SET (dropped_id, dropped_ns) =
        (SELECT id, time_ns FROM history ORDER BY id LIMIT 1 OFFSET ?)";
    run(db, sql, params![count - 1])?;
    Ok(db.execute_batch(
        "DELETE FROM history WHERE id <= (SELECT dropped_id FROM source);
         DELETE FROM gaps WHERE next_id <= (SELECT dropped_id FROM source)",
    )?)
}
