//! Sources and homes on other filesystems, and sources that are moved or replaced.

use crate::fixture::{Workspace, when_mounted, with_sample};

#[test]
fn a_filesystem_that_is_mounted_inside_the_source_later_is_followed() {
    for workspace in Workspace::in_both_modes(Workspace::sample) {
        workspace.run_in_namespace(
            r#"found() { cut -d: -f4 "$ROOT/indexes/grep/^quokka.txt"; }
            mkdir ws/volume && echo quokka beneath > ws/volume/a.md
            workfs mount $MOUNT
            same "$(found)" 'quokka beneath'
            mount -t tmpfs none ws/volume
            same "$(found)" ''
            echo quokka above > ws/volume/b.md
            same "$(found)" 'quokka above'
            umount -l ws/volume
            same "$(found)" 'quokka beneath'
            echo quokka again > ws/volume/a.md
            same "$(found)" 'quokka again'"#,
        );
    }
}

/// bindfs stands for a network filesystem: the kernel caches times, and sees no event of the host.
#[test]
fn a_source_on_a_remote_filesystem_is_answered_freshly() {
    for workspace in Workspace::in_both_modes(Workspace::sample) {
        workspace.run_in_namespace(
            r#"mv ws host && mkdir ws && bindfs --no-allow-other -o attr_timeout=60 host ws
            workfs mount $MOUNT
            status=0
            for word in aardvark zebra; do
                echo $word >> host/memory/project/decisions.md
                echo $word > host/$word.md
                same "$(wc -l < "$ROOT/indexes/hits/$word.txt")" 2 || status=1
            done
            jq -r .watcher "$ROOT/indexes/status.json" | grep '^rescan' || status=1
            workfs unmount ws; umount ws
            exit $status"#,
        );
    }
}

#[test]
fn machines_that_share_a_home_keep_their_own_indexes() {
    if let Some(workspace) = Workspace::sample() {
        workspace.run_in_namespace(
            r#"mkdir server home && bindfs --no-allow-other server home
            export XDG_CACHE_HOME=$PWD/home/cache
            on() { unshare --uts sh -c 'echo $0 > /proc/sys/kernel/hostname; exec "$@"' "$@"; }
            for machine in one two one; do on $machine workfs index -C ws; done
            on two workfs clean
            left=$(ls home/cache/workfs | wc -l)
            umount home
            same $left 1"#,
        );
    }
}

#[test]
fn commands_work_without_openat2() {
    with_sample(
        r#"without() { strace -fqq -o /dev/null -e trace=openat2 -e inject=openat2:error=$errno "$@"; }
        ln -s /etc ws/outside
        for errno in ENOSYS EPERM; do
            without workfs search -C ws backoff
            without workfs view -C ws skipped | grep outside
            without workfs export ws $errno.work
            without workfs shell ws -- grep decisions indexes/hits/backoff.txt
        done"#,
    );
}

#[test]
fn a_replaced_source_is_never_taken_for_the_old_one() {
    when_mounted(
        r#"old=${ROOT/%ws/old}
        mv ws old && mkdir ws && echo 'another retry' > ws/new.md
        workfs shell ws -- sh -c 'grep new.md indexes/hits/retry.txt && touch made'
        [[ -e ws/made && ! -e old/made ]]
        [[ $MOUNT != ws ]] || refused 'was moved' workfs shell old -- cat indexes/hits/retry.txt
        workfs search -l -C old retry | grep decisions
        # Without its daemon, a command must still not answer for the old mount from the new directory.
        XDG_STATE_HOME=$PWD/other workfs search -l -C "$old" retry > found || true
        refused '' grep new.md found
        workfs mount ws
        grep new.md ws/indexes/hits/retry.txt
        workfs unmount ws
        workfs unmount "$old"
        is_unmounted"#,
    );
}
