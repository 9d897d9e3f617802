//! `workfs ask` without the model.

use serde_json::Value;

use crate::common::Sandbox;

const DECISIONS: &str = "---
date: 2026-03-14
tags: [ops]
owner: zanzibar
---
# Decisions

## ADR-0001: SQLite

One file is easy to back up.

## ADR-0002: Retry with backoff

Gauges time out in storms. The poller retries three times, doubling its wait.
";

pub fn rows(sandbox: &Sandbox, arguments: &[&str]) -> Vec<Value> {
    let ran = sandbox.workfs(&[&["ask", "--json", "-C", "notes"], arguments].concat());
    assert!(ran.code < 2, "{ran:?}");
    let rows = ran
        .stdout
        .lines()
        .map(|line| serde_json::from_str(line).unwrap());
    rows.collect()
}

fn texts(sandbox: &Sandbox, question: &str) -> Vec<String> {
    let rows = rows(sandbox, &[question]).into_iter();
    rows.map(|row| row["text"].as_str().unwrap().into())
        .collect()
}

fn decisions() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("notes/decisions.md", DECISIONS);
    sandbox
}

/// Paragraphs of about 400 bytes, each with its own word: `word0`, `word1`...
fn paragraphs(count: usize) -> String {
    let paragraph = |number| format!("Tide word{number}x{}.\n\n", " and so on".repeat(39));
    (0..count).map(paragraph).collect()
}

#[test]
fn the_answer_is_the_passage_with_its_heading_and_date() {
    let sandbox = decisions();
    let question = "why does the poller retry on Kubernetes?";
    assert_eq!(
        sandbox.workfs(&["ask", question, "-C", "notes"]).ok(),
        "## notes/decisions.md:14\n\
         Decisions › ADR-0002: Retry with backoff · 2026-03-14\n\n\
         Gauges time out in storms. The poller retries three times, doubling its wait.\n\n\
         ---\nNot found anywhere: Kubernetes.\n"
    );
    let row = &rows(&sandbox, &["sqlite helm"])[0];
    assert_eq!(row["not_found"], serde_json::json!(["helm"]));
    assert_eq!(row["text"], "One file is easy to back up.");
    assert_eq!(row["heading"], "ADR-0001: SQLite");
    assert_eq!((&row["line"], &row["end_line"]), (&10.into(), &10.into()));

    let nothing = sandbox.workfs(&["ask", "kubernetes", "-C", "notes"]);
    assert_eq!(
        (nothing.code, &*nothing.stdout),
        (1, "Not found anywhere: kubernetes.\n")
    );
}

#[test]
fn front_matter_finds_a_file_and_is_no_passage() {
    let sandbox = decisions();
    sandbox.write("notes/other.md", "The poller is old.");
    assert_eq!(
        texts(&sandbox, "zanzibar"),
        ["One file is easy to back up."]
    );
    assert_eq!(texts(&sandbox, "tag:ops"), ["One file is easy to back up."]);
    assert_eq!(texts(&sandbox, "poller -tag:ops"), ["The poller is old."]);
}

#[test]
fn files_as_people_save_them_give_the_same_passage() {
    let expected = rows(&decisions(), &["poller"]).remove(0);
    let crlf = DECISIONS.replace('\n', "\r\n");
    let utf16 = format!("\u{feff}{crlf}")
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    for bytes in [
        format!("\u{feff}{DECISIONS}").into_bytes(),
        crlf.into_bytes(),
        utf16,
    ] {
        let sandbox = Sandbox::new();
        sandbox.write("notes/decisions.md", bytes);
        let row = rows(&sandbox, &["poller"]).remove(0);
        for field in ["text", "line", "heading", "date"] {
            assert_eq!(row[field], expected[field]);
        }
    }
}

#[test]
fn a_question_past_the_limit_on_words_says_so() {
    let ask = |count: usize| {
        let words: Vec<_> = (0..count).map(|number| format!("w{number}")).collect();
        let question = format!("poller {}", words.join(" "));
        decisions()
            .workfs(&["ask", &question, "-C", "notes"])
            .stderr
    };
    assert!(ask(1100).contains("only the first 1024 words"));
    assert_eq!(ask(1000), "");
}

#[test]
fn no_question_is_refused() {
    let sandbox = decisions();
    let long = "poller ".repeat(5000);
    for question in [
        "\"poller",
        "(poller OR",
        "-poller",
        "--poller",
        "NOT poller",
        "poller kind:odd",
        "poller budget:lots",
        "poller budget:99999999999999999999999",
        "poller limit:x",
        &long,
    ] {
        assert_eq!(texts(&sandbox, question).len(), 1, "{question:.40}");
    }
    for question in ["", "?", "budget:50"] {
        let ran = sandbox.workfs(&["ask", question, "-C", "notes"]);
        assert_eq!((ran.code, &*ran.stdout), (1, "Nothing found.\n"));
    }
    let tiny = sandbox.workfs(&["ask", "poller kubernetes budget:5", "-C", "notes"]);
    assert_eq!(tiny.ok(), "Over budget. Not…\n");
}

#[test]
fn the_whole_answer_fits_the_budget() {
    let sandbox = Sandbox::new();
    for number in 0..30 {
        sandbox.write(
            format!("notes/{number}.md"),
            paragraphs(3).replace("word", &format!("w{number}n")),
        );
    }
    for budget in [5, 50, 130, 300, 1000, 2500] {
        let question = format!("tide budget:{budget}");
        let answer = sandbox.workfs(&["ask", &question, "-C", "notes"]).ok();
        assert!(answer.len() <= 4 * budget, "{budget}: {answer}");
        assert_eq!(answer.starts_with("Over budget."), budget < 130, "{answer}");
        assert!(
            budget < 300
                || (answer.len() + 500 > 4 * budget && answer.contains("Next best: notes/"))
        );
        let bytes = texts(&sandbox, &question).concat().len();
        assert!((4 * budget).saturating_sub(410) <= bytes && bytes <= 4 * budget);
    }
}

#[test]
fn passages_that_touch_are_joined_and_a_copy_is_shown_once() {
    let sandbox = Sandbox::new();
    let text = paragraphs(9);
    sandbox.write("notes/a.md", &text);
    sandbox.write("notes/b.md", &text);
    let found = rows(&sandbox, &["word2x word3x word7x"]);
    let places = found
        .iter()
        .map(|row| format!("{} {} {}", row["path"], row["line"], row["end_line"]));
    assert_eq!(
        places.collect::<Vec<_>>(),
        ["\"a.md\" 5 7", "\"a.md\" 15 15"]
    );
    let lines: Vec<_> = text.lines().collect();
    assert_eq!(found[0]["text"], lines[4..7].join("\n"));
}

#[test]
fn a_word_is_found_deep_in_a_large_file_or_a_long_line() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "notes/large.md",
        format!("# Top\n## Deep\n{}", paragraphs(2000)),
    );
    sandbox.write(
        "notes/line.txt",
        paragraphs(200).replace('\n', " ").replace("word", "term"),
    );
    sandbox.write("notes/code.rs", paragraphs(200).replace("word", "name"));
    for word in ["word1900x", "term150x", "name150x"] {
        let found = texts(&sandbox, word);
        assert!(
            found.len() == 1 && found[0].contains(word) && found[0].len() < 1000,
            "{found:?}"
        );
    }
    assert_eq!(rows(&sandbox, &["word1900x"])[0]["heading"], "Deep");
}

#[test]
fn the_date_is_the_names_or_else_the_last_changes() {
    let sandbox = Sandbox::new();
    sandbox.write("notes/standup-2025-02-03.md", "alpha");
    sandbox.write("notes/plain.md", "beta");
    sandbox.sh("touch -d '2024-05-06 12:00' notes/*").ok();
    assert_eq!(rows(&sandbox, &["alpha"])[0]["date"], "2025-02-03");
    assert_eq!(rows(&sandbox, &["beta"])[0]["date"], "2024-05-06");
}

#[test]
fn a_passage_cannot_command_the_terminal() {
    let sandbox = Sandbox::new();
    sandbox.write("notes/a.md", "# T\x1b[2J\nalpha \x1b]0;x\x07\n");
    let answer = sandbox.workfs(&["ask", "alpha", "-C", "notes"]).ok();
    assert!(
        answer.contains("alpha \\x1b") && !answer.contains('\x1b'),
        "{answer}"
    );
}
