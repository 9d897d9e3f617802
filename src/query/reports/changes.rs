//! The journal in reports: `views/changes.txt`, `about/` and the `changes` table.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

use rusqlite::Connection;
use rusqlite::types::ValueRef;
use serde::{Serialize, Serializer};

use crate::history::{Change, Filter, Journal, Thoroughness};
use crate::query::{Context, Line, Notes};
use crate::{Context as _, Error, RelPath, Result};

const VIEW: &str = include_str!("../../../schema/changes-view.sql");

/// Stands in for the journal of an archive.
const NO_HISTORY: &str =
    "(SELECT 0 id, 0 time_ns, '' kind, '' path, '' old_path, x'' before, x'' after,
    '' origin, '' program, 0 pid, 0 uid, '' actor LIMIT 0)";

const CHANGES_IN_VIEW: usize = 1000;

pub(super) fn lossy<S: Serializer>(path: &RelPath, serializer: S) -> Result<S::Ok, S::Error> {
    String::from_utf8_lossy(path.as_bytes()).serialize(serializer)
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

/// The source's journal, which an archive has not.
pub(super) fn journal(context: &Context<'_>) -> Result<Option<Arc<Journal>>> {
    context
        .engine
        .journal(Thoroughness::Changes, context.cancel)
}

/// The newest `limit` changes at or below `path`, and whether there are more.
pub(super) fn newest(
    journal: &Journal,
    path: &RelPath,
    limit: usize,
) -> Result<(Vec<Change>, bool)> {
    let mut changes = journal.changes(&Filter {
        path: path.clone(),
        limit: Some(limit + 1),
        ..Filter::default()
    })?;
    let more = changes.len() > limit;
    changes.truncate(limit);
    Ok((changes, more))
}

pub(super) fn view(sources: &[Context<'_>], notes: &mut Notes) -> Result<Vec<Line>> {
    let context = &sources[0];
    let Some(journal) = journal(context)? else {
        notes
            .remarks
            .push("an archive has no change journal".into());
        return Ok(Vec::new());
    };
    let (changes, more) = newest(&journal, &RelPath::root(), CHANGES_IN_VIEW)?;
    if more {
        notes.remarks.push(format!(
            "the newest {CHANGES_IN_VIEW} changes; `workfs log` has all"
        ));
    }
    let inferred = super::tool_calls::behind(&changes, sources)?;
    let line = |change: &Change| {
        let call = inferred
            .get(&change.id)
            .map(|call| format!(" inferred: {call}"));
        context.line(
            &change.path,
            1_u32,
            change.describe() + &call.unwrap_or_default(),
        )
    };
    Ok(changes.iter().map(line).collect())
}
