//! Where workfs keeps what it derives and records.
//!
//! None of it can live in the source: SQLite canonicalises paths, which would lead it into our own
//! mount, and an archive or a read-only workspace has no room for it.

use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use etcetera::BaseStrategy;
use etcetera::base_strategy::Xdg;

use crate::{Context, Error, Result};

/// `$XDG_CACHE_HOME/workfs`: indexes, which can always be rebuilt. It may not exist yet.
pub fn cache() -> Result<PathBuf> {
    Ok(xdg()?.cache_dir().join("workfs"))
}

/// `$XDG_STATE_HOME/workfs`: change journals, logs and the list of mounts. It may not exist yet.
pub fn state() -> Result<PathBuf> {
    let base = xdg()?.state_dir().expect("XDG defines a state directory");
    Ok(base.join("workfs"))
}

/// `$XDG_DATA_HOME/workfs`: the embedding model. It may not exist yet.
pub fn data() -> Result<PathBuf> {
    Ok(xdg()?.data_dir().join("workfs"))
}

/// Makes `dir` and its missing parents with mode 0700, since they hold the text of private files.
pub fn create_private(dir: &Path) -> Result<()> {
    DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(dir)
        .with_context(|| format!("cannot create {}", dir.display()))
}

fn xdg() -> Result<Xdg> {
    Xdg::new().map_err(|_| Error::new(libc::ENOENT, "no home directory; set HOME"))
}
