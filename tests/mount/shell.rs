//! `workfs shell`.

use crate::fixture::{when_mounted, with_sample};

#[test]
fn it_mounts_runs_and_passes_on_the_status() {
    with_sample(
        r#"git init -q
        same "$(workfs shell ws -- sh -c 'git rev-parse --show-prefix; head -c 1 indexes/hits/retry.txt')" $'ws/\n/'
        same "$(workfs shell ws -- git -C indexes/views rev-parse --show-toplevel)" "$PWD"
        same "$(workfs shell ws -- sh -c 'exit 7' || echo $?)" 7
        same "$(echo 'ls indexes/README.md' | SHELL=sh workfs shell ws 2>&1)" indexes/README.md
        refused 'cannot run no-such-program' workfs shell ws -- no-such-program
        is_unmounted
        [[ ! -e ws/indexes ]]"#,
    );
}

#[test]
fn on_a_terminal_it_says_what_to_try() {
    with_sample(
        r#"echo exit | SHELL=/bin/sh script -qec 'workfs shell ws' /dev/null > shown
        same "$(grep -c indexes/ shown)" 3"#,
    );
}

#[test]
fn the_mount_goes_whatever_signal_ends_it() {
    with_sample(
        r#"set -m
        for signal in TERM INT HUP KILL; do
            rm -f child
            workfs shell ws -- sh -c 'cd indexes; echo $$ > ../../child; exec sleep 100' >/dev/null 2>&1 & pid=$!
            eventually test -s child
            kill -$signal $pid
            wait $pid || status=$?
            same $status $((128 + $(kill -l $signal)))
            if [[ $signal == KILL ]]; then eventually is_unmounted; kill "$(cat child)"; fi
            is_unmounted
        done"#,
    );
}

#[test]
fn a_running_mount_is_used_and_stays() {
    when_mounted(
        r#"same "$(workfs shell ws -- pwd)" "$ROOT"
        test -e "$ROOT/indexes/status.json""#,
    );
}

#[test]
fn shells_that_overlap_share_a_mount_until_the_last_has_left() {
    with_sample(
        r#"mkfifo go
        workfs shell ws -- sh -c 'touch ../entered; read -r _ < ../go' & first=$!
        eventually test -e entered
        export first && export -f eventually is_gone
        workfs shell ws -- bash -c 'echo > ../go; eventually is_gone $first; test -s indexes/hits/retry.txt'
        is_unmounted

        for n in {1..6}; do
            for _ in 1 2 3; do workfs shell ws -- test -s indexes/hits/retry.txt; done & racing[n]=$!
        done
        for pid in "${racing[@]}"; do wait "$pid"; done
        is_unmounted"#,
    );
}

#[test]
fn a_shell_does_not_take_a_later_mount_for_the_one_that_it_found() {
    with_sample(
        r#"cp -r ws other
        workfs mount ws
        exec 9< "$XDG_STATE_HOME/workfs/mounts"
        flock 9
        workfs shell ws -- test -s indexes/hits/retry.txt 9<&- & shell=$!
        eventually grep -qE -- "-> FLOCK.* $shell " /proc/locks
        kill -STOP $shell
        eventually grep -q "^State:.T" /proc/$shell/status

        # The new mount gets the device number of the old one.
        daemon=$(daemon_pid)
        fusermount3 -u ws/indexes
        exec 9<&-
        eventually is_gone $daemon
        workfs mount other
        kill -CONT $shell
        wait $shell
        workfs unmount other
        is_unmounted"#,
    );
}
