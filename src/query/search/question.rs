//! Questions in plain language, in which any word is enough and punctuation is only that.

use super::languages::QueryLanguages;
use super::lex::{self, Token};
use super::matches::Matches;
use super::parse::{self, DEFAULT_LIMIT, Expr, Query};
use super::phrase::Phrase;
use super::supporting;
use crate::Result;
use crate::index::text::Language;
use crate::query::Context;

/// Words after this many are not looked for, which bounds the work for a pasted page.
const MAX_WORDS: usize = 1024;

impl Query {
    /// The words and filters of a question, and its text without those filters.
    /// All other syntax is text, and so is a filter with a bad value.
    pub fn from_question(question: &str, sources: &[Context<'_>]) -> (Self, String) {
        let mut tokens = Vec::new();
        for token in lex::tokens(question) {
            match token {
                Token::Pair(key, value) if parse::field(key, value).is_err() => {
                    tokens.extend([Token::Word(key), Token::Word(value)]);
                }
                token => tokens.push(token),
            }
        }
        let text = lex::text(&tokens);
        let languages = QueryLanguages::of(&text, sources);
        let expr = plain(&tokens, languages.main()).ok().flatten();
        let query = Self {
            expr: expr.unwrap_or(Expr::Any(Vec::new())),
            supporting: supporting::phrases(&text, languages.main()),
            languages,
            any: true,
            by_recency: false,
            limit: DEFAULT_LIMIT,
        };
        (query, text)
    }

    /// What the answer may lack because the question is too long.
    pub fn gap(&self) -> Option<String> {
        let Expr::All(parts) = &self.expr else {
            return None;
        };
        let is_cut = |part: &Expr| matches!(part, Expr::Any(words) if words.len() == MAX_WORDS);
        (self.any && parts.iter().any(is_cut))
            .then(|| format!("only the first {MAX_WORDS} words were looked for"))
    }

    /// By id, whether a file passes the filters of a question, whatever words it has.
    pub fn passing_filters(&self, context: &Context<'_>) -> Result<Vec<bool>> {
        let mut passes = vec![true; context.snapshot.id_limit()];
        if let Expr::All(parts) = &self.expr {
            for filter in parts.iter().filter(|part| !part.is_words()) {
                let found = Matches::of_expr(filter, self.languages, context)?.is_match;
                passes
                    .iter_mut()
                    .zip(found)
                    .for_each(|(all, one)| *all &= one);
            }
        }
        Ok(passes)
    }
}

/// Reads all tokens but `key:value` as text. `None` if they hold neither a word nor a filter.
pub fn plain(tokens: &[Token<'_>], language: Language) -> Result<Option<Expr>> {
    let mut terms = Vec::new();
    for (index, token) in tokens.iter().enumerate() {
        let Token::Pair(key, value) = *token else {
            terms.extend(token.text().into_iter().flat_map(words));
            continue;
        };
        let field = parse::field(key, value)?;
        terms.push(match tokens[..index].last() {
            Some(Token::Not) => Expr::Not(Box::new(field)),
            _ => field,
        });
    }
    Ok((!terms.is_empty()).then(|| any_word(terms, language)))
}

/// The words of some text in a question.
pub fn words(text: &str) -> Vec<Expr> {
    Phrase::loose(text).map(Expr::Text).collect()
}

/// Makes the words among `terms` a choice. Filters and exclusions still hold.
pub fn any_word(terms: Vec<Expr>, language: Language) -> Expr {
    let (mut words, mut required): (Vec<_>, Vec<_>) = terms.into_iter().partition(Expr::is_words);
    let is_stop = |word: &Expr| matches!(word, Expr::Text(phrase) if phrase.is_stop_word(language));
    if !words.iter().all(is_stop) {
        words.retain(|word| !is_stop(word));
    }
    words.truncate(MAX_WORDS);
    required.extend((!words.is_empty()).then_some(Expr::Any(words)));
    Expr::All(required)
}
