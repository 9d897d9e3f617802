//! Makes an imported Work's desired context the active one.

use std::path::Path;

use serde_json::Value;

use super::diff::{self, Change, PathChange};
use super::disk::capture::{Capture, Scope};
use super::format::limits;
use super::format::tree::TreeEntry;
use super::read::layout::{CONFIGURATION_FILE, CONTEXTS_DIR, PRIVATE_DIR};
use super::work::edits::Edits;
use super::work::record::Record;
use super::work::{NEVER_STARTED, Work, checks, items, parse_configuration, text};
use super::{Job, json};
use crate::tree::Kind;
use crate::{Error, RelPath, Result};

/// The change that waits in a Work, which no other command can alter while this is held.
pub struct Pending {
    /// The key of the active context.
    pub active: String,
    /// The key of the desired context.
    pub desired: String,
    /// The keys of their images, if they differ.
    pub images: Option<(String, String)>,
    /// How the desired context's files differ from the active one's.
    pub changes: Vec<PendingChange>,
    work: Work,
    desired_dir: RelPath,
    /// The desired context's row in the manifest and the blob of its skills, as they were shown.
    row: Value,
    skills: Vec<u8>,
}

/// One path in which two contexts differ.
pub struct PendingChange {
    /// The path, from a context's directory, and how it differs.
    pub change: PathChange,
    /// The active and the desired text, for a text file of moderate size.
    pub texts: Option<(String, String)>,
}

impl Pending {
    /// Reads and checks the contexts of the Work in `dir`.
    pub fn find(dir: &Path, job: &Job) -> Result<Self> {
        let work = Work::open_locked(dir)?;
        let active = work.pointed_at("active")?;
        let active = active.ok_or_else(|| Error::invalid(NEVER_STARTED))?;
        let desired = work.desired()?;
        // An active context needs the private volume's databases.
        let needed = [CONTEXTS_DIR, PRIVATE_DIR].map(|dir| RelPath::root().join(dir));
        let scope = Scope {
            skip: &|path, _| !needed.iter().any(|dir| path.starts_with(dir)),
            ..Scope::all_of(RelPath::root())
        };
        let mut capture = Capture::list(dir, &scope, job)?;
        capture.read_all(job)?;
        // Whether history may be rewritten is for the export to ask.
        let mut edits = Edits::new(&work, &capture, true);
        edits.take_volume(PRIVATE_DIR)?;
        edits.take_contexts()?;
        edits.head["activeContext"] = desired.key().into();
        checks::manifest(&work, &edits.head)?;

        let row = items(&edits.head["contexts"]).find(|row| row["key"] == desired.key());
        let row = row.cloned().unwrap_or_default();
        let [from, to] = [&active, &desired].map(|c| text(&c.row["imageKey"]).to_owned());
        let all = work.entries_now(&capture)?;
        let changes = changes(&capture, &all, [&active.dir, &desired.dir])?;
        let skills = edits.pool.load(text(&row["skillsTree"]))?;
        let (active, desired, desired_dir) =
            (active.key().into(), desired.key().into(), desired.dir);
        drop(edits);
        Ok(Self {
            active,
            desired,
            images: (from != to).then_some((from, to)),
            changes,
            work,
            desired_dir,
            row,
            skills,
        })
    }

    /// Makes the desired context active. If it was a draft, it is history from now on.
    pub fn apply(mut self) -> Result<()> {
        let record = &mut self.work.record;
        let mut drafts = record.drafts.iter_mut().filter(|draft| !draft.applied);
        if let Some(draft) = drafts.find(|draft| draft.context["key"] == self.desired) {
            draft.applied = true;
            draft.context = self.row;
            record.trees.extend([Record::pack_tree(&self.skills)?]);
            self.work.save_record()?;
        }
        self.work.point("active", &self.desired_dir)
    }
}

fn changes(
    capture: &Capture,
    all: &[TreeEntry],
    dirs: [&RelPath; 2],
) -> Result<Vec<PendingChange>> {
    let [active, desired] = dirs.map(|dir| {
        let mut entries = diff::below(all, dir);
        entries
            .iter_mut()
            .for_each(|entry| entry.attrs.mtime_ns = 0);
        entries
    });
    let describe = |change: PathChange| {
        let [from, to] = dirs.map(|dir| text_of(capture, dir, &change.path));
        let texts = from?.zip(to?).filter(|_| change.change != Change::Metadata);
        Ok(PendingChange { change, texts })
    };
    diff::compare(&active, &desired)
        .into_iter()
        .map(describe)
        .collect()
}

/// The text at `path` in a context: empty if nothing is there, `None` if it is no text to show.
fn text_of(capture: &Capture, context: &RelPath, path: &RelPath) -> Result<Option<String>> {
    let Some(index) = capture.position(&context.join(path)) else {
        return Ok(Some(String::new()));
    };
    let found = &capture.found[index];
    if found.meta.kind != Kind::File || found.meta.size > limits::AGENTS.0 {
        return Ok(None);
    }
    let mut content = capture.load(found)?;
    if path.as_bytes() == CONFIGURATION_FILE.as_bytes() {
        content = json::pretty(&parse_configuration(&content)?);
    }
    Ok(String::from_utf8(content)
        .ok()
        .filter(|text| !text.contains('\0')))
}
