//! The session logs that agents keep outside a workspace, as sources of their own.
//!
//! An agent keeps every project's logs in one directory. The tree here shows only the wanted ones,
//! so no other reaches the index, its statistics or an answer.

use std::collections::HashMap;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::{Backing, Source};
use crate::extract::conversation::locations::{LogDir, log_dirs};
use crate::tree::{DirEntry, DirTree, Kind, Meta, ReadAt, Tree};
use crate::workspace::{DIR_NAME, Layout};
use crate::{Context, RelPath, Result};

/// Whose session logs are wanted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Sessions {
    /// Those of sessions that ran in the source's project, or below it.
    OfProject,
    /// Those of every project.
    All,
}

impl Source {
    /// The directory that agents work in: the one that holds `agent-workspace/`, or the source itself.
    fn project(&self) -> &Path {
        let parent = self.path.parent().filter(|_| self.path.ends_with(DIR_NAME));
        parent.unwrap_or(&self.path)
    }

    /// A source for each directory in which an agent keeps logs.
    /// With `future`, also for those that do not exist yet, as a live engine needs.
    pub fn session_sources(&self, wanted: Sessions, future: bool) -> Result<Vec<Arc<Self>>> {
        let mut sources = Vec::new();
        for logs in log_dirs(self.project(), wanted == Sessions::All) {
            let opening = || format!("cannot open {}", logs.path.display());
            let existing = logs.path.ancestors().find(|dir| dir.is_dir());
            let Some(top) = existing.filter(|&dir| future || dir == logs.path) else {
                continue;
            };
            let missing = logs.path.strip_prefix(top).unwrap_or(Path::new(""));
            let path = top.canonicalize().with_context(opening)?;
            let tree = LogTree {
                dir: Arc::new(DirTree::open(&path).with_context(opening)?),
                below: RelPath::new(missing.as_os_str().as_bytes())?,
                logs,
                verdicts: Mutex::default(),
            };
            sources.push(Arc::new(Self {
                path,
                backing: Backing::Logs(Box::new(tree)),
                layout: Layout::default(),
            }));
        }
        Ok(sources)
    }
}

pub(super) struct LogTree {
    /// The directory of the logs or, if that did not exist, the nearest one above it.
    pub dir: Arc<DirTree>,
    /// Where the directory of the logs is in `dir`.
    below: RelPath,
    logs: LogDir,
    /// Whether each file that was asked about is a wanted log.
    verdicts: Mutex<HashMap<(RelPath, u64), bool>>,
}

impl LogTree {
    /// Tells this tree from every other view of the same directory.
    pub fn identity(&self) -> Vec<u8> {
        let project = self
            .logs
            .project
            .as_ref()
            .map_or(Path::new(""), |it| &it.path);
        [
            b"\0logs",
            self.below.as_bytes(),
            project.as_os_str().as_bytes(),
        ]
        .join(&0)
    }

    fn shows(&self, path: &RelPath, meta: &Meta) -> bool {
        let is_inside = path.starts_with(&self.below);
        if meta.kind != Kind::File || !is_inside {
            return meta.kind == Kind::Dir && (is_inside || self.below.starts_with(path));
        }
        let key = (path.clone(), meta.ino);
        if let Some(&known) = self.verdicts.lock().get(&key) {
            return known;
        }
        let verdict = self.logs.holds(&*self.dir, path);
        self.verdicts
            .lock()
            .extend(verdict.map(|verdict| (key, verdict)));
        verdict == Some(true)
    }
}

impl Tree for LogTree {
    fn stat(&self, path: &RelPath) -> io::Result<Meta> {
        let meta = Some(self.dir.stat(path)?).filter(|meta| self.shows(path, meta));
        meta.ok_or_else(|| rustix::io::Errno::NOENT.into())
    }

    fn list(&self, dir: &RelPath) -> io::Result<Vec<DirEntry>> {
        // Above the logs lies a home or a project, whose other entries are none of our business.
        if let Some(next) = self.below.names().nth(dir.names().count()) {
            let found = self.stat(&dir.join(next)).ok();
            return Ok(Vec::from_iter(found.map(|meta| DirEntry {
                name: next.into(),
                meta,
            })));
        }
        let mut entries = self.dir.list(dir)?;
        entries.retain(|entry| self.shows(&dir.join(&entry.name), &entry.meta));
        Ok(entries)
    }

    fn open(&self, file: &RelPath) -> io::Result<Box<dyn ReadAt>> {
        self.stat(file)?;
        self.dir.open(file)
    }

    fn read_link(&self, _: &RelPath) -> io::Result<Vec<u8>> {
        Err(rustix::io::Errno::NOENT.into())
    }
}
