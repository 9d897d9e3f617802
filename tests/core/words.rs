//! Text and questions as people write them.

use workfs::render::{Format, Style};
use workfs::{Cancel, Request};

use crate::fixture::{Fixture, search};

#[test]
fn punctuation_in_a_phrase_may_stand_on_any_line_between_its_words() {
    for (query, hit, miss) in [
        (
            "\"(ready) { return\"",
            "if (ready) {\n  return;",
            "{ if (ready)\n  return {",
        ),
        (
            "\"return total; }\"",
            "return total;\n\n}\n",
            "} return total;\nnext }",
        ),
        (
            "\"take: - restart\"",
            "To take:\n- restart",
            "To take:\nrestart - now",
        ),
        ("\"a && b\"", "a\r\n&&\r\nb", "a\r\n||\r\nb"),
        ("\"{ name\"", "{\n  name", "[\n  name"),
    ] {
        let fixture = Fixture::new(&[("hit", hit), ("miss", miss)]);
        assert_eq!(fixture.found(query), "hit", "{query}");
    }
}

#[test]
fn punctuation_around_a_word_is_not_looked_for() {
    let fixture = Fixture::new(&[
        ("hit", "Take the mutex before you lock the table."),
        ("miss", "Nothing of the kind."),
    ]);
    for query in [
        "mutex's",
        "mutex’s?",
        "**mutex**",
        "*mutex*",
        "_mutex_",
        "~~mutex~~",
        "**`mutex`**,",
        "**mutex lock**",
        "mutex—lock",
        "mutex…",
        "«mutex»",
        "「mutex」、lock。",
        "\u{200f}mutex؟",
    ] {
        assert_eq!(fixture.found(query), "hit", "{query}");
        assert_eq!(
            fixture.found(&format!("match:any {query}")),
            "hit",
            "{query}"
        );
    }
    assert_eq!(fixture.found("__mutex__"), "");
}

#[test]
fn stray_syntax_in_a_question_is_text() {
    let fixture = Fixture::new(&[
        ("hit", "open returns -EINVAL. Enable swap."),
        ("miss", "Nothing of the kind."),
    ]);
    for question in [
        "what does -EINVAL mean",
        "is swap (or zram enabled",
        "swap (?) on",
        "swap) on",
        "what is the \"best swap",
        "title:\"swap",
        "swap OR",
        "NOT swap",
        "swap/zram",
        "[swap]",
        "zram,swap",
        "swap.start()",
    ] {
        assert_eq!(
            fixture.found(&format!("match:any {question}")),
            "hit",
            "{question}"
        );
    }
}

#[test]
fn a_question_keeps_its_phrases_filters_and_names() {
    let fixture = Fixture::new(&[
        ("a.md", "swap space, ADR-0041, 0.82.1"),
        ("b.txt", "space to swap, ADR-0042, 82"),
    ]);
    assert_eq!(fixture.found("match:any \"swap space\" zram"), "a.md");
    assert_eq!(fixture.found("match:any swap -\"0041\""), "b.txt");
    assert_eq!(fixture.found("match:any (swap -ext:md"), "b.txt");
    assert_eq!(fixture.found("match:any 0.82.1"), "a.md");
    assert_eq!(fixture.ranked("match:any adr-0042?"), ["b.txt", "a.md"]);
}

#[test]
fn arabic_and_hebrew_match_with_or_without_marks() {
    let fixture = Fixture::new(&[("ar", "كِتَاب أحمد"), ("he", "שלום")]);
    assert_eq!(fixture.found("كتاب احمد"), "ar");
    assert_eq!(fixture.found("שָׁלוֹם"), "he");
}

#[test]
fn a_question_in_unspaced_text_needs_no_spaces() {
    let fixture = Fixture::new(&[("a", "数据库每天晚上备份。"), ("b", "用 SQLite 保存")]);
    assert_eq!(fixture.found("match:any 数据库、日志什么时候备份？"), "a");
    assert_eq!(fixture.found("match:any 为什么选sqlite呢"), "b");
    assert_eq!(fixture.found("数据库，备份"), "a");
}

#[test]
fn some_of_the_words_give_a_hint() {
    let fixture = Fixture::new(&[("a", "retry with backoff")]);
    let style = Style {
        format: Format::Text,
        roots: vec!["/".into()],
        cwd: None,
    };
    let hits = |query| {
        let (question, style, mut text) = (search(query), style.clone(), Vec::new());
        let engines = [fixture.engine.clone()];
        Request { question, style }
            .run(&engines, &mut text, &Cancel::default())
            .unwrap();
        String::from_utf8(text).unwrap()
    };
    let hint = "# no file has all of the words; match:any or --any finds 1 with some of them\n";
    assert_eq!(hits("retry jitter"), hint);
    assert_eq!(hits("retry/jitter"), hint);
    assert_eq!(hits("jitter"), "");
    assert_eq!(hits("retry -backoff"), "");
}

#[test]
fn json_and_markdown_are_known_under_their_other_names() {
    let json = r#"{"text": "first\nwombat caf\u00e9"}"#;
    let note = "---\ntags: [ops]\n---\n- [ ] ship\n";
    let fixture = Fixture::new(&[
        ("a.ipynb", json),
        ("b.jsonl.1", json),
        ("c", &format!("[\n  {json}\n]")),
        ("d.py", &format!("print({json})")),
        ("a.MDX", note),
        ("b.qmd", note),
        ("c.txt", note),
    ]);
    assert_eq!(fixture.found("wombat café"), "a.ipynb b.jsonl.1 c");
    assert_eq!(fixture.found("tag:ops task:open"), "a.MDX b.qmd");
}

#[test]
fn a_nul_does_not_hide_a_note_or_a_log() {
    let fixture = Fixture::new(&[
        ("a.md", "# Title\nquoll\0 wombat\n"),
        ("b.jsonl", "{\"a\":1}\n\0\0\0\0{\"b\":\"wombat\"}\n"),
        ("c.md", "\0\x05 wombat\n"),
        ("d.bin", "header\n\0 wombat\n"),
    ]);
    assert_eq!(fixture.found("wombat"), "a.md b.jsonl");
}
