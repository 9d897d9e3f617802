//! The index may make grep faster, and never less complete than a plain scan.

use std::sync::LazyLock;

use proptest::prelude::*;
use proptest::sample::select;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;
use regex::bytes::RegexBuilder;
use workfs::query::{Grep, Question};
use workfs::render::Format;

use crate::fixture::{Fixture, ask, seeded};

/// With the Kelvin sign and the long s, which fold to ASCII letters.
const BITS: &[&str] = &[
    "foo",
    "Foo",
    "BAR",
    "bar",
    "baz",
    "ba",
    "o",
    "k",
    "\u{212a}ey",
    "KEY",
    "ſet",
    "set",
    "é",
    "É",
    "straße",
    "ΣΑΣ",
    "σας",
    "记忆",
    "12",
    "_",
    " ",
    " ",
    "\t",
    "-",
    ".",
];

const REPEATS: &[&str] = &[
    "?", "?", "*", "+", "+", "{0}", "{2}", "{0,2}", "{1,3}", "{4,}", "{5}", "{9}", "??", "*?", "+?",
];

fn file() -> impl Strategy<Value = Vec<u8>> {
    let line = (
        prop::collection::vec(select(BITS), 0..5),
        select(&[1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 3000][..]),
    );
    let lines = prop::collection::vec(
        line.prop_map(|(bits, times)| bits.concat().repeat(times)),
        0..4,
    );
    let ending = select(vec![&b"\n"[..], b"\n", b"\r\n", b"\xff\n"]);
    (lines, ending, any::<bool>()).prop_map(|(lines, ending, ends)| {
        let lines: Vec<_> = lines.into_iter().map(String::into_bytes).collect();
        [&lines.join(ending)[..], if ends { ending } else { b"" }].concat()
    })
}

fn pattern() -> impl Strategy<Value = String> {
    let classes = &[
        ".",
        r"\w",
        r"\s",
        r"\d",
        "[^o]",
        "[a-c]",
        "[A-Z]",
        r"\W",
        "[éσk]",
        r"\b",
        "^",
        "$",
        r"\A",
        r"\z",
        r"(?-u:\xff)",
    ][..];
    let atom = prop_oneof![4 => select(BITS).prop_map(regex::escape), 1 => select(classes).prop_map(String::from)];
    atom.prop_recursive(3, 12, 4, |inner| {
        let repeat = || select(REPEATS);
        prop_oneof![
            3 => prop::collection::vec(inner.clone(), 2..4).prop_map(|parts| parts.concat()),
            2 => prop::collection::vec(inner.clone(), 2..4).prop_map(|parts| format!("(?:{})", parts.join("|"))),
            2 => (inner.clone(), repeat()).prop_map(|(part, repeat)| format!("(?:{part}){repeat}")),
            2 => (inner.clone(), repeat(), repeat(), inner.clone())
                .prop_map(|(part, first, second, next)| format!("(?:(?:{part}){first}){second}{next}")),
            1 => inner.clone().prop_map(|part| format!("(?:{part}|)")),
            1 => inner.prop_map(|part| format!("((?i){part})")),
        ]
    })
}

static FILES: LazyLock<Vec<Vec<u8>>> = LazyLock::new(|| {
    let files = prop::collection::vec(file(), 120);
    files
        .new_tree(&mut TestRunner::new(seeded(1)))
        .unwrap()
        .current()
});

/// `path:line:column` of each matching line, one line at a time.
fn plain_scan(grep: &Grep) -> Vec<String> {
    let pattern = if grep.word {
        format!(r"\b{{start-half}}(?:{})\b{{end-half}}", grep.pattern)
    } else {
        grep.pattern.clone()
    };
    let regex = RegexBuilder::new(&pattern)
        .case_insensitive(grep.ignore_case)
        .size_limit(usize::MAX)
        .build()
        .unwrap();
    let mut found = Vec::new();
    for (number, file) in FILES.iter().enumerate() {
        for (index, line) in bstr::ByteSlice::lines(&file[..]).enumerate() {
            found.extend(
                regex
                    .find(line)
                    .map(|at| format!("{number:03}:{}:{}", index + 1, at.start() + 1)),
            );
        }
    }
    found
}

#[test]
fn grep_finds_what_a_plain_scan_finds() {
    let fixture = Fixture::new(&[]);
    for (number, file) in FILES.iter().enumerate() {
        fixture.write(format!("{number:03}"), file);
    }
    let anchored = (
        select(&["", "", "", "^"][..]),
        pattern(),
        select(&["", "", "", "$"][..]),
    );
    let patterns = anchored.prop_map(|(start, middle, end)| format!("{start}{middle}{end}"));
    proptest!(seeded(400), |(pattern in &patterns, ignore_case: bool, word in prop::bool::weighted(0.1))| {
        let grep = Grep { pattern, ignore_case, word, ..Grep::default() };
        let answer = ask(&fixture.engine, Question::Grep(grep.clone()), Format::Text).unwrap();
        let place = |hit: &str| hit.split(':').take(3).collect::<Vec<_>>().join(":");
        prop_assert_eq!(answer.lines().map(place).collect::<Vec<_>>(), plain_scan(&grep));
    });
}

#[test]
fn a_repetition_can_be_optional() {
    let fixture = Fixture::new(&[("a", "f(\nf  (\nf x(\n")]);
    let grep = Grep {
        pattern: r"f(?:\s+)?\(".into(),
        ..Grep::default()
    };
    let answer = ask(&fixture.engine, Question::Grep(grep), Format::Text).unwrap();
    assert_eq!(answer, "a:1:1:f(\na:2:1:f  (\n");
}
