//! `workfs ask` and `workfs index` with the model.

use std::fs;

use crate::ask::rows;
use crate::common::model::INSTALLED;
use crate::common::{Sandbox, skip};

/// It shares no word with the note that answers it.
const PARAPHRASE: &str = "which vehicle was purchased?";

fn notes() -> Option<Sandbox> {
    let sandbox = Sandbox::with_model()?;
    sandbox.write(
        "notes/a.md",
        "# Garden\n\nTomatoes need water every morning.\n",
    );
    sandbox.write("notes/b.md", "Maria bought a red Toyota last week.\n");
    sandbox.write("notes/c.txt", "The poller retries three times.\n");
    sandbox.write("notes/d.rs", "fn main() { gauge() }\n");
    assert!(index(&sandbox).ends_with("3 of 3 passages embedded\n"));
    Some(sandbox)
}

/// Far more than can be embedded while a test runs.
fn sections() -> String {
    (0..20_000)
        .map(|number| format!("# {number}\nEntry number n{number}x.\n"))
        .collect()
}

fn index(sandbox: &Sandbox) -> String {
    sandbox.workfs(&["index", "-C", "notes"]).ok()
}

fn store(sandbox: &Sandbox) -> String {
    sandbox.sh("ls .cache/workfs/*/vectors").ok().trim().into()
}

#[test]
fn a_paraphrase_is_found_until_the_model_is_removed() {
    let Some(sandbox) = notes() else { return };
    let best = &rows(&sandbox, &[PARAPHRASE])[0];
    assert_eq!(
        (&best["path"], &best["shares_words"]),
        (&"b.md".into(), &false.into())
    );
    assert_eq!(rows(&sandbox, &["gauge main"])[0]["path"], "d.rs");
    let filtered = rows(&sandbox, &[PARAPHRASE, "ext:txt"]);
    assert!(filtered.iter().map(|row| &row["path"]).eq(["c.txt"]));

    sandbox.workfs(&["model", "remove"]).ok();
    assert!(rows(&sandbox, &[PARAPHRASE]).is_empty());
    assert_eq!(sandbox.sh("find .cache .data -name 'vector*'").ok(), "");
}

#[test]
fn a_language_that_the_model_lacks_is_ranked_by_words() {
    let Some(sandbox) = notes() else { return };
    sandbox.write("notes/ru.md", "Мария купила машину.");
    assert_eq!(rows(&sandbox, &["Кто купил машину?"]).len(), 1);
}

/// With a damaged model nothing can be embedded, so all vectors must be the old ones.
#[test]
fn vectors_outlive_a_rebuild_a_rename_and_a_move() {
    let Some(sandbox) = notes() else { return };
    sandbox.write(format!(".data/{INSTALLED}"), "damaged");
    for command in [
        "workfs index --rebuild -C notes",
        "mv notes/b.md notes/renamed.md; workfs index -C notes",
        "mv notes moved; workfs index -C moved",
    ] {
        assert!(
            sandbox
                .sh(command)
                .ok()
                .ends_with("3 of 3 passages embedded\n"),
            "{command}"
        );
    }
}

#[test]
fn a_damaged_model_costs_one_line_and_the_ranking_by_meaning() {
    let Some(sandbox) = notes() else { return };
    let path = sandbox.path(".data").join(INSTALLED);
    let mut model = fs::read(&path).unwrap();
    model[20_000_000] ^= 1;
    fs::write(path, model).unwrap();
    sandbox.write("notes/new.md", "More text.");
    for command in [&["ask", "poller"][..], &["index"]] {
        let ran = sandbox.workfs(&[command, &["-C", "notes"]].concat());
        assert_eq!((ran.code, ran.stderr.lines().count()), (0, 1), "{ran:?}");
        assert!(ran.stderr.contains("damaged") && ran.stderr.contains("workfs model install"));
    }
    assert_eq!(rows(&sandbox, &["poller"]).len(), 1);
}

#[test]
fn damaged_vectors_are_told_of_and_made_again() {
    let Some(sandbox) = notes() else { return };
    sandbox.write(store(&sandbox), [7; 1000]);
    sandbox
        .sh("truncate -s 30 .cache/workfs/*/vector-keys")
        .ok();
    let ran = sandbox.workfs(&["index", "-C", "notes"]);
    assert!(
        ran.stderr.contains("damaged vectors") && ran.stderr.lines().count() == 1,
        "{ran:?}"
    );
    assert_eq!(sandbox.workfs(&["ask", "poller", "-C", "notes"]).stderr, "");
    assert_eq!(rows(&sandbox, &[PARAPHRASE])[0]["path"], "b.md");
}

#[test]
fn an_answer_says_what_is_not_embedded_and_still_finds_words() {
    let Some(sandbox) = notes() else { return };
    sandbox.write("notes/long.md", sections());
    let ran = sandbox.workfs(&["ask", "where is n77x", "--json", "-C", "notes"]);
    assert!(ran.stderr.contains("not embedded yet"), "{ran:?}");
    assert!(ran.stdout.lines().next().unwrap().contains("n77x"));
}

#[test]
fn vectors_serve_a_sandbox_with_a_read_only_home() {
    let Some(sandbox) = notes() else { return };
    if sandbox.sh("unshare -rm true").code != 0 {
        return skip("there are no user namespaces");
    }
    sandbox.write("notes/new.md", "Storms delay the ferry.");
    let ran = sandbox.sh(
        "unshare -rm bash -ec 'mount --bind -o ro .cache .cache; mount --bind -o ro .data .data
         for question in vehicle boat; do workfs ask --json -C notes $question | jq -rs .[0].path; done'",
    );
    assert!(!ran.stderr.contains("incomplete"), "{ran:?}");
    assert_eq!(ran.ok(), "b.md\nnew.md\n");
}

#[test]
fn index_shows_its_progress_on_a_terminal() {
    let Some(sandbox) = notes() else { return };
    // It never finishes in time, so the bar is sure to be seen.
    sandbox.write("notes/long.md", sections());
    let script = "script -qefc 'echo $$ > pid; exec workfs index -C notes' screen > /dev/null &
        until grep -qs 'embedding .*/20,... passages' screen; do sleep 0.05; done
        kill $(cat pid)";
    sandbox.sh(&format!("export TERM=xterm\n{script}")).ok();
}

#[test]
fn forget_erases_the_vectors_of_text_that_is_gone() {
    let Some(sandbox) = notes() else { return };
    let size = || fs::metadata(sandbox.path(store(&sandbox))).unwrap().len();
    let before = size();
    sandbox
        .sh("cd notes; workfs mark start -C .; rm b.md; workfs forget b.md -C .")
        .ok();
    assert_eq!(size(), before / 3 * 2);
}

#[test]
fn an_archive_and_a_directory_share_one_ranking() {
    let Some(sandbox) = notes() else { return };
    sandbox
        .sh("workfs export notes old.work; rm notes/b.md; workfs index -C old.work")
        .ok();
    let found = rows(&sandbox, &[PARAPHRASE, "-C", "old.work"]);
    assert_eq!(found[0]["text"], "Maria bought a red Toyota last week.");
    let copies = found
        .iter()
        .filter(|row| row["text"].to_string().contains("Tomatoes"));
    assert!(copies.count() <= 1);
}

#[test]
fn a_full_disk_costs_one_line_and_not_the_index() {
    let Some(sandbox) = notes() else { return };
    sandbox
        .sh(&format!("ln -sf /dev/full {}", store(&sandbox)))
        .ok();
    let error = sandbox.workfs(&["index", "-C", "notes"]).fails(0);
    assert!(
        error.contains("No space left") && error.lines().count() == 1,
        "{error}"
    );
    assert_eq!(rows(&sandbox, &["poller"])[0]["path"], "c.txt");
}

/// The passages are copies of one, so that there is little to embed.
#[test]
fn only_the_newest_passages_are_embedded_past_the_limit() {
    let Some(sandbox) = notes() else { return };
    for name in ["old", "new"] {
        sandbox.write(
            format!("notes/{name}.md"),
            format!("# A\n{name}\n").repeat(50_001),
        );
    }
    sandbox.sh("touch -d 2020-01-01 notes/old.md").ok();
    let report = index(&sandbox);
    let embedded = report.lines().last().unwrap().split(' ').next().unwrap();
    assert!(
        (50_004..=100_000).contains(&embedded.parse().unwrap()),
        "{report}"
    );
    let ran = sandbox.workfs(&["ask", PARAPHRASE, "-C", "notes"]);
    assert!(ran.stderr.contains("only the newest 100000"), "{ran:?}");
    assert!(ran.stdout.starts_with("## notes/b.md"));
}
