//! The source's own files in `indexes/`, in a full mount and in place.

use crate::rig::{Rig, mounted_with, soon, unmounted};

/// Runs `script` in the root of a workspace, mounted in full and then in place.
fn in_workspace(prepare: &str, script: &str, check: impl Fn(&Rig, String)) {
    for (arguments, root) in [(&["src", "mnt"][..], "mnt"), (&["src"], "src")] {
        unmounted(|rig| {
            let git = "git() { command git -c user.name=t -c user.email=t@t \"$@\"; }";
            rig.sh(&format!(
                "{git}; cd src; workfs init . &>/dev/null; rm -rf indexes; {prepare}"
            ))
            .ok();
            rig.mount(arguments);
            let said = rig.sh(&format!("{git}; cd {root}; {script}")).ok();
            rig.workfs(&["unmount", "src"]).ok();
            check(rig, said);
        });
    }
}

#[test]
fn git_adds_and_removes_files_links_and_directories() {
    let prepare = "git init -qb main; git add .; git commit -qm one; mkdir -p indexes/dir
                   echo mine | tee indexes/{README.md,dir/note}; chmod +x indexes/dir/note
                   ln -s dir/note indexes/link; git add .; git commit -qm two";
    let script = "git checkout -q main^; [[ ! -e indexes/dir && $(<indexes/README.md) != mine ]]
                  git checkout -q main; git status --short; cat indexes/{README.md,link}";
    in_workspace(prepare, script, |rig, said| {
        assert_eq!(said, "mine\nmine\n");
        assert_eq!(rig.sh("git -C src status --short").ok(), "");
    });
}

#[test]
fn other_programs_can_change_only_fleet_pis_database() {
    let script = r#"cd indexes
        for change in 'tee note' 'tee dir/note' 'touch new' 'touch dir/new' 'mkdir dir/new' 'rm note' \
            'chmod 600 dir/note' 'chmod 700 .' 'mv note other' 'ln note other' 'truncate -s 0 note' \
            'setfattr -n user.a note' 'rmdir hits'; do
            said=$(LC_ALL=C $change 2>&1 </dev/null) || true
            [[ $said == *'Read-only file system' ]] || echo "$change: $said"
        done
        [[ ! -w note ]]
        sqlite3 workspace-projection.sqlite 'pragma journal_mode = wal; create table rows (n)'"#;
    let prepare = "mkdir -p indexes/dir; echo kept | tee indexes/{,dir/}note";
    in_workspace(prepare, script, |rig, said| {
        assert_eq!(said, "wal\n");
        let left = rig.sh("cd src/indexes; cat note dir/*; ls").ok();
        assert_eq!(left, "kept\nkept\ndir\nnote\nworkspace-projection.sqlite\n");
    });
}

#[test]
fn rsync_restores_the_directorys_mode_and_files() {
    let prepare = "mkdir -pm 750 ../backup/indexes; echo kept > ../backup/indexes/note";
    in_workspace(
        prepare,
        "rsync -a ../backup/ .; stat -c %a indexes",
        |rig, said| {
            assert_eq!(said, "750\n");
            let left = rig.sh("stat -c %a src/indexes; cat src/indexes/note").ok();
            assert_eq!(left, "750\nkept\n");
        },
    );
}

#[test]
fn a_full_mount_soon_shows_a_new_mode_of_the_real_directory() {
    mounted_with(&[], "mkdir -m 755 indexes", |rig| {
        let mode = || rig.sh("stat -c %a mnt/indexes").ok();
        assert_eq!(mode(), "755\n");
        rig.sh("chmod 700 src/indexes").ok();
        soon(|| mode() == "700\n");
    });
}

#[test]
fn only_a_full_mount_has_threads_that_follow_the_source() {
    let script = r#"pid=$(workfs status --json | jq '.[0].pid')
        cat /proc/$pid/task/*/comm | grep -cxE 'notifier|source events|mount table' || true"#;
    for (arguments, threads) in [(&["src", "mnt"][..], "3\n"), (&["src"], "0\n")] {
        unmounted(|rig| {
            rig.mount(arguments);
            soon(|| rig.sh(script).ok() == threads);
        });
    }
}
