//! Obsidian vaults and projects: their links and tags, and what in them is only a copy.

use crate::Workspace;
use crate::common::{Sandbox, fuse_available};

const LINKS: &str = "SELECT target, resolved FROM links ORDER BY path, line";

#[test]
fn a_vaults_links_start_at_its_root_or_give_only_a_name() {
    let note = "[a](Projects/Plan.md)\n[a](plan)\n[a](../Projects/v1.2%20plan)\n![a](shot.png#wide)\n\
                [a](../Projects/Plan.md:1)\n[a](./Plan.md)\n[[Home]]\n[[Files/Plan]]\n[[Cost $5]]\n[[Outside]]\n";
    let workspace = Workspace::new(&[
        ("v/.obsidian/app.json", "{}"),
        ("v/Daily/a.md", note),
        ("v/Daily/Home.md", ""),
        ("v/Home.md", ""),
        ("v/Projects/Plan.md", ""),
        ("v/Projects/v1.2 plan.md", ""),
        ("v/Files/shot.png", ""),
        ("v/Files/Cost $5.md", ""),
        ("v/Files/Old/Plan.md", ""),
        ("Outside.md", ""),
    ]);
    assert_eq!(
        workspace.csv(LINKS),
        "Projects/Plan.md,v/Projects/Plan.md\n\
         plan,v/Projects/Plan.md\n\
         ../Projects/v1.2%20plan,v/Projects/v1.2 plan.md\n\
         shot.png#wide,v/Files/shot.png\n\
         ../Projects/Plan.md:1,v/Projects/Plan.md\n\
         ./Plan.md,\n\
         Home,v/Home.md\n\
         Files/Plan,\n\
         Cost $5,v/Files/Cost $5.md\n\
         Outside,\n"
    );
}

#[test]
fn notes_are_read_again_when_their_directory_becomes_a_vault_or_stops_being_one() {
    let files = [
        ("d/a.md", "[a](b.md) #fff **#bold** #ops #12"),
        ("b.md", ""),
    ];
    let Some(workspace) = Workspace::mounted(&files) else {
        return;
    };
    let facts = || workspace.csv("SELECT tag FROM tags ORDER BY tag") + &workspace.csv(LINKS);
    assert_eq!(facts(), "ops\nb.md,\n");
    workspace.put(".obsidian/app.json", "{}");
    assert_eq!(facts(), "bold\nfff\nops\nb.md,b.md\n");
    workspace.sh("rm -r agent-workspace/.obsidian").ok();
    assert_eq!(facts(), "ops\nb.md,\n");
}

#[test]
fn copies_and_build_output_are_skipped_while_they_are_marked() {
    let tag = "Signature: 8a477f597d28d172789f06886806bc55\n";
    let Some(workspace) = Workspace::mounted(&[
        (".trash/a.md", ""),
        (".stversions/a.md", ""),
        ("copy/.git", "gitdir: /p/.git/worktrees/copy\n"),
        ("copy/a.md", ""),
        ("module/.git", "gitdir: ../.git/modules/module\n"),
        ("module/a.md", ""),
        ("target/a.md", ""),
        ("unsigned/CACHEDIR.TAG", ""),
        ("unsigned/a.md", ""),
    ]) else {
        return;
    };
    let notes = || workspace.csv("SELECT path FROM files WHERE path LIKE '%.md' ORDER BY path");
    assert_eq!(notes(), "module/a.md\ntarget/a.md\nunsigned/a.md\n");
    workspace.put("target/CACHEDIR.TAG", tag);
    assert_eq!(notes(), "module/a.md\nunsigned/a.md\n");
    assert_eq!(
        workspace.csv("SELECT path, reason FROM skipped WHERE kind = 'dir' AND path != 'indexes' ORDER BY path"),
        ".stversions,old versions of files\n.trash,deleted files\ncopy,git worktree\ntarget,has a CACHEDIR.TAG\n"
    );
    workspace
        .sh("rm agent-workspace/{target/CACHEDIR.TAG,copy/.git}")
        .ok();
    assert_eq!(
        notes(),
        "copy/a.md\nmodule/a.md\ntarget/a.md\nunsigned/a.md\n"
    );
}

#[test]
fn only_a_workspace_reserves_its_indexes_folder() {
    let sandbox = Sandbox::new();
    sandbox.write("notes/indexes/Reading.md", "bettong");
    sandbox.write("notes/p/agent-workspace/indexes/derived.md", "bettong");
    sandbox.write("notes/p/agent-workspace/plans/a.md", "bettong");
    let found = |query| sandbox.workfs(&["search", "-C", "notes", "-l", query]).ok();
    assert_eq!(
        found("bettong -category:plan"),
        "notes/indexes/Reading.md\n"
    );
    assert_eq!(
        found("section:plans"),
        "notes/p/agent-workspace/plans/a.md\n"
    );
}

#[test]
fn a_mount_leaves_a_users_own_indexes_folder_as_it_is() {
    if !fuse_available() {
        return;
    }
    let sandbox = Sandbox::new();
    sandbox.write("notes/indexes/views/Top.md", "bettong\n");
    sandbox.write("notes/indexes/history/Rome.md", "bettong\n");
    let script =
        "workfs mount notes; cd notes; echo quoll | tee -a indexes/{views/Top,history/Rome}.md
        rg -l --sort path 'quoll|workfs' .; wc -l < indexes/hits/quoll.txt";
    assert_eq!(
        sandbox.sh(script).ok(),
        "quoll\n./indexes/history/Rome.md\n./indexes/views/Top.md\n2\n"
    );
}

#[test]
fn numbers_and_dates_in_front_matter_compare_as_such() {
    let workspace = Workspace::new(&[
        ("a.md", "---\nrating: 7\ndue: 2026-03-14\n---\n"),
        ("b.md", "+++\nrating = 12\ndue = 2026-03-14T23:00:00\n+++\n"),
        (
            "c.md",
            "---\nrating: [high, -0.5]\ndue: '2026-11-02'\n---\n",
        ),
    ]);
    for (query, expected) in [
        ("meta.rating:>7", "b"),
        ("meta.rating:>=7", "ab"),
        ("meta.rating:<7", "c"),
        ("meta.rating:<=1e1", "ac"),
        ("meta.rating:=7.0", "a"),
        ("meta.due:=2026-03-14", "ab"),
        ("meta.due:>2026-03-14", "c"),
        ("meta.due:<=2026-03-14", "ab"),
        ("meta.due:>2026-03-14T12:00", "bc"),
    ] {
        let found = workspace.sh(&format!(
            "workfs search -l '{query}' | xargs basename -s .md | sort"
        ));
        assert_eq!(found.ok().replace('\n', ""), expected, "{query}");
    }
    assert_eq!(
        workspace.csv("SELECT path, number FROM metadata WHERE number > 10"),
        "b.md,12\n"
    );
    assert!(
        workspace
            .workfs(&["search", "meta.due:>soon"])
            .fails(1)
            .contains("compares only")
    );
}

#[test]
fn a_value_that_cannot_be_compared_makes_the_answer_incomplete() {
    let workspace = Workspace::new(&[
        (
            "a.md",
            "---\ndue: 2026-03-14 09:30:00 +0100\nsum: 1,5\n---\n",
        ),
        ("b.md", "---\ndue: 03/04/2026\n---\n"),
    ]);
    let ran = workspace.workfs(&["search", "-l", "meta.due:>2026-01-01"]);
    assert_eq!(ran.stdout, "agent-workspace/a.md\n");
    let gap = "incomplete: 1 of the values of meta.due could not be read as a date";
    assert!(ran.stderr.contains(gap), "{ran:?}");
    let refusal = workspace.workfs(&["search", "meta.sum:>1"]).fails(1);
    assert!(refusal.contains("could not be read as a number"));
}
