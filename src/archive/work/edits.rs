//! Turns an imported Work, with the user's edits, back into a manifest.
//!
//! Each entry on disk must be claimed by some part of the archive. One that is not, like an edit
//! that the archive has no place for, is an error: no edit is ever dropped.

use serde_json::{Value, json};

use super::checks::{self, conversations::PrivateVolume};
use super::{Work, is_bookkeeping, items, not_editable, text};
use crate::archive::defect::Locate;
use crate::archive::disk::capture::{Capture, Captured};
use crate::archive::format::history;
use crate::archive::format::tree::{self, Content, TreeEntry};
use crate::archive::format::values::VOLUME_ROLES;
use crate::archive::json::{Json, canonical};
use crate::archive::read::layout::{
    CONTEXTS_DIR, CONTROL_FILE, IDENTITY_MAP_FILE, Item, MANIFEST_FILE, PRIVATE_DIR,
};
use crate::archive::write::pool::Pool;
use crate::tree::Kind;
use crate::{Digest, Error, RelPath, Result};

pub struct Edits<'a> {
    pub(super) work: &'a Work,
    pub(super) capture: &'a Capture,
    pub(super) rewrite_contexts: bool,
    claimed: Vec<bool>,
    /// The manifest without `blobs`.
    pub head: Value,
    pub pool: Pool<'a>,
    /// The digest that each file had when it was imported, if it is now gone or changed.
    pub replaced: Vec<(RelPath, Digest)>,
}

impl<'a> Edits<'a> {
    pub fn new(work: &'a Work, capture: &'a Capture, rewrite_contexts: bool) -> Self {
        let mut pool = Pool::default();
        pool.add_capture(capture);
        Self {
            work,
            capture,
            rewrite_contexts,
            claimed: capture
                .found
                .iter()
                .map(|found| is_bookkeeping(&found.path))
                .collect(),
            head: work.head.clone(),
            pool,
            replaced: Vec::new(),
        }
    }

    /// Takes in the whole Work.
    pub fn take_all(&mut self) -> Result<()> {
        self.take_fixed_files()?;
        for role in VOLUME_ROLES {
            self.take_volume(role)?;
        }
        self.take_contexts()?;
        checks::manifest(self.work, &self.head)?;
        self.record_drafts()
    }

    /// Requires that what only piwork changes is as it was imported.
    fn take_fixed_files(&mut self) -> Result<()> {
        let (work, contexts) = (self.work, RelPath::root().join(CONTEXTS_DIR));
        for (path, item) in &work.places {
            let digest = match item {
                _ if path.starts_with(&contexts) => continue,
                Item::Dir => {
                    self.claim(path, Kind::Dir);
                    continue;
                }
                Item::Manifest => work.record.origin.manifest_digest,
                Item::Blob(blob) => work.manifest.row(*blob).digest,
                Item::Text(text) => Digest::of(text),
                Item::Symlink(_) | Item::Tree(_) | Item::Rootfs(_) => continue,
            };
            if self.require(path, Kind::File)?.meta.digest != Some(digest) {
                return Err(not_editable(self.capture.shown(path), "changed"));
            }
        }
        Ok(())
    }

    /// Takes in the volume whose directory is `role`.
    pub fn take_volume(&mut self, role: &str) -> Result<()> {
        let (work, dir) = (self.work, RelPath::root().join(role));
        let index = items(&work.head["volumes"]).position(|volume| volume["role"] == role);
        let index = index.ok_or_else(|| not_editable(MANIFEST_FILE, "changed"))?;
        self.claim_tree(&dir)?;
        let baseline = work.baseline(&work.head["volumes"][index]["tree"])?;
        let (then, now) = (&baseline.entries, &baseline.entries_now(self.capture, &dir));
        if now == then {
            self.pool.add_tree(baseline.text, now);
            return Ok(());
        }
        if role == PRIVATE_DIR {
            let (capture, dir) = (self.capture, &dir);
            PrivateVolume {
                capture,
                dir,
                then,
                now,
            }
            .check(&work.head)?;
        }
        self.head["volumes"][index]["tree"] = json!(self.add_edited_tree(&dir, then, now)?);
        Ok(())
    }

    pub(super) fn add_edited_tree(
        &mut self,
        dir: &RelPath,
        then: &[TreeEntry],
        now: &[TreeEntry],
    ) -> Result<Digest> {
        for entry in then {
            if let Content::File { digest, .. } = entry.content
                && tree::find(now, &entry.path).is_none_or(|now| now.content != entry.content)
            {
                self.replaced.push((dir.join(&entry.path), digest));
            }
        }
        let text = tree::write(now).within(|| self.capture.shown(dir))?;
        Ok(self.pool.add_tree(text, now))
    }

    /// Gives each draft a revision in the control history and an id in the identity map.
    fn record_drafts(&mut self) -> Result<()> {
        let drafts = &self.work.record.drafts;
        if drafts.is_empty() {
            return Ok(());
        }
        let mut load = |name: &str| {
            let found = self.require(&RelPath::root().join(name), Kind::File)?;
            Ok::<_, Error>(Json::parse(&self.capture.load(found)?)?.to_value())
        };
        let (mut control, mut map) = (load(CONTROL_FILE)?, load(IDENTITY_MAP_FILE)?);
        let mut revisions: Vec<_> = items(&control["configurationRevisions"]).cloned().collect();
        let mut ids: Vec<_> = items(&map["contexts"]).cloned().collect();
        for draft in drafts {
            let key = &draft.context["key"];
            let last = revisions.last().and_then(|last| last["revision"].as_u64());
            revisions.push(json!({"revision": last.unwrap_or(0) + 1, "contextKey": key}));
            ids.push(json!({"sourceId": draft.source_id, "key": key}));
        }
        ids.sort_by(|a, b| text(&a["sourceId"]).cmp(text(&b["sourceId"])));
        control["configurationRevisions"] = revisions.into();
        map["contexts"] = ids.into();

        let (head, control, map) = (self.head.to_string(), canonical(&control), canonical(&map));
        history::check(Json::of_checked(&head), control.as_ref(), map.as_ref())?;
        self.head["history"] = json!({
            "control": self.pool.add_bytes(control),
            "sourceIdentityMap": self.pool.add_bytes(map),
        });
        Ok(())
    }

    /// Claims the entry at `path`, if there is one of that kind.
    pub(super) fn claim(&mut self, path: &RelPath, kind: Kind) -> Option<&'a Captured> {
        let index = self.capture.position(path)?;
        let found = Some(&self.capture.found[index]).filter(|found| found.meta.kind == kind)?;
        self.claimed[index] = true;
        Some(found)
    }

    pub(super) fn require(&mut self, path: &RelPath, kind: Kind) -> Result<&'a Captured> {
        self.claim(path, kind)
            .ok_or_else(|| not_editable(self.capture.shown(path), "removed or replaced"))
    }

    pub(super) fn claim_tree(&mut self, dir: &RelPath) -> Result<()> {
        self.require(dir, Kind::Dir)?;
        self.claimed[self.capture.below(dir)].fill(true);
        Ok(())
    }

    /// Fails if anything that was captured has no place in the archive.
    pub(super) fn check_all_claimed(&self) -> Result<()> {
        let Some(index) = self.claimed.iter().position(|claimed| !claimed) else {
            return Ok(());
        };
        let path = self.capture.shown(&self.capture.found[index].path);
        Err(Error::invalid(format!(
            "{path} has no place in an archive; move it into workspace/ or remove it"
        )))
    }
}
