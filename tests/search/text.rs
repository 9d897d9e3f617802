//! Text as it really is: coloured, in another encoding, or on one endless line.

use crate::common::Sandbox;

#[test]
fn words_are_found_and_shown_without_their_colour_codes() {
    let sandbox = Sandbox::new();
    sandbox.write("w/a.txt", "\x1b[31merror\x1b[0m: \x1b[1mtimeout\x1b[0m\n");
    sandbox.write(
        "w/b.ndjson",
        r#"{"out":"\u001b[1merror: time\u001b[mout\ncaf\u00e9"}"#,
    );
    assert_eq!(
        sandbox
            .sh("workfs search -C w 'error: timeout' | sort")
            .ok(),
        "w/a.txt:1:6:error: timeout\nw/b.ndjson:1:18:{\"out\":\"error: timeout café\"}\n"
    );
}

#[test]
fn a_file_that_is_not_utf8_is_named_where_a_question_could_miss_it() {
    let sandbox = Sandbox::new();
    sandbox.write("w/a.md", b"the cr\xe8me of it\n");
    for command in ["search", "grep"] {
        let missed = sandbox.workfs(&[command, "-C", "w", "crème"]);
        assert!(missed.stderr.contains("1 not valid UTF-8"), "{missed:?}");
        let found = sandbox.workfs(&[command, "-C", "w", "-l", "the"]);
        assert_eq!((&*found.stdout, &*found.stderr), ("w/a.md\n", ""));
    }
    let skipped = || sandbox.workfs(&["view", "-C", "w", "skipped"]).ok();
    assert!(skipped().starts_with("w/a.md:1:1:not valid UTF-8"));
    sandbox.write("w/a.md", "the crème of it\n");
    assert_eq!(skipped(), "");
}

#[test]
fn a_line_of_many_pieces_keeps_its_number_and_columns() {
    let sandbox = Sandbox::new();
    let half = "é ".repeat(500_000);
    sandbox.write(
        "w/a.txt",
        format!("first\nstart {half}{half}needle {half}end\nlast\n"),
    );
    let place = |args: &str| {
        sandbox
            .sh(&format!("workfs {args} -C w | cut -d: -f2,3"))
            .ok()
    };
    assert_eq!(place("search needle"), "2:3000007\n");
    assert_eq!(place("search last"), "3:1\n");
    assert_eq!(place("grep '^start.*needle.*end$|last'"), "2:1\n3:1\n");
    assert_eq!(sandbox.workfs(&["view", "-C", "w", "skipped"]).ok(), "");
}

#[test]
fn a_word_that_fills_a_file_is_found_in_little_memory_or_refused() {
    let sandbox = Sandbox::new();
    let line = "a ".repeat(8_000_010);
    sandbox.write("w/a.txt", format!("{line}end\n"));
    sandbox.sh("workfs index -C w").ok();
    let search = |query: &str| {
        let script = format!("ulimit -d 250000; workfs search -C w '{query}' | cut -d: -f2,3");
        sandbox.sh(&script)
    };
    assert_eq!(search("a").ok(), "1:1\n");
    assert_eq!(search("\"a end\"").ok(), "1:16000019\n");
    assert!(search("\"a a\"").fails(2).contains("over 8 million times"));
}
