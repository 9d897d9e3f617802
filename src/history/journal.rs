//! A directory's history, open for questions and commands.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use lru::LruCache;
use parking_lot::Mutex;
use rusqlite::{Connection, params};
use serde::Serialize;

use super::database::{self, Settings, at_or_below, last_id, run, select, value};
use super::locate::Identity;
use super::past::State;
use super::{Change, ChangeKind, Limits, Missing, Moment, Version, When};
use super::{contents, files, now_ns, timestamp, trim};
use crate::dirs::{self, PrivateDir};
use crate::source::Source;
use crate::{Context, Error, ErrorKind, RelPath, Result};

/// How many past states stay in memory. Two are needed to compare them.
const CACHED_STATES: NonZeroUsize = NonZeroUsize::new(2).unwrap();

/// Which changes to list.
#[derive(Clone, Debug, Default)]
pub struct Filter<'a> {
    /// Those at or below this path. Those of a file include the ones under its earlier names.
    pub path: RelPath,
    /// Those after this moment.
    pub since: Option<Moment>,
    /// Those of this `WORKFS_ACTOR`.
    pub actor: Option<&'a str>,
    /// The newest so many.
    pub limit: Option<usize>,
}

/// A moment with a name.
#[derive(Clone, Debug, Serialize)]
pub struct Mark {
    /// Its name.
    pub name: String,
    /// When it was set, in UTC.
    pub time: String,
}

/// What a history holds.
#[derive(Clone, Debug, Serialize)]
pub struct Summary {
    /// The earliest time whose state is known, in UTC.
    pub since: String,
    /// Whether changes before that time were dropped.
    pub has_dropped_changes: bool,
    /// The rows in the journal.
    pub changes: u64,
    /// Whether contents are kept.
    pub keeps_contents: bool,
    /// The size of the kept contents.
    pub bytes: u64,
    /// The limits on them.
    pub limits: Limits,
    /// Oldest first.
    pub marks: Vec<Mark>,
    /// Where it is kept.
    pub file: String,
}

/// The changes of one directory, and the contents that are kept of its files.
pub struct Journal {
    db: Mutex<Connection>,
    path: PathBuf,
    pub(super) states: Mutex<LruCache<Moment, Arc<State>>>,
    /// Holds `path` if that is a copy, since the real file cannot be written.
    _copy: Option<PrivateDir>,
}

impl Journal {
    /// Opens the journal of the directory `source` as it is, to be changed by a command.
    pub fn of(source: &Source) -> Result<Arc<Self>> {
        Self::open(&Identity::of(source)?, false)
    }

    pub(super) fn exists(source: &Source) -> bool {
        let path = Identity::of(source).and_then(|identity| identity.find());
        path.is_ok_and(|path| path.exists())
    }

    pub(super) fn open(identity: &Identity, may_copy: bool) -> Result<Arc<Self>> {
        let (mut path, mut copy) = (identity.find()?, None);
        match identity.claim(&path) {
            Err(error) if may_copy && dirs::is_read_only(&error) => {
                let dir = copy.insert(PrivateDir::new()?).path();
                dirs::copy_database(&path, dir)?;
                path = dir.join(path.file_name().unwrap_or_default());
            }
            claimed => claimed.with_context(|| format!("cannot write {}", path.display()))?,
        }
        Ok(Arc::new(Self {
            db: Mutex::new(database::open(&path)?),
            path,
            states: Mutex::new(LruCache::new(CACHED_STATES)),
            _copy: copy,
        }))
    }

    /// The SQLite file.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Runs `work` on one state of the journal.
    pub(super) fn read<T>(&self, work: impl FnOnce(&Connection) -> Result<T>) -> Result<T> {
        let db = self.db.lock();
        let _transaction = db.unchecked_transaction()?;
        work(&db).map_err(|error| match error.kind() {
            // To a caller that kind would mean that the index is damaged.
            ErrorKind::Damaged => Error::other(format!("{}: {error}", self.path.display())),
            _ => error,
        })
    }

    /// Runs `work` with no transaction open, and then syncs all that is recorded to the disk.
    pub(super) fn change<T>(&self, work: impl FnOnce(&Connection) -> Result<T>) -> Result<T> {
        let db = self.db.lock();
        let changed = work(&db).and_then(|result| database::checkpoint(&db).map(|()| result));
        changed.with_context(|| format!("cannot write {}", self.path.display()))
    }

    /// The moment that `when` names. It fails if the state at that moment is not known.
    pub fn moment(&self, when: &When) -> Result<Moment> {
        match self.nearest_moment(when)? {
            (moment, None) => Ok(moment),
            (moment, Some(shortfall)) => {
                let earliest = moment.last_id + 1;
                let message =
                    format!("nothing is known of {when}: {shortfall}, just before @{earliest}");
                Err(Error::new(ErrorKind::NotKept, message))
            }
        }
    }

    /// The moment that `when` names, or else the earliest that is known with the reason.
    pub fn nearest_moment(&self, when: &When) -> Result<(Moment, Option<String>)> {
        self.read(|db| when.resolve(db))
    }

    /// The moment after the last change.
    pub fn present(&self) -> Result<Moment> {
        let last_id = self.read(last_id)?;
        Ok(Moment { last_id })
    }

    /// The changes that `filter` accepts, newest first.
    pub fn changes(&self, filter: &Filter<'_>) -> Result<Vec<Change>> {
        let after = filter.since.map_or(0, |since| since.last_id);
        let limit = filter.limit.unwrap_or(usize::MAX);
        self.read(|db| {
            if filter.path.is_root() {
                let condition = "id > ?1 AND (?2 ISNULL OR actor = ?2) ORDER BY id DESC LIMIT ?3";
                let limit = i64::try_from(limit).unwrap_or(-1);
                return changes_where(db, condition, params![after, filter.actor, limit]);
            }
            let all = touching(db, &filter.path, after)?.into_iter();
            let all = all.chain(lineage(db, &filter.path, i64::MAX)?);
            let all = BTreeMap::from_iter(all.map(|change| (change.id, change)));
            let is_wanted = |change: &Change| {
                change.id > after
                    && filter
                        .actor
                        .is_none_or(|it| change.origin.actor() == Some(it))
            };
            Ok(all
                .into_values()
                .rev()
                .filter(is_wanted)
                .take(limit)
                .collect())
        })
    }

    /// The bytes of `version`, or why they cannot be had.
    pub fn content(&self, version: &Version) -> Result<Result<Vec<u8>, Missing>> {
        match version.content_digest() {
            Ok(digest) => self.read(|db| contents::load(db, digest)),
            Err(why) => Ok(Err(why)),
        }
    }

    /// Why the bytes of `version` cannot be had, if so.
    pub fn why_missing(&self, version: &Version) -> Result<Option<Missing>> {
        match version.content_digest() {
            Ok(digest) => Ok(self.read(|db| contents::find(db, digest))?.stream.err()),
            Err(why) => Ok(Some(why)),
        }
    }

    /// What the history holds.
    pub fn summary(&self) -> Result<Summary> {
        self.read(|db| {
            let settings = Settings::read(db)?;
            let sql = "SELECT name, time_ns FROM marks ORDER BY time_ns";
            let marks = select(db, sql, [], |row| {
                let (name, time) = (row.get(0)?, timestamp(row.get(1)?));
                Ok(Mark { name, time })
            })?;
            Ok(Summary {
                since: timestamp(settings.earliest_ns()),
                has_dropped_changes: settings.dropped.is_some(),
                changes: value(db, "SELECT count(*) FROM history", [])?.unwrap_or(0),
                keeps_contents: settings.keeps,
                bytes: settings.stored,
                limits: settings.limits,
                marks,
                file: self.path.to_string_lossy().into(),
            })
        })
    }

    /// Gives the present moment a name. If a mark had that name, it returns the time of that.
    pub fn mark(&self, name: &str) -> Result<Option<String>> {
        let mark = |db: &Connection| {
            let old = value(db, "SELECT time_ns FROM marks WHERE name = ?", [name])?;
            let values = params![name, last_id(db)?, now_ns()];
            run(db, "REPLACE INTO marks VALUES (?, ?, ?)", values)?;
            Ok(old.map(timestamp))
        };
        self.change(|db| database::write(db, mark))
    }

    /// The files whose present contents are not kept, each with the reason.
    pub fn not_kept(&self) -> Result<Vec<(RelPath, Missing)>> {
        let files = self.read(|db| files::below(db, &[RelPath::root()]))?;
        let mut missing = Vec::new();
        for (path, known) in files {
            let why = self.why_missing(&known.version())?;
            missing.extend(
                why.filter(|_| known.hidden_id.is_none())
                    .map(|why| (path, why)),
            );
        }
        Ok(missing)
    }

    /// Changes the limits, and drops what is past them.
    pub fn set_limits(&self, limits: Limits) -> Result<()> {
        self.change(|db| {
            let sql = "UPDATE source SET (max_file, max_total, max_age_s) = (?, ?, ?)";
            let values = [limits.file_bytes, limits.total_bytes, limits.age_seconds];
            run(db, sql, values)?;
            trim::by_age(db)?;
            trim::to_size(db)?;
            if Settings::read(db)?.keeps {
                files::want_missing_contents(db)?;
            }
            Ok(())
        })
    }
}

impl Version {
    fn content_digest(&self) -> Result<crate::Digest, Missing> {
        self.digest.ok_or(match self.is_known {
            true => Missing::NotRead,
            false => Missing::Unknown,
        })
    }
}

pub(super) fn changes_where(
    db: &Connection,
    condition: &str,
    params: impl rusqlite::Params,
) -> Result<Vec<Change>> {
    let sql = format!("{} WHERE {condition}", Change::SELECT);
    select(db, &sql, params, Change::from_row)
}

/// The changes after the id `after` that touched something at or below `path`, oldest first.
pub(super) fn touching(db: &Connection, path: &RelPath, after: i64) -> Result<Vec<Change>> {
    if path.is_root() {
        return changes_where(db, "id > ? ORDER BY id", [after]);
    }
    let (new, old) = (at_or_below("path"), at_or_below("old_path"));
    // The `+` keeps SQLite from reading all rows in the order of their ids.
    let condition = format!("({new} OR {old}) AND +id > ?2 ORDER BY +id");
    changes_where(db, &condition, params![path, after])
}

/// The changes before the id `until` of the file that was then at `path`, back to its creation and
/// through its renames, newest first.
pub(super) fn lineage(db: &Connection, path: &RelPath, until: i64) -> Result<Vec<Change>> {
    let sql = format!(
        "{} WHERE path = ? AND id < ? ORDER BY id DESC",
        Change::SELECT
    );
    let mut statement = db.prepare_cached(&sql)?;
    let mut found = Vec::new();
    let mut earlier = Some((path.clone(), until));
    while let Some((name, until)) = earlier.take() {
        for change in statement.query_map(params![name, until], Change::from_row)? {
            let change = change?;
            let is_start = matches!(change.kind, ChangeKind::Create | ChangeKind::Rename);
            earlier = change.old_path.clone().map(|old| (old, change.id));
            found.push(change);
            if is_start {
                break;
            }
        }
    }
    Ok(found)
}
