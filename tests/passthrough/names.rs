//! Names, links and directories.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, symlink};

use rustix::fs::{CWD, Mode, OFlags, RenameFlags, renameat_with};
use rustix::io::Errno;

use crate::common::WORKFS;
use crate::rig::{errno, is_root, mounted, mounted_with, names, read, setting, unmounted, write};

#[test]
fn a_name_is_any_bytes() {
    mounted(|rig| {
        for name in [&b"\xff\xfe"[..], b"new\nline", b"a:b", b" ", &[b'n'; 255]] {
            let name = OsStr::from_bytes(name);
            write(rig.mnt(name), "x");
            assert_eq!(read(rig.src(name)), "x");
            assert!(
                fs::read_dir(rig.mnt(""))
                    .unwrap()
                    .any(|entry| entry.unwrap().file_name() == name)
            );
        }
        assert_eq!(
            errno(File::create(rig.mnt("n".repeat(256)))),
            libc::ENAMETOOLONG
        );
    });
}

#[test]
fn inode_numbers_are_those_of_the_source() {
    mounted_with(
        &[],
        "mkdir dir; touch dir/file; ln -s file dir/link",
        |rig| {
            let numbers = |side| {
                rig.sh(&format!("cd {side}; ls -di dir dir/*; ls -i dir"))
                    .ok()
            };
            assert_eq!(numbers("mnt"), numbers("src"));
        },
    );
}

#[test]
fn hard_links_are_one_file() {
    mounted_with(&[], "mkdir dir; echo one > a; ln a dir/b", |rig| {
        fs::hard_link(rig.mnt("a"), rig.mnt("c")).unwrap();
        let meta = |name| {
            rig.mnt(name)
                .metadata()
                .map(|meta| (meta.ino(), meta.nlink()))
                .unwrap()
        };
        let ino = meta("a").0;
        assert_eq!([meta("dir/b"), meta("c")], [(ino, 3); 2]);
        fs::remove_file(rig.mnt("a")).unwrap();
        write(rig.mnt("c"), "two");
        assert_eq!(
            (read(rig.mnt("dir/b")), meta("dir/b")),
            ("two".into(), (ino, 2))
        );
    });
}

#[test]
fn a_directory_renamed_under_a_shell_stays_its_directory() {
    mounted(|rig| {
        for side in ["mnt", "src"] {
            let script = format!(
                "top=$PWD; mkdir -p mnt/old/sub; echo kept > mnt/old/sub/note; cd mnt/old/sub
                 mv $top/{side}/old $top/{side}/new-{side}
                 cat note; echo made > other; ls; cat $top/src/new-{side}/sub/other"
            );
            assert_eq!(rig.sh(&script).ok(), "kept\nnote\nother\nmade\n");
        }
    });
}

#[test]
fn a_removed_directory_is_empty_for_whoever_stands_in_it() {
    mounted(|rig| {
        let script = "mkdir mnt/gone; cd mnt/gone; rmdir ../gone; stat -c %h .; ls; touch file";
        let ran = rig.sh(script);
        assert_eq!(ran.stdout, "0\n");
        assert!(ran.fails(1).contains("No such file"));
    });
}

#[test]
fn rename_can_exchange_or_refuse_to_replace() {
    mounted_with(
        &[],
        "mkdir dir; echo inner > dir/note; echo plain > file",
        |rig| {
            let rename = |flags| renameat_with(CWD, rig.mnt("dir"), CWD, rig.mnt("file"), flags);
            assert_eq!(read(rig.mnt("dir/note")), "inner\n");
            assert_eq!(rename(RenameFlags::NOREPLACE), Err(Errno::EXIST));
            rename(RenameFlags::EXCHANGE).unwrap();
            assert_eq!(
                read(rig.mnt("file/note")) + &read(rig.mnt("dir")),
                "inner\nplain\n"
            );
        },
    );
}

#[test]
fn a_file_never_goes_missing_while_its_directory_is_renamed() {
    mounted_with(&[], "mkdir a; touch a/note", |rig| {
        let dir = File::open(rig.mnt("a")).unwrap();
        std::thread::scope(|scope| {
            let renamer = scope.spawn(|| {
                for (from, to) in [("a", "b"), ("b", "a")].repeat(300) {
                    fs::rename(rig.mnt(from), rig.mnt(to)).unwrap();
                }
            });
            while !renamer.is_finished() {
                rustix::fs::openat(&dir, "note", OFlags::RDONLY, Mode::empty()).unwrap();
            }
        });
    });
}

#[test]
fn deleting_while_listing_misses_nothing() {
    mounted_with(&[], "mkdir dir; cd dir; seq 3000 | xargs touch", |rig| {
        assert_eq!(names(rig.mnt("dir")).len(), 3000);
        for entry in fs::read_dir(rig.mnt("dir")).unwrap() {
            fs::remove_file(entry.unwrap().path()).unwrap();
        }
        fs::remove_dir(rig.mnt("dir")).unwrap();
    });
}

#[test]
fn a_tree_can_be_deeper_than_a_path_can_be_long() {
    mounted(|rig| {
        let script =
            "cd mnt; name=$(printf %0200d 0); for _ in {1..30}; do mkdir $name; cd $name; done
                      echo deep > note; cat note";
        assert_eq!(rig.sh(script).ok(), "deep\n");
    });
}

#[test]
fn a_directory_swapped_for_a_symlink_never_leads_outside() {
    mounted_with(
        &[],
        "mkdir dir ../outer; echo in > dir/note; echo out > ../outer/note",
        |rig| {
            let dir = File::open(rig.mnt("dir")).unwrap();
            assert_eq!(read(rig.mnt("dir/note")), "in\n");
            fs::remove_dir_all(rig.src("dir")).unwrap();
            symlink(rig.path("outer"), rig.src("dir")).unwrap();
            let open = |name, flags| rustix::fs::openat(&dir, name, flags, Mode::RWXU).map(drop);
            assert_eq!(open("note", OFlags::RDONLY), Err(Errno::STALE));
            assert_eq!(open("planted", OFlags::CREATE), Err(Errno::STALE));
            assert_eq!(
                rustix::fs::unlinkat(&dir, "note", rustix::fs::AtFlags::empty()),
                Err(Errno::STALE)
            );
            assert_eq!(names(rig.path("outer")), ["note"]);
        },
    );
}

#[test]
fn two_devices_under_one_source_keep_their_files_apart() {
    if !is_root() {
        return;
    }
    let prepare =
        "for dir in a b; do mkdir $dir; mount -t tmpfs none $dir; echo $dir > $dir/note; done";
    mounted_with(&[], prepare, |rig| {
        let ino = |path: std::path::PathBuf| path.metadata().unwrap().ino();
        assert_eq!(ino(rig.src("a/note")), ino(rig.src("b/note")));
        assert_ne!(ino(rig.mnt("a/note")), ino(rig.mnt("b/note")));
        assert_eq!(read(rig.mnt("a/note")) + &read(rig.mnt("b/note")), "a\nb\n");
        assert_eq!(
            errno(fs::rename(rig.mnt("a/note"), rig.mnt("b/moved"))),
            libc::EXDEV
        );
    });
}

#[test]
fn there_can_be_far_more_files_than_descriptors() {
    let count = setting("WORKFS_MANY_FILES", 4000);
    unmounted(|rig| {
        rig.sh(&format!("cd src; mkdir {{0..1999}}; seq {count} | awk '{{print $1 % 2000 \"/\" $1}}' | xargs touch")).ok();
        let mut limited = rig.command("prlimit");
        limited.args(["--nofile=1024:1024", WORKFS]);
        rig.mount_by(limited, &["src", "mnt"]);
        let script = "find mnt -path mnt/indexes -prune -o -type f -exec wc -c {} + | grep -c mnt/";
        assert_eq!(rig.sh(script).ok(), format!("{count}\n"));
    });
}

#[test]
fn indexes_is_listed_once_whether_or_not_the_source_has_it() {
    for prepare in ["touch note", "touch note; mkdir indexes"] {
        mounted_with(&[], prepare, |rig| {
            assert_eq!(names(rig.mnt("")), ["indexes", "note"]);
            assert!(names(rig.mnt("indexes")).contains(&"README.md".into()));
            assert_eq!(rig.src("indexes").exists(), prepare.contains("mkdir"));
        });
    }
}

#[test]
fn nothing_moves_into_or_out_of_indexes() {
    mounted_with(
        &[],
        "workfs init .; rm -rf indexes; touch note; mkdir dir indexes; touch indexes/real",
        |rig| {
            let moves = [
                ("note", "indexes/note"),
                ("indexes/real", "real"),
                ("indexes", "other"),
                ("dir", "indexes"),
            ];
            for (from, to) in moves {
                assert_eq!(
                    errno(fs::rename(rig.mnt(from), rig.mnt(to))),
                    libc::EROFS,
                    "{from}"
                );
            }
            assert_eq!(
                errno(fs::hard_link(rig.mnt("note"), rig.mnt("indexes/link"))),
                libc::EROFS
            );
            assert_eq!(errno(fs::remove_dir(rig.mnt("indexes"))), libc::EROFS);
            assert_eq!(names(rig.src("indexes")), ["real"]);
        },
    );
}
