//! Reads files once, so that the bytes that are kept are the bytes that were hashed.

use std::cell::Cell;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use rayon::prelude::*;
use rusqlite::Connection;
use rustix::fs::{Mode, OFlags};

use super::contents::{self, Base, Missing, Packed};
use super::database::Settings;
use crate::extract::{has_private_key, is_confidential_name};
use crate::index::{MAX_TEXT_BYTES, is_gone};
use crate::tree::{DirTree, Kind, Meta, Tree, has_ticked_since};
use crate::{Digest, Hasher, RelPath, Result};

/// About how much is read before it is stored.
const BATCH_BYTES: u64 = 8 << 20;

/// What opening a file costs, in bytes of reading.
const FILE_COST: u64 = 8 << 10;

/// Less than this is not worth other threads.
const PARALLEL_BYTES: u64 = 256 << 10;

/// The space that contents leave free, so that the journal can go on.
const RESERVED_BYTES: u64 = 512 << 10;

/// A file to read.
pub struct Job {
    pub path: RelPath,
    pub size: u64,
    /// The content that it last had.
    pub previous: Option<Digest>,
}

/// A file as it was read.
#[derive(Clone, Debug)]
pub struct Captured {
    pub meta: Meta,
    /// `None` if the file is too large or cannot be read.
    pub digest: Option<Digest>,
    /// Whether any later change will show in `meta`.
    pub is_settled: bool,
}

/// What is to be stored of a file: its size, and its bytes or why not.
type Content = (u64, Result<Packed, Missing>);

/// Reads files, and keeps their contents within the limits.
pub struct Capture<'a> {
    pub tree: &'a DirTree,
    pub db: &'a Connection,
    pub database: &'a Path,
    /// Nothing is kept that would take the total size past this.
    pub ceiling: u64,
    /// Whether to keep contents even where the history keeps none.
    pub always_keeps: bool,
    /// Is lowered to the size of each content for which the disk has no space.
    pub space_wanted: &'a Cell<Option<u64>>,
}

impl Capture<'_> {
    /// Returns each job's file, or `None` where it is gone.
    pub fn run(&self, jobs: &[Job]) -> Result<Vec<Option<Captured>>> {
        let mut captured = Vec::with_capacity(jobs.len());
        while captured.len() < jobs.len() {
            let rest = &jobs[captured.len()..];
            let (count, bytes) = batch(rest.iter().map(|job| job.size));
            self.run_batch(&rest[..count], bytes, &mut captured)?;
        }
        Ok(captured)
    }

    fn run_batch(&self, jobs: &[Job], bytes: u64, out: &mut Vec<Option<Captured>>) -> Result<()> {
        let mut settings = Settings::read(self.db)?;
        settings.keeps |= self.always_keeps;
        let with_bases = jobs.iter().map(|job| {
            let base = job.previous.map(|digest| contents::base(self.db, digest));
            Ok((job, base.transpose()?.flatten()))
        });
        let jobs = with_bases.collect::<Result<Vec<_>>>()?;
        let tree = self.tree;
        let read = |&(job, base): &(&Job, Option<Base>)| read(tree, job, base, &settings);
        let results: Vec<_> = if bytes < PARALLEL_BYTES || jobs.len() == 1 {
            jobs.iter().map(read).collect()
        } else {
            jobs.par_iter().map(read).collect()
        };

        let mut free = free_space(self.database)?;
        let mut room = self.ceiling.saturating_sub(settings.stored);
        for ((job, _), result) in jobs.iter().zip(results) {
            let (captured, content) = match result {
                Ok((captured, content)) => (Some(captured), Some(content)),
                Err(error) if is_gone(&error) => (None, None),
                Err(_) => (self.unreadable(&job.path), None),
            };
            let digest = captured.as_ref().and_then(|captured| captured.digest);
            out.push(captured);
            let Some((digest, (size, packed))) = digest.zip(content) else {
                continue;
            };
            // A copy of a secret under another name is a secret too.
            if let Ok(_) | Err(Missing::Secret) = contents::find(self.db, digest)?.stream {
                continue;
            }
            let packed = packed.and_then(|packed| {
                let cost = packed.data.len() as u64;
                let room_left = room.checked_sub(cost).ok_or(Missing::NoRoom)?;
                if cost > free {
                    let least = self.space_wanted.get().map_or(cost, |it| it.min(cost));
                    self.space_wanted.set(Some(least));
                    return Err(Missing::DiskFull);
                }
                (free, room) = (free - cost, room_left);
                Ok(packed)
            });
            match packed {
                Ok(packed) => contents::put(self.db, digest, size, packed)?,
                Err(why) => contents::put_missing(self.db, digest, size, why)?,
            }
        }
        Ok(())
    }

    fn unreadable(&self, path: &RelPath) -> Option<Captured> {
        let meta = self.tree.stat(path).ok()?;
        Some(Captured {
            is_settled: false,
            ..Captured::unread(&meta)
        })
    }
}

impl Captured {
    /// A file of which only the listing is known.
    pub fn unread(meta: &Meta) -> Self {
        Self {
            meta: meta.clone(),
            digest: None,
            is_settled: has_ticked_since(meta.ctime_ns),
        }
    }
}

/// How many bytes of contents the disk of `database` can take.
pub fn free_space(database: &Path) -> Result<u64> {
    let disk = rustix::fs::statvfs(database)?;
    // Each byte is written twice: to the write-ahead log, and then to the database.
    Ok((disk.f_bavail * disk.f_frsize).saturating_sub(RESERVED_BYTES) / 2)
}

/// How many of the files with these sizes make one batch, and what they cost.
pub fn batch(sizes: impl Iterator<Item = u64>) -> (usize, u64) {
    let (mut count, mut bytes) = (0, 0_u64);
    for size in sizes {
        if bytes >= BATCH_BYTES {
            break;
        }
        (count, bytes) = (count + 1, bytes.saturating_add(size + FILE_COST));
    }
    (count, bytes)
}

/// Opens the regular file at `path`. Anything else counts as gone.
pub fn open(tree: &DirTree, path: &RelPath) -> io::Result<(File, Meta)> {
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY;
    let file = File::from(tree.open_beneath(path, flags, Mode::empty())?);
    match Meta::from(&rustix::fs::fstat(&file)?) {
        meta if meta.kind == Kind::File => Ok((file, meta)),
        _ => Err(rustix::io::Errno::NOENT.into()),
    }
}

fn read(
    tree: &DirTree,
    job: &Job,
    base: Option<Base>,
    settings: &Settings,
) -> io::Result<(Captured, Content)> {
    let (file, meta) = open(tree, &job.path)?;
    let mut captured = Captured::unread(&meta);
    // What is appended from now on comes with an event of its own.
    let mut file = file.take(meta.size);
    let mut hasher = Hasher::default();
    if !settings.keeps || meta.size > settings.limits.file_bytes {
        if meta.size <= MAX_TEXT_BYTES {
            let capacity = meta.size.clamp(1, 256 << 10) as usize;
            io::copy(
                &mut io::BufReader::with_capacity(capacity, file),
                &mut hasher,
            )?;
            captured.digest = Some(hasher.finish());
        }
        let why = match settings.keeps {
            true => Missing::TooLarge,
            false => Missing::NotKept,
        };
        return Ok((captured, (meta.size, Err(why))));
    }

    let mut content = Vec::with_capacity(meta.size as usize);
    file.read_to_end(&mut content)?;
    let size = content.len() as u64;
    let base = base.filter(|base| base.size <= size);
    let (start, rest) = content.split_at(base.map_or(0, |base| base.size as usize));
    hasher.update(start);
    let base = base.filter(|base| hasher.clone().finish() == base.digest);
    hasher.update(rest);
    captured.digest = Some(hasher.finish());
    let is_secret =
        size > 0 && (is_confidential_name(job.path.name()) || has_private_key(&content));
    let packed = match is_secret {
        true => Err(Missing::Secret),
        false => Ok(Packed::new(&content, base)?),
    };
    Ok((captured, (size, packed)))
}
