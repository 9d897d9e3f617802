//! Taking a mount away: through its daemon if that runs, and directly if not.

use std::path::{Path, PathBuf};

use super::control::Client;
use super::holders;
use super::release::{detach, release};
use crate::mounts::{self, Mount, resolve};
use crate::{Context, Error, ErrorKind, Result, workspace};

/// Unmounts what `path` names: a mount point, a source, or the project around one. Returns once
/// its daemon is gone. With `force`, those who still use the mount get errors from then on.
pub fn unmount(path: &Path, force: bool) -> Result<()> {
    let mount = find(path).with_context(|| format!("cannot unmount {}", path.display()))?;
    let unmounting = || format!("cannot unmount {}", mount.point.display());
    let must_detach = force || !mount.is_running().with_context(unmounting)?;
    let client = Client::connect(&mount).ok().filter(|_| mount.is_ours());
    let outcome = match client {
        Some(client) => match client.unmount(force) {
            // It was stuck and has been killed, perhaps before it had unmounted.
            Err(error) if error.kind() == ErrorKind::TimedOut => {
                mount.current()?.map_or(Ok(()), |left| detach(&left.point))
            }
            done => done,
        },
        None if must_detach => detach(&mount.point),
        None => release(&mount.point),
    };
    let outcome = outcome.map_err(|error| match error.kind() {
        ErrorKind::Busy => Error::new(
            ErrorKind::Busy,
            format!(
                "it is in use by {}; end that or leave the directory, or use --force",
                holders::describe(&mount)
            ),
        ),
        _ => error,
    });
    outcome.with_context(unmounting)
}

fn find(path: &Path) -> Result<Mount> {
    // A source that was moved or removed is still known by its old path.
    let path = resolve(path).or_else(|_| std::path::absolute(path))?;
    let mounts = mounts::all()?;
    if let Some(mount) = mounts.iter().rfind(|mount| mount.point == path) {
        return Ok(mount.clone());
    }
    let inner = path.join(workspace::DIR_NAME);
    let workspace = resolve(&inner).unwrap_or(inner);
    // If a mounted directory was moved, its old path may be the root of a newer mount.
    if let Some(mount) = mounts.iter().rfind(|mount| mount.root == path) {
        return Ok(mount.clone());
    }
    let named_by = |path: &PathBuf| {
        let is_named =
            |mount: &&Mount| mount.root == *path || (mount.source == *path && mount.is_ours());
        Some(mounts.iter().filter(is_named).collect::<Vec<_>>()).filter(|named| !named.is_empty())
    };
    match &named_by(&path)
        .or_else(|| named_by(&workspace))
        .unwrap_or_default()[..]
    {
        [] => Err(Error::invalid(
            "it is not a workfs mount or the source of one; see `workfs status`",
        )),
        [mount] => Ok((*mount).clone()),
        several => {
            let points: Vec<_> = several
                .iter()
                .map(|mount| mount.point.display().to_string())
                .collect();
            Err(Error::invalid(format!(
                "it is mounted on {}; name one of those",
                points.join(" and ")
            )))
        }
    }
}
