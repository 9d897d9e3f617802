//! Ranked search: parse, match, rank, choose lines.

mod clause;
mod comparison;
mod filter;
mod languages;
mod lex;
mod lines;
mod matches;
mod parse;
mod phrase;
mod punctuation;
mod question;
mod rank;
mod roles;
mod snippet;
mod supporting;
mod word;

use rustc_hash::FxHashMap;

pub use rank::Ranked;
pub(super) use roles::Roles;
pub use snippet::Snippet;

use super::{Context, Notes, Search, gaps};
use crate::{RelPath, Result, parallel};
pub(super) use languages::QueryLanguages;
pub(super) use matches::Matches;
pub(super) use parse::Query;
pub(super) use rank::{Evidence, Ranking, rank_with, tool_frequency};

/// The lines of a session log take ten times as long as a note's, since its JSON is parsed again.
const LOGS_PER_TASK: usize = 3;

/// Every file that `query` matches, in the order of their paths.
pub fn matching_files(
    query: &str,
    context: &Context<'_>,
    notes: &mut Notes,
) -> Result<Vec<RelPath>> {
    let search = Search {
        query: query.into(),
        ..Search::default()
    };
    let sources = std::slice::from_ref(context);
    let query = Query::parse(&search, sources)?;
    let matches = find_in_all(&query, sources)?;
    note_gaps(&search.query, &matches, sources, notes);
    let files = matches[0].ids().filter_map(|id| context.snapshot.by_id(id));
    let mut paths: Vec<_> = files.map(|file| file.path.clone()).collect();
    paths.sort_unstable();
    Ok(paths)
}

/// Ranked files. Their lines are chosen only if they are asked for.
pub struct Results<'a> {
    ranking: Ranking<'a>,
    /// For each source, the lines that filters asked for, by file.
    filter_lines: Vec<FxHashMap<u32, Vec<u32>>>,
    sources: &'a [Context<'a>],
}

pub(super) fn run<'a>(
    search: &Search,
    sources: &'a [Context<'a>],
    notes: &mut Notes,
) -> Result<Results<'a>> {
    let query = Query::parse(search, sources)?;
    let matches = find_in_all(&query, sources)?;
    let ranking = rank::rank(&query, &matches, sources)?;

    notes.gaps.extend(query.gap());
    note_gaps(&search.query, &matches, sources, notes);
    let (shown, total) = (ranking.files.len(), ranking.total);
    if shown < total {
        let way = if search.limit.is_some() {
            "use -n 0"
        } else {
            "add limit:0"
        };
        notes
            .remarks
            .push(format!("{shown} of {total} files shown; {way} for all"));
    }
    if total == 0 {
        notes.remarks.extend(common_hints(&matches));
    }
    let words = matches[0]
        .clauses
        .iter()
        .map(|clause| clause.phrase.words.len() + clause.phrase.literals.len());
    if total == 0 && !query.any && words.sum::<usize>() > 1 {
        notes.remarks.extend(partial_matches(search, sources)?);
    }
    Ok(Results {
        ranking,
        filter_lines: matches
            .into_iter()
            .map(|found| found.filter_lines)
            .collect(),
        sources,
    })
}

/// Says why `matches` may lack files that the query `text` asks for.
pub(super) fn note_gaps(
    text: &str,
    matches: &[Matches<'_>],
    sources: &[Context<'_>],
    notes: &mut Notes,
) {
    notes.gaps.extend(gaps::in_index(sources));
    notes.gaps.extend(gaps::in_encoding(text, sources));
    for gap in matches.iter().flat_map(|found| &found.gaps) {
        if !notes.gaps.contains(gap) {
            notes.gaps.push(gap.clone());
        }
    }
}

/// For a query that finds nothing: says so if some of its words do.
fn partial_matches(search: &Search, sources: &[Context<'_>]) -> Result<Option<String>> {
    let relaxed = Search {
        query: format!("{} match:any", search.query),
        ..search.clone()
    };
    let Ok(relaxed) = Query::parse(&relaxed, sources) else {
        return Ok(None);
    };
    let with_some = find_in_all(&relaxed, sources)?;
    let count = with_some.iter().flat_map(Matches::ids).count();
    Ok((count > 0).then(|| {
        format!("no file has all of the words; match:any or --any finds {count} with some of them")
    }))
}

/// The hints on filters that hold for every source.
pub(super) fn common_hints(matches: &[Matches<'_>]) -> Vec<String> {
    let is_common = |hint: &&String| matches.iter().all(|other| other.hints.contains(hint));
    matches[0].hints.iter().filter(is_common).cloned().collect()
}

pub(super) fn find_in_all<'a>(
    query: &'a Query,
    sources: &[Context<'a>],
) -> Result<Vec<Matches<'a>>> {
    let find = |context| Matches::find(query, context);
    sources.iter().map(find).collect()
}

impl<'a> Results<'a> {
    /// How many files match, listed or not.
    pub fn total(&self) -> usize {
        self.ranking.total
    }

    /// The listed files, best first.
    pub fn files(&self) -> &[Ranked<'a>] {
        &self.ranking.files
    }

    /// Gives `take` each listed file with its best lines, best first.
    pub fn each_with_lines(
        &self,
        with_headings: bool,
        take: impl FnMut(&Ranked<'a>, Vec<Snippet>) -> Result<()>,
    ) -> Result<()> {
        let choose = |ranked: &Ranked<'a>| self.lines(ranked, with_headings);
        let has_logs = self
            .files()
            .iter()
            .any(|it| it.file.format.as_log().is_some());
        let per_task = if has_logs {
            LOGS_PER_TASK
        } else {
            clause::FILES_PER_TASK
        };
        parallel::for_each(self.files(), per_task, choose, take)
    }

    fn lines(&self, ranked: &Ranked<'_>, with_headings: bool) -> Result<Vec<Snippet>> {
        let Ranked { source, file, .. } = *ranked;
        let (context, evidence) = (&self.sources[source], &self.ranking.evidence[source]);
        context.cancel.check()?;
        let filter_lines = self.filter_lines[source].get(&file.id);
        let filter_lines = filter_lines.map_or(&[][..], Vec::as_slice);
        let mut lines = snippet::choose(file, evidence, filter_lines, context.snapshot)?;
        if with_headings && file.format.has_headings() {
            for snippet in &mut lines {
                snippet.heading = context.facts.heading_at(file, snippet.line)?;
            }
        }
        Ok(lines)
    }
}
