//! Takes a mount out of the tree, as root or as an ordinary user.

use std::path::Path;
use std::process::Command;

use rustix::io::Errno;
use rustix::mount::UnmountFlags;

use crate::{Context, Error, ErrorKind, Result};

/// Unmounts `point`, or fails with [`ErrorKind::Busy`].
pub fn release(point: &Path) -> Result<()> {
    umount(point, UnmountFlags::empty(), "-u")
}

/// Takes the mount on `point` out of the tree at once, even if it is in use.
pub fn detach(point: &Path) -> Result<()> {
    umount(point, UnmountFlags::DETACH, "-uz")
}

fn umount(point: &Path, flags: UnmountFlags, helper_flags: &str) -> Result<()> {
    match rustix::mount::unmount(point, flags | UnmountFlags::NOFOLLOW) {
        Err(Errno::PERM) => {}
        done => return Ok(done?),
    }
    // An ordinary user goes through the setuid helper, which tells its errno only in words.
    let mut helper = Command::new("fusermount3");
    let output = helper
        .args([helper_flags, "--"])
        .arg(point)
        .env("LC_ALL", "C")
        .output();
    let output = output.context("cannot run fusermount3, from the fuse3 package")?;
    let said = String::from_utf8_lossy(&output.stderr);
    match said.trim() {
        _ if output.status.success() => Ok(()),
        said if said.ends_with("busy") => Err(Error::new(ErrorKind::Busy, said)),
        said => Err(Error::other(said)),
    }
}
