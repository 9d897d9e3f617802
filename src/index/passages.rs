//! The passages of a file, cut from the index's copy of its text when they are needed.

use std::iter;
use std::ops::{Range, RangeInclusive};

use bstr::{ByteSlice, ByteVec};
use xxhash_rust::xxh3::Xxh3;

use super::text::words;
use super::{Coverage, Entry, FactReader, Piece, Place, Snapshot};
use crate::Result;
use crate::extract::{Message, PAD, Role, Section, passages};

/// A prose document is cut this many pieces at a time, which for nearly all is the whole. Where a
/// piece ends depends on all text before it, and a passage's bounds should not.
const PROSE_PIECES: usize = 16;

/// Some pieces of a file that are cut into passages together.
#[derive(Clone, Copy)]
pub struct Part<'a> {
    /// The file.
    pub file: &'a Entry,
    /// Where the part starts.
    pub start: Place,
    pieces: &'a [Piece],
}

/// The headings of a file.
pub struct Outline {
    sections: Vec<Section>,
    parents: Vec<Option<usize>>,
}

/// The passages of a part.
pub struct Passages {
    /// In order.
    pub list: Vec<Passage>,
    text: Vec<u8>,
}

/// Some whole lines of a section or a message, or a piece of a very long line.
pub struct Passage {
    /// Where it lies in [`Passages::text`].
    pub bytes: Range<usize>,
    /// Its lines in the file. All of a message stands at one line.
    pub lines: RangeInclusive<u32>,
    /// The positions of its words in the file.
    pub positions: Range<u32>,
    /// Its place in the [`Outline`].
    pub section: Option<usize>,
    /// Set in a conversation.
    pub message: Option<Message>,
    /// Whether it is sentences, and not code, data or a tool's output.
    pub is_prose: bool,
    /// Whether it goes on from the passage before it, in the same section or message.
    pub continues: bool,
}

/// A document's text in a part, or one message.
struct Run {
    bytes: Range<usize>,
    first_line: u32,
    /// How many lines of text the part has before it.
    lines_before: usize,
    message: Option<Message>,
}

impl Entry {
    /// Its parts, in order. A file whose text is not indexed has none.
    pub fn parts(&self) -> impl Iterator<Item = Part<'_>> {
        let is_document =
            self.format.has_prose() && self.format.as_log().is_none() && !self.has_cut_line;
        let size = if is_document { PROSE_PIECES } else { 1 };
        let starts = self.pieces().step_by(size);
        iter::zip(starts, self.pieces.chunks(size))
            .filter(|_| self.coverage == Coverage::Whole)
            .map(|((start, _), pieces)| Part {
                file: self,
                start,
                pieces,
            })
    }
}

impl Part<'_> {
    /// The positions of its words in the file.
    pub fn positions(&self) -> Range<u32> {
        let count: u32 = self.pieces.iter().map(|piece| piece.positions).sum();
        self.start.position..self.start.position + count
    }

    /// Equal for parts that have the same passages under the same headings.
    pub fn fingerprint(&self) -> u64 {
        let mut hasher = Xxh3::new();
        hasher.update(self.file.format.name().as_bytes());
        if let Some(digest) = self.file.digest.filter(|_| self.file.format.has_headings()) {
            hasher.update(&digest.0);
            hasher.update(&self.start.line.to_le_bytes());
        }
        for piece in self.pieces {
            hasher.update(&piece.hash.to_le_bytes());
        }
        hasher.digest()
    }

    /// Cuts it into passages. `outline` is its file's.
    pub fn passages(&self, snapshot: &Snapshot, outline: &Outline) -> Result<Passages> {
        let (mut text, mut runs) = (Vec::new(), Vec::<Run>::new());
        // The first position of each line of text, and then the end of the last.
        let mut positions = vec![self.start.position];
        let mut line = self.start.line;
        for piece in self.pieces {
            let stored = snapshot.stored(piece)?;
            let mut lines_before = positions.len() - 1;
            let first = positions[lines_before];
            positions.extend(stored.line_positions().map(|range| first + range.end));
            for block in self.file.format.blocks(stored.text()) {
                let bytes = text.len()..text.len() + block.text.len();
                text.extend_from_slice(&block.text);
                match runs.last_mut() {
                    Some(run) if run.message.or(block.message).is_none() => {
                        run.bytes.end = bytes.end
                    }
                    _ => runs.push(Run {
                        bytes,
                        first_line: line + block.line,
                        lines_before,
                        message: block.message,
                    }),
                }
                if block.message.is_some() {
                    lines_before += block.lines().count();
                }
            }
            line += piece.lines;
        }
        let mut list = Vec::new();
        for run in runs {
            self.cut(
                &run,
                &text,
                &positions[run.lines_before..],
                outline,
                &mut list,
            );
        }
        Ok(Passages { list, text })
    }

    fn cut(
        &self,
        run: &Run,
        text: &[u8],
        positions: &[u32],
        outline: &Outline,
        list: &mut Vec<Passage>,
    ) {
        let text = &text[run.bytes.clone()];
        let body = match self.start.line {
            1 => self.file.format.body_start(text),
            _ => 0,
        };
        let line = |index: usize| match run.message {
            Some(_) => run.first_line,
            None => run.first_line + index as u32,
        };
        let spans = passages::split(text, body, run.first_line, &outline.sections);
        let mut next_position = 0;
        for (index, span) in spans.iter().enumerate() {
            let (first, last) = (span.lines.start, span.lines.end - 1);
            let start = positions[first].max(next_position);
            // The index knows only where lines start, so a part of one must count its words.
            next_position = match spans.get(index + 1) {
                Some(next) if next.lines.start == last => {
                    let lines = text[span.bytes.clone()].lines();
                    start + lines.flat_map(words::words).count() as u32
                }
                _ => u32::MAX,
            }
            .clamp(start, positions[last + 1]);
            list.push(Passage {
                bytes: run.bytes.start + span.bytes.start..run.bytes.start + span.bytes.end,
                lines: line(first)..=line(last),
                positions: start..next_position,
                section: span.section,
                message: run.message,
                is_prose: self.file.format.has_prose()
                    && run.message.is_none_or(|it| it.role != Role::Tool),
                continues: index > 0 && spans[index - 1].section == span.section,
            });
        }
    }
}

impl Passages {
    /// The text of one passage, or of several that go on from each other.
    pub fn text(&self, bytes: Range<usize>) -> String {
        self.text[bytes].replace([PAD], "").into_string_lossy()
    }
}

impl Outline {
    /// Reads the outline of `file`.
    pub fn read(file: &Entry, facts: &FactReader) -> Result<Self> {
        let sections = match file.format.has_headings() {
            true => facts.sections(file)?,
            false => Vec::new(),
        };
        let mut parents: Vec<Option<usize>> = Vec::with_capacity(sections.len());
        for (index, section) in sections.iter().enumerate() {
            let mut above = iter::successors(index.checked_sub(1), |&at| parents[at]);
            parents.push(above.find(|&at| sections[at].depth < section.depth));
        }
        Ok(Self { sections, parents })
    }

    /// The headings above a passage, from the nearest outwards.
    pub fn above(&self, passage: &Passage) -> impl Iterator<Item = &Section> {
        iter::successors(passage.section, |&at| self.parents[at]).map(|at| &self.sections[at])
    }
}
