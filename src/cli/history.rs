//! `log`, `restore`, `mark`, `forget` and `history`.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytesize::ByteSize;

use super::ask::{print, text_format};
use super::target::{SourceArg, Target};
use super::{Exit, count, say};
use crate::engine::{Engine, Mode};
use crate::escape::Escaped;
use crate::history::{
    Journal, Limits, Missing, Restorer, Step, Thoroughness, Undo, When, parse_age,
};
use crate::query::Question;
use crate::query::history::HistoryQuestion;
use crate::render::Format;
use crate::source::Source;
use crate::tree::DirTree;
use crate::{Cancel, Context, Error, RelPath, Result, dirs, index};

/// How many files a note names before it only counts them.
const NAMED_FILES: usize = 10;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Put files back as they were
    #[command(
        after_help = "WHEN is an age (2h), a local time (2026-01-01T15:00), a mark's name, or @ID for just \
before that change. The exit status is 1 if a file had to be left as it is.

Examples:
  workfs restore memory/project/decisions.md     its previous version
  workfs restore --at before-refactor            the whole workspace
  workfs restore --at 2h --actor planner --dry-run"
    )]
    Restore(Restore),
    /// Name this moment, once every file's content is kept
    #[command(after_help = "Examples:\n  workfs mark before-refactor")]
    Mark {
        /// A name that is in use moves to this moment
        name: String,
        #[command(flatten)]
        source: SourceArg,
    },
    /// Erase kept contents for good, from the cache too
    #[command(
        after_help = "What a file holds now stays, and so do the rows of the journal.

Examples:
  workfs forget memory/leaked-token.md
  workfs forget --before 30d"
    )]
    Forget {
        /// Files and directories, which need not exist any more
        #[arg(value_name = "PATH", required_unless_present = "before")]
        paths: Vec<PathBuf>,
        /// Erase all versions that had been replaced by WHEN
        #[arg(long, value_name = "WHEN", conflicts_with = "paths")]
        before: Option<When>,
        #[command(flatten)]
        source: SourceArg,
    },
    /// Show the history's size, limits and marks, or change the limits
    #[command(
        after_help = "Examples:\n  workfs history\n  workfs history --max-size 5GiB --max-age 365d"
    )]
    History {
        #[command(flatten)]
        source: SourceArg,
        #[command(flatten)]
        limits: NewLimits,
        /// Print one JSON object
        #[arg(long)]
        json: bool,
    },
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("what").required(true).multiple(true))]
pub struct Restore {
    /// Files and directories, which need not exist any more [default: everything]
    #[arg(value_name = "PATH", group = "what")]
    paths: Vec<PathBuf>,
    /// The moment to go back to [default: each PATH's previous version]
    #[arg(long, value_name = "WHEN", group = "what")]
    at: Option<When>,
    /// Undo only this WORKFS_ACTOR's changes, to files that nobody else has changed since
    #[arg(long, value_name = "NAME", group = "what")]
    actor: Option<String>,
    /// Show what would be done, and do nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    source: SourceArg,
}

#[derive(clap::Args)]
pub struct NewLimits {
    /// Keep no content of a larger file [default: 64MiB]
    #[arg(long, value_name = "SIZE")]
    max_file: Option<ByteSize>,
    /// Keep at most this much, compressed [default: 1GiB]
    #[arg(long, value_name = "SIZE")]
    max_size: Option<ByteSize>,
    /// Drop a version this long after it was replaced [default: 90d]
    #[arg(long, value_name = "AGE", value_parser = age)]
    max_age: Option<u64>,
}

fn age(text: &str) -> Result<u64> {
    parse_age(text).ok_or_else(|| Error::invalid("give an age such as 12h, 30d or 52w"))
}

impl Command {
    pub(super) fn run(self) -> Result<Exit> {
        let format = |json| if json { Format::Json } else { text_format() };
        match self {
            Self::Restore(restore) => restore.run(),
            Self::Mark { name, source } => mark(&name, &source.resolve_whole(None)?.0),
            Self::Forget {
                paths,
                before,
                source,
            } => {
                let (target, paths) = resolve(&source, &paths)?;
                forget(&target, &paths, before.as_ref())
            }
            Self::History {
                source,
                limits,
                json,
            } => {
                let (target, _) = source.resolve_whole(None)?;
                limits.apply(&target)?;
                let summary = HistoryQuestion::Summary(Thoroughness::Contents);
                print(&[target], Question::History(summary), format(json))
            }
        }
    }
}

/// The whole workspace, and `paths` in it.
fn resolve(source: &SourceArg, paths: &[PathBuf]) -> Result<(Target, Vec<RelPath>)> {
    let (target, part) = source.resolve_whole(paths.first().map(PathBuf::as_path))?;
    let mut inside = Vec::from_iter((paths.is_empty() && !part.is_root()).then_some(part));
    for path in paths {
        let (other, part) = source.resolve_whole(Some(path))?;
        if other.source != target.source {
            let message = format!("{} is outside {}", path.display(), target.root.display());
            return Err(Error::invalid(message));
        }
        inside.push(symlink_in(&target, path).unwrap_or(part));
    }
    Ok((target, inside))
}

/// The place of `path` itself, if it is a symlink in `target`. To follow it would change another file.
fn symlink_in(target: &Target, path: &Path) -> Option<RelPath> {
    let readings = [std::path::absolute(path).ok()?, target.root.join(path)];
    let link = readings.iter().find(|it| it.symlink_metadata().is_ok())?;
    let dir = target.inside(link.parent().filter(|_| link.is_symlink())?);
    Some(dir.ok()?.join(link.file_name()?.as_encoded_bytes()))
}

impl Target {
    /// Has the source's mount, or else this process, record what has changed.
    fn record(&self, thoroughness: Thoroughness) -> Result<()> {
        let question = Question::History(HistoryQuestion::Summary(thoroughness));
        self.ask(question, Format::Json, &mut io::sink()).map(drop)
    }

    /// The journal, up to date and open to be changed.
    fn journal(&self, thoroughness: Thoroughness) -> Result<Arc<Journal>> {
        self.record(thoroughness)?;
        Journal::of(&*Source::open(&self.source)?)
    }

    /// The journal, or in a sandbox a copy of it.
    fn journal_to_read(&self) -> Result<Arc<Journal>> {
        match self.journal(Thoroughness::Rescan) {
            Err(error) if dirs::is_read_only(&error) => {
                let engine = Engine::start(Source::open(&self.source)?, Mode::Once);
                let copy = engine.journal(Thoroughness::Contents, &Cancel::default())?;
                copy.ok_or(error)
            }
            opened => opened,
        }
    }
}

impl Restore {
    fn run(self) -> Result<Exit> {
        let (target, paths) = resolve(&self.source, &self.paths)?;
        let journal = match self.dry_run {
            true => target.journal_to_read()?,
            false => target.journal(Thoroughness::Rescan)?,
        };
        let before = journal.present()?;
        let undo = Undo {
            paths: &paths,
            at: self.at.as_ref(),
            actor: self.actor.as_deref(),
        };
        let steps = journal.plan(&*Source::open(&target.source)?, &undo)?;
        if steps.is_empty() {
            say("nothing to restore");
            return Ok(Exit::Success);
        }

        // Writing through a mount keeps its caches right, and tells it who wrote.
        let tree = DirTree::open(&target.root).with_context(|| target.root.display())?;
        let restorer = (!self.dry_run).then(|| Restorer::new(&journal, &tree));
        let restorer = restorer.transpose()?;
        let (mut done, mut printed) = (0, Ok(()));
        for step in &steps {
            let result = match &restorer {
                Some(restorer) => restorer.apply(step),
                None => step.check(),
            };
            let path = shown(&target, &step.difference.path);
            match result {
                // A closed pipe must not stop the work half done.
                Ok(()) => {
                    done += 1;
                    let line = writeln!(io::stdout(), "{} {path}", verb(step, self.dry_run));
                    printed = printed.and(line);
                }
                Err(error) => say(format_args!("cannot restore {path}: {error}")),
            }
        }
        if !self.dry_run && done > 0 {
            target.record(Thoroughness::Changes)?;
            // The same files of the same source, so that the undo leaves the work of others alone.
            let words = self
                .paths
                .iter()
                .map(PathBuf::as_path)
                .chain(self.source.words());
            let words: String = words.map(|word| shell_word(word) + " ").collect();
            let first = before.last_id + 1;
            say(format_args!(
                "to undo this: workfs restore {words}--at @{first}"
            ));
        }
        Exit::verdict(done == steps.len(), printed)
    }
}

fn verb(step: &Step, is_dry_run: bool) -> &'static str {
    match (step.difference.then, is_dry_run) {
        (Some(_), false) => "restored",
        (None, false) => "removed",
        (Some(_), true) => "would restore",
        (None, true) => "would remove",
    }
}

/// `word` as a shell reads it back.
fn shell_word(word: &Path) -> String {
    let bytes = word.as_os_str().as_encoded_bytes();
    let is_plain = |c: char| c.is_alphanumeric() || "-_./".contains(c);
    match word.to_str() {
        Some(text) if text.chars().all(is_plain) => text.into(),
        Some(text) if !text.contains(|c: char| c.is_control() || c == '\'') => format!("'{text}'"),
        _ => format!("$'{}'", bytes.escape_ascii()),
    }
}

/// `path` from the current directory, on one line.
fn shown(target: &Target, path: &RelPath) -> String {
    let absolute = target.root.join(path.as_path());
    let cwd = std::env::current_dir().ok();
    let relative = cwd.and_then(|cwd| pathdiff::diff_paths(&absolute, cwd));
    Escaped(relative.unwrap_or(absolute).as_os_str().as_encoded_bytes()).to_string()
}

/// Says one line for each of the first few `files`, and counts the rest.
fn say_some<T>(files: &[T], line: impl Fn(&T) -> String) {
    files.iter().take(NAMED_FILES).map(line).for_each(say);
    if let more @ 1.. = files.len().saturating_sub(NAMED_FILES) {
        say(format_args!("and {more} more"));
    }
}

fn mark(name: &str, target: &Target) -> Result<Exit> {
    if !matches!(name.parse(), Ok(When::Mark(_))) {
        return Err(Error::invalid(format!(
            "'{name}' cannot name a mark: it must be a file's name, and no age, time or @ID"
        )));
    }
    let journal = target.journal(Thoroughness::Keep)?;
    if let Some(time) = journal.mark(name)? {
        say(format_args!("moved the mark '{name}' here from {time}"));
    }
    let not_kept = journal.not_kept()?;
    say_some(&not_kept, |(path, why)| {
        format!("{} is {why}", shown(target, path))
    });
    // The other reasons are stated limits. This one a script must not overlook.
    let is_full = not_kept.iter().any(|(_, why)| *why == Missing::DiskFull);
    Ok(Exit::success_if(!is_full))
}

fn forget(target: &Target, paths: &[RelPath], before: Option<&When>) -> Result<Exit> {
    let journal = target.journal(Thoroughness::Rescan)?;
    let forgotten = match before {
        Some(when) => journal.forget_before(journal.nearest_moment(when)?.0),
        None => journal.forget(paths),
    };
    // The cache is cleared in any case. It also has files that the history has not, as in `scratch/`.
    target.ask(Question::Purge, Format::Json, &mut io::sink())?;
    // The same text lies in the index of a directory around or in this one, or of its old place.
    let own = Source::open(&target.source)?.key();
    let cleaned = index::clean(|key, source| {
        let overlaps = source.starts_with(&target.source) || target.source.starts_with(source);
        key != own && (overlaps || !source.exists())
    })?;
    say_some(&cleaned.in_use, |source| {
        let source = source.display();
        format!("the index of {source} is in use; run: workfs index --rebuild -C {source}")
    });
    let forgotten = forgotten.context("only the cache was cleared")?;
    say_some(&forgotten.still_held_by, |path| {
        format!("what {} holds now is still kept", shown(target, path))
    });
    let erased = count(forgotten.erased, "version", "versions");
    writeln!(io::stdout(), "erased {erased}")?;
    Ok(Exit::Success)
}

impl NewLimits {
    fn apply(&self, target: &Target) -> Result<()> {
        if (self.max_file, self.max_size, self.max_age) == (None, None, None) {
            return Ok(());
        }
        let largest = ByteSize(Limits::LARGEST_FILE);
        if self.max_file > Some(largest) {
            return Err(Error::invalid(format!(
                "--max-file can be {largest} at most"
            )));
        }
        let journal = target.journal(Thoroughness::Changes)?;
        let old = journal.summary()?.limits;
        journal.set_limits(Limits {
            file_bytes: self.max_file.map_or(old.file_bytes, |size| size.0),
            total_bytes: self.max_size.map_or(old.total_bytes, |size| size.0),
            age_seconds: self.max_age.unwrap_or(old.age_seconds),
        })
    }
}
