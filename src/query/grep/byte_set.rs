//! The bytes that can stand at one place of a match.

use regex_syntax::hir::Class;

#[derive(Clone, Copy)]
pub struct ByteSet {
    has: [bool; 256],
    /// Whether a character of several bytes can stand there. All such bytes are then in the set.
    has_wide: bool,
}

impl ByteSet {
    pub fn of_byte(byte: u8) -> Self {
        Self {
            has: std::array::from_fn(|other| other == usize::from(byte)),
            has_wide: false,
        }
    }

    pub fn of_class(class: &Class) -> Self {
        let (mut has, mut has_wide) = ([false; 256], false);
        match class {
            Class::Bytes(class) => {
                for range in class.iter() {
                    has[range.start().into()..=range.end().into()].fill(true);
                }
            }
            Class::Unicode(class) => {
                let chars = class.iter().flat_map(|range| range.start()..=range.end());
                chars
                    .take_while(char::is_ascii)
                    .for_each(|c| has[c as usize] = true);
                has_wide = !class.is_ascii();
                has[128..].fill(has_wide);
            }
        }
        Self { has, has_wide }
    }

    pub fn union(&self, other: &Self) -> Self {
        Self {
            has: std::array::from_fn(|byte| self.has[byte] || other.has[byte]),
            has_wide: self.has_wide || other.has_wide,
        }
    }

    pub fn contains(&self, byte: u8) -> bool {
        self.has[usize::from(byte)]
    }

    pub fn has_wide_characters(&self) -> bool {
        self.has_wide
    }

    /// Whether it is one byte, or one letter in either case.
    pub fn is_one_letter(&self) -> bool {
        let is_counted = |&byte: &u8| self.contains(byte) && (byte.is_ascii() || !self.has_wide);
        let mut bytes = (0..=u8::MAX).filter(is_counted);
        (bytes.next()).is_some_and(|first| bytes.all(|other| other.eq_ignore_ascii_case(&first)))
    }

    /// Roughly what share of the bytes of code and prose are in it.
    pub fn frequency(&self) -> f64 {
        let of_byte = |byte: u8| match byte {
            b' ' => 0.12,
            b'\t' | b'\n' | b'_' => 0.03,
            b'a'..=b'z' => 0.019,
            b'!'..=b'~' => 0.0045,
            _ => 0.00005,
        };
        (0..=u8::MAX)
            .filter(|&byte| self.contains(byte))
            .map(of_byte)
            .sum::<f64>()
            .min(1.0)
    }
}
