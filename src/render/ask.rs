//! Passages, within the budget.

use std::io::Write;

use serde_json::json;

use super::output::{Output, Paths, append, escape_into};
use super::{ASIDE_COLOR, Format, PATH_COLOR};
use crate::Result;
use crate::escape::Escaped;
use crate::extract::Role;
use crate::query::Notes;
use crate::query::ask::{Excerpt, Results};

/// A title or heading above a passage is cut after this many characters.
const MAX_LABEL: usize = 100;

/// How many of the words that occur nowhere are named.
const MAX_UNKNOWN: usize = 8;

const RULE: &str = "---\n";

/// Says whether anything was found. Takes the `notes` that it writes itself.
pub fn write(results: &Results<'_>, notes: &mut Notes, out: &mut Output<'_>) -> Result<bool> {
    match out.format() {
        Format::Json => write_json(results, notes, out)?,
        _ => write_markdown(results, notes, out)?,
    }
    Ok(!results.is_empty())
}

fn write_json(results: &Results<'_>, notes: &mut Notes, out: &mut Output<'_>) -> Result<()> {
    let selection = results.select(results.room, |excerpt| excerpt.text.len());
    for (excerpt, rank) in selection.shown.iter().zip(1..) {
        let file = excerpt.file;
        let row = json!({
            "rank": rank,
            "score": (f64::from(excerpt.score) * 1e4).round() / 1e4,
            "path": String::from_utf8_lossy(file.path.as_bytes()),
            "abs": out.paths().absolute(excerpt.source, &file.path).to_string_lossy(),
            "line": excerpt.lines.start(),
            "end_line": excerpt.lines.end(),
            "title": file.title.as_deref(),
            "heading": excerpt.heading,
            "role": excerpt.role.map(Role::as_str),
            "date": excerpt.date.to_string(),
            "text": excerpt.text,
            "shares_words": excerpt.shares_words,
            "not_found": results.unknown_words,
        });
        writeln!(out, "{row}")?;
    }
    if selection.shown.is_empty() && !results.is_empty() {
        notes.gaps.push("no passage fits the budget".into());
    }
    notes.remarks.extend(unknown_words(results));
    Ok(())
}

fn write_markdown(results: &Results<'_>, notes: &mut Notes, out: &mut Output<'_>) -> Result<()> {
    let paths = out.paths().clone();
    let mut footer = Vec::from_iter(unknown_words(results));
    // A virtual file has no stderr, so its notes take their room from the passages.
    if out.is_virtual() {
        footer.extend(
            notes
                .gaps
                .drain(..)
                .map(|gap| format!("Incomplete: {gap}.")),
        );
        footer.extend(
            notes
                .remarks
                .drain(..)
                .map(|remark| format!("Note: {remark}.")),
        );
    }
    if footer.is_empty() && results.is_empty() {
        footer.push("Nothing found.".into());
    }
    let footer = Escaped(footer.join(" ").as_bytes()).to_string();

    let cost = |excerpt: &Excerpt<'_>| section(excerpt, &paths, false).len();
    let select = |footer: &[u8]| results.select(results.room.saturating_sub(size(footer)), cost);
    let mut selection = select(footer.as_bytes());
    // Knowing where to read on is worth the room of the last passage, unless that is the only one.
    let with_next = with_next_best(&footer, selection.left_out.iter().take(1), &paths);
    if selection.shown.len() > 1 && selection.bytes + size(&with_next) > results.room {
        selection = select(&with_next);
    }
    for excerpt in &selection.shown {
        out.write_all(&section(excerpt, &paths, out.format() == Format::Terminal))?;
    }

    let mut footer = match selection.shown.is_empty() && !results.is_empty() {
        true => format!("Over budget. {footer}").trim_end().into(),
        false => footer,
    };
    if footer.len() >= results.room {
        let end = footer.floor_char_boundary(results.room - "…\n".len());
        footer.replace_range(end.., "…");
    }
    let longest_first = (1..=selection.left_out.len()).rev();
    let footer = longest_first
        .map(|count| with_next_best(&footer, selection.left_out.iter().take(count), &paths))
        .find(|footer| selection.bytes + size(footer) <= results.room)
        .unwrap_or(footer.into_bytes());
    if !footer.is_empty() {
        let rule = if selection.shown.is_empty() { "" } else { RULE };
        out.write_all(&[rule.as_bytes(), &footer, b"\n"].concat())?;
    }
    Ok(())
}

fn section(excerpt: &Excerpt<'_>, paths: &Paths<'_>, is_colored: bool) -> Vec<u8> {
    let [path_color, aside_color] = [PATH_COLOR, ASIDE_COLOR].map(|color| match is_colored {
        true => color,
        false => anstyle::Style::new(),
    });
    let title = excerpt.file.title.as_deref();
    let heading = excerpt.heading.as_deref().filter(|&it| Some(it) != title);
    let names = [title, heading, excerpt.role.map(Role::as_str)];
    let label: Vec<_> = names.into_iter().flatten().map(shorten).collect();
    let (label, date) = (label.join(" › "), excerpt.date);

    let mut text = format!("{path_color}## ").into_bytes();
    text.extend(place(excerpt, paths));
    if excerpt.lines.start() != excerpt.lines.end() {
        append(&mut text, format_args!("-{}", excerpt.lines.end()));
    }
    let label = Escaped(label.as_bytes());
    append(
        &mut text,
        format_args!("{path_color:#}\n{aside_color}{label} · {date}{aside_color:#}\n\n"),
    );
    for line in excerpt.text.lines() {
        escape_into(&mut text, line.as_bytes());
        text.push(b'\n');
    }
    text.push(b'\n');
    text
}

/// `path:line`.
fn place(excerpt: &Excerpt<'_>, paths: &Paths<'_>) -> Vec<u8> {
    let mut text = paths.shown(excerpt.source, &excerpt.file.path);
    append(&mut text, format_args!(":{}", excerpt.lines.start()));
    text
}

fn shorten(label: &str) -> String {
    match label.char_indices().nth(MAX_LABEL) {
        Some((end, _)) => format!("{}…", &label[..end]),
        None => label.into(),
    }
}

fn unknown_words(results: &Results<'_>) -> Option<String> {
    let words = &results.unknown_words;
    let named: Vec<_> = words
        .iter()
        .take(MAX_UNKNOWN)
        .map(|it| shorten(it))
        .collect();
    let more = if words.len() > named.len() {
        " and more"
    } else {
        ""
    };
    (!named.is_empty()).then(|| format!("Not found anywhere: {}{more}.", named.join(", ")))
}

fn with_next_best<'r, 'a: 'r>(
    footer: &str,
    excerpts: impl Iterator<Item = &'r &'r Excerpt<'a>>,
    paths: &Paths<'_>,
) -> Vec<u8> {
    let mut text = footer.as_bytes().to_vec();
    let mut lead = if text.is_empty() {
        "Next best: "
    } else {
        " Next best: "
    };
    for excerpt in excerpts {
        text.extend(std::mem::replace(&mut lead, ", ").as_bytes());
        text.extend(place(excerpt, paths));
    }
    text
}

/// The bytes that a footer takes.
fn size(footer: &[u8]) -> usize {
    match footer.len() {
        0 => 0,
        length => RULE.len() + length + 1,
    }
}
