//! Where workfs keeps what it derives and records.
//!
//! None of it can live in the source: SQLite canonicalises paths, which would lead it into our own
//! mount, and an archive or a read-only workspace has no room for it.

use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use etcetera::BaseStrategy;
use etcetera::base_strategy::Xdg;
use tempfile::TempDir;

use crate::{Context, Error, ErrorKind, Result};

const PRIVATE_PREFIX: &str = "workfs-private.";

/// A private directory that has no lock after this long is that of a process that was killed.
const ABANDONED_AFTER: Duration = Duration::from_secs(60);

/// How often a database is copied before we give up on finding it at rest.
const COPY_TRIES: usize = 5;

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

/// A place for temporary files that can be written. In a sandbox the usual one may not be.
pub fn temporary() -> Result<PathBuf> {
    let places = [
        std::env::temp_dir(),
        "/tmp".into(),
        "/var/tmp".into(),
        "/dev/shm".into(),
    ];
    places
        .into_iter()
        .find(|dir| is_writable(dir))
        .ok_or_else(|| {
            Error::new(
                ErrorKind::Os(libc::EROFS),
                "no temporary directory can be written; set TMPDIR",
            )
        })
}

/// A place for large files without a name: the cache if it can be written, as `/tmp` may be memory.
pub fn spill() -> Result<PathBuf> {
    match is_cache_writable() {
        true => cache(),
        false => temporary(),
    }
}

pub fn is_cache_writable() -> bool {
    cache().is_ok_and(|cache| create_private(&cache).is_ok() && is_writable(&cache))
}

/// `access` knows nothing of Landlock, so this makes a file.
fn is_writable(dir: &Path) -> bool {
    tempfile::tempfile_in(dir).is_ok()
}

/// Whether `error` says that a place may not be written, as the home may not in a sandbox.
pub fn is_read_only(error: &Error) -> bool {
    matches!(
        error.kind(),
        ErrorKind::Os(libc::EROFS | libc::EACCES | libc::EPERM)
    )
}

/// A directory of mode 0700 for this process alone, which is removed on drop.
pub struct PrivateDir {
    path: PathBuf,
    _parent: TempDir,
    _lock: File,
}

impl PrivateDir {
    /// Makes one in [`temporary`], and removes those that killed processes have left there.
    pub fn new() -> Result<Self> {
        let parent = temporary()?;
        for entry in fs::read_dir(&parent).into_iter().flatten().flatten() {
            if entry
                .file_name()
                .as_encoded_bytes()
                .starts_with(PRIVATE_PREFIX.as_bytes())
            {
                let _ = remove_if_abandoned(&entry.path());
            }
        }
        let dir = tempfile::Builder::new()
            .prefix(PRIVATE_PREFIX)
            .permissions(PermissionsExt::from_mode(0o700))
            .tempdir_in(&parent)
            .with_context(|| format!("cannot write in {}", parent.display()))?;
        let lock = File::open(dir.path())?;
        lock.lock()?;
        // A directory of its own, which its user may lock in turn.
        let path = dir.path().join("files");
        create_private(&path)?;
        Ok(Self {
            path,
            _parent: dir,
            _lock: lock,
        })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }
}

fn remove_if_abandoned(dir: &Path) -> io::Result<()> {
    let found = fs::symlink_metadata(dir)?;
    let is_ours = found.is_dir() && found.uid() == rustix::process::geteuid().as_raw();
    let is_old = found
        .modified()?
        .elapsed()
        .is_ok_and(|age| age > ABANDONED_AFTER);
    if is_ours && is_old && File::open(dir)?.try_lock().is_ok() {
        fs::remove_dir_all(dir)?;
    }
    Ok(())
}

/// Copies a SQLite database and its write-ahead log into the directory `to`.
///
/// It takes no lock: locks need a writable file, and a stopped process may hold them. The copy is
/// what a crash would leave, provided that nothing was written meanwhile.
pub fn copy_database(database: &Path, to: &Path) -> Result<()> {
    let mut log = database.as_os_str().to_owned();
    log.push("-wal");
    let files = [database, Path::new(&log)];
    let look = || {
        files.map(|file| {
            let found = fs::metadata(file).ok()?;
            Some((found.ino(), found.len(), found.modified().ok()))
        })
    };
    for _ in 0..COPY_TRIES {
        let before = look();
        for file in files {
            let copy = to.join(file.file_name().unwrap_or_default());
            let _ = fs::remove_file(&copy);
            match File::open(file) {
                Ok(mut file) => _ = io::copy(&mut file, &mut File::create_new(copy)?)?,
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                Err(error) => return Err(error.into()),
            }
        }
        if look() == before {
            return Ok(());
        }
    }
    let message = format!("{} keeps changing; try again", database.display());
    Err(Error::new(ErrorKind::Busy, message))
}

fn xdg() -> Result<Xdg> {
    Xdg::new().map_err(|_| Error::new(ErrorKind::NotFound, "no home directory; set HOME"))
}
