//! `--read-only`, `--allow-other`, `--strict`, and mounting over the source.

use std::fs;

use crate::common::Ran;
use crate::rig::{Rig, errno, is_root, mounted_with, read, unmounted, write};

#[test]
fn a_mount_over_its_source_serves_what_lies_beneath() {
    unmounted(|rig| {
        rig.write("src/dir/note.md", "buried");
        let beneath = fs::File::open(rig.src("dir/note.md")).unwrap();
        rig.mount(&["src", "src"]);
        write(rig.src("dir/note.md"), "walrus");
        assert_eq!(std::io::read_to_string(beneath).unwrap(), "walrus");
        assert!(read(rig.src("indexes/hits/walrus.txt")).contains("dir/note.md:1:1:walrus"));
        rig.workfs(&["unmount", "src"]).ok();
        assert_eq!(read(rig.src("dir/note.md")), "walrus");
    });
}

#[test]
fn a_read_only_mount_refuses_every_change_and_follows_the_source() {
    mounted_with(&["--read-only"], "echo old > note", |rig| {
        for change in [
            "echo >> note",
            "touch new",
            "mkdir dir",
            "rm -f note",
            "mv note other",
            "chmod 0 note",
        ] {
            assert!(
                rig.sh(&format!("cd mnt; {change}"))
                    .fails(1)
                    .contains("Read-only"),
                "{change}"
            );
        }
        assert_eq!(read(rig.mnt("note")), "old\n");
        write(rig.src("note"), "new");
        assert_eq!(read(rig.mnt("note")), "new");
    });
}

/// Runs a script in the mount as user 1234, of group 1234 and also of 4321.
fn as_guest(rig: &Rig, script: &str) -> Ran {
    let mut guest = rig.command("setpriv");
    guest.args([
        "--reuid=1234",
        "--regid=1234",
        "--groups=4321",
        "bash",
        "-ec",
    ]);
    guest
        .arg(format!("cd mnt; {script}"))
        .output()
        .unwrap()
        .into()
}

fn shared(prepare: &str, test: impl Fn(&Rig)) {
    if is_root() {
        mounted_with(&["--allow-other"], prepare, test);
    }
}

#[test]
fn other_users_are_kept_out_by_default() {
    if is_root() {
        mounted_with(&[], "touch note", |rig| {
            assert!(as_guest(rig, "cat note").fails(1).contains("denied"))
        });
    }
}

#[test]
fn what_a_guest_creates_is_the_guests() {
    shared(
        "mkdir -m 770 team; chgrp 4321 team; mkdir -m 2777 setgid; chgrp 99 setgid",
        |rig| {
            as_guest(
                rig,
                "cd team; touch a; mkdir b; ln -s a c; mkfifo d; touch ../setgid/e",
            )
            .ok();
            let owners = rig
                .sh("touch mnt/f; stat -c %u:%g src/team/* src/setgid/e src/f")
                .ok();
            assert_eq!(owners, "1234:1234\n".repeat(4) + "1234:99\n0:0\n");
        },
    );
}

#[test]
fn a_guest_is_held_to_modes_even_as_they_change_behind_the_mount() {
    shared(
        "echo text > note; mkdir -m 700 private; touch private/note",
        |rig| {
            assert_eq!(as_guest(rig, "cat note").ok(), "text\n");
            rig.sh("chmod 600 src/note").ok();
            for attempt in ["cat note", "touch new", "cat private/note", "rm -f note"] {
                assert!(
                    as_guest(rig, attempt).fails(1).contains("denied"),
                    "{attempt}"
                );
            }
        },
    );
}

#[test]
fn a_guest_is_held_to_an_acl() {
    // Version 2; the owner rw, user 1234 nothing, the group r, the mask r, others r.
    let entries: [(u16, u16, u32); 5] = [
        (1, 6, !0),
        (2, 0, 1234),
        (4, 4, !0),
        (16, 4, !0),
        (32, 4, !0),
    ];
    let mut acl = 2u32.to_le_bytes().to_vec();
    for (tag, permissions, id) in entries {
        acl.extend(
            [
                &tag.to_le_bytes()[..],
                &permissions.to_le_bytes(),
                &id.to_le_bytes(),
            ]
            .concat(),
        );
    }
    shared("touch note", |rig| {
        as_guest(rig, "cat note").ok();
        let flags = rustix::fs::XattrFlags::empty();
        rustix::fs::setxattr(rig.src("note"), "system.posix_acl_access", &acl, flags).unwrap();
        assert!(as_guest(rig, "cat note").fails(1).contains("denied"));
    });
}

#[test]
fn a_guests_write_drops_setuid_and_roots_does_not() {
    shared(
        "touch written truncated allocated roots; chmod 6777 *",
        |rig| {
            as_guest(
                rig,
                "echo >> written; truncate -s 1 truncated; fallocate -l 1 allocated",
            )
            .ok();
            let modes =
                rig.sh("echo >> mnt/roots; stat -c %a src/{written,truncated,allocated,roots}");
            assert_eq!(modes.ok(), "777\n777\n777\n6777\n");
        },
    );
}

fn strict(test: impl Fn(&Rig)) {
    mounted_with(&["--strict"], "mkdir stray; workfs init .", test);
}

#[test]
fn strict_refuses_a_new_top_level_directory_however_it_comes() {
    strict(|rig| {
        rig.sh("cd mnt; mkdir .hidden memory/topic; touch file")
            .ok();
        assert_eq!(errno(fs::create_dir(rig.mnt("notes"))), libc::EPERM);
        for from in [".hidden", "memory/topic", "stray"] {
            assert_eq!(
                errno(fs::rename(rig.mnt(from), rig.mnt("notes"))),
                libc::EPERM
            );
        }
        let (cwd, exchange) = (rustix::fs::CWD, rustix::fs::RenameFlags::EXCHANGE);
        let swapped =
            rustix::fs::renameat_with(cwd, rig.mnt("file"), cwd, rig.mnt("memory/topic"), exchange);
        assert_eq!(swapped, Err(rustix::io::Errno::PERM));
        rig.sh("cd mnt; mv stray memory/; rmdir memory/topic").ok();
    });
}

#[test]
fn strict_keeps_required_directories_and_lets_missing_ones_be_made() {
    strict(|rig| {
        rig.sh("find mnt/plans/active -type f -delete").ok();
        assert_eq!(errno(fs::remove_dir(rig.mnt("plans/active"))), libc::EPERM);
        for (from, to) in [
            ("plans/active", "plans/other"),
            ("plans", ".plans"),
            ("stray", "plans/active"),
        ] {
            assert_eq!(
                errno(fs::rename(rig.mnt(from), rig.mnt(to))),
                libc::EPERM,
                "{from}"
            );
        }
        rig.sh("rm -r src/plans; workfs init mnt; test -d src/plans/active")
            .ok();
    });
}

#[test]
fn git_and_editors_work_under_strict() {
    strict(|rig| {
        let script =
            "cd mnt; git init -q; git config user.name test; git config user.email test@example.com
                      git add -A; git commit -qm first; git switch -qc other
                      echo one > plans/active/plan.md; sed -i s/one/two/ plans/active/plan.md
                      git add -A; git commit -qm second; git switch -q -; git switch -q other
                      git status --short; cat plans/active/plan.md";
        assert_eq!(rig.sh(script).ok(), "two\n");
    });
}
