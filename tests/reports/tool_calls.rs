//! From a file, or a change to it, to the turn that wrote it.

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use workfs::Digest;

use crate::Workspace;
use crate::agents::{CLAUDE, CODEX, GEMINI, PI};
use crate::common::fuse_available;

/// Puts each agent's log where that agent keeps it. All of them edited `src/poll.rs`.
fn write_logs(workspace: &Workspace) {
    let project = workspace.root().to_str().unwrap();
    let digest = Digest::of(project.as_bytes()).to_string();
    for (path, log) in [
        (".claude/projects/p/c.jsonl", CLAUDE),
        (".codex/sessions/x.jsonl", CODEX),
        (".gemini/tmp/p/chats/g.jsonl", GEMINI),
        (".fleet/sessions/p.jsonl", PI),
    ] {
        let log = log.replace("src/poll.rs", "agent-workspace/src/poll.rs");
        let log = log.replace("\"/p", &format!("\"{project}"));
        workspace.write(path, log.replace("HASH", &digest));
    }
}

/// Logs a call of Claude Code's that wrote `a.md` between two moments.
fn log_write(workspace: &Workspace, called: Timestamp, returned: Timestamp) {
    let record = |kind, time: Timestamp, block: Value| {
        json!({"type": kind, "uuid": kind, "sessionId": "s", "cwd": workspace.root(),
            "timestamp": time.to_string(), "message": {"content": [block]}})
    };
    let input = json!({"file_path": workspace.path("agent-workspace/a.md")});
    let call = json!({"type": "tool_use", "id": "t", "name": "Write", "input": input});
    let result = json!({"type": "tool_result", "tool_use_id": "t"});
    let (call, result) = (
        record("assistant", called, call),
        record("user", returned, result),
    );
    workspace.write(".claude/projects/p/s.jsonl", format!("{call}\n{result}\n"));
}

#[test]
fn about_lists_the_calls_that_wrote_this_file_and_not_its_namesakes() {
    let workspace = Workspace::new(&[("src/poll.rs", ""), ("poll.rs", "")]);
    write_logs(&workspace);
    let calls = |arguments: &str| {
        let filter =
            r#".tool_calls | map("\(.agent) \(.tool) \(.conversation):\(.line)") | sort[]"#;
        workspace
            .sh(&format!(
                "workfs about --json {arguments} | jq -r '{filter}'"
            ))
            .ok()
    };
    assert_eq!(
        calls("src/poll.rs --sessions"),
        "claude Edit c-1:4\ncodex apply_patch x-1:6\ngemini replace g-1:4\npi edit p-1:4\n"
    );
    assert_eq!(calls("poll.rs --sessions") + &calls("src/poll.rs"), "");
    let page = workspace
        .workfs(&["about", "src/poll.rs", "--sessions"])
        .ok();
    let line =
        "- 2026-03-01T09:00:02Z pi edit in conversations/p-1/4.md, .fleet/sessions/p.jsonl:4\n";
    assert!(page.contains(line), "{page}");
}

#[test]
fn log_names_the_call_behind_one_change_however_it_is_asked() {
    let workspace = Workspace::new(&[]);
    workspace.workfs(&["mark", "start"]).ok();
    workspace.put("a.md", "the agent's");
    let time = workspace.json(&["log"])[0]["time"]
        .as_str()
        .unwrap()
        .parse()
        .unwrap();
    workspace.put("a.md", "the user's, just after");
    let lines = |arguments: &[&str]| -> Value {
        let rows = workspace.json(&[&["log"], arguments].concat());
        rows.iter()
            .map(|row| row["inferred"]["line"].clone())
            .collect()
    };
    log_write(&workspace, time, time);
    assert_eq!(lines(&["--sessions"]), json!([null, 1]));
    assert_eq!(lines(&["--sessions", "-n", "1"]), json!([null]));
    assert_eq!(lines(&[]), json!([null, null]));
    let end = " inferred: claude Write in conversations/s/1.md, .claude/projects/p/s.jsonl:1\n";
    assert!(workspace.workfs(&["log", "--sessions"]).ok().ends_with(end));

    let earlier = time - SignedDuration::from_secs(4);
    log_write(&workspace, earlier, earlier);
    assert_eq!(lines(&["--sessions"]), json!([null, null]));
}

#[test]
fn a_mount_in_place_knows_its_writers() {
    if !fuse_available() {
        return;
    }
    let workspace = Workspace::new(&[]);
    workspace
        .workfs(&["mount", "agent-workspace", "--sessions"])
        .ok();
    let called = Timestamp::now();
    workspace.put("a.md", "the agent's");
    log_write(&workspace, called, Timestamp::now());
    for path in ["views/changes.txt", "about/a.md"] {
        let text = workspace.read(path);
        assert!(
            text.contains("(outside) inferred: claude Write in conversations/s/1.md"),
            "{text}"
        );
    }
    assert!(
        workspace
            .read("conversations/s/1.md")
            .contains("Tool call: Write")
    );
}
