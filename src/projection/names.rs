//! Which names are questions? Programs probe every directory for names of their own, and must
//! not be given an answer.

use bstr::ByteSlice;

use crate::query::reports::Report;
use crate::query::{Format, Grep, Question, Search};
use crate::{Error, Result};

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

/// The question that `name` asks in the directory `dir`, and the format of its answer.
pub fn question(dir: &[u8], name: &[u8]) -> Result<(Question, Format)> {
    let (text, suffix) = name.rsplit_once_str(".").ok_or_else(Error::not_found)?;
    let is_wildcard = dir == b"grep" && matches!(text, [b'.', b'*' | b'+', ..]);
    // `s.NAME` is where SCCS, and so Emacs and make, look for a file's history.
    if (is_hidden(name) && !is_wildcard) || name.starts_with(b"s.") {
        return Err(Error::not_found());
    }
    let search = |query| {
        Question::Search(Search {
            query,
            ..Search::default()
        })
    };
    let sql = |statement| Question::Report(Report::Sql(statement));
    let (ask, format): (fn(String) -> Question, _) = match (dir, suffix) {
        (b"hits", b"txt") => (search, Format::Text),
        (b"json", b"jsonl") => (search, Format::Json),
        (b"grep", b"txt") => (
            |pattern| {
                Question::Grep(Grep {
                    pattern,
                    ..Grep::default()
                })
            },
            Format::Text,
        ),
        (b"sql", b"csv") => (sql, Format::Text),
        (b"sql", b"jsonl") => (sql, Format::Json),
        _ => return Err(Error::not_found()),
    };
    Ok((ask(decode(text)?), format))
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
