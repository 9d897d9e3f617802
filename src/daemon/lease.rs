//! A mount for as long as it is wanted. A temporary one goes with its last lease, however the
//! process that held that ends.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use rustix::fs::Access;

use super::control::{self, Client};
use super::launch::launch;
use super::request::{MountRequest, Options};
use crate::service::Target;
use crate::workspace::INDEXES;
use crate::{Context, Error, ErrorKind, Result, mounts};

/// Another command may mount or unmount the source between any two of our steps.
const TRIES: usize = 20;

pub struct Lease {
    /// Where the source's root is seen.
    pub root: PathBuf,
    /// Remarks for stderr.
    pub notes: Vec<String>,
    /// `None` for a mount whose daemon keeps its state elsewhere.
    client: Option<Client>,
}

impl Lease {
    /// Joins the mount of `target`, or makes a temporary one.
    pub fn take(target: &Target) -> Result<Self> {
        for _ in 1..TRIES {
            match Self::try_take(target) {
                Err(error) if lost_a_race(&error) => {}
                done => return done,
            }
        }
        Self::try_take(target)
    }

    fn try_take(target: &Target) -> Result<Self> {
        let source = &target.source;
        // A directory has one mount at a time, and an archive any number.
        let existing = target.mount()?.filter(|_| target.root.is_dir());
        if let Some(mount) = existing
            && mount.is_running()?
        {
            let client = Client::connect_when_started(&mount)?
                .map(Client::hold)
                .transpose()?;
            // A query in the mount could give only an errno, as after its source was moved.
            let status = control::status(&mount).ok();
            return Ok(Self {
                root: mount.root,
                notes: Vec::from_iter(status.and_then(|status| status.index.error)),
                client,
            });
        }
        if !fits_in_place(source) {
            return Self::mount(source, Some(private_point()?));
        }
        match Self::mount(source, None) {
            // fusermount3 refuses some filesystems, such as 9P, and AppArmor some directories.
            Err(refusal) if !lost_a_race(&refusal) => {
                let mut lease = Self::mount(source, Some(private_point()?))?;
                let (source, root) = (source.display(), lease.root.display());
                let note = format!("{source} cannot be mounted in place, and is shown at {root}");
                lease.notes.push(note);
                Ok(lease)
            }
            done => done,
        }
    }

    fn mount(source: &Path, point: Option<PathBuf>) -> Result<Self> {
        let options = Options {
            temporary: true,
            ..Options::default()
        };
        let request = MountRequest {
            source: source.into(),
            point,
            options,
            project: true,
            ..MountRequest::default()
        };
        // The daemon waits for its first lease until its stdin closes.
        let (started, _stdin) =
            launch(&request).inspect_err(|_| drop(request.point.as_ref().map(fs::remove_dir)))?;
        let root = PathBuf::from(started.root);
        let client = mounts::at(&root).and_then(|mount| Client::connect(&mount).ok());
        let client = client
            .ok_or_else(|| Error::new(ErrorKind::Disconnected, "the mount was removed at once"))?;
        Ok(Self {
            root,
            notes: started.notes,
            client: Some(client.hold()?),
        })
    }

    /// If that ends the mount, returns once it and its daemon are gone.
    pub fn release(self) -> Result<()> {
        self.client.map_or(Ok(()), Client::release)
    }
}

fn lost_a_race(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::Busy | ErrorKind::Disconnected)
}

/// In place, git finds the repository above a workspace. But nobody can mount on a directory that
/// they cannot write.
fn fits_in_place(source: &Path) -> bool {
    let is_writable =
        |dir: &Path| dir.is_dir() && rustix::fs::access(dir, Access::WRITE_OK).is_ok();
    let indexes = source.join(INDEXES);
    match fs::symlink_metadata(&indexes) {
        Ok(found) => found.is_dir() && is_writable(&indexes),
        Err(_) => is_writable(source),
    }
}

fn private_point() -> Result<PathBuf> {
    let mut dir = tempfile::Builder::new();
    let dir = dir
        .prefix("workfs-")
        .permissions(PermissionsExt::from_mode(0o700))
        .tempdir();
    // The daemon removes it. A recursive removal here could reach into the mount.
    Ok(dir.context("cannot make a mount point")?.keep())
}
