//! The table `files`: each canonical file as it was last seen.

use std::collections::BTreeMap;

use rusqlite::{Connection, Row, params};

use super::Version;
use super::capture::Captured;
use super::database::{at_or_below, run, select};
use crate::tree::Meta;
use crate::{Digest, RelPath, Result};

/// A row of `files`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Known {
    pub digest: Option<Digest>,
    mode: Option<u32>,
    pub size: Option<u64>,
    pub ino: u64,
    mtime_ns: i64,
    ctime_ns: Option<i64>,
    /// Its first content is still to be taken.
    pub is_unread: bool,
    /// The file is skipped since this change.
    pub hidden_id: Option<i64>,
}

impl Known {
    pub fn new(file: &Captured) -> Self {
        Self {
            digest: file.digest,
            mode: Some(file.meta.mode),
            size: Some(file.meta.size),
            ino: file.meta.ino,
            mtime_ns: clamp(file.meta.mtime_ns),
            ctime_ns: file.is_settled.then_some(clamp(file.meta.ctime_ns)),
            is_unread: false,
            hidden_id: None,
        }
    }

    pub fn version(&self) -> Version {
        Version {
            digest: self.digest,
            mode: self.mode,
            is_known: true,
        }
    }

    /// Whether `meta` describes the same file, moved perhaps, with no sign of a write.
    pub fn is_same_file(&self, meta: &Meta) -> bool {
        (self.ino, self.mtime_ns) == (meta.ino, clamp(meta.mtime_ns))
            && self.size.is_none_or(|size| size == meta.size)
    }

    /// Whether `meta` proves that nothing has happened to the file.
    pub fn is_current(&self, meta: &Meta) -> bool {
        self.is_same_file(meta) && self.ctime_ns == Some(clamp(meta.ctime_ns))
    }

    /// Whether `file` has the same content and executable bit, as far as can be told.
    pub fn is_same_version(&self, file: &Captured) -> bool {
        let same_content = match self.digest.zip(file.digest) {
            Some((before, now)) => before == now,
            None => self.is_same_file(&file.meta),
        };
        same_content && !self.version().differs_in_mode(Some(file.meta.mode))
    }
}

/// A time as SQLite holds it.
pub fn clamp(time_ns: i128) -> i64 {
    time_ns.clamp(i64::MIN.into(), i64::MAX.into()) as i64
}

const SELECT: &str =
    "SELECT path, sha256, mode, size, ino, mtime_ns, ctime_ns, unread, hidden_id FROM files";

fn from_row(row: &Row<'_>) -> rusqlite::Result<(RelPath, Known)> {
    let known = Known {
        digest: row.get(1)?,
        mode: row.get(2)?,
        size: row.get(3)?,
        ino: row.get::<_, i64>(4)? as u64,
        mtime_ns: row.get(5)?,
        ctime_ns: row.get(6)?,
        is_unread: row.get(7)?,
        hidden_id: row.get(8)?,
    };
    Ok((row.get(0)?, known))
}

/// The files at or below each of `tops`.
pub fn below(db: &Connection, tops: &[RelPath]) -> Result<BTreeMap<RelPath, Known>> {
    let sql = format!("{SELECT} WHERE {}", at_or_below("path"));
    let mut files = Vec::new();
    for top in tops {
        files.extend(match top.is_root() {
            true => select(db, SELECT, [], from_row)?,
            false => select(db, &sql, [top], from_row)?,
        });
    }
    Ok(BTreeMap::from_iter(files))
}

pub fn get(db: &Connection, path: &RelPath) -> Result<Option<Known>> {
    let mut found = select(db, &format!("{SELECT} WHERE path = ?"), [path], from_row)?;
    Ok(found.pop().map(|(_, known)| known))
}

/// Some of the files whose first contents are still to be taken, smallest first.
pub fn unread(db: &Connection) -> Result<Vec<(RelPath, Known)>> {
    let sql = format!("{SELECT} WHERE unread ORDER BY size LIMIT 1000");
    select(db, &sql, [], from_row)
}

pub fn count_unread(db: &Connection) -> Result<u64> {
    let count = super::database::value(db, "SELECT count(*) FROM files WHERE unread", [])?;
    Ok(count.unwrap_or(0))
}

/// Has each file whose content is not kept read again.
pub fn want_missing_contents(db: &Connection) -> Result<()> {
    let sql = "UPDATE files SET unread = 1 WHERE hidden_id ISNULL AND NOT EXISTS (
        SELECT 1 FROM contents WHERE sha256 = files.sha256 AND (stream NOT NULL OR missing = 'secret')
    ) AND ifnull(size, 0) <= ?";
    let largest = super::database::Settings::read(db)?.limits.file_bytes;
    run(db, sql, [largest]).map(drop)
}

pub fn put(db: &Connection, path: &RelPath, known: &Known) -> Result<()> {
    let values = params![
        path,
        known.digest,
        known.mode,
        known.size,
        known.ino as i64,
        known.mtime_ns,
        known.ctime_ns,
        known.is_unread,
        known.hidden_id,
    ];
    run(
        db,
        "REPLACE INTO files VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
        values,
    )
    .map(drop)
}

pub fn remove(db: &Connection, path: &RelPath) -> Result<()> {
    run(db, "DELETE FROM files WHERE path = ?", [path]).map(drop)
}
