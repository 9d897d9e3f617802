//! Cuts text into passages of about 500 bytes, the units that `ask` ranks and the model embeds.
//!
//! A passage lies within one section. A long section is cut at its strongest breaks first, and among
//! equal ones in the order of a hash of the text that follows. No cut depends on an offset, so an
//! edit changes only the passages around it, and the others keep their vectors.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::ops::Range;

use bstr::ByteSlice;
use xxhash_rust::xxh3::xxh3_64;

use super::Section;

/// No cut leaves less than this on either side.
const MIN_BYTES: usize = 200;

/// A longer text is cut between paragraphs, list items or lines that end a sentence.
const MAX_BYTES: usize = 750;

/// A longer text is cut within a sentence or a code block too.
const MAX_UNBROKEN_BYTES: usize = 1200;

/// Only a longer line is cut.
const MAX_LINE_BYTES: usize = 2000;

/// A longer line is text, even where the parser calls it a heading.
const MAX_HEADING_BYTES: usize = 500;

/// Where a passage lies in its text.
#[derive(Clone, Debug, PartialEq)]
pub struct Span {
    /// Without blank lines at either end, and without the last line's ending.
    pub bytes: Range<usize>,
    /// The indexes of its lines in the text.
    pub lines: Range<usize>,
    /// The index of the heading that it stands under.
    pub section: Option<usize>,
}

/// A place where a passage may start, from the weakest to the strongest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Break {
    Character,
    Word,
    Line,
    BlankLineInCode,
    Sentence,
    Paragraph,
}

/// The passages of `text` from the offset `body` on. `sections` are those of the whole file, in
/// which `text` starts at `first_line`.
pub fn split(text: &[u8], body: usize, first_line: u32, sections: &[Section]) -> Vec<Span> {
    let lines = Lines::new(text);
    let mut spans = Vec::new();
    let mut start = lines.starts.partition_point(|&start| start < body);
    let mut next = sections.partition_point(|section| section.line < first_line);
    let mut heading = start..start;
    loop {
        let next_line = sections.get(next).map(|it| (it.line - first_line) as usize);
        let end = next_line.unwrap_or(usize::MAX).clamp(start, lines.count());
        let section = next.checked_sub(1);
        let before = spans.len();
        lines.cut(start..end, section, &mut spans);
        // A heading with nothing under it is all that its section says.
        let has_subsection = section
            .zip(sections.get(next))
            .is_some_and(|(this, next)| next.depth > sections[this].depth);
        if spans.len() == before && !has_subsection {
            lines.cut(heading, section, &mut spans);
        }
        if end == lines.count() {
            return spans;
        }
        heading = end..end + lines.heading_length(end);
        (start, next) = (heading.end, next + 1);
    }
}

struct Lines<'a> {
    text: &'a [u8],
    /// The offset of each line, and then the length of the text.
    starts: Vec<usize>,
}

impl<'a> Lines<'a> {
    fn new(text: &'a [u8]) -> Self {
        let mut starts = vec![0];
        starts.extend(memchr::memchr_iter(b'\n', text).map(|newline| newline + 1));
        if starts.last() != Some(&text.len()) {
            starts.push(text.len());
        }
        Self { text, starts }
    }

    fn count(&self) -> usize {
        self.starts.len() - 1
    }

    fn get(&self, index: usize) -> &'a [u8] {
        &self.text[self.starts[index]..self.starts[index + 1]]
    }

    fn index_of(&self, offset: usize) -> usize {
        self.starts.partition_point(|&start| start <= offset) - 1
    }

    /// How many lines the heading at `index` takes: one, or its text and an underline.
    fn heading_length(&self, index: usize) -> usize {
        let is_marked = self
            .get(index)
            .find_byte(b'#')
            .is_some_and(|hash| !self.get(index)[..hash].iter().any(u8::is_ascii_alphabetic));
        let is_underline = |line: &[u8]| {
            matches!(
                line.trim_ascii(),
                [b'=' | b'-', .., b'=' | b'-'] | b"=" | b"-"
            )
        };
        (index..self.count())
            .take_while(|&last| self.starts[last + 1] - self.starts[index] <= MAX_HEADING_BYTES)
            .position(|last| is_marked || (last > index && is_underline(self.get(last))))
            .map_or(0, |before_last| before_last + 1)
    }

    /// Adds the passages of some lines that hold no heading.
    fn cut(&self, lines: Range<usize>, section: Option<usize>, spans: &mut Vec<Span>) {
        let whole = self.starts[lines.start]..self.starts[lines.end];
        let mut cuts = BTreeSet::from([whole.start, whole.end]);
        if whole.len() > MAX_BYTES {
            let mut breaks = self.breaks(lines);
            breaks.sort_by_cached_key(|&(at, strength)| {
                let following = &self.text[at..whole.end.min(at + 48)];
                Reverse((strength, xxh3_64(following)))
            });
            for (at, strength) in breaks {
                let start = *cuts.range(..=at).next_back().unwrap_or(&at);
                let end = *cuts.range(at..).next().unwrap_or(&at);
                let longest = match strength {
                    Break::Paragraph | Break::Sentence => MAX_BYTES,
                    _ => MAX_UNBROKEN_BYTES,
                };
                if end - start > longest && (at - start).min(end - at) >= MIN_BYTES {
                    cuts.insert(at);
                }
            }
        }
        let parts = cuts.iter().zip(cuts.iter().skip(1));
        spans.extend(parts.filter_map(|(&start, &end)| self.trimmed(start..end, section)));
    }

    fn trimmed(&self, bytes: Range<usize>, section: Option<usize>) -> Option<Span> {
        let part = &self.text[bytes.clone()];
        let is_visible = |byte: &u8| !byte.is_ascii_whitespace();
        let first = self.index_of(bytes.start + part.iter().position(is_visible)?);
        let last = self.index_of(bytes.start + part.iter().rposition(is_visible)?);
        let line_end = self.starts[last] + self.get(last).lines().next()?.len();
        Some(Span {
            bytes: bytes.start.max(self.starts[first])..bytes.end.min(line_end),
            lines: first..last + 1,
            section,
        })
    }

    fn breaks(&self, lines: Range<usize>) -> Vec<(usize, Break)> {
        let mut breaks = Vec::new();
        let (mut previous, mut in_code): (&[u8], _) = (b"", false);
        for index in lines {
            let (start, whole) = (self.starts[index], self.get(index));
            let line = whole.trim_ascii();
            if !line.is_empty() {
                let strength = match (previous.is_empty(), in_code) {
                    (true, false) => Break::Paragraph,
                    (true, true) => Break::BlankLineInCode,
                    (false, false) if ends_sentence(previous) || is_item(line) => Break::Sentence,
                    (false, _) => Break::Line,
                };
                breaks.push((start, strength));
            }
            if whole.len() > MAX_LINE_BYTES {
                breaks.extend(breaks_in_line(whole).map(|(at, strength)| (start + at, strength)));
            }
            in_code ^= line.starts_with(b"```") || line.starts_with(b"~~~");
            previous = line;
        }
        breaks
    }
}

/// Every start of a sentence, and between those no more breaks than cutting can need.
fn breaks_in_line(line: &[u8]) -> impl Iterator<Item = (usize, Break)> {
    let (mut last, mut previous) = (0, ' ');
    line.char_indices().filter_map(move |(at, _, letter)| {
        let strength = match std::mem::replace(&mut previous, letter) {
            _ if letter.is_whitespace() && at - last < MAX_LINE_BYTES => return None,
            '。' | '？' | '！' => Break::Sentence,
            ' ' if ends_sentence(line[..at].trim_ascii_end()) => Break::Sentence,
            ' ' if at - last >= MIN_BYTES / 2 => Break::Word,
            _ if at - last >= MAX_BYTES => Break::Character,
            _ => return None,
        };
        last = at;
        Some((at, strength))
    })
}

fn ends_sentence(text: &[u8]) -> bool {
    let last = text.chars().next_back();
    last.is_some_and(|last| ".?!。？！।؟".contains(last))
}

/// Whether a line starts an item of a list or a row of a table.
fn is_item(line: &[u8]) -> bool {
    let digits = line.iter().take_while(|byte| byte.is_ascii_digit()).count();
    matches!(
        (digits, &line[digits..]),
        (0, [b'-' | b'*' | b'+', b' ', ..] | [b'|', ..]) | (1.., [b'.' | b')', b' ', ..])
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    fn texts<'a>(text: &'a str, headings: &[(u32, u8)]) -> Vec<&'a str> {
        let section = |&(line, depth)| Section {
            line,
            depth,
            title: String::new(),
        };
        let sections: Vec<_> = headings.iter().map(section).collect();
        let spans = split(text.as_bytes(), 0, 1, &sections);
        spans.into_iter().map(|span| &text[span.bytes]).collect()
    }

    fn paragraphs(numbers: Range<usize>) -> String {
        let paragraph = |number| format!("Note {number} says{}.\n\n", " more".repeat(number % 37));
        numbers.map(paragraph).collect()
    }

    #[test]
    fn headings_part_passages_and_only_an_empty_section_is_its_heading() {
        let text = "before\n# A\n## B\n\n  one\r\n\r\ntwo\r\n\n## Empty\nC\n---\nthree\n# Last";
        assert_eq!(
            texts(text, &[(2, 1), (3, 2), (9, 2), (10, 2), (13, 1)]),
            ["before", "  one\r\n\r\ntwo", "## Empty", "three", "# Last"]
        );
    }

    #[test]
    fn an_edit_changes_only_the_passages_around_it() {
        let text = paragraphs(0..600);
        let before = texts(&text, &[]);
        assert!((400..650).contains(&(text.len() / before.len())));
        for at in (0..=600).step_by(25) {
            let edited = paragraphs(0..at) + &paragraphs(1000..1002) + &paragraphs(at..600);
            let after = texts(&edited, &[]);
            let lost = before.iter().filter(|old| !after.contains(old)).count();
            assert!(lost <= 3, "{lost} passages changed by an edit at {at}");
        }
    }

    #[test]
    fn any_text_is_covered_by_passages_of_bounded_length() {
        let units = [
            "A sentence ends. ",
            "word ",
            "é",
            "x\n",
            "長い文。",
            "a\n\n",
            "```\n",
        ];
        let mut cases = units.map(|unit| unit.repeat(5000)).to_vec();
        cases.push(format!("a{}b", " ".repeat(9000)));
        for text in cases {
            let passages = texts(&text, &[]);
            assert!(
                passages
                    .iter()
                    .all(|it| it.len() <= MAX_LINE_BYTES + 2 * MIN_BYTES)
            );
            let visible = |text: &str| text.replace([' ', '\n'], "");
            assert_eq!(visible(&passages.concat()), visible(&text));
        }
    }
}
