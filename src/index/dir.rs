//! Where an index lives, and who may write it.
//!
//! A process owns an index while it holds the lock on its directory. Commands wait for that by
//! locking a file in it. A live engine unlocks that file, so nobody waits for it for ever. A second
//! live engine, such as that of a copy of one archive, takes another directory. A command that
//! cannot have the index works on a private copy.
//!
//! Machines that share a home have separate indexes, since neither a directory's lock nor SQLite's
//! write-ahead log works across them.

use std::fs::{self, File, TryLockError};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};

use crate::dirs::{self, PrivateDir};
use crate::meaning::{KEYS_FILE, STORE_FILE};
use crate::source::Source;
use crate::{Context, Result, mounts};

const QUEUE: &str = "turn";

/// Holds the source's path, for people and for `clean`.
const SOURCE: &str = "source";

/// The directory of an index, which only this process writes.
pub struct IndexDir {
    dir: PathBuf,
    _claim: Claim,
}

enum Claim {
    Locked { _owner: File, _queue: Option<File> },
    Private { _dir: PrivateDir },
}

impl IndexDir {
    /// Waits for commands that use the index of `source`, and takes it.
    pub fn claim(source: &Source, for_command: bool) -> Result<Self> {
        let cache = dirs::cache()?;
        let (key, machine) = (source.key(), mounts::machine_suffix(&cache));
        let mut copy = 0;
        loop {
            let dir = cache.join(format!("{key}.{copy}{machine}"));
            match Self::lock(&dir, source, for_command) {
                Ok(Some(locked)) => return Ok(locked),
                Ok(None) if for_command => return Self::copy_of(&dir),
                Ok(None) => copy += 1,
                Err(error) if for_command && dirs::is_read_only(&error) => {
                    return Self::copy_of(&dir);
                }
                Err(error) => return Err(error),
            }
        }
    }

    /// `None` if a live engine owns `dir`.
    fn lock(dir: &Path, source: &Source, for_command: bool) -> Result<Option<Self>> {
        let locking = || format!("cannot write in {}", dir.display());
        let queue = loop {
            dirs::create_private(dir)?;
            let queue = File::create(dir.join(QUEUE)).with_context(locking)?;
            queue.lock().with_context(locking)?;
            // Otherwise it was cleaned away while we waited.
            if queue.metadata()?.nlink() > 0 {
                break queue;
            }
        };
        let Some(owner) = try_own(dir).with_context(locking)? else {
            return Ok(None);
        };
        if !dir.join(SOURCE).exists() {
            fs::write(dir.join(SOURCE), source.path().as_os_str().as_bytes())
                .with_context(locking)?;
        }
        Ok(Some(Self {
            dir: dir.into(),
            _claim: Claim::Locked {
                _owner: owner,
                _queue: for_command.then_some(queue),
            },
        }))
    }

    /// A temporary index that starts as the one in `original`, so that only changes are read.
    fn copy_of(original: &Path) -> Result<Self> {
        let private = PrivateDir::new()?;
        let copy = Self {
            dir: private.path().into(),
            _claim: Claim::Private { _dir: private },
        };
        if copy.fill_from(original).is_err() {
            copy.keep_only(|_| false)?;
        }
        Ok(copy)
    }

    /// Segments never change, so they are linked and not copied.
    fn fill_from(&self, original: &Path) -> Result<()> {
        dirs::copy_database(&original.join("catalog.sqlite"), &self.dir)?;
        for entry in fs::read_dir(original)? {
            let entry = entry?;
            if entry.path().extension() == Some("segment".as_ref()) {
                symlink(entry.path(), self.dir.join(entry.file_name()))?;
            } else if entry.file_name() == KEYS_FILE {
                fs::copy(entry.path(), self.dir.join(KEYS_FILE))?;
            }
        }
        Ok(())
    }

    pub fn path(&self) -> &Path {
        &self.dir
    }

    /// Removes the files whose paths `is_wanted` refuses. Vectors outlive the index.
    pub fn keep_only(&self, is_wanted: impl Fn(&Path) -> bool) -> Result<()> {
        for entry in fs::read_dir(&self.dir)? {
            let path = entry?.path();
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            // NFS gives such a name to a removed file that is still open, and removes it later.
            let always_stays =
                [QUEUE, SOURCE, STORE_FILE].contains(&&*name) || name.starts_with(".nfs");
            if !always_stays && !is_wanted(&path) {
                fs::remove_file(&path)
                    .with_context(|| format!("cannot remove {}", path.display()))?;
            }
        }
        Ok(())
    }
}

fn try_own(dir: &Path) -> std::io::Result<Option<File>> {
    let handle = File::open(dir)?;
    match handle.try_lock() {
        Ok(()) => Ok(Some(handle)),
        Err(TryLockError::WouldBlock) => Ok(None),
        Err(TryLockError::Error(error)) => Err(error),
    }
}

/// What [`clean`] did.
#[derive(Debug, Default)]
pub struct Cleaned {
    /// How much it freed.
    pub bytes: u64,
    /// The sources whose indexes are in use, and stay.
    pub in_use: Vec<PathBuf>,
}

/// Removes the cached indexes that `is_chosen` accepts by their key and their source's path.
pub fn clean(is_chosen: impl Fn(&str, &Path) -> bool) -> Result<Cleaned> {
    let mut cleaned = Cleaned::default();
    let cache = dirs::cache()?;
    if !cache.exists() {
        return Ok(cleaned);
    }
    let machine = mounts::machine_suffix(&cache);
    for entry in fs::read_dir(&cache).with_context(|| format!("cannot list {}", cache.display()))? {
        let dir = entry?.path();
        let name = dir.file_name().unwrap_or_default().to_string_lossy();
        // Only its own machine can tell whether an index is in use.
        let is_foreign = name.find('@').is_some_and(|at| name[at..] != machine);
        if is_foreign || !dir.join(QUEUE).exists() {
            continue;
        }
        let source = PathBuf::from(std::ffi::OsString::from_vec(
            fs::read(dir.join(SOURCE)).unwrap_or_default(),
        ));
        if !is_chosen(
            &dir.file_stem().unwrap_or_default().to_string_lossy(),
            &source,
        ) {
            continue;
        }
        let Some(_owner) = try_own(&dir)? else {
            cleaned.in_use.push(source);
            continue;
        };
        for file in fs::read_dir(&dir)? {
            cleaned.bytes += file?.metadata()?.len();
        }
        fs::remove_dir_all(&dir).with_context(|| format!("cannot remove {}", dir.display()))?;
    }
    Ok(cleaned)
}
