//! A query that does not end holds up nobody, and Ctrl-C ends it.

use crate::fixture::{Workspace, when_mounted};

const RUNAWAY: &str = r#"
    runaway='with recursive n(i) as (select 1 union all select i + 1 from n) select max(i) from n'
    daemon=$(daemon_pid)
    statements_running() { [[ $(pgrep -c -P "$daemon" -f '^workfs-sql') == "$1" ]]; }
    is_waiting() { ! is_gone "$1"; }
"#;

#[test]
fn a_runaway_query_ends_at_its_deadline_while_other_reads_go_on() {
    // The modes wait for their deadlines side by side.
    std::thread::scope(|scope| {
        for workspace in Workspace::mounted() {
            let script = r#"cd "$ROOT/indexes"
                # More of them than there are FUSE threads.
                for n in {1..6}; do
                    cat "sql/$runaway limit $n.csv" > "$OLDPWD/out$n" 2>"$OLDPWD/err$n" & slow[n]=$!
                done
                eventually statements_running 6
                echo quokka > ../new.md
                grep -q new.md hits/quokka.txt
                same "$(tail -1 'sql/select 42.csv' | tr -d '\r')" 42
                is_waiting ${slow[1]}
                for n in {1..6}; do
                    if wait ${slow[n]}; then exit 1; fi
                    [[ ! -s $OLDPWD/out$n && -s $OLDPWD/err$n ]]
                done"#;
            scope.spawn(move || workspace.run(&format!("{RUNAWAY}{script}")).ok());
        }
    });
}

#[test]
fn ctrl_c_ends_a_query_and_a_harmless_signal_does_not() {
    let script = r#"
        # A fatal signal would end the reader anyway, at the deadline. This one lives to tell why.
        perl -e '$SIG{INT} = $SIG{WINCH} = sub {}; $| = 1; open F, shift or print $!' \
            "$ROOT/indexes/sql/$runaway.csv" > said & reader=$!
        eventually statements_running 1
        kill -WINCH $reader
        cat "$ROOT/indexes/hits/retry.txt"
        is_waiting $reader
        kill -INT $reader
        wait $reader
        same "$(cat said)" 'Interrupted system call'"#;
    when_mounted(&format!("{RUNAWAY}{script}"));
}

#[test]
fn an_interrupted_statement_stops_even_inside_a_function() {
    let script = r#"
        workfs sql -C "$ROOT" "select instr(printf('%.*c', 16e6, 'a'), printf('%.*c', 8e6, 'a') || 'b')" &
        eventually statements_running 1
        kill $!
        eventually statements_running 0"#;
    when_mounted(&format!("{RUNAWAY}{script}"));
}

#[test]
fn a_grep_that_nobody_reads_holds_up_no_other_question() {
    let script = r#"
        seq 400000 > "$ROOT/numbers.txt"
        mkfifo unread
        workfs grep -C "$ROOT" . > unread & exec 3< unread
        read -r _ <&3
        mkdir -p new/{1..20} && echo quokka > new/7/a.md && mv new "$ROOT"
        grep -q new/7/a.md "$ROOT/indexes/hits/quokka.txt"
        same "$(wc -l < "$ROOT/indexes/grep/^[0-9]{6}$.txt")" 300001
        exec 3<&-
        wait"#;
    when_mounted(script);
}

#[test]
fn a_virtual_file_past_its_limit_is_refused() {
    let script = r#"
        long=$ROOT/$(printf 'd%.0s' {1..250})
        mkdir "$long" && seq 300000 > "$long/numbers.txt"
        refused 'File too large' stat "$ROOT/indexes/grep/^.txt"
        same "$(workfs grep -C "$ROOT" ^ "$long" | wc -l)" 300000"#;
    when_mounted(script);
}
