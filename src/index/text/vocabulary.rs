//! Numbers the terms of one segment, and remembers which terms each word gave.

use std::iter;
use std::ops::Range;

use rustc_hash::FxHashMap;

use super::{Language, terms, words};

/// Words up to this length are remembered with the terms that they gave.
const SHORT_WORD: usize = 16;

/// Each method adds terms with their positions to `out`.
#[derive(Default)]
pub struct Vocabulary {
    /// By folded word, with its [`Zone::marker`] as a last character.
    terms: FxHashMap<Box<str>, u32>,
    /// For each marker, short words that have no parts, by their bytes as written.
    plain_words: [FxHashMap<(u64, u64), u32>; terms::MARKERS],
    /// For each marker, words that have parts, with the terms of the whole and of those.
    compounds: [TermsByWord; terms::MARKERS],
    /// The n-grams of words as they are written.
    grams: [[TermsByWord; Language::COUNT]; terms::MARKERS],
    surface: String,
}

type TermsByWord = FxHashMap<Box<[u8]>, Box<[u32]>>;

/// The first `length` bytes of `window` as numbers, which hash and compare without a loop.
fn short_key(window: &[u8; SHORT_WORD], length: usize) -> (u64, u64) {
    // The word stays in the low bits. Shifted to the top, short words would hash alike.
    let bytes = u128::from_le_bytes(*window) & u128::MAX >> (8 * (SHORT_WORD - length));
    (bytes as u64, (bytes >> 64) as u64)
}

impl Vocabulary {
    pub fn body_run(
        &mut self,
        text: &[u8],
        run: Range<usize>,
        marker: u8,
        position: u32,
        out: &mut Vec<(u32, u32)>,
    ) -> u32 {
        // Nearly every run is one short word that was met before.
        if let Some(window) = text[run.start..]
            .first_chunk()
            .filter(|_| run.len() <= SHORT_WORD)
            && let Some(&term) =
                self.plain_words[usize::from(marker)].get(&short_key(window, run.len()))
        {
            out.push((term, position));
            return position + 1;
        }
        self.run(&text[run], marker, position, out)
    }

    pub fn run(
        &mut self,
        run: &[u8],
        marker: u8,
        mut position: u32,
        out: &mut Vec<(u32, u32)>,
    ) -> u32 {
        // Names and digests are too long to be remembered, and need no splitting.
        if run.iter().all(u8::is_ascii_alphanumeric) {
            return self.word(run, marker, position, out);
        }
        for word in words::split(run) {
            position = self.word(&run[word], marker, position, out);
        }
        position
    }

    fn word(&mut self, word: &[u8], marker: u8, position: u32, out: &mut Vec<(u32, u32)>) -> u32 {
        let key = (word.len() <= SHORT_WORD).then(|| {
            let mut window = [0; SHORT_WORD];
            window[..word.len()].copy_from_slice(word);
            short_key(&window, word.len())
        });
        if let Some(&term) = key.and_then(|key| self.plain_words[usize::from(marker)].get(&key)) {
            out.push((term, position));
        } else if let Some(terms) = self.compounds[usize::from(marker)].get(word) {
            // Parts share the word's position, so `GitHub actions` is the phrase `github actions`.
            out.extend(terms.iter().map(|&term| (term, position)));
        } else {
            let (term, parts) = (self.term(word, marker), words::camel_parts(word));
            if parts.is_empty() {
                self.plain_words[usize::from(marker)].extend(key.map(|key| (key, term)));
                out.push((term, position));
            } else {
                let parts = parts.into_iter().map(|part| self.term(part, marker));
                let terms: Box<[u32]> = iter::once(term).chain(parts).collect();
                out.extend(terms.iter().map(|&term| (term, position)));
                self.compounds[usize::from(marker)].insert(word.into(), terms);
            }
        }
        position.saturating_add(1)
    }

    pub fn grams(
        &mut self,
        word: &[u8],
        language: Language,
        marker: u8,
        position: u32,
        out: &mut Vec<(u32, u32)>,
    ) {
        if let Some(terms) = self.grams[usize::from(marker)][language.number()].get(word) {
            return out.extend(terms.iter().map(|&term| (term, position)));
        }
        let number = |gram| {
            self.surface = gram;
            self.number(marker)
        };
        let terms: Box<[u32]> = language.grams(word).into_iter().map(number).collect();
        out.extend(terms.iter().map(|&term| (term, position)));
        self.grams[usize::from(marker)][language.number()].insert(word.into(), terms);
    }

    fn term(&mut self, word: &[u8], marker: u8) -> u32 {
        words::surface_into(word, &mut self.surface);
        self.number(marker)
    }

    /// The term for `self.surface` under a marker.
    fn number(&mut self, marker: u8) -> u32 {
        self.surface.push(char::from(marker));
        if let Some(&term) = self.terms.get(self.surface.as_str()) {
            return term;
        }
        let term = self.terms.len() as u32;
        self.terms.insert(self.surface.as_str().into(), term);
        term
    }

    pub fn into_sorted_keys(self) -> Vec<(Vec<u8>, u32)> {
        let key = |(word, term): (Box<str>, u32)| {
            let (surface, marker) = word.split_at(word.len() - 1);
            (terms::key(surface, marker.as_bytes()[0]), term)
        };
        let mut keys: Vec<_> = self.terms.into_iter().map(key).collect();
        // Comparing the first bytes as a number spares most calls of memcmp.
        let start = |key: &[u8]| {
            (0..8).fold(0, |start, at| {
                start << 8 | u64::from(*key.get(at).unwrap_or(&0))
            })
        };
        keys.sort_by_cached_key(|(key, _)| start(key));
        keys.chunk_by_mut(|a, b| start(&a.0) == start(&b.0))
            .for_each(<[_]>::sort_unstable);
        keys
    }
}
