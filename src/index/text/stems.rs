//! Which words are forms of one word, in each language?
//!
//! Stems find a word's inflections. Character n-grams also reach compounds, derivations and other
//! spellings of a name, but only roughly, so they add to a score and never make a match.

use std::borrow::Cow;

use frostem::Stemmer;

use super::language::{Language, Script};

/// Starts the term of an n-gram. No word is within one typo of such a term.
const GRAM_MARK: &str = "##";

/// A longer word is no compound, but an identifier or data.
const MAX_GRAM_WORD: usize = 40;

/// What Arabic joins to the front of a word: the article, with conjunctions and prepositions, the
/// longest first. From `ب` on they also start many a word, and are not taken off.
const ARABIC_PREFIXES: [&str; 14] = [
    "وبال", "وال", "بال", "كال", "فال", "ولل", "لل", "ال", "و", "ب", "ل", "ف", "ك", "",
];
const ARABIC_SUFFIXES: [&str; 8] = ["ها", "ان", "ات", "ون", "ين", "يه", "ه", "ي"];

const HEBREW_PREFIXES: [&str; 12] = [
    "ה", "ו", "ב", "ל", "מ", "ש", "כ", "וה", "וב", "ול", "מה", "",
];

/// Whether a folded word can have English inflections.
pub fn is_inflectable(surface: &str) -> bool {
    surface.len() > 2 && surface.bytes().all(|byte| byte.is_ascii_lowercase())
}

impl Language {
    /// The stem of a folded word.
    pub(super) fn stem(self, surface: &str) -> Cow<'_, str> {
        match self.rules().stemmer {
            _ if self == Self::ENGLISH && !is_inflectable(surface) => surface.into(),
            _ if self == Self::ARABIC => arabic_stem(surface).into(),
            Some(algorithm) => Stemmer::new(algorithm).stem(surface),
            None => surface.into(),
        }
    }

    pub(super) fn is_inflected(self) -> bool {
        self.rules().stemmer.is_some() || self.prefixes().len() > 1
    }

    /// What may be joined to the front of a word. The empty prefix is always among them.
    pub(super) fn prefixes(self) -> &'static [&'static str] {
        match self {
            Self::ARABIC => &ARABIC_PREFIXES,
            Self::HEBREW => &HEBREW_PREFIXES,
            _ => &[""],
        }
    }

    /// Whether text in this language is indexed with n-grams. English ranks as well without.
    pub fn has_grams(self) -> bool {
        self != Self::ENGLISH && !matches!(self.rules().script, Script::Thai | Script::Cjk)
    }

    /// The terms for the n-grams of `word`, as it is written.
    pub fn grams(self, word: &[u8]) -> Vec<String> {
        let (form, script) = (self.normal_form(word), self.rules().script);
        if Script::of(&form) != script || !self.has_grams() || self.is_stop_word(word) {
            return Vec::new();
        }
        let letters: Vec<char> = match self {
            Self::ARABIC => arabic_stem(&form).chars().collect(),
            _ => form.chars().collect(),
        };
        let length = match script {
            // The whole syllable, with the tone that its own term lacks.
            _ if self == Self::VIETNAMESE => letters.len(),
            // These write few vowels as letters of their own.
            Script::Arabic | Script::Hebrew | Script::Devanagari => 3,
            _ => 4,
        };
        let term = |letters: &[char]| GRAM_MARK.chars().chain(letters.iter().copied()).collect();
        if letters.len() > MAX_GRAM_WORD {
            return Vec::new();
        }
        letters.windows(length).map(term).collect()
    }
}

/// Light stemming, after Larkey, Ballesteros and Connell. Unlike Snowball's, its stem is a part of
/// the word, so the dictionary can be searched for it.
fn arabic_stem(word: &str) -> &str {
    let is_long = |rest: &str, least| rest.chars().count() >= least;
    let certain = ARABIC_PREFIXES.iter().take_while(|&&prefix| prefix != "ب");
    let mut stripped = certain.filter_map(|&prefix| {
        let least = if prefix == "و" { 3 } else { 2 };
        word.strip_prefix(prefix)
            .filter(|rest| is_long(rest, least))
    });
    let start = stripped.next().unwrap_or(word);
    ARABIC_SUFFIXES.iter().fold(start, |stem, suffix| {
        stem.strip_suffix(suffix)
            .filter(|rest| is_long(rest, 2))
            .unwrap_or(stem)
    })
}
