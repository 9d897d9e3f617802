//! Which source does a command mean, and which path in it?

use std::path::{Path, PathBuf};

use super::say;
pub use crate::service::Target;
use crate::service::resolved;
use crate::{Context, Error, RelPath, Result, mounts, workspace};

#[derive(clap::Args)]
pub struct SourceArg {
    /// A directory or .work file [default: the workspace or mount around the current directory]
    #[arg(short = 'C', value_name = "SOURCE")]
    source: Option<PathBuf>,
}

impl SourceArg {
    pub fn resolve(&self) -> Result<Target> {
        let Some(source) = &self.source else {
            return Target::here();
        };
        let is_number = source.to_string_lossy().parse::<u32>().is_ok();
        if is_number && !source.exists() {
            let message = "-C names the source; there are no lines of context";
            return Err(Error::invalid(message));
        }
        let target = Target::at(source)?;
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

    /// The whole workspace, and the part of it that is asked about: `path`, or else the source.
    pub fn resolve_whole(&self, path: Option<&Path>) -> Result<(Target, RelPath)> {
        let around_path = || Target::around(&resolved(&std::path::absolute(path?).ok()?));
        let named = match &self.source {
            Some(source) => Target::at(source)?,
            None => Target::here().or_else(|error| around_path().ok_or(error))?,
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
        let opening = || format!("cannot open {}", path.display());
        // A mount is taken as it is, and without a look inside, since its daemon may be stopped.
        if let Some(mount) = mounts::at(&mounts::resolve(path).with_context(opening)?) {
            return Ok(Self::of_mount(mount));
        }
        let located = workspace::locate(path);
        if located != path {
            say(format_args!("using {}", located.display()));
        }
        Ok(Self::at_root(
            mounts::resolve(&located).with_context(opening)?,
        ))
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
            return Err(Error::new(libc::ENOENT, message));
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
        Self::around(&self.root).filter(|whole| whole.root != self.root && self.root.is_dir())
    }
}

pub fn current_dir() -> Result<PathBuf> {
    std::env::current_dir().context("cannot find the current directory")
}
