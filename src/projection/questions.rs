//! The routes whose names are questions: `ask/`, `hits/`, `json/`, `grep/` and `sql/`.
//!
//! Programs probe every directory for names of their own, and must not be given an answer.

use bstr::ByteSlice;

use super::{Node, Visit};
use crate::query::reports::Report;
use crate::query::{Ask, Grep, Question, Search};
use crate::render::Format;
use crate::{Error, ErrorKind, RelPath, Result};

/// What git, editors and build tools look for in the directories above them.
const PROBES: [&str; 8] = [
    "HEAD",
    "_MTN",
    "package.json",
    "node_modules",
    "Makefile",
    "Cargo.toml",
    "rust-toolchain",
    "rust-toolchain.toml",
];

/// The query that a name in `search/` asks.
pub fn search_query(name: &[u8]) -> Result<String> {
    if is_hidden(name) || PROBES.iter().any(|probe| probe.as_bytes() == name) {
        return Err(Error::not_found());
    }
    decode(name)
}

/// A `/` in a question needs no escape: a name with a space and no suffix is a directory in which
/// the question goes on. Programs probe for no such names.
pub fn ask(visit: &Visit<'_>, path: &RelPath) -> Result<Node> {
    let path = path.as_bytes();
    let first_name = path.split_str("/").next().unwrap_or(path);
    let is_sentence = first_name.contains(&b' ');
    let (stem, format) = match (path.strip_suffix(b".md"), path.strip_suffix(b".jsonl")) {
        _ if !is_sentence && (is_hidden(path) || path.starts_with(b"s.")) => {
            return Err(Error::not_found());
        }
        (Some(stem), _) => (stem, Format::Text),
        (_, Some(stem)) => (stem, Format::Json),
        _ if is_sentence => return Ok(Node::Dir),
        _ => return Err(Error::not_found()),
    };
    let ask = Ask {
        question: stem.to_str_lossy().replace("%2F", "/"),
        budget: None,
    };
    visit.answer(&Question::Ask(ask), format)
}

pub fn hits(visit: &Visit<'_>, name: &RelPath) -> Result<Node> {
    match search(visit, name, ".txt", Format::Text) {
        // An editor that is given this list shows the line; an errno would say less.
        Err(error) if error.kind() == ErrorKind::InvalidInput => {
            Ok(Node::text(format!("# {error}\n")))
        }
        answer => answer,
    }
}

pub fn json(visit: &Visit<'_>, name: &RelPath) -> Result<Node> {
    search(visit, name, ".jsonl", Format::Json)
}

fn search(visit: &Visit<'_>, name: &RelPath, suffix: &str, format: Format) -> Result<Node> {
    let search = Search {
        query: question(name, suffix)?,
        ..Search::default()
    };
    visit.answer(&Question::Search(search), format)
}

pub fn grep(visit: &Visit<'_>, name: &RelPath) -> Result<Node> {
    let pattern = match name.as_bytes() {
        // These start as a hidden file does, and are wildcards.
        [b'.', b'*' | b'+', ..] => stem(name, ".txt")?,
        _ => question(name, ".txt")?,
    };
    let grep = Grep {
        pattern,
        ..Grep::default()
    };
    visit.answer(&Question::Grep(grep), Format::Text)
}

pub fn sql(visit: &Visit<'_>, name: &RelPath) -> Result<Node> {
    let (suffix, format) = match name.extension() {
        Some(b"jsonl") => (".jsonl", Format::Json),
        _ => (".csv", Format::Text),
    };
    visit.answer(
        &Question::Report(Report::Sql(question(name, suffix)?)),
        format,
    )
}

/// The text that `name` asks, unless it is a probe.
fn question(name: &RelPath, suffix: &str) -> Result<String> {
    // `s.NAME` is where SCCS, and so Emacs and make, look for a file's history.
    if is_hidden(name.as_bytes()) || name.as_bytes().starts_with(b"s.") {
        return Err(Error::not_found());
    }
    stem(name, suffix)
}

fn stem(name: &RelPath, suffix: &str) -> Result<String> {
    let stem = name.as_bytes().strip_suffix(suffix.as_bytes());
    decode(
        stem.filter(|stem| !stem.contains(&b'/'))
            .ok_or_else(Error::not_found)?,
    )
}

/// A dotfile, or a glob that matched nothing and was passed on by the shell.
fn is_hidden(name: &[u8]) -> bool {
    matches!(name, [b'.' | b'*', ..])
}

fn decode(name: &[u8]) -> Result<String> {
    let text = name
        .to_str()
        .map_err(|_| Error::invalid("bad query: it is not UTF-8"))?;
    Ok(text.replace("%2F", "/"))
}
