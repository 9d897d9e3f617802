//! What some text in a query asks for.

use std::{fmt, iter};

use super::word::{Matching, Word};
use crate::index::text::terms::Zone;
use crate::index::text::{Language, words};

/// Words that must follow one another, and punctuation that must stand with them.
#[derive(Clone, PartialEq)]
pub struct Phrase {
    pub words: Vec<Word>,
    pub literals: Vec<Literal>,
    /// `None` for anywhere.
    pub zone: Option<Zone>,
    /// What it counts for in a score, where a word counts 1.
    pub weight: f32,
}

/// Text such as `std::fs`. The index holds only its words, so their line is checked for the rest.
#[derive(Clone, PartialEq)]
pub struct Literal {
    typed: String,
    /// Folded.
    text: String,
    /// Whether a longer word may start with its end.
    is_open: bool,
    /// The number of its first word in the phrase or, if it has none, of the word after it.
    pub word: u32,
    /// Whether it is only punctuation, which may stand on any line between its neighbours.
    pub is_wordless: bool,
}

/// For a message about it.
impl fmt::Display for Phrase {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let [literal] = &self.literals[..] {
            return out.write_str(&literal.typed);
        }
        for (index, word) in self.words.iter().enumerate() {
            let gap = if index == 0 || word.is_unspaced() {
                ""
            } else {
                " "
            };
            write!(out, "{gap}{}", word.typed)?;
        }
        Ok(())
    }
}

impl Literal {
    pub fn is_in(&self, line: &[u8]) -> bool {
        let line = words::fold(line);
        let goes_on = |at: usize| {
            line.as_bytes()
                .get(at + self.text.len())
                .is_some_and(u8::is_ascii_alphanumeric)
        };
        line.match_indices(&self.text)
            .any(|(at, _)| self.is_open || !goes_on(at))
    }
}

/// Whether `c` parts words as a space does: a dash, an ellipsis, a typographic quote, a mark of
/// writing direction, or the punctuation of another script.
fn is_separator(c: char) -> bool {
    match c {
        '’' => false,
        '¡' | '¿' | '«' | '»' | '‹' | '›' | '·' | '・' => true,
        '\u{5be}' | '\u{60c}' | '\u{61b}' | '\u{61f}' | '\u{6d4}' | '\u{37e}' | '।' | '॥' => {
            true
        }
        '\u{200b}' | '\u{200c}' | '\u{200e}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => true,
        '、' | '。' | '〈'..='】' | '〔'..='〟' => true,
        '！' | '（' | '）' | '，' | '．' | '：' | '；' | '？' | '～' => true,
        _ => c.is_whitespace(),
    }
}

/// `text` without the quotes, Markdown emphasis and sentence punctuation around it.
fn bare(text: &str) -> &str {
    let text = text.trim_start_matches(['`', '\'']);
    let text = text.trim_end_matches(['`', '\'', '’', '.', ',', ';', '?', '!']);
    let inside = |mark: &str| text.strip_circumfix(mark, mark);
    // `__init__` is a name.
    let emphasised = ["***", "**", "*", "~~"]
        .into_iter()
        .find_map(inside)
        .or_else(|| inside("_").filter(|inside| !inside.starts_with('_')));
    match emphasised {
        Some(inside) if inside.contains(char::is_alphanumeric) => inside.trim_matches('`'),
        _ => text,
    }
}

/// `text` without an English possessive ending.
fn without_possessive(text: &str) -> &str {
    let stem = text.strip_suffix(['s', 'S']);
    stem.and_then(|stem| stem.strip_suffix(['\'', '’']))
        .unwrap_or(text)
}

impl Phrase {
    /// Just this text; `None` if it has no word.
    pub fn exact(text: &str, zone: Option<Zone>) -> Option<Self> {
        Self::of_stretches(text.split(is_separator), zone)
    }

    /// A label such as `TODO:`, or a checkbox, and the word that follows it.
    pub fn labelled(label: &str, word: &str) -> Option<Self> {
        Self::of_stretches(iter::once(label).chain(word.split(is_separator)), None)
    }

    fn of_stretches<'a>(
        stretches: impl Iterator<Item = &'a str>,
        zone: Option<Zone>,
    ) -> Option<Self> {
        let mut phrase = Self {
            words: Vec::new(),
            literals: Vec::new(),
            zone,
            weight: 1.0,
        };
        stretches.for_each(|stretch| phrase.append(stretch));
        (!phrase.words.is_empty()).then_some(phrase)
    }

    /// What a word of a query asks for. A dash or the like parts it into several.
    pub fn unquoted(word: &str) -> impl Iterator<Item = Self> {
        // Emphasis can span several words, so each may have just one end of it.
        let stretches = word.split(is_separator).map(|stretch| {
            let stretch = bare(stretch);
            let inside = stretch.strip_prefix("**");
            inside
                .filter(|rest| rest.starts_with(char::is_alphanumeric))
                .unwrap_or(stretch)
        });
        stretches.filter_map(|stretch| Self::exact(without_possessive(stretch), None))
    }

    fn append(&mut self, stretch: &str) {
        let bare = bare(stretch);
        let stem = bare.trim_end_matches(['*', '~']);
        let wildcard = bare
            .chars()
            .last()
            .filter(|_| stem != bare && stem.ends_with(char::is_alphanumeric));
        let text = if wildcard.is_some() { stem } else { bare };

        let first = self.words.len();
        let has_digits = text.contains(|c: char| c.is_ascii_digit());
        let (mut covered, mut is_prose) = (0, true);
        for word in words::words(text.as_bytes()) {
            // `read-only` and `don't` are spelt in several ways; `ADR-0042` is not.
            is_prose &= match &text[covered..word.start] {
                "-" | "'" | "’" => covered > 0 && !has_digits,
                between => between.is_empty(),
            };
            covered = word.end;
            self.words.push(Word::new(&text[word]));
        }
        if let Some(last) = self.words[first..]
            .last_mut()
            .filter(|it| !it.surface.is_empty())
        {
            last.matching = match wildcard {
                Some('*') => Matching::Prefix,
                Some(_) => Matching::Typo,
                None => Matching::Inflections,
            };
        }
        if (!is_prose || covered < text.len()) && wildcard != Some('~') {
            self.literals.push(Literal {
                typed: text.into(),
                text: words::fold(text.as_bytes()),
                is_open: wildcard.is_some() || covered < text.len(),
                word: first as u32,
                is_wordless: self.words.len() == first,
            });
        }
    }

    /// What some text in a question asks for: each word, and each name such as `std::fs` as well.
    pub fn loose(text: &str) -> impl Iterator<Item = Self> {
        text.split(is_separator).flat_map(|stretch| {
            let stretch = without_possessive(bare(stretch));
            let stretch =
                stretch.trim_start_matches(|c: char| !c.is_alphanumeric() && c.is_ascii());
            let is_noise = |c: char| c.is_ascii_punctuation() && !"*~+#".contains(c);
            let mut stretch = stretch.trim_end_matches(is_noise);
            if stretch.ends_with("**") || stretch.ends_with("~~") {
                stretch = stretch.trim_end_matches(['*', '~']);
            }
            let Some(whole) = Self::exact(stretch, None) else {
                return Vec::new();
            };
            let mut parts = whole.parts();
            let is_name = !whole.literals.is_empty()
                && !whole.words.iter().any(Word::is_unspaced)
                && stretch.contains(|c: char| c.is_ascii_digit() || "_.:@+#=&".contains(c));
            if is_name {
                // The `82` of `0.82.1` and the `C` of `C++` say nothing by themselves.
                let is_version = stretch.chars().all(|c| c.is_ascii_digit() || c == '.');
                parts.retain(|part| !is_version && part.words[0].surface.len() > 1);
                parts.insert(0, whole);
            }
            parts
        })
    }

    /// Each word by itself. Unspaced text has no words to go by, so it gives pairs of characters.
    fn parts(&self) -> Vec<Self> {
        let of_run = |run: &[Word]| {
            if run.len() == 1 || Word::is_stop_run(run, Language::ENGLISH) {
                return vec![Self::of_words(run, 1.0)];
            }
            // Most characters are in two pairs.
            run.windows(2)
                .map(|pair| Self::of_words(pair, 0.5))
                .collect()
        };
        Word::runs(&self.words).flat_map(of_run).collect()
    }

    pub fn of_words(words: &[Word], weight: f32) -> Self {
        Self {
            words: words.to_vec(),
            literals: Vec::new(),
            zone: None,
            weight,
        }
    }

    /// Whether it is two neighbours in the unspaced text of a question, which need not be a word.
    pub fn is_character_pair(&self) -> bool {
        self.words.len() == 2 && self.words.iter().all(Word::is_unspaced)
    }

    /// Whether it is just one stop word.
    pub fn is_stop_word(&self, language: Language) -> bool {
        self.literals.is_empty() && Word::is_stop_run(&self.words, language)
    }
}
