//! In which order? BM25F over whole files, and a bonus where the query's words stand together.
//!
//! Only living files count towards the statistics, so a score never depends on the index's history.
//! The statistics cover all sources of the question, so that their scores can be compared.

use std::cmp::Ordering;

use super::clause::{Clause, Counts, Occurrence};
use super::languages::QueryLanguages;
use super::matches::Matches;
use super::parse::Query;
use crate::Result;
use crate::index::text::terms::Zone;
use crate::index::{Entry, Totals};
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

/// What any number of occurrences in tools' calls and results add up to, beside 1 for one in talk.
const TOOL_WEIGHT: f32 = 0.1;

/// The bonus for two neighbouring words of the query that stand within `NEAR` words of each other.
const PROXIMITY_WEIGHT: f32 = 0.4;
const NEAR: u32 = 5;

/// How many of the best files are looked at for that bonus.
const RERANKED: usize = 100;

/// With `match:any`, a temporary file with every word must still beat a canonical one with just one.
const TEMPORARY_FACTOR: f32 = 0.5;

/// What a file in another language counts for in the statistics. If it counted fully, every word of a less common
/// language would seem rare.
const FOREIGN_SHARE: f32 = 0.02;

/// A file in the list.
pub struct Ranked<'a> {
    /// The place of its source among those of the question.
    pub source: usize,
    /// The file.
    pub file: &'a Entry,
    /// The higher, the better.
    pub score: f32,
    /// Whether it is a session that has the words only in tools' calls and results.
    is_only_in_tools: bool,
}

/// The best files, and where the query's phrases occur in them.
pub struct Ranking<'a> {
    pub files: Vec<Ranked<'a>>,
    /// How many files match.
    pub total: usize,
    /// For each source, one for each clause that is worth showing, in the query's order.
    pub evidence: Vec<Vec<Evidence>>,
    /// The same for the supporting phrases.
    pub supporting: Vec<Vec<Evidence>>,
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
    sources: &'a [Context<'a>],
    languages: QueryLanguages,
    /// Whether enough files are foreign to bend the statistics.
    is_mixed: bool,
    files: f32,
    average_length: f32,
    k1: f32,
}

impl<'a> Statistics<'a> {
    fn new(query: &Query, matches: &'a [Matches<'a>], sources: &'a [Context<'a>]) -> Self {
        let sum = |of: &dyn Fn(&Totals) -> u64| {
            let each = sources.iter().map(|context| of(&context.snapshot.totals()));
            each.sum::<u64>() as f32
        };
        let mut languages = query.languages;
        // A few words that must all match say too little about the language of their files.
        languages.known = languages.known.filter(|_| query.any);
        let (mut files, mut words) = (sum(&|it| it.files), sum(&|it| it.words));
        let language = languages.main();
        let native_files = sum(&|it| it.files_in[language.number()]);
        let is_mixed = languages.known.is_some() && native_files < 0.9 * files;
        if is_mixed {
            files = discount_foreign(native_files, files);
            words = discount_foreign(sum(&|it| it.words_in[language.number()]), words);
        }
        Self {
            matches,
            sources,
            languages,
            is_mixed,
            files,
            average_length: (words / files).max(1.0),
            k1: languages.k1(K1),
        }
    }

    fn idf(&self, clause: &Clause<'_>) -> f32 {
        let mut having = 0.0;
        for (matches, context) in self.matches.iter().zip(self.sources) {
            let Some(same) = matches
                .scoring()
                .find(|other| other.phrase == clause.phrase)
            else {
                continue;
            };
            let all = same.files.len() as f32;
            having += if self.is_mixed {
                let files = same
                    .files
                    .iter()
                    .filter_map(|&(id, _)| context.snapshot.by_id(id));
                let native = files.filter(|file| !self.languages.is_foreign(file));
                discount_foreign(native.count() as f32, all)
            } else {
                all
            };
        }
        ((self.files - having + 0.5) / (having + 0.5)).ln_1p()
    }

    fn saturate(&self, frequency: f32) -> f32 {
        frequency * (self.k1 + 1.0) / (frequency + self.k1)
    }

    /// What all of a file's score is multiplied by.
    fn factor(&self, file: &Entry) -> f32 {
        let by_kind = if file.class.temporary {
            TEMPORARY_FACTOR
        } else {
            1.0
        };
        by_kind * self.languages.factor(file)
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
            + tool_frequency(counts.in_tools as f32)
    }
}

/// Tools print the same text many times, so no count of it should outweigh something that was said.
pub fn tool_frequency(count: f32) -> f32 {
    TOOL_WEIGHT * count / (count + 1.0)
}

/// A long question repeats the words that it is about.
fn query_tf(clause: &Clause<'_>) -> f32 {
    let repeats = clause.repeats as f32;
    repeats * (K3 + 1.0) / (repeats + K3)
}

fn discount_foreign(native: f32, all: f32) -> f32 {
    native + FOREIGN_SHARE * (all - native)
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
        is_only_in_tools: !matches.clauses.is_empty() && file.format.as_log().is_some(),
    };
    let listed = matches.ids().filter_map(|id| context.snapshot.by_id(id));
    let mut files: Vec<_> = listed.map(unscored).collect();
    for clause in matches.scoring() {
        let weight = statistics.idf(clause) * clause.phrase.weight * query_tf(clause);
        // Both lists are in the order of ids.
        let having = clause
            .files
            .iter()
            .filter(|(id, _)| matches.is_match[*id as usize]);
        let mut listed = files.iter_mut();
        for (id, counts) in having {
            if let Some(Ranked {
                file,
                score,
                is_only_in_tools,
                ..
            }) = listed.find(|ranked| ranked.file.id == *id)
            {
                *is_only_in_tools &= counts.is_only_in_tools();
                let frequency = statistics.frequency(counts, file);
                *score += statistics.factor(file) * weight * statistics.saturate(frequency);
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
    let statistics = Statistics::new(query, matches, sources);
    let mut files: Vec<_> = matches
        .iter()
        .zip(sources)
        .flat_map(|(matches, context)| score(matches, context, &statistics))
        .collect();

    let total = files.len();
    let tier = |it: &Ranked<'_>| (it.file.class.temporary, it.is_only_in_tools);
    let order = |a: &Ranked<'_>, b: &Ranked<'_>| {
        let first = match (query.by_recency, query.any) {
            (true, _) => b.file.mtime_ns.cmp(&a.file.mtime_ns),
            (false, true) => Ordering::Equal,
            (false, false) => tier(a).cmp(&tier(b)),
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
    let gathered = (0..sources.len()).map(gather);
    let (evidence, supporting): (Vec<_>, Vec<_>) = gathered.collect::<Result<_>>()?;
    let best = &mut files[..reranked.min(total)];
    for Ranked {
        source,
        file,
        score,
        ..
    } in &mut *best
    {
        for pair in evidence[*source].windows(2) {
            let closeness = statistics.by_length(closeness(&pair[0], &pair[1], file), file);
            *score += statistics.factor(file)
                * PROXIMITY_WEIGHT
                * pair[0].weight.min(pair[1].weight)
                * statistics.saturate(closeness);
        }
    }
    best.sort_unstable_by(order);
    cut(&mut files, query.limit);
    if !query.by_recency {
        // Temporary files and tools' output come last, and their scores must agree.
        for index in 1..files.len() {
            files[index].score = files[index].score.min(files[index - 1].score);
        }
    }
    Ok(Ranking {
        files,
        total,
        evidence,
        supporting,
    })
}

/// That of the query's own phrases, and that of its supporting ones.
fn gather_evidence(
    source: usize,
    files: &[Ranked<'_>],
    statistics: &Statistics<'_>,
) -> Result<(Vec<Evidence>, Vec<Evidence>)> {
    let matches = &statistics.matches[source];
    let mut listed = vec![false; matches.is_match.len()];
    files
        .iter()
        .filter(|ranked| ranked.source == source)
        .for_each(|ranked| listed[ranked.file.id as usize] = true);
    let is_filler = |clause: &Clause<'_>| clause.phrase.is_stop_word(statistics.languages.main());
    let only_filler = matches.clauses.iter().all(is_filler);
    let telling = matches
        .clauses
        .iter()
        .filter(|clause| only_filler || !is_filler(clause));
    let gather = |clause: &Clause<'_>| {
        Ok(Evidence {
            weight: statistics.idf(clause) * clause.phrase.weight,
            length: clause.phrase.words.len() as u32,
            zone: clause.phrase.zone,
            occurrences: clause.occurrences(&listed)?,
        })
    };
    let supporting = matches.supporting.iter().map(gather);
    Ok((
        telling.map(gather).collect::<Result<_>>()?,
        supporting.collect::<Result<_>>()?,
    ))
}

/// How often `second` stands near `first`: directly after it counts 1, and further away less.
fn closeness(first: &Evidence, second: &Evidence, file: &Entry) -> f32 {
    let mut seconds = second.within(file, Zone::Body);
    let mut sum = 0.0;
    for found in first
        .within(file, Zone::Body)
        .iter()
        .filter(|found| !found.is_in_tool())
    {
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
