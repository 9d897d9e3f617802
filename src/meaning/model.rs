//! The pinned model: installing, reading and removing it.
//!
//! The published files are checked and converted into one file, which a rename puts in place. It
//! holds an ONNX model and then a CRC-32, which is quick enough to check at every load.

use std::fmt::Display;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::{KEYS_FILE, STORE_FILE, download, graph};
use crate::{Context, Digest, Error, ErrorKind, Result, dirs};

/// The model's name on the Hugging Face Hub.
pub const NAME: &str = "intfloat/e5-small-v2";

pub(super) const REVISION: &str = "ffb93f3bd4047442299a41ebb6fa998a38507c52";

/// Names the installed file, and is part of each vector's key. Raise its number when the graph
/// changes.
pub(super) const ID: &str = "e5-small-v2.1";

/// A file of the model as it is published.
pub(super) struct Published {
    pub name: &'static str,
    pub size: u64,
    sha256: &'static str,
}

const TOKENIZER: Published = Published {
    name: "tokenizer.json",
    size: 711_396,
    sha256: "d241a60d5e8f04cc1b2b3e9ef7a4921b27bf526d9f6050ab90f9267a1f9e5c66",
};

const WEIGHTS: Published = Published {
    name: "model.safetensors",
    size: 133_466_304,
    sha256: "45bfa60070649aae2244fbc9d508537779b93b6f353c17b0f95ceccb1c5116c1",
};

/// The size of the whole download.
pub const DOWNLOAD_BYTES: u64 = TOKENIZER.size + WEIGHTS.size;

impl Published {
    /// The content of the file at `path`, unless it is not this file.
    pub fn read(&self, path: &Path) -> Result<Option<Vec<u8>>> {
        let mut bytes = Vec::with_capacity(self.size as usize + 1);
        File::open(path)
            .and_then(|file| file.take(self.size + 1).read_to_end(&mut bytes))
            .with_context(|| format!("cannot read {}", path.display()))?;
        Ok((Digest::of(&bytes).to_string() == self.sha256).then_some(bytes))
    }

    fn take_from(&self, dir: &Path) -> Result<Vec<u8>> {
        let path = dir.join(self.name);
        self.read(&path)?.ok_or_else(|| {
            Error::invalid(format!(
                "{} has the wrong SHA-256 digest; it must be the file of {NAME} at revision {REVISION}",
                path.display()
            ))
        })
    }
}

/// Holds the model and any unfinished download.
fn dir() -> Result<PathBuf> {
    Ok(dirs::data()?.join("model"))
}

/// Where the model is once it is installed.
pub fn path() -> Result<PathBuf> {
    Ok(dir()?.join(format!("{ID}.bin")))
}

/// Changes whenever the model's file does: its inode and change time.
pub type Stamp = (u64, i64, i64);

/// `None` if the model is not installed.
pub fn stamp() -> Option<Stamp> {
    let metadata = path().ok()?.metadata().ok()?;
    Some((metadata.ino(), metadata.ctime(), metadata.ctime_nsec()))
}

/// Whether the model's file is there, whole or not.
pub fn is_installed() -> bool {
    stamp().is_some()
}

/// The ONNX model in an installed file.
pub(super) fn read(path: &Path) -> Result<Vec<u8>> {
    let mut bytes =
        fs::read(path).with_context(|| format!("cannot read the model {}", path.display()))?;
    let crc = bytes.split_off(bytes.len().saturating_sub(4));
    if bytes.is_empty() || crc != crc32fast::hash(&bytes).to_le_bytes() {
        return Err(unusable("wrong checksum"));
    }
    Ok(bytes)
}

pub(super) fn unusable(cause: impl Display) -> Error {
    Error::other(format!(
        "the model is damaged ({cause}); run `workfs model install`"
    ))
}

/// Installs the model from the published files in `from`, or else downloads them. `progress` is
/// told how many of [`DOWNLOAD_BYTES`] have arrived.
pub fn install(from: Option<&Path>, progress: &dyn Fn(u64)) -> Result<()> {
    let dir = dir()?;
    dirs::create_private(&dir)?;
    // Two installations at once would append to one download.
    let lock = File::open(&dir)?;
    lock.lock()?;
    let fetch = |file: &Published, before: u64| match from {
        Some(from) => file.take_from(from),
        None => download::fetch(file, &dir, &|bytes| progress(before + bytes)),
    };
    let installed = fetch(&TOKENIZER, 0).and_then(|tokenizer| {
        let weights = fetch(&WEIGHTS, TOKENIZER.size)?;
        let tokenizer = tokenizers::canonicalize_str(&String::from_utf8_lossy(&tokenizer));
        save(&graph::build(&weights, tokenizer.map_err(Error::other)?)?)
    });
    // What was downloaded stays for the next attempt, unless it fills the disk.
    let is_full = |error: &Error| {
        matches!(
            error.kind(),
            ErrorKind::NoSpace | ErrorKind::Os(libc::EDQUOT)
        )
    };
    if installed.as_ref().err().is_none_or(is_full) {
        let model = path()?;
        for entry in fs::read_dir(&dir)? {
            let path = entry?.path();
            if path != model {
                fs::remove_file(path)?;
            }
        }
    }
    installed
}

fn save(onnx: &[u8]) -> Result<()> {
    let path = path()?;
    let write = || {
        let unfinished = path.with_extension("new");
        let mut file = File::create(&unfinished)?;
        file.write_all(onnx)?;
        file.write_all(&crc32fast::hash(onnx).to_le_bytes())?;
        file.sync_all()?;
        fs::rename(unfinished, &path)
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

/// Deletes the model, any unfinished download and the vectors of every source. Returns how many
/// bytes that freed.
pub fn remove() -> Result<u64> {
    let stores = list(&dirs::cache()?)?.into_iter();
    let stores = stores.flat_map(|index| [STORE_FILE, KEYS_FILE].map(|name| index.join(name)));
    let mut freed = 0;
    for path in list(&dir()?)?.into_iter().chain(stores) {
        if let Ok(metadata) = path.symlink_metadata() {
            fs::remove_file(&path).with_context(|| format!("cannot remove {}", path.display()))?;
            freed += metadata.len();
        }
    }
    Ok(freed)
}

/// The paths in a directory that need not exist.
pub(super) fn list(dir: &Path) -> Result<Vec<PathBuf>> {
    match fs::read_dir(dir) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
        entries => entries
            .and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect())
            .with_context(|| format!("cannot list {}", dir.display())),
    }
}
