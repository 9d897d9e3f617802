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
    // `nullif` has each link resolved once, where a comparison in `WHERE` would do it twice.
    let sql = "SELECT DISTINCT CAST(nullif(resolved, path) AS BLOB)
               FROM entry_links_resolved CROSS JOIN entries ON id = entry WHERE candidate != ''";
    let paths: Vec<(Option<Vec<u8>>,)> = select(db, sql, [])?;
    paths
        .into_iter()
        .filter_map(|(path,)| path)
        .map(RelPath::new)
        .collect()
}
