//! A prefilter for patterns such as `[0-9a-f]{40}`, which give no trigram.
//!
//! Every match holds a run of some length from one set of bytes. A byte outside the set rules out
//! all runs across it, so most of the text is never looked at.

use regex_syntax::hir::{Hir, HirKind};

use super::byte_set::ByteSet;

/// A run is worth looking for if its length, times the share of bytes that end it, is this much.
const MIN_SKIP: f64 = 6.0;

/// A run that only a line's ending ends is worth looking for if it is longer than most lines.
const LONG_LINE: usize = 80;

/// So many bytes in a row, all from one set.
pub struct ByteRun {
    length: usize,
    /// By byte, whether it is in the set.
    holds: Box<[bool; 256]>,
    /// Roughly how far each look moves on.
    skip: f64,
}

impl ByteRun {
    /// The run that skips the most text, of those that every match of `hir` holds.
    pub fn of(hir: &Hir) -> Option<Self> {
        match hir.kind() {
            HirKind::Concat(parts) => parts
                .iter()
                .filter_map(Self::of)
                .max_by(|a, b| a.skip.total_cmp(&b.skip)),
            HirKind::Repetition(repetition) if repetition.min > 0 => {
                let HirKind::Class(class) = repetition.sub.kind() else {
                    return Self::of(&repetition.sub);
                };
                let (length, set) = (repetition.min as usize, ByteSet::of_class(class));
                let skip = length as f64 * (1.0 - set.frequency());
                (skip >= MIN_SKIP || length >= LONG_LINE).then(|| Self {
                    length,
                    holds: Box::new(std::array::from_fn(|byte| set.contains(byte as u8))),
                    skip,
                })
            }
            _ => None,
        }
    }

    /// Where the first such run at or after `from` starts.
    pub fn find(&self, text: &[u8], mut from: usize) -> Option<usize> {
        loop {
            let window = text.get(from..from + self.length)?;
            match window
                .iter()
                .rposition(|&byte| !self.holds[usize::from(byte)])
            {
                // As a branch, the common case lets the processor run ahead.
                Some(outside) if outside + 1 == self.length => from += self.length,
                Some(outside) => from += outside + 1,
                None => return Some(from),
            }
        }
    }
}
