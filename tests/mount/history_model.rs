//! Seeded: after any edits, marks, restarts and kills, each mark still is the tree as it was then.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::thread;
use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use crate::fixture::Workspace;

/// Few, and some inside others, so that steps meet and files and directories change places.
const PATHS: [&str; 7] = ["a.md", "b.tmp", "d", "d/a.md", "d/e", "d/e/f.bin", "g/h"];

/// Each file's content, and whether it is executable.
type Files = BTreeMap<PathBuf, (Vec<u8>, bool)>;

#[derive(Clone, Debug)]
enum Step {
    /// A command on these two paths, through the mount or behind it. It may fail.
    Edit(&'static str, [&'static str; 2], bool),
    Mark,
    Restore(prop::sample::Index),
    Search,
    /// Kills the mount this many milliseconds after the step before, and mounts again.
    Kill(u64),
    Unmount,
    Restart,
}

fn step() -> impl Strategy<Value = Step> {
    let edits = [
        "echo $N > $A",
        "echo same > $A",
        "echo $N >> $A",
        "printf '\\0%s' $N >> $A",
        ": > $A",
        "sed -i s/^/x/ $A",
        "[ -f $A ] && chmod +x $A",
        "[ -f $A ] && chmod -x $A",
        "rm -r $A",
        "mv -T $A $B",
        "cp -pT $A $B",
        "ln -fT $A $B",
    ];
    let path = || prop::sample::select(&PATHS[..]);
    let edit = (
        prop::sample::select(edits.to_vec()),
        [path(), path()],
        any::<bool>(),
    );
    prop_oneof![
        24 => edit.prop_map(|(command, paths, behind)| Step::Edit(command, paths, behind)),
        5 => Just(Step::Mark),
        2 => any::<prop::sample::Index>().prop_map(Step::Restore),
        2 => Just(Step::Search),
        1 => Just(Step::Unmount),
        1 => Just(Step::Restart),
        2 => (0..60_u64).prop_map(Step::Kill),
    ]
}

fn files(root: &Path) -> Files {
    let (mut files, mut dirs) = (Files::new(), vec![root.to_owned()]);
    while let Some(dir) = dirs.pop() {
        for entry in fs::read_dir(dir).unwrap() {
            let path = entry.unwrap().path();
            let name = path.strip_prefix(root).unwrap().to_owned();
            if name.starts_with("indexes") || name.starts_with("scratch") {
                continue;
            }
            let metadata = path.metadata().unwrap();
            if metadata.is_dir() {
                dirs.push(path);
            } else {
                let is_executable = metadata.permissions().mode() & 0o100 != 0;
                files.insert(name, (fs::read(path).unwrap(), is_executable));
            }
        }
    }
    files
}

struct Model {
    workspace: Workspace,
    is_mounted: bool,
    marks: Vec<Files>,
}

impl Model {
    fn sh(&self, script: &str) {
        self.workspace.run(script).ok();
    }

    fn set_mounted(&mut self, mounted: bool) {
        match (std::mem::replace(&mut self.is_mounted, mounted), mounted) {
            (false, true) => self.sh("workfs mount $MOUNT"),
            (true, false) => self.sh(r#"workfs unmount "$ROOT""#),
            _ => {}
        }
    }

    fn restore(&self, mark: usize) {
        self.sh(&format!("workfs restore -C ws --at m{mark}"));
        assert_eq!(
            files(&self.workspace.path("ws")),
            self.marks[mark],
            "m{mark}"
        );
    }

    fn apply_diff_to_a_copy(&self, mark: usize) {
        self.sh(&format!(
            r#"rm -rf copy; mkdir copy; tar -C ws --exclude indexes -c . | tar -C copy -x; cd copy
            find . -mindepth 1 -type d -empty -delete
            git apply -R --allow-empty "$ROOT/indexes/diff/m{mark}.diff""#
        ));
        let copy = files(&self.workspace.path("copy"));
        assert_eq!(copy, self.marks[mark], "m{mark}.diff");
    }

    fn apply(&mut self, number: usize, step: &Step) {
        match step {
            Step::Edit(command, [a, b], behind) => {
                let root = if *behind || !self.is_mounted {
                    "ws"
                } else {
                    "$ROOT"
                };
                let make_dirs = "mkdir -p $(dirname $A) $(dirname $B)";
                self.sh(&format!(
                    "cd {root}; N={number} A={a} B={b}; ({make_dirs}; [ -e $A ] || echo $N > $A; {command}) || true"
                ));
            }
            Step::Mark => {
                self.sh(&format!("workfs mark -C ws m{}", self.marks.len()));
                self.marks.push(files(&self.workspace.path("ws")));
            }
            Step::Restore(mark) => self.restore(mark.index(self.marks.len())),
            Step::Search => self.sh("workfs search -C ws retry"),
            Step::Unmount => self.set_mounted(false),
            Step::Restart => {
                self.set_mounted(false);
                self.set_mounted(true);
            }
            Step::Kill(delay) => {
                thread::sleep(Duration::from_millis(*delay));
                if std::mem::take(&mut self.is_mounted) {
                    self.sh("pid=$(daemon_pid); kill -KILL $pid; eventually is_gone $pid");
                }
                self.set_mounted(true);
            }
        }
    }
}

fn check(workspace: Workspace, steps: &[Step]) {
    let mut model = Model {
        workspace,
        is_mounted: false,
        marks: Vec::new(),
    };
    let all = [Step::Restart, Step::Mark]
        .into_iter()
        .chain(steps.to_vec());
    for (number, step) in all.chain([Step::Mark, Step::Kill(0)]).enumerate() {
        model.apply(number, &step);
    }
    let at = model
        .workspace
        .path(model.workspace.root)
        .join("indexes/at");
    for mark in 0..model.marks.len() {
        assert_eq!(
            files(&at.join(format!("m{mark}"))),
            model.marks[mark],
            "m{mark}"
        );
        model.apply_diff_to_a_copy(mark);
        model.restore(mark);
    }
}

#[test]
fn every_mark_can_be_read_and_restored() {
    let chosen = |name| std::env::var(name).ok().map(|value| value.parse().unwrap());
    let config = Config {
        cases: chosen("PROPTEST_CASES").unwrap_or(4),
        rng_seed: RngSeed::Fixed(chosen("PROPTEST_RNG_SEED").unwrap_or(2026).into()),
        failure_persistence: None,
        max_shrink_iters: 30,
        ..Config::default()
    };
    proptest!(config, |(steps in prop::collection::vec(step(), 30..60))| {
        for workspace in Workspace::in_both_modes(Workspace::sample) {
            check(workspace, &steps);
        }
    });
}
