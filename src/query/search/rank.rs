//! In which order? BM25F over whole files, and a bonus where the query's words stand together.
//!
//! Only living files count towards the statistics, so a score never depends on the index's history.
//! The statistics cover all sources of the question, so that their scores can be compared.

use std::cmp::Ordering;

use super::clause::{Clause, Counts, Occurrence};
use super::matches::Matches;
use super::parse::Query;
use super::stop_words::is_stop_word;
use crate::Result;
use crate::index::Entry;
use crate::index::text::terms::Zone;
use crate::query::Context;

/// How quickly further occurrences stop counting.
const K1: f32 = 1.6;

/// The same for a word that the query repeats: Okapi's usual value.
const K3: f32 = 7.0;

/// How much a file's length counts against it.
const B: f32 = 0.75;

/// What an occurrence is worth beyond one in the text.
const TITLE_WEIGHT: f32 = 2.0;
const HEADING_WEIGHT: f32 = 1.0;
const NAME_WEIGHT: f32 = 1.0;

/// The bonus for two neighbouring words of the query that stand within `NEAR` words of each other.
const PROXIMITY_WEIGHT: f32 = 0.4;
const NEAR: u32 = 5;

/// How many of the best files are looked at for that bonus.
const RERANKED: usize = 100;

/// With `match:any`, a temporary file with every word must still beat a canonical one with just one.
const TEMPORARY_FACTOR: f32 = 0.5;

/// A file in the list.
pub struct Ranked<'a> {
    /// The place of its source among those of the question.
    pub source: usize,
    /// The file.
    pub file: &'a Entry,
    /// The higher, the better.
    pub score: f32,
}

/// The best files, and where the query's phrases occur in them.
pub struct Ranking<'a> {
    pub files: Vec<Ranked<'a>>,
    /// How many files match.
    pub total: usize,
    /// For each source, one for each clause that is worth showing, in the query's order.
    pub evidence: Vec<Vec<Evidence>>,
}

/// Where one phrase occurs in the listed files.
pub struct Evidence {
    /// The rarer the phrase, the higher.
    pub weight: f32,
    /// How many words it has.
    pub length: u32,
    /// The zone that it was asked for in.
    pub zone: Option<Zone>,
    occurrences: Vec<Occurrence>,
}

impl Evidence {
    /// The occurrences in one zone of a file, in order.
    pub fn within(&self, file: &Entry, zone: Zone) -> &[Occurrence] {
        let all = &self.occurrences;
        let start = all.partition_point(|found| (found.file, found.zone) < (file.id, zone));
        let end = all.partition_point(|found| (found.file, found.zone) <= (file.id, zone));
        &all[start..end]
    }
}

struct Statistics<'a> {
    matches: &'a [Matches<'a>],
    files: f32,
    average_length: f32,
}

impl<'a> Statistics<'a> {
    fn new(matches: &'a [Matches<'a>], sources: &[Context<'_>]) -> Self {
        let totals = || sources.iter().map(|context| context.snapshot.totals());
        let files = totals().map(|totals| totals.files).sum::<u64>() as f32;
        let words = totals().map(|totals| totals.words).sum::<u64>() as f32;
        Self {
            matches,
            files,
            average_length: (words / files).max(1.0),
        }
    }

    fn idf(&self, clause: &Clause<'_>) -> f32 {
        let clauses = self.matches.iter().flat_map(|matches| &matches.clauses);
        let same = clauses.filter(|other| other.phrase == clause.phrase);
        let having = same.map(|clause| clause.files.len()).sum::<usize>() as f32;
        ((self.files - having + 0.5) / (having + 0.5)).ln_1p()
    }

    fn by_length(&self, count: f32, file: &Entry) -> f32 {
        count / (1.0 - B + B * file.length as f32 / self.average_length)
    }

    fn frequency(&self, counts: &Counts, file: &Entry) -> f32 {
        let count = |zone| counts.of(zone) as f32;
        let in_text = count(Zone::Body) + HEADING_WEIGHT * count(Zone::Heading);
        self.by_length(in_text, file)
            + TITLE_WEIGHT * count(Zone::Title)
            + NAME_WEIGHT * count(Zone::Name)
    }
}

/// A long question repeats the words that it is about.
fn query_tf(clause: &Clause<'_>) -> f32 {
    let repeats = clause.repeats as f32;
    repeats * (K3 + 1.0) / (repeats + K3)
}

fn saturate(frequency: f32) -> f32 {
    frequency * (K1 + 1.0) / (frequency + K1)
}

fn factor(file: &Entry) -> f32 {
    if file.class.temporary {
        TEMPORARY_FACTOR
    } else {
        1.0
    }
}

/// The BM25F score of each file that matches in one source.
fn score<'a>(
    matches: &Matches<'_>,
    context: &Context<'a>,
    statistics: &Statistics<'_>,
) -> Vec<Ranked<'a>> {
    let unscored = |file: &'a std::sync::Arc<Entry>| Ranked {
        source: context.source,
        file,
        score: 0.0,
    };
    let listed = matches.ids().filter_map(|id| context.snapshot.by_id(id));
    let mut files: Vec<_> = listed.map(unscored).collect();
    for clause in &matches.clauses {
        let weight = statistics.idf(clause) * query_tf(clause);
        // Both lists are in the order of ids.
        let having = clause
            .files
            .iter()
            .filter(|(id, _)| matches.is_match[*id as usize]);
        let mut listed = files.iter_mut();
        for (id, counts) in having {
            if let Some(Ranked { file, score, .. }) = listed.find(|ranked| ranked.file.id == *id) {
                *score += factor(file) * weight * saturate(statistics.frequency(counts, file));
            }
        }
    }
    files
}

/// One ranking of what matches in each of `sources`.
pub fn rank<'a>(
    query: &Query,
    matches: &[Matches<'_>],
    sources: &[Context<'a>],
) -> Result<Ranking<'a>> {
    rank_with(query, matches, sources, |_| false)
}

/// The same, but files that are `pinned` are listed past the query's limit.
pub fn rank_with<'a>(
    query: &Query,
    matches: &[Matches<'_>],
    sources: &[Context<'a>],
    pinned: impl Fn(&Ranked<'_>) -> bool,
) -> Result<Ranking<'a>> {
    let cut = |files: &mut Vec<Ranked<'a>>, limit: usize| {
        let rest = files.split_off(limit.min(files.len()));
        files.extend(rest.into_iter().filter(&pinned));
    };
    let statistics = Statistics::new(matches, sources);
    let mut files: Vec<_> = (matches.iter().zip(sources))
        .flat_map(|(matches, context)| score(matches, context, &statistics))
        .collect();

    let total = files.len();
    let order = |a: &Ranked<'_>, b: &Ranked<'_>| {
        let first = match (query.by_recency, query.any) {
            (true, _) => b.file.mtime_ns.cmp(&a.file.mtime_ns),
            (false, true) => Ordering::Equal,
            (false, false) => a.file.class.temporary.cmp(&b.file.class.temporary),
        };
        first
            .then(b.score.total_cmp(&a.score))
            .then_with(|| (a.source, &a.file.path).cmp(&(b.source, &b.file.path)))
    };
    let reranked = if matches[0].clauses.len() > 1 && !query.by_recency {
        RERANKED
    } else {
        0
    };
    let kept = query.limit.max(reranked);
    if kept < total {
        files.select_nth_unstable_by(kept, order);
        cut(&mut files, kept);
    }
    files.sort_unstable_by(order);

    let gather = |source| gather_evidence(source, &files, &statistics);
    let evidence = (0..sources.len()).map(gather).collect::<Result<Vec<_>>>()?;
    let best = &mut files[..reranked.min(total)];
    for Ranked {
        source,
        file,
        score,
    } in &mut *best
    {
        for pair in evidence[*source].windows(2) {
            let closeness = statistics.by_length(closeness(&pair[0], &pair[1], file), file);
            *score += factor(file)
                * PROXIMITY_WEIGHT
                * pair[0].weight.min(pair[1].weight)
                * saturate(closeness);
        }
    }
    best.sort_unstable_by(order);
    cut(&mut files, query.limit);
    if !query.by_recency {
        // Temporary files come last, and their scores must agree.
        for index in 1..files.len() {
            files[index].score = files[index].score.min(files[index - 1].score);
        }
    }
    Ok(Ranking {
        files,
        total,
        evidence,
    })
}

fn gather_evidence(
    source: usize,
    files: &[Ranked<'_>],
    statistics: &Statistics<'_>,
) -> Result<Vec<Evidence>> {
    let matches = &statistics.matches[source];
    let mut listed = vec![false; matches.is_match.len()];
    files
        .iter()
        .filter(|ranked| ranked.source == source)
        .for_each(|ranked| listed[ranked.file.id as usize] = true);
    let is_filler = |clause: &Clause<'_>| clause.phrase.single().is_some_and(is_stop_word);
    let only_filler = matches.clauses.iter().all(is_filler);
    let telling = matches
        .clauses
        .iter()
        .filter(|clause| only_filler || !is_filler(clause));
    let gather = |clause: &Clause<'_>| {
        Ok(Evidence {
            weight: statistics.idf(clause),
            length: clause.phrase.words.len() as u32,
            zone: clause.phrase.zone,
            occurrences: clause.occurrences(&listed)?,
        })
    };
    telling.map(gather).collect()
}

/// How often `second` stands near `first`: directly after it counts 1, and further away less.
fn closeness(first: &Evidence, second: &Evidence, file: &Entry) -> f32 {
    let mut seconds = second.within(file, Zone::Body);
    let mut sum = 0.0;
    for found in first.within(file, Zone::Body) {
        let end = found.position + first.length - 1;
        seconds =
            &seconds[seconds.partition_point(|other| other.position + NEAR < found.position)..];
        let near = seconds
            .iter()
            .take_while(|other| other.position <= end + NEAR);
        let distance = |other: &Occurrence| match other.position.checked_sub(end) {
            Some(after) => after.max(1),
            None => end - other.position + 1,
        };
        sum += near
            .map(distance)
            .min()
            .map_or(0.0, |distance| 1.0 / distance as f32);
    }
    sum
}
