//! Fleet Pi's own workspace, mounted inside a git repository.

use crate::common::vectors;
use crate::fixture::Workspace;
use crate::tree_tools::git_scenarios;
use crate::users::as_ordinary_user;

/// Commits the workspace, notes how it looks, and mounts it. It does so in place, over the
/// source and beside it.
fn check(prepare: &str) {
    let Some(vectors) = vectors() else { return };
    let original = vectors.join("fleet-pi/agent-workspace");
    for point in ["", "ws", "mnt"] {
        let Some(workspace) = Workspace::copy_of(&original) else {
            return;
        };
        let script = r#"
            export GIT_DISCOVERY_ACROSS_FILESYSTEM=1
            printf '/.*\n/mnt\n' > .gitignore
            git init -q && git add -f ws && git -c user.name=t -c user.email=t@t commit -qm all
            times() { find ws -path ws/indexes -prune -o -type f -printf '%p %T@\n' | sort; }
            # indexes/.ignore hides all of indexes/ from rg, even a .gitignore that exempts itself.
            everything() { (cd "$1" && rg --sort path -c e </dev/null | grep -v '^indexes/.gitignore:'); }
            times_before=$(times) found_before=$(everything ws)
            workfs mount ws $point
            root=$PWD/${point:-ws}

            recall=$(cd "$root/indexes/search/memory recall" && grep -rli recall | sort)
            [[ $recall == *memory/* ]]
            same "$(cd "$root/indexes/search/memory recall" && rg -li --hidden recall </dev/null | sort)" "$recall"

            IFS=: read -r file line _ < "$root/indexes/hits/daytona.txt"
            vim -N --not-a-term -u NONE -i NONE -n -q "$root/indexes/hits/daytona.txt" \
                -c cc -c 'call writefile([expand("%:p"), line("."), &readonly, getline(".")], ".landed")' -c q >/dev/null
            same "$(head -3 .landed)" "$file"$'\n'"$line"$'\n0'
            [[ $file == "$root"/* && $file != */indexes/* ]]
            tail -1 .landed | grep -qi daytona

            same "$(everything "$root")" "$found_before"
            (cd "$root" && du -s . && tar cf - . | wc -c && rsync -a . "$OLDPWD/.synced")
            same "$(git status --porcelain)$(git -C ws status --porcelain)" ''
            same "$(times)" "$times_before"
            workfs unmount ws
            same "$(git status --porcelain)" ''
            same "$(times)" "$times_before""#;
        workspace
            .run(&format!("point={point}\n{prepare}\n{script}"))
            .ok();
    }
}

#[test]
fn git_checks_out_stashes_and_cleans_it() {
    let Some(vectors) = vectors() else { return };
    let original = vectors.join("fleet-pi/agent-workspace");
    let copy = || Workspace::copy_of(&original);
    for scenario in git_scenarios() {
        for workspace in Workspace::in_both_modes(copy) {
            workspace.run(&scenario).ok();
        }
        as_ordinary_user(copy, &scenario);
    }
}

#[test]
fn it_is_searched_and_left_untouched() {
    check("");
}

#[test]
fn git_stays_clean_without_its_own_gitignore() {
    check("rm ws/indexes/.gitignore");
}
