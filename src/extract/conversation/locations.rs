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
    pub project: Option<Project>,
}

/// The directory whose sessions are wanted.
#[derive(Clone)]
pub struct Project {
    /// Absolute, and without symlinks.
    pub path: PathBuf,
    /// What lies below a home is other projects.
    holds_home: bool,
}

impl Project {
    /// Whether a session that was started in `directory` is this project's.
    pub(super) fn includes(&self, directory: &Path) -> bool {
        directory == self.path || (!self.holds_home && directory.starts_with(&self.path))
    }
}

/// Where the logs of `project` are, or with `all_projects`, those of every project. `project` is an
/// absolute path without symlinks.
pub fn log_dirs(project: &Path, all_projects: bool) -> Vec<LogDir> {
    let home = etcetera::home_dir().ok();
    let real_home = home.as_ref().and_then(|home| home.canonicalize().ok());
    let wanted = (!all_projects).then(|| Project {
        path: project.into(),
        holds_home: real_home.is_some_and(|home| home.starts_with(project)),
    });
    // The project's own logs stay its own when it is moved. But whoever can write in the project
    // can put a symlink to everybody's there.
    let path = project.join(FLEET_PI_SESSIONS);
    let is_own = !path.ancestors().any(Path::is_symlink);
    let mut dirs = vec![LogDir {
        path,
        agents: vec![&super::pi::Pi],
        project: wanted.clone().filter(|_| !is_own),
    }];
    let Some(home) = home else {
        return dirs;
    };
    for agent in LOGS.map(|log| log.0) {
        for path in agent.directories(&home) {
            match dirs.iter_mut().find(|dir| dir.path == path) {
                Some(known) => known.agents.push(agent),
                None => dirs.push(LogDir {
                    path,
                    agents: vec![agent],
                    project: wanted.clone(),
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
