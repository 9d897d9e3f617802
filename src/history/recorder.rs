//! Keeps one directory's history up to date: opens it, walks what is dirty, and commits rounds.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::iter;
use std::ops::Bound;
use std::sync::Arc;
use std::time::Instant;

use rusqlite::{Connection, params};

use super::capture::{self, Capture, Captured, Job};
use super::database::{self, MountLock, Settings, run};
use super::files::{self, Known};
use super::locate::Identity;
use super::pace::{Pace, Urgency};
use super::round::{Dirty, Hint, Listing, Recorded, Round};
use super::{Contents, HistoryStatus, Journal, Origin, Shared, now_ns, trim};
use crate::index::{Rules, Scan, is_marker};
use crate::tree::Kind;
use crate::{Cancel, RelPath, Result};

/// After how many changes the journal's rows are counted again.
const COUNT_EVERY: i64 = 10_000;

/// An open history.
pub struct Recorder {
    shared: Arc<Shared>,
    identity: Identity,
    pub db: Connection,
    /// The same history, for those who read it.
    pub journal: Arc<Journal>,
    file_id: Option<(u64, u64)>,
    /// Held once a full mount has caught up with what happened before it.
    mount_lock: Option<MountLock>,
    rules: Rules,
    /// False until a round has looked at everything.
    has_caught_up: bool,
    /// The directories that were entered.
    dirs: BTreeSet<RelPath>,
    /// Whether changes can happen without a hint.
    pub is_blind: bool,
    pub pace: Pace,
    /// The size of the smallest content that waits for space on the disk.
    space_wanted: Cell<Option<u64>>,
}

impl Recorder {
    /// If `may_copy`, a history that cannot be written is continued in a temporary copy.
    pub fn open(shared: &Arc<Shared>, may_copy: bool) -> Result<Self> {
        let identity = Identity::of(&shared.source)?;
        let journal = Journal::open(&identity, may_copy)?;
        Ok(Self {
            db: database::open(journal.path())?,
            file_id: database::file_id(journal.path()),
            rules: Rules::new(&shared.source),
            is_blind: shared.watcher.is_none(),
            shared: shared.clone(),
            identity,
            journal,
            mount_lock: None,
            has_caught_up: false,
            dirs: BTreeSet::new(),
            pace: Pace::default(),
            space_wanted: Cell::default(),
        })
    }

    /// Whether `db` is no longer the directory's history, as after the state directory was deleted.
    pub fn is_stale(&self) -> bool {
        database::file_id(self.journal.path()) != self.file_id
    }

    /// Has the next round look at everything.
    pub fn start_over(&mut self) {
        self.has_caught_up = false;
        self.pace.held.clear();
    }

    /// If this history is new, starts it from the files that `stale` knew, so that the changes which
    /// are pending are recorded.
    pub fn continue_from(&self, stale: &Self) -> Result<()> {
        let known = files::below(&stale.db, &[RelPath::root()])?;
        database::write(&self.db, |db| match Settings::read_if_any(db)? {
            Some(_) => Ok(()),
            None => self.begin(known),
        })
    }

    /// Whether a full mount in another process is recording this directory, and knows the writers.
    pub fn is_mounted_elsewhere(&self) -> bool {
        self.mount_lock.is_none() && MountLock::is_held(self.journal.path())
    }

    /// Whether any file differs from the journal's record of it, by its times.
    pub fn is_behind(&mut self) -> Result<bool> {
        let listing = self.list(vec![RelPath::root()])?;
        let mut known = files::below(&self.db, &listing.tops)?;
        let differs = listing.files.iter().any(|(path, meta)| {
            let known = known.remove(path);
            known.is_none_or(|known| !known.is_same_file(meta))
        });
        Ok(differs || known.values().any(|known| known.hidden_id.is_none()))
    }

    /// Records what differs at the `dirty` paths. `on_read` is called once the files are read, and
    /// before anything waits for the disk.
    pub fn record(&mut self, dirty: &Dirty, urgency: Urgency, on_read: &dyn Fn()) -> Result<()> {
        let began = Instant::now();
        let is_first = !self.has_caught_up;
        let tops = match is_first {
            true => vec![RelPath::root()],
            false => self.tops(dirty.keys().chain(self.pace.held.keys())),
        };
        if tops.is_empty() {
            return Ok(());
        }
        let listing = self.list(tops)?;
        // What happened before we looked has long come to rest.
        let urgency = if is_first { Urgency::Complete } else { urgency };
        let first_id = database::last_id(&self.db)?;
        let recorded = database::write(&self.db, |_| {
            let recorded = self.compare(&listing, dirty, urgency)?;
            on_read();
            Ok(recorded)
        })?;
        self.has_caught_up = true;

        for (path, meta) in &recorded.settled {
            self.shared
                .credits
                .lock()
                .settle(path, meta.as_ref(), began);
        }
        self.pace.count(recorded.changed.iter());
        (self.pace.held, self.pace.last_round) = (recorded.held, Some(began));
        if !recorded.changed.is_empty() {
            trim::to_size(&self.db)?;
        }
        if first_id / COUNT_EVERY != database::last_id(&self.db)? / COUNT_EVERY {
            trim::changes(&self.db, trim::MAX_CHANGES)?;
        }
        if recorded.changed_a_link && !listing.tops[0].is_root() {
            let everything = Dirty::from_iter([(RelPath::root(), Hint::default())]);
            return self.record(&everything, urgency, &|| {});
        }
        Ok(())
    }

    fn compare(&self, listing: &Listing, dirty: &Dirty, urgency: Urgency) -> Result<Recorded> {
        let Some(settings) = Settings::read_if_any(&self.db)? else {
            // These files were there before us, so they get no rows.
            let indexed = self.shared.indexed.lock().take();
            self.begin(listing.files.iter().map(|(path, meta)| {
                let mut known = Known::new(&Captured::unread(meta));
                let entry = indexed.as_ref().and_then(|index| index.entry(path));
                let state = (meta.ino, meta.size, meta.mtime_ns);
                let same = entry.filter(|it| (it.ino, it.size, it.mtime_ns.into()) == state);
                known.digest = same.and_then(|entry| entry.digest);
                known.is_unread = known.digest.is_none();
                (path.clone(), known)
            }))?;
            return Ok(Recorded::default());
        };
        let writers_were_lost = settings.mounted && self.mount_lock.is_none();
        let recorded = Round {
            // Older versions are dropped afterwards, to make room for these.
            capture: self.capture(settings.limits.total_bytes.saturating_mul(2)),
            dirty,
            pace: &self.pace,
            urgency,
            credits: &self.shared.credits,
            unexplained: match writers_were_lost {
                true => Origin::Unknown,
                false => Origin::Outside,
            },
        }
        .run(listing)?;
        if listing.tops[0].is_root() && recorded.held.is_empty() {
            let identity = &self.identity;
            let is_mounted = settings.mounted && MountLock::is_held(self.journal.path());
            let sql = "UPDATE source SET (path, dev, ino, mounted) = (?1, ?2, ?3, ?4)
                       WHERE (path, dev, ino, mounted) IS NOT (?1, ?2, ?3, ?4)";
            let values = params![identity.path(), identity.dev, identity.ino, is_mounted];
            run(&self.db, sql, values)?;
        }
        Ok(recorded)
    }

    fn begin(&self, files: impl IntoIterator<Item = (RelPath, Known)>) -> Result<()> {
        let identity = &self.identity;
        let sql = "INSERT INTO source (path, since_ns, dev, ino) VALUES (?, ?, ?, ?)";
        let values = params![identity.path(), now_ns(), identity.dev, identity.ino];
        run(&self.db, sql, values)?;
        let mut files = files.into_iter();
        files.try_for_each(|(path, known)| files::put(&self.db, &path, &known))
    }

    /// Turns the keeping of contents on or off. Returns false if the history has not begun.
    pub fn set_keeping(&self, keeps: bool) -> Result<bool> {
        database::write(&self.db, |db| {
            let has_begun = run(db, "UPDATE source SET keeps = ?", [keeps])? > 0;
            if keeps && has_begun {
                files::want_missing_contents(db)?;
            }
            self.space_wanted.set(None);
            Ok(has_begun)
        })
    }

    /// Whether some content was not kept because the disk was full.
    pub fn wants_space(&self) -> bool {
        self.space_wanted.get().is_some()
    }

    /// Whether the disk has space for such a content by now.
    pub fn has_wanted_space(&self) -> bool {
        let fits = |size| capture::free_space(self.journal.path()).is_ok_and(|free| size <= free);
        self.space_wanted.get().is_some_and(fits)
    }

    /// Notes that from now on only this process knows who makes the changes.
    pub fn begin_mount(&mut self) -> Result<()> {
        if self.mount_lock.is_none() {
            let lock = MountLock::take(self.journal.path())?;
            run(&self.db, "UPDATE source SET mounted = 1", [])?;
            self.mount_lock = Some(lock);
        }
        Ok(())
    }

    /// Notes that all writers are recorded.
    pub fn end_mount(&mut self) -> Result<()> {
        if self.mount_lock.is_some() {
            run(&self.db, "UPDATE source SET mounted = 0", [])?;
        }
        self.mount_lock = None;
        Ok(())
    }

    /// How the history is doing.
    pub fn status(&self) -> Result<HistoryStatus> {
        let settings = Settings::read(&self.db)?;
        let pending = files::count_unread(&self.db)?;
        Ok(HistoryStatus {
            contents: match pending {
                _ if !settings.keeps => Contents::Off,
                0 if !self.wants_space() => Contents::Whole,
                _ => Contents::Taking,
            },
            pending,
            bytes: settings.stored,
        })
    }

    /// Takes the first contents of one batch of files.
    pub fn take_first_contents(&self) -> Result<()> {
        database::write(&self.db, |db| {
            let mut unread = files::unread(db)?;
            let sizes = || unread.iter().map(|(_, known)| known.size.unwrap_or(0));
            let jobs: Vec<_> = (unread.iter().zip(sizes()))
                .take(capture::batch(sizes()).0)
                .map(|((path, _), size)| Job {
                    path: path.clone(),
                    size,
                    previous: None,
                })
                .collect();
            let capture = self.capture(Settings::read(db)?.limits.for_present_files());
            for ((path, known), file) in unread.iter_mut().zip(capture.run(&jobs)?) {
                // A file that has changed since it was listed is left to the next round.
                if let Some(file) = file.filter(|file| known.is_same_file(&file.meta)) {
                    known.digest = known.digest.or(file.digest);
                }
                known.is_unread = false;
                files::put(db, path, known)?;
            }
            Ok(())
        })
    }

    fn capture(&self, ceiling: u64) -> Capture<'_> {
        Capture {
            tree: &self.shared.tree,
            db: &self.db,
            database: self.journal.path(),
            ceiling,
            always_keeps: false,
            space_wanted: &self.space_wanted,
        }
    }

    /// The fewest paths whose subtrees hold all that `dirty` may have changed.
    fn tops<'a>(&self, dirty: impl Iterator<Item = &'a RelPath>) -> Vec<RelPath> {
        let above = |path: &RelPath| iter::successors(path.parent(), RelPath::parent);
        let top_of = |path: &RelPath| {
            let dir = path.parent().filter(|_| is_marker(path.name()));
            let path = dir.unwrap_or_else(|| path.clone());
            // Only a walk from an entered directory can tell what is skipped.
            let not_entered = above(&path).take_while(|dir| !self.dirs.contains(dir));
            not_entered.last().unwrap_or(path)
        };
        let tops: BTreeSet<_> = dirty.map(top_of).collect();
        let is_uncovered = |path: &&RelPath| !above(path).any(|dir| tops.contains(&dir));
        tops.iter().filter(is_uncovered).cloned().collect()
    }

    fn list(&mut self, tops: Vec<RelPath>) -> Result<Listing> {
        let began = Instant::now();
        let Shared {
            source, watcher, ..
        } = &*self.shared;
        let seen = Scan {
            tree: source.tree(),
            rules: &mut self.rules,
            watch: &mut |dirs| {
                let blind = watcher
                    .as_ref()
                    .map(|watcher| watcher.add_for_listing(dirs));
                self.is_blind |= blind.is_some_and(|dirs| !dirs.is_empty());
            },
            cancel: &Cancel::default(),
        }
        .run(&tops)?;

        for top in &tops {
            let after = (Bound::Included(top.first_below()), Bound::Unbounded);
            let below = self
                .dirs
                .range(after)
                .take_while(|dir| dir.starts_with(top));
            for dir in below.chain([top]).cloned().collect::<Vec<_>>() {
                self.dirs.remove(&dir);
            }
        }
        self.dirs.insert(RelPath::root());
        let (mut files, mut left_out) = (Vec::new(), BTreeSet::new());
        let layout = source.layout();
        for entry in seen {
            if entry.left_out.is_some() {
                left_out.insert(entry.path);
            } else if entry.meta.kind == Kind::Dir {
                self.dirs.insert(entry.path);
            } else if layout.classify(&entry.path).temporary {
                left_out.insert(entry.path);
            } else {
                files.push((entry.path, entry.meta));
            }
        }
        Ok(Listing {
            tops,
            began,
            files,
            left_out,
        })
    }
}
