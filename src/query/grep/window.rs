//! A prefilter for patterns such as `\d{3}-\d{4}`, which give no trigram and no useful literal.
//!
//! Every match holds a window of some length, with each byte from a set of its own. The Shift-Or
//! algorithm finds such windows eight bytes at a time, where an automaton must take one by one.

use regex_syntax::hir::{Hir, HirKind, Look};

use super::byte_set::ByteSet;

/// The bytes that are taken at once.
const STEP: usize = 8;

/// The state has a bit for each place in the window, and must keep its last for a whole step.
const MAX_LENGTH: usize = 64 - STEP;

/// A window that is expected at a greater share of all places rules out too few lines.
const MAX_FREQUENCY: f64 = 0.1;

/// So many known bytes in a row are found sooner by the regex's own search for literals.
const GOOD_LITERAL: usize = 3;

pub struct Window {
    length: usize,
    /// For each byte, a bit is set at each place in the window where it cannot stand.
    masks: Box<[u64; 256]>,
    /// The high bit of each byte of a step, if a character of several bytes could take one place.
    non_ascii: u64,
}

/// What a match is made of, from its start to its end.
#[derive(Clone)]
enum Place {
    Byte(ByteSet),
    /// Any number of bytes of which nothing is known.
    Gap,
}

impl Window {
    /// The rarest window that every match of `hir` holds, if it is worth looking for.
    /// `has_literal_search` is whether the regex looks for a literal itself.
    pub fn of(hir: &Hir, has_literal_search: bool) -> Option<Self> {
        let places = with_line_ends(hir);
        let windows = places.split(|place| matches!(place, Place::Gap));
        let windows: Vec<Vec<_>> = windows
            .map(|it| sets(it).take(MAX_LENGTH).collect())
            .collect();
        let frequency = |window: &[ByteSet]| window.iter().map(ByteSet::frequency).product::<f64>();
        let best = windows
            .iter()
            .min_by(|a, b| frequency(a).total_cmp(&frequency(b)))?;
        let is_literal = |part: &[ByteSet]| part.iter().all(ByteSet::is_one_letter);
        let has_literal = windows
            .iter()
            .any(|it| it.windows(GOOD_LITERAL).any(is_literal));
        let is_outdone = has_literal_search && (has_literal || best.len() == 1);
        if is_outdone || frequency(best) > MAX_FREQUENCY {
            return None;
        }
        let mask = |byte| {
            let lacking = (0..).zip(best).filter(|(_, set)| !set.contains(byte as u8));
            lacking.fold(0, |mask, (place, _)| mask | 1 << place)
        };
        let has_wide = best.iter().any(ByteSet::has_wide_characters);
        Some(Self {
            length: best.len(),
            masks: Box::new(std::array::from_fn(mask)),
            non_ascii: u64::from_le_bytes([if has_wide { 0x80 } else { 0 }; STEP]),
        })
    }

    /// A place in the first line that may match, of those from the one that starts at `from`.
    pub fn find(&self, text: &[u8], from: usize) -> Option<usize> {
        let (steps, rest) = text[from..].as_chunks::<STEP>();
        let mut last = [b'\n'; STEP];
        last[..rest.len()].copy_from_slice(rest);

        // A bit is clear if the window, up to that place, ends with the last byte.
        let mut state = !1 | self.masks[usize::from(b'\n')];
        let mut take = |step: &[u8; STEP]| {
            let shifted = |all: u64, &byte: &u8| all << 1 | self.masks[usize::from(byte)];
            state = state << STEP | step.iter().fold(0, shifted);
            let ends = (!state >> (self.length - 1)) as u8;
            let wide = u64::from_le_bytes(*step) & self.non_ascii;
            (u64::from(ends) | wide != 0)
                .then(|| ends.leading_zeros().min(wide.trailing_zeros() / 8))
        };
        let found = steps
            .iter()
            .enumerate()
            .find_map(|(index, step)| Some((index, take(step)?)));
        let (index, offset) = found.or_else(|| Some((steps.len(), take(&last)?)))?;
        Some(text.len().min(from + index * STEP + offset as usize))
    }
}

fn sets(places: &[Place]) -> impl Iterator<Item = ByteSet> {
    places.iter().filter_map(|place| match place {
        Place::Byte(set) => Some(*set),
        Place::Gap => None,
    })
}

/// The places of a match, with the line endings beside it if it must touch them.
fn with_line_ends(hir: &Hir) -> Vec<Place> {
    let HirKind::Concat(parts) = hir.kind() else {
        return places(hir);
    };
    let ending = |part: Option<&Hir>, look| {
        (part? == &Hir::look(look)).then(|| Place::Byte(ByteSet::of_byte(b'\n')))
    };
    let (start, end) = (
        ending(parts.first(), Look::StartLF),
        ending(parts.last(), Look::EndLF),
    );
    start.into_iter().chain(places(hir)).chain(end).collect()
}

fn places(hir: &Hir) -> Vec<Place> {
    let mut all: Vec<_> = match hir.kind() {
        HirKind::Empty | HirKind::Look(_) => Vec::new(),
        HirKind::Literal(literal) => literal
            .0
            .iter()
            .map(|&byte| Place::Byte(ByteSet::of_byte(byte)))
            .collect(),
        HirKind::Class(class) => vec![Place::Byte(ByteSet::of_class(class))],
        HirKind::Capture(capture) => places(&capture.sub),
        HirKind::Concat(parts) => parts.iter().flat_map(places).collect(),
        HirKind::Repetition(repetition) => {
            let copies = (repetition.min as usize).min(MAX_LENGTH);
            let required = vec![places(&repetition.sub); copies].concat();
            if repetition.max == Some(copies as u32) {
                required
            } else {
                // The match both starts and ends with so many.
                [&required[..], &[Place::Gap], &required].concat()
            }
        }
        HirKind::Alternation(parts) => parts.iter().map(places).reduce(either).unwrap_or_default(),
    };
    // Forgetting the middle keeps the work linear in the pattern, however it nests.
    if all.len() > 4 * MAX_LENGTH {
        all.splice(MAX_LENGTH..all.len() - MAX_LENGTH, [Place::Gap]);
    }
    all
}

/// What holds of a match of `a` or of `b`: how both start, and how both end.
fn either(a: Vec<Place>, b: Vec<Place>) -> Vec<Place> {
    let union = |pair: (&Place, &Place)| match pair {
        (Place::Byte(a), Place::Byte(b)) => Some(Place::Byte(a.union(b))),
        _ => None,
    };
    let start: Vec<_> = a.iter().zip(&b).map_while(union).collect();
    if start.len() == a.len().max(b.len()) {
        return start;
    }
    let mut end: Vec<_> = a
        .iter()
        .rev()
        .zip(b.iter().rev())
        .map_while(union)
        .collect();
    end.reverse();
    [start, vec![Place::Gap], end].concat()
}
