use super::*;

/// A journal whose source had `a` (inode 1, content "a") when it was first seen.
struct Fixture {
    journal: Journal,
    dir: tempfile::TempDir,
}

fn state(ino: u64, content: &str) -> State {
    let digest = Digest::of(content.as_bytes());
    State {
        digest: Some(digest),
        ino,
        mtime_ns: digest.0[0].into(),
    }
}

fn path(text: &str) -> RelPath {
    RelPath::new(text).unwrap()
}

impl Fixture {
    fn new() -> Self {
        let dir = tempfile::tempdir().unwrap();
        let mut journal = Journal::open_at(dir.path().join("j"), Path::new("/source")).unwrap();
        journal
            .synchronise([(path("a"), state(1, "a"))], |_| false)
            .unwrap();
        Self { journal, dir }
    }

    fn see(&mut self, files: &[(&str, Option<State>)]) -> &mut Self {
        let observe = |&(name, now)| Observation {
            path: path(name),
            now,
            writer: None,
        };
        self.journal
            .record(&files.iter().map(observe).collect::<Vec<_>>())
            .unwrap();
        self
    }

    fn history(&self) -> Vec<String> {
        let sql = "SELECT concat_ws(' ', kind, old_path, path) FROM history ORDER BY id";
        let mut rows = self.journal.db.prepare(sql).unwrap();
        rows.query_map([], |row| row.get(0))
            .unwrap()
            .map(Result::unwrap)
            .collect()
    }

    /// The digests of the only change.
    fn digests(&self) -> (Digest, Digest) {
        let read = |row: &rusqlite::Row| Ok((Digest(row.get(0)?), Digest(row.get(1)?)));
        self.journal
            .db
            .query_one("SELECT before, after FROM history", [], read)
            .unwrap()
    }
}

#[test]
fn files_that_were_there_first_and_touches_are_no_changes() {
    let touched = State {
        mtime_ns: 999,
        ..state(1, "a")
    };
    assert!(
        Fixture::new()
            .see(&[("a", Some(touched)), ("never", None)])
            .history()
            .is_empty()
    );
}

#[test]
fn a_reused_inode_is_no_rename() {
    let mut fixture = Fixture::new();
    fixture.see(&[("a", None), ("b", Some(state(1, "a")))]);
    fixture.see(&[("b", None), ("c", Some(state(1, "other")))]);
    assert_eq!(fixture.history(), ["rename a b", "create c", "delete b"]);
}

#[test]
fn a_save_is_one_change_wherever_its_steps_are_seen() {
    let new = Some(state(2, "new"));
    type Round<'a> = &'a [(&'a str, Option<State>)];
    let ways: [&[Round]; 5] = [
        &[&[("a", new), ("sedX", None)]],
        &[&[("sedX", new)], &[("sedX", None), ("a", new)]],
        &[
            &[("sedX", Some(state(2, "ne")))],
            &[("sedX", None), ("a", new)],
        ],
        &[&[("a", None)], &[("a", Some(state(2, "")))], &[("a", new)]],
        &[
            &[("a", Some(state(1, "")))],
            &[("a", Some(state(1, "new")))],
        ],
    ];
    for steps in ways {
        let mut fixture = Fixture::new();
        for step in steps {
            fixture.see(step);
        }
        assert_eq!(fixture.history(), ["change a"], "{steps:?}");
        assert_eq!(fixture.digests(), (Digest::of(b"a"), Digest::of(b"new")));
    }
}

#[test]
fn history_that_was_read_is_never_rewritten() {
    let mut fixture = Fixture::new();
    fixture
        .see(&[("b", Some(state(2, "b")))])
        .journal
        .settle()
        .unwrap();
    fixture.see(&[("b", None), ("a", Some(state(2, "b")))]);
    assert_eq!(fixture.history(), ["create b", "delete a", "rename b a"]);
}

#[test]
fn what_happened_while_closed_is_found() {
    let Fixture { journal, dir } = Fixture::new();
    let mut journal = Journal::open_at(journal.path().into(), Path::new("/source")).unwrap();
    journal
        .synchronise(
            [(path("b"), state(1, "a")), (path("c"), state(3, "c"))],
            |_| false,
        )
        .unwrap();
    journal
        .synchronise([(path("b"), state(1, "a"))], |_| false)
        .unwrap();
    let mut history = Fixture { journal, dir }.history();
    history.sort();
    assert_eq!(history, ["create c", "delete c", "rename a b"]);
}

#[test]
fn only_the_newest_changes_are_retained() {
    let mut fixture = Fixture::new();
    fixture
        .see(&[("b", Some(state(2, "b")))])
        .see(&[("c", Some(state(3, "c")))]);
    fixture
        .journal
        .db
        .execute("UPDATE history SET id = ? WHERE path = 'c'", [RETAINED])
        .unwrap();
    assert_eq!(
        fixture.see(&[("d", Some(state(4, "d")))]).history(),
        ["create c", "create d"]
    );
}

#[test]
fn a_newer_or_damaged_journal_is_refused_and_kept() {
    let Fixture { journal, dir } = Fixture::new();
    journal
        .db
        .pragma_update(None, "user_version", VERSION + 1)
        .unwrap();
    std::fs::write(dir.path().join("bad"), [7; 200]).unwrap();
    for (name, advice) in [("j", "install a newer workfs"), ("bad", "move it away")] {
        let error = Journal::open_at(dir.path().join(name), Path::new("/"))
            .err()
            .unwrap();
        assert!(error.to_string().contains(advice), "{error}");
    }
    assert_eq!(std::fs::read(dir.path().join("bad")).unwrap(), [7; 200]);
}

#[test]
fn a_writer_is_the_process_and_not_its_thread() {
    let tid = rustix::thread::gettid().as_raw_nonzero().get() as u32;
    let writer = Writer::of_process(tid, 5);
    let name = std::fs::read_to_string("/proc/self/comm").unwrap();
    assert_eq!((writer.pid, writer.uid), (std::process::id(), 5));
    assert_eq!(writer.program.as_deref(), Some(name.trim_end()));
}
