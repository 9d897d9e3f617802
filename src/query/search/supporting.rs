//! Phrases that add to the score of a question's matches, and make no match themselves.
//!
//! Outside English, whole words and their stems miss much of what a question and its answer share.

use super::phrase::Phrase;
use super::word::Word;
use crate::index::text::Language;

/// Words after this many get no support, which bounds the work for a pasted page.
const MAX_WORDS: usize = 128;

/// So many letters of a Turkish word stand for all that is derived from it.
const TURKISH_ROOT: usize = 5;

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
            phrases.extend(
                word.prefix(TURKISH_ROOT)
                    .map(|root| Phrase::of_words(&[root], 1.0)),
            );
        }
    }
    if language == Language::VIETNAMESE {
        // Most of its words have two syllables.
        phrases.extend(words.windows(2).map(|pair| Phrase::of_words(pair, 0.5)));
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
