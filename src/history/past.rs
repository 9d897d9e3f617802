//! The files as they were at one moment: the present ones, with every later change undone.

use std::collections::BTreeMap;
use std::io;
use std::iter;
use std::sync::Arc;

use rusqlite::Connection;
use rustc_hash::FxHashMap;
use rustix::io::Errno;

use super::database::{Settings, value};
use super::journal::touching;
use super::{Change, Journal, Moment, Version, contents, files};
use crate::index::{Rules, is_marker};
use crate::source::Source;
use crate::tree::{DirEntry, Kind, Meta, ReadAt, Tree};
use crate::{Error, ErrorKind, RelPath, Result};

/// A file that is not as it was. `None` means that there is no file.
#[derive(Clone, Debug)]
pub struct Difference {
    /// The file.
    pub path: RelPath,
    /// What it held then.
    pub then: Option<Version>,
    /// What it holds now.
    pub now: Option<Version>,
}

/// What `changes`, which are all those since `moment` and oldest first, did to each path.
pub(super) fn net_effects(changes: &[Change], moment: Moment) -> BTreeMap<RelPath, Difference> {
    let mut differences = BTreeMap::new();
    for change in changes {
        let is_after_gap = change.dropped_id.is_some_and(|id| id > moment.last_id);
        for (path, before, after) in change.effects() {
            let first = || Difference {
                path: path.clone(),
                then: if is_after_gap {
                    Some(Version::UNKNOWN)
                } else {
                    before
                },
                now: None,
            };
            differences.entry(path.clone()).or_insert_with(first).now = after;
        }
    }
    differences
}

impl Difference {
    /// Whether the file is known to be as it was after all.
    pub(super) fn is_empty(&self) -> bool {
        match (&self.then, &self.now) {
            (Some(then), Some(now)) => then.is_same(now),
            (then, now) => then.is_none() && now.is_none(),
        }
    }
}

impl Journal {
    /// The files of `source` that are not as they were at `moment`, in order.
    pub fn differences(
        self: &Arc<Self>,
        source: &Source,
        moment: Moment,
    ) -> Result<Vec<Difference>> {
        let changes = self.read(|db| touching(db, &RelPath::root(), moment.last_id))?;
        let mut was_skipped = self.at(moment).skip_rules(source)?;
        let all = net_effects(&changes, moment).into_values();
        Ok(all
            .filter(|it| !it.is_empty() && !was_skipped(&it.path))
            .collect())
    }

    /// Which content of `difference` cannot be had, and why.
    pub fn why_incomplete(&self, difference: &Difference) -> Result<Option<String>> {
        for (side, version) in [("earlier", &difference.then), ("later", &difference.now)] {
            if let Some(version) = version
                && let Some(why) = self.why_missing(version)?
            {
                return Ok(Some(format!("its {side} content is {why}")));
            }
        }
        Ok(None)
    }

    /// The canonical files as they were at `moment`.
    pub fn at(self: &Arc<Self>, moment: Moment) -> Past {
        let journal = self.clone();
        Past { journal, moment }
    }

    /// Opens `version`, which has `size` bytes. One that is not kept gives `ENODATA`.
    pub(super) fn open_version(&self, version: &Version, size: u64) -> io::Result<Box<dyn ReadAt>> {
        match self.content(version)? {
            Ok(content) if content.len() as u64 == size => Ok(Box::new(content)),
            Ok(_) => Err(Errno::STALE.into()),
            Err(why) => Err(Error::new(ErrorKind::NotKept, why.to_string()).into()),
        }
    }
}

/// When `moment` began, in nanoseconds since 1970.
pub(super) fn start_of(db: &Connection, moment: Moment) -> Result<i64> {
    let sql = "SELECT time_ns FROM history WHERE id <= ? ORDER BY id DESC";
    match value(db, sql, [moment.last_id])? {
        Some(time) => Ok(time),
        None => Ok(Settings::read(db)?.earliest_ns()),
    }
}

/// The size of `version`, or 0 if that is not known.
pub(super) fn size_of(db: &Connection, version: &Version) -> Result<u64> {
    let stored = version.digest.map(|digest| contents::find(db, digest));
    Ok(stored.transpose()?.map_or(0, |stored| stored.size))
}

/// How a directory is shown, or a file with this version and size. Only their owner can read them.
pub(super) fn meta(file: Option<(&Version, u64)>, time_ns: i64) -> Meta {
    Meta {
        kind: file.map_or(Kind::Dir, |_| Kind::File),
        mode: file.map_or(0o700, |(version, _)| 0o600 | version.permissions() & 0o100),
        uid: rustix::process::geteuid().as_raw(),
        gid: rustix::process::getegid().as_raw(),
        size: file.map_or(0, |(_, size)| size),
        nlink: 1,
        dev: 0,
        ino: 0,
        mtime_ns: time_ns.into(),
        ctime_ns: 0,
        digest: file.and_then(|(version, _)| version.digest),
    }
}

/// A directory's entries by name: a file with its size, or `None` for a directory.
type Entries = BTreeMap<Box<[u8]>, Option<(Version, u64)>>;

/// The canonical files as they were at one moment. A file whose content is not kept is listed, and
/// opening it gives `ENODATA`.
pub struct Past {
    journal: Arc<Journal>,
    moment: Moment,
}

impl Past {
    /// Tells the files that were skipped at that moment. The journal has such a file as new once
    /// `.ignore` no longer names it, though it may have been there all along.
    pub(super) fn skip_rules(
        &self,
        source: &Source,
    ) -> Result<impl FnMut(&RelPath) -> bool + use<>> {
        let mut rules = Rules::new(source);
        for (dir, entries) in &self.state()?.dirs {
            if entries.keys().any(|name| is_marker(name)) {
                rules.reload(self, dir, &self.list(dir)?);
            }
        }
        let (file, dir) = (meta(Some((&Version::UNKNOWN, 0)), 0), meta(None, 0));
        Ok(move |path: &RelPath| {
            let mut above = iter::successors(path.parent(), RelPath::parent);
            rules.reason(path, &file).is_some() || above.any(|it| rules.reason(&it, &dir).is_some())
        })
    }

    /// Only a few states are in memory at a time, however many are in use.
    fn state(&self) -> Result<Arc<State>> {
        let Self { journal, moment } = self;
        let mut states = journal.states.lock();
        let load = || journal.read(|db| State::load(db, *moment)).map(Arc::new);
        states.try_get_or_insert(*moment, load).cloned()
    }
}

/// The directories of a [`Past`].
pub(super) struct State {
    dirs: FxHashMap<RelPath, Entries>,
    time_ns: i64,
}

impl State {
    fn load(db: &Connection, moment: Moment) -> Result<Self> {
        let mut past = Self {
            dirs: FxHashMap::from_iter([(RelPath::root(), Entries::new())]),
            time_ns: start_of(db, moment)?,
        };
        let root = RelPath::root();
        let changed = net_effects(&touching(db, &root, moment.last_id)?, moment);
        for (path, known) in files::below(db, &[root])? {
            if !changed.contains_key(&path) && known.hidden_id.is_none_or(|id| id > moment.last_id)
            {
                past.add(&path, Some((known.version(), known.size.unwrap_or(0))));
            }
        }
        for (path, difference) in changed {
            if let Some(version) = difference.then {
                past.add(&path, Some((version, size_of(db, &version)?)));
            }
        }
        Ok(past)
    }

    /// Adds an entry and the directories above it.
    fn add(&mut self, path: &RelPath, mut file: Option<(Version, u64)>) {
        let mut path = path.clone();
        while let Some(dir) = path.parent() {
            let is_new = !self.dirs.contains_key(&dir);
            let entries = self.dirs.entry(dir.clone()).or_default();
            entries.insert(path.name().into(), file.take());
            if !is_new {
                break;
            }
            path = dir;
        }
    }

    fn find(&self, path: &RelPath) -> io::Result<Option<&(Version, u64)>> {
        let Some(dir) = path.parent() else {
            return Ok(None);
        };
        let found = self.dirs.get(&dir).and_then(|dir| dir.get(path.name()));
        Ok(found.ok_or(Errno::NOENT)?.as_ref())
    }

    fn describe(&self, file: Option<&(Version, u64)>) -> Meta {
        meta(file.map(|(version, size)| (version, *size)), self.time_ns)
    }
}

impl Tree for Past {
    fn stat(&self, path: &RelPath) -> io::Result<Meta> {
        let state = self.state()?;
        Ok(state.describe(state.find(path)?))
    }

    fn list(&self, dir: &RelPath) -> io::Result<Vec<DirEntry>> {
        let state = self.state()?;
        let entries = state.dirs.get(dir).ok_or(Errno::NOENT)?.iter();
        let entries = entries.map(|(name, file)| DirEntry {
            name: name.to_vec(),
            meta: state.describe(file.as_ref()),
        });
        Ok(entries.collect())
    }

    fn open(&self, file: &RelPath) -> io::Result<Box<dyn ReadAt>> {
        let (version, size) = *self.state()?.find(file)?.ok_or(Errno::ISDIR)?;
        self.journal.open_version(&version, size)
    }

    fn read_link(&self, _: &RelPath) -> io::Result<Vec<u8>> {
        Err(Errno::INVAL.into())
    }
}
