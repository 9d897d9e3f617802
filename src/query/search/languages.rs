//! Which language is a query in, and which are its sources in?

use crate::index::Entry;
use crate::index::text::{Language, Languages};
use crate::query::Context;

/// For a file with nothing in the question's language. It shares only names and numbers with it.
const FOREIGN_FACTOR: f32 = 0.7;

/// Outside English a word's n-grams repeat each of its occurrences, so those count for less.
const K1_FACTOR: f32 = 0.5;

/// The languages that bear on one query.
#[derive(Clone, Copy)]
pub struct QueryLanguages {
    /// That of the query, if its words tell. If they do not, that of most files, unless it is English.
    pub known: Option<Language>,
    /// Those of the sources.
    pub present: Languages,
}

impl QueryLanguages {
    pub fn of(query: &str, sources: &[Context<'_>]) -> Self {
        let totals: Vec<_> = sources.iter().map(|it| it.snapshot.totals()).collect();
        let files_in = |language: Language| -> u64 {
            totals.iter().map(|it| it.files_in[language.number()]).sum()
        };
        let files: u64 = totals.iter().map(|totals| totals.files).sum();
        let present: Languages = Language::all().filter(|&it| files_in(it) > 0).collect();
        let is_prevalent = |&it: &Language| it != Language::ENGLISH && 2 * files_in(it) > files;
        let known =
            Language::of_query(query, present).or_else(|| present.iter().find(is_prevalent));
        Self { known, present }
    }

    /// Whose stop words and inflections apply everywhere.
    pub fn main(self) -> Language {
        self.known.unwrap_or(Language::ENGLISH)
    }

    /// Whose inflections apply too, but only in their own files.
    pub fn possible(self) -> impl Iterator<Item = Language> {
        self.present.iter().filter(move |_| self.known.is_none())
    }

    /// BM25's k1, given that for English.
    pub fn k1(self, english: f32) -> f32 {
        match self.main() {
            Language::ENGLISH => english,
            _ => english * K1_FACTOR,
        }
    }

    /// What the score of anything in `file` is multiplied by.
    pub fn factor(self, file: &Entry) -> f32 {
        if self.is_foreign(file) {
            FOREIGN_FACTOR
        } else {
            1.0
        }
    }

    /// Whether `file` has nothing in the language of the query.
    pub fn is_foreign(self, file: &Entry) -> bool {
        self.known.is_some_and(|it| !file.languages.contains(it))
    }
}
