//! Fleet Pi's own workspace: against Fleet Pi's results, and against the files themselves.

use std::collections::BTreeSet;
use std::fs;

use serde_json::Value;

use crate::common::vectors;
use crate::{SOURCE, Workspace, json_lines};

fn sample() -> Option<Workspace> {
    let from = vectors()?.join("fleet-pi/agent-workspace");
    let workspace = Workspace::new(&[]);
    workspace
        .sh(&format!("cp -r --no-preserve=mode '{}' .", from.display()))
        .ok();
    Some(workspace)
}

fn expected(name: &str) -> Vec<Value> {
    json_lines(
        &fs::read_to_string(vectors().unwrap().join("fleet-pi/expected").join(name)).unwrap(),
    )
}

#[test]
fn classification_digests_titles_and_headings_agree() {
    let Some(workspace) = sample() else { return };
    let ours = workspace.json(&[
        "sql",
        "select 'agent-workspace/' || path as path, category, path_type pathType, source_of_truth sourceOfTruth,
             parser_kind parserKind, sha256, title, summary,
             (select json_group_array(title) from sections where path = f.path) sections,
             exists (select 1 from metadata where path = f.path) hasFrontMatter
         from files f where path not like '%.gitkeep' order by path",
    ]);
    let (items, commonmark) = (
        expected("items.jsonl"),
        expected("sections-commonmark.jsonl"),
    );
    assert_eq!(ours.len(), items.len());
    for (ours, theirs) in ours.iter().zip(&items) {
        let mut keys = vec![
            "path",
            "category",
            "pathType",
            "sourceOfTruth",
            "parserKind",
            "sha256",
        ];
        // Fleet Pi does not read front matter, and sums a manifest up in words of its own.
        if ours["hasFrontMatter"] == 0 {
            keys.push("title");
            keys.extend((ours["category"] != "manifest").then_some("summary"));
        }
        for key in keys {
            // Its cut can leave a space at the end of a summary.
            let expected = theirs[key].as_str().unwrap().trim_end();
            assert_eq!(ours[key], expected, "{key} of {}", theirs["path"]);
        }
        let corrected = commonmark
            .iter()
            .find(|item| item["path"] == theirs["path"]);
        let sections: Value = serde_json::from_str(ours["sections"].as_str().unwrap()).unwrap();
        assert_eq!(
            sections,
            corrected.unwrap_or(theirs)["sections"],
            "{}",
            theirs["path"]
        );
    }
}

#[test]
fn every_fact_is_on_its_line() {
    let Some(workspace) = sample() else { return };
    let sql =
        "select path, line, title text from sections union all select path, line, text from tasks
               union all select path, line, target from links";
    let facts = workspace.json(&["sql", sql]);
    assert!(facts.len() > 500);
    for fact in facts {
        let file = fs::read_to_string(workspace.path(SOURCE).join(fact["path"].as_str().unwrap()))
            .unwrap();
        let line = file
            .lines()
            .nth(fact["line"].as_u64().unwrap() as usize - 1)
            .unwrap();
        assert!(line.contains(fact["text"].as_str().unwrap()), "{fact}");
    }
}

#[test]
fn views_agree_with_find_and_grep() {
    let Some(workspace) = sample().and_then(Workspace::mount) else {
        return;
    };
    let paths = |text: &str| -> BTreeSet<String> {
        let lines = text.lines().filter(|line| !line.starts_with('#'));
        lines
            .map(|line| {
                line.split(':')
                    .next()
                    .unwrap()
                    .trim_start_matches("./")
                    .into()
            })
            .collect()
    };
    let view = |name: &str| workspace.read(&format!("views/{name}.txt"));
    let shell = |script: &str| workspace.sh(&format!("cd {SOURCE}; {script}")).ok();
    let all = "find . -path ./indexes -prune -o -type f -print";
    for (name, script) in [
        ("files", all),
        ("recent", all),
        ("skills", "find skills -name SKILL.md"),
        ("plans/active", "ls plans/active/*"),
        ("plans/completed", "ls plans/completed/*"),
        ("plans/abandoned", "true"),
        ("categories/memory", "find memory -type f"),
        ("categories/scratch", "find scratch -type f"),
        ("skipped", "echo indexes"),
        ("secrets", "true"),
        ("conversations", "true"),
        ("changes", "true"),
    ] {
        assert_eq!(paths(&view(name)), paths(&shell(script)), "{name}");
    }

    let outside_fences = r"awk 'FNR == 1 { code = 0 } /^ *```/ { code = !code } !code && /^ *- \[ \] / { print FILENAME }'";
    let tasks = shell(&format!("{outside_fences} $({all} | grep 'md$')"));
    assert_eq!(
        (paths(&view("tasks")), view("tasks").lines().count()),
        (paths(&tasks), tasks.lines().count())
    );

    let broken = view("broken-links");
    assert!(broken.contains("plans/backlog.md:51:1:plans/active/memory-recall-improvement.md\n"));
    for target in broken
        .lines()
        .map(|line| line.splitn(4, ':').last().unwrap())
    {
        assert!(
            !target.starts_with("..") && !workspace.path(target).exists(),
            "{target}"
        );
        assert!(!workspace.path(SOURCE).join(target).exists(), "{target}");
    }

    let orphans = paths(&view("orphans"));
    assert!(orphans.contains("artifacts/reports/secure-vercel-neon-audit.md"));
    for orphan in orphans {
        let mentions = shell(&format!(
            "grep -rlF --include='*.md' -e '/{orphan}`' -e '`{orphan}`' -e '({orphan})' . || true"
        ));
        assert!(
            paths(&mentions).iter().all(|path| *path == orphan),
            "{orphan}: {mentions}"
        );
    }
}
