//! What some text in a query asks for.

use crate::index::text::terms::{self, Pattern, Zone};
use crate::index::text::words;

/// Words that must follow one another, and punctuation that must stand with them.
#[derive(Clone, PartialEq)]
pub struct Phrase {
    pub words: Vec<Word>,
    pub literals: Vec<Literal>,
    /// `None` for anywhere.
    pub zone: Option<Zone>,
}

#[derive(Clone, PartialEq)]
pub struct Word {
    /// Folded.
    surface: String,
    /// `*` or `~`, if one followed it.
    wildcard: Option<char>,
}

/// Text such as `std::fs`. The index holds only its words, so their line is checked for the rest.
#[derive(Clone, PartialEq)]
pub struct Literal {
    /// Folded.
    text: String,
    /// Whether a longer word may start with its end.
    is_open: bool,
    /// The number of its first word in the phrase.
    pub word: u32,
}

impl Word {
    /// The word stands for all that any of these finds.
    pub fn patterns(&self) -> Vec<Pattern> {
        let (surface, inflections) = (&self.surface, Pattern::inflections(&self.surface));
        match self.wildcard {
            Some('*') => vec![Pattern::Prefix(surface.clone()), inflections],
            Some(_) => vec![Pattern::typo(surface)],
            None if terms::is_inflectable(surface) => {
                vec![inflections, Pattern::Numbered(surface.clone())]
            }
            None => vec![inflections],
        }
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

impl Phrase {
    /// Just this text, given as its stretches between spaces; `None` if it has no word.
    pub fn exact<'a>(
        stretches: impl IntoIterator<Item = &'a str>,
        zone: Option<Zone>,
    ) -> Option<Self> {
        let mut phrase = Self {
            words: Vec::new(),
            literals: Vec::new(),
            zone,
        };
        stretches
            .into_iter()
            .for_each(|stretch| phrase.append(stretch));
        let last = phrase.words.len().checked_sub(1)? as u32;
        phrase
            .literals
            .iter_mut()
            .for_each(|literal| literal.word = literal.word.min(last));
        Some(phrase)
    }

    fn append(&mut self, stretch: &str) {
        let bare = stretch.trim_start_matches(['`', '\'', '‘', '¿', '¡']);
        let bare = bare.trim_end_matches([
            '`', '\'', '’', '.', ',', ';', '?', '!', '。', '，', '？', '！',
        ]);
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
            let mut surface = String::new();
            words::surface_into(&text.as_bytes()[word], &mut surface);
            self.words.push(Word {
                surface,
                wildcard: None,
            });
        }
        if let Some(last) = self.words[first..].last_mut() {
            last.wildcard = wildcard.filter(|_| !last.surface.is_empty());
        }
        if (!is_prose || covered < text.len()) && wildcard != Some('~') {
            self.literals.push(Literal {
                text: words::fold(text.as_bytes()),
                is_open: wildcard.is_some() || covered < text.len(),
                word: first as u32,
            });
        }
    }

    /// One word of a question, in which punctuation is only that.
    pub fn loose(word: &str) -> Vec<Self> {
        let word = word.trim_start_matches(|c: char| c.is_ascii_punctuation());
        let word = word.trim_end_matches(|c: char| c.is_ascii_punctuation() && !"*~+#".contains(c));
        let Some(phrase) = Self::exact([word], None) else {
            return Vec::new();
        };
        if !phrase.literals.is_empty() {
            return vec![phrase];
        }
        // Unspaced text has no words to go by, and pairs of characters are the next best thing.
        let is_unspaced = phrase.words.len() > 1 && !word.contains(['-', '\'', '’']);
        let parts = phrase.words.windows(if is_unspaced { 2 } else { 1 });
        parts
            .map(|words| Self {
                words: words.to_vec(),
                literals: Vec::new(),
                zone: None,
            })
            .collect()
    }

    /// The word, if this is one plain word.
    pub fn single(&self) -> Option<&str> {
        match &self.words[..] {
            [
                Word {
                    surface,
                    wildcard: None,
                },
            ] if self.literals.is_empty() => Some(surface),
            _ => None,
        }
    }
}
