//! Commands where the home is read-only and sockets are out of reach, or the daemon is no help.

use crate::fixture::{Workspace, in_both_modes, when_mounted};

/// `boxed` runs a command with a read-only cache and state, no sockets, and its own TMPDIR.
const BOXED: &str = r#"
    mkdir -p .cache .state/workfs/mounts .tmp
    boxed() {
        TMPDIR=$PWD/.tmp unshare --mount sh -ec '
            for dir in .cache .state; do mount --bind $dir $dir; mount -o remount,bind,ro $dir; done
            mount -t tmpfs -o ro none .state/workfs/mounts
            exec "$@"' sh "$@"
    }
    finds() {
        echo "- [ ] $1" >> ws/new.md
        same "$(boxed workfs search -l -C "$ROOT" $1)" "${ROOT#"$PWD"/}/new.md"
        boxed workfs grep -C "$ROOT" $1
        boxed workfs view -C "$ROOT" tasks | grep $1
        boxed workfs sql -C "$ROOT" 'select text from tasks' | grep $1
        boxed workfs about -C "$ROOT" new.md | grep $1
        same "$(ls -A .tmp)" ''
    }
"#;

#[test]
fn commands_answer_freshly_in_a_sandbox_with_or_without_an_index() {
    if let Some(workspace) = Workspace::sample() {
        let script = "finds aardvark; workfs index -C ws; finds dugong; finds zebra
            refused 'cannot write' boxed workfs index -C ws
            boxed workfs ask -C ws zebra | grep new.md
            boxed workfs log -C ws | grep new.md";
        workspace.run_in_namespace(&format!("{BOXED}{script}"));
    }
}

#[test]
fn a_command_in_a_sandbox_asks_through_the_mount() {
    let script = r#"workfs mount $MOUNT
        finds aardvark
        finds zebra
        # With no place to write, it cannot have made an index of its own.
        same "$(boxed sh -ec 'for dir in .tmp /var/tmp /dev/shm /tmp; do
                mount --rbind $dir $dir; mount -o remount,bind,ro $dir
            done; workfs search -l -C ws zebra')" ws/new.md
        refused 'bad pattern' boxed workfs grep -C ws '('
        pid=$(daemon_pid); kill -STOP "$pid"
        echo quokka > ws/later.md
        found=$(boxed workfs search -l -C ws quokka || true)
        kill -CONT "$pid"
        same "$found" ws/later.md"#;
    for workspace in Workspace::in_both_modes(Workspace::sample) {
        workspace.run_in_namespace(&format!("{BOXED}{script}"));
    }
}

#[test]
fn status_and_shell_work_where_sockets_are_refused() {
    when_mounted(
        r#"cat "$ROOT/indexes/hits/retry.txt"
        refusing() { strace -fqq -o /dev/null -e trace=socket -e inject=socket:error=EPERM "$@"; }
        same "$(refusing workfs status --json | jq -r ".[] | select(.source == \"$PWD/ws\").state")" ready
        refusing workfs shell ws -- grep decisions indexes/hits/retry.txt"#,
    );
}

#[test]
fn status_lists_a_mount_whose_socket_is_hidden() {
    let script = r#"workfs mount $MOUNT
        cat "$ROOT/indexes/hits/retry.txt"
        same "$(boxed workfs status --json | jq -r ".[] | select(.source == \"$PWD/ws\").state")" ready"#;
    for workspace in Workspace::in_both_modes(Workspace::sample) {
        workspace.run_in_namespace(&format!("{BOXED}{script}"));
    }
}

#[test]
fn a_process_in_another_pid_namespace_shares_and_ends_a_mount() {
    for workspace in Workspace::in_both_modes(Workspace::sample) {
        workspace.run_in_namespace(
            r#"workfs mount $MOUNT
            inner() { unshare --pid --fork --mount-proc "$@"; }
            inner workfs shell ws -- ls indexes | grep -x views
            unshare --pid --fork workfs unmount ws
            is_unmounted"#,
        );
    }
}

#[test]
fn a_stopped_daemon_holds_up_no_command() {
    when_mounted(
        r#"cat "$ROOT/indexes/hits/retry.txt"
        pid=$(daemon_pid); kill -STOP "$pid"
        trap 'kill -CONT $pid' EXIT
        echo quokka > ws/new.md
        same "$(workfs search -l -C ws quokka)" ws/new.md
        same "$(workfs search -l -C "$ROOT" quokka)" "${ROOT#"$PWD"/}/new.md"
        workfs about -C ws new.md | grep new.md
        workfs health ws
        workfs log -C ws | grep new.md
        refused 'does not answer' workfs index --rebuild -C ws
        same "$(ls "$XDG_CACHE_HOME/workfs" | wc -l)" 1"#,
    );
}

#[test]
fn an_answer_is_whole_though_its_daemon_dies_halfway() {
    when_mounted(
        r#"seq 300000 > ws/many.txt
        pid=$(daemon_pid)
        workfs grep -C ws '^\d+$' | { read -r first; kill -KILL "$pid"; echo "$first"; cat; } > found
        cut -d: -f4 found | cmp - ws/many.txt"#,
    );
}

#[test]
fn commands_are_answered_while_a_mount_comes_and_goes() {
    in_both_modes(
        r#"for _ in {1..10}; do workfs mount $MOUNT; workfs unmount ws; done & cycling=$!
        while kill -0 $cycling 2>/dev/null; do workfs search -C ws backoff > /dev/null; done
        wait $cycling"#,
    );
}
