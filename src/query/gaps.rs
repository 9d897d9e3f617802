//! Why might an answer lack something?

use bytesize::ByteSize;

use super::Context;
use crate::extract::FACTS_LEFT_OUT;
use crate::index::{MAX_TEXT_BYTES, Snapshot};

/// For an answer that is made from the text of all files.
pub fn in_text(sources: &[Context<'_>]) -> Vec<String> {
    each(sources, |snapshot| {
        unreadable_files(snapshot.totals().unreadable)
    })
}

/// For one that is made from the index, which leaves out the largest files too.
pub fn in_index(sources: &[Context<'_>]) -> Vec<String> {
    let oversize = each(sources, |snapshot| {
        let (count, limit) = (snapshot.totals().oversize, ByteSize(MAX_TEXT_BYTES));
        (count > 0).then(|| format!("{count} over {limit}, which only grep reads"))
    });
    [in_text(sources), oversize].concat()
}

/// For one that is made from headings, tasks, tags or links.
pub fn in_facts(sources: &[Context<'_>]) -> Vec<String> {
    each(sources, |snapshot| {
        let files = snapshot.files();
        let cut = files.filter(|file| file.skipped.as_deref() == Some(FACTS_LEFT_OUT));
        let count = cut.count();
        (count > 0).then(|| format!("{count} too large for all tasks, tags and links to be read"))
    })
}

/// For a `question` with letters that another encoding would write differently.
pub fn in_encoding(question: &str, sources: &[Context<'_>]) -> Vec<String> {
    let has_such_letters = question.contains(|c: char| !c.is_ascii() && !c.is_whitespace());
    each(sources, |snapshot| {
        let count = snapshot.totals().not_utf8;
        (has_such_letters && count > 0)
            .then(|| format!("{count} not valid UTF-8, where non-ASCII letters are missed"))
    })
}

/// The gap that this many unreadable files leave.
pub fn unreadable(count: u64) -> Option<String> {
    unreadable_files(count).map(in_first_source)
}

fn unreadable_files(count: u64) -> Option<String> {
    (count > 0).then(|| format!("{count} unreadable"))
}

fn in_first_source(gap: String) -> String {
    gap + "; see indexes/views/skipped.txt"
}

/// The gap of each source that has one, with the way to the list of its files.
fn each(sources: &[Context<'_>], gap: impl Fn(&Snapshot) -> Option<String>) -> Vec<String> {
    let located = |context: &Context<'_>| {
        let (gap, source) = (gap(context.snapshot)?, context.engine.source().path());
        Some(match context.source {
            0 => in_first_source(gap),
            _ => format!("{gap}; see `workfs view skipped -C {}`", source.display()),
        })
    };
    sources.iter().filter_map(located).collect()
}
