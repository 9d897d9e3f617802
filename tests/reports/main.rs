//! SQL, views, `about/`, conversations and provenance, through the real binary and real mounts.

#[path = "../common/mod.rs"]
mod common;

mod agents;
mod conversations;
mod fleet_pi;
mod provenance;
mod saved_files;
mod session_samples;
mod sql;
mod tool_calls;
mod vaults;
mod views;

use std::fs;
use std::ops::Deref;

use common::{Sandbox, fuse_available};
use serde_json::Value;

/// The source in every sandbox, and so the default of `-C`.
const SOURCE: &str = "agent-workspace";

/// A sandbox with a source.
struct Workspace(Sandbox);

impl Workspace {
    fn new(files: &[(&str, &str)]) -> Self {
        let workspace = Self(Sandbox::new());
        fs::create_dir(workspace.path(SOURCE)).unwrap();
        files
            .iter()
            .for_each(|(path, text)| workspace.put(path, text));
        workspace
    }

    /// The same, with its `indexes/` mounted in place; `None` where mounts cannot be tested.
    fn mounted(files: &[(&str, &str)]) -> Option<Self> {
        Self::new(files).mount()
    }

    fn mount(self) -> Option<Self> {
        fuse_available().then(|| self.workfs(&["mount", SOURCE]).ok())?;
        Some(self)
    }

    fn put(&self, path: &str, content: impl AsRef<[u8]>) {
        self.write(format!("{SOURCE}/{path}"), content);
    }

    /// A file of `indexes/`, with paths made relative to the source.
    #[track_caller]
    fn read(&self, path: &str) -> String {
        let ran = self
            .command("cat")
            .arg(format!("{SOURCE}/indexes/{path}"))
            .output()
            .unwrap();
        let root = format!("{}/", self.path(SOURCE).display());
        common::Ran::from(ran).ok().replace(&root, "")
    }

    /// The rows of a statement as CSV, without the header.
    #[track_caller]
    fn csv(&self, statement: &str) -> String {
        self.workfs(&["sql", statement])
            .ok()
            .split_once('\n')
            .unwrap()
            .1
            .into()
    }

    /// What a command prints with `--json`.
    #[track_caller]
    fn json(&self, args: &[&str]) -> Vec<Value> {
        json_lines(&self.workfs(&[args, &["--json"]].concat()).ok())
    }
}

impl Deref for Workspace {
    type Target = Sandbox;

    fn deref(&self) -> &Sandbox {
        &self.0
    }
}

fn json_lines(text: &str) -> Vec<Value> {
    text.lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}
