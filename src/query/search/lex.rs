//! Cuts a query into tokens. Whatever is not clearly syntax is text.

use crate::Error;

const KEYS: [&str; 17] = [
    "path", "section", "category", "kind", "ext", "tag", "title", "heading", "task", "links-to",
    "modified", "match", "sort", "limit", "agent", "touched", "role",
];

const OPENING_QUOTES: [char; 2] = ['"', '“'];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Token<'a> {
    Open,
    Close,
    Or,
    Not,
    Word(&'a str),
    Quoted(&'a str),
    /// A word with a quote that is never closed.
    Unclosed(&'a str),
    /// `key:value` or `key:"value"`.
    Pair(&'a str, &'a str),
}

impl<'a> Token<'a> {
    /// What it says when it is read as plain text.
    pub fn text(&self) -> Option<&'a str> {
        match *self {
            Self::Word(text) | Self::Quoted(text) | Self::Unclosed(text) => Some(text),
            Self::Or => Some("or"),
            Self::Open | Self::Close | Self::Not | Self::Pair(..) => None,
        }
    }
}

/// What `tokens` say as plain text, without their filters.
pub fn text(tokens: &[Token<'_>]) -> String {
    let words: Vec<_> = tokens.iter().filter_map(Token::text).collect();
    words.join(" ")
}

pub fn bad(cause: impl std::fmt::Display) -> Error {
    Error::invalid(format!("bad query: {cause}"))
}

pub fn tokens(query: &str) -> Vec<Token<'_>> {
    let (mut tokens, mut depth) = (Vec::new(), 0);
    let mut rest = query.trim_start();
    while !rest.is_empty() {
        let (token, after) = next(rest, depth > 0);
        match token {
            Token::Open => depth += 1,
            Token::Close => depth -= 1,
            _ => {}
        }
        if token != Token::Word("AND") || tokens.is_empty() {
            tokens.push(token);
        }
        rest = after.trim_start();
    }
    tokens
}

fn next(text: &str, in_group: bool) -> (Token<'_>, &str) {
    if let Some((phrase, after)) = quoted(text) {
        return (Token::Quoted(phrase), after);
    }
    match text.as_bytes() {
        [b'(', b')', ..] => {}
        [b'(', ..] => return (Token::Open, &text[1..]),
        [b')', ..] if in_group => return (Token::Close, &text[1..]),
        [b'[', b' ', b']', ..] => return (Token::Word(&text[..3]), &text[3..]),
        // `--force` and `->` are text.
        [b'-', ..]
            if text[1..].starts_with(|c: char| c.is_alphanumeric() || "\"“([@.".contains(c)) =>
        {
            return (Token::Not, &text[1..]);
        }
        _ => {}
    }
    let (word, after) = text.split_at(word_length(text, in_group));
    let is_meta = |key: &str| {
        key.strip_prefix("meta.")
            .is_some_and(|name| !name.is_empty())
    };
    let is_pair = |(key, value): &(&str, &str)| {
        !value.starts_with(':') && (is_meta(key) || (KEYS.contains(key) && !value.is_empty()))
    };
    match word.split_once(':').filter(is_pair) {
        Some((key, value)) => match quoted(&text[key.len() + 1..]) {
            Some((value, after)) => (Token::Pair(key, value), after),
            None if value.starts_with(OPENING_QUOTES) => (Token::Unclosed(word), after),
            None => (Token::Pair(key, value), after),
        },
        None if word == "OR" => (Token::Or, after),
        None if word.starts_with(OPENING_QUOTES) => (Token::Unclosed(word), after),
        None => (Token::Word(word), after),
    }
}

/// What the quotes that open `text` hold, and what follows them.
fn quoted(text: &str) -> Option<(&str, &str)> {
    text.strip_prefix(OPENING_QUOTES)?.split_once(['"', '”'])
}

/// A word keeps the parentheses that it opens itself, as in `read(2)`.
fn word_length(text: &str, in_group: bool) -> usize {
    let mut own = 0;
    let ends = |&(_, c): &(usize, char)| {
        own += i32::from(c == '(') - i32::from(c == ')');
        c.is_whitespace() || (in_group && own < 0)
    };
    text.char_indices()
        .find(ends)
        .map_or(text.len(), |(at, _)| at)
}
