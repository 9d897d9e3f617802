//! A mount as the user asks for it.

use std::fmt;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::source::Sessions;

#[derive(Clone, Debug, Default)]
pub struct MountRequest {
    pub source: PathBuf,
    pub point: Option<PathBuf>,
    pub options: Options,
    /// Takes the sources as they are, and not their `agent-workspace/`.
    pub project: bool,
    /// Other sources that questions cover.
    pub with: Vec<PathBuf>,
    pub sessions: Option<Sessions>,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Options {
    pub read_only: bool,
    pub allow_other: bool,
    pub strict: bool,
    pub no_exec: bool,
    /// Only the journal is kept, and no contents.
    #[serde(default)]
    pub no_history: bool,
    /// It goes with its last lease, and its mount point with it.
    pub temporary: bool,
}

/// What a mount shows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Mode {
    /// Only `indexes/`, inside the directory itself.
    InPlace,
    /// A directory's files with `indexes/`.
    Full,
    /// An archive's files with `indexes/`.
    Archive,
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
