//! Kept contents: compressed, stored once, and found by their digest.

use std::fmt;

use rusqlite::types::{FromSql, FromSqlError, FromSqlResult, ValueRef};
use rusqlite::{Connection, params};
use rustc_hash::FxHashMap;

use super::database::{run, select, value};
use crate::{Digest, Error, Result};

/// Why a version's content cannot be had.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Missing {
    /// It was seen while only the journal was kept.
    NotKept,
    /// It was never read.
    NotRead,
    /// The changes that would tell which content it was have been dropped.
    Unknown,
    /// It is a `.env` file or a private key.
    Secret,
    /// It was over the limit for one file.
    TooLarge,
    /// It was dropped, or never kept, to stay under the total size.
    NoRoom,
    /// There was no space for it.
    DiskFull,
    /// It was over the age limit.
    TooOld,
    /// `workfs forget` erased it.
    Forgotten,
}

impl Missing {
    /// The reasons that are stored, with their names in the journal.
    const STORED: [(Self, &str); 6] = [
        (Self::Secret, "secret"),
        (Self::TooLarge, "too-large"),
        (Self::NoRoom, "no-room"),
        (Self::DiskFull, "disk-full"),
        (Self::TooOld, "too-old"),
        (Self::Forgotten, "forgotten"),
    ];

    fn stored_name(self) -> Option<&'static str> {
        let mut stored = Self::STORED.into_iter();
        stored.find_map(|(reason, name)| (reason == self).then_some(name))
    }
}

impl FromSql for Missing {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        let text = value.as_str()?;
        let mut stored = Self::STORED.into_iter();
        let reason = stored.find_map(|(reason, name)| (name == text).then_some(reason));
        reason.ok_or(FromSqlError::InvalidType)
    }
}

impl fmt::Display for Missing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::NotKept => "not kept: no contents were being kept at the time",
            Self::NotRead => "not kept: it was unreadable, too large or changed before it was read",
            Self::Unknown => "no longer kept: the file's changes were thinned out",
            Self::Secret => "not kept: it is a .env file or holds a private key",
            Self::TooLarge => "not kept: it is over the size limit for one file",
            Self::NoRoom => "not kept: history was over its total size",
            Self::DiskFull => "not kept: the disk was full",
            Self::TooOld => "no longer kept: it is over the age limit",
            Self::Forgotten => "no longer kept: it was erased by `workfs forget`",
        })
    }
}

/// What the store knows of one content.
#[derive(Clone, Copy, Debug)]
pub struct Stored {
    pub size: u64,
    /// The stream that starts with it.
    pub stream: Result<i64, Missing>,
}

/// A kept content that ends its stream, so that an append can continue it.
#[derive(Clone, Copy, Debug)]
pub struct Base {
    pub digest: Digest,
    pub size: u64,
    stream: i64,
}

/// A content that is ready to be stored.
pub struct Packed {
    /// If the content starts with this one, `data` holds only the rest.
    pub base: Option<Base>,
    pub data: Vec<u8>,
}

impl Packed {
    pub fn new(content: &[u8], base: Option<Base>) -> std::io::Result<Self> {
        let rest = &content[base.map_or(0, |base| base.size as usize)..];
        let data = zstd::bulk::compress(rest, zstd::DEFAULT_COMPRESSION_LEVEL)?;
        Ok(Self { base, data })
    }
}

pub fn find(db: &Connection, digest: Digest) -> Result<Stored> {
    let sql = "SELECT size, stream, missing FROM contents WHERE sha256 = ?";
    let mut found = select(db, sql, [digest], |row| {
        let stream = match row.get(1)? {
            Some(stream) => Ok(stream),
            None => Err(row.get(2)?),
        };
        let size = row.get(0)?;
        Ok(Stored { size, stream })
    })?;
    Ok(found.pop().unwrap_or(Stored {
        size: 0,
        stream: Err(Missing::NotKept),
    }))
}

/// The content with this digest, if an append to it could continue its stream.
pub fn base(db: &Connection, digest: Digest) -> Result<Option<Base>> {
    let Stored {
        size,
        stream: Ok(stream),
    } = find(db, digest)?
    else {
        return Ok(None);
    };
    let base = Base {
        digest,
        size,
        stream,
    };
    Ok((size > 0 && stream_length(db, stream)? == size).then_some(base))
}

fn stream_length(db: &Connection, stream: i64) -> Result<u64> {
    Ok(value(db, "SELECT max(end) FROM blocks WHERE stream = ?", [stream])?.unwrap_or(0))
}

/// Stores a content that is not kept yet.
pub fn put(db: &Connection, digest: Digest, size: u64, packed: Packed) -> Result<()> {
    let stream = match packed.base {
        Some(base) if stream_length(db, base.stream)? == base.size => base.stream,
        // Two copies of one file have grown in different ways.
        Some(base) => {
            let stream = new_stream(db)?;
            let sql =
                "INSERT INTO blocks SELECT ?, end, data FROM blocks WHERE stream = ? AND end <= ?";
            run(db, sql, params![stream, base.stream, base.size])?;
            stream
        }
        None => new_stream(db)?,
    };
    let sql = "INSERT INTO blocks VALUES (?, ?, ?)";
    run(db, sql, params![stream, size, packed.data])?;
    let sql = "REPLACE INTO contents VALUES (?, ?, ?, NULL)";
    run(db, sql, params![digest, size, stream]).map(drop)
}

fn new_stream(db: &Connection) -> Result<i64> {
    Ok(value(db, "SELECT max(stream) FROM blocks", [])?.unwrap_or(0) + 1)
}

/// Notes why a content is not kept. One that was kept stays on disk until [`collect_garbage`].
pub fn put_missing(db: &Connection, digest: Digest, size: u64, why: Missing) -> Result<()> {
    let Some(why) = why.stored_name() else {
        return Ok(());
    };
    let sql = "REPLACE INTO contents VALUES (?, ?, NULL, ?)";
    run(db, sql, params![digest, size, why]).map(drop)
}

/// Gives up those of `digests` that are kept, and returns how many they were.
pub fn remove(
    db: &Connection,
    digests: impl IntoIterator<Item = Digest>,
    why: Missing,
) -> Result<u64> {
    let mut count = 0;
    for digest in digests {
        let stored = find(db, digest)?;
        // Any file may become empty, and must then be restorable.
        if stored.stream.is_ok() && stored.size > 0 {
            put_missing(db, digest, stored.size, why)?;
            count += 1;
        }
    }
    if count > 0 {
        collect_garbage(db)?;
    }
    Ok(count)
}

/// Cuts each stream back to the longest content that is kept of it.
pub fn collect_garbage(db: &Connection) -> Result<()> {
    let pair = |row: &rusqlite::Row<'_>| <(i64, i64)>::try_from(row);
    let sql = "SELECT stream, max(size) FROM contents WHERE stream NOT NULL GROUP BY 1";
    let needed = FxHashMap::from_iter(select(db, sql, [], pair)?);
    let sql = "SELECT stream, max(end) FROM blocks GROUP BY 1";
    for (stream, length) in select(db, sql, [], pair)? {
        let needed = needed.get(&stream).copied().unwrap_or(-1);
        if needed < length {
            let sql = "DELETE FROM blocks WHERE stream = ? AND end > ?";
            run(db, sql, [stream, needed])?;
        }
    }
    Ok(())
}

/// The bytes with this digest, which are checked against it. It needs a transaction.
pub fn load(db: &Connection, digest: Digest) -> Result<Result<Vec<u8>, Missing>> {
    let stored = find(db, digest)?;
    let stream = match stored.stream {
        Ok(stream) => stream,
        Err(why) => return Ok(Err(why)),
    };
    let sql = "SELECT data FROM blocks WHERE stream = ? AND end <= ? ORDER BY end";
    let frames = select(db, sql, params![stream, stored.size], |row| {
        row.get::<_, Vec<u8>>(0)
    })?;
    let capacity = stored.size.min(super::Limits::LARGEST_FILE) as usize;
    match zstd::bulk::decompress(&frames.concat(), capacity) {
        Ok(content) if Digest::of(&content) == digest => Ok(Ok(content)),
        _ => Err(Error::other(format!(
            "the kept content {digest:.7} is damaged"
        ))),
    }
}
