//! `sql`, `log`, `view` and `about`.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use super::Exit;
use super::ask::{print, text_format};
use super::target::{SessionsArg, SourceArg};
use crate::Result;
use crate::history::When;
use crate::query::Question;
use crate::query::history::{HistoryQuestion, LogQuestion};
use crate::query::reports::Report;
use crate::render::Format;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Run read-only SQL on the catalog: a table on a terminal, else CSV
    #[command(after_help = "Tables:
  files(path, category, path_type, source_of_truth, parser_kind, title, summary, size, mtime_ns, sha256)
  sections(path, line, depth, title)
  tasks(path, line, done, text)
  tags(path, tag)
  links(path, line, target, resolved, kind, broken)
  metadata(path, key, value, number)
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
  workfs log -p --since 2h --actor planner
  workfs log --sessions                      names the tool call behind a change")]
    Log {
        /// A file or directory, which need not exist any more [default: everything]
        path: Option<PathBuf>,
        #[command(flatten)]
        source: SourceArg,
        #[command(flatten)]
        sessions: SessionsArg,
        /// Show each change's patch
        #[arg(short, long)]
        patch: bool,
        /// Only changes after an age (2h), a local time, a mark, or from @ID on
        #[arg(long, value_name = "WHEN")]
        since: Option<When>,
        /// Only this WORKFS_ACTOR's changes
        #[arg(long, value_name = "NAME")]
        actor: Option<String>,
        /// Show at most N changes
        #[arg(short = 'n', value_name = "N")]
        limit: Option<NonZeroUsize>,
        /// Print one JSON object per change
        #[arg(long)]
        json: bool,
    },
    /// Print one of the lists in indexes/views/, with no mount
    #[command(after_help = "Examples:
  workfs view tasks
  workfs view secrets -C team.work
  workfs view tags/ops")]
    View {
        /// files, recent, tasks, skills, changes, broken-links, orphans, skipped, secrets,
        /// conversations, conversations/ID[/brief|/LINE], plans/STATUS, categories/NAME or tags/TAG
        name: String,
        #[command(flatten)]
        source: SourceArg,
        #[command(flatten)]
        sessions: SessionsArg,
    },
    /// Show a file's outline, tags, tasks, links, backlinks and changes
    #[command(after_help = "Examples:\n  workfs about memory/project/decisions.md")]
    About {
        /// The file
        path: PathBuf,
        #[command(flatten)]
        source: SourceArg,
        #[command(flatten)]
        sessions: SessionsArg,
        /// Print one JSON object
        #[arg(long)]
        json: bool,
    },
}

impl Command {
    pub(super) fn run(self) -> Result<Exit> {
        let format = |json| if json { Format::Json } else { text_format() };
        let (targets, report, format) = match self {
            Self::Sql {
                statement,
                source,
                json,
            } => (
                vec![source.resolve()?],
                Report::Sql(statement),
                format(json),
            ),
            Self::Log {
                path,
                source,
                sessions,
                patch,
                since,
                actor,
                limit,
                json,
            } => {
                let (target, path) = source.resolve_whole(path.as_deref())?;
                let log = HistoryQuestion::Log(LogQuestion {
                    path,
                    since,
                    actor,
                    limit: limit.map(NonZeroUsize::get),
                    patches: patch,
                    tool_calls: sessions.chosen().is_some(),
                });
                let targets = sessions.added_to(target)?;
                return print(&targets, Question::History(log), format(json));
            }
            Self::View {
                name,
                source,
                sessions,
            } => (
                sessions.added_to(source.resolve()?)?,
                Report::NamedView(name),
                Format::Text,
            ),
            Self::About {
                path,
                source,
                sessions,
                json,
            } => {
                let (target, path) = source.resolve_whole(Some(&path))?;
                (
                    sessions.added_to(target)?,
                    Report::About(path),
                    format(json),
                )
            }
        };
        print(&targets, Question::Report(report), format)
    }
}
