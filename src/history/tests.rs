use std::time::Instant;

use rusqlite::{Connection, params};

use super::credits::Credits;
use super::database::{self, Settings, run};
use super::journal::touching;
use super::past::net_effects;
use super::{Moment, Origin, Version, When, Writer, trim};
use crate::tree::{Kind, Meta};
use crate::{Digest, RelPath};

fn path(text: &str) -> RelPath {
    RelPath::new(text).unwrap()
}

/// A journal with one row for each of `paths`. A file's content is the id of its last change.
fn journal<'a>(dir: &tempfile::TempDir, paths: impl Iterator<Item = &'a str>) -> Connection {
    let db = database::open(&dir.path().join("journal")).unwrap();
    let sql =
        "INSERT INTO history (time_ns, kind, path, before, after, origin) VALUES (?1, 'change', ?2,
        (SELECT after FROM history WHERE path = ?2 ORDER BY id DESC), ?3, 'outside')";
    let fill = |db: &Connection| {
        run(
            db,
            "INSERT INTO source (path, since_ns) VALUES ('/', 0)",
            [],
        )?;
        (1..)
            .zip(paths)
            .try_for_each(|(id, path)| run(db, sql, params![id, path, made_by(id)]).map(drop))
    };
    database::write(&db, fill).unwrap();
    db
}

fn made_by(id: i64) -> Digest {
    Digest::of(&id.to_le_bytes())
}

fn version_at(db: &Connection, file: &str, last_id: i64) -> Version {
    let changes = touching(db, &path(file), last_id).unwrap();
    net_effects(&changes, Moment { last_id })[&path(file)]
        .then
        .unwrap()
}

#[test]
fn a_noisy_file_loses_its_own_changes_and_says_so() {
    let dir = tempfile::tempdir().unwrap();
    let db = journal(&dir, ["calm"; 3].into_iter().chain(["log"; 997]));
    run(&db, "INSERT INTO marks VALUES ('m', 200, 0)", []).unwrap();
    trim::changes(&db, 500).unwrap();

    assert_eq!(touching(&db, &RelPath::root(), 0).unwrap().len(), 450);
    assert_eq!(touching(&db, &path("calm"), 0).unwrap().len(), 3);
    assert_eq!(Settings::read(&db).unwrap().dropped, None);
    let known = (4..1000).filter(|id| version_at(&db, "log", *id).is_known);
    let known: Vec<_> = known.collect();
    assert!(known.contains(&200) && known.contains(&999) && !known.contains(&100));
    for id in known {
        assert_eq!(version_at(&db, "log", id).digest, Some(made_by(id)));
    }
}

#[test]
fn the_oldest_changes_go_when_no_file_is_noisy() {
    let dir = tempfile::tempdir().unwrap();
    let names: Vec<_> = (0..200).map(|number| number.to_string()).collect();
    let db = journal(&dir, names.iter().map(String::as_str));
    trim::changes(&db, 100).unwrap();

    let (moment, shortfall) = When::Before(5).resolve(&db).unwrap();
    assert_eq!(moment.last_id, 110);
    assert!(shortfall.unwrap().contains("were dropped"));
    assert_eq!(When::Before(111).resolve(&db).unwrap(), (moment, None));
}

#[test]
fn a_newer_journal_is_refused() {
    let dir = tempfile::tempdir().unwrap();
    let db = journal(&dir, [].into_iter());
    db.pragma_update(None, "user_version", 3).unwrap();
    let error = database::open(&dir.path().join("journal")).unwrap_err();
    assert!(error.to_string().contains("install a newer workfs"));
}

#[test]
fn each_form_of_when_is_told_from_the_others() {
    let parse = |text: &str| text.parse::<When>().ok();
    assert_eq!(parse("@12"), Some(When::Before(12)));
    assert_eq!(
        parse("1970-01-01T01:00:01+01:00"),
        Some(When::Time(1_000_000_000))
    );
    for time in ["2h", "1h30m", "2w", "2026-01-01", "2026-01-01T15:00"] {
        std::assert_matches!(parse(time), Some(When::Time(_)), "{time}");
    }
    for mark in ["before", "v1.2", "P1D", "42", "step 2"] {
        assert_eq!(parse(mark), Some(When::Mark(mark.into())));
    }
    for bad in ["", "@", "@0", "@x", "a/b", "..", "a\nb"] {
        assert_eq!(parse(bad), None, "{bad}");
    }
}

fn writer(pid: u32) -> Writer {
    Writer {
        program: None,
        pid,
        uid: 0,
        actor: None,
    }
}

fn file(size: u64) -> Meta {
    Meta {
        kind: Kind::File,
        size,
        ..super::past::meta(None, 0)
    }
}

#[test]
fn a_writer_is_credited_only_with_the_state_that_they_left() {
    let mut credits = Credits::default();
    credits.add(&path("draft"), &writer(1), Some(file(5)));
    credits.add(&path("draft"), &writer(2), None);
    credits.add(&path("plan"), &writer(2), Some(file(5)));
    let looked = Instant::now() + super::pace::QUIET;

    let by = |pid| Some(Origin::Mount(writer(pid)));
    assert_eq!(credits.writer(&path("plan"), &file(5), looked), by(1));
    assert_eq!(credits.remover(&path("draft"), looked), by(2));
    assert_eq!(credits.writer(&path("plan"), &file(6), looked), None);
    assert_eq!(credits.remover(&path("plan"), looked), None);
}

#[test]
fn a_writer_is_the_process_and_not_its_thread() {
    let tid = rustix::thread::gettid().as_raw_nonzero().get() as u32;
    let writer = Writer::of_process(tid, 5);
    let name = std::fs::read_to_string("/proc/self/comm").unwrap();
    assert_eq!((writer.pid, writer.uid), (std::process::id(), 5));
    assert_eq!(writer.program.as_deref(), Some(name.trim_end()));
}
