//! `work.json`: an imported Work's identity, and all that an export needs besides its files.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use base64_simd::STANDARD as BASE64;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::archive::disk::staging;
use crate::archive::format::limits;
use crate::{Digest, Error, Result};

pub const RECORD_FILE: &str = "work.json";
/// Raised whenever an older workfs would misread the record. Every later one reads this version.
pub const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    pub workfs_record: u32,
    pub id: String,
    pub imported_at: String,
    pub origin: Origin,
    /// If not, whoever owns this file stands in for the owners in `trees`.
    pub owners_restored: bool,
    /// The times that the filesystem could not hold, with those that it holds instead. Both are
    /// nanoseconds in decimal.
    pub inexact_times: BTreeMap<String, String>,
    pub drafts: Vec<Draft>,
    /// The tree blobs by digest, as base64 of zstd. They have what the disk does not: owners, setuid
    /// bits, overlong names, and the digest of each file that has since been changed or deleted.
    pub trees: BTreeMap<String, String>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Origin {
    pub file: String,
    pub digest: Digest,
    pub manifest_digest: Digest,
    pub format_version: u8,
    pub source_name: String,
    pub source_work_id: String,
}

/// A context that was made here.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Draft {
    /// Its id in the identity map.
    pub source_id: String,
    /// Once applied it is history, like the contexts that were imported.
    pub applied: bool,
    /// Its row for the manifest: as it was copied, or as it was applied.
    pub context: Value,
}

impl Record {
    pub fn read(path: &Path) -> Result<Self> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Version {
            workfs_record: u32,
        }
        if !path.metadata()?.is_file() {
            return Err(damaged("not a regular file"));
        }
        let text = fs::read(path)?;
        let version: Version = serde_json::from_slice(&text).map_err(damaged)?;
        if version.workfs_record > VERSION {
            return Err(Error::invalid("a newer workfs wrote it; use that one"));
        }
        serde_json::from_slice(&text).map_err(damaged)
    }

    /// Replaces the file at `path` in one step, keeping its owner.
    pub fn write(&self, path: &Path) -> Result<()> {
        let next = staging::partial_path(path);
        let _ = fs::remove_file(&next);
        let mut options = File::options();
        let mut file = options
            .write(true)
            .create_new(true)
            .mode(0o600)
            .open(&next)?;
        if let Ok(old) = rustix::fs::stat(path) {
            std::os::unix::fs::fchown(&file, Some(old.st_uid), Some(old.st_gid))?;
        }
        file.write_all((serde_json::to_string_pretty(self)? + "\n").as_bytes())?;
        file.sync_all()?;
        Ok(fs::rename(next, path)?)
    }

    /// A tree blob in the form that [`Record::trees`] holds.
    pub fn pack_tree(text: &[u8]) -> Result<(String, String)> {
        let packed = BASE64.encode_to_string(zstd::bulk::compress(text, 1)?);
        Ok((Digest::of(text).to_string(), packed))
    }

    pub fn tree(&self, digest: &str) -> Result<Vec<u8>> {
        let unpack = || {
            let packed = BASE64.decode_to_vec(self.trees.get(digest)?).ok()?;
            let text = zstd::bulk::decompress(&packed, limits::DOCUMENT.0 as usize).ok()?;
            (Digest::from_hex(digest)? == Digest::of(&text)).then_some(text)
        };
        unpack().ok_or_else(|| damaged(format_args!("tree {digest} cannot be read")))
    }
}

fn damaged(cause: impl std::fmt::Display) -> Error {
    Error::invalid(format!(
        "damaged ({cause}); import the archive again and copy your edits over"
    ))
}

/// A new id such as piwork would accept: `kind`, a hyphen and 32 random hex digits.
pub fn new_id(kind: &str) -> Result<String> {
    let mut random = [0; 16];
    rustix::rand::getrandom(&mut random, rustix::rand::GetRandomFlags::empty())?;
    Ok(format!("{kind}-{:032x}", u128::from_ne_bytes(random)))
}

/// The time to record, in whole seconds: `SOURCE_DATE_EPOCH` if that is set.
pub fn now() -> Result<String> {
    let time = match std::env::var_os("SOURCE_DATE_EPOCH").filter(|value| !value.is_empty()) {
        None => Timestamp::now(),
        Some(value) => value
            .to_str()
            .and_then(|text| {
                Timestamp::from_second(text.parse::<u64>().ok()?.try_into().ok()?).ok()
            })
            .ok_or_else(|| Error::invalid("SOURCE_DATE_EPOCH must be seconds since 1970"))?,
    };
    Ok(format!("{time:.0}"))
}
