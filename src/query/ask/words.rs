//! Where do the question's words stand, and what is that worth to a passage?

use std::ops::Range;

use rustc_hash::{FxHashMap, FxHashSet};

use super::{CutFile, PartId};
use crate::Result;
use crate::index::text::HEADING_STRIDE;
use crate::index::text::terms::Zone;
use crate::index::{Entry, Passage};
use crate::query::Context;
use crate::query::search::{
    Evidence, Matches, Query, QueryLanguages, Ranking, rank_with, tool_frequency,
};

/// BM25's parameters for a passage.
const K1: f32 = 1.2;
const B: f32 = 0.5;

/// What a word counts for when it stands above a passage, beside 1 for each time in it.
const TITLE_WEIGHT: f32 = 0.5;
const HEADING_WEIGHT: f32 = 1.0;

pub struct Words<'a> {
    ranking: Ranking<'a>,
    languages: QueryLanguages,
    /// From 0 to 1, by source and id.
    file_scores: FxHashMap<(usize, u32), f32>,
}

impl<'a> Words<'a> {
    /// Ranks the files, and finds the words in the best of them and in those of `also`.
    pub fn find(
        query: &Query,
        matches: &[Matches<'_>],
        sources: &[Context<'a>],
        also: &[PartId],
    ) -> Result<Self> {
        let also: FxHashSet<_> = also.iter().map(|part| (part.source, part.file)).collect();
        let ranking = rank_with(query, matches, sources, |it| {
            also.contains(&(it.source, it.file.id))
        })?;
        let best = ranking.files.first().map_or(0.0, |best| best.score);
        let files = ranking.files.iter();
        let file_scores = files.map(|it| ((it.source, it.file.id), share(it.score, best)));
        Ok(Self {
            file_scores: file_scores.collect(),
            ranking,
            languages: query.languages,
        })
    }

    /// From 0 to 1, or `None` if the file does not match.
    pub fn file_score(&self, source: usize, file: &Entry) -> Option<f32> {
        self.file_scores.get(&(source, file.id)).copied()
    }

    /// The parts that are likeliest to hold a good passage, judged without reading them.
    pub fn best_parts(&self, count: usize) -> Vec<PartId> {
        let mut parts = Vec::new();
        for ranked in &self.ranking.files {
            let (source, file) = (ranked.source, ranked.file);
            for (index, part) in file.parts().enumerate() {
                let score = |word: &Evidence| {
                    word.weight * self.saturate(count_in(word, file, part.positions()))
                };
                let own = self.sum(source, file, score);
                if own > 0.0 || index == 0 {
                    let id = PartId {
                        source,
                        file: file.id,
                        index,
                    };
                    parts.push((id, self.file_scores[&(source, file.id)], own));
                }
            }
        }
        let best = parts.iter().map(|&(.., own)| own).fold(0.0, f32::max);
        let score = |&(_, file, own): &(PartId, f32, f32)| file + share(own, best);
        parts.sort_by(|a, b| score(b).total_cmp(&score(a)));
        parts.into_iter().take(count).map(|(id, ..)| id).collect()
    }

    /// The BM25 score of a passage, with its title and headings as a part of it.
    pub fn passage_score(&self, cut: &CutFile<'_>, passage: &Passage, average_length: f32) -> f32 {
        let (source, file, outline) = (cut.source, cut.file, &cut.outline);
        let length = 1.0 - B + B * passage.positions.len() as f32 / average_length;
        let score = |word: &Evidence| {
            let is_named = [Zone::Title, Zone::Name]
                .iter()
                .any(|&zone| !word.within(file, zone).is_empty());
            let in_headings = word.within(file, Zone::Heading);
            let is_in_heading = |line| {
                let found =
                    in_headings.binary_search_by_key(&line, |it| it.position / HEADING_STRIDE);
                found.is_ok()
            };
            let is_above = outline
                .above(passage)
                .any(|section| is_in_heading(section.line));
            let above = match (is_above, is_named) {
                (true, _) => HEADING_WEIGHT,
                (false, true) => TITLE_WEIGHT,
                (false, false) => 0.0,
            };
            word.weight
                * self.saturate(count_in(word, file, passage.positions.clone()) / length + above)
        };
        self.sum(source, file, score)
    }

    /// Adds up what each phrase gives to some text of `file`. Supporting phrases need another.
    fn sum(&self, source: usize, file: &Entry, score: impl Fn(&Evidence) -> f32) -> f32 {
        let own: f32 = self.ranking.evidence[source].iter().map(&score).sum();
        if own == 0.0 {
            return 0.0;
        }
        let support: f32 = self.ranking.supporting[source].iter().map(score).sum();
        (own + support) * self.languages.factor(file)
    }

    fn saturate(&self, frequency: f32) -> f32 {
        let k1 = self.languages.k1(K1);
        frequency * (k1 + 1.0) / (frequency + k1)
    }
}

fn count_in(word: &Evidence, file: &Entry, positions: Range<u32>) -> f32 {
    let found = word.within(file, Zone::Body);
    let before = |position| found.partition_point(|it| it.position < position);
    let inside = &found[before(positions.start)..before(positions.end)];
    let in_tools = inside.iter().filter(|it| it.is_in_tool()).count();
    (inside.len() - in_tools) as f32 + tool_frequency(in_tools as f32)
}

/// `score` as a part of the `best`, which may be zero.
pub fn share(score: f32, best: f32) -> f32 {
    score / best.max(f32::MIN_POSITIVE)
}

/// The words of the question that no source has, as they were typed.
pub fn unknown(matches: &[Matches<'_>]) -> Vec<String> {
    let clauses = || matches.iter().flat_map(|matches| &matches.clauses);
    let phrases = matches[0].clauses.iter().map(|clause| clause.phrase);
    phrases
        .filter(|phrase| !phrase.is_character_pair())
        .filter(|&phrase| clauses().all(|it| it.files.is_empty() || it.phrase != phrase))
        .map(ToString::to_string)
        .collect()
}
