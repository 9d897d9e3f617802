//! Makes an archive of a plain directory or of an imported Work.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::defect::Locate;
use super::disk::capture::{Capture, Captured, Scope};
use super::format::tree::{self, TreeEntry};
use super::format::{image, limits};
use super::json::Json;
use super::read::layout::WORKSPACE_DIR;
use super::secrets::{self, Secrets};
use super::work::edits::Edits;
use super::work::{Work, items, record, text};
use super::write::pool::Pool;
use super::write::{Output, smallest_work};
use super::{Archive, Job};
use crate::escape::Escaped;
use crate::tree::{Kind, Tree};
use crate::{Context, Digest, Error, RelPath, Result};

/// How many of the paths that an archive cannot hold are named.
const MOST_NAMED: usize = 20;

/// How to export.
#[derive(Clone, Debug, Default)]
pub struct ExportOptions {
    /// Write V2, with each blob compressed.
    pub zstd: bool,
    /// For a plain directory: the archive that gives all but the workspace.
    pub base: Option<PathBuf>,
    /// For an imported Work: take edits to captured contexts too.
    pub rewrite_contexts: bool,
}

/// What an export wrote.
#[derive(Debug)]
pub struct Exported {
    /// The length of the file.
    pub size: u64,
    /// Whether all but the workspace is a placeholder, with no agent image that could run.
    pub is_minimal: bool,
    /// Content that the user took out in one place and that is still in the archive.
    pub remnants: Vec<Remnant>,
    /// What looks secret in it.
    pub secrets: Secrets,
    /// Why piwork would refuse it, for causes other than the user's edits.
    pub refusals: Vec<String>,
}

/// The same bytes, gone from some paths and left at others.
#[derive(Debug)]
pub struct Remnant {
    /// The files that were deleted or changed.
    pub gone: Vec<RelPath>,
    /// The files that still have those bytes.
    pub left: Vec<RelPath>,
}

/// Writes `dir` to the new file `file`, which appears only once it is whole.
pub fn export(dir: &Path, file: &Path, options: &ExportOptions, job: &Job) -> Result<Exported> {
    if !dir.metadata()?.is_dir() {
        return Err(Error::invalid("it is not a directory"));
    }
    let work = Work::find(dir)?;
    let base = open_base(dir, work.is_some(), options)?;
    let created_at = record::now()?;
    let output = Output::create(file, options.zstd)?;

    let own_files = output.inodes()?;
    let scope = Scope {
        start: RelPath::root(),
        skip: &|_, meta| own_files.contains(&(meta.dev, meta.ino)),
        most: limits::ENTRIES.0 * if work.is_some() { 2 } else { 1 },
    };
    let mut capture = Capture::list(dir, &scope, job)?;
    match &work {
        Some(work) => check_limits(&capture, work.trees().into_keys())?,
        None => check_limits(&capture, [RelPath::root()])?,
    }
    capture.read_and_screen(job, |path| work.is_none() || secrets::is_searched(path))?;
    check_storable(&capture)?;
    let mut secrets = Secrets::default();
    secrets.add_capture(&capture);
    if let Some(base) = &base {
        secrets.add_base(base)?;
    }
    secrets.sort();

    let (mut head, pool, remnants);
    if let Some(work) = &work {
        let mut edits = Edits::new(work, &capture, options.rewrite_contexts);
        edits.take_all()?;
        remnants = find_remnants(&edits, &capture);
        (head, pool) = (edits.head, edits.pool);
    } else {
        (head, pool) = around_workspace(dir, &capture, base.as_ref())?;
        remnants = Vec::new();
    }
    // A Work with no edits is the same snapshot still, and gives the same bytes.
    if work.as_ref().is_none_or(|work| work.head != head) {
        head["createdAt"] = created_at.into();
    }

    let refusals = refusals(&head, &pool)?;
    let size = output.write(&head, &pool, job)?;
    let (flushed, unchanged) = rayon::join(
        || output.staging.flush(),
        || capture.check_unchanged(&scope, job),
    );
    flushed.and(unchanged).and(job.cancel.check())?;
    output.staging.publish()?;
    Ok(Exported {
        size,
        is_minimal: work.is_none() && base.is_none(),
        remnants,
        secrets,
        refusals,
    })
}

fn refusals(head: &Value, pool: &Pool<'_>) -> Result<Vec<String>> {
    let mut refusals = Vec::new();
    for row in items(&head["images"]) {
        if items(&head["contexts"]).any(|context| context["imageKey"] == row["key"]) {
            let config = pool.load(text(&row["config"]))?;
            refusals.extend(image::refusal(text(&row["key"]), Json::parse(&config)?));
        }
    }
    let secrets = items(&head["bindings"]["secrets"]).map(|secret| text(&secret["key"]));
    refusals.extend(secrets.map(|key| {
        format!(
            "piwork refuses this archive, since it binds the secret {key}; take that out of \
             secretRefs in each context of an imported copy, and export with --rewrite-contexts"
        )
    }));
    Ok(refusals)
}

fn open_base(dir: &Path, is_work: bool, options: &ExportOptions) -> Result<Option<Archive>> {
    if options.rewrite_contexts && !is_work {
        let message = "--rewrite-contexts is for an imported Work, and this is a plain directory";
        return Err(Error::invalid(message));
    }
    let Some(base) = &options.base else {
        return Ok(None);
    };
    if is_work {
        let workspace = dir.join(WORKSPACE_DIR);
        return Err(Error::invalid(format!(
            "an imported Work has its own contexts and images; leave out --base, or export {}",
            workspace.display()
        )));
    }
    Archive::open_strictly(base)
        .map(Some)
        .with_context(|| base.display())
}

/// Checks the limits that need no content, before any is read.
fn check_limits(capture: &Capture, trees: impl IntoIterator<Item = RelPath>) -> Result<()> {
    let (mut entries, mut bytes) = (0, 0);
    for dir in trees {
        let mut inodes = HashSet::new();
        for (path, found) in capture.subtree(&dir) {
            limits::check_path(path.as_bytes()).within(|| capture.shown(&found.path))?;
            let is_new = found
                .shared_inode()
                .is_none_or(|inode| inodes.insert(inode));
            if found.meta.kind == Kind::File && is_new {
                bytes = found.meta.size.saturating_add(bytes);
            }
            entries += 1;
        }
    }
    limits::ENTRIES.check(entries)?;
    Ok(limits::RESTORED.check(bytes)?)
}

/// Refuses what the format cannot record, rather than lose it.
fn check_storable(capture: &Capture) -> Result<()> {
    let problem = |found: &Captured| {
        let what = match &found.xattr {
            Some(name) => format!("extended attributes: {}", Escaped(name)),
            None if found.meta.kind == Kind::Special => "a device, FIFO or socket".to_owned(),
            None => return None,
        };
        Some(format!("{} ({what})", capture.shown(&found.path)))
    };
    let mut problems = capture.found.iter().filter_map(problem);
    let mut named: Vec<_> = problems.by_ref().take(MOST_NAMED).collect();
    match problems.count() {
        0 if named.is_empty() => return Ok(()),
        0 => {}
        more => named.push(format!("and {more} more")),
    }
    Err(Error::invalid(format!(
        "an archive cannot hold special files, extended attributes, ACLs or capabilities; \
         remove these: {}",
        named.join(", ")
    )))
}

fn find_remnants(edits: &Edits<'_>, capture: &Capture) -> Vec<Remnant> {
    let mut gone: HashMap<Digest, Vec<RelPath>> = HashMap::new();
    for (path, digest) in &edits.replaced {
        gone.entry(*digest).or_default().push(path.clone());
    }
    gone.remove(&Digest::of(b""));
    let mut remnants: BTreeMap<&[RelPath], Vec<RelPath>> = BTreeMap::new();
    for found in &capture.found {
        if let Some(paths) = found.meta.digest.and_then(|digest| gone.get(&digest)) {
            remnants.entry(paths).or_default().push(found.path.clone());
        }
    }
    let remnant = |(gone, left): (&[RelPath], _)| Remnant {
        gone: gone.to_vec(),
        left,
    };
    remnants.into_iter().map(remnant).collect()
}

/// The manifest of a Work whose workspace is `capture`.
fn around_workspace<'a>(
    dir: &Path,
    capture: &'a Capture,
    base: Option<&'a Archive>,
) -> Result<(Value, Pool<'a>)> {
    let mut pool = Pool::default();
    base.inspect(|base| pool.add_archive(base));
    pool.add_capture(capture);
    let mut entries = capture.entries();
    if let Some(base) = base {
        // The agent owns the workspace, and must be able to write what is in it.
        let owner = base.stat(&RelPath::root().join(WORKSPACE_DIR))?;
        for TreeEntry { attrs, .. } in &mut entries {
            (attrs.uid, attrs.gid) = (owner.uid, owner.gid);
        }
    }
    let workspace = pool.add_tree(
        tree::write(&entries).within(|| "the list of files")?,
        &entries,
    );
    let mut head = match base {
        Some(base) => base.manifest().json().to_value(),
        None => smallest_work(&name_of(dir)?, &mut pool)?,
    };
    head["volumes"][1]["tree"] = json!(workspace);
    Ok((head, pool))
}

fn name_of(dir: &Path) -> Result<String> {
    let dir = dir.canonicalize()?;
    let name = dir.file_name().unwrap_or("work".as_ref());
    Ok(name.to_string_lossy().chars().take(128).collect())
}
