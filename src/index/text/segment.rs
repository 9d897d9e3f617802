//! One finished segment: reading it, proving it whole, and merging it with others.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use tantivy::directory::{OwnedBytes, RamDirectory};
use tantivy::fastfield::{AliveBitSet, write_alive_bitset};
use tantivy::indexer::merge_filtered_segments;
use tantivy::postings::{Postings, TermInfo};
use tantivy::schema::IndexRecordOption;
use tantivy::store::StoreReader;
use tantivy::{BitSet, DocSet, InvertedIndexReader, SegmentReader, TERMINATED, TantivyError};

use super::Stored;
use super::bundle::{self, TRIGRAMS, WORDS};
use super::terms::{Pattern, Zone};
use crate::extract::Role;
use crate::index::stamp;
use crate::{Context, Error, ErrorKind, Result};

/// What the catalog keeps of a segment.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SegmentRecord {
    /// Its number.
    pub id: u32,
    /// How many documents it holds, alive or not.
    pub docs: u32,
    /// How many words those have.
    pub words: u64,
    /// The CRC-32 of its file.
    pub crc: u32,
    /// The stamp that its file had when the CRC was last known to hold.
    pub stamp: i64,
}

/// A word that was found in a segment.
#[derive(PartialEq)]
pub struct Term(TermInfo);

impl Term {
    /// How many documents have it, alive or not.
    pub fn documents(&self) -> u32 {
        self.0.doc_freq
    }
}

/// An open segment. It stays readable after its file is removed.
pub struct Segment {
    record: SegmentRecord,
    file: Arc<File>,
    bytes: u64,
    readers: OnceLock<Result<Readers>>,
}

struct Readers {
    segment: SegmentReader,
    store: StoreReader,
}

impl Segment {
    /// The file of segment `id`.
    pub fn path(dir: &Path, id: u32) -> PathBuf {
        dir.join(format!("{id}.segment"))
    }

    /// Saves a segment that was built in memory. It is not synced: after a restart of the machine
    /// its stamp differs, and so its CRC is checked.
    pub(super) fn create(
        dir: &Path,
        id: u32,
        docs: u32,
        words: u64,
        files: &RamDirectory,
        built: &tantivy::Segment,
    ) -> Result<Self> {
        let path = Self::path(dir, id);
        let writing = || format!("cannot write {}", path.display());
        let file = File::create_new(&path).with_context(writing)?;
        let crc = bundle::write(files, built, &file).with_context(writing)?;
        Self::with_file(file, id, docs, words, crc)
    }

    /// Opens a segment, and fails if it is not what was written.
    pub fn open(dir: &Path, record: SegmentRecord) -> Result<Self> {
        let file = File::open(Self::path(dir, record.id))?;
        let segment = Self::with_file(file, record.id, record.docs, record.words, record.crc)?;
        if segment.record != record {
            segment.verify()?;
        }
        Ok(segment)
    }

    fn with_file(file: File, id: u32, docs: u32, words: u64, crc: u32) -> Result<Self> {
        let metadata = file.metadata()?;
        let stamp = stamp::of_segment(&metadata);
        Ok(Self {
            record: SegmentRecord {
                id,
                docs,
                words,
                crc,
                stamp,
            },
            file: Arc::new(file),
            bytes: metadata.len(),
            readers: OnceLock::new(),
        })
    }

    /// Writes segment `id` with the given documents of others, numbered in that order. Together
    /// they have `words`.
    pub fn merge(dir: &Path, id: u32, parts: &[(&Self, Vec<u32>)], words: u64) -> Result<Self> {
        let (mut segments, mut filters, mut docs) = (Vec::new(), Vec::new(), 0);
        for (part, kept) in parts {
            let mut alive = BitSet::with_max_value(part.record.docs);
            kept.iter().for_each(|&doc| _ = alive.insert(doc));
            let mut bits = Vec::new();
            write_alive_bitset(&alive, &mut bits)?;
            filters.push(Some(AliveBitSet::open(OwnedBytes::new(bits))));
            segments.push(part.bundle()?);
            docs += alive.len() as u32;
        }
        let files = RamDirectory::create();
        let merged =
            merge_filtered_segments(&segments, bundle::settings(), filters, files.clone())?;
        Self::create(
            dir,
            id,
            docs,
            words,
            &files,
            &merged.searchable_segments()?[0],
        )
    }

    /// What the catalog keeps of this segment.
    pub fn record(&self) -> SegmentRecord {
        self.record
    }

    /// The size of its file.
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// Whether nobody has changed or removed its file since it was opened.
    pub fn is_intact(&self) -> bool {
        let metadata = self.file.metadata();
        metadata.is_ok_and(|metadata| stamp::of_segment(&metadata) == self.record.stamp)
    }

    /// Reads the whole file, and fails if it is not what was written.
    pub fn verify(&self) -> Result<()> {
        let (mut crc, mut block, mut offset) = (crc32fast::Hasher::new(), vec![0; 256 << 10], 0);
        while let count @ 1.. = self.file.read_at(&mut block, offset)? {
            crc.update(&block[..count]);
            offset += count as u64;
        }
        if crc.finalize() != self.record.crc {
            let message = format!("segment {} is damaged", self.record.id);
            return Err(Error::new(ErrorKind::Damaged, message));
        }
        Ok(())
    }

    /// The stored copy of a document.
    pub fn stored(&self, doc: u32) -> Result<Stored> {
        Stored::decode(self.readers()?.store.get_document_bytes(doc)?).map_err(unreadable)
    }

    /// The terms that `patterns` stand for, each with where its words stand.
    pub fn terms(&self, patterns: &[Pattern]) -> Result<Vec<(Zone, Option<Role>, Term)>> {
        let words = self.field(WORDS)?;
        let mut terms = Vec::new();
        for pattern in patterns {
            let Range { start, end } = pattern.bounds();
            let keys = words.terms().search(pattern).ge(start).lt(end);
            let mut keys = keys.into_stream().map_err(unreadable)?;
            while let Some((key, term)) = keys.next() {
                if let Some((zone, role)) = Zone::of_key(key).filter(|_| pattern.confirms(key)) {
                    terms.push((zone, role, Term(term.clone())));
                }
            }
        }
        terms.sort_by_key(|(.., term)| term.0.postings_range.start);
        terms.dedup();
        Ok(terms)
    }

    /// Calls `found` with each document that has the term, and how often.
    pub fn frequencies(&self, term: &Term, mut found: impl FnMut(u32, u32)) -> Result<()> {
        let detail = IndexRecordOption::WithFreqs;
        let mut blocks = self
            .field(WORDS)?
            .read_block_postings_from_terminfo(&term.0, detail)
            .map_err(unreadable)?;
        while !blocks.docs().is_empty() {
            blocks
                .docs()
                .iter()
                .zip(blocks.freqs())
                .for_each(|(&doc, &count)| found(doc, count));
            blocks.advance();
        }
        Ok(())
    }

    /// Calls `found` with the positions of a term in each document for which `wanted` gives a value.
    pub fn positions<T>(
        &self,
        term: &Term,
        wanted: impl Fn(u32) -> Option<T>,
        mut found: impl FnMut(T, &[u32]),
    ) -> Result<()> {
        let detail = IndexRecordOption::WithFreqsAndPositions;
        let postings = self
            .field(WORDS)?
            .read_postings_from_terminfo(&term.0, detail);
        let (mut postings, mut positions) = (postings.map_err(unreadable)?, Vec::new());
        while postings.doc() != TERMINATED {
            if let Some(value) = wanted(postings.doc()) {
                postings.positions(&mut positions);
                found(value, &positions);
            }
            postings.advance();
        }
        Ok(())
    }

    /// How many documents have a trigram, which is given by its classes.
    pub fn trigram_count(&self, trigram: &[u8; 3]) -> Result<u32> {
        let found = self.field(TRIGRAMS)?.terms().get(trigram);
        Ok(found.map_err(unreadable)?.map_or(0, |term| term.doc_freq))
    }

    /// Those documents, in order.
    pub fn trigram_docs(&self, trigram: &[u8; 3]) -> Result<Vec<u32>> {
        let trigrams = self.field(TRIGRAMS)?;
        let Some(term) = trigrams.terms().get(trigram).map_err(unreadable)? else {
            return Ok(Vec::new());
        };
        let mut blocks = trigrams
            .read_block_postings_from_terminfo(&term, IndexRecordOption::Basic)
            .map_err(unreadable)?;
        let mut docs = Vec::with_capacity(term.doc_freq as usize);
        while !blocks.docs().is_empty() {
            docs.extend(blocks.docs());
            blocks.advance();
        }
        Ok(docs)
    }

    fn field(&self, field: tantivy::schema::Field) -> Result<Arc<InvertedIndexReader>> {
        Ok(self.readers()?.segment.inverted_index(field)?)
    }

    fn bundle(&self) -> Result<tantivy::Segment> {
        bundle::open(self.file.clone(), self.bytes, self.record.docs)
    }

    fn readers(&self) -> Result<&Readers> {
        let readers = self.readers.get_or_init(|| {
            let segment = SegmentReader::open(&self.bundle()?)?;
            let store = segment.get_store_reader(0)?;
            Ok(Readers { segment, store })
        });
        readers.as_ref().map_err(Clone::clone)
    }
}

/// Unless the system failed, tantivy could not make sense of what it read.
fn unreadable(error: io::Error) -> Error {
    TantivyError::from(error).into()
}

impl From<TantivyError> for Error {
    fn from(error: TantivyError) -> Self {
        let errno = match &error {
            TantivyError::IoError(cause) => cause.raw_os_error(),
            _ => None,
        };
        let kind = errno.map_or(ErrorKind::Damaged, ErrorKind::from);
        Self::new(kind, error.to_string())
    }
}
