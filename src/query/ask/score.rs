//! In which order? A quarter of a passage's score is its file's, a quarter is from its own words,
//! and half is from its meaning. Where the model has no opinion, the words stand in for it.

use super::CutFile;
use super::meaning::Meaning;
use super::words::{Words, share};
use crate::index::{Passage, Passages};
use crate::query::search::Roles;

/// Of the score by words, how much is the file's.
const FILE_WEIGHT: f32 = 0.5;

/// Of the whole score, how much is by meaning.
const MEANING_WEIGHT: f32 = 0.5;

/// What a temporary file's passages and tools' output count for.
const LESSER_FACTOR: f32 = 0.7;

/// A passage that may be shown.
pub struct Candidate<'c, 'a> {
    pub file: &'c CutFile<'a>,
    /// The place of its part in the file, that part's passages, and its place among them.
    pub part: usize,
    pub passages: &'c Passages,
    pub index: usize,
    pub score: f32,
    pub shares_words: bool,
    by_words: f32,
    by_meaning: Option<f32>,
}

impl<'c> Candidate<'c, '_> {
    pub fn passage(&self) -> &'c Passage {
        &self.passages.list[self.index]
    }

    fn is_found_by_meaning(&self) -> bool {
        self.by_meaning.is_some_and(|score| score > 0.0)
    }
}

/// The passages of `files` that bear on the question, best first.
pub fn rank<'c, 'a>(
    files: &'c [CutFile<'a>],
    words: &Words<'_>,
    meaning: Option<&Meaning>,
    roles: Roles,
) -> Vec<Candidate<'c, 'a>> {
    let parts = files.iter().flat_map(|file| &file.parts);
    let lengths = parts
        .flat_map(|(_, passages)| &passages.list)
        .map(|it| it.positions.len());
    let average_length = (lengths.clone().sum::<usize>() as f32 / lengths.count() as f32).max(1.0);
    let mut candidates: Vec<_> = files
        .iter()
        .flat_map(|file| candidates_in(file, words, meaning, roles, average_length))
        .collect();

    let best = candidates.iter().map(|it| it.by_words).fold(0.0, f32::max);
    let weight = MEANING_WEIGHT * meaning.map_or(0.0, |meaning| meaning.confidence);
    for candidate in &mut candidates {
        let CutFile { source, file, .. } = *candidate.file;
        let file_score = words.file_score(source, file).unwrap_or(0.0);
        let by_words =
            FILE_WEIGHT * file_score + (1.0 - FILE_WEIGHT) * share(candidate.by_words, best);
        candidate.score =
            (1.0 - weight) * by_words + weight * candidate.by_meaning.unwrap_or(by_words);
        let is_from_tool = candidate.passage().message.is_some() && !candidate.passage().is_prose;
        if file.class.temporary || is_from_tool {
            candidate.score *= LESSER_FACTOR;
        }
    }
    // The sort is stable, so passages with one score stay in their file's order.
    candidates.sort_by(|a, b| {
        let place = |it: &Candidate<'c, 'a>| (it.file.source, &it.file.file.path);
        b.score
            .total_cmp(&a.score)
            .then_with(|| place(a).cmp(&place(b)))
    });
    candidates
}

fn candidates_in<'c, 'a>(
    cut: &'c CutFile<'a>,
    words: &Words<'_>,
    meaning: Option<&Meaning>,
    roles: Roles,
    average_length: f32,
) -> Vec<Candidate<'c, 'a>> {
    let mut candidates = Vec::new();
    for &(part, ref passages) in &cut.parts {
        let mut cosines = meaning
            .into_iter()
            .flat_map(|it| it.scores(cut.source, cut.file, part));
        for (index, passage) in passages.list.iter().enumerate() {
            let by_words = words.passage_score(cut, passage, average_length);
            candidates.push(Candidate {
                file: cut,
                part,
                passages,
                index,
                score: 0.0,
                shares_words: by_words > 0.0,
                by_words,
                by_meaning: passage.is_prose.then(|| cosines.next()).flatten().flatten(),
            });
        }
    }
    candidates.retain(|it| roles.contains(it.passage().message.map(|message| message.role)));
    // A file can match by its front matter or a filter alone. Its start then stands for it.
    let is_match = words.file_score(cut.source, cut.file).is_some();
    if is_match && !candidates.iter().any(|it| it.shares_words) {
        let start = candidates.first_mut().filter(|it| it.part == 0);
        start.into_iter().for_each(|it| it.shares_words = true);
    }
    candidates.retain(|it| it.shares_words || it.is_found_by_meaning());
    candidates
}
