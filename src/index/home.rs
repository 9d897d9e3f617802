//! Where an index lives, and who may write it.
//!
//! A process owns an index while it holds the lock on its directory. Commands queue for that on
//! the `turn` file. A mount lets go of its turn, so nobody queues behind it for ever: a second
//! user, such as a mount of a copy of one archive, finds the directory locked and takes another.

use std::fs::{self, File, TryLockError};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::meaning::STORE_FILE;
use crate::source::Source;
use crate::{Context, Result, dirs};

const TURN: &str = "turn";

/// Holds the source's path, for people and for `clean`.
const SOURCE: &str = "source";

/// The locked directory of an index.
pub struct Home {
    dir: PathBuf,
    _owner: File,
    _turn: Option<File>,
}

impl Home {
    /// Waits for commands that use the index of `source`, and takes it.
    pub fn claim(source: &Source, briefly: bool) -> Result<Self> {
        let (cache, key) = (dirs::cache()?, source.key());
        let mut copy = 0;
        loop {
            let dir = cache.join(format!("{key}.{copy}"));
            dirs::create_private(&dir)?;
            let locking = || format!("cannot write in {}", dir.display());
            let turn = File::create(dir.join(TURN)).with_context(locking)?;
            turn.lock().with_context(locking)?;
            if turn.metadata()?.nlink() == 0 {
                // Cleaned away while we waited.
                continue;
            }
            if let Some(owner) = try_own(&dir).with_context(locking)? {
                if !dir.join(SOURCE).exists() {
                    fs::write(dir.join(SOURCE), source.path().as_os_str().as_bytes())
                        .with_context(locking)?;
                }
                return Ok(Self {
                    dir,
                    _owner: owner,
                    _turn: briefly.then_some(turn),
                });
            }
            copy += 1;
        }
    }

    pub fn dir(&self) -> &Path {
        &self.dir
    }

    /// Removes the files whose paths `is_wanted` refuses. Vectors outlive the index.
    pub fn keep_only(&self, is_wanted: impl Fn(&Path) -> bool) -> Result<()> {
        for entry in fs::read_dir(&self.dir)? {
            let path = entry?.path();
            let always_stays = [TURN, SOURCE, STORE_FILE]
                .iter()
                .any(|name| path.ends_with(name));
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
    for entry in fs::read_dir(&cache).with_context(|| format!("cannot list {}", cache.display()))? {
        let dir = entry?.path();
        if !dir.join(TURN).exists() {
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
