use std::io::Read;
use std::process::Stdio;

use serde_json::json;

use crate::{SOURCE, Workspace};

const NOTE: &str =
    "---\ntags: [a]\nowner: me\n---\n# Note\n\n- [x] done\n- [ ] see [b](b.md) #inline\n";

#[test]
fn every_documented_table_answers() {
    let workspace = Workspace::new(&[("plans/a.md", NOTE), ("plans/b.md", ""), ("a.md~", "")]);
    let empty = "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855";
    assert_eq!(
        workspace.csv("select path, category, path_type, source_of_truth, parser_kind, title, summary, size, mtime_ns > 0, sha256 from files where size = 0"),
        format!("plans/b.md,plan,plan,canonical-files,markdown,B,,0,1,{empty}\n")
    );
    for (table, rows) in [
        ("sections", "plans/a.md,5,1,Note\n"),
        (
            "tasks",
            "plans/a.md,7,1,done\nplans/a.md,8,0,see [b](b.md) #inline\n",
        ),
        ("tags", "plans/a.md,a\nplans/a.md,inline\n"),
        ("links", "plans/a.md,8,b.md,plans/b.md,markdown,0\n"),
        ("metadata", "plans/a.md,tags,a,\nplans/a.md,owner,me,\n"),
        ("changes", ""),
    ] {
        assert_eq!(
            workspace.csv(&format!("select * from {table}")),
            rows,
            "{table}"
        );
    }
    assert_eq!(
        workspace.csv("select path, kind from skipped"),
        "a.md~,file\n"
    );
}

#[test]
fn links_resolve_against_the_files_of_the_moment() {
    let note = "[[Cafe\u{301}]] [[deep/idea]] [[other/idea]] `idea.md` `twice.md` [x](page) [x](/top.md)\n\
                [x](/en/docs) [x](../../out.md) [x](../node_modules/a/b.md) [x](../link/c.md) [x](..) [x](gone.md)";
    let files = [
        "x/CAFÉ.md",
        "x/deep/idea.md",
        "x/twice.md",
        "y/twice.md",
        "a/page.md",
        "top.md",
        "node_modules/z",
    ];
    let workspace = Workspace::new(&files.map(|path| (path, "")));
    workspace.put("a/note.md", note);
    workspace.sh("ln -s x agent-workspace/link").ok();
    let links = || workspace.csv("select target, resolved, broken from links");
    let expected = "Café,x/CAFÉ.md,0\ndeep/idea,x/deep/idea.md,0\nother/idea,,1\nidea.md,x/deep/idea.md,0\n\
                    page,a/page.md,0\n/top.md,top.md,0\n/en/docs,,0\n../../out.md,,0\n\
                    ../node_modules/a/b.md,,0\n../link/c.md,,0\n..,.,0\n";
    assert_eq!(links(), format!("{expected}gone.md,,1\n"));
    workspace.put("a/gone.md", "");
    assert_eq!(links(), format!("{expected}gone.md,a/gone.md,0\n"));
}

#[test]
fn nothing_can_be_written_attached_or_loaded() {
    let workspace = Workspace::new(&[("a.md", "")]);
    for statement in [
        "delete from files",
        "delete from entries",
        "delete from journal.history -- changes",
        "with x as (select 1) update entries set title = 'x' returning title",
        "create temp table t (a)",
        "vacuum into 'copy.db'",
        "attach 'copy.db' as copy",
        "pragma journal_mode = delete",
        "select load_extension('x')",
        "begin",
    ] {
        let message = workspace.workfs(&["sql", statement]).fails(2);
        assert!(message.contains("read-only"), "{statement}: {message}");
    }
    assert!(!workspace.path("copy.db").exists());
    assert_eq!(workspace.csv("select title from files"), "A\n");
}

#[test]
fn a_mistake_gets_one_line_that_names_it() {
    let workspace = Workspace::new(&[]);
    for (statement, named) in [
        ("selec 1", "near \"selec\""),
        ("select * from file", "there are files, sections"),
        ("select \"titel\" from files", "no such column"),
        ("select 1; select 2", "one statement"),
        ("", "empty"),
    ] {
        let message = workspace.workfs(&["sql", statement]).fails(2);
        assert!(
            message.contains(named) && message.lines().count() == 1,
            "{message}"
        );
    }
}

#[test]
fn an_answer_over_the_cap_or_with_a_late_error_is_no_answer() {
    let workspace = Workspace::new(&[]);
    let numbers = "with recursive n(i) as (select 1 union all select i + 1 from n)";
    for (select, named) in [
        ("select zeroblob(100000) from n", "over 64 MiB"),
        ("select zeroblob(1e9)", "over 16 MiB"),
        (
            "select zeroblob(100000), i from n order by 1, 2",
            "256 MiB of memory",
        ),
        ("select json(iif(i < 9, '1', '{')) from n", "malformed JSON"),
    ] {
        let ran = workspace.workfs(&["sql", "--json", &format!("{numbers} {select}")]);
        assert_eq!(ran.stdout, "");
        assert!(ran.fails(2).contains(named), "{select}");
    }
}

#[test]
fn cells_stay_text_in_a_spreadsheet_and_on_a_terminal() {
    let workspace = Workspace::new(&[]);
    let statement =
        "select '=1+1' a, ' @x' a, -1 b, 'x,\"y\"' || char(10, 27) c, null d, x'ff' e, 0.5 f";
    assert_eq!(
        workspace.csv(statement),
        "'=1+1,' @x,-1,\"x,\"\"y\"\"\n\\x1b\",,ff,0.5\n"
    );
    let exact = json!({"a": "=1+1", "a:2": " @x", "b": -1, "c": "x,\"y\"\n\x1b", "d": null, "e": "ff", "f": 0.5});
    assert_eq!(workspace.json(&["sql", statement]), [exact]);
}

#[test]
fn a_terminal_gets_aligned_columns() {
    let workspace = Workspace::new(&[("记忆.md", ""), ("a.md", "")]);
    let shown = workspace.sh(
        "NO_COLOR=1 script -qec 'workfs sql \"select path, size from files order by 1\"' /dev/null",
    );
    assert!(
        shown
            .ok()
            .ends_with("path     size\r\na.md     0\r\n记忆.md  0\r\n")
    );
}

#[test]
fn a_runaway_query_ends_at_its_deadline_while_other_reads_go_on() {
    let Some(workspace) = Workspace::mounted(&[("a.md", "# One")]) else {
        return;
    };
    let runaway =
        "with recursive n(i) as (select 1 union all select i from n) select max(i) from n";
    let mut cat = workspace.command("cat");
    cat.arg(format!("{SOURCE}/indexes/sql/{runaway}.csv"))
        .env("LC_ALL", "C")
        .stderr(Stdio::piped());
    let mut cat = cat.spawn().unwrap();
    let mut rounds = 0;
    while cat.try_wait().unwrap().is_none() {
        rounds += 1;
        workspace.put("a.md", format!("# Round {rounds}"));
        assert_eq!(
            workspace.read("sql/select title from files.csv"),
            format!("title\nRound {rounds}\n")
        );
    }
    // Had the reads waited for it, there would have been one round or two.
    assert!(rounds > 3);
    let mut message = String::new();
    cat.stderr
        .take()
        .unwrap()
        .read_to_string(&mut message)
        .unwrap();
    assert!(
        !cat.wait().unwrap().success() && message.contains("timed out"),
        "{message}"
    );
}

#[test]
fn the_catalog_file_is_a_plain_database_with_the_same_rows() {
    let Some(workspace) = Workspace::mounted(&[("a.md", NOTE)]) else {
        return;
    };
    workspace.read("views/files.txt");
    workspace.put("b.md", "");
    workspace
        .sh("cp agent-workspace/indexes/catalog.sqlite copy.db")
        .ok();
    let copy = rusqlite::Connection::open(workspace.path("copy.db")).unwrap();
    let text = |sql: &str| {
        copy.query_one(sql, [], |row| row.get::<_, String>(0))
            .unwrap()
    };
    assert_eq!(text("pragma journal_mode"), "delete");
    assert_eq!(text("pragma integrity_check"), "ok");
    assert_eq!(text("select resolved from links"), "b.md");
    assert_eq!(
        text("select kind || ' ' || path from changes"),
        "create b.md"
    );
}
