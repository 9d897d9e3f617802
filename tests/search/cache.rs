//! The index is a cache: whatever happens to it, the next answer is right.

use crate::common::Sandbox;

const SEARCH: &str =
    "workfs search -C w --json 'word7 tag:even OR tag:odd'; workfs grep -C w 'word.9'";

fn indexed() -> Sandbox {
    let sandbox = Sandbox::new();
    for number in 0..300 {
        let tag = ["even", "odd"][number % 2];
        sandbox.write(
            format!("w/{number}.md"),
            format!("# Note\n\nword{number} #{tag}\n"),
        );
    }
    assert!(
        sandbox
            .workfs(&["index", "-C", "w"])
            .ok()
            .starts_with("300 files indexed")
    );
    sandbox
}

#[test]
fn a_damaged_or_outdated_index_is_rebuilt_unasked() {
    let sandbox = indexed();
    let expected = sandbox.sh(SEARCH).ok();
    let zero = |file: &str| {
        format!("dd if=/dev/zero of=$(ls {file} | head -1) bs=1k seek=9 count=9 conv=notrunc")
    };
    for damage in [
        &zero("*.segment"),
        &zero("catalog.sqlite"),
        "truncate -s 100 *.segment",
        "rm *.segment",
        "rm catalog.sqlite",
        "rm catalog.seal; echo nonsense > catalog.sqlite",
        "rm catalog.seal; truncate -s 16k catalog.sqlite",
        "rm catalog.seal; printf old | dd of=catalog.sqlite bs=1 seek=60 conv=notrunc",
        "rm -r $PWD",
    ] {
        sandbox.sh(&format!("cd .cache/workfs/*; {damage}")).ok();
        assert_eq!(sandbox.sh(SEARCH).ok(), expected, "{damage}");
    }
}

#[test]
fn a_restart_keeps_what_did_not_change() {
    let sandbox = indexed();
    let first = sandbox
        .sh("stat -c '%n %i %y' .cache/workfs/*/0.segment")
        .ok();
    sandbox.write("w/7.md", "changed");
    assert_eq!(
        sandbox.workfs(&["search", "-l", "changed", "-C", "w"]).ok(),
        "w/7.md\n"
    );
    assert_eq!(
        sandbox
            .sh("stat -c '%n %i %y' .cache/workfs/*/0.segment")
            .ok(),
        first
    );
    assert_ne!(
        sandbox
            .sh("workfs index --rebuild -C w >&2; stat -c '%n %i %y' .cache/workfs/*/0.segment")
            .ok(),
        first
    );
}

#[test]
fn an_edit_that_keeps_size_and_mtime_is_seen() {
    let sandbox = indexed();
    let edit = "cp -p w/7.md was; echo -e '# Note\\n\\nwordX #odd' > w/7.md; touch -r was w/7.md; workfs search -lC w wordx";
    assert_eq!(sandbox.sh(edit).ok(), "w/7.md\n");
}

#[test]
fn commands_at_once_share_one_index() {
    let sandbox = indexed();
    let race =
        "for n in $(seq 12); do (echo racer$n > w/r$n; workfs search -lC w racer$n) & done; wait";
    assert_eq!(sandbox.sh(race).ok().lines().count(), 12);
    assert_eq!(
        sandbox
            .sh("ls .cache/workfs | wc -l; stat -c %a .cache/workfs")
            .ok(),
        "1\n700\n"
    );
}

#[test]
fn clean_removes_the_chosen_index_and_says_how_much() {
    let sandbox = indexed();
    sandbox.sh("mkdir other; workfs index -C other").ok();
    assert!(sandbox.workfs(&["clean", "w"]).ok().contains("KiB"));
    assert_eq!(sandbox.sh("ls .cache/workfs | wc -l").ok(), "1\n");
    assert_eq!(
        sandbox
            .sh("workfs clean >&2; workfs clean; ls .cache/workfs")
            .ok(),
        "freed 0 B\n"
    );
}

#[test]
fn an_index_that_is_never_mounted_frees_the_space_of_old_text() {
    let script = r#"
        for round in {1..8}; do
            seq -f "round$round-%g" 40000 > w/report.txt
            echo "note $round" > "w/note$round.md"
            workfs index -C w >&2
        done
        cat .cache/workfs/*/*.segment | wc -c
        workfs index --rebuild -C w >&2
        cat .cache/workfs/*/*.segment | wc -c"#;
    let sizes = Sandbox::new().sh(&format!("mkdir w; {script}")).ok();
    let sizes: Vec<u64> = sizes.lines().map(|size| size.parse().unwrap()).collect();
    assert!(sizes[0] < sizes[1] * 3 / 2, "{sizes:?}");
}

#[test]
fn a_first_index_that_is_killed_keeps_its_progress() {
    let sandbox = Sandbox::new();
    let script = r#"
        mkdir w
        for n in {1..150}; do seq -f "word$n-%g common" 6000 > "w/$n.txt"; done
        committed() { sqlite3 -readonly .cache/workfs/*/catalog.sqlite 'select id from segments' 2>/dev/null; }
        taskset -c 0 workfs index -C w & until [[ $(committed) ]]; do sleep 0.01; done
        kill -9 $! || true
        wait
        first=$(stat -c '%i %y' .cache/workfs/*/0.segment)
        workfs grep -C w -- '-6000 common' | wc -l
        workfs sql -C w 'select count(*) from files' | tail -1
        [[ $(stat -c '%i %y' .cache/workfs/*/0.segment) == "$first" ]]"#;
    let found = sandbox.sh(script).ok();
    assert_eq!(found, "150\n150\n");
}

#[test]
fn secrets_leave_the_cache_when_they_are_deleted_or_replaced() {
    let sandbox = indexed();
    sandbox.write("w/.env", "TOKEN=qxzvwkjq\n");
    sandbox.write(
        "w/deploy",
        "-----BEGIN OPENSSH PRIVATE KEY-----\njqkwvzxq\n",
    );
    let traces = "workfs index -C w >&2; cat .cache/workfs/*/* | { grep -aoE 'qxzvwkjq|jqkwvzxq' || true; } | sort -u";
    sandbox.workfs(&["index", "--rebuild", "-C", "w"]).ok();
    assert_eq!(sandbox.sh(traces).ok(), "jqkwvzxq\nqxzvwkjq\n");
    sandbox.write("w/.env", "TOKEN=new\n");
    assert_eq!(sandbox.sh(&format!("rm w/deploy; {traces}")).ok(), "");
    assert_eq!(
        sandbox
            .workfs(&["grep", "-C", "w", "word.9 "])
            .ok()
            .lines()
            .count(),
        9
    );
}
