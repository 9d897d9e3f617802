//! Where agents keep their logs, and which of those are one project's.

use std::io::Read;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;

use super::{Agent, LOGS, MAX_RECORD};
use crate::RelPath;
use crate::tree::{Reader, Tree};

/// Where Fleet Pi keeps the logs of the project that it runs in.
const FLEET_PI_SESSIONS: &str = ".fleet/sessions";

/// A directory in which an agent keeps logs, among other files. It may not exist yet.
pub struct LogDir {
    /// Where it is.
    pub path: PathBuf,
    /// The formats of the logs.
    agents: Vec<&'static dyn Agent>,
    /// Whose logs are wanted; `None` for all.
    pub project: Option<PathBuf>,
}

/// Where the logs of `project` are, or with `all_projects`, those of every project. `project` is an
/// absolute path without symlinks.
pub fn log_dirs(project: &Path, all_projects: bool) -> Vec<LogDir> {
    let mut dirs = vec![LogDir {
        path: project.join(FLEET_PI_SESSIONS),
        agents: vec![&super::pi::Pi],
        project: None,
    }];
    let Ok(home) = etcetera::home_dir() else {
        return dirs;
    };
    for agent in LOGS.map(|log| log.0) {
        for path in agent.directories(&home) {
            match dirs.iter_mut().find(|dir| dir.path == path) {
                Some(known) => known.agents.push(agent),
                None => dirs.push(LogDir {
                    path,
                    agents: vec![agent],
                    project: (!all_projects).then(|| project.into()),
                }),
            }
        }
    }
    dirs
}

impl LogDir {
    /// Whether the file at `path` in `tree`, which is or holds this directory, is a wanted log. `None` if it
    /// is too new to say; any other answer holds for as long as the file is appended to.
    pub fn holds(&self, tree: &dyn Tree, path: &RelPath) -> Option<bool> {
        let Some(agent) = self.agents.iter().find(|agent| agent.is_kept_at(path)) else {
            return Some(false);
        };
        match &self.project {
            Some(project) => agent.is_of_project(tree, path, project),
            None => Some(true),
        }
    }
}

/// The directory that an environment variable names.
pub(super) fn from_environment(name: &str) -> Option<PathBuf> {
    let value = std::env::var_os(name).filter(|value| !value.is_empty())?;
    std::path::absolute(value).ok()
}

/// The first string in a log that has this key. Nothing is parsed, and mostly one page is read,
/// since every log of every project is asked.
pub(super) fn first_member(tree: &dyn Tree, path: &RelPath, key: &str) -> Option<String> {
    let mut log = crate::extract::decompressed(path, Reader::new(tree.open(path).ok()?)).ok()?;
    let (key, mut start) = (format!("\"{key}\":"), Vec::new());
    while start.len() < MAX_RECORD {
        let more = start.len().max(4096) as u64;
        if log.by_ref().take(more).read_to_end(&mut start).ok()? == 0 {
            break;
        }
        let string_at = |at: usize| {
            let json = serde_json::Deserializer::from_slice(&start[at + key.len()..]);
            json.into_iter().next()?.ok()
        };
        if let Some(value) = start.find_iter(&key).find_map(string_at) {
            return Some(value);
        }
    }
    None
}
