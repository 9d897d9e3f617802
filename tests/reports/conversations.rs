use crate::Workspace;
use crate::common::{fuse_available, vectors};

const PATH: &str = "sessions/one.jsonl";
const SESSION: &str = include_str!("fixtures/session.jsonl");
const TRANSCRIPT: &str = include_str!("fixtures/session.md");

#[test]
fn a_session_reads_as_a_transcript_and_other_jsonl_does_not() {
    let Some(workspace) =
        Workspace::mounted(&[(PATH, SESSION), ("data.jsonl", "{\"id\": \"x\"}\n")])
    else {
        return;
    };
    assert_eq!(
        workspace.read("views/conversations.txt"),
        format!(
            "{PATH}:1:1:conversations/s-1.md 2026-03-01T09:00:00.000Z Why is the build red? See the café log.\n"
        )
    );
    assert_eq!(workspace.read("conversations/s-1.md"), TRANSCRIPT);
    assert_eq!(workspace.read("conversations/one.md"), TRANSCRIPT);
}

#[test]
fn how_a_session_was_saved_does_not_change_its_transcript() {
    let Some(workspace) = Workspace::mounted(&[]) else {
        return;
    };
    for (name, bytes) in crate::saved_files::encodings(SESSION) {
        workspace.put(PATH, bytes);
        assert_eq!(workspace.read("conversations/s-1.md"), TRANSCRIPT, "{name}");
    }
}

#[test]
fn a_half_written_or_damaged_line_costs_only_itself() {
    let half = format!("{SESSION}{{\"type\":\"mess");
    let Some(workspace) = Workspace::mounted(&[(PATH, &half)]) else {
        return;
    };
    let note = |line| format!("\n*[Line {line} is not valid JSON; it may be half written.]*\n");
    let without_note = |line| {
        workspace
            .read("conversations/s-1.md")
            .split(&note(line))
            .map(String::from)
            .collect::<Vec<_>>()
    };
    assert_eq!(
        (without_note(12).len(), without_note(12).concat()),
        (2, TRANSCRIPT.into())
    );
    workspace.put(PATH, SESSION.replace("{\"type\":\"from_the_future\"", ""));
    assert_eq!(
        (without_note(8).len(), without_note(8).concat()),
        (2, TRANSCRIPT.into())
    );
}

#[test]
fn every_session_gets_a_name_of_its_own() {
    let awkward = SESSION.replace("s-1", "../x");
    let Some(workspace) =
        Workspace::mounted(&[(PATH, SESSION), ("z.jsonl", SESSION), ("y.jsonl", &awkward)])
    else {
        return;
    };
    let files = workspace
        .sh("cat agent-workspace/indexes/conversations/* | grep '^- File' | sort -u | wc -l");
    assert_eq!(files.ok(), "3\n");
}

#[test]
fn search_points_at_the_messages_line() {
    let hits = Workspace::new(&[(PATH, SESSION)]).json(&["search", "\"see the café log\""]);
    assert_eq!(
        (&hits[0]["path"], &hits[0]["matches"][0]["line"]),
        (&PATH.into(), &3.into())
    );
}

#[test]
fn an_archive_has_reports_but_no_journal() {
    let Some(vectors) = vectors().filter(|_| fuse_available()) else {
        return;
    };
    let workspace = Workspace::new(&[]);
    let archive = vectors.join("work/full-v1.work");
    let archive = archive.to_str().unwrap();
    assert!(
        workspace
            .workfs(&["log", "-C", archive])
            .fails(2)
            .contains("no change journal")
    );
    workspace.workfs(&["mount", archive, crate::SOURCE]).ok();
    assert_eq!(
        workspace.read("sql/select count(*) n from changes.csv"),
        "n\n0\n"
    );
    assert!(
        workspace
            .read("views/changes.txt")
            .starts_with("# an archive has no")
    );
    let listed = workspace.read("views/conversations.txt");
    assert!(listed.starts_with("agent-private/sessions/"), "{listed}");
    let name = listed.split([':', ' ']).nth(3).unwrap();
    assert!(workspace.read(name).contains("\n## User (line "));
}
