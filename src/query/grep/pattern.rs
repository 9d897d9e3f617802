//! Compiles a pattern so that it can search many lines at once, yet never matches across two.

use std::ops::Range;

use regex_automata::Input;
use regex_automata::meta::Regex;
use regex_automata::nfa::thompson::WhichCaptures;
use regex_syntax::ParserBuilder;
use regex_syntax::hir::{
    Class, ClassBytes, ClassBytesRange, ClassUnicode, ClassUnicodeRange, Hir, HirKind, Look,
    Repetition,
};

use super::byte_run::ByteRun;
use super::plan::Plan;
use super::window::Window;
use crate::query::Grep;
use crate::{Error, Result};

/// The limit on a compiled pattern, which is ripgrep's.
const MAX_COMPILED: usize = 100 << 20;

/// Each thread may use this much for automaton states. With less, `\w{40}` would keep losing them.
const MAX_AUTOMATON: usize = 64 << 20;

/// A prefilter is given up for the rest of a text when it has named this many lines in vain, and
/// one more for each so many bytes.
const FREE_MISSES: usize = 8;
const BYTES_PER_MISS: usize = 160;

/// A pattern that is ready to search.
pub struct Pattern {
    pub regex: Regex,
    /// The trigrams that a match must have.
    pub plan: Plan,
    prefilter: Option<Prefilter>,
    /// Whether it asks for carriage returns. If not, a CRLF ending is read as LF.
    pub sees_returns: bool,
}

/// Finds the lines that may match, more quickly than the regex.
enum Prefilter {
    Run(ByteRun),
    Window(Window),
}

impl Pattern {
    pub fn compile(grep: &Grep) -> Result<Self> {
        let source = if grep.fixed {
            regex_syntax::escape(&grep.pattern)
        } else {
            grep.pattern.clone()
        };
        let parsed = ParserBuilder::new()
            .utf8(false)
            .case_insensitive(grep.ignore_case)
            .build()
            .parse(&source);
        let mut sees_returns = false;
        let mut hir = within_lines(parsed.map_err(explain)?, &mut sees_returns)?;
        if grep.word {
            hir = Hir::concat(vec![
                Hir::look(Look::WordStartHalfUnicode),
                hir,
                Hir::look(Look::WordEndHalfUnicode),
            ]);
        }
        let regex = build(&hir)?;
        let window = || Window::of(&hir, regex.is_accelerated()).map(Prefilter::Window);
        Ok(Self {
            prefilter: ByteRun::of(&hir).map(Prefilter::Run).or_else(window),
            regex,
            plan: Plan::of(&hir),
            sees_returns,
        })
    }

    /// The first line at or after `from` that matches, and where in `text` its match starts.
    pub fn find_line(&self, text: &[u8], mut from: usize) -> Option<(Range<usize>, usize)> {
        let line_around = |at: usize| {
            let start = memchr::memrchr(b'\n', &text[..at]).map_or(0, |ending| ending + 1);
            start..memchr::memchr(b'\n', &text[at..]).map_or(text.len(), |ending| at + ending)
        };
        let (began, mut misses) = (from, 0);
        while from <= text.len() {
            let is_useful = misses <= FREE_MISSES + (from - began) / BYTES_PER_MISS;
            let candidate = match self.prefilter.as_ref().filter(|_| is_useful) {
                Some(Prefilter::Run(run)) => run.find(text, from)?,
                Some(Prefilter::Window(window)) => window.find(text, from)?,
                None => {
                    let start = self.regex.find(Input::new(text).range(from..))?.start();
                    return Some((line_around(start), start));
                }
            };
            let line = line_around(candidate);
            match self.regex.find(Input::new(text).range(line.clone())) {
                Some(found) => return Some((line, found.start())),
                None => (from, misses) = (line.end + 1, misses + 1),
            }
        }
        None
    }
}

/// Compiles the tree itself. Printing it and parsing that would turn `(?:a+)?` into the lazy `a+?`.
fn build(hir: &Hir) -> Result<Regex> {
    let config = Regex::config()
        .utf8_empty(false)
        .which_captures(WhichCaptures::Implicit)
        .nfa_size_limit(Some(MAX_COMPILED))
        .hybrid_cache_capacity(MAX_AUTOMATON);
    let built = Regex::builder().configure(config).build_from_hir(hir);
    built.map_err(|error| match error.size_limit() {
        Some(limit) => Error::invalid(format!(
            "bad pattern: compiled, it exceeds the size limit of {limit} bytes"
        )),
        None => Error::invalid(format!("bad pattern: {error}")),
    })
}

fn explain(error: regex_syntax::Error) -> Error {
    let (cause, span) = match &error {
        regex_syntax::Error::Parse(error) => (error.kind().to_string(), error.span()),
        regex_syntax::Error::Translate(error) => (error.kind().to_string(), error.span()),
        _ => return Error::invalid(format!("bad pattern: {error}")),
    };
    Error::invalid(format!(
        "bad pattern at column {}: {cause}",
        span.start.column
    ))
}

fn within_lines(hir: Hir, sees_returns: &mut bool) -> Result<Hir> {
    let mut each = |parts: Vec<Hir>| {
        parts
            .into_iter()
            .map(|part| within_lines(part, sees_returns))
            .collect::<Result<_>>()
    };
    Ok(match hir.into_kind() {
        HirKind::Concat(parts) => Hir::concat(each(parts)?),
        HirKind::Alternation(parts) => Hir::alternation(each(parts)?),
        HirKind::Empty => Hir::empty(),
        HirKind::Literal(literal) if literal.0.contains(&b'\n') => {
            return Err(Error::invalid(
                "bad pattern: a match cannot hold a line break",
            ));
        }
        HirKind::Literal(literal) => {
            *sees_returns |= literal.0.contains(&b'\r');
            Hir::literal(literal.0)
        }
        HirKind::Class(Class::Unicode(mut class)) => {
            class.difference(&ClassUnicode::new([ClassUnicodeRange::new('\n', '\n')]));
            Hir::class(Class::Unicode(class))
        }
        HirKind::Class(Class::Bytes(mut class)) => {
            class.difference(&ClassBytes::new([ClassBytesRange::new(b'\n', b'\n')]));
            Hir::class(Class::Bytes(class))
        }
        HirKind::Look(Look::Start) => Hir::look(Look::StartLF),
        HirKind::Look(Look::End) => Hir::look(Look::EndLF),
        HirKind::Look(look) => Hir::look(look),
        HirKind::Repetition(repetition) => {
            let sub = Box::new(within_lines(*repetition.sub, sees_returns)?);
            Hir::repetition(Repetition { sub, ..repetition })
        }
        HirKind::Capture(capture) => within_lines(*capture.sub, sees_returns)?,
    })
}
