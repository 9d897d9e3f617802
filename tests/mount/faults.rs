//! When the cache, inotify or the source fails, files stay usable and no answer is wrong.

use std::fs;

use crate::fixture::{Workspace, in_both_modes, when_mounted};

/// Writes a note through the mount, and checks that the next query finds it, or fails with `cause`.
const NOTES: &str = r#"
    finds() { echo "$1" > "$ROOT/$1.md"; same "$(cat "$ROOT/indexes/hits/$1.txt")" "$ROOT/$1.md:1:1:$1"; }
    fails_with() {
        echo "$1" > "$ROOT/$1.md"
        same "$(cat "$ROOT/$1.md")" "$1"
        refused '' cat "$ROOT/indexes/hits/$1.txt"
        refused "$2" workfs search "$1" -C ws
        same "$(jq -r .state "$ROOT/indexes/status.json")" degraded
        jq -r .error "$ROOT/indexes/status.json" | grep "$2"
    }
"#;

fn in_a_namespace(script: &str) {
    for workspace in Workspace::in_both_modes(Workspace::sample) {
        workspace.run_in_namespace(&format!("{NOTES}{script}"));
    }
}

#[test]
fn a_deleted_or_corrupt_cache_is_rebuilt() {
    let script = r#"finds aardvark
        rm -r .cache
        finds deleted
        find .cache -type f -size +0 -exec shred -n1 --exact {} +
        finds shredded
        find .cache -type f -exec truncate -s 7 {} +
        finds truncated
        grep -q decisions "$ROOT/indexes/hits/retry.txt"
        grep -q decisions "$ROOT/indexes/views/files.txt"
        same "$(jq -r .state "$ROOT/indexes/status.json")" ready"#;
    when_mounted(&format!("{NOTES}{script}"));
}

#[test]
fn a_full_cache_fails_queries_loudly_until_there_is_room() {
    in_a_namespace(
        r#"mkdir .cache && mount -t tmpfs -o size=4m none .cache
        workfs mount $MOUNT
        finds aardvark
        cat /dev/zero > .cache/filler || true
        # A small change may fit in memory.
        seq 20000 > "$ROOT/numbers.txt"
        fails_with dugong 'space'
        rm .cache/filler "$ROOT/numbers.txt"
        finds zebra
        grep -q dugong.md "$ROOT/indexes/hits/dugong.txt""#,
    );
}

#[test]
fn a_read_only_cache_does_not_keep_the_mount_from_serving_files() {
    in_a_namespace(
        r#"mkdir .cache && mount -t tmpfs -o ro none .cache
        workfs mount $MOUNT
        fails_with dugong 'Read-only file system'
        mount -o remount,rw .cache
        finds zebra
        same "$(jq -r .state "$ROOT/indexes/status.json")" ready"#,
    );
}

#[test]
fn past_the_watch_limit_answers_stay_right() {
    in_a_namespace(
        r#"echo 4 > /proc/sys/user/max_inotify_watches
        workfs mount $MOUNT
        finds aardvark
        for dir in $(find ws -name indexes -prune -o -type d -print) ws/made/later; do
            mkdir -p "$dir" && echo quokka > "$dir/quokka.md"
            grep -qF "${dir#ws}/quokka.md" "$ROOT/indexes/hits/quokka.txt"
        done
        jq -r .watcher "$ROOT/indexes/status.json" | grep rescan"#,
    );
}

#[test]
fn without_any_inotify_answers_stay_right() {
    in_a_namespace(
        "echo 0 > /proc/sys/user/max_inotify_instances; workfs mount $MOUNT; finds aardvark; finds zebra",
    );
}

#[test]
fn an_overflow_of_inotify_loses_no_change() {
    when_mounted(
        r#"cat "$ROOT/indexes/hits/retry.txt"
        pid=$(daemon_pid)
        kill -STOP "$pid"
        trap 'kill -CONT $pid' EXIT
        # Events for two files in turn are not merged.
        perl -e 'open A, ">ws/a"; open B, ">ws/b"; syswrite A, "\n" and syswrite B, "\n" for 0..shift' \
            "$(cat /proc/sys/fs/inotify/max_queued_events)"
        mkdir ws/unseen && echo quokka > ws/unseen/new.md
        rm ws/memory/project/decisions.md
        kill -CONT "$pid"
        grep -q unseen/new.md "$ROOT/indexes/hits/quokka.txt"
        [[ ! -e $ROOT/indexes/search/retry/memory/project/decisions.md ]]
        echo wombat > ws/unseen/later.md
        grep -q unseen/later.md "$ROOT/indexes/hits/wombat.txt""#,
    );
}

#[test]
fn a_changed_ignore_file_applies_to_the_next_query() {
    when_mounted(
        r#"found() { ls "$ROOT/indexes/search/retry" | xargs; }
        same "$(found)" 'memory scratch'
        echo memory/ > "$ROOT/.ignore"
        same "$(found)" scratch
        grep -q /memory "$ROOT/indexes/views/skipped.txt"
        echo scratch/ > ws/.ignore
        same "$(found)" memory
        rm ws/.ignore
        same "$(found)" 'memory scratch'"#,
    );
}

#[test]
fn a_moved_source_fails_with_the_cause_until_it_is_back() {
    when_mounted(
        r#"cat "$ROOT/indexes/hits/retry.txt"
        mv ws moved
        now=${ROOT/%ws/moved}
        refused '' cat "$now/indexes/hits/retry.txt"
        jq -r .error "$now/indexes/status.json" | grep 'was moved'
        grep -q backoff "$now/memory/project/decisions.md"
        mv moved ws
        grep -q decisions "$ROOT/indexes/hits/retry.txt"
        mv ws moved
        workfs unmount ws
        is_unmounted"#,
    );
}

#[test]
fn a_replaced_source_is_not_answered_from_the_old_index() {
    when_mounted(
        r#"cat "$ROOT/indexes/hits/retry.txt"
        mv ws old && mkdir ws && echo 'another retry' > ws/new.md
        refused '' cat "${ROOT/%ws/old}/indexes/hits/retry.txt"
        same "$(workfs search retry -l -C ws)" ws/new.md"#,
    );
}

#[test]
fn a_change_that_inotify_cannot_see_is_found_by_the_sweep() {
    in_both_modes(
        r#"echo 'aaaaaa' > ws/linked.md && ln ws/linked.md elsewhere
        WORKFS_SWEEP_SECONDS=0.1 workfs mount $MOUNT
        grep -q linked.md "$ROOT/indexes/hits/aaaaaa.txt"
        echo quokka >> elsewhere
        eventually grep -q linked.md "$ROOT/indexes/hits/quokka.txt""#,
    );
}

#[test]
fn a_write_through_a_mapping_is_found_by_the_sweep() {
    use rustix::mm::{MapFlags, ProtFlags, mmap, munmap};

    for workspace in Workspace::in_both_modes(Workspace::sample) {
        workspace.write("ws/mapped.md", "aaaaaa\n");
        // It stays open, since closing it would be an event.
        let file = fs::File::options()
            .read(true)
            .write(true)
            .open(workspace.path("ws/mapped.md"))
            .unwrap();
        workspace.run(r#"WORKFS_SWEEP_SECONDS=0.1 workfs mount $MOUNT; grep mapped.md "$ROOT/indexes/hits/aaaaaa.txt""#).ok();
        // SAFETY: the mapping is new, lies within the file, and is used only here.
        unsafe {
            let access = ProtFlags::READ | ProtFlags::WRITE;
            let page = mmap(std::ptr::null_mut(), 6, access, MapFlags::SHARED, &file, 0).unwrap();
            page.cast::<[u8; 6]>().write(*b"quokka");
            munmap(page, 6).unwrap();
        }
        workspace
            .run(r#"eventually grep -q mapped.md "$ROOT/indexes/hits/quokka.txt""#)
            .ok();
    }
}

#[test]
fn a_hundred_thousand_distinct_queries_leave_memory_bounded() {
    let Some(workspace) = Workspace::sample() else {
        return;
    };
    workspace.run("workfs mount ws").ok();
    let pid = workspace.status()["pid"].clone();
    let kibibytes = || {
        let rss = format!("awk '/RssAnon/ {{ print $2 }}' /proc/{pid}/status");
        workspace.run(&rss).ok().trim().parse::<u64>().unwrap()
    };
    let ask = |numbers: std::ops::Range<u32>| {
        for number in numbers {
            let path = |dir, suffix| {
                workspace.path(format!("ws/indexes/{dir}/backups OR w{number}{suffix}"))
            };
            match number % 2 {
                0 => assert!(!fs::read(path("hits", ".txt")).unwrap().is_empty()),
                _ => assert!(fs::metadata(path("search", "")).unwrap().is_dir()),
            }
        }
    };
    ask(0..10_000);
    let early = kibibytes();
    ask(10_000..100_000);
    let growth = kibibytes().saturating_sub(early);
    eprintln!("memory grew from {early} KiB by {growth} KiB");
    // Before Linux 6.18, an inode of about 300 bytes is kept for each name that the kernel caches.
    assert!(growth < 48 << 10, "{growth} KiB");
    assert!(fs::read_dir(format!("/proc/{pid}/fd")).unwrap().count() < 100);
}
