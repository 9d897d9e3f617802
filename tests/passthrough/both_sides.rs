//! One program on the mount and one on the source.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::unix::fs::FileExt;
use std::time::Duration;

use crate::rig::{
    Mapping, Rig, Rng, errno, mounted, mounted_with, names, on_both_sides, open, read, soon, write,
};

/// Has `replace` put new text at `path` again and again, and expects each at the very next open.
fn never_stale(path: &str, replace: impl Fn(&Rig, &str)) {
    mounted_with(&[], "mkdir dir", |rig| {
        for round in 0..200 {
            // Now as long as the last, now not.
            let text = format!("{round:03}").repeat(1 + round / 2 % 3);
            replace(rig, &text);
            assert_eq!(read(rig.mnt(path)), text);
            if round % 3 == 0 {
                assert_eq!(rig.mnt(path).metadata().unwrap().len(), text.len() as u64);
            }
        }
    });
}

#[test]
fn an_open_sees_a_rewrite() {
    never_stale("note", |rig, text| write(rig.src("note"), text));
}

#[test]
fn an_open_sees_a_save_by_rename() {
    never_stale("note", |rig, text| {
        write(rig.src("new"), text);
        fs::rename(rig.src("new"), rig.src("note")).unwrap();
    });
}

#[test]
fn an_open_sees_a_save_that_keeps_a_backup() {
    never_stale("note", |rig, text| {
        if fs::rename(rig.src("note"), rig.src("note~")).is_ok() {
            read(rig.mnt("note~"));
        }
        write(rig.src("note"), text);
    });
}

#[test]
fn an_open_sees_a_file_deleted_and_made_again() {
    never_stale("note", |rig, text| {
        let _ = fs::remove_file(rig.src("note"));
        write(rig.src("note"), text);
    });
}

#[test]
fn an_open_sees_a_directory_swapped_for_another() {
    never_stale("dir/note", |rig, text| {
        let _ = fs::remove_dir_all(rig.src("old"));
        fs::rename(rig.src("dir"), rig.src("old")).unwrap();
        fs::create_dir(rig.src("dir")).unwrap();
        write(rig.src("dir/note"), text);
    });
}

#[test]
fn an_open_sees_a_write_through_a_hard_link_elsewhere() {
    never_stale("note", |rig, text| {
        write(rig.path("elsewhere"), text);
        let _ = fs::hard_link(rig.path("elsewhere"), rig.src("note"));
    });
}

#[test]
fn an_open_sees_stores_to_a_mapping() {
    mounted(|rig| {
        let mapping = Mapping::new(&open(rig.src("mapped")));
        // Only the first store changes the mtime. Go on until that is no longer recent.
        let start = std::time::Instant::now();
        for byte in (1..=100)
            .cycle()
            .take_while(|_| start.elapsed() < Duration::from_millis(100))
        {
            mapping.set_first(byte);
            assert_eq!(fs::read(rig.mnt("mapped")).unwrap()[0], byte);
        }
    });
}

#[test]
fn an_open_never_fails_while_the_file_is_being_replaced() {
    mounted_with(&[], "printf whole > note", |rig| {
        for side in ["src", "mnt"].map(|side| rig.path(side)) {
            std::thread::scope(|scope| {
                let saver = scope.spawn(|| {
                    for _ in 0..1000 {
                        write(side.join("new"), "whole");
                        fs::rename(side.join("new"), side.join("note")).unwrap();
                    }
                });
                while !saver.is_finished() {
                    assert_eq!(read(rig.mnt("note")), "whole");
                    assert_eq!(rig.mnt("note").metadata().unwrap().len(), 5);
                }
            });
        }
    });
}

#[test]
fn a_new_file_is_found_and_listed_at_once_and_a_deleted_one_is_not() {
    mounted_with(&[], "mkdir dir", |rig| {
        for round in 0..300 {
            let name = format!("dir/{round}");
            assert!(!rig.mnt(&name).exists());
            write(rig.src(&name), "");
            assert_eq!(names(rig.mnt("dir")), [round.to_string()]);
            assert!(rig.mnt(&name).exists());
            fs::remove_file(rig.src(&name)).unwrap();
            assert_eq!(errno(File::open(rig.mnt(&name))), libc::ENOENT);
            assert!(names(rig.mnt("dir")).is_empty());
        }
    });
}

#[test]
fn stat_soon_follows_each_kind_of_change() {
    mounted_with(&[], "mkdir -p a/b; touch a/b/note", |rig| {
        let changes = [
            "echo more >> a/b/note",
            "chmod 600 a/b/note",
            "mv a z; mkdir -p a/b; echo other > a/b/note",
            "echo again >> a/b/note",
            "rm -r a; mv z a",
            "echo last >> a/b/note",
            "rm a/b/note",
        ];
        let look = |side: &str| {
            let meta = |path| rig.path(side).join(path).metadata().ok();
            ["a/b", "a/b/note"].map(|path| {
                meta(path).map(|meta| (meta.len(), meta.permissions(), meta.modified().ok()))
            })
        };
        for change in changes {
            look("mnt");
            rig.sh(&format!("cd src; {change}")).ok();
            soon(|| look("mnt") == look("src"));
        }
    });
}

#[test]
fn stat_still_follows_changes_below_a_directory_that_we_renamed() {
    mounted_with(&[], "mkdir -p a/b; touch a/b/note", |rig| {
        rig.sh("stat mnt/a/b/note; mv mnt/a mnt/z; stat mnt/z/b/note")
            .ok();
        for length in 1..20 {
            write(rig.src("z/b/note"), vec![0; length]);
            soon(|| rig.mnt("z/b/note").metadata().unwrap().len() == length as u64);
        }
    });
}

#[test]
fn an_open_reader_soon_sees_a_change_of_the_same_length() {
    mounted_with(&[], "echo 0 > note", |rig| {
        let (reader, writer) = (File::open(rig.mnt("note")).unwrap(), open(rig.src("note")));
        for round in (0..=255).cycle().take(1000) {
            writer.write_all_at(&[round], 0).unwrap();
            let mut byte = [0];
            soon(|| reader.read_exact_at(&mut byte, 0).is_ok() && byte == [round]);
        }
    });
}

#[test]
fn a_reader_gets_no_zeros_from_a_file_that_is_emptied_under_it() {
    const MIB: usize = 1 << 20;
    mounted_with(&[], "echo '*' > .ignore", |rig| {
        let content = vec![b'x'; 4 * MIB];
        for side in ["src", "mnt"].repeat(5) {
            let logs: Vec<_> = (0..20).map(|number| format!("log-{number}")).collect();
            logs.iter().for_each(|log| write(rig.src(log), &content));
            for (log, delay) in logs.iter().zip(0..) {
                let mut reader = File::open(rig.mnt(log)).unwrap();
                let mut seen = Vec::with_capacity(content.len());
                std::thread::scope(|scope| {
                    scope.spawn(|| {
                        std::thread::sleep(Duration::from_micros(100) * delay);
                        write(rig.path(side).join(log), "");
                    });
                    reader.read_to_end(&mut seen).unwrap();
                });
                assert!(content.starts_with(&seen), "emptied in {side}");
                fs::remove_file(rig.src(log)).unwrap();
            }
        }
    });
}

#[test]
fn no_appended_line_is_lost() {
    mounted_with(&[], "touch log", |rig| {
        on_both_sides(rig, |dir, side| {
            let mut log = File::options().append(true).open(dir.join("log")).unwrap();
            for line in 0..5000 {
                log.write_all(format!("{side} {line}\n").as_bytes())
                    .unwrap();
                std::thread::yield_now();
            }
        });
        let log = read(rig.mnt("log"));
        for side in ["src ", "mnt "] {
            let numbers = log.lines().filter_map(|line| line.strip_prefix(side));
            assert!(
                numbers
                    .map(|number| number.parse::<u32>().unwrap())
                    .eq(0..5000)
            );
        }
    });
}

#[test]
fn an_open_sees_a_directory_deleted_and_made_again() {
    never_stale("dir/note", |rig, text| {
        fs::remove_dir_all(rig.src("dir")).unwrap();
        fs::create_dir(rig.src("dir")).unwrap();
        write(rig.src("dir/note"), text);
    });
}

#[test]
fn an_open_sees_any_mix_of_changes_whatever_was_asked_before() {
    let mut rng = Rng::new(0);
    let steps: Vec<_> = (0..200).map(|_| (rng.below(6), rng.below(4))).collect();
    never_stale("dir/sub/note", |rig, text| {
        let round: usize = text[..3].parse().unwrap();
        for (change, question) in [steps[199 - round], steps[round]] {
            let path = ["dir", "dir/sub", "dir/sub/note"][change as usize % 3];
            let _ = fs::rename(
                rig.src(path),
                rig.src(if change < 3 { "old" } else { "../trash" }),
            );
            for old in ["../trash", "older"].map(|name| rig.src(name)) {
                let _ = fs::remove_dir_all(&old).or_else(|_| fs::remove_file(&old));
            }
            let _ = fs::rename(rig.src("old"), rig.src("older"));
            rig.write(
                "src/dir/sub/note",
                if (change, question) == steps[round] {
                    text
                } else {
                    "early"
                },
            );
            match question {
                0 => drop(rig.mnt("dir/sub/note").metadata().unwrap()),
                1 => assert_eq!(names(rig.mnt("dir/sub")), ["note"]),
                2 => drop(File::open(rig.mnt("older"))),
                _ => {}
            }
        }
    });
}
