//! The journal names whoever wrote through the mount.

use std::io::Write;

use crate::rig::{Rig, mounted_with, open, soon};

fn journalled(test: impl Fn(&Rig)) {
    mounted_with(&[], "echo first > note.md", |rig| {
        rig.workfs(&["index", "-C", "src"]).ok();
        test(rig);
    });
}

/// The newest change, as `kind path program actor`.
fn last_change(rig: &Rig) -> String {
    let query = "select format('%s %s %s %s', kind, path, program, actor) from changes order by id desc limit 1";
    let rows = rig.workfs(&["sql", "-C", "src", query]).ok();
    rows.lines().last().unwrap().trim().to_owned()
}

#[test]
fn each_kind_of_change_has_its_program_and_actor() {
    journalled(|rig| {
        let changes = [
            ("cp note.md copy.md", "create copy.md cp"),
            ("tee -a copy.md <<< more", "change copy.md tee"),
            ("truncate -s 2 copy.md", "change copy.md truncate"),
            ("mv copy.md moved.md", "rename moved.md mv"),
            ("sed -i s/first/second/ note.md", "change note.md sed"),
            ("rm moved.md", "delete moved.md rm"),
        ];
        for (command, expected) in changes {
            rig.sh(&format!("cd mnt; WORKFS_ACTOR=scribe {command}"))
                .ok();
            assert_eq!(last_change(rig), format!("{expected} scribe"));
        }
    });
}

#[test]
fn a_redirection_is_credited_to_the_program_and_not_to_its_shell() {
    journalled(|rig| {
        rig.sh("WORKFS_ACTOR=scribe seq 3 >> mnt/note.md; true")
            .ok();
        assert_eq!(last_change(rig), "change note.md seq scribe");
    });
}

#[test]
fn every_write_to_a_file_held_open_is_credited_and_a_later_outside_one_is_not() {
    journalled(|rig| {
        let mut log = open(rig.mnt("note.md"));
        for round in 0..3 {
            writeln!(log, "round {round}").unwrap();
            assert!(last_change(rig).starts_with("change note.md passthrough"));
        }
        drop(log);
        soon(|| {
            !rig.sh(&format!("ls -l {}", rig.proc("fd").display()))
                .stdout
                .contains("note.md")
        });
        last_change(rig);
        rig.sh("echo outside >> src/note.md").ok();
        assert_eq!(last_change(rig), "change note.md");
    });
}
