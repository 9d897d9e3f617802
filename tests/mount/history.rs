//! Reading the past and putting it back.

use rustix::fs::XattrFlags;

use crate::common::skip;
use crate::fixture::{Workspace, in_both_modes, when_mounted, with_sample};

#[test]
fn a_wrecked_file_comes_back_with_no_mark() {
    when_mounted(
        r#"cd "$ROOT"
        eventually jq -e '.history.contents == "whole"' indexes/status.json
        cp README.md ../readme; cp -r plans ../plans
        echo junk > README.md; rm -r plans
        cmp ../readme indexes/history/README.md/*-00000000.md
        cmp ../plans/completed/backups.md indexes/history/plans/completed/backups.md/*
        workfs restore README.md plans
        cmp ../readme README.md; diff -r ../plans plans
        workfs restore README.md
        same "$(cat README.md)" junk
        refused 'no previous version' workfs restore manifest.json
        refused 'no such file in the history' workfs restore absent.md"#,
    );
}

#[test]
fn each_text_that_a_search_saw_is_a_version() {
    when_mounted(
        r#"cd "$ROOT"; workfs mark start
        for n in {1..20}; do echo "word$n" > a.md; grep -q a.md "indexes/hits/word$n.txt"; done
        same "$(cat indexes/history/a.md/*.md)" "$(printf 'word%s\n' {1..20})"
        same "$(workfs grep --history 'word(19|20)' | cut -d: -f2-)" 1:1:word19
        cat "$(workfs grep --history -l word19)"
        refused 'no such file in the history' workfs grep --history word absent.md
        mv a.md b.md
        same "$(ls indexes/history/b.md | wc -l)" 20
        same "$(workfs grep --history word20 || echo $?)" 1
        same "$(cat "indexes/at/@$(workfs log --json | jq -s '.[1].id')/a.md")" word19
        refused 'Read-only' touch indexes/at/start/README.md
        refused 'No data' ls indexes/at/2h
        refused 'No such file' ls indexes/at/absent
        same "$(find indexes/at indexes/history indexes/diff | wc -l)" 3"#,
    );
}

#[test]
fn a_time_names_the_state_of_that_time() {
    when_mounted(
        r#"cd "$ROOT"
        echo one > a.md; workfs mark one; then=$(date +%FT%T.%N)
        echo two > a.md
        same "$(cat "indexes/at/$then/a.md" indexes/at/0s/a.md)" $'one\ntwo'
        same "$(workfs log --since "$then" --json | jq -r .kind)" change
        workfs mark one
        same "$(cat indexes/at/one/a.md)" two"#,
    );
}

#[test]
fn git_takes_the_diff_inside_and_outside_a_repository() {
    let script = r#"workfs mount $MOUNT; cd "$ROOT"
        printf 'a\0b' > old.bin; printf 'no end\r\n.' > 'odd "name"'; : > empty
        workfs mark before; cp -r indexes/at/before ../before
        printf 'a\0c\n' > old.bin; printf '\0' > new.bin; echo >> 'odd "name"'; rm empty
        chmod +x README.md; mv skills moved; : > manifest.json
        git apply -R indexes/diff/before.diff
        diff -r -x indexes -x scratch ../before .; [ ! -x README.md ]
        same "$(cat indexes/diff/before.diff)" ''"#;
    in_both_modes(script);
    in_both_modes(&format!("git init -q .; {script}"));
}

#[test]
fn an_actor_is_undone_where_nobody_has_written_since() {
    with_sample(
        r#"workfs mount ws mnt; cd mnt
        as() { WORKFS_ACTOR=$1 sh -c "$2"; workfs log > /dev/null; }
        workfs mark start
        as friend 'echo mine > a; echo mine > b'
        as rogue 'echo junk > a; echo junk > b; echo junk > c; rm README.md'
        as friend 'echo mended > b'
        same "$(workfs log --actor rogue | wc -l)" 4
        same "$(workfs restore --actor rogue --dry-run || true)" $'would remove c\nwould restore README.md\nwould restore a'
        refused 'cannot restore b: changed since by' workfs restore --actor rogue --at start
        same "$(cat a b)" $'mine\nmended'; [ -e README.md ]; [ ! -e c ]
        same "$(workfs log -n1 --json | jq -r .program)" workfs"#,
    );
}

#[test]
fn restore_needs_no_mount_and_loses_nothing() {
    with_sample(
        r#"mkdir outside ws/d ws/empty; echo 1 > ws/d/f; echo 1 > ws/big; echo 1 > ws/hidden; echo 1 > ws/swap
        workfs history -C ws --max-file 10KB; workfs mark -C ws start; cd ws
        rm -r d; ln -s ../outside d; seq 9000 > big; echo hidden > .ignore; workfs log -C .; echo 2 > hidden
        rm swap; mkdir -p swap/deep; echo new > swap/deep/f; echo new > empty/f; echo unseen > README.md
        workfs restore -C . --at start 2> ../said || same $? 1
        grep 'd/f: a symlink' ../said; grep 'big: .*over the size limit' ../said
        same "$(ls ../outside empty/; wc -l < big; cat hidden swap)" $'../outside:\n\nempty/:\n9000\n2\n1'
        workfs restore -C . --at "$(grep -o '@[0-9]*$' ../said)" README.md swap
        same "$(cat README.md swap/deep/f)" $'unseen\nnew'"#,
    );
}

#[test]
fn restore_keeps_what_it_replaces_though_nothing_else_did() {
    with_sample(
        r#"workfs mark -C ws m; workfs mount ws --no-history
        echo junk > "ws/it's new"; echo junk > ws/README.md; echo KEY=1 > ws/.env
        refused '.env: its later content is not kept' workfs restore -C ws --at m
        echo again > "ws/it's new"; workfs restore -C ws README.md "it's new" --at m 2> said
        echo later > ws/other; eval "$(sed -n 's/.*to undo this: //p' said)"
        same "$(cat "ws/it's new" ws/other)" $'again\nlater'
        workfs restore -C ws README.md; same "$(cat ws/README.md)" junk"#,
    );
}

#[test]
fn files_that_were_skipped_then_are_not_taken_for_new() {
    when_mounted(
        r#"cd "$ROOT"; mkdir data; echo data/ > .ignore; workfs log; echo 1 > data/set; workfs mark m
        rm .ignore; echo new > new.md
        same "$(grep -c ^diff indexes/diff/m.diff)" 2
        same "$(workfs restore --at m)" $'removed new.md\nrestored .ignore'
        same "$(cat data/set)" 1"#,
    );
}

#[test]
fn restore_leaves_the_directories_as_they_were() {
    with_sample(
        r#"mkdir -p ws/a/b/c ws/archive; echo 1 > ws/a/b/c/f; echo 2 > ws/a/g; workfs mark -C ws first
        mkdir ws/out; workfs mark -C ws m; cp -r ws before
        echo 3 > ws/out/new; mv ws/a/b ws/archive; mv ws/plans ws/z
        workfs restore -C ws --at m; diff -r before ws"#,
    );
}

#[test]
fn a_symlink_is_not_taken_for_its_target() {
    with_sample(
        r#"workfs mark -C ws m; echo mine > ws/README.md; ln -sf README.md ws/manifest.json
        refused 'manifest.json: a symlink' workfs restore -C ws manifest.json
        workfs forget -C ws ws/manifest.json
        same "$(cat ws/README.md)" mine; workfs restore -C ws README.md"#,
    );
}

#[test]
fn a_restored_file_keeps_its_extended_attributes() {
    for workspace in Workspace::mounted() {
        let file = workspace.path("ws/README.md");
        if rustix::fs::setxattr(&file, "user.tag", b"red", XattrFlags::empty()).is_err() {
            return skip("the filesystem has no extended attributes");
        }
        let script =
            r#"cd "$ROOT"; workfs mark m; echo junk > README.md; workfs restore README.md"#;
        workspace.run(script).ok();
        let mut value = [0; 3];
        rustix::fs::getxattr(&file, "user.tag", &mut value).unwrap();
        assert_eq!(&value, b"red");
    }
}

#[test]
fn contents_are_kept_only_from_a_mount_or_a_mark() {
    with_sample(
        r#"stored() { workfs history -C ws --json | jq .bytes; }
        workfs search -C ws retry; echo 1 > ws/README.md
        workfs log -C ws -p | grep 'no contents were being kept'
        workfs mount ws --no-history; echo 2 > ws/README.md
        refused --no-history workfs mark -C ws m
        same "$(workfs log -C ws | wc -l) $(stored)" '2 0'
        workfs unmount ws; workfs mark -C ws m
        [ "$(stored)" -gt 0 ]"#,
    );
}

#[test]
fn an_append_costs_its_own_size_and_a_copy_nothing() {
    with_sample(
        r#"stored() { workfs mark -C ws "$1"; workfs history -C ws --json | jq .bytes; }
        head -c 1M /dev/urandom > ws/log; first=$(stored first); cp ws/log ws/copy
        for n in 1 2 3; do head -c 1000 /dev/urandom >> ws/log; last=$(stored "n$n"); done
        [ $((last - first)) -lt 3100 ]
        echo fork >> ws/copy; cp ws/copy ws/log .; stored forked; rm ws/log ws/copy
        workfs restore -C ws ws/log ws/copy; cmp log ws/log; cmp copy ws/copy"#,
    );
}

#[test]
fn a_noisy_file_is_thinned_out_first_and_old_versions_go() {
    with_sample(
        r#"workfs history -C ws --max-size 200KB; workfs mount ws; cd ws
        write() { head -c "$2" /dev/urandom > ../next; mv ../next "$1"; workfs log -n1 > /dev/null; }
        write calm 30K; cp calm ../calm; write calm 30K
        write noisy 10K; cp noisy ../marked; workfs mark m
        for _ in {1..40}; do write noisy 10K; done
        [ "$(workfs history --json | jq .bytes)" -le 200000 ]
        cmp ../calm "$(ls -d indexes/history/calm/* | head -1)"; cmp ../marked indexes/at/m/noisy
        same "$(ls indexes/history/noisy | wc -l)" 41
        refused 'No data' cat indexes/history/noisy/*
        workfs log -p noisy | grep -a 'over its total size'
        workfs history --max-age 0s
        refused 'over the age limit' workfs restore calm"#,
    );
}

#[test]
fn secrets_are_never_kept_and_forget_leaves_no_byte() {
    when_mounted(
        r#"cd "$ROOT"
        # Random bytes do not compress, so they would be stored as they are.
        secret() { head -c 3000 /dev/urandom | tr -d '\0'; echo "zq7$1"; head -c 3000 /dev/urandom | tr -d '\0'; }
        is_stored() { grep -rqaF "zq7$1" "${@:2}"; }
        secret env > .env; { echo '-----BEGIN EC PRIVATE KEY-----'; secret key; } > note.txt
        secret leak > ../draft.md; secret old > ../old.md; mv ../draft.md ../old.md .; workfs mark m
        is_stored leak "$XDG_STATE_HOME"
        same "$(is_stored env "$XDG_STATE_HOME" || is_stored key "$XDG_STATE_HOME" || echo no)" no
        refused 'No data' cat indexes/at/m/.env
        cat indexes/hits/zq7leak.txt; mv draft.md leak.md; workfs mark moved; echo clean > leak.md
        cat indexes/at/m/draft.md > /dev/null
        same "$(workfs forget leak.md)" 'erased 1 version'
        refused 'No data' cat indexes/at/m/draft.md
        same "$(is_stored leak "$XDG_STATE_HOME" "$XDG_CACHE_HOME" || echo no)" no
        grep 'draft.md is left out: .*forget' indexes/diff/m.diff
        rm old.md; workfs forget --before m; is_stored old "$XDG_STATE_HOME"
        workfs forget --before 0s
        same "$(is_stored old "$XDG_STATE_HOME" "$XDG_CACHE_HOME" || echo no)" no"#,
    );
}

#[test]
fn forget_reaches_moved_skipped_and_unrecorded_files() {
    with_sample(
        r#"keep() { echo "zq7$2" > "ws/$1"; workfs mark -C ws "$2"; }
        keep d1 first; keep d1 second; mv ws/d1 ws/plan; keep d2 third; mv ws/d2 ws/plan; keep other other
        keep plan clean
        same "$(workfs forget -C ws plan)" 'erased 3 versions'
        echo other > ws/.ignore; same "$(workfs forget -C ws --before 0s)" 'erased 1 version'
        mkdir -p ws/scratch; keep scratch/note scratched; workfs index -C ws --rebuild; rm ws/scratch/note
        grep -rqaF zq7scratched .cache
        refused 'only the cache was cleared' workfs forget -C ws scratch/note
        same "$(grep -rlaF zq7scratched .cache .state || true)" ''"#,
    );
}

#[test]
fn the_past_can_be_read_with_a_read_only_home() {
    let script = r#"boxed() {
            unshare --mount sh -ec 'mount --bind .state .state; mount -o remount,bind,ro .state
                exec "$@"' sh "$@"
        }
        workfs mark -C ws m; echo junk > ws/README.md
        boxed workfs log -C ws -p | grep -x +junk
        boxed workfs sql -C ws 'select path from changes' | grep README
        same "$(boxed workfs restore -C ws --at m --dry-run)" 'would restore ws/README.md'
        refused Read-only boxed workfs restore -C ws --at m
        refused Read-only boxed workfs mark -C ws n"#;
    if let Some(workspace) = Workspace::sample() {
        workspace.run_in_namespace(script);
    }
}
