//! `catalog.sqlite`: the documented tables, copied into a file that any SQLite client can open.

use std::fs::File;

use rusqlite::{Connection, params_from_iter};

use super::changes;
use crate::query::Context;
use crate::{Result, dirs};

/// What users are told of. The rest of the catalog may change in any release.
pub(super) const TABLES: [&str; 8] = [
    "files", "sections", "tasks", "tags", "links", "metadata", "skipped", "changes",
];

pub(super) fn copy_catalog(context: &Context<'_>) -> Result<File> {
    let mut catalog = context.snapshot.catalog_file().open()?;
    let journal = changes::journal(context)?;
    changes::attach(&catalog, journal.as_ref().map(|it| it.path()))?;
    // All tables are read from one moment.
    let catalog = catalog.transaction()?;

    let file = tempfile::NamedTempFile::new_in(dirs::cache()?)?;
    let copy = Connection::open(file.path())?;
    copy.execute_batch("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; BEGIN")?;
    for table in TABLES {
        copy_table(table, &catalog, &copy, context)?;
    }
    copy.execute_batch("CREATE UNIQUE INDEX files_by_path ON files (path); COMMIT")?;
    Ok(file.into_file())
}

fn copy_table(
    table: &str,
    from: &Connection,
    to: &Connection,
    context: &Context<'_>,
) -> Result<()> {
    let sql = "SELECT name || ' ' || type FROM pragma_table_info(?)";
    let mut columns = from.prepare(sql)?;
    let columns = columns.query_map([table], |row| row.get(0))?;
    let columns: Vec<String> = columns.collect::<Result<_, _>>()?;
    to.execute_batch(&format!("CREATE TABLE {table} ({})", columns.join(", ")))?;
    let places = vec!["?"; columns.len()].join(", ");
    let mut insert = to.prepare(&format!("INSERT INTO {table} VALUES ({places})"))?;
    let mut all = from.prepare(&format!("SELECT * FROM {table}"))?;
    let mut rows = all.query([])?;
    while let Some(row) = rows.next()? {
        context.cancel.check()?;
        insert.execute(params_from_iter(
            (0..columns.len()).map(|column| row.get_ref_unwrap(column)),
        ))?;
    }
    Ok(())
}
