//! The sources that one question covers.

use std::path::Path;

use rustc_hash::FxHashSet;

use super::Target;
use crate::source::Sessions;
use crate::{Error, ErrorKind, RelPath, Result};

/// Sources as the user chose them.
#[derive(Clone)]
pub struct Selection {
    pub named: Vec<Target>,
    pub sessions: Option<Sessions>,
    /// The sources whose sessions are meant. They need not be searched themselves.
    pub projects: Vec<Target>,
}

impl Selection {
    /// `named`, and their own projects' sessions if those are asked for.
    pub fn new(named: Vec<Target>, sessions: Option<Sessions>) -> Self {
        let projects = named.clone();
        Self {
            named,
            sessions,
            projects,
        }
    }

    /// Each source once: those that were named, and then the session logs as they are now.
    pub fn targets(&self) -> Result<Vec<Target>> {
        self.gather(false)
    }

    /// The same for a mount, which must also notice an agent's first session.
    pub fn lasting_targets(&self) -> Result<Vec<Target>> {
        self.gather(true)
    }

    fn gather(&self, future: bool) -> Result<Vec<Target>> {
        let mut candidates = self.named.clone();
        if let Some(sessions) = self.sessions {
            for project in &self.projects {
                let logs = project.open()?.session_sources(sessions, future)?;
                let is_covered = |logs: &Target| {
                    self.named
                        .iter()
                        .any(|it| logs.source.starts_with(&it.source))
                };
                let logs = logs.into_iter().map(Target::of_source);
                candidates.extend(logs.filter(|logs| !is_covered(logs)));
            }
        }
        if candidates.is_empty() {
            let message = "no workspace and no agent's sessions were found; name a source with -C";
            return Err(Error::new(ErrorKind::NotFound, message));
        }
        // An engine would wait for ever for an index that its twin has locked.
        let mut seen = FxHashSet::default();
        if candidates.len() > 1 {
            candidates.retain(|target| seen.insert(target.identity()));
        }
        Ok(candidates)
    }
}

/// The source that holds `path`, and the path in it. A relative path may start at any root.
pub fn find_path<'a>(targets: &'a [Target], path: &Path) -> Result<(&'a Target, RelPath)> {
    let mut holders = targets
        .iter()
        .filter_map(|it| Some((it, it.inside(path).ok()?)));
    let exists = |(target, inner): &(&Target, RelPath)| {
        let source = target.open();
        source.is_ok_and(|source| source.tree().stat(inner).is_ok())
    };
    let existing = (targets.len() > 1).then(|| holders.clone().find(exists));
    match existing.flatten().or_else(|| holders.next()) {
        Some(found) => Ok(found),
        None => Ok((&targets[0], targets[0].inside(path)?)),
    }
}
