use std::fs::File;
use std::os::unix::fs::FileExt;

use crate::common::Sandbox;

fn project() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write(
        "agent-workspace/memory/a.md",
        "# Tides\n\n## Spring\nHigh water.\n",
    );
    sandbox.write(
        "agent-workspace/plans/b.md",
        "Measure the waterline (a.b).\n",
    );
    sandbox
}

#[test]
fn the_source_is_found_from_the_project_or_from_within() {
    let sandbox = project();
    assert_eq!(
        sandbox.workfs(&["search", "water"]).ok(),
        "agent-workspace/memory/a.md:4:6:High water.\n"
    );
    assert_eq!(
        sandbox
            .sh("cd agent-workspace/plans && workfs search -l water")
            .ok(),
        "../memory/a.md\n"
    );
    assert!(
        sandbox
            .workfs(&["search", "water", "-C", "."])
            .stderr
            .contains("using ./agent-workspace")
    );
    assert!(
        Sandbox::new()
            .workfs(&["search", "water"])
            .fails(2)
            .contains("-C .")
    );
    assert!(
        sandbox
            .workfs(&["search", "water", "-C", "nope"])
            .fails(2)
            .contains("nope: No such file")
    );
}

#[test]
fn no_match_is_a_negative_answer_with_a_hint() {
    let sandbox = project();
    assert_eq!(sandbox.workfs(&["search", "absent"]).fails(1), "");
    assert!(
        sandbox
            .workfs(&["search", "water", "absent"])
            .fails(1)
            .contains("--any finds 1")
    );
    sandbox.workfs(&["search", "--any", "water", "absent"]).ok();
    assert_eq!(sandbox.workfs(&["grep", "absent"]).fails(1), "");
    assert!(
        sandbox
            .workfs(&["grep", "a("])
            .fails(2)
            .contains("unclosed group")
    );
}

#[test]
fn an_exclusion_is_not_taken_for_options() {
    let sandbox = project();
    let found = sandbox.workfs(&["search", "water*", "-legacy", "-new", "-high", "-ln5"]);
    assert_eq!(found.ok(), "agent-workspace/plans/b.md\n");
    assert!(
        sandbox
            .workfs(&["search", "water", "-i"])
            .fails(2)
            .contains("unexpected argument")
    );
}

#[test]
fn a_json_row_has_the_heading_of_each_match() {
    let sandbox = project();
    let mut row: serde_json::Value =
        serde_json::from_str(&sandbox.workfs(&["search", "--json", "water"]).ok()).unwrap();
    assert!(row["score"].take().as_f64().unwrap() > 0.0);
    let expected = serde_json::json!({
        "rank": 1, "score": null, "path": "memory/a.md", "abs": sandbox.path("agent-workspace/memory/a.md"),
        "title": "Tides", "category": "memory", "kind": "canonical", "total": 1,
        "matches": [{"line": 4, "column": 6, "text": "High water.", "heading": "Spring"}],
    });
    assert_eq!(row, expected);
}

#[test]
fn grep_takes_ripgreps_flags() {
    let sandbox = project();
    let count = |args: &[&str]| sandbox.workfs(args).stdout.lines().count();
    assert_eq!(count(&["grep", "WATER"]), 0);
    assert_eq!(count(&["grep", "-i", "WATER"]), 2);
    assert_eq!(count(&["grep", "-w", "water"]), 1);
    assert_eq!(count(&["grep", "-F", "(a.b"]), 1);
    assert_eq!(count(&["grep", "-l", "."]), 2);
    assert!(
        sandbox
            .workfs(&["grep", "--json", "High"])
            .ok()
            .contains(r#""line":4,"column":1,"text":"High water.""#)
    );
}

#[test]
fn a_terminal_gets_groups_and_colour_unless_refused() {
    let sandbox = project();
    let on_terminal = |env: &str| {
        sandbox
            .sh(&format!(
                "script -qec 'env -u CI -u NO_COLOR TERM=xterm {env} workfs search water' /dev/null"
            ))
            .ok()
    };
    assert_eq!(
        on_terminal("NO_COLOR=1"),
        "agent-workspace/memory/a.md  Tides\r\n§ Spring\r\n4:High water.\r\n"
    );
    assert!(on_terminal("").contains("\x1b[31mwater\x1b[0m"));
}

#[test]
fn a_closed_pipe_is_a_normal_ending() {
    let sandbox = project();
    sandbox.write("agent-workspace/many.txt", "line\n".repeat(50_000));
    let ran = sandbox.sh("workfs grep line | head -1");
    assert_eq!((ran.code, ran.stderr.as_str()), (0, ""));
}

#[test]
fn only_the_users_text_is_indexed() {
    let sandbox = Sandbox::new();
    for path in [
        "kept.md",
        "private/kept.md",
        ".git/x",
        "node_modules/x",
        "a.md~",
        ".a.md.swp",
        "hidden/x",
        "app/agent-workspace/indexes/x",
    ] {
        sandbox.write(format!("w/{path}"), "word");
    }
    sandbox.write("w/.gitignore", "private\n");
    sandbox.write("w/.ignore", "\u{feff}hidden\r\n");
    sandbox.write("w/binary", "word\0");
    let found = sandbox.sh(
        "cd w; ln -s kept.md link; mkfifo fifo; XDG_CACHE_HOME=$PWD/cache workfs grep -l word -C .",
    );
    assert_eq!(found.ok(), "kept.md\nprivate/kept.md\n");
}

#[test]
fn a_file_over_the_limit_is_grepped_and_search_says_that_it_is_not_searched() {
    let sandbox = Sandbox::new();
    sandbox.write("w/huge.log", "filler\n".repeat(10_000));
    let huge = File::options()
        .write(true)
        .open(sandbox.path("w/huge.log"))
        .unwrap();
    for megabyte in 1..=257 {
        huge.write_all_at(b"\n", megabyte << 20).unwrap();
    }
    huge.write_all_at(b"needle\n", (257 << 20) + 1).unwrap();
    assert_eq!(
        sandbox.workfs(&["grep", "needle", "-C", "w"]).ok(),
        "w/huge.log:10258:1:needle\n"
    );
    assert!(
        sandbox
            .workfs(&["search", "needle", "-C", "w"])
            .fails(1)
            .contains("incomplete: 1 over 256")
    );
}

#[test]
fn completions_and_the_man_page_know_the_commands() {
    let sandbox = Sandbox::new();
    sandbox
        .sh("workfs completions bash > c; source c; complete -p workfs; grep -q -- --rebuild c")
        .ok();
    let page = sandbox.workfs(&["man"]).ok();
    assert!(page.contains("WORKFS SEARCH") && page.contains(r"\-\-any"));
}

#[test]
fn grep_takes_paths_and_the_flags_of_habit() {
    let sandbox = project();
    let grep = |args: &[&str]| sandbox.workfs(&[&["grep"], args].concat());
    assert_eq!(
        grep(&["-rnl", "water", "plans"]).ok(),
        "agent-workspace/plans/b.md\n"
    );
    assert_eq!(
        grep(&["-l", "water", "agent-workspace/memory/a.md"]).ok(),
        "agent-workspace/memory/a.md\n"
    );
    assert!(
        grep(&["water", "plan"])
            .fails(2)
            .contains("plan: no such file")
    );
    sandbox.write("agent-workspace/node_modules/x/y.js", "water");
    assert!(
        grep(&["water", "node_modules/x"])
            .fails(2)
            .contains("not searched")
    );
    assert!(
        grep(&["-C", "2", "water"])
            .fails(2)
            .contains("no lines of context")
    );
}

#[test]
fn a_subdirectory_is_a_source_of_its_own_but_shares_the_journal() {
    let sandbox = project();
    sandbox
        .sh("workfs index; echo more | tee -a agent-workspace/*/*.md")
        .ok();
    let log = sandbox.workfs(&["log", "-C", "agent-workspace/plans"]).ok();
    assert!(log.contains("plans/b.md") && !log.contains("a.md"), "{log}");
    let ran = sandbox.workfs(&["search", "-C", "agent-workspace/memory", "category:memory"]);
    assert!(ran.fails(1).contains("is taken by itself"));
}

#[test]
fn views_and_about_need_no_mount() {
    let sandbox = project();
    sandbox.write(
        "agent-workspace/plans/c.md",
        "- [ ] ask #ops/db about [[a]]\n",
    );
    for view in ["tasks", "tags/ops/db", "tasks.txt"] {
        let list = sandbox.workfs(&["view", view]).ok();
        assert!(
            list.starts_with("agent-workspace/plans/c.md:1:1:"),
            "{list}"
        );
    }
    assert!(
        sandbox
            .workfs(&["view", "task"])
            .fails(2)
            .contains("no view 'task'")
    );
    assert!(
        sandbox
            .workfs(&["about", "memory/a.md"])
            .ok()
            .contains("plans/c.md:1")
    );
    assert!(
        sandbox
            .workfs(&["about", "memory/z.md"])
            .fails(2)
            .contains("memory/z.md")
    );
}

#[test]
fn a_filter_that_names_nothing_says_so() {
    let sandbox = project();
    for (query, hint) in [
        ("section:plan", "no top-level directory 'plan'"),
        ("path:nowhere", "no file has that path"),
        ("links-to:z.md", "no single file"),
    ] {
        assert!(
            sandbox.workfs(&["search", query]).fails(1).contains(hint),
            "{query}"
        );
    }
}

#[test]
fn an_imported_work_answers_as_its_archive_does() {
    let sandbox = project();
    sandbox
        .sh("workfs init; workfs export agent-workspace a.work; workfs import a.work w")
        .ok();
    let files = "select path, category from files where path != 'work.json' order by 1";
    let [archive, imported] =
        ["a.work", "w"].map(|source| sandbox.workfs(&["sql", "-C", source, files]).ok());
    assert!(archive.contains("workspace/plans/b.md,plan\n"));
    assert_eq!(archive, imported);
    assert_eq!(
        sandbox
            .sh("cd w/contexts; workfs search -l category:plan")
            .ok(),
        "../workspace/plans/b.md\n"
    );
    sandbox
        .sh("workfs health w; workfs init w; workfs export w b.work")
        .ok();
}

#[test]
fn a_path_that_exists_is_never_taken_for_another() {
    let sandbox = project();
    sandbox.write("plans/b.md", "Another waterline.\n");
    let stderr = sandbox.workfs(&["grep", "water", "plans/b.md"]).stderr;
    assert!(stderr.contains("plans/b.md is outside"), "{stderr}");
    assert!(stderr.contains("agent-workspace/plans/b.md for the one inside"));
    for path in ["memory/a.md", "."] {
        let found = sandbox.workfs(&["grep", "-l", "High", path]).ok();
        assert_eq!(found, "agent-workspace/memory/a.md\n");
    }
}
