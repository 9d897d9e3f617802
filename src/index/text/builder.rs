//! Turns pieces of text into one segment.
//!
//! tantivy's own writer hashes every word and trigram into an arena. Here a word costs one lookup
//! and a trigram none; a counting sort then feeds tantivy's serialiser.

use std::io::Write;
use std::path::Path;

use tantivy::directory::{RamDirectory, TerminatingWrite, WritePtr};
use tantivy::fieldnorm::FieldNormsSerializer;
use tantivy::index::SegmentComponent;
use tantivy::postings::InvertedIndexSerializer;
use tantivy::store::StoreWriter;

use super::bundle::{self, TRIGRAMS, WORDS};
use super::terms::Zone;
use super::vocabulary::Vocabulary;
use super::{Language, Segment, stored, trigrams, words};
use crate::Result;
use crate::extract::Block;

/// A heading's words are given positions from its line number times this, so they name the line.
pub const HEADING_STRIDE: u32 = 512;

/// A segment under construction.
pub struct Builder {
    id: u32,
    files: RamDirectory,
    segment: tantivy::Segment,
    store: StoreWriter,
    encoder: stored::Encoder,
    text_bytes: usize,
    positions: u64,
    vocabulary: Vocabulary,
    /// Terms with their positions.
    words: PerDocument<u32>,
    trigrams: PerDocument<()>,
}

/// What a piece has become.
pub struct Added {
    /// Its number in the segment.
    pub doc: u32,
    /// How many words it has.
    pub positions: u32,
    /// How many of those are in tools' calls and results.
    pub tool_positions: u32,
    /// The language of its text.
    pub language: Language,
}

impl Builder {
    /// Starts the segment that will be numbered `id`.
    pub fn new(id: u32) -> Result<Self> {
        let (files, settings) = (RamDirectory::create(), bundle::settings());
        let segment = tantivy::Index::create(files.clone(), bundle::schema(), settings.clone())?
            .new_segment();
        let store = StoreWriter::new(
            open_part(&segment, SegmentComponent::Store)?,
            settings.docstore_compression,
            settings.docstore_blocksize,
            settings.docstore_compress_dedicated_thread,
        )?;
        Ok(Self {
            id,
            files,
            segment,
            store,
            encoder: stored::Encoder::default(),
            text_bytes: 0,
            positions: 0,
            vocabulary: Vocabulary::default(),
            words: PerDocument::default(),
            trigrams: PerDocument::default(),
        })
    }

    /// The segment's number.
    pub fn id(&self) -> u32 {
        self.id
    }

    /// How much text has been added.
    pub fn text_bytes(&self) -> usize {
        self.text_bytes
    }

    /// Adds a document: a piece of a file, whose words are those of its `blocks`.
    pub fn add(&mut self, piece: &[u8], blocks: &[Block<'_>]) -> Result<Added> {
        let doc = self.words.start_document();
        self.trigrams.start_document();
        trigrams::distinct(piece, |trigram| self.trigrams.items.push((trigram, ())));

        let (mut table, mut position, mut tool_positions) = (Vec::new(), 0, 0);
        for block in blocks {
            let (mut rest, marker, start) = (&block.text[..], marker_of(block), position);
            for (_, line) in block.lines() {
                let first = position;
                for run in words::runs(line) {
                    position = self.vocabulary.body_run(
                        rest,
                        run,
                        marker,
                        position,
                        &mut self.words.items,
                    );
                }
                stored::push_line(&mut table, position - first);
                rest = &rest[line.len()..];
            }
            if block.is_tool() {
                tool_positions += position - start;
            }
        }
        let language = language_of(blocks);
        if language.has_grams() {
            self.add_grams(blocks, language);
        }
        let is_log = blocks.iter().any(|block| block.message.is_some());
        self.store
            .store_bytes(&self.encoder.encode(&table, piece, is_log)?)?;
        self.text_bytes += piece.len() + 64;
        self.positions += u64::from(position);
        Ok(Added {
            doc,
            positions: position,
            tool_positions,
            language,
        })
    }

    /// N-grams share the position of their word.
    fn add_grams(&mut self, blocks: &[Block<'_>], language: Language) {
        let mut positions = 0..;
        for block in blocks {
            let words = block
                .lines()
                .flat_map(|(_, line)| words::words(line).map(|word| &line[word]));
            for (word, position) in words.zip(&mut positions) {
                (self.vocabulary).grams(
                    word,
                    language,
                    marker_of(block),
                    position,
                    &mut self.words.items,
                );
            }
        }
    }

    /// Adds `text` to a zone of the last document, from `position` on. Returns the next position.
    pub fn add_to_zone(&mut self, zone: Zone, text: &[u8], mut position: u32) -> u32 {
        for run in words::runs(text) {
            position = self.vocabulary.run(
                &text[run],
                zone.marker(None),
                position,
                &mut self.words.items,
            );
        }
        position
    }

    /// Writes the segment into `dir`.
    pub fn finish(self, dir: &Path) -> Result<Segment> {
        let docs = self.words.starts.len() as u32;
        self.store.close()?;
        let mut serializer = InvertedIndexSerializer::open(&self.segment)?;
        write_words(
            &mut serializer,
            self.vocabulary.into_sorted_keys(),
            self.words,
        )?;
        write_trigrams(&mut serializer, self.trigrams)?;
        serializer.close()?;

        // Lengths are per file and live in the catalog, but a reader needs these two parts.
        FieldNormsSerializer::from_write(open_part(&self.segment, SegmentComponent::FieldNorms)?)?
            .close()?;
        let mut columns = open_part(&self.segment, SegmentComponent::FastFields)?;
        tantivy::columnar::ColumnarWriter::default().serialize(docs, None, &mut columns)?;
        columns.flush()?;
        columns.terminate()?;
        Segment::create(
            dir,
            self.id,
            docs,
            self.positions,
            &self.files,
            &self.segment,
        )
    }
}

fn marker_of(block: &Block<'_>) -> u8 {
    Zone::Body.marker(block.message.map(|message| message.role))
}

/// In a conversation, the longest message that is not a tool's decides.
fn language_of(blocks: &[Block<'_>]) -> Language {
    let longest = blocks
        .iter()
        .max_by_key(|block| (!block.is_tool(), block.text.len()));
    longest.map_or(Language::ENGLISH, |block| Language::of_text(&block.text))
}

fn open_part(segment: &tantivy::Segment, part: SegmentComponent) -> tantivy::Result<WritePtr> {
    Ok(segment.open_write(part)?)
}

fn write_words(
    serializer: &mut InvertedIndexSerializer,
    keys: Vec<(Vec<u8>, u32)>,
    words: PerDocument<u32>,
) -> Result<()> {
    let mut field = serializer.new_field(WORDS, words.items.len() as u64, None)?;
    let postings = words.invert(keys.len());
    let mut deltas = Vec::new();
    for (key, term) in keys {
        field.new_term(&key, 0, true)?;
        for in_doc in postings.of(term).chunk_by(|a, b| a.0 == b.0) {
            let mut previous = 0;
            deltas.clear();
            deltas.extend(
                in_doc
                    .iter()
                    .map(|&(_, at)| at - std::mem::replace(&mut previous, at)),
            );
            field.write_doc(in_doc[0].0, deltas.len() as u32, &deltas);
        }
        field.close_term()?;
    }
    Ok(field.close()?)
}

fn write_trigrams(serializer: &mut InvertedIndexSerializer, found: PerDocument<()>) -> Result<()> {
    let mut field = serializer.new_field(TRIGRAMS, found.items.len() as u64, None)?;
    let mut write = |trigram, docs: &mut dyn Iterator<Item = u32>| {
        field.new_term_without_freq(&trigrams::key(trigram))?;
        docs.for_each(|doc| field.write_doc(doc, 0, &[]));
        field.close_term()
    };
    // For one note, a counter for every trigram would cost more than all the rest.
    if found.items.len() < trigrams::COUNT / 8 {
        let mut pairs: Vec<_> = found.keys_with_documents().collect();
        pairs.sort_unstable();
        for same in pairs.chunk_by(|a, b| a.0 == b.0) {
            write(same[0].0, &mut same.iter().map(|&(_, doc)| doc))?;
        }
    } else {
        let postings = found.invert(trigrams::COUNT);
        for trigram in 0..trigrams::COUNT as u32 {
            if let docs @ [_, ..] = postings.of(trigram) {
                write(trigram, &mut docs.iter().map(|&(doc, ())| doc))?;
            }
        }
    }
    Ok(field.close()?)
}

/// Numbered keys with a value each, in the order of their documents.
#[derive(Default)]
struct PerDocument<T> {
    items: Vec<(u32, T)>,
    starts: Vec<usize>,
}

/// Documents with a value each, in the order of their keys.
struct PerKey<T> {
    items: Vec<(u32, T)>,
    bounds: Vec<u32>,
}

impl<T: Copy + Default> PerDocument<T> {
    fn start_document(&mut self) -> u32 {
        self.starts.push(self.items.len());
        self.starts.len() as u32 - 1
    }

    /// The items of each document, with its number.
    fn documents(&self) -> impl Iterator<Item = (u32, &[(u32, T)])> {
        let ends = self
            .starts
            .iter()
            .copied()
            .skip(1)
            .chain([self.items.len()]);
        let ranges = self.starts.iter().zip(ends);
        (0..).zip(ranges.map(|(&start, end)| &self.items[start..end]))
    }

    fn keys_with_documents(&self) -> impl Iterator<Item = (u32, u32)> {
        self.documents()
            .flat_map(|(doc, items)| items.iter().map(move |&(key, _)| (key, doc)))
    }

    fn invert(self, keys: usize) -> PerKey<T> {
        // Offset by two, so that filling leaves each key's start where its count began.
        let mut bounds = vec![0; keys + 2];
        for &(key, _) in &self.items {
            bounds[key as usize + 2] += 1;
        }
        let mut total = 0;
        for bound in &mut bounds {
            total += *bound;
            *bound = total;
        }
        let mut items = vec![(0, T::default()); self.items.len()];
        for (doc, in_document) in self.documents() {
            for &(key, value) in in_document {
                let next = &mut bounds[key as usize + 1];
                items[*next as usize] = (doc, value);
                *next += 1;
            }
        }
        PerKey { items, bounds }
    }
}

impl<T> PerKey<T> {
    fn of(&self, key: u32) -> &[(u32, T)] {
        &self.items[self.bounds[key as usize] as usize..self.bounds[key as usize + 1] as usize]
    }
}
