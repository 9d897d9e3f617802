//! [`Names`] between a model of a disk and a model of the kernel's dentry cache.
//!
//! The kernel here keeps every name until a lookup refutes it, and no inotify event ever arrives
//! by itself. That is the worst case of a real mount.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::fs::File;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use fuser::{FileType, INodeNo};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use rustix::io::{Errno, Result};

use super::retries::IN_FLIGHT;
use super::{Names, Place};
use crate::RelPath;
use crate::fs::caller::Caller;
use crate::fs::passthrough::stat::Stat;

const ROOT: INodeNo = INodeNo::ROOT;

thread_local!(static ELAPSED: Cell<Duration> = const { Cell::new(Duration::ZERO) });

fn clock() -> Instant {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    *START + ELAPSED.get()
}

fn thread(tid: u32) -> Caller {
    Caller { tid, uid: 0 }
}

fn path(text: &str) -> RelPath {
    RelPath::new(text).unwrap()
}

/// Every path with its file. Inode numbers are reused at once, as ext4 does.
struct Disk {
    files: BTreeMap<RelPath, Stat>,
    births: u64,
}

impl Disk {
    fn stat(&self, path: &RelPath) -> Option<Stat> {
        let mut stat = *self.files.get(path)?;
        let links = self
            .files
            .values()
            .filter(|it| it.identity == stat.identity);
        stat.nlink = links.count() as u32;
        Some(stat)
    }

    fn leads_to(&self, path: &RelPath, stat: &Stat) -> bool {
        self.files
            .get(path)
            .is_some_and(|found| found.identity == stat.identity)
    }

    fn is_free(&self, path: &RelPath) -> bool {
        let parent = path.parent().and_then(|dir| self.stat(&dir));
        parent.is_some_and(|dir| dir.is_dir()) && !self.files.contains_key(path)
    }

    /// Replaces whatever is at `path`, making the directories above it.
    fn create(&mut self, path: &RelPath, kind: FileType) {
        self.remove(path);
        if !self.is_free(path) {
            self.create(&path.parent().unwrap(), FileType::Directory);
        }
        let is_unused = |ino: &u64| self.files.values().all(|it| it.identity.ino != *ino);
        let ino = (2..).find(is_unused).unwrap();
        self.births += 1;
        self.files
            .insert(path.clone(), Stat::made_up(ino, self.births, kind));
    }

    fn remove(&mut self, top: &RelPath) {
        self.files.retain(|path, _| !path.starts_with(top));
    }

    fn rename(&mut self, from: &RelPath, to: &RelPath) -> bool {
        if !self.files.contains_key(from) || to.starts_with(from) || !self.is_free(to) {
            return false;
        }
        let moved: Vec<_> = (self.files.extract_if(.., |path, _| path.starts_with(from))).collect();
        for (path, stat) in moved {
            let rest = &path.as_bytes()[from.as_bytes().len()..];
            let path = RelPath::new([to.as_bytes(), rest].concat()).unwrap();
            self.files.insert(path, stat);
        }
        true
    }
}

struct Mount {
    disk: Disk,
    names: Names,
    dentries: BTreeMap<(INodeNo, Vec<u8>), Dentry>,
    /// The kernel's inodes: the file that each stands for, and the references that it owes.
    inodes: BTreeMap<INodeNo, (Stat, u64)>,
}

#[derive(Clone, Copy)]
struct Dentry {
    ino: INodeNo,
    is_cached: bool,
}

/// The daemon's part, as in `resolve` and `lookup`.
impl Mount {
    fn new() -> Self {
        let root = Stat::made_up(1, 0, FileType::Directory);
        let files = BTreeMap::from([(RelPath::root(), root)]);
        Self {
            disk: Disk { files, births: 0 },
            names: Names::new(root, clock),
            dentries: BTreeMap::new(),
            inodes: BTreeMap::new(),
        }
    }

    fn path_of(&self, ino: INodeNo) -> Result<RelPath> {
        let stat = self.names.get(ino).unwrap().stat;
        let path = self.names.path(ino);
        (path.filter(|path| self.disk.leads_to(path, &stat))).ok_or(Errno::STALE)
    }

    /// Applies the events of the directories that were renamed in the source.
    fn catch_up(&mut self) {
        for (path, stat) in self.disk.files.clone() {
            if let Some(dir) = self.names.find(&stat.identity).filter(|_| stat.is_dir())
                && let Some(parent) = path.parent().and_then(|parent| self.names.at(&parent))
                && self.path_of(dir).is_err()
                && self.names.child(parent, path.name()) != Some(dir)
            {
                self.names.follow_move(dir, (parent, path.name()));
            }
        }
    }

    fn resolve(&mut self, ino: INodeNo) -> Result<RelPath> {
        self.path_of(ino).or_else(|_| {
            self.catch_up();
            self.path_of(ino)
        })
    }

    fn find(&mut self, caller: Caller, ino: INodeNo) -> Result<RelPath> {
        match self.resolve(ino) {
            Ok(path) if !self.names.may_have_come_by_old_name(caller, ino) => Ok(path),
            _ => Err(self.retry(caller, ino)),
        }
    }

    fn retry(&mut self, caller: Caller, ino: INodeNo) -> Errno {
        self.names.begin_retry(caller, ino, None);
        Errno::STALE
    }

    fn lookup(&mut self, caller: Caller, place: Place) -> Result<Dentry> {
        let is_check = self.names.child(place.0, place.1).is_some();
        let dir = self.resolve(place.0);
        let Some(stat) = (dir.as_ref().ok()).and_then(|dir| self.disk.stat(&dir.join(place.1)))
        else {
            self.names.drop_stale(place);
            let is_in_doubt = dir.is_err() || self.names.may_have_come_by_old_name(caller, place.0);
            return Err(match is_in_doubt && !is_check {
                true => self.retry(caller, place.0),
                false => Errno::NOENT,
            });
        };
        let is_retrying = self.names.is_retrying(caller);
        let ino = self
            .names
            .enter(place, stat, is_retrying)
            .unwrap_or_else(|| {
                let known = self.names.find(&stat.identity);
                let known_path = known.and_then(|ino| self.names.path(ino));
                let has_moved = known_path.map(|path| !self.disk.leads_to(&path, &stat));
                self.names.enter_changed(place, stat, has_moved).ino
            });
        self.names.add_reference(ino, stat);
        self.names.get_mut(ino).unwrap().watched = true;
        if !self.names.accept_lookup(caller, ino) {
            self.names.forget(ino, 1);
            return Err(Errno::STALE);
        }
        let (known, references) = self.inodes.entry(ino).or_insert((stat, 0));
        assert_eq!(
            known.identity, stat.identity,
            "one inode stands for two files"
        );
        *references += 1;
        let is_cached = !self.names.entry_ttl(ino).is_zero();
        Ok(Dentry { ino, is_cached })
    }
}

/// The kernel's part, as in `fs/namei.c`.
impl Mount {
    fn walk(&mut self, caller: Caller, path: &RelPath, revalidate: bool) -> Result<INodeNo> {
        path.names().try_fold(ROOT, |dir, name| {
            let key = (dir, name.to_vec());
            if let Some(&known) = self.dentries.get(&key) {
                let trusted = Some(known).filter(|known| known.is_cached && !revalidate);
                let checked = trusted.or_else(|| self.lookup(caller, (dir, name)).ok());
                if let Some(valid) = checked.filter(|checked| checked.ino == known.ino) {
                    self.dentries.insert(key, valid);
                    return Ok(known.ino);
                }
                self.dentries.remove(&key);
            }
            let found = self.lookup(caller, (dir, name))?;
            if self.inodes[&found.ino].0.is_dir() {
                self.dentries.retain(|_, other| other.ino != found.ino);
            }
            self.dentries.insert(key, found);
            Ok(found.ino)
        })
    }

    /// The node that a request for `path` works on, with a second try after `ESTALE`.
    fn open(&mut self, caller: Caller, path: &RelPath) -> Result<INodeNo> {
        let mut attempt = |revalidate| {
            let ino = self.walk(caller, path, revalidate)?;
            self.find(caller, ino)?;
            self.names.finish_retry(caller);
            Ok(ino)
        };
        match attempt(false) {
            Err(Errno::STALE) => attempt(true),
            result => result,
        }
    }

    /// Frees the inodes that `is_chosen` picks, with all that the kernel has below them.
    fn evict(&mut self, is_chosen: impl Fn(INodeNo) -> bool) {
        let mut chosen: Vec<_> = self
            .inodes
            .keys()
            .copied()
            .filter(|it| is_chosen(*it))
            .collect();
        while let Some(ino) = chosen.pop() {
            let children = self.dentries.extract_if(.., |key, _| key.0 == ino);
            chosen.extend(children.map(|(_, child)| child.ino));
            self.dentries.retain(|_, dentry| dentry.ino != ino);
            if let Some((_, references)) = self.inodes.remove(&ino) {
                self.names.forget(ino, references);
            }
        }
    }

    /// The kernel checks both names before a rename, and moves the dentry after it.
    fn rename(&mut self, caller: Caller, from: &RelPath, to: &RelPath) -> Result<()> {
        self.walk(caller, from, true)?;
        let _absent = self.walk(caller, to, true);
        let old = (self.open(caller, &from.parent().unwrap())?, from.name());
        let new = (self.open(caller, &to.parent().unwrap())?, to.name());
        if self.disk.rename(from, to) {
            self.names.rename(old, new, false);
            let dentry = self.dentries.remove(&(old.0, old.1.to_vec())).unwrap();
            self.dentries.insert((new.0, new.1.to_vec()), dentry);
        }
        Ok(())
    }

    fn unlink(&mut self, caller: Caller, path: &RelPath) -> Result<()> {
        self.open(caller, path)?;
        let place = (self.open(caller, &path.parent().unwrap())?, path.name());
        if !self.disk.files[path].is_dir() {
            self.disk.remove(path);
            self.names.unlink(place);
            self.dentries.remove(&(place.0, place.1.to_vec()));
        }
        Ok(())
    }
}

#[derive(Clone, Debug)]
enum Step {
    CreateInSource(RelPath, FileType),
    RemoveInSource(RelPath),
    RenameInSource(RelPath, RelPath),
    LinkInSource(RelPath, RelPath),
    Rename(u32, RelPath, RelPath),
    Unlink(u32, RelPath),
    Open(u32, RelPath),
    CatchUp,
    Evict(u64),
    Wait,
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let any_path = || "[abc](/[ab]){0,2}".prop_map(|text| path(&text));
    let kind = prop::sample::select(vec![FileType::Directory, FileType::RegularFile]);
    let step = prop_oneof![
        3 => (any_path(), kind).prop_map(|(path, kind)| Step::CreateInSource(path, kind)),
        1 => any_path().prop_map(Step::RemoveInSource),
        4 => (any_path(), any_path()).prop_map(|(a, b)| Step::RenameInSource(a, b)),
        2 => (any_path(), any_path()).prop_map(|(a, b)| Step::LinkInSource(a, b)),
        3 => (1..4u32, any_path(), any_path()).prop_map(|(tid, a, b)| Step::Rename(tid, a, b)),
        1 => (1..4u32, any_path()).prop_map(|(tid, path)| Step::Unlink(tid, path)),
        12 => (1..4u32, any_path()).prop_map(|(tid, path)| Step::Open(tid, path)),
        1 => Just(Step::CatchUp),
        1 => (0..8u64).prop_map(Step::Evict),
        1 => Just(Step::Wait),
    ];
    prop::collection::vec(step, 1..120)
}

impl Mount {
    fn apply(&mut self, step: &Step) {
        match step {
            Step::CreateInSource(path, kind) => self.disk.create(path, *kind),
            Step::RemoveInSource(path) => self.disk.remove(path),
            Step::RenameInSource(from, to) => drop(self.disk.rename(from, to)),
            Step::LinkInSource(from, to) => {
                let file = self.disk.stat(from).filter(|file| !file.is_dir());
                if let Some(file) = file.filter(|_| self.disk.is_free(to)) {
                    self.disk.files.insert(to.clone(), file);
                }
            }
            Step::Rename(tid, from, to) => drop(self.rename(thread(*tid), from, to)),
            Step::Unlink(tid, path) => drop(self.unlink(thread(*tid), path)),
            Step::Open(tid, path) => {
                let opened = self.open(thread(*tid), path);
                let file = opened.map(|ino| self.inodes[&ino].0.identity);
                let expected = self.disk.stat(path).map(|stat| stat.identity);
                assert_eq!(file, expected.ok_or(Errno::NOENT), "{step:?}");
            }
            Step::CatchUp => self.catch_up(),
            Step::Evict(remainder) => self.evict(|ino| ino.0 % 8 == *remainder),
            Step::Wait => ELAPSED.set(ELAPSED.get() + IN_FLIGHT),
        }
    }
}

fn seeded() -> ProptestConfig {
    let default = ProptestConfig::default();
    ProptestConfig {
        rng_seed: match default.rng_seed {
            RngSeed::Random => RngSeed::Fixed(1),
            chosen => chosen,
        },
        failure_persistence: None,
        ..default
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn every_open_finds_what_the_disk_has_and_nothing_outlives_the_kernels_inodes(steps in steps()) {
        let mut mount = Mount::new();
        steps.iter().for_each(|step| mount.apply(step));
        mount.evict(|_| true);
        prop_assert!(mount.names.has_only_root() && mount.names.moves.is_empty());
    }
}

/// A mount whose kernel knows the directories `a` and `a/b` and the file `a/b/note`.
fn sample() -> (Mount, [INodeNo; 3]) {
    let mut mount = Mount::new();
    mount.disk.create(&path("a/b/note"), FileType::RegularFile);
    let inos = ["a", "a/b", "a/b/note"].map(|it| mount.open(thread(1), &path(it)).unwrap());
    (mount, inos)
}

#[test]
fn a_request_may_come_by_a_path_that_was_just_lost() {
    let (Mount { mut names, .. }, [a, b, _]) = sample();
    assert!(names.follow_move(a, (ROOT, b"c")));
    names.drop_stale((a, b"b"));
    assert_eq!(names.recent_paths((b, b"new")), [path("c/b/new")]);
    assert_eq!(
        names.recent_paths((a, b"new")),
        ["a/new", "c/new"].map(path)
    );
    ELAPSED.set(ELAPSED.get() + IN_FLIGHT);
    assert_eq!(names.recent_paths((a, b"new")), [path("c/new")]);
}

#[test]
fn a_directory_never_moves_into_itself() {
    let (Mount { mut names, .. }, [a, b, _]) = sample();
    assert!(!names.follow_move(a, (b, b"a")));
}

#[test]
fn a_file_has_its_real_number_once_the_kernel_has_forgotten_that() {
    let (Mount { mut names, .. }, [_, b, note]) = sample();
    let stat = names.get(note).unwrap().stat;
    names.drop_stale((b, b"note"));
    assert_ne!(names.enter_nameless(stat), note);
    names.forget(note, 1);
    assert_eq!(names.enter_nameless(stat).0, stat.identity.ino);
}

#[test]
fn forgetting_is_no_change_in_a_directory() {
    let (Mount { mut names, .. }, [_, b, note]) = sample();
    names.forget(note, 1);
    assert_eq!((names.child(b, b"note"), names.changes_in(b)), (None, 0));
}

#[test]
fn a_check_of_an_old_name_that_arrives_under_the_new_one_is_refused_once() {
    let (Mount { mut names, .. }, [a, _, note]) = sample();
    names.follow_move(a, (ROOT, b"c"));
    names.begin_retry(thread(1), note, None);
    assert!(names.accept_lookup(thread(2), a));
    assert!(!names.accept_lookup(thread(1), a));
    assert!(names.accept_lookup(thread(1), a));

    names.confirm_move(a);
    names.begin_retry(thread(3), note, None);
    assert!(names.accept_lookup(thread(3), a));
}

#[test]
fn threads_without_a_number_leave_each_others_pins_alone() {
    let (Mount { mut names, .. }, [_, b, note]) = sample();
    let anyone = thread(0);
    names.begin_retry(anyone, note, None);
    names.pin(anyone, Some((note, File::open("/").unwrap().into())));
    // Another of them goes through a whole retry in between.
    names.begin_retry(anyone, b, None);
    names.pin(anyone, None);
    names.finish_retry(anyone);
    assert!(names.pinned(anyone, note).is_some());
    assert!(names.pinned(thread(1), note).is_none());
    assert_eq!(names.entry_ttl(note), Duration::ZERO);

    ELAPSED.set(ELAPSED.get() + IN_FLIGHT);
    assert!(!names.is_retrying(anyone));
}
