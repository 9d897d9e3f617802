//! Questions about links that the `links` view would answer only by resolving every one of them.

use rusqlite::{Connection, params};
use rustc_hash::FxHashSet;

use super::select;
use crate::{RelPath, Result, extract};

/// The file and line of each link that leads to `target`, in path order.
pub fn backlinks(db: &Connection, target: &RelPath) -> Result<Vec<(RelPath, u32)>> {
    let sql =
        "SELECT DISTINCT path, line FROM entry_links_resolved CROSS JOIN entries ON id = entry
               WHERE (candidate = ?1 OR alternative = ?1 OR name = ?2) AND resolved = ?1
               ORDER BY path, line";
    select(db, sql, params![target, extract::link_name(target.name())])
}

/// The file, line and target of each broken link.
pub(super) fn broken(db: &Connection) -> Result<Vec<(RelPath, u64, String)>> {
    let sql = "SELECT path, line, target FROM entry_links_judged CROSS JOIN entries ON id = entry
               WHERE broken ORDER BY path, ordinal";
    select(db, sql, [])
}

/// Every path that another file links to.
pub(super) fn destinations(db: &Connection) -> Result<FxHashSet<RelPath>> {
    let sql = "SELECT DISTINCT resolved FROM entry_links_resolved CROSS JOIN entries ON id = entry
               WHERE candidate != '' AND resolved != path";
    Ok(select(db, sql, [])?
        .into_iter()
        .map(|(path,)| path)
        .collect())
}
