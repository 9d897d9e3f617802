//! The agents' own logs in the conformance data that `WORKFS_VECTORS` names.

use std::fs;

use regex::Regex;

use crate::Workspace;
use crate::common::vectors;

const PARENT: &str = "claude/subagent/0a1b2c3d-4e5f-4061-8071-2a3b4c5d6e7f.jsonl";
const SUBAGENT: &str =
    "claude/subagent/0a1b2c3d-4e5f-4061-8071-2a3b4c5d6e7f/subagents/agent-a0ad4f44468bdf20d.jsonl";

/// Each log, the line that holds its title, and the lines at which the user and the assistant
/// speak, in the order of its transcript.
const SAMPLES: [(&str, usize, &str); 16] = [
    ("claude/large.jsonl", 1, "U1 A2 A4 U5 A6 U7 A8 U9 A10"),
    ("claude/schema_drift.jsonl", 1, "U1 A4"),
    (
        "claude/small.jsonl",
        15,
        "U7 A8 A18 A19 A29 U39 A47 U87 U49 A50 A55 U60 U62 U63",
    ),
    (PARENT, 2, "U2 A3"),
    (SUBAGENT, 1, "U1 A2"),
    (
        "codex/large.jsonl",
        4,
        "U4 A5 A9 U11 A12 U13 A14 U15 A16 U17 A18 U19 A20",
    ),
    ("codex/schema_drift.jsonl", 1, "U1 A4"),
    ("codex/small.jsonl", 55, "U6 A23 A33 A116"),
    ("gemini/jsonl_v040.jsonl", 2, "U2 A5"),
    ("gemini/large.json", 13, "U13 A80 U86 A92"),
    ("gemini/schema_drift.json", 9, "U3 A4"),
    ("gemini/small.json", 12, "U12 A22"),
    ("pi/image.jsonl", 5, "U5 A6"),
    ("pi/plain.jsonl", 2, "U6 A7"),
    ("pi/skill.jsonl", 5, "U5 A6"),
    ("pi/tree.jsonl", 2, "U2 A3 U7 A15 U4 A5"),
];

#[test]
fn each_sample_has_its_title_its_transcript_and_its_hits() {
    let Some(vectors) = vectors() else {
        return;
    };
    let message = Regex::new(r"\n## (User|Assistant) \(line (\d+).*\n\n(.*)").unwrap();
    for (name, title_line, talk) in SAMPLES {
        let log = fs::read_to_string(vectors.join("sessions").join(name)).unwrap();
        let (agent, extension) = (
            name.split('/').next().unwrap(),
            name.rsplit('.').next().unwrap(),
        );
        let workspace = Workspace::new(&[(&format!("log.{extension}"), &log)]);
        // A whole string of that line, or a whole line of such a string.
        let stands_at = |line: usize, text: &str| {
            let json = serde_json::to_string(text).unwrap();
            let pattern = format!(
                r#"("|\\n){}("|\\n)"#,
                regex::escape(&json[1..json.len() - 1])
            );
            Regex::new(&pattern)
                .unwrap()
                .is_match(log.lines().nth(line - 1).unwrap())
        };

        let brief = workspace.workfs(&["view", "conversations/log/brief"]).ok();
        let title = &brief.lines().next().unwrap()[2..];
        assert!(stands_at(title_line, title), "{name}: {title}");
        let messages = message.captures_iter(&brief).map(|found| found.extract().1);
        let messages: Vec<[&str; 3]> = messages.collect();
        let places = messages
            .iter()
            .map(|[role, line, _]| format!("{role:.1}{line}"));
        assert_eq!(Vec::from_iter(places).join(" "), talk, "{name}");

        for [role, line, text] in &messages[..2] {
            let (role, line) = (role.to_lowercase(), line.parse().unwrap());
            assert!(stands_at(line, text), "{name}:{line}: {text}");
            let query = format!("agent:{agent} role:{role} \"{}\"", text.replace('"', ""));
            let hits = workspace.json(&["search", &query])[0]["matches"].take();
            let hits = hits
                .as_array()
                .unwrap()
                .iter()
                .map(|hit| (&hit["line"], &hit["text"]));
            assert_eq!(
                Vec::from_iter(hits),
                [(&line.into(), &(*text).into())],
                "{name}"
            );
        }
        let keys = "role OR timestamp OR sessionId OR payload OR harness OR SKILL.md";
        workspace.workfs(&["search", keys]).fails(1);
    }
}
