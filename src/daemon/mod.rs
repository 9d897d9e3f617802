//! The process behind a mount.

use std::path::{Path, PathBuf};

use crate::query::{Outcome, Request};

pub struct Mount {
    pub source: PathBuf,
    pub root: PathBuf,
}

pub fn mount_around(_: &Path) -> Option<Mount> {
    None
}

pub fn ask(_: &Path, _: &Request, _: &mut dyn std::io::Write) -> crate::Result<Option<Outcome>> {
    Ok(None)
}
