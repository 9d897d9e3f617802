//! Ranked search: parse, match, rank, choose lines, write.

mod clause;
mod filter;
mod lex;
mod lines;
mod matches;
mod parse;
mod phrase;
mod punctuation;
mod question;
mod rank;
mod render;
mod snippet;
mod stop_words;

use super::{Context, Format, Outcome, Output, Search, gaps};
use crate::{RelPath, Result};
use matches::Matches;
use parse::Query;

/// Files whose lines are chosen before any is written, which bounds memory.
const BATCH: usize = 1024;

/// Every file that `query` matches, in the order of their paths.
pub fn matching_files(query: &str, context: &Context<'_>) -> Result<Vec<RelPath>> {
    let query = Query::parse(&Search {
        query: query.into(),
        ..Search::default()
    })?;
    let matches = Matches::find(&query.expr, context)?;
    let files = matches.ids().filter_map(|id| context.snapshot.by_id(id));
    let mut paths: Vec<_> = files.map(|file| file.path.clone()).collect();
    paths.sort_unstable();
    Ok(paths)
}

pub fn run(search: &Search, context: &Context<'_>, out: &mut Output<'_>) -> Result<Outcome> {
    let query = Query::parse(search)?;
    let matches = Matches::find(&query.expr, context)?;
    let ranking = rank::rank(&query, &matches, context.snapshot)?;

    let needs_lines = out.format() != Format::Paths;
    let mut list = render::List::new(context, out, ranking.total);
    for batch in ranking.files.chunks(BATCH) {
        context.cancel.check()?;
        let snippets = clause::map_files(batch, |rank::Ranked { file, .. }| {
            if !needs_lines {
                return Ok(Vec::new());
            }
            let filter_lines = matches
                .filter_lines
                .get(&file.id)
                .map_or(&[][..], Vec::as_slice);
            snippet::choose(file, &ranking.evidence, filter_lines, context.snapshot)
        })?;
        batch
            .iter()
            .zip(snippets)
            .try_for_each(|(ranked, snippets)| list.write(ranked, snippets))?;
    }

    out.note_gaps(gaps::in_index(context.snapshot));
    if ranking.files.len() < ranking.total {
        let (shown, total) = (ranking.files.len(), ranking.total);
        let way = if search.limit.is_some() {
            "use -n 0"
        } else {
            "add limit:0"
        };
        out.note(format!("{shown} of {total} files shown; {way} for all"));
    }
    if ranking.total == 0 {
        matches
            .doubts
            .iter()
            .for_each(|doubt| out.note(doubt.clone()));
    }
    let mut outcome = Outcome {
        found: ranking.total > 0,
        notes: Vec::new(),
    };
    if !outcome.found && !query.any && matches.clauses.len() > 1 {
        let relaxed = Query::parse(&Search {
            any: true,
            ..search.clone()
        })?;
        let count = Matches::find(&relaxed.expr, context)?.ids().count();
        if count > 0 {
            outcome.notes.push(format!(
                "no file has all of the words; --any finds {count} with some of them"
            ));
        }
    }
    Ok(outcome)
}
