//! The journal tells the truth, whatever happens to the mount, the disks or the directory.

use crate::fixture::{Workspace, in_both_modes, with_sample};

/// `rows` prints the journal, oldest first. `as ACTOR SCRIPT` runs a script as that actor.
const HELPERS: &str = r#"
    rows() { workfs log -C "${1:-ws}" --json | jq -rs 'reverse[] | "\(.kind) \(.path) \(.actor // .origin)"'; }
    as() { WORKFS_ACTOR=$1 sh -c "$2"; }
"#;

/// Runs `script` with and without the kernel's passthrough, whose writes the mount does not see.
fn on_both_routes(script: &str) {
    for route in ["on", "off"] {
        with_sample(&format!(
            "export WORKFS_KERNEL_PASSTHROUGH={route};{HELPERS}{script}"
        ));
    }
}

#[test]
fn an_edit_just_after_the_first_mount_is_a_change() {
    in_both_modes(&format!(
        r#"{HELPERS}workfs mount $MOUNT; sed -i s/e/E/ ws/README.md
        same "$(rows)" 'change README.md outside'"#
    ));
}

#[test]
fn a_short_mount_keeps_its_writer() {
    on_both_routes(
        r#"for n in 1 2; do workfs mount ws mnt; as "agent$n" 'echo x >> mnt/README.md'; workfs unmount mnt; done
        echo y >> ws/README.md
        same "$(rows | cut -d' ' -f3 | xargs)" 'agent1 agent2 outside'"#,
    );
}

#[test]
fn a_write_behind_the_mount_is_not_credited_to_the_last_writer() {
    with_sample(&format!(
        r#"{HELPERS}WORKFS_KERNEL_PASSTHROUGH=off workfs mount ws mnt
        as first 'echo a >> mnt/README.md; echo b >> ws/README.md'
        same "$(rows | tail -1)" 'change README.md outside'"#
    ));
}

#[test]
fn moving_a_file_over_another_leaves_its_author() {
    on_both_routes(
        r#"workfs mount ws mnt
        as author 'echo text > mnt/draft.md'; cat mnt/indexes/hits/text.txt
        as mover 'mv mnt/draft.md mnt/README.md'; rows
        as admin 'chmod +x mnt/README.md'; rows
        as copier 'cp -p mnt/manifest.json mnt/README.md'
        same "$(rows)" 'create draft.md author
delete README.md mover
rename README.md mover
change README.md admin
change README.md copier'"#,
    );
}

#[test]
fn a_writer_that_was_lost_is_unknown() {
    with_sample(&format!(
        r#"{HELPERS}workfs mount ws mnt; pid=$(daemon_pid)
        kill -KILL "$pid"; eventually is_gone "$pid"
        echo 1 > ws/a.md; rows; echo 2 > ws/a.md
        same "$(rows)" $'create a.md unknown\nchange a.md outside'"#
    ));
}

#[test]
fn writers_outlast_a_full_disk() {
    for dir in [".cache", ".state"] {
        let Some(workspace) = Workspace::sample() else {
            return;
        };
        workspace.run_in_namespace(&format!(
            r#"{HELPERS}mkdir {dir}; mount -t tmpfs -o size=4m none {dir}
            workfs mount ws mnt; workfs mark -C ws m; cat mnt/indexes/hits/retry.txt; cp ws/README.md .
            cat /dev/zero > {dir}/filler || true
            as agent 'echo junk > mnt/README.md'
            workfs log -C ws 2>&1 | grep -E 'agent|latest changes are missing'
            cmp README.md mnt/indexes/at/m/README.md
            rm {dir}/filler
            same "$(rows)" 'change README.md agent'
            workfs restore -C ws ws/README.md; cmp README.md ws/README.md"#
        ));
    }
}

#[test]
fn a_content_that_found_no_space_is_kept_once_there_is_some() {
    let script = r#"mkdir .state; mount -t tmpfs -o size=8m none .state
        contents() { [ "$(jq -r .history.contents ws/indexes/status.json)" = "$1" ]; }
        workfs mount ws; head -c 6M /dev/zero > .state/filler; head -c 1M /dev/urandom > ws/big
        refused 'big is not kept: the disk was full' workfs mark -C ws m
        contents taking; rm .state/filler; eventually contents whole
        mv ws/big .; cmp big ws/indexes/at/m/big"#;
    if let Some(workspace) = Workspace::sample() {
        workspace.run_in_namespace(script);
    }
}

#[test]
fn a_journal_of_version_1_outlasts_a_full_disk() {
    let Some(workspace) = Workspace::sample() else {
        return;
    };
    let old = rusqlite::Connection::open(workspace.path("old")).unwrap();
    old.execute_batch(include_str!("../reports/fixtures/journal-v1.sql"))
        .unwrap();
    drop(old);
    workspace.run_in_namespace(
        r#"mkdir .state; mount -t tmpfs -o size=4m none .state; mkdir -p .state/workfs/journals
        cp old ".state/workfs/journals/$(printf %s "$PWD/ws" | sha256sum | cut -c1-32).sqlite"
        cat /dev/zero > .state/filler || true
        refused 'change journal' workfs log -C ws
        rm .state/filler; workfs log -C ws | grep planner"#,
    );
}

#[test]
fn a_history_can_be_given_to_a_copy() {
    with_sample(
        r#"file() { workfs history -C "$1" --json | jq -r .file; }
        workfs mark -C ws m; cp -r ws copy; mv "$(file ws)" "$(file copy)"
        same "$(workfs log -C copy)" ''
        rm copy/README.md; workfs restore -C copy --at m; diff -r ws copy"#,
    );
}

#[test]
fn a_file_that_never_rests_gets_few_rows() {
    with_sample(&format!(
        r#"{HELPERS}workfs mount ws; SECONDS=0
        for n in {{1..40}}; do echo "$n" >> ws/log; sleep 0.1; done
        [ "$(rows | wc -l)" -le $((14 + SECONDS / 2)) ]
        cmp ws/log "$(ls -d ws/indexes/history/log/* | tail -1)""#
    ));
}

#[test]
fn history_follows_its_directory_and_no_other() {
    with_sample(&format!(
        r#"{HELPERS}workfs mark -C ws m; echo 1 > ws/a.md; rows
        mv ws moved; cp -a moved ws; echo 2 > ws/b.md
        same "$(rows ws)" ''
        same "$(rows moved)" 'create a.md outside'
        workfs restore -C moved --at m; [ ! -e moved/a.md ]
        echo 3 > ws/b.md; rows ws; rm -r ws; mkdir ws
        same "$(rows ws)" ''"#
    ));
}

#[test]
fn a_mount_goes_on_after_its_state_is_deleted() {
    with_sample(
        r#"workfs mount ws mnt; rm -r .state/workfs
        WORKFS_ACTOR=agent sh -c 'echo 1 > mnt/a.md'
        grep 'a.md:.* create (agent' mnt/indexes/views/changes.txt
        cmp ws/README.md mnt/indexes/history/README.md/*"#,
    );
}
