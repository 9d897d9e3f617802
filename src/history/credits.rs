//! Who wrote? A full mount reports each change with the state that it left, and a writer is
//! credited only with that state. So a later write behind the mount is not taken for theirs.

use std::iter;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use super::{Origin, Writer};
use crate::RelPath;
use crate::tree::{Kind, Meta};

/// How long a report outlives the round that could first use it. No change is held back as long.
pub const KEPT_FOR: Duration = Duration::from_secs(5);

/// How many reports are kept for one path or inode.
const PER_KEY: usize = 4;

/// While nothing can be recorded, reports pile up. Past this many, their writers are lost.
const MAX_KEYS: usize = 400_000;

#[derive(Clone, PartialEq, Eq, Hash)]
enum Key {
    Path(RelPath),
    Inode(u64, u64),
}

/// One change through the mount that has ended.
#[derive(Clone)]
struct Report {
    writer: Writer,
    ended: Instant,
    /// What was at the path afterwards.
    left: Option<Meta>,
}

/// The changes through a mount that may not be recorded yet.
#[derive(Default)]
pub struct Credits {
    /// Oldest first.
    ended: FxHashMap<Key, Vec<Report>>,
    under_way: Vec<(RelPath, Writer)>,
    /// By device and inode: files that the kernel writes without telling the mount.
    open_writers: FxHashMap<(u64, u64), Writer>,
    has_lost_some: bool,
}

impl Credits {
    pub fn begin(&mut self, path: &RelPath, writer: &Writer) {
        self.under_way.push((path.clone(), writer.clone()));
    }

    pub fn withdraw(&mut self, path: &RelPath, writer: &Writer) {
        let is_it = |(at, by): &(RelPath, Writer)| at == path && by == writer;
        if let Some(index) = self.under_way.iter().position(is_it) {
            self.under_way.swap_remove(index);
        }
    }

    pub fn add(&mut self, path: &RelPath, writer: &Writer, left: Option<Meta>) {
        if self.ended.len() >= MAX_KEYS {
            self.has_lost_some = true;
            return;
        }
        let file = left.as_ref().filter(|meta| meta.kind == Kind::File);
        let inode = file.map(|meta| Key::Inode(meta.dev, meta.ino));
        let report = Report {
            writer: writer.clone(),
            ended: Instant::now(),
            left,
        };
        for key in inode.into_iter().chain([Key::Path(path.clone())]) {
            let reports = self.ended.entry(key).or_default();
            reports.pop_if(|last| last.writer == *writer && last.kind() == report.kind());
            if reports.len() == PER_KEY {
                reports.remove(0);
            }
            reports.push(report.clone());
        }
    }

    pub fn set_open_writer(&mut self, inode: (u64, u64), writer: Option<Writer>) {
        match writer {
            Some(writer) => self.open_writers.insert(inode, writer),
            None => self.open_writers.remove(&inode),
        };
    }

    /// Who gave the file at `path` the state `now`, which was seen after `looked`.
    pub fn writer(&self, path: &RelPath, now: &Meta, looked: Instant) -> Option<Origin> {
        let of_inode = self.reports(Key::Inode(now.dev, now.ino));
        // The first to leave this state wrote it. Those after only moved or linked the file.
        let exact = of_inode.iter().find(|report| report.left_state(now));
        let open = self.open_writers.get(&(now.dev, now.ino));
        let overlapping = || of_inode.iter().find(|report| report.ended >= looked);
        // A file that is older than the change to its directory came with that directory.
        let with_directory = || {
            self.along(path).find(|report| {
                let left = report.left.as_ref();
                left.is_some_and(|dir| dir.kind == Kind::Dir && now.ctime_ns < dir.ctime_ns)
            })
        };
        let writer = (exact.map(Report::writer).or(open))
            .or_else(|| overlapping().map(Report::writer))
            .or_else(|| self.overlapping(path, looked))
            .or_else(|| with_directory().map(Report::writer));
        self.origin(writer)
    }

    /// Who removed or moved the file at `path`, which was missed after `looked`.
    pub fn remover(&self, path: &RelPath, looked: Instant) -> Option<Origin> {
        let own = self.reports(Key::Path(path.clone()));
        let since_last_write = || {
            own.iter()
                .rev()
                .take_while(|it| it.kind() != Some(Kind::File))
        };
        let last_write = own.iter().rfind(|it| it.kind() == Some(Kind::File));
        let with_directory = || {
            self.along(&path.parent()?)
                .filter(|report| last_write.is_none_or(|write| write.ended < report.ended))
                .find(|report| report.left.is_none())
        };
        let report = since_last_write().last().or_else(with_directory);
        self.origin(
            report
                .map(Report::writer)
                .or_else(|| self.overlapping(path, looked)),
        )
    }

    /// Drops the reports on `path` that a round which `began` then has accounted for.
    pub fn settle(&mut self, path: &RelPath, now: Option<&Meta>, began: Instant) {
        let inode = now.map(|meta| Key::Inode(meta.dev, meta.ino));
        for key in inode.into_iter().chain([Key::Path(path.clone())]) {
            if let Some(reports) = self.ended.get_mut(&key) {
                reports.retain(|report| report.ended >= began);
            }
        }
    }

    /// Drops the reports that no round after the one that `began` then can need.
    pub fn expire(&mut self, began: Instant) {
        self.ended.retain(|_, reports| {
            reports.retain(|report| report.ended + KEPT_FOR > began);
            !reports.is_empty()
        });
        self.ended.shrink_to(64);
        self.has_lost_some &= !self.ended.is_empty();
    }

    pub fn is_empty(&self) -> bool {
        self.ended.is_empty()
    }

    fn origin(&self, writer: Option<&Writer>) -> Option<Origin> {
        let lost = self.has_lost_some.then_some(Origin::Unknown);
        writer.cloned().map(Origin::Mount).or(lost)
    }

    /// Whoever changed `path`, or a directory above it, while it was being looked at.
    fn overlapping(&self, path: &RelPath, looked: Instant) -> Option<&Writer> {
        let ended = self.along(path).find(|report| report.ended >= looked);
        let under_way = self.under_way.iter().find(|(at, _)| path.starts_with(at));
        ended
            .map(Report::writer)
            .or(under_way.map(|(_, writer)| writer))
    }

    /// The reports on `path` and on each directory above it, nearest and newest first.
    fn along(&self, path: &RelPath) -> impl Iterator<Item = &Report> + use<'_> {
        let start = (!self.ended.is_empty()).then(|| path.clone());
        iter::successors(start, RelPath::parent)
            .flat_map(|at| self.reports(Key::Path(at)).iter().rev())
    }

    fn reports(&self, key: Key) -> &[Report] {
        self.ended.get(&key).map_or(&[], Vec::as_slice)
    }
}

impl Report {
    fn writer(&self) -> &Writer {
        &self.writer
    }

    fn kind(&self) -> Option<Kind> {
        self.left.as_ref().map(|meta| meta.kind)
    }

    /// The ctime is left out, since a rename changes it.
    fn left_state(&self, now: &Meta) -> bool {
        let state = |meta: &Meta| (meta.size, meta.mtime_ns, meta.mode);
        self.left.as_ref().map(state) == Some(state(now))
    }
}
