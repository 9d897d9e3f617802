//! Differences, for people and as JSON.

use std::fmt::Display;
use std::io::{self, Write};
use std::time::Duration;

use anstyle::{AnsiColor, Style};
use serde_json::{Value, json};
use similar::{ChangeTag, TextDiff};

use crate::archive::{Change, Difference, PathChange, Pending};
use crate::escape::Escaped;

pub fn list(difference: &Difference, out: &mut impl Write) -> io::Result<()> {
    for change in &difference.paths {
        path_line(change, out)?;
    }
    for subject in &difference.subjects {
        let name = Escaped(subject.name.as_bytes());
        line(subject.change, format!("{} {name}", subject.subject), out)?;
    }
    Ok(())
}

pub fn to_json(difference: &Difference) -> Value {
    let paths = difference.paths.iter().map(|change| {
        // JSON holds any text, so only a name that is not UTF-8 needs escapes of ours.
        let path = match str::from_utf8(change.path.as_bytes()) {
            Ok(path) if !path.is_empty() => path.to_owned(),
            _ => change.path.to_string(),
        };
        json!({"path": path, "change": label(change.change).0, "details": change.details})
    });
    let subjects = difference.subjects.iter().map(|change| {
        json!({"subject": change.subject, "name": change.name, "change": label(change.change).0})
    });
    json!({"paths": paths.collect::<Value>(), "subjects": subjects.collect::<Value>()})
}

pub fn pending(pending: &Pending, out: &mut impl Write) -> io::Result<()> {
    if let Some((active, desired)) = &pending.images {
        line(Change::Changed, format!("image {active} -> {desired}"), out)?;
    }
    for pending in &pending.changes {
        path_line(&pending.change, out)?;
        if let Some((active, desired)) = &pending.texts {
            hunks(active, desired, out)?;
        }
    }
    Ok(())
}

fn hunks(old: &str, new: &str, out: &mut impl Write) -> io::Result<()> {
    // Past this the difference is still right, only not the shortest.
    let patience = Duration::from_secs(1);
    let diff = TextDiff::configure().timeout(patience).diff_lines(old, new);
    for hunk in diff.unified_diff().iter_hunks() {
        writeln!(out, "    {}", hunk.header())?;
        for change in hunk.iter_changes() {
            let style = match change.tag() {
                ChangeTag::Equal => Style::new(),
                ChangeTag::Delete => label(Change::Removed).1,
                ChangeTag::Insert => label(Change::Added).1,
            };
            let text = Escaped(change.value().trim_end_matches('\n').as_bytes());
            writeln!(out, "    {style}{}{text}{style:#}", change.tag())?;
        }
    }
    Ok(())
}

fn path_line(change: &PathChange, out: &mut impl Write) -> io::Result<()> {
    let path = &change.path;
    match &change.details[..] {
        [] => line(change.change, path, out),
        details => line(
            change.change,
            format!("{path} ({})", details.join(", ")),
            out,
        ),
    }
}

fn line(change: Change, what: impl Display, out: &mut impl Write) -> io::Result<()> {
    let (label, style) = label(change);
    writeln!(out, "{style}{label:<9}{style:#} {what}")
}

fn label(change: Change) -> (&'static str, Style) {
    let (label, colour) = match change {
        Change::Added => ("added", AnsiColor::Green),
        Change::Removed => ("removed", AnsiColor::Red),
        Change::Changed => ("changed", AnsiColor::Yellow),
        Change::Metadata => ("metadata", AnsiColor::Cyan),
    };
    (label, colour.on_default())
}
