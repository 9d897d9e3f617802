//! Creates what the contract requires and is absent. It never overwrites, moves or repairs.

use std::fs;
use std::io::{self, ErrorKind, Write};
use std::path::Path;

use super::contract::{self, MANIFEST, POLICIES, SCRATCH_KEEPER};
use super::manifest;
use crate::{Context, Error, RelPath, Result};

/// Fills in the workspace at `root`, and lists what it made. Whatever stands in the way of a
/// required path is left for [`health`](super::health()) to report.
pub fn bootstrap(root: &Path) -> Result<Vec<RelPath>> {
    if root.exists() && !root.is_dir() {
        let message = format!("{} is not a directory; name another place", root.display());
        return Err(Error::invalid(message));
    }
    fs::create_dir_all(root).with_context(|| format!("cannot create {}", root.display()))?;

    let manifest = manifest::default_text();
    let required = contract::required_dirs()
        .map(|dir| (dir, None))
        .chain([(RelPath::root().join(MANIFEST), Some(manifest.as_str()))])
        .chain(POLICIES.map(|policy| (policy.path(), Some(policy.text))))
        .chain([(RelPath::root().join(SCRATCH_KEEPER), Some(""))]);
    let mut created = Vec::new();
    for (path, text) in required {
        let full = root.join(path.as_path());
        match text.map_or_else(|| fs::create_dir(&full), |text| create_file(&full, text)) {
            Ok(()) => created.push(path),
            Err(error) if is_occupied(&error) => {}
            Err(error) => return Err(error).context(format!("cannot create {}", full.display())),
        }
    }
    Ok(created)
}

/// The path is taken, or its parent is a file or a dangling symlink.
fn is_occupied(error: &io::Error) -> bool {
    matches!(
        error.kind(),
        ErrorKind::AlreadyExists | ErrorKind::NotADirectory | ErrorKind::NotFound
    )
}

fn create_file(path: &Path, text: &str) -> io::Result<()> {
    let written = fs::File::create_new(path)?.write_all(text.as_bytes());
    if written.is_err() {
        // A later run would take half a file for the user's own.
        fs::remove_file(path)?;
    }
    written
}
