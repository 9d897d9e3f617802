//! The index holds only words, so a phrase's punctuation is checked against the stored text.

use super::clause::Occurrence;
use super::lines::{Lines, Spot};
use super::phrase::{Literal, Phrase};
use crate::Result;
use crate::index::text::terms::Zone;
use crate::index::text::words;
use crate::index::{Entry, Snapshot};

/// Keeps those of a file's occurrences that have the phrase's punctuation.
pub fn confirm(
    file: &Entry,
    mut found: Vec<Occurrence>,
    phrase: &Phrase,
    snapshot: &Snapshot,
) -> Result<Vec<Occurrence>> {
    let mut lines = Lines::new(snapshot, file);
    for literal in &phrase.literals {
        let mut finder = LiteralFinder {
            literal,
            file,
            lines: &mut lines,
            last_line: None,
        };
        let mut kept = Vec::new();
        for occurrence in found {
            kept.extend(finder.is_at(occurrence)?.then_some(occurrence));
        }
        found = kept;
    }
    Ok(found)
}

/// Looks for one literal in one file.
struct LiteralFinder<'a, 'l> {
    literal: &'a Literal,
    file: &'a Entry,
    lines: &'a mut Lines<'l>,
    /// The first position of the line that was read last, and whether it has the literal.
    /// One huge line can hold every occurrence, and must be read only once.
    last_line: Option<(u32, bool)>,
}

impl LiteralFinder<'_, '_> {
    fn is_at(&mut self, occurrence: Occurrence) -> Result<bool> {
        let (literal, file) = (self.literal, self.file);
        let position = occurrence.position + literal.word;
        match occurrence.zone {
            Zone::Title => Ok(literal.is_in(file.title.as_deref().unwrap_or_default().as_bytes())),
            Zone::Name => Ok(literal.is_in(file.path.name())),
            Zone::Heading => self.is_in_line(Spot::of_heading(occurrence.position)),
            Zone::Body if literal.is_wordless => self.is_before(position),
            Zone::Body => self.is_in_line(Spot::Position(position)),
        }
    }

    fn is_in_line(&mut self, spot: Spot) -> Result<bool> {
        let Some(line) = self.lines.at(spot)? else {
            return Ok(false);
        };
        let is_in = match self.last_line {
            Some((start, is_in)) if start == line.positions.start => is_in,
            _ => self.literal.is_in(line.text),
        };
        self.last_line = Some((line.positions.start, is_in));
        Ok(is_in)
    }

    /// Whether the literal stands between the word at `position` and the one before it.
    fn is_before(&mut self, position: u32) -> Result<bool> {
        let mut next = Spot::FIRST;
        if let Some(previous) = position.checked_sub(1)
            && let Some(line) = self.lines.at(Spot::Position(previous))?
        {
            if line.positions.contains(&position) {
                return self.is_in_line(Spot::Position(position));
            }
            let text = line.text;
            let end = words::words(text).last().map_or(0, |word| word.end);
            if self.literal.is_in(&text[end..]) {
                return Ok(true);
            }
            next = line.next;
        }
        while let Some(line) = self.lines.at(next)? {
            let text = line.text;
            let first = words::words(text).next();
            let start = first.as_ref().map_or(text.len(), |word| word.start);
            let is_in = self.literal.is_in(&text[..start]);
            if is_in || first.is_some() {
                return Ok(is_in);
            }
            next = line.next;
        }
        Ok(false)
    }
}
