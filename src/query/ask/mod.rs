//! A question in plain language, answered with whole passages.
//!
//! The index ranks files, and the model ranks passages. The parts of files that either puts first
//! are cut into passages, and each of those is scored by its file, its own words and its meaning.

mod budget;
mod date;
mod meaning;
mod score;
mod words;

use std::ops::RangeInclusive;

use jiff::civil::Date;
use rustc_hash::FxHashSet;

pub use budget::Selection;

use super::search::{self, Query};
use super::{Ask, Context, Notes};
use crate::Result;
use crate::extract::Role;
use crate::index::{Entry, Outline, Passages};
use meaning::Meaning;
use score::Candidate;
use words::Words;

/// In how many of the best files the words are looked for, at least.
const MIN_FILES: usize = 100;

/// How many parts each ranking proposes at least, and for how many bytes of budget one more.
const MIN_PARTS: usize = 20;
const BYTES_PER_PART: usize = 200;

/// The best passages: more than the budget holds, since only their rendering knows their cost.
pub struct Results<'a> {
    /// The budget, in bytes.
    pub room: usize,
    /// The words of the question that no source has.
    pub unknown_words: Vec<String>,
    ranked: Vec<Excerpt<'a>>,
}

impl Results<'_> {
    /// Whether no passage bears on the question.
    pub fn is_empty(&self) -> bool {
        self.ranked.is_empty()
    }
}

/// A passage, or several that touch.
#[derive(Clone)]
pub struct Excerpt<'a> {
    /// The place of its source among those of the question.
    pub source: usize,
    /// Its file.
    pub file: &'a Entry,
    /// Counted from 1. All of a message stands at one line.
    pub lines: RangeInclusive<u32>,
    /// The nearest heading above it.
    pub heading: Option<String>,
    /// Who said it, in a conversation.
    pub role: Option<Role>,
    /// When it was written.
    pub date: Date,
    /// As it stands in the file.
    pub text: String,
    /// From 0 to 1.
    pub score: f32,
    /// False if it was found by meaning alone.
    pub shares_words: bool,
    /// The part, and the places of its passages there.
    origin: (usize, RangeInclusive<usize>),
    /// What lies between it and the passage before it, if it goes on from that.
    gap: Option<String>,
}

/// Names a part of a file.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct PartId {
    source: usize,
    file: u32,
    index: usize,
}

/// A file of which some parts were cut into passages.
struct CutFile<'a> {
    source: usize,
    file: &'a Entry,
    outline: Outline,
    parts: Vec<(usize, Passages)>,
}

pub(super) fn run<'a>(
    ask: &Ask,
    sources: &'a [Context<'a>],
    notes: &mut Notes,
) -> Result<Results<'a>> {
    let (question, room) = budget::take_from(&ask.question, ask.budget);
    let (mut query, text) = Query::from_question(&question, sources);
    let breadth = MIN_PARTS.max(room / BYTES_PER_PART);
    query.limit = MIN_FILES.max(breadth);
    let matches = search::find_in_all(&query, sources)?;
    notes.gaps.extend(query.gap());
    search::note_gaps(&text, &matches, sources, notes);

    let meaning = Meaning::compare(&text, &query, sources, breadth, notes)?;
    let mut parts = meaning.as_ref().map_or(Vec::new(), Meaning::best_parts);
    let words = Words::find(&query, &matches, sources, &parts)?;
    parts.extend(words.best_parts(breadth));

    let files = cut(parts, sources)?;
    let candidates = score::rank(&files, &words, meaning.as_ref(), query.expr.roles());
    if candidates.is_empty() {
        notes.remarks.extend(search::common_hints(&matches));
    }
    Ok(Results {
        room,
        unknown_words: words::unknown(&matches),
        ranked: excerpts(&candidates, room, sources)?,
    })
}

fn cut<'a>(mut parts: Vec<PartId>, sources: &'a [Context<'a>]) -> Result<Vec<CutFile<'a>>> {
    parts.sort_unstable();
    parts.dedup();
    let mut files = Vec::new();
    for ids in parts.chunk_by(|a, b| (a.source, a.file) == (b.source, b.file)) {
        let context = &sources[ids[0].source];
        let file = context
            .snapshot
            .by_id(ids[0].file)
            .expect("it was just found");
        let outline = Outline::read(file, context.facts)?;
        let mut parts = Vec::new();
        for (index, part) in file.parts().enumerate() {
            if ids.binary_search_by_key(&index, |id| id.index).is_ok() {
                context.cancel.check()?;
                parts.push((index, part.passages(context.snapshot, &outline)?));
            }
        }
        files.push(CutFile {
            source: context.source,
            file,
            outline,
            parts,
        });
    }
    Ok(files)
}

/// The first candidates, each text once, until they would fill `room` and some are left over.
fn excerpts<'a>(
    candidates: &[Candidate<'_, 'a>],
    room: usize,
    sources: &[Context<'_>],
) -> Result<Vec<Excerpt<'a>>> {
    let (mut excerpts, mut seen) = (Vec::new(), FxHashSet::default());
    let (mut bytes, mut left_over) = (0, 0);
    for candidate in candidates {
        let (cut, passages, passage) = (candidate.file, candidate.passages, candidate.passage());
        let text = passages.text(passage.bytes.clone());
        if !seen.insert(text.split_whitespace().collect::<Vec<_>>().join(" ")) {
            continue;
        }
        if bytes + text.len() <= room {
            bytes += text.len();
        } else {
            left_over += 1;
        }
        let before = || passages.list[candidate.index - 1].bytes.end..passage.bytes.start;
        excerpts.push(Excerpt {
            source: cut.source,
            file: cut.file,
            lines: passage.lines.clone(),
            heading: cut.outline.above(passage).next().map(|it| it.title.clone()),
            role: passage.message.map(|message| message.role),
            date: date::of(cut.file, passage, sources[cut.source].facts)?,
            text,
            score: candidate.score,
            shares_words: candidate.shares_words,
            origin: (candidate.part, candidate.index..=candidate.index),
            gap: passage.continues.then(|| passages.text(before())),
        });
        if left_over == budget::MAX_LEFT_OUT {
            break;
        }
    }
    Ok(excerpts)
}
