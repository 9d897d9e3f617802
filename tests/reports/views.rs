use serde_json::{Value, json};

use crate::Workspace;

const FILES: [(&str, &str); 11] = [
    (
        "README.md",
        "See [the plan](plans/active/ship.md), `memory/project/decisions.md` and [docs](../docs/a.md).\n",
    ),
    ("plans/active/.gitkeep", ""),
    (
        "plans/active/ship.md",
        "---\ntags: [Release]\n---\n# Ship it\n\n## Steps\n\n- [x] build\n- [ ] tell [[team]] #release/notes\n\n[[ship]]\n",
    ),
    (
        "plans/backlog.md",
        "# Backlog\n\nWas `plans/active/old.md`; see `apps/web/gone.ts`. [self](backlog.md)\n",
    ),
    ("memory/project/decisions.md", "# Decisions\n"),
    (
        "skills/review/SKILL.md",
        "---\nname: code-review\ndescription: >\n  Reads a diff\n  with care.\n---\nBody.\n",
    ),
    (
        "skills/tidy/SKILL.md",
        "# Tidy\n\nPuts things\naway.\n\nMore.\n",
    ),
    ("scratch/idea.md", "# Idea\n"),
    ("artifacts/logo.png", "\0"),
    ("node_modules/a.md", ""),
    (".ignore", ".env\n"),
];

#[test]
fn each_view_lists_what_it_says() {
    let Some(workspace) = Workspace::mounted(&FILES) else {
        return;
    };
    for (view, expected) in [
        (
            "tasks",
            "plans/active/ship.md:9:1:tell [[team]] #release/notes\n",
        ),
        ("plans/active", "plans/active/ship.md:1:1:Ship it\n"),
        ("plans/completed", ""),
        (
            "categories/memory",
            "memory/project/decisions.md:1:1:Decisions\n",
        ),
        (
            "tags/release",
            "plans/active/ship.md:2:1:Ship it\nplans/active/ship.md:9:1:Ship it\n",
        ),
        ("tags/release%2Fnotes", "plans/active/ship.md:9:1:Ship it\n"),
        (
            "broken-links",
            "plans/active/ship.md:9:1:team\nplans/backlog.md:3:1:plans/active/old.md\n",
        ),
        (
            "orphans",
            "plans/backlog.md:1:1:Backlog\nskills/review/SKILL.md:1:1:code-review\nskills/tidy/SKILL.md:1:1:Tidy\n",
        ),
        (
            "skills",
            "skills/review/SKILL.md:1:1:code-review: Reads a diff with care.\nskills/tidy/SKILL.md:1:1:tidy: Puts things away.\n",
        ),
    ] {
        assert_eq!(
            workspace.read(&format!("views/{view}.txt")),
            expected,
            "{view}"
        );
    }
    assert_eq!(
        workspace.read("views/files.txt").lines().count(),
        FILES.len() - 1
    );
    let skipped = workspace.read("views/skipped.txt");
    assert!(
        skipped.contains("artifacts/logo.png:1:1:binary\n")
            && skipped.contains("node_modules:1:1:"),
        "{skipped}"
    );
    assert_eq!(
        workspace.sh("ls agent-workspace/indexes/views/tags").ok(),
        "release%2Fnotes.txt\nrelease.txt\n"
    );
}

#[test]
fn a_misspelt_view_is_missing_and_not_empty() {
    let Some(workspace) = Workspace::mounted(&FILES) else {
        return;
    };
    for path in [
        "views/tags/rel.txt",
        "views/categories/plans.txt",
        "views/plans/done.txt",
        "views/tasks",
        "about/nope.md",
        "about/plans/.git",
    ] {
        workspace
            .sh(&format!("test ! -e agent-workspace/indexes/{path}"))
            .ok();
    }
}

#[test]
fn recent_is_newest_first_and_says_when_it_is_cut() {
    let Some(workspace) = Workspace::mounted(&[]) else {
        return;
    };
    workspace.sh("cd agent-workspace; touch -d 2020-01-01 {1..100}.md; touch -d 2021-02-03T04:05:06Z z.md").ok();
    let recent = workspace.read("views/recent.txt");
    assert!(
        recent.starts_with("z.md:1:1:2021-02-03T04:05:06Z Z\n"),
        "{recent}"
    );
    assert!(
        recent
            .lines()
            .nth(100)
            .unwrap()
            .starts_with("# the newest 100 of 101 files")
    );
}

#[test]
fn about_gathers_one_file() {
    let Some(workspace) = Workspace::mounted(&FILES) else {
        return;
    };
    let page = workspace.read("about/plans/active/ship.md.md");
    let expected = "- Tags: release, release/notes

## Front matter

- tags: Release

## Outline

- Ship it (line 4)
  - Steps (line 6)

## Tasks

- [x] build (line 8)
- [ ] tell [[team]] #release/notes (line 9)

## Links

- team (line 9, broken)
- plans/active/ship.md (line 11)

## Backlinks

- README.md:1
- plans/active/ship.md:11
";
    assert!(
        page.starts_with("# Ship it\n\n- File: plans/active/ship.md\n") && page.ends_with(expected),
        "{page}"
    );
    assert_eq!(workspace.read("about/plans/active/ship.md"), page);

    workspace.put("memory/project/decisions.md", "# Decided\n");
    let about: Value =
        serde_json::from_str(&workspace.read("about/memory/project/decisions.md.json")).unwrap();
    assert_eq!(about["title"], "Decided");
    assert_eq!(
        about["backlinks"],
        json!([{"path": "README.md", "line": 1}])
    );
    assert_eq!(about["changes"][0]["after_sha256"], about["sha256"]);
    assert!(
        workspace
            .read("about/.ignore.md")
            .contains("- Size: 5 bytes")
    );
    assert_eq!(
        workspace
            .sh("ls -A agent-workspace/indexes/about/plans")
            .ok(),
        ""
    );
}

#[test]
fn secrets_are_placed_and_never_shown() {
    let Some(workspace) = Workspace::mounted(&FILES) else {
        return;
    };
    let token = format!("ghp_{}", "Zq81".repeat(9));
    workspace.put(".env", "PORT=80\nDATABASE=Zq81 and more\n");
    workspace.put(
        "memory/long.md",
        format!("{}use {token}\n", "filler\n".repeat(9000)),
    );
    workspace.put(
        "key",
        format!("-----BEGIN OPENSSH {} KEY-----\nZq81\n", "PRIVATE"),
    );
    workspace.put(".git/HEAD", "ref: refs/heads/main\n");
    workspace.put(".git/config", "url = https://me:Zq81@host/a.git\n");
    workspace.put(".git/modules/lib/a/config", format!("x = {token}\n"));
    workspace.put(".git/objects/config", &token);
    let view = workspace.read("views/secrets.txt");
    let (found, note) = view.split_once("# ").unwrap();
    let expected = ".env:2:10:.env value: DATABASE=********\n\
                    .git/config:1:18:password in a URL: ********\n\
                    .git/modules/lib/a/config:1:5:GitHub token: ghp********\n\
                    key:1:1:private key: ********\n\
                    memory/long.md:9001:5:GitHub token: ghp********\n";
    assert_eq!(found, expected);
    assert!(note.starts_with("a heuristic"));
}

#[test]
fn walkers_finish_and_meet_no_content_twice() {
    let Some(workspace) = Workspace::mounted(&FILES) else {
        return;
    };
    workspace.put("memory/a.md", "# A\n\nunique body\n");
    let walk = "cd agent-workspace; find . >/dev/null; du -s . >/dev/null; tar cf ../all.tar .; cp -r . ../copy
                grep -rl 'unique body' . ../copy";
    assert_eq!(
        workspace.sh(walk).ok(),
        "./memory/a.md\n../copy/memory/a.md\n"
    );
}
