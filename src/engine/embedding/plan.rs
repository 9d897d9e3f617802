//! Which passages of a snapshot should have vectors, and under which keys?

use std::cmp::Reverse;
use std::sync::Arc;

use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use crate::Result;
use crate::index::{Entry, FactReader, Outline, Part, Snapshot};
use crate::meaning::{Key, KeyLists};

/// Of a source with more passages, only the newest are embedded. These take 41 MB of vectors.
pub const MAX_PASSAGES: usize = 100_000;

/// The prose of one snapshot, newest first.
#[derive(Default)]
pub struct Plan {
    pub generation: u64,
    pub parts: Vec<PlannedPart>,
    /// How many keys the parts have together.
    pub passages: usize,
    /// How many more parts there was no time to cut.
    pub uncut: usize,
    /// Whether older prose is left out for [`MAX_PASSAGES`].
    pub is_over_limit: bool,
    /// The same for all snapshots with the same prose.
    pub fingerprint: u64,
    by_place: FxHashMap<(u32, usize), usize>,
}

pub struct PlannedPart {
    /// The id of its file.
    pub file: u32,
    /// Its place among the file's parts.
    pub index: usize,
    /// One for each of its passages that is prose.
    pub keys: Arc<[Key]>,
    /// How many keys the plan has before these.
    pub offset: usize,
    fingerprint: u64,
}

impl Plan {
    /// Takes keys from `known`, and cuts the parts that it lacks for as long as `has_time`.
    pub fn make(
        snapshot: &Snapshot,
        facts: &FactReader,
        known: &Mutex<KeyLists>,
        has_time: &dyn Fn() -> bool,
    ) -> Result<Self> {
        let mut plan = Self {
            generation: snapshot.generation(),
            ..Self::default()
        };
        let mut files: Vec<_> = snapshot
            .files()
            .filter(|it| it.format.has_prose())
            .collect();
        files.sort_by_key(|file| Reverse(file.mtime_ns));
        'files: for file in files {
            let mut reader = ProseReader::new(snapshot, facts, file);
            let parts: Vec<_> = file.parts().collect();
            for (index, part) in parts.iter().enumerate().rev() {
                let fingerprint = part.fingerprint();
                let keys = known.lock().get(fingerprint);
                let keys = match keys {
                    Some(keys) => keys,
                    None if has_time() => {
                        let keys: Arc<[Key]> =
                            reader.texts(part)?.iter().map(|it| Key::of(it)).collect();
                        known.lock().insert(fingerprint, keys.clone());
                        keys
                    }
                    None => {
                        plan.uncut += 1;
                        continue;
                    }
                };
                if plan.passages + keys.len() > MAX_PASSAGES {
                    plan.is_over_limit = true;
                    break 'files;
                }
                plan.add(file, index, fingerprint, keys);
            }
        }
        if plan.uncut == 0 {
            let lists = plan
                .parts
                .iter()
                .map(|it| (it.fingerprint, it.keys.clone()));
            known.lock().replace(lists);
        }
        Ok(plan)
    }

    fn add(&mut self, file: &Entry, index: usize, fingerprint: u64, keys: Arc<[Key]>) {
        let offset = self.passages;
        self.passages += keys.len();
        self.fingerprint = self.fingerprint.wrapping_add(fingerprint);
        self.by_place.insert((file.id, index), self.parts.len());
        self.parts.push(PlannedPart {
            file: file.id,
            index,
            keys,
            offset,
            fingerprint,
        });
    }

    pub fn keys(&self) -> impl Iterator<Item = Key> {
        self.parts.iter().flat_map(|part| part.keys.iter().copied())
    }

    pub fn part(&self, file: &Entry, index: usize) -> Option<&PlannedPart> {
        Some(&self.parts[*self.by_place.get(&(file.id, index))?])
    }
}

/// Gives the passages of one file as the model reads them.
pub struct ProseReader<'a> {
    snapshot: &'a Snapshot,
    facts: &'a FactReader,
    file: &'a Entry,
    /// With the front matter's title. Both are read when they are first needed.
    outline: Option<(Outline, Option<String>)>,
}

impl<'a> ProseReader<'a> {
    pub fn new(snapshot: &'a Snapshot, facts: &'a FactReader, file: &'a Entry) -> Self {
        Self {
            snapshot,
            facts,
            file,
            outline: None,
        }
    }

    /// Each passage that is prose, after its title and headings. The file's name is not among
    /// those, so that a rename costs no vectors.
    pub fn texts(&mut self, part: &Part<'_>) -> Result<Vec<String>> {
        let (outline, title) = match &self.outline {
            Some(read) => read,
            None => {
                let mut fields = self.facts.metadata(self.file)?.into_iter();
                let title = fields.find(|(key, _)| key.eq_ignore_ascii_case("title"));
                let outline = Outline::read(self.file, self.facts)?;
                self.outline.insert((outline, title.map(|(_, it)| it)))
            }
        };
        let passages = part.passages(self.snapshot, outline)?;
        let prose = passages.list.iter().filter(|passage| passage.is_prose);
        let texts = prose.map(|passage| {
            let text = passages.text(passage.bytes.clone());
            let mut lines = vec![text.as_str()];
            lines.extend(outline.above(passage).map(|section| section.title.as_str()));
            lines.extend(title.as_deref().filter(|title| !lines.contains(title)));
            lines.reverse();
            lines.join("\n")
        });
        Ok(texts.collect())
    }
}
