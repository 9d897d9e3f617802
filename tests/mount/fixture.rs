//! A copy of the sample workspace in `ws/`, and ways to mount it.

use std::ops::Deref;
use std::path::Path;

use serde_json::Value;

use crate::common::{Ran, Sandbox, fuse_available, skip};

/// Shell functions for the scripts of all tests.
const PRELUDE: &str = r#"
# Runs a command that must fail with these words on stderr.
refused() {
    local words=$1 said
    shift
    if said=$("$@" 2>&1 >/dev/null); then echo "succeeded: $*" >&2; return 1; fi
    [[ $said == *"$words"* ]] || { echo "$*: $said" >&2; return 1; }
}
# Waits for what is promised to happen soon, though not at once.
eventually() { for _ in {1..1500}; do "$@" && return; sleep 0.02; done; return 1; }
same() { [[ $1 == "$2" ]] || { printf 'expected: %s\n     got: %s\n' "$2" "$1" >&2; return 1; }; }
is_unmounted() { ! grep -qF " $PWD/" /proc/self/mounts; }
is_gone() { ! grep -qs '^State:.[^Z]' "/proc/$1/status"; }
daemon_pid() { workfs status --json | jq '.[0].pid'; }
trap 'echo "failed: $BASH_COMMAND" >&2' ERR
"#;

pub struct Workspace {
    sandbox: Sandbox,
    /// The arguments of `workfs mount`.
    arguments: &'static str,
    /// Where the workspace is seen, below the sandbox.
    pub root: &'static str,
}

impl Workspace {
    /// The sample, not mounted. `None` where nothing can be.
    pub fn sample() -> Option<Self> {
        Self::copy_of(&Path::new(env!("CARGO_MANIFEST_DIR")).join("examples/agent-workspace"))
    }

    pub fn copy_of(original: &Path) -> Option<Self> {
        let sandbox = fuse_available().then(Sandbox::new)?;
        sandbox
            .sh(&format!(
                "cp -r --no-preserve=mode '{}' ws",
                original.display()
            ))
            .ok();
        Some(Self {
            sandbox,
            arguments: "ws",
            root: "ws",
        })
    }

    /// One workspace from `make` to be mounted in place, and one to be mounted in full.
    pub fn in_both_modes(make: impl Fn() -> Option<Self>) -> impl Iterator<Item = Self> {
        [("ws", "ws"), ("ws mnt", "mnt")]
            .into_iter()
            .filter_map(move |(arguments, root)| {
                eprintln!("workfs mount {arguments}");
                Some(Self {
                    arguments,
                    root,
                    ..make()?
                })
            })
    }

    /// The sample, mounted in each mode in turn.
    pub fn mounted() -> impl Iterator<Item = Self> {
        Self::in_both_modes(Self::sample)
            .inspect(|workspace| drop(workspace.run("workfs mount $MOUNT").ok()))
    }

    /// Runs a script in the sandbox. `$MOUNT` is what to mount, and `$ROOT` where it is then seen.
    pub fn run(&self, script: &str) -> Ran {
        self.run_under(&[], script)
    }

    /// Runs a script through `wrapper`, such as `unshare`.
    pub fn run_under(&self, wrapper: &[&str], script: &str) -> Ran {
        let mut command = self.command("env");
        command
            .args(wrapper)
            .args(["bash", "-Eeuo", "pipefail", "-c"])
            .arg(format!("{PRELUDE}{script}"));
        command
            .env("MOUNT", self.arguments)
            .env("ROOT", self.path(self.root));
        command.output().unwrap().into()
    }

    /// Runs a script as root of a new user and mount namespace, where the machine allows that.
    pub fn run_in_namespace(&self, script: &str) {
        let unshare = ["unshare", "--user", "--map-root-user", "--mount"];
        if self.run_under(&unshare, "true").code != 0 {
            return skip("user namespaces are not allowed");
        }
        self.run_under(&unshare, &unmounting(script)).ok();
    }

    /// What `workfs status --json` says of the only mount.
    pub fn status(&self) -> Value {
        let all: Vec<Value> = serde_json::from_str(&self.run("workfs status --json").ok()).unwrap();
        let [only] = all.try_into().unwrap();
        only
    }
}

/// The sandbox cannot see the mounts of another namespace, so a script there clears its own.
pub fn unmounting(script: &str) -> String {
    let points = r#"findmnt -rno TARGET -t fuse.workfs | grep -F "$SANDBOX/""#;
    format!(
        "SANDBOX=$PWD; trap '{points} | xargs -rn1 workfs unmount --force || true' EXIT\n{script}"
    )
}

impl Deref for Workspace {
    type Target = Sandbox;

    fn deref(&self) -> &Sandbox {
        &self.sandbox
    }
}

/// Runs `script` on the mounted sample, in both modes.
pub fn when_mounted(script: &str) {
    for workspace in Workspace::mounted() {
        workspace.run(script).ok();
    }
}

/// Runs `script`, which does its own mounting, on the sample in both modes.
pub fn in_both_modes(script: &str) {
    for workspace in Workspace::in_both_modes(Workspace::sample) {
        workspace.run(script).ok();
    }
}

/// Runs `script` beside the sample, with nothing mounted.
pub fn with_sample(script: &str) {
    if let Some(workspace) = Workspace::sample() {
        workspace.run(script).ok();
    }
}
