//! The query language.
//!
//! tantivy's own parser, even when lenient, misreads `TODO: fix`, `std::fs::read` and URLs.

use std::iter::Peekable;
use std::vec::IntoIter;

use super::filter::Filter;
use super::languages::QueryLanguages;
use super::lex::{self, Token, bad};
use super::phrase::Phrase;
use super::{question, supporting};
use crate::index::text::Language;
use crate::index::text::terms::Zone;
use crate::query::{Context, Search};
use crate::{Error, Result};

const MAX_QUERY: usize = 4096;
const MAX_DEPTH: usize = 32;
pub const DEFAULT_LIMIT: usize = 50;

/// A parsed query.
pub struct Query {
    pub expr: Expr,
    /// What adds to the score of a match, and makes none.
    pub supporting: Vec<Phrase>,
    pub languages: QueryLanguages,
    /// Whether any of the words is enough.
    pub any: bool,
    pub by_recency: bool,
    /// How many files a ranked list shows.
    pub limit: usize,
}

/// A set of files.
pub enum Expr {
    Text(Phrase),
    Filter(Filter),
    /// With no parts, every file.
    All(Vec<Expr>),
    Any(Vec<Expr>),
    Not(Box<Expr>),
}

impl Query {
    pub fn parse(search: &Search, sources: &[Context<'_>]) -> Result<Self> {
        if search.query.len() > MAX_QUERY {
            return Err(bad(format!("it is longer than {MAX_QUERY} bytes")));
        }
        let (mut any, mut by_recency, mut limit) = (search.any, false, DEFAULT_LIMIT);
        let (mut tokens, mut has_options) = (Vec::new(), false);
        let mut lexed = lex::tokens(&search.query).into_iter().peekable();
        while let Some(token) = lexed.next() {
            let is_operand = matches!(tokens.last(), Some(Token::Not | Token::Or))
                || lexed.peek() == Some(&Token::Or);
            match token {
                Token::Pair(key @ ("match" | "sort" | "limit"), _) if is_operand => {
                    return Err(bad(format!("{key}: cannot be negated or joined by OR")));
                }
                Token::Pair("match", mode @ ("any" | "all")) => any = mode == "any",
                Token::Pair("match", _) => return Err(bad("match: takes any or all")),
                Token::Pair("sort", order @ ("recent" | "rank")) => by_recency = order == "recent",
                Token::Pair("sort", _) => return Err(bad("sort: takes recent or rank")),
                Token::Pair("limit", count) => {
                    limit = count.parse().map_err(|_| bad("limit: takes a number"))?
                }
                token => {
                    tokens.push(token);
                    continue;
                }
            }
            has_options = true;
        }
        let text = lex::text(&tokens);
        let languages = QueryLanguages::of(&text, sources);
        let language = languages.main();
        let expr = if tokens.is_empty() && has_options {
            Expr::All(Vec::new())
        } else {
            match Parser::parse(tokens.clone(), any, language) {
                // A question's brackets and quotes need not pair up.
                Err(_) if any => question::plain(&tokens, language)?.ok_or_else(no_word)?,
                parsed => parsed?,
            }
        };
        let limit = Some(search.limit.unwrap_or(limit))
            .filter(|&limit| limit > 0)
            .unwrap_or(usize::MAX);
        Ok(Self {
            expr,
            supporting: if any {
                [
                    supporting::phrases(&text, language),
                    supporting::quoted_words(&tokens, language),
                ]
                .concat()
            } else {
                Vec::new()
            },
            languages,
            any,
            by_recency,
            limit,
        })
    }
}

fn no_word() -> Error {
    bad("it has no word to look for; grep finds symbols")
}

/// What `key:value` asks of a file.
pub fn field(key: &str, value: &str) -> Result<Expr> {
    let zone = match key {
        "title" => Zone::Title,
        "heading" => Zone::Heading,
        "match" | "sort" | "limit" => return Err(bad(format!("{key}: is not a filter"))),
        _ => return Filter::parse(key, value).map(Expr::Filter),
    };
    let phrase = Phrase::exact(value, Some(zone));
    phrase
        .map(Expr::Text)
        .ok_or_else(|| bad(format!("{key}: takes a word")))
}

struct Parser<'a> {
    tokens: Peekable<IntoIter<Token<'a>>>,
    any: bool,
    language: Language,
}

impl<'a> Parser<'a> {
    fn parse(tokens: Vec<Token<'a>>, any: bool, language: Language) -> Result<Expr> {
        let tokens = tokens.into_iter().peekable();
        Self {
            tokens,
            any,
            language,
        }
        .group(0)
    }

    /// Terms side by side, up to the end of the group.
    fn group(&mut self, depth: usize) -> Result<Expr> {
        let mut terms = Vec::new();
        while self
            .tokens
            .peek()
            .is_some_and(|token| *token != Token::Close)
        {
            terms.extend(self.alternatives(depth)?);
        }
        if terms.is_empty() {
            return Err(no_word());
        }
        Ok(if self.any {
            question::any_word(terms, self.language)
        } else {
            Expr::All(terms)
        })
    }

    /// One term, or several joined by `OR`, which binds more tightly than a space.
    fn alternatives(&mut self, depth: usize) -> Result<Vec<Expr>> {
        let first = self.term(depth)?;
        if self.tokens.peek() != Some(&Token::Or) {
            return Ok(first);
        }
        let mut choices = vec![first];
        while self.tokens.next_if_eq(&Token::Or).is_some() {
            choices.push(self.term(depth)?);
        }
        if choices.iter().any(Vec::is_empty) {
            return Err(bad("OR needs a word on each side; grep finds symbols"));
        }
        Ok(vec![Expr::Any(
            choices.into_iter().map(Expr::All).collect(),
        )])
    }

    /// Text without words gives no term, and a hyphenated word in a question gives several.
    fn term(&mut self, depth: usize) -> Result<Vec<Expr>> {
        if depth > MAX_DEPTH {
            return Err(bad("it is nested too deeply"));
        }
        let text = |phrase: Option<Phrase>| phrase.into_iter().map(Expr::Text).collect();
        Ok(match self.tokens.next() {
            Some(Token::Open) => {
                let group = self.group(depth + 1)?;
                self.tokens
                    .next()
                    .ok_or_else(|| bad("a parenthesis is not closed"))?;
                vec![group]
            }
            // In a question, `-EINVAL` and `-rf` are what it asks about.
            Some(Token::Not) if self.any && matches!(self.tokens.peek(), Some(Token::Word(_))) => {
                self.term(depth)?
            }
            Some(Token::Not) => {
                let any = std::mem::replace(&mut self.any, false);
                let excluded = self.term(depth + 1)?;
                self.any = any;
                Vec::from_iter(
                    (!excluded.is_empty()).then(|| Expr::Not(Box::new(Expr::All(excluded)))),
                )
            }
            Some(Token::Quoted(phrase)) => text(Phrase::exact(phrase, None)),
            Some(Token::Word(word) | Token::Unclosed(word)) if self.any => question::words(word),
            Some(Token::Unclosed(_)) => return Err(bad("a quote is not closed")),
            // An operator to some, and to others the middle of `DO NOT EDIT`.
            Some(Token::Word("NOT")) if self.tokens.peek().is_some() => {
                return Err(bad(
                    "write -word to exclude a word, or \"NOT\" to look for that one",
                ));
            }
            Some(Token::Word(word)) => {
                // A label or a checkbox is about the word that follows it.
                let leads = word.ends_with(':') || matches!(word, "[x]" | "[X]" | "[ ]");
                match self
                    .tokens
                    .next_if(|next| leads && matches!(next, Token::Word(_)))
                {
                    Some(Token::Word(next)) => text(Phrase::labelled(word, next)),
                    _ => Phrase::unquoted(word).map(Expr::Text).collect(),
                }
            }
            Some(Token::Pair(key, value)) => vec![field(key, value)?],
            Some(Token::Or | Token::Close) | None => {
                return Err(bad("OR needs a term on each side"));
            }
        })
    }
}

impl Expr {
    /// Whether it asks only for words, anywhere in a file.
    pub fn is_words(&self) -> bool {
        match self {
            Self::Text(phrase) => phrase.zone.is_none(),
            Self::All(parts) | Self::Any(parts) => parts.iter().all(Self::is_words),
            Self::Filter(_) | Self::Not(_) => false,
        }
    }
}
