//! A question with the form of its answer. The command line and `indexes/` both make these.

use std::ffi::OsString;

use serde::{Deserialize, Serialize};

use super::reports::Report;
use crate::RelPath;

/// Everything that is needed to answer, so that it can be sent to a running mount.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Request {
    /// What is asked.
    pub question: Question,
    /// How the answer is written.
    pub style: Style,
}

/// What can be asked of an index.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Question {
    /// Ranked files.
    Search(Search),
    /// Every line that matches a regular expression.
    Grep(Grep),
    /// SQL, a view or the like.
    Report(Report),
    /// Brings the index up to date, and answers with the engine's status as JSON.
    Index {
        /// Throws the index away first.
        rebuild: bool,
    },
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

/// How an answer is written.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Style {
    /// The shape of the output.
    pub format: Format,
    /// The absolute path at which the reader sees the source's root.
    pub root: OsString,
    /// The directory that shown paths are relative to. Without one they are absolute, and notes
    /// end a text answer as `#` lines, since a virtual file has no stderr.
    pub cwd: Option<OsString>,
}

/// The shape of an answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Format {
    /// For editors and pipes: `path:line:column:text`, or CSV.
    Text,
    /// One JSON object per line.
    Json,
    /// One path per line.
    Paths,
    /// For people: grouped, aligned and with ANSI colours, which the receiver may strip.
    Terminal,
}

/// What there is to say about an answer besides its text.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Outcome {
    /// Whether anything matched.
    pub found: bool,
    /// Remarks for stderr, such as that a list was cut.
    pub notes: Vec<String>,
}
