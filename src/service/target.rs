//! A source as a question names it, and the address at which its engine is found.

use std::fmt::Debug;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::socket;
use crate::mounts::{self, Mount};
use crate::source::Source;
use crate::{Context, Digest, Error, RelPath, Result, workspace};

/// Names a source by what it is and not by its path, which another may take at any time.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Address(String);

impl Address {
    /// The address of the directory or archive that is at `path` now.
    pub fn of_path(path: &Path) -> Result<Self> {
        let found = path.metadata();
        let found = found.with_context(|| format!("cannot open {}", path.display()))?;
        if found.is_dir() {
            return Ok(Self::new(("directory", found.dev(), found.ino())));
        }
        let version = (found.size(), found.ctime(), found.ctime_nsec());
        Ok(Self::new(("archive", found.dev(), found.ino(), version)))
    }

    /// The address of whatever a full mount or a mounted archive shows.
    pub fn of_mount(mount: &Mount) -> Self {
        Self::new(("mount", mount.device, &mount.source))
    }

    /// Whether a server has listened here. It may be out of reach, stopped or dead.
    pub fn has_socket(&self) -> bool {
        socket::directory_path().is_ok_and(|dir| dir.join(&self.0).exists())
    }

    fn new(identity: impl Debug) -> Self {
        Self(format!(
            "{:.32}",
            Digest::of(format!("{identity:?}").as_bytes())
        ))
    }

    pub(super) fn socket_name(&self) -> &str {
        &self.0
    }
}

/// A source, and where the user sees it.
#[derive(Clone)]
pub struct Target {
    /// Canonical.
    pub source: PathBuf,
    /// The source itself, or a mount of it.
    pub root: PathBuf,
    origin: Origin,
}

#[derive(Clone)]
enum Origin {
    Path,
    /// The root is that of a mount which shows the source's files.
    Mount(Mount),
    /// A source that no path describes.
    Open(Arc<Source>),
}

impl Target {
    /// The source that `path` stands for. A project root stands for its `agent-workspace/`, which is
    /// then returned too, unless it is to be taken `as_it_is`.
    pub fn locate(path: &Path, as_it_is: bool) -> Result<(Self, Option<PathBuf>)> {
        let resolve = |path: &Path| {
            mounts::resolve(path).with_context(|| format!("cannot open {}", path.display()))
        };
        let root = resolve(path)?;
        // A mount is taken without a look inside, since its daemon may be stopped.
        if let Some(mount) = mounts::at(&root) {
            return Ok((Self::of_mount(mount), None));
        }
        match Some(workspace::locate(path)).filter(|inner| !as_it_is && inner != path) {
            Some(inner) => Ok((Self::at_root(resolve(&inner)?), Some(inner))),
            None => Ok((Self::native(root), None)),
        }
    }

    /// The source at `root`, or that of the mount there. `root` must be canonical.
    pub fn at_root(root: PathBuf) -> Self {
        match mounts::at(&root) {
            Some(mount) => Self::of_mount(mount),
            None => Self::native(root),
        }
    }

    /// The source that `mount` shows.
    pub fn of_mount(mount: Mount) -> Self {
        // The directory around a mount in place is the source, wherever it has been moved.
        if mount.is_in_place() {
            return Self::native(mount.root);
        }
        Self {
            source: mount.source.clone(),
            root: mount.root.clone(),
            origin: Origin::Mount(mount),
        }
    }

    /// A source that is open already.
    pub fn of_source(source: Arc<Source>) -> Self {
        Self {
            source: source.path().into(),
            root: source.path().into(),
            origin: Origin::Open(source),
        }
    }

    fn native(root: PathBuf) -> Self {
        Self {
            source: root.clone(),
            root,
            origin: Origin::Path,
        }
    }

    /// Where its engine is found. This touches no mount of ours, since a daemon may be stopped.
    pub fn address(&self) -> Result<Address> {
        match &self.origin {
            Origin::Path => Address::of_path(&self.source),
            Origin::Mount(mount) => Ok(Address::of_mount(mount)),
            Origin::Open(source) => Ok(Address::new(("key", source.key()))),
        }
    }

    /// The same for two targets that would share an index, such as two copies of one archive.
    pub(super) fn identity(&self) -> String {
        let path = || self.source.display().to_string();
        self.open().map_or_else(|_| path(), |source| source.key())
    }

    /// Opens the source for an engine in this process.
    pub fn open(&self) -> Result<Arc<Source>> {
        match &self.origin {
            Origin::Open(source) => Ok(source.clone()),
            Origin::Mount(mount) if !is_still_at_its_path(mount) => Source::open(&self.root),
            Origin::Mount(_) | Origin::Path => Source::open(&self.source),
        }
    }

    /// The mount that shows this source now, if there is one.
    pub fn mount(&self) -> Result<Option<Mount>> {
        if let Origin::Mount(mount) = &self.origin {
            return Ok(Some(mount.clone()));
        }
        let shows_it = |mount: &Mount| match mount.is_in_place() {
            true => mount.root == self.source,
            false => mount.source == self.source && is_still_at_its_path(mount),
        };
        Ok(mounts::ours()?.into_iter().find(shows_it))
    }

    /// Takes `path` from the current directory if it exists there, and else from the source's root.
    pub fn inside(&self, path: &Path) -> Result<RelPath> {
        let from_here = resolved(&std::path::absolute(path)?);
        let from_root = resolved(&self.root.join(path));
        let exists = |path: &Path| path.symlink_metadata().is_ok();
        // Above the source, `.` stands for all of it.
        let is_whole = from_root == self.root && self.root.starts_with(&from_here);
        let readings = match (exists(&from_here) && !is_whole, exists(&from_root)) {
            (true, _) => vec![&from_here],
            (false, true) => vec![&from_root],
            (false, false) => vec![&from_here, &from_root],
        };
        let inside = readings
            .into_iter()
            .flat_map(|path| [&self.root, &self.source].map(|top| path.strip_prefix(top)))
            .find_map(Result::ok);
        let outside = || {
            let (path, root) = (path.display(), self.root.display());
            let message = format!("{path} is outside {root}; name its source with -C");
            if from_root == from_here || !exists(&from_root) {
                return message;
            }
            format!(
                "{message}, or write {} for the one inside",
                from_root.display()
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

/// Whether the source of `mount` has been neither moved nor replaced. Its daemon listens at the
/// addresses of both, so that can be told even if the daemon is out of reach.
fn is_still_at_its_path(mount: &Mount) -> bool {
    mount.point == mount.source
        || Address::of_path(&mount.source)
            .is_ok_and(|source| source.has_socket() || !Address::of_mount(mount).has_socket())
}

/// Like `canonicalize`, for a path whose end may have been deleted.
pub fn resolved(absolute: &Path) -> PathBuf {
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
