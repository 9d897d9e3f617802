//! Mounting, unmounting, signals and status.

use crate::fixture::{Workspace, in_both_modes, when_mounted, with_sample};

#[test]
fn unmount_returns_once_the_daemon_is_gone_and_leaves_nothing_behind() {
    when_mounted(
        r#"pid=$(daemon_pid)
        workfs unmount ws
        is_gone "$pid" && is_unmounted
        [[ ! -e mnt && ! -e ws/indexes ]]
        same "$(workfs status --json; ls .state/workfs/mounts)" '[]'"#,
    );
}

#[test]
fn unmount_takes_every_name_of_a_mount() {
    with_sample(
        r#"mkdir project && mv ws project/agent-workspace && ln -s project/agent-workspace link
        for name in project project/agent-workspace/ project/agent-workspace/indexes link; do
            workfs mount project
            workfs unmount $name
            is_unmounted
        done
        refused 'not a workfs mount' workfs unmount project
        refused 'not a workfs mount' workfs unmount absent"#,
    );
}

#[test]
fn a_directory_is_mounted_over_itself() {
    with_sample(
        r#"workfs mount ws ws
        echo 'a quokka' > ws/new.md
        same "$(cat ws/indexes/hits/quokka.txt)" "$PWD/ws/new.md:1:3:a quokka"
        same "$(workfs search quokka -C ws)" 'ws/new.md:1:3:a quokka'
        workfs unmount ws
        same "$(cat ws/new.md)" 'a quokka'"#,
    );
}

#[test]
fn odd_paths_are_mounted_found_and_unmounted() {
    with_sample(
        r#"export XDG_STATE_HOME=$PWD/$(printf 'long%.0s' {1..40})
        for name in 'a b,c\d#e' $'new\nline' $'caf\xe9' -dash; do
            cp -r ws "./$name"
            for point in "$name/indexes" "$name.mnt"; do
                workfs mount -- "$name" "$point"
                same "$(workfs status --json | jq length)" 1
                workfs search retry -C "./$name"
                workfs unmount -- "$name"
                is_unmounted
            done
        done"#,
    );
}

#[test]
fn read_only_refuses_writes_and_still_follows_the_source() {
    with_sample(
        r#"workfs mount --read-only ws mnt
        refused 'Read-only file system' touch mnt/new.md
        echo quokka > ws/new.md
        grep -q new.md mnt/indexes/hits/quokka.txt"#,
    );
}

#[test]
fn status_shows_source_mode_state_and_size() {
    for workspace in Workspace::mounted() {
        workspace.run(r#"cat "$ROOT/indexes/hits/retry.txt""#).ok();
        let (status, text) = (workspace.status(), workspace.run("workfs status").ok());
        let mode = if workspace.root == "ws" {
            "in-place"
        } else {
            "full"
        };
        assert_eq!(status["source"], workspace.path("ws").to_str().unwrap());
        assert_eq!(
            (&status["mode"], &status["state"]),
            (&mode.into(), &"ready".into())
        );
        assert!(status["index"]["index_bytes"].as_u64().unwrap() > 0);
        let files = format!("ready, {} files, ", status["index"]["files"]);
        assert!(
            text.contains(mode) && text.contains(&files) && text.contains("KiB"),
            "{text}"
        );
        let log = std::fs::read_to_string(status["log"].as_str().unwrap()).unwrap();
        assert!(log.contains("mounted"), "{log}");
    }
}

#[test]
fn a_signal_unmounts_cleanly_even_while_the_mount_is_in_use() {
    in_both_modes(
        r#"set -m
        for signal in TERM INT; do
            workfs mount --foreground $MOUNT & pid=$!
            eventually test -e "$ROOT/indexes/status.json"
            exec 3<"$ROOT/indexes/README.md"
            echo $signal > "$ROOT/last.md"
            kill -$signal $pid
            wait $pid
            is_unmounted
            exec 3<&-
            same "$(cat ws/last.md)" $signal
        done"#,
    );
}

#[test]
fn the_daemon_ends_when_someone_else_unmounts() {
    when_mounted(
        r#"pid=$(daemon_pid)
        fusermount3 -u "$(workfs status --json | jq -r '.[0].mountpoint')"
        eventually is_gone "$pid""#,
    );
}

#[test]
fn the_daemon_keeps_nothing_of_the_script_that_started_it() {
    with_sample("flock lock workfs mount ws 2>&1 | cat; flock --nonblock lock true");
}

#[test]
fn a_busy_mount_says_who_holds_it() {
    when_mounted(
        r#"(cd "$ROOT/indexes/views" && exec sleep 100) &>/dev/null & inside=$!
        tail -f /dev/null 3<"$ROOT/indexes/README.md" &>/dev/null & reader=$!
        trap 'kill $inside $reader' EXIT
        eventually grep -qx sleep /proc/$inside/comm
        eventually grep -qx tail /proc/$reader/comm
        refused "sleep (pid $inside)" workfs unmount ws
        refused "tail (pid $reader)" workfs unmount ws
        cat "$ROOT/indexes/hits/retry.txt"
        workfs unmount --force ws
        is_unmounted"#,
    );
}

#[test]
fn a_dead_mount_is_shown_and_cleared_by_mount_or_unmount() {
    with_sample(
        r#"crash() { pid=$(daemon_pid); kill -KILL "$pid"; eventually is_dead; }
        is_dead() { [[ $(workfs status --json | jq -r '.[0].state') == dead ]]; }
        for point in ws/indexes mnt ws; do
            workfs mount ws $point
            crash
            workfs mount ws $point 2>said
            grep -q 'cleared the dead mount' said
            grep -q decisions ${point%/indexes}/indexes/hits/retry.txt
            crash
            workfs unmount $point
            is_unmounted
        done"#,
    );
}

#[test]
fn the_command_line_answers_by_itself_beside_a_dead_mount() {
    when_mounted(
        r#"pid=$(daemon_pid); kill -KILL "$pid"; eventually is_gone "$pid"
        workfs search retry -C ws | grep -q decisions"#,
    );
}

#[test]
fn a_stopped_daemon_is_reported_and_force_removes_its_mount() {
    with_sample(
        r#"workfs mount ws
        pid=$(daemon_pid); kill -STOP "$pid"
        refused 'does not answer' workfs unmount ws & unmounting=$!
        refused 'does not answer' workfs shell ws -- true & entering=$!
        refused 'already mounted' workfs mount ws
        wait $unmounting; wait $entering
        workfs unmount --force ws/indexes
        is_unmounted
        eventually is_gone "$pid""#,
    );
}
