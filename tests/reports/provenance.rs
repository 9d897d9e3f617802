use std::fs;
use std::path::PathBuf;

use serde_json::{Value, json};
use workfs::Digest;

use crate::common::fuse_available;
use crate::{SOURCE, Workspace};

/// A workspace whose journal has begun.
fn journalled() -> Workspace {
    let workspace = Workspace::new(&[("notes/a.md", "one\n")]);
    assert!(
        workspace
            .workfs(&["log"])
            .stderr
            .contains("no changes since the journal began")
    );
    workspace
}

/// The same, with a full mount at `mnt`.
fn fully_mounted() -> Option<Workspace> {
    let workspace = journalled();
    fuse_available().then(|| {
        workspace
            .sh("mkdir mnt; workfs mount agent-workspace mnt")
            .ok()
    })?;
    Some(workspace)
}

/// Oldest first.
fn history(workspace: &Workspace, args: &[&str]) -> Vec<String> {
    let describe = |change: &Value| {
        let words =
            ["kind", "old_path", "path", "program", "actor"].map(|key| change[key].as_str());
        words.into_iter().flatten().collect::<Vec<_>>().join(" ")
    };
    workspace
        .json(&[&["log"], args].concat())
        .iter()
        .rev()
        .map(describe)
        .collect()
}

/// Runs each script in `dir`, and reads the log after it.
fn steps(workspace: &Workspace, dir: &str, scripts: &[&str]) {
    for script in scripts {
        workspace
            .sh(&format!("cd {dir}; {script}; workfs log"))
            .ok();
    }
}

fn journal_file(workspace: &Workspace) -> PathBuf {
    workspace.path(
        workspace
            .sh("ls .state/workfs/journals/*.sqlite")
            .ok()
            .trim_end(),
    )
}

#[test]
fn changes_between_commands_are_recorded_as_from_outside() {
    let workspace = journalled();
    let scripts = [
        "echo two > notes/a.md",
        "touch notes/a.md",
        "mkdir scratch; echo x > scratch/x",
        "mv notes docs",
        "echo > new",
        "rm docs/a.md",
    ];
    steps(&workspace, SOURCE, &scripts);
    let life = [
        "change notes/a.md",
        "rename notes/a.md docs/a.md",
        "delete docs/a.md",
    ];
    assert_eq!(
        history(&workspace, &[]),
        [life[0], life[1], "create new", life[2]]
    );
    for path in [
        "docs/a.md",
        "agent-workspace/docs/a.md",
        "./docs/../docs/a.md",
    ] {
        assert_eq!(history(&workspace, &[path]), life, "{path}");
    }
    assert_eq!(history(&workspace, &["notes/"]), life[..2]);
    assert_eq!(history(&workspace, &["-n1"]), life[2..]);
    assert!(
        workspace
            .workfs(&["log", "/etc"])
            .fails(2)
            .contains("is outside")
    );

    let (before, after) = (Digest::of(b"one\n"), Digest::of(b"two\n"));
    let first = workspace.csv("select before_sha256, after_sha256, origin, pid, abs(unixepoch(time) - unixepoch()) < 600 from changes where id = 1");
    assert_eq!(first, format!("{before},{after},outside,,1\n"));
    let text = workspace.workfs(&["log", "notes"]).ok();
    assert!(
        text.ends_with(&format!(
            "Z change {before:.7}..{after:.7} agent-workspace/notes/a.md (outside)\n"
        )),
        "{text}"
    );
}

#[test]
fn the_journal_outlives_the_index() {
    let workspace = journalled();
    let scripts = [
        "echo 2 > b",
        "workfs clean; echo 3 > b",
        "workfs index --rebuild",
        "echo b > .ignore",
        "rm .ignore",
    ];
    steps(&workspace, SOURCE, &scripts);
    assert_eq!(history(&workspace, &["b"]), ["create b", "change b"]);
}

#[test]
fn a_full_mount_names_the_writer() {
    let Some(workspace) = fully_mounted() else {
        return;
    };
    let scripts = [
        "echo two | WORKFS_ACTOR=planner tee b.md",
        "WORKFS_ACTOR=editor sed -i 's/two/2/ # secret-argument' b.md",
        "mv b.md notes",
        "mv notes docs",
        "echo outside >> ../agent-workspace/docs/b.md",
        "rm docs/b.md",
    ];
    steps(&workspace, "mnt", &scripts);
    let expected = [
        "create b.md tee planner",
        "change b.md sed editor",
        "rename b.md notes/b.md mv",
        "rename notes/b.md docs/b.md mv",
        "change docs/b.md",
        "delete docs/b.md rm",
    ];
    assert_eq!(history(&workspace, &["docs/b.md"]), expected);
    assert_eq!(history(&workspace, &[]).len(), expected.len() + 1);

    let pid = workspace.sh("echo $$; echo > mnt/c.md").ok();
    let newest = &workspace.json(&["log"])[0];
    let uid = rustix::process::getuid().as_raw();
    assert_eq!(
        json!([newest["pid"], newest["uid"], newest["origin"]]),
        json!([pid.trim().parse::<u32>().unwrap(), uid, "mount"])
    );
    let view = workspace.sh("head -1 mnt/indexes/views/changes.txt").ok();
    assert!(
        view.contains("/mnt/c.md:1:1:")
            && view.ends_with(&format!(" create (bash, pid {}, uid {uid})\n", pid.trim())),
        "{view}"
    );
    workspace
        .sh("workfs unmount mnt; ! grep -rq secret-argument .state")
        .ok();
}

#[test]
fn a_save_by_rename_is_one_change_though_a_search_saw_the_draft() {
    let Some(workspace) = fully_mounted() else {
        return;
    };
    steps(
        &workspace,
        "mnt",
        &["echo draft > notes/a.tmp; cat indexes/hits/draft.txt; mv notes/a.tmp notes/a.md"],
    );
    assert_eq!(history(&workspace, &[]), ["change notes/a.md bash"]);
}

#[test]
fn a_damaged_journal_is_kept_and_stops_only_what_needs_it() {
    let workspace = journalled();
    let journal = journal_file(&workspace);
    fs::write(&journal, [7; 4096]).unwrap();
    assert!(workspace.workfs(&["log"]).fails(2).contains("move it away"));
    assert!(
        workspace
            .workfs(&["sql", "select * from changes"])
            .fails(2)
            .contains("move it away")
    );
    assert_eq!(workspace.csv("select path from files"), "notes/a.md\n");
    assert_eq!(fs::read(&journal).unwrap(), [7; 4096]);
}

#[test]
fn a_journal_of_version_1_migrates_whole_and_grows() {
    let workspace = Workspace::new(&[("notes/a.md", "one\n")]);
    // Version 1 named a journal after its directory's path.
    let key = Digest::of(workspace.path(SOURCE).to_str().unwrap().as_bytes());
    let journal = format!(".state/workfs/journals/{key:.32}.sqlite");
    workspace.write(&journal, "");
    rusqlite::Connection::open(workspace.path(journal))
        .unwrap()
        .execute_batch(include_str!("fixtures/journal-v1.sql"))
        .unwrap();

    let expected = [
        "create a.md tee planner",
        "rename a.md notes/a.md",
        "change notes/a.md",
    ];
    assert_eq!(history(&workspace, &[]), expected);
    assert_eq!(
        workspace.csv("select id, time, origin, pid, uid, substr(after_sha256, 1, 7) from changes where id < 3"),
        "1,2026-03-01T09:00:01.000Z,mount,4242,1000,01d09d1\n2,2026-03-01T09:00:02.000Z,outside,,,01d09d1\n"
    );
    workspace.workfs(&["mark", "upgraded"]).ok();
    let patches = workspace.workfs(&["log", "-p"]).ok();
    assert_eq!(patches.matches("no contents were being kept").count(), 2);

    let moved = "mv agent-workspace moved; mkdir agent-workspace; echo two > moved/notes/a.md";
    let script =
        format!("{moved}; workfs restore -C moved --at upgraded; workfs log -C moved | wc -l");
    assert_eq!(workspace.sh(&script).ok(), "restored moved/notes/a.md\n5\n");
    assert!(history(&workspace, &[]).is_empty());
}
