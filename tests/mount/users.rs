//! Ordinary users, other users and fstab. These take root, to be someone else.

use crate::common::{WORKFS, skip};
use crate::fixture::{Workspace, unmounting};
use crate::tree_tools::git_scenarios;

/// In a mount namespace of its own, gives everyone a FUSE device and the binary.
const SETUP: &str = r#"
    chmod 755 . && mkdir .dev .bin
    mount -t tmpfs none .dev && mknod -m 666 .dev/fuse c 10 229 && mount --bind .dev/fuse /dev/fuse
    touch .bin/workfs && mount --bind "$WORKFS" .bin/workfs
    PATH=$PWD/.bin:$PATH
    # fusermount3 wants the account of whoever mounts.
    nobody() { setpriv --reuid=65534 --regid=65534 --clear-groups "$@"; }
    stranger() { setpriv --reuid=4242 --regid=4242 --clear-groups "$@"; }
"#;

fn as_root(script: &str) {
    as_root_on(Workspace::sample, script);
}

fn as_root_on(make: impl Fn() -> Option<Workspace>, script: &str) {
    if !rustix::process::getuid().is_root() {
        return skip("being another user takes root");
    }
    for workspace in Workspace::in_both_modes(make) {
        let script = unmounting(&format!("WORKFS='{WORKFS}'{SETUP}{script}"));
        workspace.run_under(&["unshare", "--mount"], &script).ok();
    }
}

/// Runs all of `script` as an ordinary user, on the workspaces from `make`.
pub fn as_ordinary_user(make: impl Fn() -> Option<Workspace>, script: &str) {
    let script = format!(
        "chown 65534 . && chown -R 65534:65534 ws
        export -f same refused
        nobody bash -euo pipefail <<'END'\n{script}\nEND"
    );
    as_root_on(make, &script);
}

#[test]
fn an_ordinary_user_mounts_searches_and_unmounts() {
    as_root(
        r#"chown 65534 . && chown -R 65534:65534 ws
        nobody workfs mount $MOUNT
        echo quokka | nobody tee "$ROOT/new.md"
        nobody grep -q new.md "$ROOT/indexes/hits/quokka.txt"
        same "$(nobody workfs search -l quokka -C ws)" ws/new.md
        refused 'Permission denied' stranger ls "$ROOT/indexes/"
        refused 'in use by sh' nobody sh -c 'cd "$ROOT/indexes" && workfs unmount "$ROOT"; exit'
        pid=$(nobody workfs status --json | jq '.[0].pid')
        kill -KILL "$pid" && eventually is_gone "$pid"
        nobody workfs mount $MOUNT
        nobody workfs unmount ws
        same "$(findmnt -rno TARGET -t fuse.workfs | grep -F "$PWD" || true)" ''
        nobody workfs shell ws -- cat indexes/hits/quokka.txt"#,
    );
}

#[test]
fn an_ordinary_user_works_with_git_in_a_mount() {
    git_scenarios().for_each(|scenario| as_ordinary_user(Workspace::sample, &scenario));
}

#[test]
fn an_ordinary_user_is_told_what_is_missing() {
    as_root(
        r#"chown 65534 . && chown -R 65534:65534 ws
        mount --bind /dev/null /etc/fuse.conf
        refused "'user_allow_other' is set in /etc/fuse.conf" nobody workfs mount --allow-other $MOUNT
        FUSERMOUNT_PATH=/absent refused 'install the fuse3 package' nobody workfs mount $MOUNT
        chmod 600 /dev/fuse
        refused '/dev/fuse: Permission denied' nobody workfs mount $MOUNT"#,
    );
}

#[test]
fn a_workspace_that_cannot_be_written_is_mounted_elsewhere() {
    as_root(
        r#"chown 65534 .
        refused 'give a mount point' nobody workfs mount ws
        nobody workfs shell ws -- grep -q decisions indexes/hits/retry.txt"#,
    );
}

#[test]
fn where_fusermount_refuses_shell_mounts_elsewhere_and_mount_says_how() {
    as_root(
        r#"chown 65534 . && chown -R 65534:65534 ws
        cat > refuser <<END
#!/bin/sh
for point; do :; done
case "\$point" in *'$PWD'*) echo 'fusermount3: mounting over filesystem type 0x01021997 is forbidden' >&2; exit 1; esac
exec fusermount3 "\$@"
END
        chmod 755 refuser
        export FUSERMOUNT_PATH=$PWD/refuser
        refused 'or use `workfs shell`' nobody workfs mount $MOUNT
        nobody workfs shell ws -- sh -c 'grep -q decisions indexes/hits/retry.txt && touch made'
        [[ -e ws/made && ! -e ws/indexes ]]"#,
    );
}

#[test]
fn other_users_learn_nothing_through_indexes() {
    as_root(
        r#"echo 'the password is quokka' > ws/secret.md && chmod 600 ws/secret.md
        mkdir ws/indexes && echo private > ws/indexes/own.txt && chmod 600 ws/indexes/own.txt
        workfs mount --allow-other $MOUNT
        cd "$ROOT/indexes"; workfs mark m; echo more >> ../secret.md
        for name in hits/quokka.txt search/quokka/secret.md grep/quokka.txt json/quokka.jsonl views/files.txt \
            about/secret.md.md 'sql/select 1.csv' catalog.sqlite status.json health.json own.txt \
            at/m/secret.md history/secret.md/* diff/m.diff; do
            # The owner's read leaves it in the kernel's caches.
            test -n "$(tr -d '\0' < "$name")"
            refused 'Permission denied' stranger cat "$name"
        done
        refused 'Permission denied' stranger stat catalog.sqlite
        refused 'Permission denied' stranger stat hits/quokka.txt
        refused 'Permission denied' stranger ls views
        refused 'Permission denied' stranger cat ../secret.md
        refused '' stranger workfs search quokka
        stranger cat README.md .ignore ../README.md"#,
    );
}

#[test]
fn mount_and_fstab_lines_work() {
    as_root(
        r#"point=$ROOT && [[ $MOUNT == ws ]] && point=$ROOT/indexes
        mkdir "$point"
        # mount clears PATH, so its helper looks only in the system's directories.
        mount --rbind .bin /usr/local/bin
        mount -t fuse.workfs "$PWD/ws" "$point"
        grep -q decisions "$ROOT/indexes/hits/retry.txt"
        findmnt -no OPTIONS "$point" | grep nosuid,nodev
        umount "$point"

        echo "$PWD/ws $point fuse.workfs defaults,nofail,allow_other,x-systemd.after=local-fs.target 0 0" > fstab
        mount --all --fstab fstab
        mount --all --fstab fstab
        same "$(workfs status --json | jq -c 'map(.allow_other)')" '[true]'"#,
    );
}
