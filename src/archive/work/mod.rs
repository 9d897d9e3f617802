//! An imported Work: a directory in the mounted layout, with a record of what it was made from.

mod baseline;
pub mod checks;
mod contexts;
pub mod edits;
pub mod record;

use std::collections::HashMap;
use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde_json::Value;

use self::baseline::Baseline;
pub use self::contexts::{NEVER_STARTED, parse_configuration};
use self::record::{RECORD_FILE, Record};
use super::disk::capture::Capture;
use super::disk::staging;
use super::format::limits;
use super::format::manifest::Manifest;
use super::format::tree::{Content, TreeEntry};
use super::json;
use super::read::layout::{
    self, CONFIGURATION_FILE, CONTEXTS_DIR, Item, MANIFEST_FILE, PACKAGES_DIR, SKILLS_DIR,
};
use crate::tree::{DirTree, Kind, Tree};
use crate::{Context, Digest, Error, RelPath, Result};

pub struct Work {
    pub path: PathBuf,
    pub record: Record,
    /// The archive's manifest as it was imported, and what that put where.
    pub manifest: Manifest,
    pub places: Vec<(RelPath, Item)>,
    /// The imported manifest without `blobs`, ready to be changed.
    pub head: Value,
    /// The user and group who imported it, and who own the files if their owners were not restored.
    importer: (u32, u32),
    handle: File,
}

/// A context as it was imported, drafted or applied.
pub struct KnownContext<'a> {
    pub row: &'a Value,
    pub dir: RelPath,
    pub editable: bool,
}

impl KnownContext<'_> {
    pub fn key(&self) -> &str {
        text(&self.row["key"])
    }
}

impl Work {
    /// Opens the directory at `path` if it is an imported Work.
    pub fn find(path: &Path) -> Result<Option<Self>> {
        let dir = DirTree::open(path).with_context(|| path.display())?;
        let has = |name: &str| dir.stat(&RelPath::root().join(name)).is_ok();
        if !(has(RECORD_FILE) && (has(CONTEXTS_DIR) || has(MANIFEST_FILE))) {
            return Ok(None);
        }
        let record_path = path.join(RECORD_FILE);
        let mut record = match Record::read(&record_path) {
            Ok(record) => record,
            // Somebody else's work.json.
            Err(_) if !has("contexts/desired") => return Ok(None),
            Err(error) => return Err(error).context(record_path.display()),
        };
        // Deleting a draft's directory discards it.
        record
            .drafts
            .retain(|draft| draft.applied || dir.stat(&context_dir(&draft.context)).is_ok());

        let text = dir.read(&RelPath::root().join(MANIFEST_FILE), limits::DOCUMENT.0);
        let text = text
            .ok()
            .filter(|text| Digest::of(text) == record.origin.manifest_digest);
        let text = text.ok_or_else(|| {
            not_editable(path.join(MANIFEST_FILE).display(), "changed or removed")
        })?;
        let manifest = Manifest::parse(record.origin.format_version, &text)?;
        let owner = record_path.metadata()?;
        Ok(Some(Self {
            path: path.to_owned(),
            places: layout::items(&manifest)?,
            head: manifest.json().to_value(),
            importer: (owner.uid(), owner.gid()),
            handle: File::open(path)?,
            manifest,
            record,
        }))
    }

    /// Opens an imported Work in order to change it. No other command can until it is dropped.
    pub fn open_locked(path: &Path) -> Result<Self> {
        let handle = File::open(path)?;
        staging::lock(&handle, path)?;
        let message = "it is not an imported Work; make one with `workfs import FILE DIR`";
        let work = if path.is_dir() {
            Self::find(path)?
        } else {
            None
        };
        let work = work.ok_or_else(|| Error::invalid(message))?;
        Ok(Self { handle, ..work })
    }

    pub fn save_record(&self) -> Result<()> {
        self.record.write(&self.path.join(RECORD_FILE))?;
        Ok(self.handle.sync_all()?)
    }

    /// The imported contexts, then the drafts from oldest to newest.
    pub fn contexts(&self) -> impl Iterator<Item = KnownContext<'_>> {
        let imported = items(&self.head["contexts"]).map(|row| (row, false));
        let drafts = self
            .record
            .drafts
            .iter()
            .map(|draft| (&draft.context, !draft.applied));
        imported.chain(drafts).map(|(row, editable)| KnownContext {
            row,
            dir: context_dir(row),
            editable,
        })
    }

    /// The context that `contexts/active` or `contexts/desired` points at, if the link is there.
    pub fn pointed_at(&self, link: &str) -> Result<Option<KnownContext<'_>>> {
        let path = self.path.join(CONTEXTS_DIR).join(link);
        let target = match path.read_link() {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => return Ok(None),
            target => target.ok(),
        };
        let is_target = |context: &KnownContext<'_>| {
            target.as_deref() == context.dir.as_path().file_name().map(Path::new)
        };
        let found = self.contexts().find(is_target);
        found.map(Some).ok_or_else(|| dangling(&path))
    }

    pub fn desired(&self) -> Result<KnownContext<'_>> {
        let missing = || dangling(&self.path.join(CONTEXTS_DIR).join("desired"));
        self.pointed_at("desired")?.ok_or_else(missing)
    }

    /// Points `contexts/LINK` at the context in `dir`, in one step.
    pub fn point(&self, link: &str, dir: &RelPath) -> Result<()> {
        let contexts = self.path.join(CONTEXTS_DIR);
        let next = staging::partial_path(&contexts.join(link));
        let _ = std::fs::remove_file(&next);
        rustix::fs::symlink(dir.name(), &next)?;
        std::fs::rename(next, contexts.join(link))?;
        Ok(File::open(contexts)?.sync_all()?)
    }

    /// The directory and the recorded digest of each of a context's packages, by name.
    fn packages<'a>(&'a self, context: &KnownContext<'a>) -> Vec<(&'a str, RelPath, &'a Value)> {
        let package = |binding: &'a Value| {
            let mut artifacts = items(&self.head["piPackageArtifacts"]);
            let artifact = artifacts.find(|artifact| artifact["key"] == binding["artifactKey"])?;
            let name = text(&binding["name"]);
            let dir = context
                .dir
                .join(PACKAGES_DIR)
                .join(RelPath::new(name).ok()?);
            Some((name, dir, &artifact["treeDigest"]))
        };
        items(&context.row["packageBindings"])
            .filter_map(package)
            .collect()
    }

    /// The directory and the recorded digest of each tree.
    pub fn trees(&self) -> HashMap<RelPath, &Value> {
        let volume = |volume: &'_ Value| RelPath::root().join(text(&volume["role"]));
        let volumes = items(&self.head["volumes"]).map(|row| (volume(row), &row["tree"]));
        let mut trees: HashMap<_, _> = volumes.collect();
        for context in self.contexts() {
            trees.insert(context.dir.join(SKILLS_DIR), &context.row["skillsTree"]);
            let packages = self.packages(&context).into_iter();
            trees.extend(packages.map(|(_, dir, tree)| (dir, tree)));
        }
        trees
    }

    fn baseline(&self, digest: &Value) -> Result<Baseline> {
        Baseline::new(&self.record, text(digest), self.importer)
            .context(self.path.join(RECORD_FILE).display())
    }

    /// What was captured of the Work, in the form that an archive of it would have, in path order.
    pub fn entries_now(&self, capture: &Capture) -> Result<Vec<TreeEntry>> {
        let mut entries = Vec::new();
        let mut in_tree = vec![false; capture.found.len()];
        for (dir, digest) in self.trees() {
            let Some(root) = capture.position(&dir) else {
                continue;
            };
            in_tree[root] = true;
            in_tree[capture.below(&dir)].fill(true);
            let tree = self.baseline(digest)?.entries_now(capture, &dir);
            entries.extend(tree.into_iter().map(|entry| entry.moved_into(&dir)));
        }
        for (found, in_tree) in capture.found.iter().zip(in_tree) {
            if in_tree || is_bookkeeping(&found.path) {
                continue;
            }
            let mut content = found.entry(found.path.clone()).content;
            // An archive keeps what a configuration says, and not how it was laid out.
            if found.path.name() == CONFIGURATION_FILE.as_bytes()
                && found.meta.kind == Kind::File
                && found.meta.size <= limits::DOCUMENT.0
                && let Ok(configuration) = parse_configuration(&capture.load(found)?)
            {
                content = Content::of_bytes(&json::pretty(&configuration));
            }
            entries.push(TreeEntry::bare(found.path.clone(), content));
        }
        entries.sort_by(|a, b| a.path.cmp(&b.path));
        Ok(entries)
    }
}

/// Whether the entry at `path` is there for workfs's own sake: the root, the record, the directory
/// that an in-place mount leaves behind, or what a killed `draft` or `apply` did.
fn is_bookkeeping(path: &RelPath) -> bool {
    let mut names = path.names().map(String::from_utf8_lossy);
    match (names.next().as_deref(), names.next()) {
        (None | Some(RECORD_FILE | crate::workspace::INDEXES), None) => true,
        (Some(CONTEXTS_DIR), Some(name)) => staging::is_partial(&name),
        (Some(name), None) => staging::is_partial(name),
        _ => false,
    }
}

fn context_dir(row: &Value) -> RelPath {
    let name = RelPath::new(layout::context_name(text(&row["key"])));
    RelPath::root()
        .join(CONTEXTS_DIR)
        .join(name.unwrap_or_default())
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

/// The error for an edit to something that only piwork can change.
fn not_editable(path: impl std::fmt::Display, how: &str) -> Error {
    Error::invalid(format!(
        "{path} was {how}, and an export cannot carry that; \
         put back the original, which `workfs mount` of the imported archive shows"
    ))
}

fn dangling(link: &Path) -> Error {
    let link = link.display();
    Error::invalid(format!(
        "{link} is not a symlink to a context beside it; make it one with `ln -sfn KEY {link}`"
    ))
}
