//! A shortcut for patterns such as `[0-9a-f]{40}`, which give no trigram.
//!
//! Every match holds a stretch of some length from one set of bytes. A byte outside the set rules
//! out all stretches across it, so most of the text is never looked at.

use regex_syntax::hir::{Class, Hir, HirKind};

/// A shorter stretch skips too little to pay for itself.
const MIN_LENGTH: usize = 4;

/// So many bytes in a row, all from one set.
pub struct Stretch {
    length: usize,
    holds: [bool; 256],
}

impl Stretch {
    /// The most telling stretch that every match of `hir` holds.
    pub fn of(hir: &Hir) -> Option<Self> {
        match hir.kind() {
            HirKind::Concat(parts) => parts.iter().filter_map(Self::of).max_by_key(Self::rarity),
            HirKind::Repetition(repetition) if repetition.min > 0 => {
                let HirKind::Class(class) = repetition.sub.kind() else {
                    return Self::of(&repetition.sub);
                };
                let stretch = Self {
                    length: repetition.min as usize,
                    holds: bytes_of(class),
                };
                // With spaces in the set, nearly every line has such a stretch.
                (stretch.length >= MIN_LENGTH && !stretch.holds[usize::from(b' ')])
                    .then_some(stretch)
            }
            _ => None,
        }
    }

    fn rarity(&self) -> usize {
        let letters = self.holds[usize::from(b'a')..=usize::from(b'z')]
            .iter()
            .filter(|holds| **holds);
        self.length * (32 - letters.count())
    }

    /// Where the first such stretch at or after `from` starts.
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

fn bytes_of(class: &Class) -> [bool; 256] {
    let mut holds = [false; 256];
    match class {
        Class::Bytes(class) => class
            .iter()
            .for_each(|range| holds[range.start().into()..=range.end().into()].fill(true)),
        Class::Unicode(class) => {
            let ascii = class
                .iter()
                .flat_map(|range| (range.start()..=range.end()).take_while(char::is_ascii));
            ascii.for_each(|c| holds[c as usize] = true);
            holds[128..].fill(!class.is_ascii());
        }
    }
    holds
}
