//! What can be asked. The command line and `indexes/` both make these.

use serde::{Deserialize, Serialize};

use super::history::HistoryQuestion;
use super::reports::Report;
use crate::RelPath;
use crate::history::Thoroughness;

/// What can be asked of an index.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Question {
    /// The passages that answer a question in plain language.
    Ask(Ask),
    /// Ranked files.
    Search(Search),
    /// Every line that matches a regular expression.
    Grep(Grep),
    /// SQL, a view or the like.
    Report(Report),
    /// Something about the past.
    History(HistoryQuestion),
    /// Erases from the cache all that no present file holds, and answers with the engine's status.
    Purge,
    /// Brings the index and the vectors up to date, and answers with the engine's status.
    Index {
        /// Throws the index away first.
        rebuild: bool,
    },
}

/// A question in plain language.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Ask {
    /// Its text, with any filters.
    pub question: String,
    /// In tokens, as if the question ended with `budget:N`.
    pub budget: Option<usize>,
}

impl Question {
    /// Whether answering changes nothing but what any question may change in the cache.
    pub fn is_read_only(&self) -> bool {
        let keeps_contents = matches!(
            self,
            Self::History(HistoryQuestion::Summary(Thoroughness::Keep))
        );
        !keeps_contents && !self.rebuilds()
    }

    /// Whether the index is thrown away first.
    pub fn rebuilds(&self) -> bool {
        matches!(self, Self::Index { rebuild: true } | Self::Purge)
    }
}

/// A ranked search.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Search {
    /// The text of the query.
    pub query: String,
    /// As if the query held `match:any`.
    pub any: bool,
    /// As if the query ended with `limit:N`.
    pub limit: Option<usize>,
}

/// An exact search.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Grep {
    /// A regular expression in ripgrep's syntax.
    pub pattern: String,
    /// Matches in any case.
    pub ignore_case: bool,
    /// Takes the pattern as plain text.
    pub fixed: bool,
    /// Matches whole words only.
    pub word: bool,
    /// Only at and below these, if there are any.
    pub paths: Vec<RelPath>,
}
