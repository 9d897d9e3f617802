//! Erases kept contents for good.

use rusqlite::Connection;
use rustc_hash::FxHashSet;

use super::contents::{self, Missing};
use super::database::{select, write};
use super::trim::is_not_present;
use super::versions::versions;
use super::{Journal, Moment};
use crate::{Digest, Error, ErrorKind, RelPath, Result};

/// What `forget` did.
#[derive(Debug, Default)]
pub struct Forgotten {
    /// How many contents it erased.
    pub erased: u64,
    /// The files that hold one of the contents now, which is therefore still kept.
    pub still_held_by: Vec<RelPath>,
}

impl Journal {
    /// Erases all versions of the files that have been at or below `tops`, but for what a file
    /// holds now.
    pub fn forget(&self, tops: &[RelPath]) -> Result<Forgotten> {
        let mut paths = Vec::new();
        for top in tops {
            let found = self.paths(top)?;
            if found.is_empty() {
                return Err(no_history_of(top));
            }
            paths.extend(found);
        }
        self.erase(|db| {
            let mut digests = FxHashSet::default();
            for path in &paths {
                let own = versions(db, path)?.into_iter().map(|it| it.version);
                // A file that was moved over another brought its earlier versions too.
                let moved = super::journal::lineage(db, path, i64::MAX)?.into_iter();
                let moved = moved.filter_map(|change| change.before);
                digests.extend(own.chain(moved).filter_map(|version| version.digest));
            }
            let sql = "SELECT path, sha256 FROM files JOIN contents USING (sha256)
                       WHERE hidden_id ISNULL AND stream NOT NULL AND contents.size > 0";
            let mut present = select(db, sql, [], |row| <(RelPath, Digest)>::try_from(row))?;
            present.retain(|(_, digest)| digests.contains(digest));
            present
                .iter()
                .for_each(|(_, digest)| _ = digests.remove(digest));
            Ok(Forgotten {
                erased: contents::remove(db, digests, Missing::Forgotten)?,
                still_held_by: present.into_iter().map(|(path, _)| path).collect(),
            })
        })
    }

    /// Erases the versions that no file has held since `moment`.
    pub fn forget_before(&self, moment: Moment) -> Result<Forgotten> {
        self.erase(|db| {
            let sql = format!(
                "SELECT before FROM history WHERE before NOT NULL AND {}
                 GROUP BY before HAVING max(id) <= ?",
                is_not_present("before")
            );
            let digests = select(db, &sql, [moment.last_id], |row| row.get(0))?;
            Ok(Forgotten {
                erased: contents::remove(db, digests, Missing::Forgotten)?,
                still_held_by: Vec::new(),
            })
        })
    }

    fn erase(&self, work: impl FnOnce(&Connection) -> Result<Forgotten>) -> Result<Forgotten> {
        self.change(|db| {
            let forgotten = write(db, work)?;
            // SQLite zeroes what is deleted, but not the copies that it left as it moved rows.
            db.execute_batch("VACUUM")?;
            Ok(forgotten)
        })
    }
}

pub(super) fn no_history_of(path: &RelPath) -> Error {
    Error::new(
        ErrorKind::NotFound,
        format!("{path}: no such file in the history"),
    )
}
