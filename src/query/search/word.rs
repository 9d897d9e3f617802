//! One word of a query, and the words of the index that it stands for.

use std::iter;

use crate::index::text::terms::Pattern;
use crate::index::text::{Language, stems, words};

/// The most characters in a stop word of unspaced text.
const MAX_STOP_RUN: usize = 8;

#[derive(Clone)]
pub struct Word {
    pub typed: String,
    /// Folded.
    pub surface: String,
    pub matching: Matching,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Matching {
    Inflections,
    /// `word*`.
    Prefix,
    /// `word~`.
    Typo,
    /// Just this term.
    Exact,
}

impl PartialEq for Word {
    fn eq(&self, other: &Self) -> bool {
        (&self.surface, self.matching) == (&other.surface, other.matching)
    }
}

impl Word {
    pub fn new(typed: &str) -> Self {
        let mut surface = String::new();
        words::surface_into(typed.as_bytes(), &mut surface);
        Self {
            typed: typed.into(),
            surface,
            matching: Matching::Inflections,
        }
    }

    fn term(surface: String, matching: Matching) -> Self {
        Self {
            typed: String::new(),
            surface,
            matching,
        }
    }

    /// Whether it is one character of a script that has no spaces.
    pub fn is_unspaced(&self) -> bool {
        words::is_unspaced(&self.surface)
    }

    /// Its language in a query in `language`, which may quote words in other scripts.
    pub fn language(&self, language: Language) -> Language {
        language.for_word(&self.surface)
    }

    pub fn is_stop_word(&self, language: Language) -> bool {
        Self::is_stop_run(std::slice::from_ref(self), language)
    }

    /// Whether `run` is one stop word: a single word, or some characters of unspaced text.
    pub fn is_stop_run(run: &[Self], language: Language) -> bool {
        let is_part = |word: &Self| {
            word.matching == Matching::Inflections && (run.len() == 1 || word.is_unspaced())
        };
        let text: String = run.iter().map(|word| &word.typed[..]).collect();
        run.iter().all(is_part) && run[0].language(language).is_stop_word(text.as_bytes())
    }

    /// Each spaced word, each stop word of unspaced text, and each stretch between those.
    pub fn runs(mut words: &[Self]) -> impl Iterator<Item = &[Self]> {
        let stop_word = |words: &[Self]| {
            let mut lengths = (1..=words.len().min(MAX_STOP_RUN)).rev();
            lengths.find(|&length| Self::is_stop_run(&words[..length], Language::ENGLISH))
        };
        iter::from_fn(move || {
            let length = if words.first()?.is_unspaced() {
                let ends =
                    |&at: &usize| !words[at].is_unspaced() || stop_word(&words[at..]).is_some();
                stop_word(words)
                    .or_else(|| (1..words.len()).find(ends))
                    .unwrap_or(words.len())
            } else {
                1
            };
            words.split_off(..length)
        })
    }

    /// Its character n-grams, if text in `language` is indexed with them.
    pub fn grams(&self, language: Language) -> Vec<Self> {
        let grams = self.language(language).grams(self.typed.as_bytes());
        let exact = |gram| Self::term(gram, Matching::Exact);
        grams.into_iter().map(exact).collect()
    }

    /// Every word that shares its first `letters`, or itself if it is shorter.
    pub fn root(&self, letters: usize) -> Self {
        let prefix: String = self.surface.chars().take(letters).collect();
        if prefix.chars().count() < letters {
            return self.clone();
        }
        Self::term(prefix, Matching::Prefix)
    }

    /// The word stands for all that any of these finds. English inflections always count, since
    /// text in any language quotes English.
    pub fn patterns(&self, language: Language) -> Vec<Pattern> {
        let (surface, english) = (&self.surface, Pattern::english(&self.surface));
        let mut patterns = match self.matching {
            Matching::Exact => return vec![english],
            Matching::Typo => return vec![Pattern::typo(surface)],
            Matching::Prefix => return vec![Pattern::Prefix(surface.clone()), english],
            Matching::Inflections => Pattern::inflections(surface, self.language(language)),
        };
        patterns.push(english);
        if stems::is_inflectable(surface) {
            patterns.push(Pattern::Numbered(surface.clone()));
        }
        patterns
    }

    /// What finds its inflections if it is taken for a word of `language`.
    pub fn inflections(&self, language: Language) -> Vec<Pattern> {
        if self.matching != Matching::Inflections || self.language(language) != language {
            return Vec::new();
        }
        Pattern::inflections(&self.surface, language)
    }
}
