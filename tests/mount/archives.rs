//! The mount of an archive: where it goes, and what ordinary programs get from it.

use crate::fixture::with_sample;

#[test]
fn it_mounts_on_a_new_directory_of_its_name() {
    with_sample(
        r#"workfs export ws team.work
        same "$(workfs mount team.work; workfs mount team.work)" $'./team\n./team-2'
        findmnt -no OPTIONS team | grep '^ro,nosuid,nodev'
        refused 'name one of those' workfs unmount team.work
        workfs unmount team-2
        workfs unmount team.work
        [[ ! -e team && ! -e team-2 ]]"#,
    );
}

#[test]
fn it_shows_the_tree_that_was_exported() {
    with_sample(
        r#"mkdir ws/many && (cd ws/many && for n in {1..400}; do seq $n > "file $n"; done)
        head -c 6M /dev/urandom > ws/large && truncate -s 12M ws/large && ln ws/large ws/twin && ln -s large ws/link && touch ws/empty $'ws/caf\xe9'
        chmod 4750 ws/large && touch -d '1960-01-02 03:04:05.123456789' ws/empty
        describe() { (cd "$1" && find . ! -type d -printf '%p %y %m %U %s %n %T@ %l\n' | sort); }
        for format in '' --zstd; do
            workfs export $format ws "team$format.work"
            workfs mount "team$format.work" mnt
            same "$(describe mnt/workspace)" "$(describe ws)"
            same "$(rg -c '^7' --sort none mnt/workspace/many | wc -l)" 394
            diff -r ws mnt/workspace
            [[ mnt/workspace/large -ef mnt/workspace/twin && ! -e mnt/workspace/absent ]]
            cp -a mnt "copy$format" && diff -r ws "copy$format/workspace"
            refused 'Read-only file system' touch mnt/workspace/new mnt/indexes/new
            workfs unmount mnt
        done"#,
    );
}

#[test]
fn its_indexes_answer_like_a_directory_s() {
    with_sample(
        r#"workfs export ws team.work && workfs mount team.work
        same "$(jq .built team/indexes/status.json)" false
        same "$(cut -d: -f1,2 team/indexes/hits/doubling.txt)" "$PWD/team/workspace/memory/project/decisions.md:12"
        same "$(cd team/indexes/search/backoff && rg -l doubling </dev/null)" workspace/memory/project/decisions.md
        same "$(jq .built team/indexes/status.json)" true
        same "$(cd team/workspace && workfs search -l doubling)" memory/project/decisions.md
        sqlite3 -readonly team/indexes/catalog.sqlite 'select path from files' | grep decisions
        # A reader outlasts any number of other answers, although this mount has no handles.
        exec 3<team/indexes/grep/e.txt
        for n in {1..2500}; do test -e team/indexes/hits/w$n.txt; done
        same "$(cat <&3)" "$(cd / && workfs grep e -C "$OLDPWD/team" | sed 's|^|/|')""#,
    );
}

#[test]
fn a_new_file_at_its_path_is_not_answered_by_the_old_mount() {
    with_sample(
        r#"workfs export ws team.work && workfs mount team.work
        echo quokka > ws/new.md && rm team.work && workfs export ws team.work
        workfs search quokka -C team.work
        refused '' workfs search quokka -C team
        workfs search retry -C team"#,
    );
}

#[test]
fn a_mount_does_not_differ_from_its_archive() {
    with_sample(
        r#"workfs export ws team.work && workfs mount team.work
        workfs diff team team.work"#,
    );
}

#[test]
fn a_dead_mount_gives_up_its_name() {
    with_sample(
        r#"workfs export ws team.work && workfs mount team.work
        pid=$(daemon_pid); kill -KILL "$pid"; eventually is_gone "$pid"
        same "$(workfs mount team.work)" ./team"#,
    );
}

#[test]
fn a_shell_mounts_it_privately_and_leaves_nothing() {
    with_sample(
        r#"workfs export ws team.work && mkdir tmp
        export TMPDIR=$PWD/tmp
        [[ $(workfs shell team.work -- cat indexes/hits/doubling.txt) == "$TMPDIR"/workfs-*/workspace/memory/* ]]
        same "$(ls tmp)" ''"#,
    );
}
