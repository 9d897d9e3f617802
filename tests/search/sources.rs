//! One question about several sources.

use std::path::PathBuf;

use serde_json::json;

use crate::common::{Sandbox, fuse_available};

/// Writes a log as Claude Code does for a session in `project`, and gives its path.
pub fn write_session(sandbox: &Sandbox, project: &str, prompt: &str) -> PathBuf {
    let cwd = sandbox.path(project).display().to_string();
    let record = json!({
        "type": "user", "uuid": "1", "parentUuid": null, "sessionId": project, "cwd": cwd,
        "timestamp": "2026-03-14T09:00:00Z", "message": {"role": "user", "content": prompt},
    });
    let log = format!(".claude/projects/{}/{project}.jsonl", cwd.replace('/', "-"));
    sandbox.write(&log, format!("{record}\n"));
    sandbox.path(log)
}

fn two_sources() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write(
        "a/weak.md",
        "A long note that names a quokka only in passing, among much else.\n",
    );
    sandbox.write("b/strong.md", "# Quokka\n\nquokka quokka\n");
    sandbox
}

#[test]
fn sources_share_one_ranking_and_each_counts_once() {
    let sandbox = two_sources();
    sandbox
        .sh("workfs export b b.work && cp b.work copy.work")
        .ok();
    let run = |script| sandbox.sh(script).ok();
    assert_eq!(
        run("workfs search -l quokka -C a -C b -C ./a"),
        "b/strong.md\na/weak.md\n"
    );
    assert_eq!(
        run("workfs search -l quokka -C a -C b.work -C copy.work | wc -l"),
        "2\n"
    );
    assert_eq!(
        run("workfs ask quokka -C a -C b --json | jq -r .path | uniq"),
        "strong.md\nweak.md\n"
    );
    assert_eq!(
        run("workfs grep -l quokka -C a -C b"),
        "a/weak.md\nb/strong.md\n"
    );
    assert_eq!(
        run("workfs grep -l quokka -C a -C b strong.md"),
        "b/strong.md\n"
    );
    assert_eq!(
        run("workfs grep -l quokka -C a -C b b a"),
        "a/weak.md\nb/strong.md\n"
    );
}

#[test]
fn commands_that_name_sources_in_opposite_orders_do_not_wait_for_each_other() {
    let race = "for _ in {1..8}; do workfs search -l quokka -C a -C b & workfs search -l quokka -C b -C a & done; wait";
    assert_eq!(two_sources().sh(race).ok().lines().count(), 32);
}

#[test]
fn project_takes_the_root_and_not_its_workspace() {
    let sandbox = Sandbox::new();
    sandbox.write("p/src/main.rs", "// quokka\n");
    sandbox.write("p/agent-workspace/memory/a.md", "quokka\n");
    let count = |script: &str| sandbox.sh(script).ok().lines().count();
    assert_eq!(count("workfs grep quokka -C p"), 1);
    assert_eq!(count("workfs grep quokka -C p --project"), 2);
    assert_eq!(count("cd p && workfs grep quokka --project"), 2);
    assert_eq!(
        count("cd p/agent-workspace/memory && workfs grep quokka --project"),
        2
    );
    if fuse_available() {
        assert_eq!(
            count("workfs shell --project p -- cat indexes/grep/quokka.txt"),
            2
        );
        assert_eq!(
            count("workfs mount --project p && cat p/indexes/grep/quokka.txt"),
            2
        );
    }
}

#[test]
fn a_mount_covers_other_sources_only_when_asked() {
    if !fuse_available() {
        return;
    }
    let sandbox = two_sources();
    let files = |script: &str| {
        let script = format!(
            "{script}; cut -d: -f1 a/indexes/hits/quokka.txt | uniq | xargs basename -a | xargs"
        );
        sandbox.sh(&script).ok()
    };
    assert_eq!(files("workfs mount a"), "weak.md\n");
    assert_eq!(
        files("workfs unmount a; workfs mount a --with b"),
        "strong.md weak.md\n"
    );
    assert_eq!(files("mv b/strong.md b/moved.md"), "moved.md weak.md\n");
    assert_eq!(
        sandbox.sh("workfs search -l quokka -C a").ok(),
        "a/weak.md\n"
    );
    assert_eq!(
        sandbox.sh("workfs search -l quokka -C b").ok(),
        "b/moved.md\n"
    );
    assert_eq!(sandbox.sh("ls .cache/workfs | wc -l").ok(), "2\n");
    assert!(sandbox.workfs(&["status"]).ok().contains("with"));
}

#[test]
fn sessions_are_included_only_when_asked_for() {
    let sandbox = two_sources();
    write_session(&sandbox, "a", "we chose the quokka");
    write_session(&sandbox, "b", "they chose the quokka");
    let files = |command: &str| {
        sandbox
            .sh(&format!("{command} | xargs -r basename -a | sort | xargs"))
            .ok()
    };
    assert_eq!(files("workfs search -l quokka -C a"), "weak.md\n");
    assert_eq!(
        files("workfs search -l quokka -C a --sessions"),
        "a.jsonl weak.md\n"
    );
    assert_eq!(
        files("workfs grep -l quokka -C a --all-sessions"),
        "a.jsonl b.jsonl weak.md\n"
    );
    assert_eq!(
        files("workfs grep -l chose -C a -C b --sessions"),
        "a.jsonl b.jsonl\n"
    );
    assert_eq!(
        files("cd a; workfs search -l quokka --sessions"),
        "a.jsonl\n"
    );
    let listed = sandbox.sh("workfs view conversations -C a --sessions").ok();
    assert!(
        listed.contains("we chose") && !listed.contains("they chose"),
        "{listed}"
    );
}

#[test]
fn a_mount_notices_an_agents_first_session() {
    if !fuse_available() {
        return;
    }
    let sandbox = two_sources();
    sandbox.sh("workfs mount a --sessions; workfs mount b").ok();
    let log = write_session(&sandbox, "a", "we chose it");
    write_session(&sandbox, "b", "they chose it");
    let found = sandbox
        .sh("cut -d: -f1,4 {a,b}/indexes/hits/chose.txt")
        .ok();
    assert_eq!(found, format!("{}:we chose it\n", log.display()));
}

#[test]
fn a_home_is_not_the_project_of_all_that_lies_below_it() {
    let sandbox = Sandbox::new();
    write_session(&sandbox, "a", "we chose it");
    write_session(&sandbox, "a/below", "we chose it");
    sandbox.sh("mkdir a").ok();
    let count = |script| sandbox.sh(script).stdout.lines().count();
    assert_eq!(count("cd a; workfs search -l chose --sessions"), 2);
    assert_eq!(count("workfs search -l chose --all-sessions"), 2);
    sandbox
        .sh("mkdir agent-workspace; workfs search chose --sessions")
        .fails(1);
}

#[test]
fn fleet_pis_sessions_count_once_and_a_symlink_there_brings_in_no_others() {
    let sandbox = two_sources();
    let header = json!({"type": "session", "id": "s", "cwd": "/where/it/was"});
    let prompt = json!({"type": "message", "message": {"role": "user", "content": "we chose it"}});
    sandbox.write("a/.fleet/sessions/s.jsonl", format!("{header}\n{prompt}\n"));
    for options in ["--sessions", "--sessions --project"] {
        let found = sandbox.sh(&format!("cd a; workfs search -l chose {options}"));
        assert_eq!(found.ok(), ".fleet/sessions/s.jsonl\n", "{options}");
    }
    sandbox
        .sh("ln -s ../a/.fleet b/.fleet; workfs search chose -C b --sessions")
        .fails(1);
}
