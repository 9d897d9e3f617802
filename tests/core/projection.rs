//! Names under `indexes/`.

use workfs::projection::{Node, Projection};
use workfs::tree::ReadAt;
use workfs::{Cancel, RelPath, Result};

use crate::fixture::Fixture;

struct Indexes(Projection);

impl Indexes {
    fn of(fixture: &Fixture) -> Self {
        Self(Projection::new(fixture.engine.clone(), "/root".into()))
    }

    fn lookup(&self, path: &str) -> Result<Node> {
        self.0.lookup(&RelPath::new(path)?, &Cancel::default())
    }

    fn errno(&self, path: &str) -> Option<i32> {
        self.lookup(path).err().map(|error| error.errno())
    }

    fn read(&self, path: &str) -> String {
        let Node::Rendered(content) = self.lookup(path).unwrap() else {
            panic!("{path} is not a virtual file");
        };
        let mut bytes = vec![0; content.len() as usize];
        content.fill_at(&mut bytes, 0).unwrap();
        String::from_utf8(bytes).unwrap()
    }

    fn list(&self, path: &str) -> Vec<String> {
        let entries = self
            .0
            .list(&RelPath::new(path).unwrap(), &Cancel::default())
            .unwrap();
        entries
            .into_iter()
            .map(|(name, _)| String::from_utf8(name).unwrap())
            .collect()
    }
}

#[test]
fn probes_are_not_questions() {
    let fixture = Fixture::new(&[("a.md", "HEAD of a box")]);
    let indexes = Indexes::of(&fixture);
    for probe in [
        "search/HEAD",
        "search/.git",
        "search/*",
        "hits/box",
        "hits/.box.txt.swp",
        "hits/s.box.txt",
        "grep/*.txt",
        "sql/x",
    ] {
        assert_eq!(indexes.errno(probe), Some(libc::ENOENT), "{probe}");
    }
    assert_eq!(indexes.list("search/\"HEAD\""), ["a.md"]);
    assert_eq!(
        indexes.read("grep/.*x.txt"),
        "/root/a.md:1:1:HEAD of a box\n"
    );
}

#[test]
fn only_an_escaped_slash_is_decoded() {
    let fixture = Fixture::new(&[("a.md", "a/b\n%de\n")]);
    let indexes = Indexes::of(&fixture);
    assert_eq!(indexes.read("grep/a%2Fb|%de.txt").lines().count(), 2);
}

#[test]
fn a_bad_query_is_einval_but_hits_explain() {
    let fixture = Fixture::new(&[]);
    let indexes = Indexes::of(&fixture);
    for path in ["search/(a", "json/(a.jsonl", "grep/(a.txt"] {
        assert_eq!(indexes.errno(path), Some(libc::EINVAL), "{path}");
    }
    assert_eq!(
        indexes.read("hits/(a.txt"),
        "# bad query: a parenthesis is not closed\n"
    );
}

#[test]
fn a_cut_list_says_so_and_search_holds_every_match() {
    let fixture = Fixture::new(&[
        ("d/a.md", "word"),
        ("d/e/b.md", "word"),
        ("d.md", "word"),
        ("d/no.md", "other"),
    ]);
    let indexes = Indexes::of(&fixture);
    assert!(
        indexes
            .read("hits/word limit:2.txt")
            .ends_with("\n# 2 of 3 files shown; add limit:0 for all\n")
    );
    assert_eq!(indexes.list("search/word limit:2"), ["d.md", "d"]);
    assert_eq!(indexes.list("search/word limit:2/d"), ["a.md", "e"]);
    assert_eq!(indexes.errno("search/word/d/no.md"), Some(libc::ENOENT));
    assert!(indexes.list("search").is_empty());
}

#[test]
fn the_same_name_gives_a_new_answer_after_a_write() {
    let fixture = Fixture::new(&[]);
    let indexes = Indexes::of(&fixture);
    assert_eq!(indexes.read("hits/word.txt"), "");
    fixture.write("a.md", "word");
    assert_eq!(indexes.read("hits/word.txt"), "/root/a.md:1:1:word\n");
}

#[test]
fn every_form_of_answer_says_when_it_is_incomplete() {
    let fixture = Fixture::new(&[("huge.txt", &"word\n".repeat(20_000))]);
    let indexes = Indexes::of(&fixture);
    assert_eq!(indexes.list("search/word"), ["huge.txt"]);
    let huge = std::fs::File::options()
        .write(true)
        .open(fixture.path("huge.txt"));
    huge.unwrap().set_len(300 << 20).unwrap();

    assert!(
        indexes
            .read("hits/word.txt")
            .starts_with("# incomplete: 1 over")
    );
    assert!(
        indexes
            .read("json/word.jsonl")
            .starts_with(r#"{"incomplete":["1 over"#)
    );
    assert_eq!(indexes.list("search/word"), ["# incomplete"]);
    assert!(
        indexes
            .read("search/word/# incomplete")
            .starts_with("1 over")
    );
}

#[test]
fn a_result_says_that_it_may_lack_a_file_in_another_encoding() {
    let fixture = Fixture::new(&[]);
    fixture.write("a.md", b"the cr\xe8me of it\n");
    let indexes = Indexes::of(&fixture);
    assert_eq!(indexes.list("search/crème"), ["# incomplete"]);
    assert_eq!(indexes.list("search/the"), ["a.md"]);
}

#[test]
fn answers_from_facts_say_when_a_file_has_too_many() {
    let text = "#a ".repeat(500_000) + "\n\n- [ ] late\n";
    let fixture = Fixture::new(&[("a.md", &text)]);
    let indexes = Indexes::of(&fixture);
    for answer in ["views/tasks.txt", "hits/task:open.txt"] {
        assert!(
            indexes
                .read(answer)
                .starts_with("# incomplete: 1 too large")
        );
    }
    assert_eq!(indexes.read("hits/late.txt"), "/root/a.md:3:7:- [ ] late\n");
}

#[test]
fn secrets_in_skipped_files_are_found_at_once_and_at_any_size() {
    let fixture = Fixture::new(&[(".ignore", ".env\n"), (".env", "")]);
    let indexes = Indexes::of(&fixture);
    assert!(!indexes.read("views/secrets.txt").contains(".env:"));
    fixture.write(".env", format!("{}KEY=hunter2abc\n", "\n".repeat(2 << 20)));
    assert!(indexes.read("views/secrets.txt").contains(".env:2097153:"));
}
