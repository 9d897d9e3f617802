//! Which source does a command mean, and which path in it?

use std::path::{Path, PathBuf};

use super::say;
pub use crate::service::Target;
use crate::service::{Selection, resolved};
use crate::source::Sessions;
use crate::{Context, Error, ErrorKind, RelPath, Result, mounts, workspace};

/// One source.
#[derive(clap::Args)]
pub struct SourceArg {
    /// A directory or .work file [default: the workspace or mount around the current directory]
    #[arg(short = 'C', value_name = "SOURCE")]
    source: Option<PathBuf>,
    #[command(flatten)]
    project: ProjectArg,
}

/// Any number of sources, for one ranking.
#[derive(clap::Args)]
pub struct SourcesArg {
    /// A directory or .work file; repeat it for several [default: the workspace or mount around
    /// the current directory]
    #[arg(short = 'C', value_name = "SOURCE")]
    sources: Vec<PathBuf>,
    #[command(flatten)]
    project: ProjectArg,
    #[command(flatten)]
    sessions: SessionsArg,
}

#[derive(clap::Args, Clone, Copy)]
pub struct ProjectArg {
    /// Take a project root as it is, and not its agent-workspace/
    #[arg(long)]
    pub project: bool,
}

#[derive(clap::Args, Clone, Copy)]
pub struct SessionsArg {
    /// Add the logs that Claude Code, Codex, Gemini CLI and Pi keep for this project
    #[arg(long)]
    sessions: bool,
    /// Add their logs for all projects
    #[arg(long)]
    all_sessions: bool,
}

impl SessionsArg {
    pub fn chosen(self) -> Option<Sessions> {
        match (self.all_sessions, self.sessions) {
            (true, _) => Some(Sessions::All),
            (false, true) => Some(Sessions::OfProject),
            (false, false) => None,
        }
    }

    /// `target`, and then the session logs that are asked for.
    pub fn added_to(self, target: Target) -> Result<Vec<Target>> {
        Selection::new(vec![target], self.chosen()).targets()
    }
}

impl SourcesArg {
    pub fn selection(&self) -> Result<Selection> {
        let sessions = self.sessions.chosen();
        if !self.sources.is_empty() {
            let named = self.sources.iter().map(|path| self.project.named(path));
            return Ok(Selection::new(named.collect::<Result<_>>()?, sessions));
        }
        match self.project.here() {
            Ok(target) => Ok(Selection::new(vec![target], sessions)),
            // The current directory may be a whole home, so it is never indexed unasked.
            Err(error) if error.kind() == ErrorKind::NotFound && sessions.is_some() => {
                say(
                    "there is no workspace here, so only sessions are searched; --project adds this directory",
                );
                Ok(Selection {
                    named: Vec::new(),
                    sessions,
                    projects: vec![Target::at_root(current_dir()?)],
                })
            }
            Err(error) => Err(error),
        }
    }

    pub fn resolve(&self) -> Result<Vec<Target>> {
        self.selection()?.targets()
    }
}

impl ProjectArg {
    /// The source that `path` stands for.
    pub fn at(self, path: &Path) -> Result<Target> {
        let (target, inner) = Target::locate(path, self.project)?;
        if let Some(inner) = inner {
            say(format_args!("using {}", inner.display()));
        }
        Ok(target)
    }

    /// The same for a source that `-C` names.
    fn named(self, source: &Path) -> Result<Target> {
        let is_number = source.to_string_lossy().parse::<u32>().is_ok();
        if is_number && !source.exists() {
            let message = "-C names the source; there are no lines of context";
            return Err(Error::invalid(message));
        }
        let target = self.at(source)?;
        if let Some(whole) = target.whole() {
            say(format_args!(
                "{} is taken by itself, without the categories and links of {}; \
                 path: narrows a search there",
                source.display(),
                whole.root.display()
            ));
        }
        Ok(target)
    }

    /// The source of a command that names none.
    fn here(self) -> Result<Target> {
        if !self.project {
            return Target::here();
        }
        let cwd = current_dir()?;
        let around = Target::around(&cwd);
        match around.as_ref().map(|around| &around.root) {
            Some(root) if root.ends_with(workspace::DIR_NAME) => {
                self.at(root.parent().unwrap_or(root))
            }
            Some(root) => self.at(root),
            None => self.at(&cwd),
        }
    }
}

impl SourceArg {
    /// The arguments that name the same source in another command.
    pub fn words(&self) -> impl Iterator<Item = &Path> {
        let source = self.source.iter().flat_map(|it| [Path::new("-C"), it]);
        source.chain(self.project.project.then_some(Path::new("--project")))
    }

    pub fn resolve(&self) -> Result<Target> {
        match &self.source {
            Some(source) => self.project.named(source),
            None => self.project.here(),
        }
    }

    /// The whole workspace, and the part of it that is asked about: `path`, or else the source.
    pub fn resolve_whole(&self, path: Option<&Path>) -> Result<(Target, RelPath)> {
        let around_path = || Target::around(&resolved(&std::path::absolute(path?).ok()?));
        let named = match &self.source {
            Some(source) => self.project.at(source)?,
            None => self
                .project
                .here()
                .or_else(|error| around_path().ok_or(error))?,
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
        ProjectArg { project: false }.at(path)
    }

    /// The source around the current directory, or in it.
    fn here() -> Result<Self> {
        let cwd = current_dir()?;
        if let Some(target) = Self::around(&cwd) {
            return Ok(target);
        }
        let inner = workspace::locate(&cwd);
        if inner == cwd {
            let message = "no workspace around this directory or in it; name one with -C, or use \
                           -C . to take this directory as it is";
            return Err(Error::new(ErrorKind::NotFound, message));
        }
        Self::at(&inner)
    }

    /// The mount or workspace that holds `path`, which must be canonical.
    fn around(path: &Path) -> Option<Self> {
        match mounts::around(path) {
            Some(mount) => Some(Self::of_mount(mount)),
            None => workspace::enclosing(path).map(Self::at_root),
        }
    }

    /// The mount or workspace of which this is only a subdirectory.
    fn whole(&self) -> Option<Self> {
        // A workspace stays one inside a project that is mounted as a whole.
        let is_part =
            |whole: &Self| whole.root != self.root && !self.root.ends_with(workspace::DIR_NAME);
        Self::around(&self.root).filter(|whole| is_part(whole) && self.root.is_dir())
    }
}

pub fn current_dir() -> Result<PathBuf> {
    std::env::current_dir().context("cannot find the current directory")
}
