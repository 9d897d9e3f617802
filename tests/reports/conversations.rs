use crate::Workspace;
use crate::common::fuse_available;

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
fn an_archive_has_the_same_reports_but_no_journal() {
    if !fuse_available() {
        return;
    }
    let workspace = Workspace::new(&[
        (PATH, SESSION),
        ("plans/active/a.md", "`agent-workspace/memory/b.md`"),
    ]);
    workspace.sh("workfs export agent-workspace a.work; rm -r agent-workspace/*; workfs mount a.work agent-workspace").ok();
    assert!(
        workspace
            .workfs(&["log", "-C", "a.work"])
            .fails(2)
            .contains("no change journal")
    );
    assert_eq!(
        workspace.read("sql/select count(*) n from changes.csv"),
        "n\n0\n"
    );
    assert!(
        workspace
            .read("views/changes.txt")
            .starts_with("# an archive has no")
    );
    assert_eq!(
        workspace.read("conversations/s-1.md"),
        TRANSCRIPT.replace(PATH, &format!("workspace/{PATH}"))
    );
    assert_eq!(
        workspace.read("views/plans/active.txt"),
        "workspace/plans/active/a.md:1:1:A\n"
    );
    assert!(
        workspace
            .read("about/workspace/plans/active/a.md")
            .contains("b.md (line 1, broken)")
    );
}
