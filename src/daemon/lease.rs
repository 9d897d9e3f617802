//! A mount for as long as it is wanted. A temporary one goes with its last lease, however the
//! process that held that ends.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use rustix::fs::Access;

use super::control::Client;
use super::launch::launch;
use super::order::{Options, Order};
use crate::workspace::INDEXES;
use crate::{Context, Error, Result, mounts};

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
    /// Joins the mount of `source`, which is canonical, or makes a temporary one.
    pub fn take(source: &Path) -> Result<Self> {
        let lost_a_race = |error: &Error| matches!(error.errno(), libc::EBUSY | libc::ECONNRESET);
        for _ in 1..TRIES {
            match Self::try_take(source) {
                Err(error) if lost_a_race(&error) => {}
                done => return done,
            }
        }
        Self::try_take(source)
    }

    fn try_take(source: &Path) -> Result<Self> {
        // A directory has one mount at a time. An archive may be another by now.
        let running = mounts::ours()?
            .into_iter()
            .find(|mount| mount.source == source && source.is_dir());
        if let Some(mount) = running.filter(|mount| !mount.is_dead()) {
            let client = Client::connect_when_started(&mount)?
                .map(Client::hold)
                .transpose()?;
            return Ok(Self {
                root: mount.root,
                notes: Vec::new(),
                client,
            });
        }
        let point = if fits_in_place(source) {
            None
        } else {
            Some(private_point()?)
        };
        let options = Options {
            temporary: true,
            ..Options::default()
        };
        let order = Order {
            source: source.into(),
            point,
            options,
        };
        // The daemon waits for its first lease until its stdin closes.
        let (started, _stdin) =
            launch(&order).inspect_err(|_| drop(order.point.as_ref().map(fs::remove_dir)))?;
        let root = PathBuf::from(started.root);
        let client = mounts::at(&root).and_then(|mount| Client::connect(&mount).ok());
        let client =
            client.ok_or_else(|| Error::new(libc::ECONNRESET, "the mount was removed at once"))?;
        Ok(Self {
            root,
            notes: started.notes,
            client: Some(client.hold()?),
        })
    }

    /// If that ends the mount, returns once it and its daemon are gone.
    pub fn give_up(self) -> Result<()> {
        self.client.map_or(Ok(()), Client::let_go)
    }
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
