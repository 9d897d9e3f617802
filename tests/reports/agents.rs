//! One conversation as each agent records it.

use serde_json::{Value, json};

use crate::Workspace;

pub const CLAUDE: &str = include_str!("fixtures/claude.jsonl");
pub const CODEX: &str = include_str!("fixtures/codex.jsonl");
pub const GEMINI: &str = include_str!("fixtures/gemini.jsonl");
pub const PI: &str = include_str!("fixtures/pi.jsonl");

const LOGS: [(&str, &str); 4] = [
    ("claude.jsonl", CLAUDE),
    ("codex.jsonl", CODEX),
    ("gemini.jsonl", GEMINI),
    ("pi.jsonl", PI),
];

/// The hits of a search as `path:line:text`, in the order of their paths.
fn hits(workspace: &Workspace, query: &str) -> Vec<String> {
    let ran = workspace.workfs(&["search", "--json", query]);
    assert!(ran.code < 2, "{}", ran.stderr);
    let mut hits = Vec::new();
    for file in crate::json_lines(&ran.stdout) {
        for hit in file["matches"].as_array().into_iter().flatten() {
            let (path, text) = (
                file["path"].as_str().unwrap(),
                hit["text"].as_str().unwrap(),
            );
            hits.push(format!("{path}:{}:{text}", hit["line"]));
        }
    }
    hits.sort();
    hits
}

fn view(workspace: &Workspace, name: &str) -> String {
    workspace
        .workfs(&["view", &format!("conversations/{name}")])
        .ok()
}

#[test]
fn search_sees_each_message_once_and_nothing_else() {
    let workspace = Workspace::new(&LOGS);
    let expected = LOGS.map(|(name, _)| format!("{name}:4:We decided on backoff."));
    assert_eq!(hits(&workspace, "decide backoff"), expected);
    assert_eq!(
        hits(
            &workspace,
            "boilerplate OR duplicate OR timestamp OR assistant"
        ),
        [""; 0]
    );
    assert_eq!(
        workspace.csv("SELECT DISTINCT title FROM files"),
        "Why do gauges time out?\n"
    );
    let found = &workspace.json(&["search", "backoff path:pi.jsonl"])[0]["matches"][0];
    let column = PI.lines().nth(3).unwrap().find("backoff").unwrap() + 1;
    assert_eq!(
        json!([found["role"], found["time"], found["column"]]),
        json!(["assistant", "2026-03-01T09:00:02Z", column])
    );
    assert_eq!(
        workspace
            .workfs(&["grep", "-l", "boilerplate"])
            .ok()
            .lines()
            .count(),
        4
    );
}

#[test]
fn a_sessions_latest_name_is_its_title_wherever_it_stands() {
    let screenshot = json!({"type": "image", "source": {"data": "A".repeat(100_000)}});
    let first = json!({"parentUuid": null, "isSidechain": false, "type": "user",
        "message": {"content": [screenshot, {"type": "text", "text": "What is this?"}]}});
    let workspace = Workspace::new(&[("a.jsonl", &format!("{first}\n"))]);
    assert_eq!(workspace.csv("SELECT title FROM files"), "What is this?\n");
    let names = [
        json!({"type": "custom-title", "customTitle": "Old"}),
        json!({"type": "custom-title", "customTitle": "New"}),
        json!({"type": "ai-title", "aiTitle": "The model's"}),
    ];
    workspace.put(
        "a.jsonl",
        format!("{first}\n{}\n{}\n{}\n", names[0], names[1], names[2]),
    );
    assert_eq!(workspace.csv("SELECT title FROM files"), "New\n");
}

#[test]
fn a_compressed_log_reads_as_a_plain_one_and_other_compressed_lines_are_binary() {
    let workspace = Workspace::new(&[]);
    workspace.put(
        "a.jsonl.zst",
        zstd::encode_all(CODEX.as_bytes(), 0).unwrap(),
    );
    workspace.put(
        "b.jsonl.zst",
        zstd::encode_all(&b"{\"backoff\": 1}"[..], 0).unwrap(),
    );
    assert_eq!(
        hits(&workspace, "backoff"),
        ["a.jsonl.zst:4:We decided on backoff."]
    );
    assert_eq!(
        workspace.csv("SELECT path, reason FROM skipped"),
        "b.jsonl.zst,binary\n"
    );
    assert!(view(&workspace, "x-1/brief").contains("\n- apply_patch: src/poll.rs (line 6)\n"));
}

#[test]
fn geminis_logs_are_cut_only_between_messages() {
    let message = |n: usize| json!({"id": format!("m{n}"), "type": "gemini", "content": format!("word{n}x {}", "filler ".repeat(900))});
    let messages: Vec<Value> = (0..20).map(message).collect();
    let copies: String = messages
        .iter()
        .map(|it| format!("{it}\n{{\"$set\":{{}}}}\n{it}\n"))
        .collect();
    let whole = json!({"sessionId": "old", "projectHash": "h", "messages": messages, "summary": "Named last"});
    let pretty = format!("{whole:#}");
    let workspace = Workspace::new(&[
        (
            "new.jsonl",
            &format!("{}\n{copies}", GEMINI.lines().next().unwrap()),
        ),
        ("old.json", &pretty),
    ]);
    for n in 0..20 {
        let word = format!("word{n}x");
        let old_line = 1 + pretty
            .lines()
            .position(|line| line.contains(&word))
            .unwrap();
        let found = hits(&workspace, &word);
        let places: Vec<_> = found
            .iter()
            .map(|hit| hit.split(":word").next().unwrap())
            .collect();
        assert_eq!(
            places,
            [
                format!("new.jsonl:{}", 4 + 3 * n),
                format!("old.json:{old_line}")
            ]
        );
    }
    assert!(view(&workspace, "old").starts_with("# Named last\n"));
}

#[test]
fn a_brief_has_the_talk_and_a_line_for_each_call() {
    let workspace = Workspace::new(&LOGS);
    let brief = view(&workspace, "c-1/brief");
    assert_eq!(
        brief.split_once("- Directory: /p\n").unwrap().1,
        "\n## User (line 3, 2026-03-01T09:00:01.000Z)\n\nWhy do gauges time out?\n\
         \n## Assistant (line 4, 2026-03-01T09:00:02.000Z)\n\nStorms.\nWe decided on backoff.\n\
         \n- Edit: /p/src/poll.rs (line 4)\n- Write: /p/refused.md (line 4)\n\
         \n## User (line 8, 2026-03-01T09:00:06.000Z)\n\nShip it\n\
         \n# Abandoned branches\n\
         \n## User (line 7, 2026-03-01T09:00:05.000Z)\n\nA wrong turn\n"
    );
    let gemini = view(&workspace, "g-1/brief");
    let (current, abandoned) = gemini.split_once("# Abandoned branches").unwrap();
    assert_eq!(current.matches("Storms").count(), 1);
    assert!(current.contains("Ship it") && abandoned.contains("A wrong turn"));
}

#[test]
fn a_line_leads_to_its_exchange_and_an_appended_turn_is_in_the_next_answer() {
    let Some(workspace) = Workspace::mounted(&LOGS) else {
        return;
    };
    let exchange = workspace.read("conversations/c-1/5.md");
    for part in [
        "- Next exchange: 7.md",
        "Why do gauges",
        "## Tool result: Edit (line 5",
        "## Tool error: Write (line 6",
    ] {
        assert!(exchange.contains(part), "{part} in {exchange}");
    }
    assert!(!exchange.contains("Ship it"));
    workspace
        .sh("cat agent-workspace/indexes/conversations/c-1/10.md")
        .fails(1);
    let turn = json!({"type": "assistant", "message": {"content": "Shipped to the harbour"}});
    workspace
        .sh(&format!(
            "printf '%s\\n{{\"type' '{turn}' >> agent-workspace/claude.jsonl"
        ))
        .ok();
    assert_eq!(
        hits(&workspace, "harbour"),
        ["claude.jsonl:10:Shipped to the harbour"]
    );
    assert!(
        workspace
            .read("conversations/c-1/8.md")
            .contains("Shipped to the harbour")
    );
}

#[test]
fn filters_choose_sessions_by_agent_and_by_the_files_that_they_wrote() {
    let workspace = Workspace::new(&LOGS);
    assert_eq!(
        hits(&workspace, "agent:codex storms"),
        ["codex.jsonl:4:Storms."]
    );
    assert_eq!(
        hits(&workspace, "touched:src/poll.rs"),
        [
            "claude.jsonl:4:Edit /p/src/poll.rs",
            "codex.jsonl:6:apply_patch *** Begin Patch",
            "gemini.jsonl:4:replace src/poll.rs",
            "pi.jsonl:4:edit ./src/poll.rs"
        ]
    );
    assert_eq!(hits(&workspace, "touched:/p/src/poll.rs").len(), 4);
    assert_eq!(
        hits(&workspace, "touched:refused.md OR touched:c/poll.rs"),
        [""; 0]
    );
    assert!(
        workspace
            .workfs(&["search", "agent:cursor"])
            .fails(2)
            .contains("claude, codex, gemini, pi")
    );
}

#[test]
fn role_says_in_whose_messages_the_words_stand() {
    let workspace = Workspace::new(&[("pi.jsonl", PI), ("note.md", "gauges backoff patched")]);
    let (user, assistant, tool) = (
        "pi.jsonl:3:Why do gauges time out?",
        "pi.jsonl:4:We decided on backoff.",
        "pi.jsonl:5:patched",
    );
    let note = "note.md:1:gauges backoff patched";
    for (query, expected) in [
        ("role:user gauges", &[user][..]),
        ("role:user backoff", &[]),
        ("role:assistant gauges", &[]),
        ("role:tool patched", &[tool]),
        ("-role:tool patched", &[note]),
        (
            "gauges backoff (role:user OR role:assistant)",
            &[user, assistant],
        ),
        ("(role:user gauges) (role:tool patched)", &[user, tool]),
        ("match:any role:assistant gauges backoff", &[assistant]),
        ("role:user OR role:assistant \"out storms\"", &[]),
    ] {
        assert_eq!(hits(&workspace, query), expected, "{query}");
    }
    let answer = workspace.json(&["ask", "role:assistant why do gauges use backoff"]);
    let texts: Vec<_> = answer.iter().map(|row| &row["text"]).collect();
    assert_eq!(texts, ["Storms.\nWe decided on backoff."]);
}

#[test]
fn what_was_said_once_ranks_above_what_a_tool_printed_often() {
    let printed = PI.replace("patched", &"sharding ".repeat(50));
    let said = PI.replace(
        "Storms.",
        &format!("{}\\nWe chose sharding.", "filler ".repeat(3000)),
    );
    let workspace = Workspace::new(&[
        ("a.jsonl", &printed),
        ("b.jsonl", &said.replace("patched", "sharding sharding")),
    ]);
    for query in ["sharding", "match:any sharding"] {
        let best = &workspace.json(&["search", query])[0];
        assert_eq!(
            (&best["path"], &best["matches"][0]["role"]),
            (&json!("b.jsonl"), &json!("assistant"))
        );
    }
    assert_eq!(
        workspace.json(&["ask", "why sharding"])[0]["path"],
        "b.jsonl"
    );
}

#[test]
fn turns_that_codex_rolled_back_come_last() {
    let prompt = |text| json!({"type": "response_item", "payload": {"type": "message", "role": "user", "content": text}});
    let undo =
        json!({"type": "event_msg", "payload": {"type": "thread_rolled_back", "num_turns": 2}});
    let [first, second, last] = ["Wrong", "Worse", "Right"].map(prompt);
    let log = format!("{CODEX}{first}\n{second}\n{undo}\n{last}\n");
    let brief = view(&Workspace::new(&[("a.jsonl", &log)]), "x-1/brief");
    let (current, abandoned) = brief.split_once("# Abandoned branches").unwrap();
    let prompts = |text: &str| ["gauges", "Wrong", "Worse", "Right"].map(|it| text.contains(it));
    assert_eq!(prompts(current), [true, false, false, true]);
    assert_eq!(prompts(abandoned), [false, true, true, false]);
}

#[test]
fn a_logs_name_leads_to_that_log_though_a_resumed_session_has_its_id() {
    let workspace = Workspace::new(&[("b-2.jsonl", CLAUDE), ("c-1.jsonl", CLAUDE)]);
    for name in ["b-2", "c-1"] {
        assert!(view(&workspace, &format!("{name}/3")).contains(&format!("/{name}.jsonl\n")));
    }
}
