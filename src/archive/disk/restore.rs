//! Makes entries in a fresh, private directory.
//!
//! Each is made by one name in a directory that was opened without following a symlink, and never
//! over something that exists, so no link can lead a write elsewhere.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs::File;
use std::io::Write;
use std::os::fd::{AsFd, OwnedFd};

use parking_lot::Mutex;
use rayon::prelude::*;
use rustix::fs::{self, AtFlags, Gid, Mode, OFlags, Stat, Timespec, Timestamps, Uid};

use super::capture::Captured;
use crate::archive::Job;
use crate::archive::defect::Fault;
use crate::archive::format::decoder::Sink;
use crate::archive::format::tree::split;
use crate::tree::{DirTree, Kind, Meta};
use crate::{Context, RelPath, Result};

/// Linux takes one byte less than the format allows.
pub const LONGEST_TARGET: usize = 4095;

/// The times that the filesystem could not hold, each with the one that it holds instead.
pub type InexactTimes = BTreeMap<i128, i128>;

/// Passes a file's content to a sink.
pub type ReadContent<'a> = dyn Fn(&Captured, &mut Sink<'_>) -> Result<(), Fault> + Sync + 'a;

/// The mode that an entry gets on disk. Setuid and setgid are never live, and an ordinary user,
/// who will own it all, must be able to read it to export it again.
pub fn live_mode(mode: u32, kind: Kind, with_owners: bool) -> u32 {
    let readable = match kind {
        Kind::Symlink => return 0o777,
        _ if with_owners => 0,
        Kind::Dir => 0o500,
        _ => 0o400,
    };
    mode & !0o6000 | readable
}

/// Whether all of `entries` can be given their owners. It is tried out on a nameless file, since
/// even root may be unable to: in a user namespace, or on some filesystems.
pub fn can_set_owners(trial: &File, entries: &[Captured]) -> bool {
    let owners = entries.iter().map(|found| (found.meta.uid, found.meta.gid));
    let can_set = |(uid, gid)| {
        std::os::unix::fs::fchown(trial, Some(uid), Some(gid)).is_ok()
            && fs::fstat(trial).is_ok_and(|stat| (stat.st_uid, stat.st_gid) == (uid, gid))
    };
    rustix::process::geteuid().is_root() && BTreeSet::from_iter(owners).into_iter().all(can_set)
}

pub struct Restore<'a> {
    pub into: &'a DirTree,
    pub with_owners: bool,
    pub read_content: &'a ReadContent<'a>,
    pub job: &'a Job,
}

impl Restore<'_> {
    /// Makes `entries`, among which a directory comes before what is in it.
    pub fn run(&self, entries: &[Captured]) -> Result<InexactTimes, Fault> {
        let (mut dirs, mut leaves, mut links) = (Vec::new(), Vec::new(), Vec::new());
        let mut first_names = HashMap::new();
        for found in entries {
            let first = found
                .shared_inode()
                .map(|i| *first_names.entry(i).or_insert(&found.path));
            match first.filter(|first| **first != found.path) {
                Some(first) => links.push((found, first)),
                None if found.meta.kind == Kind::Dir => dirs.push(found),
                None => leaves.push(found),
            }
        }
        self.job
            .begin("writing", leaves.iter().map(|found| found.meta.size).sum());
        let inexact = Mutex::new(InexactTimes::new());
        let compare = |found: &Captured, stat: Stat| {
            let (wanted, got) = (found.meta.mtime_ns, Meta::from(&stat).mtime_ns);
            if wanted != got {
                inexact.lock().insert(wanted, got);
            }
        };

        for siblings in dirs.chunk_by(are_siblings) {
            let parent = self.parent(&siblings[0].path)?;
            for Captured { path, .. } in siblings {
                fs::mkdirat(&parent, path.name(), Mode::RWXU).with_context(|| path)?;
            }
        }
        let runs = leaves
            .chunk_by(are_siblings)
            .flat_map(|run| run.chunks(256));
        runs.collect::<Vec<_>>()
            .par_iter()
            .with_max_len(16)
            .try_for_each(|siblings| {
                let parent = self.parent(&siblings[0].path)?;
                for found in *siblings {
                    compare(found, self.make_leaf(&parent, found)?);
                }
                Ok::<_, Fault>(())
            })?;
        for (Captured { path, .. }, file) in links {
            let (from, to) = (self.parent(file)?, self.parent(path)?);
            fs::linkat(from, file.name(), to, path.name(), AtFlags::empty())
                .with_context(|| path)?;
        }
        // Last, since making an entry changes its directory's time and needs its write permission.
        dirs.par_iter().try_for_each(|found| {
            let flags = OFlags::RDONLY | OFlags::DIRECTORY;
            let dir = self.into.open_beneath(&found.path, flags, Mode::empty());
            let stat = dir.and_then(|dir| self.set_attributes(dir, &found.meta));
            stat.map(|stat| compare(found, stat))
                .with_context(|| &found.path)
        })?;
        Ok(inexact.into_inner())
    }

    fn parent(&self, path: &RelPath) -> Result<OwnedFd> {
        self.job.cancel.check()?;
        let parent = path.parent().unwrap_or_default();
        let flags = OFlags::PATH | OFlags::DIRECTORY;
        self.into
            .open_beneath(&parent, flags, Mode::empty())
            .context(&parent)
    }

    fn make_leaf(&self, parent: &OwnedFd, found: &Captured) -> Result<Stat, Fault> {
        let place = || &found.path;
        if found.meta.kind == Kind::Symlink {
            return Ok(self.make_symlink(parent, found).with_context(place)?);
        }
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let file = fs::openat(parent, found.path.name(), flags, self.mode(&found.meta));
        let mut file = File::from(file.with_context(place)?);
        (self.read_content)(found, &mut |piece| {
            file.write_all(piece).with_context(place)?;
            Ok(self.job.advance(piece.len())?)
        })?;
        Ok(self.set_attributes(file, &found.meta).with_context(place)?)
    }

    fn make_symlink(&self, parent: &OwnedFd, found: &Captured) -> rustix::io::Result<Stat> {
        let (name, itself) = (found.path.name(), AtFlags::SYMLINK_NOFOLLOW);
        let target = &found.target[..found.target.len().min(LONGEST_TARGET)];
        fs::symlinkat(target, parent, name)?;
        if self.with_owners {
            let (uid, gid) = owner(&found.meta);
            fs::chownat(parent, name, uid, gid, itself)?;
        }
        fs::utimensat(parent, name, &times(&found.meta), itself)?;
        fs::statat(parent, name, itself)
    }

    fn set_attributes(&self, handle: impl AsFd, meta: &Meta) -> rustix::io::Result<Stat> {
        // Asking costs far less than setting, and most are right already.
        let now = fs::fstat(&handle)?;
        if self.with_owners && (now.st_uid, now.st_gid) != (meta.uid, meta.gid) {
            let (uid, gid) = owner(meta);
            fs::fchown(&handle, uid, gid)?;
        }
        if Mode::from_raw_mode(now.st_mode) != self.mode(meta) {
            fs::fchmod(&handle, self.mode(meta))?;
        }
        fs::futimens(&handle, &times(meta))?;
        fs::fstat(&handle)
    }

    fn mode(&self, meta: &Meta) -> Mode {
        Mode::from_raw_mode(live_mode(meta.mode, meta.kind, self.with_owners))
    }
}

fn are_siblings(a: &&Captured, b: &&Captured) -> bool {
    split(a.path.as_bytes()).0 == split(b.path.as_bytes()).0
}

fn owner(meta: &Meta) -> (Option<Uid>, Option<Gid>) {
    (Some(Uid::from_raw(meta.uid)), Some(Gid::from_raw(meta.gid)))
}

fn times(meta: &Meta) -> Timestamps {
    const NANOS: i128 = 1_000_000_000;
    let seconds = meta.mtime_ns.div_euclid(NANOS);
    let time = Timespec {
        tv_sec: seconds.clamp(i64::MIN.into(), i64::MAX.into()) as i64,
        tv_nsec: meta.mtime_ns.rem_euclid(NANOS) as _,
    };
    Timestamps {
        last_access: time,
        last_modification: time,
    }
}
