//! Compares a directory with the contract, and changes nothing.

use std::io::{self, ErrorKind};
use std::path::Path;

use serde::Serialize;

use super::bridge::{SETTINGS, Settings};
use super::contract::{self, DIR_NAME, MANIFEST, POLICIES, ROOT_FILES, SCRATCH_KEEPER};
use super::manifest;
use crate::tree::{Kind, Tree};
use crate::{Error, RelPath};

const MANIFEST_LIMIT: u64 = 1 << 20;
const RUN_INIT: &str = "run `workfs init`";
const REPLACE_MANIFEST: &str = "mend it, or remove it and run `workfs init`";

/// What a check of a workspace found.
#[derive(Clone, Debug, Serialize)]
pub struct Health {
    /// Degraded by any error or warning, and not by notes.
    pub status: Status,
    /// The directory that was checked.
    pub root: String,
    /// The worst first.
    pub diagnostics: Vec<Diagnostic>,
}

/// The verdict on a workspace.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    /// Fleet Pi can use it as it is.
    Ok,
    /// Something needs mending.
    Degraded,
}

/// One finding.
#[derive(Clone, Debug, Serialize)]
pub struct Diagnostic {
    /// How much it matters.
    pub severity: Severity,
    /// A stable name for the kind of finding; Fleet Pi's own, where it has one.
    pub code: &'static str,
    /// From the workspace's root.
    pub path: String,
    /// What is wrong with the path.
    pub message: String,
    /// How to mend it.
    pub remedy: String,
}

/// How much a finding matters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    /// Something stands in the contract's way.
    Error,
    /// A required file is missing or invalid.
    Warning,
    /// Worth knowing, and harmless.
    Note,
}

/// Checks `tree`, the directory at the absolute path `root`.
pub fn health(tree: &dyn Tree, root: &Path) -> Health {
    let mut check = Check {
        tree,
        root,
        diagnostics: Vec::new(),
    };
    check.workspace();
    let mut diagnostics = check.diagnostics;
    diagnostics.sort_by(|a, b| (a.severity, &a.path).cmp(&(b.severity, &b.path)));
    let harmless = diagnostics
        .iter()
        .all(|found| found.severity == Severity::Note);
    Health {
        status: if harmless {
            Status::Ok
        } else {
            Status::Degraded
        },
        root: root.to_string_lossy().into_owned(),
        diagnostics,
    }
}

struct Check<'a> {
    tree: &'a dyn Tree,
    root: &'a Path,
    diagnostics: Vec<Diagnostic>,
}

impl Check<'_> {
    fn workspace(&mut self) {
        let root = RelPath::root();
        let entries = match self.tree.list(&root) {
            Ok(entries) => entries,
            Err(error) => return self.unreadable("workspace-root-unavailable", &root, error),
        };
        // A mount makes `indexes/` in any directory.
        let is_sign = |name: &[u8]| {
            name != contract::INDEXES.as_bytes()
                && (contract::is_section(name) || name == MANIFEST.as_bytes())
        };
        if !entries.iter().any(|entry| is_sign(&entry.name)) {
            let message = "is not a Fleet Pi workspace, though it can be mounted and searched";
            let remedy = "run `workfs init` on it if it should be one";
            return self.add(Severity::Warning, "workspace-absent", root, message, remedy);
        }
        let mut reported: Vec<RelPath> = Vec::new();
        for dir in contract::required_dirs() {
            let is_implied = reported.iter().any(|parent| dir.starts_with(parent));
            if !is_implied && !self.require(&dir, Kind::Dir, Severity::Note) {
                reported.push(dir);
            }
        }
        for policy in POLICIES {
            self.require(&policy.path(), Kind::File, Severity::Warning);
        }
        self.require(&root.join(SCRATCH_KEEPER), Kind::File, Severity::Note);
        if self.require(&root.join(MANIFEST), Kind::File, Severity::Warning) {
            self.manifest(&root.join(MANIFEST));
        }
        for entry in entries {
            self.top_level_name(&root.join(entry.name));
        }
        // Under any other name, the project's settings are not about this workspace.
        if self.root.ends_with(DIR_NAME) {
            self.bridge();
        }
    }

    /// Reports unless `path` is of the `wanted` kind, and says whether it is.
    fn require(&mut self, path: &RelPath, wanted: Kind, if_missing: Severity) -> bool {
        let (noun, missing, wrong) = match wanted {
            Kind::Dir => (
                "directory",
                "workspace-directory-missing",
                "workspace-path-not-directory",
            ),
            _ => ("file", "workspace-file-missing", "workspace-path-not-file"),
        };
        match self.kind_of(path) {
            Ok(kind) if kind == wanted => return true,
            Ok(_) => {
                let remedy = "move it away and run `workfs init`";
                self.add(
                    Severity::Error,
                    wrong,
                    path,
                    format!("is not a {noun}"),
                    remedy,
                );
            }
            Err(error) if error.kind() == ErrorKind::NotFound => {
                self.add(
                    if_missing,
                    missing,
                    path,
                    format!("is a missing {noun}"),
                    RUN_INIT,
                );
            }
            // The parent has been reported.
            Err(error) if error.kind() == ErrorKind::NotADirectory => {}
            Err(error) => self.unreadable("workspace-path-unavailable", path, error),
        }
        false
    }

    /// Fleet Pi follows symlinks, which a tree does not.
    fn kind_of(&self, path: &RelPath) -> io::Result<Kind> {
        let found = self.tree.stat(path).map(|meta| meta.kind);
        if !matches!(found, Ok(Kind::Symlink)) && !found.as_ref().is_err_and(met_symlink) {
            return found;
        }
        match self.root.join(path.as_path()).metadata() {
            Ok(meta) if meta.is_dir() => Ok(Kind::Dir),
            Ok(meta) if meta.is_file() => Ok(Kind::File),
            Err(error) if found.is_err() => Err(error),
            _ => Ok(Kind::Special),
        }
    }

    fn manifest(&mut self, path: &RelPath) {
        let bytes = match self.tree.read(path, MANIFEST_LIMIT) {
            Err(error) if met_symlink(&error) => std::fs::read(self.root.join(MANIFEST)),
            read => read,
        };
        let parsed = bytes
            .map_err(|error| format!("cannot be read: {}", Error::from(error)))
            .and_then(|bytes| manifest::parse_strict(&bytes));
        let (code, messages) = match parsed {
            Err(fault) => ("workspace-manifest-read-failed", vec![fault]),
            Ok(value) => match manifest::faults(&value) {
                faults if faults.is_empty() => {
                    ("workspace-manifest-repeats", manifest::repeats(&value))
                }
                faults => ("workspace-manifest-invalid", faults),
            },
        };
        for message in messages {
            self.add(Severity::Warning, code, path, message, REPLACE_MANIFEST);
        }
    }

    fn top_level_name(&mut self, path: &RelPath) {
        let name = path.name();
        let is_known =
            contract::is_section(name) || ROOT_FILES.iter().any(|file| file.as_bytes() == name);
        if name == DIR_NAME.as_bytes() && self.tree.stat(&path.join(MANIFEST)).is_ok() {
            let message = "is a second workspace inside this one";
            let remedy =
                "keep one of the two, or Fleet Pi may put this one's extra files in quarantine";
            self.add(Severity::Note, "workspace-nested", path, message, remedy);
        } else if !is_known && !name.starts_with(b".") {
            let message = "is outside the contract, so Fleet Pi's tree view hides it";
            self.add(
                Severity::Note,
                "workspace-stray",
                path,
                message,
                "move it into a section",
            );
        }
    }

    fn bridge(&mut self) {
        let settings = match Settings::read(self.root) {
            Ok(settings) => settings,
            Err(fault) => {
                let remedy = "mend it, and save it as UTF-8 JSON without a byte order mark";
                return self.add(Severity::Error, "bridge-invalid", SETTINGS, fault, remedy);
            }
        };
        for gap in settings.gaps().iter().filter(|gap| gap.key_is_present) {
            let message = format!(
                "\"{}\" lacks {}, so Pi does not load it",
                gap.key, gap.entry
            );
            let remedy = "run `workfs init --bridge`";
            self.add(
                Severity::Warning,
                "bridge-unlinked",
                SETTINGS,
                message,
                remedy,
            );
        }
        if settings.lists("extensions", "pi/extensions/staged") {
            let message =
                "\"extensions\" lists pi/extensions/staged, so Pi runs what nobody enabled";
            self.add(
                Severity::Warning,
                "bridge-loads-staged",
                SETTINGS,
                message,
                "remove that entry",
            );
        }
    }

    fn unreadable(&mut self, code: &'static str, path: &RelPath, error: io::Error) {
        let message = format!("cannot be examined: {}", Error::from(error));
        self.add(
            Severity::Error,
            code,
            path,
            message,
            "check its permissions",
        );
    }

    fn add(
        &mut self,
        severity: Severity,
        code: &'static str,
        path: impl ToString,
        message: impl Into<String>,
        remedy: &str,
    ) {
        self.diagnostics.push(Diagnostic {
            severity,
            code,
            path: path.to_string(),
            message: message.into(),
            remedy: remedy.into(),
        });
    }
}

fn met_symlink(error: &io::Error) -> bool {
    error.raw_os_error() == Some(libc::ELOOP)
}
