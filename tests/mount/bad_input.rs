//! What cannot be mounted is refused in one line, with the cause and the way out.

use crate::fixture::{Workspace, with_sample};

#[test]
fn each_refusal_is_one_line_and_changes_nothing() {
    let Some(workspace) = Workspace::sample() else {
        return;
    };
    workspace.run("mkdir full other linked; touch full/file; mkfifo pipe; ln -s ../other linked/indexes; echo text > x.work").ok();
    let cases = [
        ("absent", "cannot open absent: No such file"),
        ("pipe", "neither a directory nor a .work file"),
        ("x.work", "x.work"),
        (
            "ws full",
            "is not empty, and the mount would hide its files; choose an empty",
        ),
        ("ws full/file", "is not a directory"),
        ("ws no/parent", "cannot create no/parent"),
        ("ws ws/inner", "lies inside it"),
        ("ws ws/memory", "lies inside it"),
        ("linked", "is a symlink"),
        (". .", "would cover"),
        ("ws --read-only", "give a mount point"),
        ("ws --strict", "give a mount point"),
        ("ws mnt -o sparkle", "unknown mount option \"sparkle\""),
    ];
    let listing = || {
        workspace
            .run("find . -path './.*' -prune -o -print | sort")
            .ok()
    };
    let before = listing();
    for (arguments, words) in cases {
        for how in ["", "--foreground"] {
            let said = workspace
                .run(&format!("exec workfs mount {how} {arguments}"))
                .fails(2);
            assert!(
                said.contains(words) && said.lines().count() == 1,
                "{arguments}: {said}"
            );
        }
    }
    assert_eq!(listing(), before);
}

#[test]
fn a_source_has_one_mount_and_a_mount_point_one_source() {
    with_sample(
        r#"mkdir other
        workfs mount ws mnt
        refused "already mounted on $PWD/mnt" workfs mount ws
        refused "already mounted on $PWD/mnt" workfs mount mnt again
        refused "$PWD/ws is mounted on $PWD/mnt" workfs mount other mnt"#,
    );
}

#[test]
fn of_several_mounts_at_once_exactly_one_succeeds() {
    with_sample(
        r#"for n in 1 2 3 4; do (workfs mount ws mnt$n && echo won || true) & done > results 2>/dev/null
        wait
        same "$(cat results)" won"#,
    );
}

#[test]
fn without_the_fuse_device_the_way_out_is_given_and_search_works() {
    let Some(workspace) = Workspace::sample() else {
        return;
    };
    workspace.run_in_namespace(
        r#"touch null && mount --bind /dev/null null
        mount -t tmpfs none /dev && touch /dev/null && mount --bind null /dev/null
        refused 'cannot open /dev/fuse: No such file or directory; run `modprobe fuse`' workfs mount ws
        [[ ! -e ws/indexes ]]
        workfs search retry -C ws"#,
    );
}
