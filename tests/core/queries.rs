//! Each form of the query language.

use std::fs;
use std::time::{Duration, SystemTime};

use proptest::prelude::*;
use workfs::render::Format;

use crate::fixture::{Fixture, ask, search, seeded};

#[test]
fn words_match_in_any_order_case_accent_or_inflection() {
    let fixture = Fixture::new(&[
        ("a", "Recalled MEMORIES"),
        ("b", "mémory\nrecalls"),
        ("c", "memory"),
        ("d", "memo recall"),
    ]);
    assert_eq!(fixture.found("memory recall"), "a b");
    assert_eq!(fixture.found("\"memory recall\""), "b");
    assert_eq!(fixture.found("memory -recall"), "c");
    assert_eq!(fixture.found("-memory"), "d");
    assert_eq!(fixture.found("recall (memo OR \"recalled memory\")"), "a d");
    assert_eq!(fixture.found("memorie*"), "a b c");
    assert_eq!(fixture.found("mem*"), "a b c d");
    assert_eq!(fixture.found("recal~"), "d");
    assert_eq!(
        fixture.found("what is memory, and recall? match:any"),
        "a b c d"
    );
}

#[test]
fn text_with_punctuation_matches_just_that_text() {
    let digest = "9f86d081884c7d659a2feaa0c55ad015a3bf4f1b2b0b822cd15d6c15b0f00a08";
    let cases = [
        ("ADR-0042", "see adr-0042.", "ADR-00420 and ADR 0042"),
        ("0.82.1", "pinned at v0.82.1", "0.82.10, 0 82 1"),
        ("std::fs::read", "call std::fs::read(path)", "std fs read"),
        ("@scope/pkg", "npm i @scope/pkg", "scope/pkg"),
        (
            "https://example.org/a?b=c",
            "<https://example.org/a?b=c>",
            "https://example.org/a/b/c",
        ),
        (
            digest,
            &format!("sha256:{digest}"),
            &digest.replace("08", "09"),
        ),
        ("TODO: fix", "// TODO: fix this", "todo fix"),
        ("[x] done", "- [x] done", "- [ ] done, x done"),
        ("[ ] done", "- [ ] done", "- [x] done"),
        ("snake_case", "a snake_case name", "snake case"),
        ("C++", "in C++", "in C"),
        ("--force", "push --force", "force"),
        ("read(2)", "see read(2)", "read 2"),
        ("note:this", "note:this", "note this"),
    ];
    for (query, hit, miss) in cases {
        let fixture = Fixture::new(&[("hit", hit), ("miss", miss)]);
        assert_eq!(fixture.found(query), "hit", "{query}");
    }
}

#[test]
fn names_are_found_by_their_parts() {
    let fixture = Fixture::new(&[
        ("a", "snake_case"),
        ("b", "parseHttpHeader on GitHub actions"),
        ("logo.png", "\0"),
    ]);
    assert_eq!(fixture.found("snake"), "a");
    assert_eq!(
        fixture.found("header parsehttpheader \"github actions\""),
        "b"
    );
    assert_eq!(fixture.found("logo"), "logo.png");
}

#[test]
fn unspaced_text_matches_from_one_character_up() {
    let fixture = Fixture::new(&[
        ("zh", "长期记忆系统"),
        ("ja", "これはメモです"),
        ("other", "记录回忆"),
    ]);
    assert_eq!(fixture.hits("记忆"), "zh:1:7:长期记忆系统\n");
    assert_eq!(fixture.found("忆"), "other zh");
    assert_eq!(fixture.found("メモ"), "ja");
}

#[test]
fn filters_work_alone_and_with_words() {
    let fixture = Fixture::new(&[
        (
            "memory/daily/a.md",
            "---\ntags: [Ops/db]\nstatus: Draft\n---\n# Storm\nword\n## Damage done\n",
        ),
        (
            "plans/active/b.MD",
            "# Repairs\nstorm damage\n- [ ] word [a](../../memory/daily/a.md)\n",
        ),
        ("scratch/c.txt", "word"),
    ]);
    let (a, b, c) = ("memory/daily/a.md", "plans/active/b.MD", "scratch/c.txt");
    let old = fs::File::options()
        .write(true)
        .open(fixture.path(c))
        .unwrap();
    old.set_modified(SystemTime::UNIX_EPOCH + Duration::from_secs(1_000_000_000))
        .unwrap();
    for (query, expected) in [
        ("path:memory/**/*.md", a),
        ("path:active", b),
        ("path:agent-workspace/plans/active", b),
        ("path:/home/me/agent-workspace/plans", b),
        ("links-to:a.md", b),
        ("links-to:agent-workspace/memory/daily/a.md", b),
        ("path:*.txt word", c),
        ("section:plans", b),
        ("category:memory", a),
        ("kind:temporary", c),
        ("ext:md -tag:ops", b),
        ("tag:ops/db", a),
        ("title:storm", a),
        ("heading:\"damage done\"", a),
        ("meta.status:draft", a),
        ("meta.status:", a),
        ("task:open", b),
        ("links-to:memory/daily/a.md", b),
        ("-modified:7d", c),
        ("modified:<2010-01-01", c),
        ("modified:>2010-01-01 repairs", b),
    ] {
        assert_eq!(fixture.found(query), expected, "{query}");
    }
    assert_eq!(
        fixture.hits("heading:damage"),
        format!("{a}:7:1:## Damage done\n")
    );
    assert!(
        fixture
            .hits("task:open")
            .starts_with(&format!("{b}:3:1:- [ ] word"))
    );
    assert_eq!(fixture.ranked("word sort:recent").last().unwrap(), c);
}

#[test]
fn titles_and_headings_outrank_text_and_scratch_comes_last() {
    let fixture = Fixture::new(&[
        ("a.md", "# One\nsome words\nharbour\n"),
        ("b.md", "# One\nsome words\n## Harbour\n"),
        ("c.md", "# Harbour\nsome words\none\n"),
        ("scratch/d.md", "# Harbour\nharbour harbour\n"),
    ]);
    assert_eq!(
        fixture.ranked("harbour"),
        ["c.md", "b.md", "a.md", "scratch/d.md"]
    );
    assert_eq!(fixture.ranked("harbour limit:1"), ["c.md"]);
}

#[test]
fn the_best_line_comes_first_with_its_byte_column() {
    let filler = "filler words here\n".repeat(3000);
    let text = format!("memory\n{filler}é memory recall\n{filler}recall\n");
    let fixture = Fixture::new(&[("long.md", &text)]);
    assert_eq!(
        fixture.hits("memory recall").lines().next(),
        Some("long.md:3002:4:é memory recall")
    );
}

#[test]
fn a_phrase_is_found_across_lines_and_pieces() {
    let text: String = (0..9000).map(|number| format!("w{number}\n")).collect();
    let fixture = Fixture::new(&[("list", &text)]);
    let snapshot = fixture.engine.fresh(&Default::default()).unwrap();
    let (second, _) = snapshot.files().next().unwrap().pieces().nth(1).unwrap();
    let last = second.line - 2;
    assert_eq!(
        fixture.hits(&format!("\"w{last} w{}\"", last + 1)),
        format!("list:{}:1:w{last}\n", last + 1)
    );
}

#[test]
fn json_strings_are_searched_unescaped() {
    let fixture = Fixture::new(&[("t.jsonl", "{}\n{\"text\":\"one\\ncaf\\u00e9 a\\/b\"}\n")]);
    assert_eq!(
        fixture.hits("café"),
        "t.jsonl:2:15:{\"text\":\"one café a/b\"}\n"
    );
    assert_eq!(fixture.found("a/b"), "t.jsonl");
}

#[test]
fn one_hit_is_one_short_line() {
    let long = format!("{} needle {}", "é".repeat(5000), "x ".repeat(5000));
    let fixture = Fixture::new(&[("a\nb:c", &long), ("esc", "needle \x1b]0;")]);
    let hits = fixture.hits("needle");
    assert_eq!(hits.lines().count(), 2);
    assert!(
        hits.contains("a\\nb:c:1:10002:…é") && hits.contains(" needle x") && hits.len() < 700,
        "{hits}"
    );
    assert!(hits.contains("needle \\x1b]0;"));
}

#[test]
fn a_word_is_found_before_a_number() {
    let fixture = Fixture::new(&[
        ("a", "x.sqlite3"),
        ("b", "sqlite"),
        ("c", "sqlite3x sqlitex3"),
    ]);
    assert_eq!(fixture.found("sqlite"), "a b");
    assert_eq!(fixture.found("sqlite3"), "a");
}

#[test]
fn a_time_of_day_counts() {
    let fixture = Fixture::new(&[("a", "word")]);
    let noon = jiff::civil::date(2020, 6, 1).at(12, 0, 0, 0);
    let noon = noon
        .to_zoned_datetime(jiff::tz::TimeZone::system())
        .unwrap();
    let file = fs::File::open(fixture.path("a")).unwrap();
    file.set_modified(SystemTime::UNIX_EPOCH + noon.timestamp().as_duration().unsigned_abs())
        .unwrap();
    assert_eq!(fixture.found("modified:>2020-06-01T11:00"), "a");
    assert_eq!(fixture.found("modified:>2020-06-01T13:00"), "");
    assert_eq!(fixture.found("modified:2020-06-01"), "a");
}

#[test]
fn a_word_late_in_a_heading_is_on_its_line() {
    let heading = format!("## {}ADR-0042", "word ".repeat(40));
    let fixture = Fixture::new(&[("a.md", &format!("text\n\n{heading}\n\nmore\nand more\n"))]);
    assert!(fixture.hits("heading:ADR-0042").starts_with("a.md:3:"));
}

#[test]
fn queries_wait_through_rebuilds_that_overlap() {
    let fixture = Fixture::new(&[("a", "word")]);
    std::thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| {
                for _ in 0..30 {
                    fixture.engine.rebuild();
                    let snapshot = fixture.engine.fresh(&workfs::Cancel::default());
                    assert_eq!(snapshot.unwrap().totals().files, 1);
                }
            });
        }
    });
}

#[test]
fn a_bad_query_names_its_fault() {
    let fixture = Fixture::new(&[]);
    for (query, cause) in [
        ("\"open", "quote is not closed"),
        ("(open", "parenthesis is not closed"),
        ("a OR", "OR needs"),
        ("=>", "grep finds symbols"),
        ("limit:few", "takes a number"),
        ("category:nope", "takes one of"),
        ("modified:soon", "7d"),
        ("modified:<>2026-01-01", "7d"),
        ("-sort:recent word", "cannot be negated"),
        ("a NOT b", "write -word"),
        ("path:[", "path:"),
        (&"(".repeat(99), "nested too deeply"),
        (&"a ".repeat(9999), "longer than"),
    ] {
        let error = ask(&fixture.engine, search(query), Format::Text).unwrap_err();
        assert_eq!(error.errno(), libc::EINVAL);
        assert!(error.to_string().contains(cause), "{query}: {error}");
    }
}

#[test]
fn no_query_fails_but_as_a_bad_one() {
    let fixture = Fixture::new(&[
        ("a.md", "# é a\nb-c 记忆 [x] a:b \u{301}a ǅ\n"),
        ("b.json", "\"a\\u00e9\\n\""),
    ]);
    let bits = "(a|b|c|é|记|忆|\u{301}|\x7f|ǅ|ﬁ|[ ]{1,2}|[-*~:()\"“'.\\[\\]x]|OR|AND|title:|heading:|path:|meta\\.|modified:|match:any ){0,12}";
    proptest!(seeded(3000), |(query in bits)| {
        if let Err(error) = ask(&fixture.engine, search(&query), Format::Terminal) {
            prop_assert_eq!(error.errno(), libc::EINVAL, "{}", error);
        }
    });
}
