//! Every version of each file, as a tree in which a file's path is a directory.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::Arc;

use parking_lot::Mutex;
use rusqlite::Connection;
use rustix::io::Errno;

use super::database::{Settings, at_or_below, last_id, select};
use super::journal::{changes_where, lineage, touching};
use super::past::{meta, size_of};
use super::{Journal, Version, contents, files, timestamp};
use crate::tree::{DirEntry, Meta, ReadAt, Tree};
use crate::{Error, ErrorKind, RelPath, Result};

/// A longer extension is left off a version's name, which must fit in 255 bytes.
const MAX_EXTENSION: usize = 200;

/// One version of a file.
#[derive(Clone, Debug)]
pub struct NamedVersion {
    /// The change that made it, or 0 if it was there first.
    pub id: i64,
    /// The time of that change.
    pub time_ns: i64,
    /// What the file held.
    pub version: Version,
}

impl NamedVersion {
    /// Its name among the versions of `path`. Such names sort oldest first.
    pub fn name(&self, path: &RelPath) -> Vec<u8> {
        // A colon would end the path in `path:line:text`.
        let time = timestamp(self.time_ns).replace(':', "");
        let mut name = format!("{time}-{:08}", self.id).into_bytes();
        if let Some(extension) = path.extension().filter(|it| it.len() <= MAX_EXTENSION) {
            name.push(b'.');
            name.extend(extension);
        }
        name
    }
}

/// What has been at one path, and is there no more.
pub struct Replaced {
    /// Where it was.
    pub path: RelPath,
    /// Where the file is now, unless it was deleted.
    pub present_path: RelPath,
    /// Oldest first.
    pub versions: Vec<NamedVersion>,
}

impl Journal {
    /// What has been at `path`, oldest first. A file that was moved to a new path brings its
    /// versions along.
    pub fn versions(&self, path: &RelPath) -> Result<Vec<NamedVersion>> {
        self.read(|db| versions(db, path))
    }

    /// Each path at or below `top` at which there has been a file.
    pub fn paths(&self, top: &RelPath) -> Result<BTreeSet<RelPath>> {
        let places = [
            ("files", "path"),
            ("history", "path"),
            ("history", "old_path"),
        ];
        let selects = places.map(|(table, column)| {
            let condition = match top.is_root() {
                true => format!("{column} > ?1"),
                false => at_or_below(column),
            };
            format!("SELECT {column} FROM {table} WHERE {condition}")
        });
        let paths = self.read(|db| select(db, &selects.join(" UNION "), [top], |row| row.get(0)));
        Ok(BTreeSet::from_iter(paths?))
    }

    /// Fails unless there has been a file at or below `top`, or that is the root.
    pub(super) fn check_recorded(&self, top: &RelPath) -> Result<()> {
        if top.is_root() || !self.paths(top)?.is_empty() {
            return Ok(());
        }
        let message = format!("{top}: no such file in the history");
        Err(Error::new(ErrorKind::NotFound, message))
    }

    /// The files at or below `tops` that have held something else, or all if there are no `tops`.
    /// A content is given once, and not at all if a later one merely continues it.
    pub fn replaced_versions(&self, tops: &[RelPath]) -> Result<Vec<Replaced>> {
        tops.iter().try_for_each(|top| self.check_recorded(top))?;
        let mut moved_to = BTreeMap::new();
        let mut changed = BTreeSet::new();
        let all = self.read(|db| touching(db, &RelPath::root(), 0))?;
        // From the newest back, so that each rename knows where its file is now.
        for change in all.iter().rev() {
            let end = moved_to.get(&change.path).unwrap_or(&change.path).clone();
            moved_to.entry(change.path.clone()).or_insert(end.clone());
            match &change.old_path {
                Some(old_path) => _ = moved_to.entry(old_path.clone()).or_insert(end),
                None => changed.extend(change.before.map(|_| &change.path)),
            }
        }
        let mut files = Vec::new();
        for path in changed {
            let present_path = moved_to[path].clone();
            let is_wanted = |top| path.starts_with(top) || present_path.starts_with(top);
            if !tops.is_empty() && !tops.iter().any(is_wanted) {
                continue;
            }
            let now = self.current(&present_path)?.and_then(|now| now.digest);
            let (mut streams, mut versions) = (BTreeMap::new(), Vec::new());
            for named in self.versions(path)?.into_iter().rev() {
                let digest = named.version.digest;
                let stored = digest.map(|digest| self.read(|db| contents::find(db, digest)));
                let is_covered = stored.transpose()?.is_some_and(|stored| {
                    let longest = streams.entry(stored.stream.ok()).or_insert(0);
                    let is_covered = stored.stream.is_ok() && stored.size <= *longest;
                    *longest = stored.size.max(*longest);
                    is_covered
                });
                versions.extend((!is_covered && (now.is_none() || digest != now)).then_some(named));
            }
            versions.reverse();
            files.push(Replaced {
                path: path.clone(),
                present_path,
                versions,
            });
        }
        Ok(files)
    }

    /// What `path` holds now, if it is a canonical file.
    pub fn current(&self, path: &RelPath) -> Result<Option<Version>> {
        let known = self.read(|db| files::get(db, path))?;
        Ok(known
            .filter(|it| it.hidden_id.is_none())
            .map(|it| it.version()))
    }
}

fn versions(db: &Connection, path: &RelPath) -> Result<Vec<NamedVersion>> {
    let own = changes_where(db, "path = ?1 OR old_path = ?1 ORDER BY +id", [path])?;
    let moved_here = own.first().filter(|first| first.path == *path);
    let mut changes = match moved_here.and_then(|first| Some((first.old_path.as_ref()?, first.id)))
    {
        Some((old_path, id)) => lineage(db, old_path, id)?,
        None => Vec::new(),
    };
    changes.reverse();
    changes.extend(own);

    let first = match changes.first() {
        Some(change) => change.before,
        None => files::get(db, path)?.map(|known| known.version()),
    };
    let time_ns = Settings::read(db)?.earliest_ns();
    let mut versions = Vec::from_iter(first.map(|version| NamedVersion {
        id: 0,
        time_ns,
        version,
    }));
    for change in changes {
        // What a file held before a rename or after a gap is not the `after` of the previous row.
        let unseen = change.before.filter(|_| change.dropped_id.is_some());
        let made = change
            .after
            .filter(|_| change.old_path.is_none() || change.path == *path);
        for (id, version) in [(change.id - 1, unseen), (change.id, made)] {
            let last = versions.last().map(|last| last.version);
            let is_new = |it: &Version| last.is_none_or(|last| !last.is_same(it));
            versions.extend(version.filter(is_new).map(|version| NamedVersion {
                id,
                time_ns: change.time_ns,
                version,
            }));
        }
    }
    Ok(versions)
}

/// The versions of one path, by name.
type Listed = Arc<[(Vec<u8>, NamedVersion)]>;

/// A tree in which `PATH/` holds one file for each version of `PATH`. A version whose content is
/// not kept is listed, and opening it gives `ENODATA`.
pub struct Versions {
    journal: Arc<Journal>,
    /// The path that was last asked for, and the last change at that time.
    last: Mutex<Option<(RelPath, i64, Listed)>>,
}

impl Versions {
    /// The versions in `journal`, as it grows.
    pub fn new(journal: Arc<Journal>) -> Self {
        Self {
            journal,
            last: Mutex::default(),
        }
    }

    /// Whether it shows `journal`.
    pub fn is_of(&self, journal: &Arc<Journal>) -> bool {
        Arc::ptr_eq(&self.journal, journal)
    }

    fn of(&self, path: &RelPath) -> Result<Listed> {
        self.journal.read(|db| {
            let (mut last, id) = (self.last.lock(), last_id(db)?);
            if let Some((_, _, listed)) = last.as_ref().filter(|it| (&it.0, it.1) == (path, id)) {
                return Ok(listed.clone());
            }
            let versions = versions(db, path)?.into_iter();
            let mut listed: Vec<_> = versions.map(|it| (it.name(path), it)).collect();
            listed.sort_by(|a, b| a.0.cmp(&b.0));
            let listed = Listed::from(listed);
            // Looking up a directory on the way to a version must not displace these.
            if listed.len() > 1 {
                *last = Some((path.clone(), id, listed.clone()));
            }
            Ok(listed)
        })
    }

    fn find(&self, file: &RelPath) -> Result<Option<(Version, Meta)>> {
        let listed = self.of(&file.parent().unwrap_or_default())?;
        let found = listed.binary_search_by(|(name, _)| name[..].cmp(file.name()));
        let found = found.ok().map(|index| &listed[index].1);
        found
            .map(|it| Ok((it.version, self.describe(it)?)))
            .transpose()
    }

    fn describe(&self, named: &NamedVersion) -> Result<Meta> {
        let size = self.journal.read(|db| size_of(db, &named.version))?;
        Ok(meta(Some((&named.version, size)), named.time_ns))
    }
}

impl Tree for Versions {
    fn stat(&self, path: &RelPath) -> io::Result<Meta> {
        match self.find(path)? {
            Some((_, meta)) => Ok(meta),
            None if path.is_root() || !self.journal.paths(path)?.is_empty() => Ok(meta(None, 0)),
            None => Err(Errno::NOENT.into()),
        }
    }

    fn list(&self, dir: &RelPath) -> io::Result<Vec<DirEntry>> {
        let paths = self.journal.paths(dir)?;
        let below = paths.iter().filter(|path| *path != dir);
        let names = below.filter_map(|path| path.names().nth(dir.names().count()));
        let mut entries =
            Vec::from_iter(BTreeSet::from_iter(names).into_iter().map(|name| DirEntry {
                name: name.into(),
                meta: meta(None, 0),
            }));
        for (name, version) in self.of(dir)?.iter() {
            let (name, meta) = (name.clone(), self.describe(version)?);
            entries.push(DirEntry { name, meta });
        }
        Ok(entries)
    }

    fn open(&self, file: &RelPath) -> io::Result<Box<dyn ReadAt>> {
        let (version, meta) = self.find(file)?.ok_or(Errno::NOENT)?;
        self.journal.open_version(&version, meta.size)
    }

    fn read_link(&self, _: &RelPath) -> io::Result<Vec<u8>> {
        Err(Errno::INVAL.into())
    }
}
