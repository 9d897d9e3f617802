//! How words are filed in the term dictionary, and how they are found again.
//!
//! A key is the word as written (but folded), with a NUL where it parts from its English stem,
//! and then its zone: `recall\0ed\x01`. One walk of the dictionary thus finds every inflection of
//! a stem, while prefixes and typos are matched against real words and not against stems.

use std::borrow::Cow;
use std::sync::LazyLock;

use frostem::{Algorithm, Stemmer};
use levenshtein_automata::{DFA, Distance, LevenshteinAutomatonBuilder, SINK_STATE};
use tantivy_fst::Automaton;

const STEM_END: u8 = 0;

/// Where in a file a word stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Zone {
    /// Anywhere in its text.
    Body = 1,
    /// In its title.
    Title,
    /// In a heading.
    Heading,
    /// In its name.
    Name,
}

impl Zone {
    /// Every zone, in order.
    pub const ALL: [Self; 4] = [Self::Body, Self::Title, Self::Heading, Self::Name];

    /// The zone that a key ends with.
    pub fn of_key(key: &[u8]) -> Option<Self> {
        Self::ALL
            .into_iter()
            .find(|&zone| key.last() == Some(&(zone as u8)))
    }
}

/// Whether a folded word can have English inflections.
pub fn is_inflectable(surface: &str) -> bool {
    surface.len() > 2 && surface.bytes().all(|byte| byte.is_ascii_lowercase())
}

/// The English stem of a folded word.
pub fn stem(surface: &str) -> Cow<'_, str> {
    if is_inflectable(surface) {
        return Stemmer::new(Algorithm::English).stem(surface);
    }
    surface.into()
}

/// The dictionary key of a folded word.
pub fn key(surface: &str, zone: u8) -> Vec<u8> {
    let stem = stem(surface);
    let shared = surface
        .bytes()
        .zip(stem.bytes())
        .take_while(|(a, b)| a == b)
        .count();
    let (head, tail) = surface.as_bytes().split_at(shared);
    [head, &[STEM_END], tail, &[zone]].concat()
}

fn is_marker(byte: u8) -> bool {
    byte <= Zone::Name as u8
}

/// The words that one word of a query stands for.
pub enum Pattern {
    /// Every inflection of a stem.
    Stem(String),
    /// Every word that starts so.
    Prefix(String),
    /// The word with a number after it, as in `sqlite3`.
    Numbered(String),
    /// Every word within one edit.
    Typo(Box<DFA>),
}

impl Pattern {
    /// Every inflection of the folded word.
    pub fn inflections(surface: &str) -> Self {
        Self::Stem(stem(surface).into_owned())
    }

    /// Every word that one insertion, deletion, change or swap turns into the folded word.
    pub fn typo(surface: &str) -> Self {
        static ONE_EDIT: LazyLock<LevenshteinAutomatonBuilder> =
            LazyLock::new(|| LevenshteinAutomatonBuilder::new(1, true));
        Self::Typo(Box::new(ONE_EDIT.build_dfa(surface)))
    }

    /// Whether a key that the automaton accepted is really wanted.
    pub fn confirms(&self, key: &[u8]) -> bool {
        let Self::Stem(wanted) = self else {
            return true;
        };
        let surface: Vec<u8> = key
            .iter()
            .copied()
            .filter(|&byte| !is_marker(byte))
            .collect();
        str::from_utf8(&surface).is_ok_and(|surface| stem(surface) == *wanted)
    }
}

/// How far a key has matched.
#[derive(Clone, Copy, PartialEq)]
pub enum Progress {
    /// This many bytes, or this state of the typo automaton.
    At(u32),
    /// Whatever follows is accepted.
    Open,
    /// Nothing that follows is.
    Dead,
}

impl Automaton for Pattern {
    type State = Progress;

    fn start(&self) -> Progress {
        match self {
            Self::Typo(dfa) => Progress::At(dfa.initial_state()),
            _ => Progress::At(0),
        }
    }

    fn is_match(&self, state: &Progress) -> bool {
        match (self, *state) {
            (Self::Typo(dfa), Progress::At(at)) => matches!(dfa.distance(at), Distance::Exact(_)),
            _ => *state == Progress::Open,
        }
    }

    fn can_match(&self, state: &Progress) -> bool {
        *state != Progress::Dead
    }

    fn accept(&self, state: &Progress, byte: u8) -> Progress {
        let Progress::At(at) = *state else {
            return *state;
        };
        let expects = |text: &str| text.as_bytes().get(at as usize) == Some(&byte);
        match self {
            // A word may part from its stem early, as "happy" does from "happi".
            Self::Stem(_) if byte == STEM_END => Progress::Open,
            Self::Stem(stem) if expects(stem) => Progress::At(at + 1),
            Self::Stem(_) => Progress::Dead,
            Self::Numbered(word) if expects(word) => Progress::At(at + 1),
            Self::Numbered(word) => match (at as usize).checked_sub(word.len()) {
                Some(_) if byte.is_ascii_digit() => Progress::At(at + 1),
                Some(1..) if byte == STEM_END => Progress::Open,
                _ => Progress::Dead,
            },
            _ if is_marker(byte) => *state,
            Self::Prefix(prefix) if !expects(prefix) => Progress::Dead,
            Self::Prefix(prefix) if at as usize + 1 == prefix.len() => Progress::Open,
            Self::Prefix(_) => Progress::At(at + 1),
            Self::Typo(dfa) => match dfa.transition(at, byte) {
                SINK_STATE => Progress::Dead,
                next => Progress::At(next),
            },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn finds(pattern: &Pattern, word: &str) -> bool {
        let key = key(word, Zone::Title as u8);
        let end = key
            .iter()
            .fold(pattern.start(), |state, &byte| pattern.accept(&state, byte));
        pattern.is_match(&end) && pattern.confirms(&key)
    }

    #[test]
    fn a_stem_finds_its_inflections_and_no_other_word() {
        let memories = Pattern::inflections("memories");
        assert!(finds(&memories, "memory") && finds(&memories, "memories"));
        assert!(!finds(&memories, "memo") && !finds(&memories, "memos"));
        assert!(finds(&Pattern::inflections("die"), "dying"));
    }

    #[test]
    fn prefixes_and_typos_reach_past_the_stem() {
        let prefix = Pattern::Prefix("retrieva".into());
        assert!(finds(&prefix, "retrieval") && !finds(&prefix, "retrieve"));
        let typo = Pattern::typo("retrievla");
        assert!(finds(&typo, "retrieval") && !finds(&typo, "retrieving"));
    }
}
