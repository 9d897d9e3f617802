//! Phrases that add to the score of a question's matches, and make no match themselves.
//!
//! Outside English, whole words and their stems miss much of what a question and its answer share.

use super::lex::Token;
use super::phrase::Phrase;
use super::word::Word;
use crate::index::text::Language;

/// Words after this many get no support, which bounds the work for a pasted page.
const MAX_WORDS: usize = 128;

/// So many letters of a Turkish word stand for all that is derived from it.
const TURKISH_ROOT: usize = 5;

/// The words of a question's quoted phrases, which its answer may have in another order.
pub fn quoted_words(tokens: &[Token<'_>], language: Language) -> Vec<Phrase> {
    let quoted = tokens.iter().filter_map(|token| match token {
        Token::Quoted(text) if text.trim().contains(' ') => Some(Phrase::loose(text)),
        _ => None,
    });
    let words = quoted.flatten().filter(|word| !word.is_stop_word(language));
    words.take(MAX_WORDS).collect()
}

/// The supporting phrases of the `text` of a question.
pub fn phrases(text: &str, language: Language) -> Vec<Phrase> {
    let mut words = Phrase::exact(text, None).map_or(Vec::new(), |phrase| phrase.words);
    words.truncate(MAX_WORDS);
    let mut phrases = Vec::new();
    for word in &words {
        let grams = word.grams(language);
        // A long word has more n-grams, and says only somewhat more.
        let weight = (grams.len() as f32).sqrt().recip();
        phrases.extend(
            grams
                .iter()
                .map(|gram| Phrase::of_words(std::slice::from_ref(gram), weight)),
        );
        if language == Language::TURKISH && !word.is_stop_word(language) {
            phrases.push(Phrase::of_words(&[word.root(TURKISH_ROOT)], 1.0));
        }
    }
    if language == Language::VIETNAMESE {
        // Most of its words have two syllables.
        phrases.extend(words.windows(2).map(|pair| Phrase::of_words(pair, 1.0)));
    }
    for run in Word::runs(&words).filter(|run| run.len() > 1 && !Word::is_stop_run(run, language)) {
        let length = if run[0].language(language) == Language::THAI {
            3
        } else {
            1
        };
        phrases.extend(
            run.windows(length)
                .map(|words| Phrase::of_words(words, 1.0)),
        );
    }
    phrases
}
