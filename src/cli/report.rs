//! `sql` and `log`.

use std::num::NonZeroUsize;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use super::Exit;
use super::target::{SourceArg, Target, text_format};
use crate::query::reports::Report;
use crate::query::{Format, Question};
use crate::{Error, RelPath, Result};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Run read-only SQL on the catalog: a table on a terminal, else CSV
    #[command(after_help = "Tables:
  files(path, category, path_type, source_of_truth, parser_kind, title, summary, size, mtime_ns, sha256)
  sections(path, line, depth, title)
  tasks(path, line, done, text)
  tags(path, tag)
  links(path, line, target, resolved, kind, broken)
  metadata(path, key, value)
  skipped(path, kind, reason)
  changes(id, time, kind, path, old_path, before_sha256, after_sha256, origin, program, pid, uid, actor, time_ns)

Examples:
  workfs sql 'select category, count(*) from files group by 1'
  workfs sql --json 'select * from tasks where not done'")]
    Sql {
        /// One statement in SQLite's dialect
        statement: String,
        #[command(flatten)]
        source: SourceArg,
        /// Print one JSON object per row
        #[arg(long)]
        json: bool,
    },
    /// Show who changed what, newest first
    #[command(after_help = "Examples:
  workfs log -n 20
  workfs log memory/project/decisions.md     follows renames
  workfs log --json | jq -r 'select(.actor == \"planner\").path'")]
    Log {
        /// A file or directory, which need not exist any more [default: everything]
        path: Option<PathBuf>,
        #[command(flatten)]
        source: SourceArg,
        /// Show at most N changes
        #[arg(short = 'n', value_name = "N")]
        limit: Option<NonZeroUsize>,
        /// Print one JSON object per change
        #[arg(long)]
        json: bool,
    },
}

impl Command {
    pub(super) fn run(self) -> Result<Exit> {
        let (Self::Sql { source, json, .. } | Self::Log { source, json, .. }) = &self;
        let target = source.resolve()?;
        let format = if *json { Format::Json } else { text_format() };
        let report = match self {
            Self::Sql { statement, .. } => Report::Sql(statement),
            Self::Log { path, limit, .. } => Report::Log {
                path: path.map_or(Ok(RelPath::root()), |path| in_source(&path, &target))?,
                limit: limit.map(NonZeroUsize::get),
            },
        };
        target.print(Question::Report(report), format)
    }
}

/// Takes `path` from the current directory if that leads into the source, and else from its root.
fn in_source(path: &Path, target: &Target) -> Result<RelPath> {
    let from_here = resolved(&std::path::absolute(path)?);
    let from_root = resolved(&target.root.join(path));
    let only_at_root = !from_here.exists() && from_root.exists();
    let inside = [&from_here, &from_root]
        .into_iter()
        .skip(only_at_root.into())
        .flat_map(|path| {
            [
                path.strip_prefix(&target.root),
                path.strip_prefix(&target.source),
            ]
        })
        .find_map(Result::ok);
    let outside = || {
        format!(
            "{} is outside {}; name its source with -C",
            path.display(),
            target.root.display()
        )
    };
    RelPath::new(
        inside
            .ok_or_else(|| Error::invalid(outside()))?
            .as_os_str()
            .as_bytes(),
    )
}

/// Like `canonicalize`, for a path whose end may have been deleted.
fn resolved(absolute: &Path) -> PathBuf {
    let mut path = PathBuf::new();
    for step in absolute.components() {
        match step {
            Component::ParentDir => _ = path.pop(),
            _ => path.push(step),
        }
        path = path.canonicalize().unwrap_or(path);
    }
    path
}
