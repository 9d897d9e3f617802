//! Everything that is answered from the catalog and the journal rather than by searching.

mod about;
mod changes;
mod conversations;
mod export;
mod links;
mod names;
mod secrets;
mod sql;
mod table;
mod transcript;
mod views;

use serde::{Deserialize, Serialize};

pub use links::backlinks;
pub use names::{Resolved, list, resolve};
pub(super) use views::HAS_TAG;
pub use views::View;

use super::{Context, Outcome, Output};
use crate::{RelPath, Result};

/// A question that is not a search.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Report {
    /// One read-only statement on the catalog.
    Sql(String),
    /// The changes at or below a path, newest first.
    Log {
        /// The root stands for all.
        path: RelPath,
        /// At most this many.
        limit: Option<usize>,
    },
    /// A list in `views/`.
    View(View),
    /// The same, by its path there, with or without `.txt`.
    NamedView(String),
    /// All that is known of one file.
    About(RelPath),
    /// The session file at this path, as a transcript.
    Conversation(RelPath),
    /// The documented tables as one SQLite file.
    Catalog,
}

/// Writes `report`. An empty one is still an answer.
pub fn run(report: &Report, context: &Context<'_>, out: &mut Output<'_>) -> Result<Outcome> {
    match report {
        Report::Sql(statement) => sql::run(statement, context, out),
        Report::Log { path, limit } => changes::log(path, *limit, context, out),
        Report::View(view) => view.write(context, out),
        Report::NamedView(name) => names::view_named(name, context)?.write(context, out),
        Report::About(path) => about::write(path, context, out),
        Report::Conversation(path) => transcript::write(path, context, out),
        Report::Catalog => export::write(context, out),
    }?;
    Ok(Outcome {
        found: true,
        notes: Vec::new(),
    })
}

/// All the rows of one of our own queries, as tuples.
fn select<T>(db: &rusqlite::Connection, sql: &str, params: impl rusqlite::Params) -> Result<Vec<T>>
where
    T: for<'row> TryFrom<&'row rusqlite::Row<'row>, Error = rusqlite::Error>,
{
    let mut statement = db.prepare_cached(sql)?;
    let rows = statement.query_map(params, |row| T::try_from(row))?;
    Ok(rows.collect::<Result<_, _>>()?)
}

/// A time in UTC, to the second.
fn timestamp(nanoseconds: i64) -> String {
    let time = jiff::Timestamp::from_nanosecond(nanoseconds.into()).unwrap_or_default();
    format!("{time:.0}")
}
