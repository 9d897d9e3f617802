//! `indexes/` as ordinary programs see it.

use std::fs::{self, File};
use std::io::Read;

use crate::fixture::{Workspace, in_both_modes, when_mounted};

#[test]
fn grep_and_rg_work_inside_a_result() {
    when_mounted(
        r#"git init -q; cd "$ROOT/indexes/search/retry backoff"
        expected=$'memory/project/architecture.md\nmemory/project/decisions.md'
        same "$(grep -rl backoff | sort)" "$expected"
        same "$(rg -l backoff </dev/null | sort)" "$expected"
        same "$(stat -c '%F %a' memory memory/project/decisions.md)" $'directory 755\nregular file 444'
        cmp memory/project/decisions.md "$ROOT/memory/project/decisions.md"
        same "$(git rev-parse --show-toplevel 2>&1 | grep -c 'indexes/search' || true)" 0"#,
    );
}

#[test]
fn vim_lands_on_the_line_of_the_editable_file() {
    when_mounted(
        r#"vim -Nes -u NONE -i NONE -q "$ROOT/indexes/hits/doubling.txt" -c 'normal! cwtripling' -c wq
        grep -q 'three times, tripling its wait' ws/memory/project/decisions.md
        same "$(cut -d: -f1,2 "$ROOT/indexes/hits/tripling.txt")" "$ROOT/memory/project/decisions.md:12""#,
    );
}

#[test]
fn rg_at_the_root_prints_what_it_prints_without_the_mount() {
    in_both_modes(
        r#"git init -q
        before=$(cd ws && rg --sort path e </dev/null)
        workfs mount $MOUNT
        same "$(cd "$ROOT" && rg --sort path e </dev/null)" "$before""#,
    );
}

#[test]
fn walks_from_the_root_finish_and_meet_no_content_twice() {
    when_mounted(
        r#"echo 'xyzzy is only here' > ws/memory/once.txt
        printf '# Title\n\nplugh is only here\n' > ws/memory/once.md
        ls "$ROOT/indexes/search/plugh/memory/once.md" "$ROOT/indexes/hits/plugh.txt"
        cd "$ROOT"
        same "$(grep -rl plugh .)" ./memory/once.md
        same "$(find . -name once.md)" ./memory/once.md
        same "$(find indexes/{ask,search,hits,json,grep,sql,about} -mindepth 1)" ''
        du -s .
        tar cf "$OLDPWD/all.tar" .
        rsync -a . "$OLDPWD/synced"
        cp -a . "$OLDPWD/copied"
        cd "$OLDPWD"
        mkdir untarred && tar xf all.tar -C untarred
        for copy in untarred synced copied; do
            same "$(grep -rl plugh $copy)" $copy/memory/once.md
            same "$(ls -A $copy/indexes)" ''
        done"#,
    );
}

#[test]
fn a_thousand_writes_are_each_found_by_the_very_next_query() {
    for workspace in Workspace::mounted() {
        let root = workspace.path(workspace.root);
        for round in 0..1000 {
            // Through the mount and behind it, in old directories and in new ones.
            let side = [workspace.root, "ws"][round / 2 % 2];
            let file = match round % 2 {
                0 => format!("memory/note-{}.md", round % 10),
                _ => format!("memory/new-{round}/deeper/note.md"),
            };
            workspace.write(format!("{side}/{file}"), format!("token{round}x\n"));
            let hits =
                fs::read_to_string(root.join(format!("indexes/hits/token{round}x.txt"))).unwrap();
            assert_eq!(
                hits,
                format!("{}/{file}:1:1:token{round}x\n", root.display())
            );
        }
    }
}

#[test]
fn a_name_that_was_asked_before_gives_the_new_answer() {
    when_mounted(
        r#"cd "$ROOT/indexes/search/quokka"
        found() { find . -type f; cat ../../hits/quokka.txt; }
        same "$(found | grep -c md: || true)" 0
        echo 'a quokka' > "$ROOT/plans/a.md"
        same "$(found)" "./plans/a.md"$'\n'"$ROOT/plans/a.md:1:3:a quokka"
        same "$(cat plans/a.md)" 'a quokka'
        echo 'b quokka' > "$ROOT/plans/a.md"
        same "$(cat plans/a.md)" 'b quokka'
        mv "$ROOT/plans/a.md" "$ROOT/b.md"
        same "$(found)" "./b.md"$'\n'"$ROOT/b.md:1:3:b quokka"
        rm "$ROOT/b.md"
        [[ ! -e b.md && ! -e plans ]]"#,
    );
}

#[test]
fn a_handle_reads_one_snapshot_of_its_true_size() {
    for workspace in Workspace::mounted() {
        let indexes = workspace.path(workspace.root).join("indexes");
        for name in ["grep/marker.txt", "search/marker/long.md"] {
            workspace.write("ws/long.md", "marker old\n".repeat(30_000));
            let expected = fs::read(indexes.join(name)).unwrap();
            // Otherwise the pages that are cached by now would answer.
            workspace.write("ws/long.md", "marker new\n");
            fs::read(indexes.join(name)).unwrap();
            workspace.write("ws/long.md", "marker old\n".repeat(30_000));

            let mut file = File::open(indexes.join(name)).unwrap();
            let mut read = vec![0; 10];
            file.read_exact(&mut read).unwrap();
            workspace.write("ws/long.md", "marker new\n");
            assert!(
                fs::read_to_string(indexes.join(name))
                    .unwrap()
                    .ends_with("marker new\n")
            );
            file.read_to_end(&mut read).unwrap();
            assert!(read == expected, "{name} was torn");
            assert_eq!(file.metadata().unwrap().len(), expected.len() as u64);
        }
    }
}

#[test]
fn probes_are_not_queries() {
    when_mounted(
        r#"cd "$ROOT/indexes"
        for probe in search/{.git,'*.md',HEAD,_MTN,package.json,node_modules,Makefile,Cargo.toml} \
            search/rust-toolchain{,.toml} hits/{retry,s.retry.txt,.retry.txt.swp} json/retry.txt sql/x; do
            refused 'No such file' stat "$probe"
        done
        [[ -d 'search/"Makefile"' && -s 'grep/.*backoff.txt' ]]
        same "$(cat .ignore)" $'!*\n/*'
        same "$(ls 'search/path:memory%2Fdaily%2F*')" memory
        refused 'Invalid argument' cat 'grep/(.txt'
        refused 'Invalid argument' ls 'search/"retry'
        grep -q '^#' 'hits/"retry.txt'"#,
    );
}

#[test]
fn every_change_is_erofs() {
    when_mounted(
        r#"cd "$ROOT/indexes"
        file=search/retry/memory/project/decisions.md
        read_only() { refused 'Read-only file system' "$@"; }
        read_only touch new
        read_only touch hits/retry.txt
        read_only tee -a $file </dev/null
        read_only truncate -s0 $file
        read_only chmod 644 README.md
        read_only setfattr -n user.a -v b README.md
        read_only mkdir new
        read_only mkfifo new
        read_only ln -s README.md new
        read_only ln README.md new
        read_only mv README.md new
        read_only mv ../README.md new
        read_only rm -f $file
        read_only rmdir views
        [[ ! -w $file && -r $file && -s ../memory/project/decisions.md ]]"#,
    );
}

#[test]
fn real_files_show_through_and_git_sees_no_change() {
    in_both_modes(
        r#"mkdir -p ws/indexes/old
        echo kept > ws/indexes/old/notes.txt
        printf '#!/bin/sh\necho ran\n' > ws/indexes/rebuild.sh
        chmod +x ws/indexes/rebuild.sh
        ln -s old/notes.txt ws/indexes/link
        git -C ws init -q && git -C ws add -A && git -C ws -c user.name=t -c user.email=t@t commit -qm all
        workfs mount $MOUNT
        same "$(cat "$ROOT/indexes/link"; "$ROOT/indexes/rebuild.sh")" $'kept\nran'
        refused 'Read-only' rm "$ROOT/indexes/old/notes.txt"
        same "$(git -C "$ROOT" status --porcelain)" ''"#,
    );
}

#[test]
fn fleet_pi_writes_its_database_with_locks_that_reach_the_real_file() {
    in_both_modes(
        r#"name=workspace-projection.sqlite
        mkdir ws/indexes && sqlite3 ws/indexes/$name 'create table t(n)'
        # A directory that was entered before the mount still leads to the real file.
        cd ws/indexes
        (cd ../.. && workfs mount $MOUNT)
        add() { for n in {1..40}; do sqlite3 -cmd '.timeout 60000' "$1" "insert into t values ($n)"; done; }
        add "$ROOT/indexes/$name" & first=$!
        add "$ROOT/indexes/$name"
        wait $first
        refused 'Resource temporarily unavailable' flock $name \
            perl -e 'open F, shift; flock F, 6 or die $!' "$ROOT/indexes/$name"
        refused 'database is locked' sqlite3 "$ROOT/indexes/$name" 'begin exclusive' \
            ".system sqlite3 '$ROOT/indexes/$name' 'select 1 from t'" 'select fail()'
        ls "$ROOT/indexes" | grep -x $name
        cd ../..
        workfs unmount ws
        same "$(sqlite3 ws/indexes/$name 'select count(*) from t' 'pragma integrity_check')" $'80\nok'"#,
    );
}

#[test]
fn any_sqlite_client_reads_the_catalog() {
    when_mounted(
        r#"count='select count(*) from files'
        same "$(sqlite3 "$ROOT/indexes/catalog.sqlite" "$count")" "$(tail -1 "$ROOT/indexes/sql/$count.csv" | tr -d '\r')""#,
    );
}

#[test]
fn the_command_line_asks_the_mount_and_gets_the_same_answer() {
    when_mounted(
        r#"cd "$ROOT/memory"
        echo 'a fresh retry' > fresh.md
        same "$(workfs search retry --json)" "$(cat ../indexes/json/retry.jsonl)"
        same "$(workfs search fresh retry)" 'fresh.md:1:3:a fresh retry'
        refused '' workfs search nothingatall
        refused 'workfs: ' workfs grep '('
        seq 300000 > many.txt
        same "$(workfs grep '^\d+$' | wc -l)" 300000
        same "$(workfs grep '^\d+$' | head -1)" many.txt:1:1:1
        # A command that indexed for itself would have made a second index.
        same "$(ls "$XDG_CACHE_HOME/workfs" | wc -l)" 1"#,
    );
}

#[test]
fn other_mounts_inside_the_source_are_skipped() {
    crate::fixture::with_sample(
        r#"mkdir inner ws/sub; echo aardvark > inner/a.md
        workfs export inner inner.work
        workfs mount inner.work ws/archive
        workfs mount ws/sub
        same "$(workfs sql -C ws "select path from skipped where reason like '%mount'" | sort)" $'archive\npath\nsub/indexes'
        refused '' workfs search -C ws aardvark"#,
    );
}
