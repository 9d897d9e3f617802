//! Edits that piwork would refuse, drop or fail to start on, and the owners that its agent needs.

use std::fs;

use serde_json::json;
use workfs::tree::Tree;

use crate::common::Sandbox;
use crate::fixture::*;

const SKILL: &str = r"---\ndescription: New\n---\n";
const HEADER: &str = "{\"type\":\"session\",\"version\":3,\"id\":\"one\"}\n";

/// A Work with a conversation, and databases with the columns that piwork's checks look at.
fn started() -> Work {
    let scratch = Sandbox::new();
    let script = r#"sqlite3 work.sqlite "
        CREATE TABLE sessions (session_id TEXT PRIMARY KEY, sdk_history_path TEXT);
        CREATE TABLE runs (run_id TEXT PRIMARY KEY, session_id TEXT REFERENCES sessions,
            final_text TEXT, earliest_available_sequence INT, latest_sequence INT);
        CREATE TABLE run_events (run_id TEXT REFERENCES runs, sequence INT, payload_json TEXT);
        CREATE TABLE run_output_chunks (run_id TEXT REFERENCES runs, payload_json TEXT);
        INSERT INTO sessions VALUES ('one', '/var/data/sessions/one.jsonl');
        INSERT INTO runs VALUES ('r', 'one', 'It is hunter2.', 1, 2);
        INSERT INTO run_events VALUES ('r', 1, 'It is hunt'), ('r', 2, 'er2.');
        INSERT INTO run_output_chunks VALUES ('r', 'It is hunter2.')"
        sqlite3 memory.sqlite 'CREATE TABLE memory_entries (rule TEXT)'"#;
    scratch.sh(script).ok();
    let database = |name| file(name, fs::read(scratch.path(name)).unwrap());
    let conversation = format!("{HEADER}{{\"type\":\"message\",\"text\":\"It is hunter2.\"}}\n");
    Work {
        workspace: vec![file("notes.md", "text"), file("roots", "").with("uid", 0)],
        private: vec![
            database("work.sqlite"),
            database("memory.sqlite"),
            dir("sessions"),
            file("sessions/one.jsonl", conversation),
            file("sessions/unlisted.jsonl", HEADER),
        ],
        ..Work::new()
    }
}

/// Runs `edit` in a Work with a draft. `set FILTER` changes the draft's configuration.
fn edited(sandbox: &Sandbox, edit: &str) {
    let script = format!(
        "rm -rf w b.work; workfs import a.work w; workfs draft w; cd w; s=contexts/desired/skills
        set() {{ f=contexts/desired/configuration.json; jq \"$1\" $f > new; mv new $f; }}; {edit}"
    );
    sandbox.sh(&script).ok();
}

#[test]
fn an_edit_that_piwork_would_not_take_is_named_with_the_way_out() {
    let sandbox = Sandbox::with_archive(started().bytes());
    let new_skill = format!("mkdir $s/new; printf -- '{SKILL}' > $s/new/SKILL.md");
    let sql = |sql| format!("sqlite3 agent-private/work.sqlite '{sql}'");
    for (edit, says) in [
        (&*new_skill, "skills/new is not under \"skills\""),
        ("touch $s/README.md", "skills/README.md is not under"),
        ("set .skills=[]", "skills/review is not under"),
        ("rm -r $s/review", "skills/review has no SKILL.md"),
        ("set '.skills += [\"x\"]'", "skills/x has no SKILL.md"),
        ("echo >> $s/review/SKILL.md", "SKILL.md has no front matter"),
        ("truncate -s 8388609 $s/review/a", "review/a: 8388609 bytes"),
        ("truncate -s 8M $s/review/{1..4}", "bytes in a skill,"),
        ("touch $s/review/{1..2048}", "2049 files"),
        (r"mkdir $s/review/'a\b'", "has a backslash"),
        ("set .resources.cpuMillis=499", "less than the 500"),
        ("set .resources.memoryBytes=134217728", "memoryBytes is"),
        ("set .resources.maxServices=0", "maxServices is 0"),
        ("set .resources.maxRetainedVolumes=1", "less than the 2"),
        (
            "set '.mcpServers[0].secretRefs[0].bindingKey = \"k-new\"'",
            "c-000002/configuration.json binds the secret k-new",
        ),
        ("ln -sfn c-000001 contexts/desired", "points back"),
        ("rm agent-private/work.sqlite", "work.sqlite was removed"),
        (
            "rm agent-private/memory.sqlite",
            "memory.sqlite was removed",
        ),
        ("touch agent-private/work.sqlite-journal", "unfinished"),
        (
            "rm -r agent-private/sessions",
            "sessions/one.jsonl is missing",
        ),
        ("echo junk > agent-private/work.sqlite", "not a database"),
        (&sql("DELETE FROM sessions"), "refers to a deleted one"),
        (&sql("DELETE FROM run_events"), "lacks some of its events"),
    ] {
        edited(&sandbox, edit);
        for command in [&["export", "w", "b.work"][..], &["apply", "w"]] {
            assert_says(&sandbox.workfs(command).fails(2), &[says]);
        }
    }
}

#[test]
fn edits_at_the_limits_and_each_way_out_are_taken() {
    let sandbox = Sandbox::with_archive(started().bytes());
    for edit in [
        &*format!(
            "mkdir $s/new; printf -- '{SKILL}' > $s/new/SKILL.md; set '.skills += [\"new\"]'"
        ),
        "rm -r $s/review; set .skills=[]",
        "truncate -s 8M $s/review/a",
        "set '.resources += {cpuMillis: 500, maxServices: 1, maxRetainedVolumes: 2}'",
        "ln -sfn c-000001 contexts/desired; workfs draft .",
        "rm agent-private/sessions/unlisted.jsonl",
        "sed -i '2,$d' agent-private/sessions/one.jsonl",
    ] {
        edited(&sandbox, edit);
        let script = "workfs export w b.work; workfs inspect b.work; workfs apply w";
        sandbox.sh(script).ok();
    }
}

#[test]
fn what_was_wrong_at_import_does_not_stop_an_export() {
    let mut work = Work::new();
    work.skills
        .extend([dir("unlisted"), file("unlisted/a", "")]);
    work.private = vec![file("work.sqlite-journal", "")];
    let parts = work
        .parts()
        .set("/contexts/0/configuration/resources/maxServices", 0);
    let sandbox = Sandbox::with_archive(parts.bytes());
    edited(&sandbox, "touch agent-private/new $s/review/new");
    let ran = sandbox.workfs(&["export", "w", "b.work"]);
    assert_says(&ran.stderr, &["piwork refuses", "the secret k-000001"]);
    ran.ok();
}

#[test]
fn the_log_of_a_database_counts_as_part_of_it() {
    let scratch = Sandbox::new();
    let script = r#"sqlite3 db 'PRAGMA journal_mode = WAL' 'CREATE TABLE sessions (sdk_history_path);
        INSERT INTO sessions VALUES ("/var/data/one.jsonl")' '.system cp db main; cp db-wal log'"#;
    scratch.sh(&script.replace('"', r"'\''")).ok();
    let saved = |name| fs::read(scratch.path(name)).unwrap();
    let mut work = Work::new();
    work.private = vec![
        file("work.sqlite", saved("main")),
        file("work.sqlite-wal", saved("log")),
        file("one.jsonl", HEADER),
    ];
    let sandbox = Sandbox::with_archive(work.bytes());
    for (name, says) in [("one.jsonl", "is missing"), ("*-wal", "lose the rows")] {
        edited(&sandbox, &format!("rm agent-private/{name}"));
        let refusal = sandbox.workfs(&["export", "w", "b.work"]).fails(2);
        assert_says(&refusal, &[says]);
    }
}

#[test]
fn only_piwork_moves_a_work_to_another_history_schema() {
    for (active, desired) in [("5", "6"), ("5", "5")] {
        let work = Work {
            schemas: Some([active, desired]),
            ..Work::new()
        };
        let sandbox = Sandbox::with_imported(&work);
        let ran = sandbox.sh("workfs draft w; workfs export w b.work; workfs apply w");
        match active == desired {
            true => drop(ran.ok()),
            false => assert_says(&ran.fails(2), &["needs history schema 6", "in piwork"]),
        }
    }
    let work = Work {
        schemas: Some(["4", "5"]),
        ..Work::new()
    };
    let parts = work.parts().set("/activeContext", json!("c-000009"));
    let script = "workfs import a.work w; ln -sfn c-000001 w/contexts/desired; workfs draft w
        workfs export w b.work";
    let refusal = Sandbox::with_archive(parts.bytes()).sh(script).fails(2);
    assert_says(&refusal, &["needs history schema 4", "cannot go back"]);
}

#[test]
fn the_manuals_recipe_takes_a_secret_out_of_a_conversation() {
    let manual = include_str!("../../docs/archives.md");
    let (_, section) = manual
        .split_once("### Taking a secret out of a conversation")
        .unwrap();
    let recipe = section
        .split("```")
        .nth(1)
        .unwrap()
        .strip_prefix("sh")
        .unwrap();
    let sandbox = Sandbox::with_archive(started().bytes());
    let script = format!("workfs import a.work team; ({recipe}); workfs inspect clean.work");
    sandbox.sh(&script).ok();
    let exported = fs::read(sandbox.path("clean.work")).unwrap();
    assert!(!String::from_utf8_lossy(&exported).contains("is hunt"));
    let conversation = text_of(
        &sandbox.archive("clean.work"),
        "agent-private/sessions/one.jsonl",
    );
    assert_says(&conversation, &[HEADER, "It is REDACTED."]);
}

#[test]
fn what_is_added_belongs_to_the_workspaces_owner_whoever_exports() {
    let script = "workfs import a.work w; cd w/workspace; mkdir d; echo new > d/new; ln -s d link
        echo saved > saved; mv saved notes.md; cd ../..; workfs export w edited.work
        mkdir -p plain/d; echo new > plain/d/new; workfs export plain based.work --base a.work";
    for run in [Sandbox::sh, Sandbox::sh_as_user] {
        let sandbox = Sandbox::with_archive(started().bytes());
        run(&sandbox, script).ok();
        let owner = |archive, name| {
            let meta = sandbox
                .archive(archive)
                .stat(&path(format!("workspace{name}")));
            meta.map(|meta| (meta.uid, meta.gid)).unwrap()
        };
        for name in ["", "/d", "/d/new", "/link", "/notes.md"] {
            assert_eq!(owner("edited.work", name), (10001, 10002), "{name}");
        }
        assert_eq!(owner("edited.work", "/roots").0, 0);
        for name in ["", "/d", "/d/new"] {
            assert_eq!(owner("based.work", name), (10001, 10002), "{name}");
        }
    }
}
