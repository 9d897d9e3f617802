//! Which source does a command ask, and who answers: its running mount, or this process?

use std::io::{self, IsTerminal, Seek, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};
use std::time::Duration;

use crossbeam_channel::RecvTimeoutError;
use tempfile::SpooledTempFile;

use super::{Exit, progress, say};
use crate::engine::{Engine, Mode};
use crate::query::{self, Format, Outcome, Question, Request, Style};
use crate::source::Source;
use crate::{Cancel, Context, Error, RelPath, Result, daemon, mounts, workspace};

/// An answer beyond this size waits in an unlinked file.
const IN_MEMORY: usize = 16 << 20;

/// How often the progress bar is drawn, and how long a command runs before it first is.
const PROGRESS_EVERY: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
pub struct SourceArg {
    /// A directory or .work file [default: the workspace or mount around the current directory]
    #[arg(short = 'C', value_name = "SOURCE")]
    source: Option<PathBuf>,
}

/// A source, and where the user sees it.
pub struct Target {
    /// Canonical.
    pub source: PathBuf,
    /// The source itself, or a mount of it.
    pub root: PathBuf,
}

impl SourceArg {
    pub fn resolve(&self) -> Result<Target> {
        let Some(source) = &self.source else {
            let cwd = std::env::current_dir().context("cannot find the current directory")?;
            if let Some(target) = Target::around(&cwd) {
                return Ok(target);
            }
            if workspace::locate(&cwd) != cwd {
                return Target::at(&workspace::locate(&cwd));
            }
            let message = "no workspace around this directory or in it; name one with -C, or use -C . to take this directory as it is";
            return Err(Error::new(libc::ENOENT, message));
        };
        if source
            .to_str()
            .is_some_and(|text| text.parse::<u32>().is_ok())
            && !source.exists()
        {
            return Err(Error::invalid(
                "-C names the source; there are no lines of context",
            ));
        }
        let target = Target::at(source)?;
        if let Some(whole) = target.whole() {
            say(format_args!(
                "{} is taken by itself, without the categories and links of {}; path: narrows a search there",
                source.display(),
                whole.root.display()
            ));
        }
        Ok(target)
    }

    /// The whole workspace, and the part of it that is asked about: `path`, or else the source.
    pub fn resolve_whole(&self, path: Option<&Path>) -> Result<(Target, RelPath)> {
        let around_path = || Target::around(&resolved(&std::path::absolute(path?).ok()?));
        let named = match &self.source {
            Some(source) => Target::at(source)?,
            None => self.resolve().or_else(|error| around_path().ok_or(error))?,
        };
        let part = path.map_or(Ok(RelPath::root()), |path| named.inside(path))?;
        match named.whole() {
            Some(whole) => whole
                .inside(&named.root.join(part.as_path()))
                .map(|part| (whole, part)),
            None => Ok((named, part)),
        }
    }
}

impl Target {
    /// The source that `path` stands for.
    pub fn at(path: &Path) -> Result<Self> {
        let located = workspace::locate(path);
        if located != path {
            say(format_args!("using {}", located.display()));
        }
        let root = located
            .canonicalize()
            .with_context(|| format!("cannot open {}", path.display()))?;
        let mount = mounts::around(&root).filter(|mount| mount.root == root);
        Ok(Self {
            source: mount.map_or_else(|| root.clone(), |mount| mount.source),
            root,
        })
    }

    /// The mount or workspace that holds `path`, which must be canonical.
    fn around(path: &Path) -> Option<Self> {
        match mounts::around(path) {
            Some(mount) => Some(Self {
                source: mount.source,
                root: mount.root,
            }),
            None => workspace::enclosing(path).map(|root| Self {
                source: root.clone(),
                root,
            }),
        }
    }

    /// The mount or workspace of which this is only a subdirectory.
    fn whole(&self) -> Option<Self> {
        Self::around(&self.root).filter(|whole| whole.root != self.root && self.root.is_dir())
    }

    /// Takes `path` from the current directory if that leads into the source, and else from its root.
    pub fn inside(&self, path: &Path) -> Result<RelPath> {
        let from_here = resolved(&std::path::absolute(path)?);
        let from_root = resolved(&self.root.join(path));
        let only_at_root = !from_here.exists() && from_root.exists();
        let inside = [&from_here, &from_root]
            .into_iter()
            .skip(only_at_root.into())
            .flat_map(|path| {
                [
                    path.strip_prefix(&self.root),
                    path.strip_prefix(&self.source),
                ]
            })
            .find_map(Result::ok);
        let outside = || {
            format!(
                "{} is outside {}; name its source with -C",
                path.display(),
                self.root.display()
            )
        };
        RelPath::new(
            inside
                .ok_or_else(|| Error::invalid(outside()))?
                .as_os_str()
                .as_bytes(),
        )
    }

    /// Prints the answer to `question`, and any notes on it.
    pub fn print(&self, question: Question, format: Format) -> Result<Exit> {
        // Only what was written for a terminal can hold colours to be stripped.
        let outcome = match format {
            Format::Terminal => self.ask(question, format, &mut anstream::stdout().lock())?,
            _ => self.ask(question, format, &mut io::stdout().lock())?,
        };
        outcome.notes.iter().for_each(say);
        Ok(Exit::success_if(outcome.found))
    }

    /// Writes the answer to `question` to `out`.
    pub fn ask(&self, question: Question, format: Format, out: &mut dyn Write) -> Result<Outcome> {
        let cwd = std::env::current_dir().unwrap_or_else(|_| "/".into());
        let style = Style {
            format,
            root: self.root.clone().into(),
            cwd: Some(cwd.into()),
        };
        let request = Request { question, style };
        let from_mount = match request.question {
            // Any other answer is printed as it comes, and would tear the bar.
            Question::Index { .. } => with_progress(
                || self.mount_progress(),
                || daemon::ask(&self.source, &request, out),
            ),
            _ => daemon::ask(&self.source, &request, out),
        };
        let outcome = match from_mount? {
            Some(outcome) => outcome,
            None => self.answer_here(&request, out)?,
        };
        out.flush()?;
        Ok(outcome)
    }

    fn mount_progress(&self) -> Option<(u64, u64)> {
        let mount = mounts::ours()
            .ok()?
            .into_iter()
            .find(|mount| mount.source == self.source)?;
        let index = daemon::report(&mount).ok()?.index;
        Some((index.files, index.files + index.pending))
    }

    fn answer_here(&self, request: &Request, out: &mut dyn Write) -> Result<Outcome> {
        let engine = Engine::start(Source::open(&self.source)?, Mode::Once);
        // Other commands wait for the index, so it is closed before a pager can hold us up.
        let mut answer = SpooledTempFile::new(IN_MEMORY);
        let outcome = with_progress(
            || engine.progress(),
            || query::run(&engine, request, &mut answer, &Cancel::default()),
        )?;
        engine.close();
        answer.rewind()?;
        io::copy(&mut answer, out)?;
        Ok(outcome)
    }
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

/// The format for lines: grouped on a terminal, and for programs otherwise.
pub fn text_format() -> Format {
    if io::stdout().is_terminal() {
        Format::Terminal
    } else {
        Format::Text
    }
}

/// Shows how many files are read of how many, for as long as `work` takes.
fn with_progress<T>(
    progress: impl Fn() -> Option<(u64, u64)> + Send,
    work: impl FnOnce() -> T,
) -> T {
    if !io::stderr().is_terminal() {
        return work();
    }
    let (working, done) = crossbeam_channel::bounded::<()>(0);
    std::thread::scope(|scope| {
        scope.spawn(move || {
            let mut bar = None;
            while done.recv_timeout(PROGRESS_EVERY) == Err(RecvTimeoutError::Timeout) {
                if let Some((read, total)) = progress() {
                    let bar = bar.get_or_insert_with(|| progress::files("indexing"));
                    bar.set_length(total);
                    bar.set_position(read);
                }
            }
        });
        let _working = working;
        work()
    })
}
