//! git, cp, rsync, tar and rm work on a mounted workspace as they do without the mount.

use crate::fixture::{Workspace, in_both_modes, when_mounted};

/// A day of work in a repository at `$repo`, which is the workspace or holds it. The workspace has a
/// tracked `indexes/.gitignore` if `$tracked` is set. The first commit never has one.
const GIT_SCENARIO: &str = r#"
    export GIT_{AUTHOR,COMMITTER}_NAME=test GIT_{AUTHOR,COMMITTER}_EMAIL=test@example.org
    export GIT_DISCOVERY_ACROSS_FILESYSTEM=1
    is_clean() { same "$(git status --porcelain --ignored --untracked-files=all)" ''; }
    commit() { git -C $repo add -Af && git -C $repo commit -qm "$1"; }
    rm -rf ws/indexes
    source=ws
    if [[ $repo != ws ]]; then
        mkdir $repo && mv ws $repo && source=$repo/ws
        # A full mount lies over the source, so that git finds the repository above it.
        MOUNT=${MOUNT/mnt/ws} && MOUNT=${MOUNT//ws/$source} && ROOT=$PWD/$source
    fi
    git -C $repo init -qb main && commit older
    echo 'a quokka' > $source/newer.md
    [[ -z $tracked ]] || { mkdir $source/indexes; printf '*\n!.gitignore\n' > $source/indexes/.gitignore; }
    commit newer
    mkdir -p .cache .state
    workfs mount $MOUNT
    (
        cd "$ROOT"
        grep newer.md indexes/hits/quokka.txt
        is_clean
        said=$(git checkout -q main^ 2>&1)
        same "$(grep -v "unable to rmdir '.*indexes'" <<< "$said")" ''
        is_clean
        refused '' grep newer.md: indexes/hits/quokka.txt
        git checkout -q main
        is_clean
        for which in --include-untracked --all; do
            echo '- [ ] ship' | tee -a newer.md > plan.md
            echo rows > indexes/workspace-projection.sqlite
            git stash -q $which
            same "$(git ls-tree -r --name-only 'stash^3' | grep -v projection.sqlite)" plan.md
            same "$(cat newer.md)" 'a quokka'
            git stash pop -q
            same "$(cat plan.md indexes/workspace-projection.sqlite)" $'- [ ] ship\nrows'
            git checkout -q newer.md
            git clean -qfdx
            is_clean
        done
        git clean -qfdx
        [[ -z $tracked ]] || git clean -qffdx
        grep newer.md indexes/hits/quokka.txt
    )
    cp -a "$ROOT" copy
    [[ $repo != ws ]] || (cd copy && is_clean)
    same "$(ls -A copy/indexes)" "${tracked:+.gitignore}"
    if unshare --user --map-root-user --mount true; then
        unshare --user --map-current-user --keep-caps --mount sh -ec '
            for dir in .cache .state; do mount -t tmpfs -o ro none $dir; done
            workfs search -C "$ROOT" quokka | grep newer.md'
    fi
    workfs unmount $source
    cd $source && is_clean
"#;

/// The scenario, in each kind of repository.
pub fn git_scenarios() -> impl Iterator<Item = String> {
    let kinds = ["ws", "project"]
        .into_iter()
        .flat_map(|repo| [(repo, ""), (repo, "yes")]);
    kinds.map(|(repo, tracked)| format!("repo={repo} tracked={tracked}{GIT_SCENARIO}"))
}

#[test]
fn git_checks_out_stashes_and_cleans() {
    git_scenarios().for_each(|scenario| in_both_modes(&scenario));
}

#[test]
fn git_adds_and_removes_any_tracked_file_in_indexes() {
    in_both_modes(
        r#"export GIT_{AUTHOR,COMMITTER}_NAME=test GIT_{AUTHOR,COMMITTER}_EMAIL=test@example.org
        git -C ws init -qb main && git -C ws add -A && git -C ws commit -qm without
        mkdir -p ws/indexes/sub && echo ours > ws/indexes/README.md && ln -s ../README.md ws/indexes/sub/link
        git -C ws add -A && git -C ws commit -qm with
        workfs mount $MOUNT
        cd "$ROOT"
        git checkout -q main^
        grep -q hits/ indexes/README.md
        git checkout -q main
        same "$(cat indexes/sub/link; git status --porcelain)" ours
        refused 'Read-only' touch indexes/sub/new
        refused 'Read-only' cp README.md indexes/"#,
    );
}

#[test]
fn copies_hold_the_real_indexes_and_no_answers() {
    in_both_modes(
        r#"mkdir ws/indexes && echo real > ws/indexes/real.txt && cp -a ws before
        workfs mount $MOUNT
        ls "$ROOT/indexes" | grep -x hits
        cp -a "$ROOT" by-cp
        rsync -a --delete "$ROOT/" by-rsync
        mkdir by-tar && tar -cC "$ROOT" . | tar -xC by-tar
        for copy in by-*; do diff -r before $copy; done
        (cd "$ROOT" && find . -type f -exec cp --parents -t "$OLDPWD/by-cp" {} +)
        same "$(find by-cp/indexes -type f -printf '%f\n' | LC_ALL=C sort | xargs)" '.ignore README.md real.txt'
        cp -a before/. "$ROOT"
        tar -cC before . | tar -xC "$ROOT"
        rsync -a before/ "$ROOT"
        ls "$ROOT/indexes" | grep -x views
        cp -r "$ROOT/indexes/views" asked-for && test -s asked-for/files.txt"#,
    );
}

#[test]
fn a_copy_of_a_mounted_archive_holds_no_answers() {
    crate::fixture::with_sample(
        r#"workfs export ws team.work && workfs mount team.work
        for copy in one two; do
            ls team/indexes | grep -x views
            cp -r team $copy
            same "$(ls -A $copy/indexes)" ''
        done"#,
    );
}

#[test]
fn removing_a_tree_stumbles_only_on_the_mount_point() {
    in_both_modes(
        r#"fill() { mkdir -p ws/indexes/sub ws/old; touch ws/indexes/{.gitignore,sub/a} ws/old/a; }
        fill && mkdir new && touch new/a
        workfs mount $MOUNT
        rsync -a --delete new/ "$ROOT"
        same "$(ls -A "$ROOT" | xargs)" 'a indexes'
        workfs unmount ws && fill && workfs mount $MOUNT
        rm -rf "$ROOT"/* 2> errors || true
        same "$(wc -l < errors)" 1
        workfs unmount ws
        same "$(find ws -type f)" ''"#,
    );
}

#[test]
fn virtual_files_are_no_more_readable_than_their_sources() {
    when_mounted(
        r#"chmod 755 ws && mkdir -m 700 ws/closed
        for file in open.md private.md closed/inner.md; do echo '- [ ] quokka' > ws/$file; chmod 644 ws/$file; done
        chmod 600 ws/private.md
        cd "$ROOT/indexes"
        same "$(cd search/quokka && stat -c %a open.md private.md closed/inner.md | xargs)" '444 400 400'
        same "$(stat -c %a hits/quokka.txt views/tasks.txt catalog.sqlite about/private.md | sort -u)" 400"#,
    );
}

#[test]
fn a_walk_needs_no_index() {
    for workspace in Workspace::in_both_modes(Workspace::sample) {
        workspace.run_in_namespace(
            r#"mkdir .cache && mount -t tmpfs -o ro none .cache
            workfs mount $MOUNT
            refused '' cat "$ROOT/indexes/views/files.txt"
            find "$ROOT" -type f -exec cat {} + > /dev/null
            ls -lR "$ROOT" > /dev/null
            du -s "$ROOT"
            find "$ROOT/indexes/views" | grep tasks.txt"#,
        );
    }
}

#[test]
fn a_users_own_indexes_folder_stays_writable_and_is_searched() {
    in_both_modes(
        r#"rm -r ws && mkdir -p ws/indexes && echo aardvark > ws/indexes/Reading.md
        workfs mount $MOUNT
        cd "$ROOT/indexes"
        grep Reading.md hits/aardvark.txt
        echo quokka | tee -a Reading.md > New.md
        same "$(wc -l < hits/quokka.txt)" 2"#,
    );
}
