//! What is to be mounted where, and is that safe?

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use rustix::fs::Access;

use super::release::detach;
use super::request::{Mode, MountRequest};
use crate::mounts::{self, resolve};
use crate::service::{Selection, Target};
use crate::workspace::INDEXES;
use crate::{Context, Error, ErrorKind, Result, dirs, workspace};

/// A request that was checked. Its paths are canonical.
pub struct Plan {
    pub source: PathBuf,
    /// The other sources that questions cover.
    pub others: Vec<Target>,
    pub point: Point,
    pub mode: Mode,
    /// What the user should be told.
    pub notes: Vec<String>,
}

/// A mount point. If it was made for the mount, it is removed on drop.
pub struct Point {
    pub path: PathBuf,
    is_temporary: bool,
}

impl Drop for Point {
    fn drop(&mut self) {
        if self.is_temporary {
            // It stays if it is no longer empty, as when Fleet Pi has put its database there.
            let _ = fs::remove_dir(&self.path);
        }
    }
}

impl Plan {
    /// Checks `request`, clears the dead mounts in its way, and makes the mount point if need be.
    pub fn new(request: &MountRequest) -> Result<Self> {
        let mut notes = Vec::new();
        let target = find_source(request, &mut notes)?;
        let others = find_others(request, &target, &mut notes)?;
        let mounting = || format!("cannot mount {}", request.source.display());
        let (mut point, mode) = place(request, &target).with_context(mounting)?;
        let source = target.source;
        point.is_temporary |= request.options.temporary && request.point.is_some();
        if point.path == source && std::env::current_dir().is_ok_and(|cwd| cwd.starts_with(&source))
        {
            notes.push("this shell is still beneath the mount; enter it with: cd \"$PWD\"".into());
        }
        Ok(Self {
            source,
            others,
            point,
            mode,
            notes,
        })
    }
}

fn find_source(request: &MountRequest, notes: &mut Vec<String>) -> Result<Target> {
    let given = resolve(&request.source)
        .with_context(|| format!("cannot open {}", request.source.display()))?;
    let point = request
        .point
        .as_deref()
        .and_then(|point| resolve(point).ok());
    let inner = given.join(workspace::DIR_NAME);
    for mount in mounts::ours()? {
        let is_in_the_way = [&given, &inner]
            .into_iter()
            .any(|path| [&mount.source, &mount.root].contains(&path))
            || point.as_ref() == Some(&mount.point);
        if is_in_the_way && mount.is_dead() {
            detach(&mount.point)?;
            // The directory that was made for an archive is free for it again.
            let made = std::path::absolute(given.file_stem().unwrap_or(given.as_os_str()))?;
            if request.point.is_none() && mount.point == made && given.is_file() {
                let _ = fs::remove_dir(made);
            }
            notes.push(format!(
                "cleared the dead mount on {}",
                mount.point.display()
            ));
        }
    }
    locate(&request.source, request, notes)
}

fn find_others(
    request: &MountRequest,
    mounted: &Target,
    notes: &mut Vec<String>,
) -> Result<Vec<Target>> {
    let mut named = vec![mounted.clone()];
    for path in &request.with {
        named.push(locate(path, request, notes)?);
    }
    Ok(Selection::new(named, request.sessions)
        .lasting_targets()?
        .split_off(1))
}

fn locate(path: &Path, request: &MountRequest, notes: &mut Vec<String>) -> Result<Target> {
    let (target, inner) = Target::locate(path, request.project)?;
    notes.extend(inner.map(|inner| format!("using {}", inner.display())));
    Ok(target)
}

fn place(request: &MountRequest, target: &Target) -> Result<(Point, Mode)> {
    let source = &*target.source;
    let kind = fs::metadata(source)?.file_type();
    if kind.is_file() {
        let point = request
            .point
            .as_deref()
            .map_or_else(|| named_after(source), Point::at)?;
        return Ok((point.vacant()?.empty()?, Mode::Archive));
    }
    if !kind.is_dir() {
        return Err(Error::invalid("it is neither a directory nor a .work file"));
    }
    if let Some(mount) = target.mount()? {
        let point = mount.point.display();
        return Err(Error::new(
            ErrorKind::Busy,
            format!("it is already mounted on {point}; use that, or run: workfs unmount {point}"),
        ));
    }
    let indexes = source.join(INDEXES);
    let point = match &request.point {
        Some(point) => Point::at(point)?,
        None => Point::at(&indexes).map_err(|error| {
            Error::new(
                error.kind(),
                format!("{error}; give a mount point elsewhere"),
            )
        })?,
    };
    let point = point.vacant()?;
    if point.path == indexes {
        if request.options.read_only || request.options.strict {
            return Err(Error::invalid(
                "--read-only and --strict govern files, which a mount in place leaves native; \
                 give a mount point, which may be the source itself",
            ));
        }
        check_may_mount_on(&indexes)?;
        return Ok((point, Mode::InPlace));
    }
    if request.point.is_none() {
        return Err(Error::invalid(format!(
            "{} is a symlink; give a mount point, or make it a directory",
            indexes.display()
        )));
    }
    if point.path == source {
        check_own_data_is_outside(source)?;
        return Ok((point, Mode::Full));
    }
    if point.path.starts_with(source) {
        let point = point.path.display();
        return Err(Error::invalid(format!(
            "{point} lies inside it, so the mount would contain itself; choose a directory outside"
        )));
    }
    let point = point.empty()?;
    check_own_data_is_outside(&point.path)?;
    Ok((point, Mode::Full))
}

/// fusermount3 mounts only on what the user can write.
fn check_may_mount_on(indexes: &Path) -> Result<()> {
    match rustix::fs::access(indexes, Access::WRITE_OK) {
        Err(errno) if !rustix::process::geteuid().is_root() => {
            let (indexes, cause) = (indexes.display(), Error::from(errno));
            let way_out = "give a mount point elsewhere, or use `workfs shell`";
            let message = format!("cannot write {indexes}: {cause}; {way_out}");
            Err(Error::new(cause.kind(), message))
        }
        _ => Ok(()),
    }
}

/// A daemon that wrote through its own mount could wait on itself for ever.
fn check_own_data_is_outside(point: &Path) -> Result<()> {
    let own = [
        (dirs::cache()?, "XDG_CACHE_HOME"),
        (dirs::state()?, "XDG_STATE_HOME"),
        (std::env::temp_dir(), "TMPDIR"),
    ];
    for (dir, variable) in own {
        if dir
            .ancestors()
            .find_map(|dir| resolve(dir).ok())
            .is_some_and(|real| real.starts_with(point))
        {
            let dir = dir.display();
            return Err(Error::invalid(format!(
                "the mount would cover {dir}, where workfs writes; choose another mount point, or set {variable}"
            )));
        }
    }
    Ok(())
}

/// A new directory in the current one: `team` for `team.work`, or else `team-2`.
fn named_after(archive: &Path) -> Result<Point> {
    let stem = archive.file_stem().unwrap_or_default();
    let mut name = stem.to_os_string();
    for number in 2_u32.. {
        if fs::symlink_metadata(&name)
            .is_err_and(|error| error.kind() != io::ErrorKind::NotConnected)
        {
            break;
        }
        name = stem.to_os_string();
        name.push(format!("-{number}"));
    }
    Point::at(Path::new(&name))
}

impl Point {
    fn at(path: &Path) -> Result<Self> {
        let is_temporary = resolve(path).is_err_and(|error| error.kind() == ErrorKind::NotFound);
        if is_temporary {
            fs::create_dir(path).with_context(|| format!("cannot create {}", path.display()))?;
        }
        let path = resolve(path).with_context(|| format!("cannot open {}", path.display()))?;
        Ok(Self { path, is_temporary })
    }

    /// Fails unless it is a directory on which no workfs is mounted.
    fn vacant(self) -> Result<Self> {
        let shown = self.path.display();
        let top = mounts::table()?
            .into_iter()
            .rfind(|row| row.point == self.path);
        if let Some(mount) = top.and_then(|row| row.mount) {
            let other = mount.source.display();
            return Err(Error::new(
                ErrorKind::Busy,
                format!(
                    "{other} is mounted on {shown}; choose another directory, or run: workfs unmount {shown}"
                ),
            ));
        }
        if !fs::metadata(&self.path)
            .with_context(|| format!("cannot open {shown}"))?
            .is_dir()
        {
            return Err(Error::new(
                ErrorKind::InvalidInput,
                format!("{shown} is not a directory"),
            ));
        }
        Ok(self)
    }

    fn empty(self) -> Result<Self> {
        let shown = self.path.display();
        if fs::read_dir(&self.path)
            .with_context(|| format!("cannot list {shown}"))?
            .next()
            .is_some()
        {
            return Err(Error::new(
                ErrorKind::InvalidInput,
                format!(
                    "{shown} is not empty, and the mount would hide its files; choose an empty directory"
                ),
            ));
        }
        Ok(self)
    }
}
