//! How words are filed in the term dictionary, and how they are found again.
//!
//! A key is the word as written (but folded), with a NUL where it parts from its English stem,
//! and then its zone: `recall\0ed\x01`. One walk of the dictionary thus finds every inflection of
//! a stem, while prefixes and typos are matched against real words and not against stems.
//! Other languages leave no trace in a key: the words that start like a stem are stemmed when asked for.

use std::ops::Range;
use std::sync::LazyLock;

use levenshtein_automata::{DFA, Distance, LevenshteinAutomatonBuilder, SINK_STATE};
use tantivy_fst::Automaton;

use super::Language;
use crate::extract::Role;

/// A Turkish word is taken for any that starts with its stem, of at least so many letters.
const MIN_TURKISH_STEM: usize = 3;

const STEM_END: u8 = 0;
const FIRST_ROLE: u8 = Zone::Name as u8 + 1;

/// How many values the last byte of a key can have, with the unused 0.
pub const MARKERS: usize = FIRST_ROLE as usize + Role::ALL.len();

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

    /// The last byte of the keys of words in this zone. The body of a conversation has one for
    /// each role.
    pub fn marker(self, role: Option<Role>) -> u8 {
        role.map_or(self as u8, |role| FIRST_ROLE + role as u8)
    }

    /// The zone and the role that a key ends with.
    pub fn of_key(key: &[u8]) -> Option<(Self, Option<Role>)> {
        let zones = Self::ALL.map(|zone| (zone, None));
        let mut all = zones
            .into_iter()
            .chain(Role::ALL.map(|role| (Self::Body, Some(role))));
        all.find(|(zone, role)| key.last() == Some(&zone.marker(*role)))
    }
}

/// The dictionary key of a folded word.
pub fn key(surface: &str, zone: u8) -> Vec<u8> {
    let stem = Language::ENGLISH.stem(surface);
    let shared = surface
        .bytes()
        .zip(stem.bytes())
        .take_while(|(a, b)| a == b)
        .count();
    let (head, tail) = surface.as_bytes().split_at(shared);
    [head, &[STEM_END], tail, &[zone]].concat()
}

fn is_marker(byte: u8) -> bool {
    usize::from(byte) < MARKERS
}

/// The words that one word of a query stands for.
pub enum Pattern {
    /// Every English inflection of a stem.
    Stem(String),
    /// Every inflection of a stem in another language.
    Inflections {
        /// Whose stemmer decides.
        language: Language,
        /// What it must give.
        stem: String,
        /// What the words start with.
        start: String,
        /// How many bytes of that are a prefix, such as an article.
        prefix: usize,
    },
    /// Every word that starts so.
    Prefix(String),
    /// The word with a number after it, as in `sqlite3`.
    Numbered(String),
    /// Every word within one edit.
    Typo(Box<DFA>),
}

impl Pattern {
    /// Every English inflection of the folded word.
    pub fn english(surface: &str) -> Self {
        Self::Stem(Language::ENGLISH.stem(surface).into_owned())
    }

    /// What finds the inflections of the folded word that [`Self::english`] does not.
    pub fn inflections(surface: &str, language: Language) -> Vec<Self> {
        if language == Language::ENGLISH || !language.is_inflected() {
            return Vec::new();
        }
        let stem = language.stem(surface);
        let shared = (surface.chars().zip(stem.chars()))
            .take_while(|(a, b)| a == b)
            .count();
        if language == Language::TURKISH {
            let start: String = surface.chars().take(shared.max(MIN_TURKISH_STEM)).collect();
            return Vec::from_iter(
                (start.len() >= MIN_TURKISH_STEM).then_some(Self::Prefix(start)),
            );
        }
        let start: String = match language.prefixes() {
            // A stemmer may change the last letter that it keeps.
            [_] => surface
                .chars()
                .take(if shared > 3 {
                    shared - 1
                } else {
                    shared.max(1)
                })
                .collect(),
            _ => stem.to_string(),
        };
        let after = |prefix: &&str| Self::Inflections {
            language,
            stem: stem.to_string(),
            start: format!("{prefix}{start}"),
            prefix: prefix.len(),
        };
        language.prefixes().iter().map(after).collect()
    }

    /// Every word that one insertion, deletion, change or swap turns into the folded word.
    pub fn typo(surface: &str) -> Self {
        static ONE_EDIT: LazyLock<LevenshteinAutomatonBuilder> =
            LazyLock::new(|| LevenshteinAutomatonBuilder::new(1, true));
        Self::Typo(Box::new(ONE_EDIT.build_dfa(surface)))
    }

    /// Every key that it accepts is in this range. A walk of the dictionary reads each branch
    /// before it asks the automaton, so bounds spare it most of them.
    pub fn bounds(&self) -> Range<Vec<u8>> {
        let join = |text: &str, byte| [text.as_bytes(), &[byte]].concat();
        match self {
            Self::Numbered(word) => join(word, b'0')..join(word, b'9' + 1),
            // A word shares at least its first letter with its stem.
            Self::Stem(start) | Self::Prefix(start) | Self::Inflections { start, .. } => {
                start.bytes().take(1).collect()..join(start, u8::MAX)
            }
            Self::Typo(_) => Vec::new()..vec![u8::MAX],
        }
    }

    /// Whether a key that the automaton accepted is really wanted.
    pub fn confirms(&self, key: &[u8]) -> bool {
        let (language, wanted, prefix) = match self {
            Self::Stem(stem) => (Language::ENGLISH, stem, 0),
            Self::Inflections {
                language,
                stem,
                prefix,
                ..
            } => (*language, stem, *prefix),
            _ => return true,
        };
        let surface: Vec<u8> = key
            .iter()
            .copied()
            .filter(|&byte| !is_marker(byte))
            .skip(prefix)
            .collect();
        str::from_utf8(&surface).is_ok_and(|surface| language.stem(surface) == *wanted)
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
            Self::Prefix(start) | Self::Inflections { start, .. } => match expects(start) {
                false => Progress::Dead,
                true if at as usize + 1 == start.len() => Progress::Open,
                true => Progress::At(at + 1),
            },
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
        pattern.bounds().contains(&key) && pattern.is_match(&end) && pattern.confirms(&key)
    }

    #[test]
    fn a_stem_finds_its_inflections_and_no_other_word() {
        let memories = Pattern::english("memories");
        assert!(finds(&memories, "memory") && finds(&memories, "memories"));
        assert!(!finds(&memories, "memo") && !finds(&memories, "memos"));
        assert!(finds(&Pattern::english("die"), "dying"));
    }

    #[test]
    fn a_number_may_follow_a_word() {
        let numbered = Pattern::Numbered("sqlite".into());
        assert!(finds(&numbered, "sqlite0") && finds(&numbered, "sqlite99"));
        assert!(!finds(&numbered, "sqlite") && !finds(&numbered, "sqlite3x"));
    }

    #[test]
    fn prefixes_and_typos_reach_past_the_stem() {
        let prefix = Pattern::Prefix("retrieva".into());
        assert!(finds(&prefix, "retrieval") && !finds(&prefix, "retrieve"));
        let typo = Pattern::typo("retrievla");
        assert!(finds(&typo, "retrieval") && !finds(&typo, "retrieving"));
    }
}
