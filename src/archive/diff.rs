//! What differs between two archives or directories.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fmt;
use std::io::Write;
use std::path::Path;

use super::disk::capture::{Capture, Scope};
use super::format::listing::shown_path;
use super::format::tree::{self, Content, TreeEntry};
use super::json::{Json, canonical};
use super::read::layout::{
    CONTEXT_LINKS, CONTEXTS_DIR, IMAGES_DIR, MANIFEST_FILE, SERVICES_DIR, WORKSPACE_DIR,
    context_name,
};
use super::work::Work;
use super::{Archive, Job};
use crate::patch::{self, Version};
use crate::tree::{DirTree, Tree};
use crate::{Context, Digest, RelPath, Result};

/// Both versions of a file are held in memory for its patch.
const LARGEST_PATCHED: u64 = 64 << 20;

/// How something in the second source stands to the first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    /// Only the second has it.
    Added,
    /// Only the first has it.
    Removed,
    /// Its content or type differs.
    Changed,
    /// Only its mode, owner, time or hard links differ.
    Metadata,
}

/// A path that differs.
#[derive(Debug)]
pub struct PathChange {
    /// From the root of the layout, or of the workspace when a plain directory is compared.
    pub path: RelPath,
    /// How it differs.
    pub change: Change,
    /// The metadata that differs, such as `mode 644 -> 755`.
    pub details: Vec<String>,
}

/// A context, service or image that differs, or another member of the manifest.
#[derive(Debug)]
pub struct SubjectChange {
    /// `context`, `service`, `image` or `work`.
    pub subject: &'static str,
    /// Its key or name; for `work`, the member of the manifest.
    pub name: String,
    /// How it differs.
    pub change: Change,
}

/// All that differs between two sources.
pub struct Difference {
    /// In path order.
    pub paths: Vec<PathChange>,
    /// Empty when a plain directory is compared.
    pub subjects: Vec<SubjectChange>,
    sides: [Side; 2],
}

impl fmt::Debug for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Difference")
            .field("paths", &self.paths)
            .field("subjects", &self.subjects)
            .finish_non_exhaustive()
    }
}

impl Difference {
    /// The patch in git's format for one of the paths. It is empty if git would see no change.
    pub fn patch(&self, change: &PathChange) -> Result<Vec<u8>> {
        let path = &change.path;
        let [old, new] = self.sides.each_ref().map(|side| side.entry(path));
        let is_large = |entry: &TreeEntry| matches!(entry.content, Content::File { size, .. } if size > LARGEST_PATCHED);
        let (mut patch, mut contents) = (Vec::new(), [Vec::new(), Vec::new()]);
        if change.change != Change::Metadata {
            if old.into_iter().chain(new).any(is_large) {
                writeln!(patch, "File {path} is too large for a patch")?;
                return Ok(patch);
            }
            contents = [self.sides[0].content(old)?, self.sides[1].content(new)?];
        }
        let [old, new] = [(old, &contents[0]), (new, &contents[1])].map(|(entry, content)| {
            match &entry?.content {
                Content::File { .. } => Some(Version::file(content, entry?.attrs.mode)),
                Content::Symlink(target) => Some(Version::symlink(target)),
                Content::Dir | Content::Special => None,
            }
        });
        patch::write(&mut patch, path, old, new)?;
        Ok(patch)
    }
}

/// Compares two archives, imported Works or plain directories. No content of an archive is read.
pub fn diff(first: &Path, second: &Path, job: &Job) -> Result<Difference> {
    let mut sides = [Side::open(first, job)?, Side::open(second, job)?];
    let is_mixed = sides[0].facts.is_some() != sides[1].facts.is_some();
    if is_mixed {
        sides.iter_mut().for_each(Side::narrow_to_workspace);
    }
    let paths = compare(&sides[0].entries, &sides[1].entries);
    let subjects = match (&sides[0].facts, &sides[1].facts) {
        (Some(first), Some(second)) => compare_subjects(first, second, &paths),
        _ => Vec::new(),
    };
    Ok(Difference {
        paths,
        subjects,
        sides,
    })
}

/// For each subject and name, what the manifest says about it that no file shows.
type Facts = BTreeMap<(&'static str, String), Digest>;

struct Side {
    /// In path order.
    entries: Vec<TreeEntry>,
    /// `None` for a plain directory.
    facts: Option<Facts>,
    tree: Box<dyn Tree>,
    /// The directory of `tree` that the paths of `entries` start from.
    top: RelPath,
}

impl Side {
    fn open(path: &Path, job: &Job) -> Result<Self> {
        if !path.is_dir() {
            let archive = Archive::open(path)?;
            let facts = Some(facts(archive.manifest().json()));
            return Ok(Self::new(archive.entries(), facts, archive));
        }
        let (work, tree) = (Work::find(path)?, DirTree::open(path)?);
        let mut capture = Capture::list(path, &Scope::all_of(RelPath::root()), job)?;
        capture.read_all(job)?;
        let Some(work) = work else {
            return Ok(Self::new(capture.entries(), None, tree));
        };
        let mut head = work.head.clone();
        head["contexts"] = work.contexts().map(|known| known.row.clone()).collect();
        for (link, member) in CONTEXT_LINKS {
            let context = work.pointed_at(link).ok().flatten();
            head[member] = context.as_ref().map(|context| context.key()).into();
        }
        let facts = facts(Json::of_checked(&head.to_string()));
        Ok(Self::new(work.entries_now(&capture)?, Some(facts), tree))
    }

    fn new(mut entries: Vec<TreeEntry>, facts: Option<Facts>, tree: impl Tree + 'static) -> Self {
        // The manifest differs whenever anything does. `facts` has what only it says.
        if facts.is_some() {
            entries.retain(|entry| entry.path.as_bytes() != MANIFEST_FILE.as_bytes());
        }
        Self {
            entries,
            facts,
            tree: Box::new(tree),
            top: RelPath::root(),
        }
    }

    /// Leaves what a plain directory and a Work have in common. Owners are not part of that: those
    /// of a Work are numbers inside its container.
    fn narrow_to_workspace(&mut self) {
        if self.facts.take().is_some() {
            self.top = RelPath::root().join(WORKSPACE_DIR);
            self.entries = below(&self.entries, &self.top);
        }
        for TreeEntry { attrs, .. } in &mut self.entries {
            (attrs.uid, attrs.gid) = (0, 0);
        }
    }

    fn entry(&self, path: &RelPath) -> Option<&TreeEntry> {
        tree::find(&self.entries, path)
    }

    /// The bytes of a file, and none for anything else.
    fn content(&self, entry: Option<&TreeEntry>) -> Result<Vec<u8>> {
        match entry {
            Some(TreeEntry {
                path,
                content: Content::File { .. },
                ..
            }) => {
                let path = self.top.join(shown_path(path));
                self.tree.read(&path, LARGEST_PATCHED).context(&path)
            }
            _ => Ok(Vec::new()),
        }
    }
}

fn facts(manifest: Json<'_>) -> Facts {
    let mut facts = Facts::new();
    let mut add = |subject, name: &str, fact: &str| {
        facts.insert((subject, name.to_owned()), Digest::of(fact.as_bytes()));
    };
    for context in manifest.list("contexts") {
        let name = context_name(&context.get("key").str());
        add("context", &name, &context.get("imageKey").str());
    }
    manifest
        .get("services")
        .column("name")
        .for_each(|name| add("service", &name, ""));
    manifest
        .get("images")
        .column("key")
        .for_each(|key| add("image", &key, ""));
    let bindings = manifest.get("bindings");
    let secrets: Vec<_> = bindings.get("secrets").column("key").collect();
    add("work", "secrets", &secrets.join(" "));
    let mut add_json = |name, json: Json<'_>| add("work", name, &canonical(&json.to_value()));
    add_json("models", bindings.get("models"));
    for member in ["sourceName", "compatibility", "quotaReservations"] {
        add_json(member, manifest.get(member));
    }
    for (_, member) in CONTEXT_LINKS {
        add_json(member, manifest.get(member));
    }
    let users = manifest
        .list("volumes")
        .flat_map(|v| v.list("serviceRefKeys"));
    let users: Vec<_> = users.map(Json::str).collect();
    add("work", "serviceRefKeys", &users.join(" "));
    facts
}

fn compare_subjects(first: &Facts, second: &Facts, paths: &[PathChange]) -> Vec<SubjectChange> {
    let subject_of = |path: &'_ RelPath| {
        let mut names = path.names().map(String::from_utf8_lossy);
        let subject = match &*names.next()? {
            CONTEXTS_DIR => "context",
            SERVICES_DIR => "service",
            IMAGES_DIR => "image",
            _ => return None,
        };
        Some((subject, names.next()?.into_owned()))
    };
    let touched: BTreeSet<_> = paths.iter().filter_map(|c| subject_of(&c.path)).collect();
    let all: BTreeSet<_> = first.keys().chain(second.keys()).collect();
    let describe = |key: &(&'static str, String)| {
        let change = match (first.get(key), second.get(key)) {
            (None, _) => Change::Added,
            (_, None) => Change::Removed,
            (first, second) if first != second || touched.contains(key) => Change::Changed,
            _ => return None,
        };
        Some(SubjectChange {
            subject: key.0,
            name: key.1.clone(),
            change,
        })
    };
    all.into_iter().filter_map(describe).collect()
}

/// The entries at and below `dir`, with their paths from it.
pub(super) fn below(entries: &[TreeEntry], dir: &RelPath) -> Vec<TreeEntry> {
    let rebase = |entry: &TreeEntry| {
        let path = RelPath::root().join(entry.path.below(dir)?);
        let link = entry
            .link
            .as_ref()
            .and_then(|link| RelPath::new(link.below(dir)?).ok());
        Some(TreeEntry {
            path,
            link,
            ..entry.clone()
        })
    };
    entries.iter().filter_map(rebase).collect()
}

/// Compares two lists that are in path order.
pub(super) fn compare(first: &[TreeEntry], second: &[TreeEntry]) -> Vec<PathChange> {
    let (mut first, mut second) = (first.iter().peekable(), second.iter().peekable());
    // An inode goes by the first of its names that both sides have.
    let mut inodes: [HashMap<&RelPath, &RelPath>; 2] = Default::default();
    let mut changes = Vec::new();
    while let Some(path) = first
        .peek()
        .into_iter()
        .chain(second.peek())
        .map(|entry| &entry.path)
        .min()
    {
        let then = first.next_if(|entry| entry.path == *path);
        let now = second.next_if(|entry| entry.path == *path);
        let (change, details) = match (then, now) {
            (Some(then), Some(now)) => {
                let [a, b] = [(0, then), (1, now)].map(|(side, entry)| {
                    let file = entry.link.as_ref().unwrap_or(path);
                    *inodes[side].entry(file).or_insert(path)
                });
                let mut details = metadata_changes(then, now);
                details.extend((a != b).then(|| "hard links".to_owned()));
                match then.content == now.content {
                    true if details.is_empty() => continue,
                    true => (Change::Metadata, details),
                    false => (Change::Changed, Vec::new()),
                }
            }
            (Some(_), None) => (Change::Removed, Vec::new()),
            (None, _) => (Change::Added, Vec::new()),
        };
        changes.push(PathChange {
            path: path.clone(),
            change,
            details,
        });
    }
    changes
}

fn metadata_changes(then: &TreeEntry, now: &TreeEntry) -> Vec<String> {
    let (a, b) = (then.attrs, now.attrs);
    let mut details = Vec::new();
    if a.mode != b.mode {
        details.push(format!("mode {:o} -> {:o}", a.mode, b.mode));
    }
    if (a.uid, a.gid) != (b.uid, b.gid) {
        details.push(format!("owner {}:{} -> {}:{}", a.uid, a.gid, b.uid, b.gid));
    }
    // A directory's time follows from changes to its entries, which are reported themselves.
    if a.mtime_ns != b.mtime_ns && now.content != Content::Dir {
        details.push("mtime".to_owned());
    }
    details
}
