//! Which lines of a file show best why it matches?

use std::ops::Range;

use super::lines::{Line, Lines, Spot};
use super::rank::Evidence;
use crate::Result;
use crate::extract::{self, Message, PAD};
use crate::index::text::terms::Zone;
use crate::index::text::words;
use crate::index::{Entry, Snapshot};
use crate::query::Hit;

/// The most lines that are shown of one file.
const LINES_PER_FILE: usize = 3;

/// Matches within this many words of each other are taken to share a line.
const PASSAGE: u32 = 12;

/// The most matches that are marked in one line.
const MAX_MARKED: usize = 64;

/// What a match in a tool's call or result is worth, beside one in talk.
const TOOL_FACTOR: f32 = 0.1;

/// A line that is shown.
pub struct Snippet {
    /// Counted from 1.
    pub line: u32,
    /// Where the match is in the file's own line, counted from 1.
    pub column: usize,
    /// The title of the section that holds it, if that was asked for.
    pub heading: Option<String>,
    /// Who said it and when, in a conversation.
    pub message: Option<Message>,
    /// As the file's format reads it.
    text: Vec<u8>,
    offset: usize,
    matches: Vec<Range<usize>>,
    worth: f32,
}

impl Snippet {
    /// Its text and matches.
    pub fn hit(&self) -> Hit<'_> {
        Hit {
            line: self.line.into(),
            column: self.column,
            text: &self.text,
            offset: self.offset,
            matches: &self.matches,
        }
    }
}

/// One match in the text.
#[derive(Clone, Copy)]
struct Mark {
    position: u32,
    /// The number of its evidence.
    clause: usize,
    is_in_tool: bool,
}

/// The best lines of `file`, best first. There is always one.
pub fn choose(
    file: &Entry,
    evidence: &[Evidence],
    filter_lines: &[u32],
    snapshot: &Snapshot,
) -> Result<Vec<Snippet>> {
    let mut marks = Vec::new();
    for (clause, found) in evidence.iter().enumerate() {
        marks.extend(found.within(file, Zone::Body).iter().map(|at| Mark {
            position: at.position,
            clause,
            is_in_tool: at.is_in_tool(),
        }));
    }
    marks.sort_by_key(|mark| mark.position);

    let asked_headings = evidence
        .iter()
        .filter(|found| found.zone == Some(Zone::Heading));
    let headings = asked_headings.flat_map(|found| found.within(file, Zone::Heading));
    let spots = passages(&marks, evidence)
        .into_iter()
        .map(Spot::Position)
        .chain(headings.map(|at| Spot::of_heading(at.position)))
        .chain(
            filter_lines
                .iter()
                .copied()
                .filter(|_| marks.is_empty())
                .map(Spot::Line),
        );

    let mut lines = Lines::new(snapshot, file);
    let mut snippets: Vec<Snippet> = Vec::new();
    for spot in spots.take(LINES_PER_FILE) {
        if let Some(line) = lines.at(spot)?
            && snippets.iter().all(|snippet| snippet.line != line.number)
        {
            snippets.push(snippet(&line, spot, &marks, evidence));
        }
    }
    snippets.sort_by(|a, b| b.worth.total_cmp(&a.worth));
    if snippets.is_empty() {
        // It matches by its name, its title or a filter.
        let text = file.title.as_deref().unwrap_or_default().into();
        snippets.push(Snippet {
            line: 1,
            column: 1,
            heading: None,
            message: None,
            text,
            offset: 0,
            matches: Vec::new(),
            worth: 0.0,
        });
    }
    Ok(snippets)
}

/// What some neighbouring matches are worth: each phrase counts once.
fn worth(marks: &[Mark], evidence: &[Evidence]) -> f32 {
    let is_first = |(index, mark): &(usize, &Mark)| {
        marks[..*index]
            .iter()
            .all(|other| other.clause != mark.clause)
    };
    marks
        .iter()
        .enumerate()
        .filter(is_first)
        .map(|(_, mark)| {
            evidence[mark.clause].weight * if mark.is_in_tool { TOOL_FACTOR } else { 1.0 }
        })
        .sum()
}

/// The starts of the best passages, best first.
fn passages(marks: &[Mark], evidence: &[Evidence]) -> Vec<u32> {
    let mut rated = Vec::with_capacity(marks.len());
    for (index, first) in marks.iter().enumerate() {
        let rest = &marks[index..];
        let length = rest
            .iter()
            .take(MAX_MARKED)
            .take_while(|mark| mark.position < first.position + PASSAGE)
            .count();
        // Of equal passages the tightest is likeliest to be one line.
        let other = rest[..length]
            .iter()
            .find(|mark| mark.clause != first.clause);
        let gap = other.map_or(0, |other| other.position - first.position);
        rated.push((
            worth(&rest[..length], evidence) * (1.0 - 0.01 * gap as f32),
            first.position,
        ));
    }
    let mut starts: Vec<u32> = Vec::new();
    while starts.len() < LINES_PER_FILE
        && let Some(&(_, start)) = rated
            .iter()
            .reduce(|best, next| if next.0 > best.0 { next } else { best })
    {
        starts.push(start);
        rated.retain(|&(_, position)| position != start);
    }
    starts
}

fn snippet(line: &Line<'_>, spot: Spot, marks: &[Mark], evidence: &[Evidence]) -> Snippet {
    let anchor = match spot {
        Spot::Position(position) => position,
        _ => line.positions.start,
    };
    let from = line
        .positions
        .start
        .max(anchor.saturating_sub(MAX_MARKED as u32 / 2));
    let marks = &marks[marks.partition_point(|mark| mark.position < from)..];
    let marks = &marks[..marks
        .partition_point(|mark| mark.position < line.positions.end)
        .min(MAX_MARKED)];

    let text = line.text;
    let end_of = |mark: &Mark| mark.position + evidence[mark.clause].length;
    let needed = marks.iter().map(end_of).max().unwrap_or(from) - from;
    let words: Vec<_> = words::words(text)
        .skip((from - line.positions.start) as usize)
        .take(needed as usize)
        .collect();
    let word = |position: u32| words.get((position - from) as usize).or(words.last());
    let range = |mark: &Mark| Some(word(mark.position)?.start..word(end_of(mark) - 1)?.end);
    let column = marks
        .iter()
        .find(|mark| mark.position >= anchor)
        .and_then(range)
        .map_or(0, |found| found.start);

    let unpadded = |at: usize| at - memchr::memchr_iter(PAD, &text[..at]).count();
    Snippet {
        line: line.number,
        column: line.column(column),
        heading: None,
        offset: unpadded(column),
        matches: marks
            .iter()
            .filter_map(range)
            .map(|found| unpadded(found.start)..unpadded(found.end))
            .collect(),
        worth: worth(marks, evidence),
        text: extract::unpadded(text).into(),
        message: line.message,
    }
}
