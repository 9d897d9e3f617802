//! The index at one moment. A clone is cheap and never changes, so one answer reads one state.

use std::collections::BTreeMap;
use std::iter;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use super::entry::{Coverage, Entry, Piece};
use super::facts::FactReader;
use super::pieces::Pieces;
use super::readers::{CatalogFile, Readers};
use super::text::{Language, Segment, Stored};
use crate::source::Source;
use crate::tree::Reader;
use crate::workspace::Layout;
use crate::{Context, Error, ErrorKind, RelPath, Result};

/// A line is in memory as a whole while grep reads it.
const MAX_LINE: usize = 512 << 20;

/// Every entry of a source, and the segments that hold their text.
#[derive(Clone)]
pub struct Snapshot {
    generation: u64,
    source: Arc<Source>,
    layout: Layout,
    by_path: imbl::OrdMap<RelPath, Arc<Entry>>,
    by_id: imbl::Vector<Option<Arc<Entry>>>,
    shards: BTreeMap<u32, Shard>,
    totals: Totals,
    readers: Arc<Readers>,
    catalog_stamp: i64,
    facts_version: u64,
}

/// Sums over all entries.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Totals {
    /// Files that queries find.
    pub files: u64,
    /// The words in them.
    pub words: u64,
    /// Entries of which something is left out.
    pub skipped: u64,
    /// Entries that could not be read.
    pub unreadable: u64,
    /// Text files over the limit.
    pub oversize: u64,
    /// Text files that are not valid UTF-8.
    pub not_utf8: u64,
    /// Files with a line that lies in several pieces.
    pub cut: u64,
    /// The files that have text in each language, by its number.
    pub files_in: [u64; Language::COUNT],
    /// The words in those files.
    pub words_in: [u64; Language::COUNT],
}

/// A segment, and whose its documents are.
#[derive(Clone)]
pub struct Shard {
    /// The segment.
    pub segment: Arc<Segment>,
    owners: Arc<Vec<Option<Owner>>>,
    alive: u32,
    alive_words: u64,
}

/// The file that a document is a piece of.
#[derive(Clone, Copy)]
pub struct Owner {
    /// The file's id.
    pub entry: u32,
    /// The piece's first line.
    pub line: u32,
    /// The piece's first position.
    pub position: u32,
}

/// Some whole lines of a file, as UTF-8 if the file was UTF-16, and without a byte-order mark.
pub struct Text {
    /// The number of the first line, counted from 1.
    pub first_line: u64,
    stored: Stored,
}

impl Text {
    /// The lines, with their endings.
    pub fn bytes(&self) -> &[u8] {
        self.stored.text()
    }
}

/// Numbers the lines of a file's pieces, and joins each piece that is marked as cut with the next.
fn whole_lines(
    file: &Entry,
    mut pieces: impl Iterator<Item = Result<(Stored, bool)>>,
) -> impl Iterator<Item = Result<Text>> {
    let mut next_line = 1;
    let mut next = move || {
        let mut joined = Vec::new();
        while let Some((mut stored, is_cut)) = pieces.next().transpose()? {
            if is_cut || !joined.is_empty() {
                if joined.len() >= MAX_LINE {
                    let limit = bytesize::ByteSize(MAX_LINE as u64);
                    let message = format!("{} has a line of over {limit}", file.path);
                    return Err(Error::new(ErrorKind::TooLarge, message));
                }
                joined.extend_from_slice(stored.text());
                if is_cut {
                    continue;
                }
                stored = Stored::unindexed(joined);
            }
            let first_line = next_line;
            next_line += memchr::memchr_iter(b'\n', stored.text()).count() as u64;
            return Ok(Some(Text { first_line, stored }));
        }
        Ok(None)
    };
    iter::from_fn(move || next().transpose())
}

impl Shard {
    /// The owner of a document, unless the document is dead.
    pub fn owner(&self, doc: u32) -> Option<Owner> {
        *self.owners.get(doc as usize)?
    }

    /// How many documents are alive.
    pub fn alive(&self) -> u32 {
        self.alive
    }

    /// How many words those have.
    pub(super) fn alive_words(&self) -> u64 {
        self.alive_words
    }
}

impl Snapshot {
    /// Differs between any two snapshots of this process that could answer differently.
    pub fn generation(&self) -> u64 {
        self.generation
    }

    /// Where the workspace contract lies in the source.
    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    /// Sums over all entries.
    pub fn totals(&self) -> Totals {
        self.totals
    }

    /// The entry at `path`.
    pub fn entry(&self, path: &RelPath) -> Option<&Arc<Entry>> {
        self.by_path.get(path)
    }

    /// The entry that has `id`.
    pub fn by_id(&self, id: u32) -> Option<&Arc<Entry>> {
        self.by_id.get(id as usize)?.as_ref()
    }

    /// A number above every id.
    pub fn id_limit(&self) -> usize {
        self.by_id.len()
    }

    /// Every entry, in the order of their paths' bytes.
    pub fn entries(&self) -> impl Iterator<Item = &Arc<Entry>> {
        self.by_path.values()
    }

    /// Every file that queries find, in the order of their paths' bytes.
    pub fn files(&self) -> impl Iterator<Item = &Arc<Entry>> {
        self.entries().filter(|entry| entry.is_indexed())
    }

    /// The entry at `top` and all that lie below it.
    pub fn subtree(&self, top: &RelPath) -> impl Iterator<Item = &Arc<Entry>> {
        let below = self
            .by_path
            .range(top.first_below()..)
            .map(|(_, entry)| entry);
        let below = below.take_while(move |entry| entry.path.starts_with(top));
        self.entry(top).into_iter().chain(below)
    }

    /// Every segment.
    pub fn shards(&self) -> impl Iterator<Item = &Shard> {
        self.shards.values()
    }

    /// The segment that has `id`, which a piece of this snapshot named.
    pub(super) fn shard(&self, id: u32) -> &Shard {
        &self.shards[&id]
    }

    /// The stored copy of a piece.
    pub fn stored(&self, piece: &Piece) -> Result<Stored> {
        self.shard(piece.segment).segment.stored(piece.doc)
    }

    /// All the text of a file: from the index, or from the source if it is skipped or over the
    /// limit. A binary file has none.
    pub fn text<'a>(&'a self, file: &'a Entry) -> Box<dyn Iterator<Item = Result<Text>> + 'a> {
        if !matches!(file.coverage, Coverage::Oversize | Coverage::Skipped) {
            let read = |(_, piece): (_, &Piece)| Ok((self.stored(piece)?, piece.cut > 0));
            return Box::new(whole_lines(file, file.pieces().map(read)));
        }
        let reading = || format!("cannot read {}", file.path);
        let opened = self.source.tree().open(&file.path);
        let opened = opened.and_then(|opened| Pieces::open(&file.path, Reader::new(opened)));
        let mut pieces = match opened.with_context(reading) {
            Ok(Some(pieces)) => pieces,
            Ok(None) => return Box::new(iter::empty()),
            Err(error) => return Box::new(iter::once(Err(error))),
        };
        let read = iter::from_fn(move || {
            let piece = pieces.next_piece().with_context(reading).transpose()?;
            Some(piece.map(|text| (Stored::unindexed(text.bytes.to_vec()), text.is_cut)))
        });
        Box::new(whole_lines(file, read))
    }

    /// The facts about this snapshot's files. Ask at once: after the next commit this fails with
    /// [`crate::ErrorKind::Outdated`].
    pub fn facts(&self) -> Result<FactReader> {
        self.readers.begin(self.facts_version).map(FactReader::new)
    }

    /// The catalog, for statements on its documented tables. It may be newer than this snapshot.
    pub fn catalog_file(&self) -> &CatalogFile {
        self.readers.file()
    }

    /// The directory of the index.
    pub fn dir(&self) -> &Path {
        let catalog = self.readers.file().path();
        catalog.parent().expect("it lies in a directory")
    }

    /// The size of the index on disk.
    pub fn bytes_on_disk(&self) -> u64 {
        self.shards()
            .map(|shard| shard.segment.bytes())
            .sum::<u64>()
            + self.readers.bytes()
    }

    /// Whether a full check finds damage. It reads the whole index.
    pub fn is_damaged(&self) -> bool {
        let segments = self.shards().map(|shard| shard.segment.verify());
        let mut checks = segments.chain(iter::once_with(|| self.readers.file().verify()));
        checks.any(|check| check.is_err_and(|error| error.kind() == ErrorKind::Damaged))
    }

    /// Whether the files of the index are as this snapshot's commit left them.
    pub fn is_intact(&self) -> bool {
        self.readers.stamp() == self.catalog_stamp
            && self.shards().all(|shard| shard.segment.is_intact())
    }
}

/// Changes, which only the index makes, and only to its own copy.
impl Snapshot {
    pub(super) fn empty(source: Arc<Source>, readers: Arc<Readers>) -> Self {
        Self {
            generation: 0,
            layout: source.layout(),
            source,
            by_path: imbl::OrdMap::new(),
            by_id: imbl::Vector::new(),
            shards: BTreeMap::new(),
            totals: Totals::default(),
            readers,
            catalog_stamp: 0,
            facts_version: 0,
        }
    }

    pub(super) fn mark_committed(&mut self) {
        static GENERATIONS: AtomicU64 = AtomicU64::new(1);
        self.generation = GENERATIONS.fetch_add(1, Ordering::Relaxed);
        self.catalog_stamp = self.readers.stamp();
        self.facts_version = self.readers.facts_version();
    }

    pub(super) fn add_segment(&mut self, segment: Segment) {
        let record = segment.record();
        let owners = Arc::new(vec![None; record.docs as usize]);
        self.shards.insert(
            record.id,
            Shard {
                segment: Arc::new(segment),
                owners,
                alive: 0,
                alive_words: 0,
            },
        );
    }

    pub(super) fn has_segments_of(&self, entry: &Entry) -> bool {
        let mut pieces = entry.pieces.iter();
        pieces.all(|piece| self.shards.contains_key(&piece.segment))
    }

    /// Forgets the segments in which nothing is alive, and returns their numbers.
    pub(super) fn drop_dead_segments(&mut self) -> Vec<u32> {
        let dead = self.shards.extract_if(.., |_, shard| shard.alive == 0);
        dead.map(|(id, _)| id).collect()
    }

    /// Adds `entry` in place of the one at its path, whose id it must have.
    pub(super) fn put(&mut self, entry: Entry) -> Result<()> {
        let entry = Arc::new(entry);
        if let Some(old) = self.by_path.insert(entry.path.clone(), entry.clone()) {
            self.account(&old, false)?;
        }
        let missing = (entry.id as usize + 1).saturating_sub(self.by_id.len());
        self.by_id.extend(iter::repeat_n(None, missing));
        self.by_id.set(entry.id as usize, Some(entry.clone()));
        self.account(&entry, true)
    }

    pub(super) fn remove(&mut self, entry: &Entry) -> Result<()> {
        self.by_path.remove(&entry.path);
        self.by_id.set(entry.id as usize, None);
        self.account(entry, false)
    }

    fn account(&mut self, entry: &Entry, present: bool) -> Result<()> {
        let totals = &mut self.totals;
        let count = |total: &mut u64, amount: u64| match present {
            true => *total += amount,
            false => *total -= amount,
        };
        for language in entry.languages.iter() {
            count(&mut totals.files_in[language.number()], 1);
            count(&mut totals.words_in[language.number()], entry.length.into());
        }
        for (total, amount) in [
            (&mut totals.files, u64::from(entry.is_indexed())),
            (&mut totals.words, entry.length.into()),
            (&mut totals.not_utf8, entry.is_not_utf8().into()),
            (&mut totals.cut, entry.has_cut_line.into()),
            (&mut totals.skipped, entry.skipped.is_some().into()),
            (
                &mut totals.unreadable,
                (entry.coverage == Coverage::Unreadable).into(),
            ),
            (
                &mut totals.oversize,
                (entry.coverage == Coverage::Oversize).into(),
            ),
        ] {
            count(total, amount);
        }
        for (start, piece) in entry.pieces() {
            let lost = || Error::other(format!("the text of {} is lost", entry.path));
            let shard = self.shards.get_mut(&piece.segment).ok_or_else(lost)?;
            let owner = Arc::make_mut(&mut shard.owners)
                .get_mut(piece.doc as usize)
                .ok_or_else(lost)?;
            *owner = present.then_some(Owner {
                entry: entry.id,
                line: start.line,
                position: start.position,
            });
            if present {
                shard.alive += 1;
                shard.alive_words += u64::from(piece.positions);
            } else {
                shard.alive -= 1;
                shard.alive_words -= u64::from(piece.positions);
            }
        }
        Ok(())
    }
}
