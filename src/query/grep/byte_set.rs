//! The bytes that can stand at one place of a match.

use regex_syntax::hir::Class;

#[derive(Clone, Copy)]
pub struct ByteSet {
    bits: [u64; 4],
    /// Whether a character of several bytes can stand there. All such bytes are then in the set.
    has_wide: bool,
}

impl ByteSet {
    fn new(bytes: impl IntoIterator<Item = u8>, has_wide: bool) -> Self {
        let mut bits = [0; 4];
        for byte in bytes {
            bits[usize::from(byte / 64)] |= 1 << (byte % 64);
        }
        Self { bits, has_wide }
    }

    pub fn of_byte(byte: u8) -> Self {
        Self::new([byte], false)
    }

    pub fn of_class(class: &Class) -> Self {
        match class {
            Class::Bytes(class) => {
                Self::new(class.iter().flat_map(|it| it.start()..=it.end()), false)
            }
            Class::Unicode(class) => {
                let chars = class.iter().flat_map(|range| range.start()..=range.end());
                let ascii = chars.take_while(char::is_ascii).map(|c| c as u8);
                let has_wide = !class.is_ascii();
                Self::new(ascii.chain((0x80..=0xff).filter(|_| has_wide)), has_wide)
            }
        }
    }

    pub fn union(&self, other: &Self) -> Self {
        Self {
            bits: std::array::from_fn(|index| self.bits[index] | other.bits[index]),
            has_wide: self.has_wide || other.has_wide,
        }
    }

    pub fn contains(&self, byte: u8) -> bool {
        self.bits[usize::from(byte / 64)] >> (byte % 64) & 1 == 1
    }

    pub fn has_wide_characters(&self) -> bool {
        self.has_wide
    }

    /// Whether it is one byte, or one letter in either case.
    pub fn is_one_letter(&self) -> bool {
        let is_counted = |&byte: &u8| self.contains(byte) && (byte.is_ascii() || !self.has_wide);
        let mut bytes = (0..=u8::MAX).filter(is_counted);
        bytes
            .next()
            .is_some_and(|first| bytes.all(|other| other.eq_ignore_ascii_case(&first)))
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
