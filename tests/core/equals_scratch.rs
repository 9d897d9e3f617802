//! After any edits, the index answers as one built from scratch does.

use std::fs;
use std::io::{self, Write};

use proptest::prelude::*;
use proptest::sample::select;
use workfs::Cancel;
use workfs::engine::{Engine, Mode};
use workfs::query::{Grep, Question};
use workfs::render::Format;

use crate::fixture::{Fixture, ask, search, seeded};

const NAMES: &[&str] = &[
    "a",
    "a.md",
    "b.md",
    "c.jsonl",
    "memory",
    "scratch",
    "node_modules",
    "b.md~",
    ".ignore",
];

/// Hard links keep to these: one in a skipped directory is like one outside the source.
const LINKED: &[&str] = &["one.md", "two.md", "one.md~"];

const LINES: &[&str] = &[
    "# Alpha beta",
    "## gamma",
    "alpha betas gamma #tag",
    "- [ ] beta [[b]] [link](a/b.md)",
    r#"{"text":"alpha\nbeta"}"#,
    "b.md",
    "a",
    "!a.md",
    "\0",
];

#[derive(Clone, Debug)]
enum Step {
    Write(String, Content),
    Append(String, Content),
    Remove(String),
    Rename(String, String),
    HardLink(String, String),
    Symlink(String),
    MakeDir(String),
    Restart(Box<Step>),
}

/// Lines, and how often they repeat: often enough to make several pieces.
type Content = (Vec<&'static str>, usize);

fn edit() -> impl Strategy<Value = Step> {
    let path = || prop::collection::vec(select(NAMES), 1..3).prop_map(|names| names.join("/"));
    let content = || {
        (
            prop::collection::vec(select(LINES), 0..4),
            select(&[1, 1, 1, 700][..]),
        )
    };
    let linked = || select(LINKED).prop_map(String::from);
    prop_oneof![
        5 => (path(), content()).prop_map(|(path, content)| Step::Write(path, content)),
        3 => (path(), content()).prop_map(|(path, content)| Step::Append(path, content)),
        2 => path().prop_map(Step::Remove),
        4 => (path(), path()).prop_map(|(from, to)| Step::Rename(from, to)),
        1 => path().prop_map(Step::Symlink),
        1 => path().prop_map(Step::MakeDir),
        2 => (linked(), linked()).prop_map(|(from, to)| Step::HardLink(from, to)),
        2 => (linked(), content()).prop_map(|(path, content)| Step::Append(path, content)),
        1 => linked().prop_map(Step::Remove),
    ]
}

impl Step {
    fn apply(&self, fixture: &mut Fixture) -> io::Result<()> {
        let text = |(lines, times): &Content| (lines.join("\n") + "\n").repeat(*times);
        let place = |path: &String| {
            let path = fixture.path(path);
            fs::create_dir_all(path.parent().unwrap()).map(|()| path)
        };
        match self {
            Self::Write(path, content) => fs::write(place(path)?, text(content)),
            Self::Append(path, content) => {
                let mut file = fs::File::options()
                    .append(true)
                    .create(true)
                    .open(place(path)?)?;
                file.write_all(text(content).as_bytes())
            }
            Self::Remove(path) => fs::remove_file(fixture.path(path))
                .or_else(|_| fs::remove_dir_all(fixture.path(path))),
            Self::Rename(from, to) => fs::rename(fixture.path(from), place(to)?),
            Self::HardLink(from, to) => fs::hard_link(fixture.path(from), place(to)?),
            Self::Symlink(path) => std::os::unix::fs::symlink("nowhere/at/all", place(path)?),
            Self::MakeDir(path) => fs::create_dir(place(path)?),
            Self::Restart(while_closed) => {
                fixture.engine.close();
                let edited = while_closed.apply(fixture);
                fixture.restart();
                edited
            }
        }
    }
}

/// All that a user can learn from an index.
fn everything(engine: &std::sync::Arc<Engine>) -> Vec<String> {
    let mut answers = Vec::new();
    for query in [
        "alpha",
        "beta gamma",
        "\"alpha beta\"",
        "heading:gamma OR title:alpha",
        "md -beta",
    ] {
        answers.push(ask(engine, search(query), Format::Json).unwrap());
    }
    let grep = Grep {
        pattern: "gamma|b\\.md".into(),
        ..Grep::default()
    };
    answers.push(ask(engine, Question::Grep(grep), Format::Text).unwrap());

    let snapshot = engine.fresh(&Cancel::default()).unwrap();
    let catalog = snapshot.catalog_file().open().unwrap();
    let entries = "(SELECT path, kind, indexed, skipped, size, mtime_ns, sha256, title, summary FROM entries)";
    for table in [
        entries, "files", "sections", "tasks", "tags", "links", "metadata",
    ] {
        let mut select = catalog.prepare(&format!("SELECT * FROM {table}")).unwrap();
        let columns = select.column_count();
        let as_text = |row: &rusqlite::Row| {
            let values: Vec<rusqlite::types::Value> =
                (0..columns).map(|column| row.get_unwrap(column)).collect();
            Ok(format!("{values:?}"))
        };
        let mut rows: Vec<_> = select
            .query_map([], as_text)
            .unwrap()
            .map(Result::unwrap)
            .collect();
        rows.sort();
        answers.push(rows.join("\n"));
    }
    answers
}

proptest! {
    #![proptest_config(seeded(24))]

    #[test]
    fn any_edits_leave_the_index_as_if_built_from_scratch(
        steps in prop::collection::vec(
            (prop_oneof![12 => edit(), 1 => edit().prop_map(|step| Step::Restart(step.into()))], any::<bool>()),
            1..50,
        )
    ) {
        let mut fixture = Fixture::new(&[]);
        for (step, then_ask) in &steps {
            // An edit that the filesystem refuses is as good a case as any.
            let _ = step.apply(&mut fixture);
            // Only a sweep finds a write through a link that came and went between two rounds.
            if *then_ask || matches!(step, Step::HardLink(..)) {
                fixture.engine.fresh(&Cancel::default()).unwrap();
            }
        }
        let kept = everything(&fixture.engine);
        // The first engine holds its index, so this one gets an empty one.
        let scratch = Engine::start(fixture.engine.source().clone(), Mode::Once);
        prop_assert_eq!(kept, everything(&scratch));
    }
}

#[test]
fn every_write_is_found_at_once_across_merges() {
    let fixture = Fixture::new(&[]);
    for round in 0..300 {
        let path = format!("d{}/e{round}/note.md", round % 7);
        fixture.write(&path, format!("common word{round}x"));
        assert_eq!(fixture.found(&format!("word{round}x")), path);
    }
    assert_eq!(fixture.ranked("common limit:0").len(), 300);
    let segments = fixture
        .engine
        .fresh(&Cancel::default())
        .unwrap()
        .shards()
        .count();
    assert!(segments < 60, "{segments} segments were left unmerged");
}

#[test]
fn an_append_keeps_the_earlier_pieces() {
    let fixture = Fixture::new(&[("trace.jsonl", &"{\"step\":\"routine\"}\n".repeat(10_000))]);
    let pieces = || {
        let snapshot = fixture.engine.fresh(&Cancel::default()).unwrap();
        let file = snapshot.files().next().unwrap();
        file.pieces().map(|(_, piece)| *piece).collect::<Vec<_>>()
    };
    let before = pieces();
    let mut trace = fs::File::options()
        .append(true)
        .open(fixture.path("trace.jsonl"))
        .unwrap();
    trace.write_all(b"{\"step\":\"unusual\"}\n").unwrap();

    assert_eq!(
        fixture.hits("unusual"),
        "trace.jsonl:10001:10:{\"step\":\"unusual\"}\n"
    );
    assert!(before.len() > 5);
    assert_eq!(pieces()[..before.len() - 1], before[..before.len() - 1]);
}

#[test]
fn a_write_through_a_passing_hard_link_is_seen() {
    let fixture = Fixture::new(&[("a.md", "old")]);
    assert_eq!(fixture.found("old"), "a.md");
    fs::hard_link(fixture.path("a.md"), fixture.path("b.md")).unwrap();
    assert_eq!(fixture.found("old"), "a.md b.md");
    fixture.write("b.md", "new");
    fs::remove_file(fixture.path("b.md")).unwrap();
    assert_eq!(fixture.found("new"), "a.md");
}
