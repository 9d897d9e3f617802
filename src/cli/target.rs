//! Which source does a command mean, and which path in it?

use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use super::say;
use crate::{Context, Error, RelPath, Result, mounts, workspace};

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
        let located = workspace::locate(path);
        if located != path {
            say(format_args!("using {}", located.display()));
        }
        let root = located
            .canonicalize()
            .with_context(|| format!("cannot open {}", path.display()))?;
        let mount = mounts::at(&root);
        Ok(Self {
            source: mount.map_or_else(|| root.clone(), |mount| mount.source),
            root,
        })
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
}

pub fn current_dir() -> Result<PathBuf> {
    std::env::current_dir().context("cannot find the current directory")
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
