//! Erases kept contents for good.

use rusqlite::Connection;
use rustc_hash::FxHashSet;

use super::contents::{self, Missing};
use super::database::{select, write};
use super::journal::{changes_where, lineage};
use super::trim::unused_since;
use super::{Journal, Moment, files};
use crate::{Digest, RelPath, Result};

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
            self.check_recorded(top)?;
            paths.extend(self.paths(top)?);
        }
        self.erase(|db| {
            // A file that changed while its first content was taken left one that no row names.
            let mut digests = FxHashSet::from_iter(unused_since(db, -1)?);
            for path in &paths {
                digests.extend(held_at(db, path)?);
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
            let digests = unused_since(db, moment.last_id)?;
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

/// All contents that have been at `path`, and the earlier ones of each file that was moved there.
fn held_at(db: &Connection, path: &RelPath) -> Result<impl Iterator<Item = Digest>> {
    let mut changes = changes_where(db, "path = ?1 OR old_path = ?1", [path])?;
    let mut earlier = Vec::new();
    for change in changes.iter().filter(|change| change.path == *path) {
        if let Some(old_path) = &change.old_path {
            earlier.extend(lineage(db, old_path, change.id)?);
        }
    }
    changes.extend(earlier);
    let past = changes.into_iter().flat_map(|it| [it.before, it.after]);
    let last = files::get(db, path)?.map(|known| known.version());
    Ok(past.chain([last]).filter_map(|version| version?.digest))
}
