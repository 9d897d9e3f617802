//! What is promised "at once" holds while other programs look at the same names.
//!
//! Their requests catch the source halfway through a change, and what they saw must not outlive it.

use std::fs::{self, File};
use std::path::Path;

use rustix::fs::{AtFlags, CWD, StatxFlags, statx};

use crate::rig::{Dice, Rig, mounted, names, read, setting, write};

const PATHS: [&str; 6] = ["a", "a/b", "a/b/note", "old", "old/b", "old/note"];

/// Runs `work`, and meanwhile asks the mount all kinds of things about [`PATHS`].
fn with_onlooker(rig: &Rig, work: impl FnOnce() + Send) {
    std::thread::scope(|scope| {
        let worker = scope.spawn(work);
        let mut dice = Dice::new(1);
        while !worker.is_finished() {
            let path = rig.mnt(PATHS[dice.below(PATHS.len() as u64) as usize]);
            match dice.below(5) {
                0 => drop(fs::read(path)),
                1 => drop(fs::read_dir(path).map(Iterator::count)),
                2 => drop(File::open(path).map(|file| file.metadata())),
                _ => drop(statx(CWD, path, AtFlags::STATX_FORCE_SYNC, StatxFlags::ALL)),
            }
        }
    });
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
        with_onlooker(rig, || {
            let mut dice = Dice::new(0);
            for round in 0..setting("WORKFS_ROUNDS", 1000) {
                let side = rig.path(sides[dice.below(sides.len() as u64) as usize]);
                let victim = side.join(PATHS[dice.below(3) as usize]);
                let change = dice.below(4);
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
                let text = round.to_string().repeat(1 + dice.below(2) as usize);
                if change == 2 {
                    write(dir.join("new"), &text);
                    fs::rename(dir.join("new"), dir.join("note")).unwrap();
                } else {
                    write(dir.join("note"), &text);
                }
                assert_eq!(read(rig.src("a/b/note")), text, "{victim:?} {change}");
                if dice.below(2) == 0 {
                    assert_eq!(names(rig.mnt("a/b")), ["note"], "{victim:?} {change}");
                }
                assert_eq!(read(rig.mnt("a/b/note")), text, "{victim:?} {change}");
            }
        });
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
