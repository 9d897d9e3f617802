//! What is promised holds while other programs look at the same names.
//!
//! Their requests catch the source halfway through a change, and what they saw must not outlive it.

use std::fs::{self, File};
use std::io::Seek;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::fs::{AtFlags, CWD, StatxFlags, statx};

use crate::rig::{Rig, Rng, mounted, mounted_with, names, read, setting, soon, write};

const PATHS: [&str; 6] = ["a", "a/b", "a/b/note", "old", "old/b", "old/note"];

/// Runs `work`, and meanwhile asks the mount all kinds of things about `paths`.
fn with_reader(rig: &Rig, paths: &[&str], work: impl FnOnce() + Send) {
    std::thread::scope(|scope| {
        let worker = scope.spawn(work);
        let mut rng = Rng::new(1);
        while !worker.is_finished() {
            let path = rig.mnt(paths[rng.below(paths.len() as u64) as usize]);
            match rng.below(5) {
                0 => drop(fs::read(path)),
                1 => drop(fs::read_dir(path).map(Iterator::count)),
                2 => drop(File::open(path).map(|file| file.metadata())),
                _ => drop(statx(CWD, path, AtFlags::STATX_FORCE_SYNC, StatxFlags::ALL)),
            }
        }
    });
}

fn rounds() -> u64 {
    setting("WORKFS_ROUNDS", 1000)
}

fn remove(path: &Path) {
    if path.is_dir() {
        fs::remove_dir_all(path).unwrap();
    } else if path.exists() {
        fs::remove_file(path).unwrap();
    }
}

/// Changes the tree at random on one of `sides`, and expects the mount to show it.
fn every_change_shows(sides: &[&str]) {
    mounted(|rig| {
        rig.write("src/a/b/note", "");
        with_reader(rig, &PATHS, || {
            let mut rng = Rng::new(0);
            for round in 0..rounds() {
                let side = rig.path(sides[rng.below(sides.len() as u64) as usize]);
                let victim = side.join(PATHS[rng.below(3) as usize]);
                let change = rng.below(4);
                match change {
                    0 if victim.ends_with("note") => fs::remove_file(&victim).unwrap(),
                    0 => fs::remove_dir_all(&victim).unwrap(),
                    1 => {
                        remove(&rig.src("old"));
                        fs::rename(&victim, side.join("old")).unwrap();
                    }
                    _ => {}
                }
                let dir = side.join("a/b");
                fs::create_dir_all(&dir).unwrap();
                let text = round.to_string().repeat(1 + rng.below(2) as usize);
                if change == 2 {
                    write(dir.join("new"), &text);
                    fs::rename(dir.join("new"), dir.join("note")).unwrap();
                } else {
                    write(dir.join("note"), &text);
                }
                assert_eq!(read(rig.src("a/b/note")), text, "{victim:?} {change}");
                if rng.below(2) == 0 {
                    assert_eq!(names(rig.mnt("a/b")), ["note"], "{victim:?} {change}");
                }
                assert_eq!(read(rig.mnt("a/b/note")), text, "{victim:?} {change}");
            }
        });
    });
}

#[test]
fn a_listing_is_never_the_older_one_of_another_reader() {
    mounted(|rig| {
        rig.write("src/a/0", "");
        with_reader(rig, &["a"], || {
            for round in 0..rounds() {
                let [old, new] = [round, round + 1].map(|name| name.to_string());
                let side = rig
                    .path(["src", "src", "mnt"][round as usize % 3])
                    .join("a");
                fs::rename(side.join(old), side.join(&new)).unwrap();
                assert_eq!(names(rig.mnt("a")), [new], "renamed in {side:?}");
            }
        });
    });
}

#[test]
fn whoever_takes_a_lock_reads_what_its_last_holder_wrote() {
    mounted_with(&[], "touch a", |rig| {
        let mut reader = File::open(rig.mnt("a")).unwrap();
        with_reader(rig, &["a"], || {
            let mut rng = Rng::new(0);
            for round in 0..rounds() {
                let text = round.to_string().repeat(rng.below(4000) as usize);
                let side = ["src", "src", "mnt"][rng.below(3) as usize];
                write(rig.path(side).join("a"), &text);
                reader.lock_shared().unwrap();
                reader.rewind().unwrap();
                let seen = std::io::read_to_string(&reader).unwrap();
                assert!(
                    seen == text,
                    "{side}: {} of {} bytes",
                    seen.len(),
                    text.len()
                );
                reader.unlock().unwrap();
            }
        });
    });
}

/// The other reader is gone before the check, since asking again would mend what is stale.
#[test]
fn stat_soon_follows_a_change_that_crossed_the_first_look() {
    let state = |path: PathBuf| {
        let stat = path.metadata().ok()?;
        Some((stat.len(), stat.modified().unwrap()))
    };
    mounted(|rig| {
        let mut rng = Rng::new(0);
        for dir in (0..rounds()).map(|round| PathBuf::from(round.to_string())) {
            let [note, other] = ["note", "other"].map(|name| dir.join(name));
            rig.write(rig.src(&note), "old");
            let (delay, change) = (Duration::from_micros(rng.below(400)), rng.below(5));
            let looks = [0; 2].map(|_| rng.below(3));
            std::thread::scope(|scope| {
                for look in looks {
                    let [dir, note, other] = [&dir, &note, &other].map(|path| rig.mnt(path));
                    scope.spawn(move || match look {
                        0 => drop(fs::read_dir(dir).map(Iterator::count)),
                        1 => drop(fs::read(note)),
                        _ => drop((note.exists(), other.exists())),
                    });
                }
                std::thread::sleep(delay);
                match change {
                    0 => fs::remove_file(rig.src(&note)),
                    1 => fs::rename(rig.src(&note), rig.src(&other)),
                    2 => fs::hard_link(rig.src(&note), rig.src(&other))
                        .and_then(|()| fs::remove_file(rig.src(&note))),
                    3 => fs::write(rig.src(&note), "longer"),
                    _ => fs::write(rig.mnt(&other), "new"),
                }
                .unwrap();
            });
            for path in [&note, &other, &dir] {
                soon(|| state(rig.mnt(path)) == state(rig.src(path)));
            }
        }
    });
}

#[test]
fn changes_in_the_source_show() {
    every_change_shows(&["src"]);
}

#[test]
fn changes_through_the_mount_show() {
    every_change_shows(&["mnt"]);
}

#[test]
fn changes_on_either_side_show() {
    every_change_shows(&["src", "mnt"]);
}
