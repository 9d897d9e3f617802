//! The moment after a name has moved or gone, before the kernel has heard of it.

use std::fs::{self, File};
use std::path::Path;

use rustix::fs::{AtFlags, CWD, StatxFlags, statx};

use crate::rig::{Rng, errno, mounted_with, names, soon, write};

#[test]
fn a_directory_seen_while_it_is_deleted_does_not_stand_in_for_its_successor() {
    mounted_with(&[], "mkdir dir", |rig| {
        std::thread::scope(|scope| {
            let lister = scope.spawn(|| {
                for round in 0..2000 {
                    let name = round.to_string();
                    fs::remove_dir_all(rig.src("dir")).unwrap();
                    rig.write(format!("src/dir/{name}"), "");
                    assert_eq!(names(rig.mnt("dir")), [name]);
                }
            });
            while !lister.is_finished() {
                let _ = statx(
                    CWD,
                    rig.mnt("dir"),
                    AtFlags::STATX_FORCE_SYNC,
                    StatxFlags::NLINK,
                );
            }
        });
    });
}

#[test]
fn stat_loses_the_old_name_of_a_file_that_was_seen_under_its_new_one() {
    mounted_with(&[], "touch 0", |rig| {
        for round in 0..200 {
            let [old, new] = [round, round + 1].map(|name| name.to_string());
            fs::rename(rig.src(&old), rig.src(&new)).unwrap();
            assert!(rig.mnt(&new).exists());
            soon(|| !rig.mnt(&old).exists());
        }
    });
}

#[test]
fn a_name_can_be_made_in_a_directory_that_was_just_moved_replaced_or_deleted() {
    mounted_with(&[], "mkdir -p dir/sub; touch file", |rig| {
        let mut rng = Rng::new(0);
        for round in 0..300 {
            let (change, moved) = (rng.below(3), format!("moved-{round}"));
            match change {
                0 => fs::remove_dir_all(rig.src("dir")).unwrap(),
                _ => fs::rename(rig.src("dir"), rig.src(&moved)).unwrap(),
            }
            if rng.below(2) == 0 {
                fs::create_dir_all(rig.src("dir/sub")).unwrap();
            } else {
                assert_eq!(errno(fs::create_dir(rig.mnt("dir/sub/x"))), libc::ENOENT);
                fs::create_dir_all(rig.mnt("dir/sub")).unwrap();
            }
            let mut tops = vec!["dir"];
            tops.extend((change == 2).then_some(&*moved));
            for top in tops {
                let name = format!("{top}/sub/{round}-in-{top}");
                match rng.below(3) {
                    0 => fs::create_dir(rig.mnt(&name)).unwrap(),
                    1 => fs::hard_link(rig.mnt("file"), rig.mnt(&name)).unwrap(),
                    _ => std::os::unix::fs::symlink(".", rig.mnt(&name)).unwrap(),
                }
                assert!(rig.src(&name).exists());
            }
        }
    });
}

#[test]
fn a_directory_that_is_held_open_can_be_described_after_it_moved_or_went() {
    mounted_with(&[], "mkdir dir", |rig| {
        let dir = File::open(rig.mnt("dir")).unwrap();
        let afresh = AtFlags::EMPTY_PATH | AtFlags::STATX_FORCE_SYNC;
        let links = || statx(&dir, "", afresh, StatxFlags::NLINK).map(|stat| stat.stx_nlink);
        let before = links().unwrap();
        fs::rename(rig.src("dir"), rig.src("moved")).unwrap();
        assert_eq!(links(), Ok(before));
        fs::remove_dir(rig.src("moved")).unwrap();
        assert_eq!(links(), Ok(0));
    });
}

#[test]
fn a_directory_that_was_just_moved_is_as_usable_as_any() {
    mounted_with(&[], "mkdir -p 0/dir; touch 0/dir/note", |rig| {
        for round in 0..100 {
            // The mount has never seen the new parent, so no event tells of the arrival.
            let [old, new] =
                [round, round + 1].map(|parent| Path::new(&parent.to_string()).join("dir"));
            fs::create_dir(rig.src(new.parent().unwrap())).unwrap();
            fs::rename(rig.src(old), rig.src(&new)).unwrap();
            let (dir, note) = (File::open(rig.mnt(&new)).unwrap(), new.join("note"));
            statx(
                &dir,
                "",
                AtFlags::EMPTY_PATH | AtFlags::STATX_FORCE_SYNC,
                StatxFlags::ALL,
            )
            .unwrap();
            write(rig.mnt(&note), "mine");
            for text in ["theirs", "and more"] {
                write(rig.src(&note), text);
                soon(|| rig.mnt(&note).metadata().unwrap().len() == text.len() as u64);
            }
        }
    });
}
