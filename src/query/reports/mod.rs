//! Everything that is answered from the catalog and the journal rather than by searching.

mod about;
mod changes;
pub(crate) mod conversations;
mod export;
mod secrets;
mod sql;
pub(super) mod tool_calls;
mod transcript;
mod views;

use serde::{Deserialize, Serialize};

pub use about::{About, Backlink, Field, Heading, Link, Task};
pub use sql::{Cell, Table, serve_statement_if_asked};
pub use tool_calls::{Inferred, ToolCall};
pub use transcript::{Extent, Transcript};
pub use views::View;

use super::{Context, Notes, Payload};
pub use crate::history::Change;
pub(crate) use crate::history::timestamp;
use crate::{Error, ErrorKind, RelPath, Result};

/// A question that is not a search.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Report {
    /// One read-only statement on the catalog.
    Sql(String),
    /// A list in `views/`.
    View(View),
    /// The same, by its path there, with or without `.txt`.
    NamedView(String),
    /// All that is known of one file.
    About(RelPath),
    /// A session log, as a transcript.
    Conversation {
        /// The place of its source among those of the question.
        source: usize,
        /// The log.
        path: RelPath,
        /// How much of it.
        extent: Extent,
    },
    /// The documented tables as one SQLite file.
    Catalog,
}

/// An empty report is still an answer.
pub(super) fn run<'a>(
    report: &Report,
    sources: &'a [Context<'a>],
    notes: &mut Notes,
) -> Result<Payload<'a>> {
    let context = &sources[0];
    Ok(match report {
        Report::Sql(statement) => Payload::Table(sql::run(statement, context, notes)?),
        Report::View(view) => Payload::Lines(view.lines(sources, notes)?),
        Report::NamedView(name) if let Some(path) = name.strip_prefix("conversations/") => {
            let file = format!("{}.md", path.trim_end_matches(".md"));
            let report = conversations::report_at(file.as_bytes(), sources)?.ok_or_else(|| {
                let message =
                    format!("there is no '{name}'; `workfs view conversations` lists them");
                Error::new(ErrorKind::NotFound, message)
            })?;
            return run(&report, sources, notes);
        }
        Report::NamedView(name) => {
            let view = View::named(name.trim_end_matches(".txt"), context)?.ok_or_else(|| {
                let message = format!("there is no view '{name}'; `workfs view --help` lists them");
                Error::new(ErrorKind::NotFound, message)
            })?;
            Payload::Lines(view.lines(sources, notes)?)
        }
        Report::About(path) => Payload::About(Box::new(About::gather(path, sources)?)),
        Report::Conversation {
            source,
            path,
            extent,
        } => {
            let context = sources.get(*source).ok_or_else(Error::not_found)?;
            Payload::Transcript(Transcript::read(path, *extent, context)?)
        }
        Report::Catalog => Payload::File(export::copy_catalog(context)?),
    })
}

/// `stem` and `suffix` as a file's name, if they can be one.
pub(crate) fn file_name(stem: &str, suffix: &str) -> Option<String> {
    let name = stem.replace('/', "%2F") + suffix;
    let is_usable = name.len() <= libc::NAME_MAX as usize && !name.contains(char::is_control);
    is_usable.then_some(name)
}
