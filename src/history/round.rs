//! One round of recording: from how files look now to the changes that explain it.

use std::collections::{BTreeMap, BTreeSet};
use std::iter;
use std::time::Instant;

use parking_lot::Mutex;
use rusqlite::{Connection, params};
use rustc_hash::FxHashMap;

use super::capture::{Capture, Captured, Job};
use super::contents::{self, Missing};
use super::credits::Credits;
use super::database::{self, Settings, run, value};
use super::files::{self, Known, clamp};
use super::pace::{Held, Pace, Urgency};
use super::{ChangeKind, Origin, Version, now_ns};
use crate::extract::is_confidential_name;
use crate::index::is_gone;
use crate::tree::{Kind, Meta, Tree};
use crate::{RelPath, Result};

/// What is known of a path that may have changed.
#[derive(Clone, Copy, Debug, Default)]
pub struct Hint {
    /// The file is read whatever its times say.
    pub written: bool,
    /// When its last event came, if it had one.
    pub time_ns: Option<i64>,
}

impl Hint {
    pub fn merge(&mut self, other: Self) {
        self.written |= other.written;
        self.time_ns = self.time_ns.max(other.time_ns);
    }
}

/// The paths at or below which something may have changed.
pub type Dirty = FxHashMap<RelPath, Hint>;

/// What a walk found at and below some paths.
pub struct Listing {
    pub tops: Vec<RelPath>,
    pub began: Instant,
    /// The canonical files.
    pub files: Vec<(RelPath, Meta)>,
    /// What is skipped or cannot be listed. The files in it are not gone for that.
    pub left_out: BTreeSet<RelPath>,
}

/// A file that differs from the journal's record of it.
struct Arrival {
    path: RelPath,
    before: Option<Known>,
    file: Captured,
}

/// A row to be added to the journal.
struct Row {
    time_ns: i64,
    kind: ChangeKind,
    path: RelPath,
    old_path: Option<RelPath>,
    before: Option<Version>,
    after: Option<Version>,
    origin: Origin,
}

/// What a round did, to be acted on once it is committed.
#[derive(Default)]
pub struct Recorded {
    pub held: FxHashMap<RelPath, Held>,
    /// Each path that was brought up to date, with what is there.
    pub settled: Vec<(RelPath, Option<Meta>)>,
    /// The paths that got a new version.
    pub changed: Vec<RelPath>,
    /// Whether one of those has other names, for which inotify has no event.
    pub changed_a_link: bool,
}

/// Compares a [`Listing`] with the journal, inside a transaction.
pub struct Round<'a> {
    pub capture: Capture<'a>,
    pub dirty: &'a Dirty,
    pub pace: &'a Pace,
    pub urgency: Urgency,
    pub credits: &'a Mutex<Credits>,
    /// The origin of a change that no writer is credited with.
    pub unexplained: Origin,
}

/// The files that have left their paths, by inode. Hard links share one.
type Departures = FxHashMap<u64, Vec<(RelPath, Known)>>;

impl Round<'_> {
    pub fn run(&self, listing: &Listing) -> Result<Recorded> {
        let db = self.capture.db;
        let mut recorded = Recorded::default();
        let mut known = files::below(db, &listing.tops)?;
        let differing: Vec<_> = listing
            .files
            .iter()
            .map(|(path, meta)| (path, meta, known.remove(path)))
            .filter(|(path, meta, before)| {
                let is_current = |it: &Known| it.is_current(meta) && it.hidden_id.is_none();
                !before.as_ref().is_some_and(is_current)
                    || self.dirty.get(*path).is_some_and(|hint| hint.written)
            })
            .collect();
        let (mut departures, hidden) = self.sort_missing(known, listing);
        let arrivals = self.read(differing, &departures, &mut recorded)?;

        let floor_ns = match value(db, "SELECT time_ns FROM history ORDER BY id DESC", [])? {
            Some(time) => time,
            None => Settings::read(db)?.since_ns,
        };
        let mut rows = Vec::new();
        for arrival in arrivals {
            files::put(db, &arrival.path, &Known::new(&arrival.file))?;
            let count = rows.len();
            let from = take_origin(&mut departures, &arrival.file);
            if let Some((old_path, _)) = &from {
                files::remove(db, old_path)?;
                recorded.settled.push((old_path.clone(), None));
                self.keep_no_secret(&arrival)?;
            }
            self.explain(&arrival, from, floor_ns, listing.began, &mut rows);
            if rows.len() > count {
                recorded.changed.push(arrival.path.clone());
                recorded.changed_a_link |= arrival.file.meta.nlink > 1;
            }
            let Arrival { path, file, .. } = arrival;
            recorded.settled.push((path, Some(file.meta)));
        }

        let noticed_ns = now_ns();
        for (path, before) in departures.into_values().flatten() {
            let time_ns = self.event_time(&path).unwrap_or(noticed_ns);
            if let Some(held) = self.pace.hold(&path, None, time_ns, self.urgency) {
                recorded.held.insert(path, held);
                continue;
            }
            files::remove(db, &path)?;
            let remover = self.credits.lock().remover(&path, listing.began);
            rows.push(Row {
                time_ns,
                kind: ChangeKind::Delete,
                path: path.clone(),
                old_path: None,
                before: Some(before.version()),
                after: None,
                origin: remover.unwrap_or_else(|| self.unexplained.clone()),
            });
            recorded.settled.push((path, None));
        }
        insert(db, rows, floor_ns)?;

        for (path, mut known) in hidden {
            (known.hidden_id, known.is_unread) = (Some(database::last_id(db)?), false);
            files::put(db, &path, &known)?;
        }
        Ok(recorded)
    }

    /// When the last event came for `path`, or else for the nearest directory above it.
    fn event_time(&self, path: &RelPath) -> Option<i64> {
        let held = self.pace.held.get(path).map(|held| held.time_ns);
        let time = |path: &RelPath| self.dirty.get(path)?.time_ns;
        let mut above = iter::successors(path.parent(), RelPath::parent);
        time(path)
            .or(held)
            .or_else(|| above.find_map(|dir| time(&dir)))
    }

    /// Parts the known files that were not listed into those that are gone and those that have
    /// just become skipped. One that merely cannot be reached is neither.
    fn sort_missing(
        &self,
        missing: BTreeMap<RelPath, Known>,
        listing: &Listing,
    ) -> (Departures, Vec<(RelPath, Known)>) {
        let (mut departures, mut hidden) = (Departures::default(), Vec::new());
        for (path, known) in missing {
            let is_left_out = iter::successors(Some(path.clone()), RelPath::parent)
                .any(|at| listing.left_out.contains(&at));
            match self.capture.tree.stat(&path) {
                Ok(meta) if meta.kind == Kind::File && is_left_out => {
                    hidden.extend(known.hidden_id.is_none().then_some((path, known)));
                }
                // It came back since it was missed, and so has an event to come.
                Ok(meta) if meta.kind == Kind::File => {}
                Err(error) if !is_gone(&error) => {}
                _ => departures.entry(known.ino).or_default().push((path, known)),
            }
        }
        (departures, hidden)
    }

    /// Reads those of the `differing` files that need not wait.
    fn read(
        &self,
        differing: Vec<(&RelPath, &Meta, Option<Known>)>,
        departures: &Departures,
        recorded: &mut Recorded,
    ) -> Result<Vec<Arrival>> {
        let (mut arrivals, mut jobs, mut befores) = (Vec::new(), Vec::new(), Vec::new());
        for (path, meta, before) in differing {
            let path = path.clone();
            let mut former = departures.get(&meta.ino).into_iter().flatten();
            match former.find(|(_, was)| was.is_same_file(meta)) {
                // It moved with its directory, and need not be read again.
                Some((_, was)) if was.is_current(meta) && !was.is_unread => {
                    let mut file = Captured::unread(meta);
                    file.digest = was.digest;
                    arrivals.push(Arrival { path, before, file });
                    continue;
                }
                Some(_) => {}
                None => {
                    let is_same = before.as_ref().is_some_and(|it| it.is_same_file(meta));
                    let time_ns = self.event_time(&path).unwrap_or_else(now_ns);
                    let held = self.pace.hold(&path, Some(meta), time_ns, self.urgency);
                    if let Some(held) = held.filter(|_| !is_same) {
                        recorded.held.insert(path, held);
                        continue;
                    }
                }
            }
            jobs.push(Job {
                path,
                size: meta.size,
                previous: before.as_ref().and_then(|before| before.digest),
            });
            befores.push(before);
        }
        let files = self.capture.run(&jobs)?;
        for ((job, before), file) in jobs.into_iter().zip(befores).zip(files) {
            let path = job.path;
            arrivals.extend(file.map(|file| Arrival { path, before, file }));
        }
        Ok(arrivals)
    }

    /// Adds the rows for `arrival`, which was renamed if it came `from` somewhere.
    fn explain(
        &self,
        arrival: &Arrival,
        from: Option<(RelPath, Known)>,
        floor_ns: i64,
        looked: Instant,
        rows: &mut Vec<Row>,
    ) {
        let Arrival { path, before, file } = arrival;
        if from.is_none() && before.as_ref().is_some_and(|it| it.is_same_version(file)) {
            return;
        }
        let credits = self.credits.lock();
        let origin = match &from {
            Some((old_path, _)) => credits.remover(old_path, looked),
            None => credits.writer(path, &file.meta, looked),
        };
        let changed_ns = clamp(file.meta.ctime_ns);
        let time_ns = match self.event_time(path) {
            Some(event_ns) => event_ns.max(changed_ns),
            // The ctime dates a change that nobody watched, unless the file came with its directory.
            None if changed_ns > floor_ns => changed_ns,
            None => i64::MAX,
        };
        let row = |kind, old_path, before: Option<&Known>, after| Row {
            time_ns,
            kind,
            path: path.clone(),
            old_path,
            before: before.map(Known::version),
            after,
            origin: origin.clone().unwrap_or_else(|| self.unexplained.clone()),
        };
        let after = Some(Known::new(file).version());
        match (from, before.as_ref()) {
            (None, None) => rows.push(row(ChangeKind::Create, None, None, after)),
            (None, before) => rows.push(row(ChangeKind::Change, None, before, after)),
            (Some((old_path, mut was)), replaced) => {
                rows.extend(replaced.map(|_| row(ChangeKind::Delete, None, replaced, None)));
                was.digest = file.digest;
                rows.push(row(ChangeKind::Rename, Some(old_path), Some(&was), after));
            }
        }
    }

    /// A file that is renamed to `.env` turns out to have been a secret all along.
    fn keep_no_secret(&self, renamed: &Arrival) -> Result<()> {
        if is_confidential_name(renamed.path.name()) {
            contents::remove(self.capture.db, renamed.file.digest, Missing::Secret)?;
        }
        Ok(())
    }
}

/// The departure of which `file` is the other end. A freed inode number is soon used again, so by
/// itself it proves no rename.
fn take_origin(departures: &mut Departures, file: &Captured) -> Option<(RelPath, Known)> {
    let former = departures.get_mut(&file.meta.ino)?;
    let is_it = |was: &Known| {
        let digests = was.digest.zip(file.digest);
        was.is_same_file(&file.meta) && digests.is_none_or(|(before, now)| before == now)
    };
    let index = former.iter().position(|(_, was)| is_it(was))?;
    Some(former.remove(index))
}

/// Adds `rows` so that times never decrease from `floor_ns`, and so each time has one state.
fn insert(db: &Connection, mut rows: Vec<Row>, floor_ns: i64) -> Result<()> {
    let now = now_ns();
    for row in &mut rows {
        row.time_ns = row.time_ns.max(floor_ns).min(now);
    }
    rows.sort_by(|a, b| (a.time_ns, &a.path).cmp(&(b.time_ns, &b.path)));
    for row in rows {
        let writer = row.origin.writer();
        let values = params![
            row.time_ns,
            row.kind.name(),
            row.path,
            row.old_path,
            row.before.and_then(|version| version.digest),
            row.after.and_then(|version| version.digest),
            row.before.and_then(|version| version.mode),
            row.after.and_then(|version| version.mode),
            row.origin.name(),
            writer.and_then(|writer| writer.program.as_deref()),
            writer.map(|writer| writer.pid),
            writer.map(|writer| writer.uid),
            writer.and_then(|writer| writer.actor.as_deref()),
        ];
        let sql = "INSERT INTO history VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)";
        run(db, sql, values)?;
    }
    Ok(())
}
