//! Differences, for people and as JSON.

use std::io::{self, Write};

use anstyle::{AnsiColor, Style};
use serde_json::{Value, json};

use crate::archive::{Change, Difference, PathChange, Pending};
use crate::escape::Escaped;
use crate::{Result, patch};

/// Whether each path is followed by its patch, and in which form.
#[derive(Clone, Copy, PartialEq)]
pub enum Patches {
    Omitted,
    /// Byte for byte, so that `git apply` takes them.
    Exact,
    ForTerminal,
}

pub fn list(difference: &Difference, patches: Patches, out: &mut impl Write) -> io::Result<()> {
    let is_coloured = patches != Patches::Exact;
    for change in &difference.paths {
        path_line(change, is_coloured, out)?;
        match patches {
            Patches::Omitted => {}
            Patches::Exact => out.write_all(&difference.patch(change)?)?,
            Patches::ForTerminal => patch::show(out, &difference.patch(change)?, "")?,
        }
    }
    for subject in &difference.subjects {
        let what = format!("{} {}", subject.subject, Escaped(subject.name.as_bytes()));
        line(subject.change, what, is_coloured, out)?;
    }
    Ok(())
}

pub fn to_json(difference: &Difference, with_patches: bool) -> Result<Value> {
    let paths = difference.paths.iter().map(|change| {
        // JSON holds any text, so only a name that is not UTF-8 needs escapes of ours.
        let path = match str::from_utf8(change.path.as_bytes()) {
            Ok(path) if !path.is_empty() => path.to_owned(),
            _ => change.path.to_string(),
        };
        let (label, details) = (label(change.change).0, &change.details);
        let mut row = json!({"path": path, "change": label, "details": details});
        if with_patches {
            row["patch"] = String::from_utf8_lossy(&difference.patch(change)?).into();
        }
        Ok(row)
    });
    let paths = paths.collect::<Result<Value>>()?;
    let subjects = difference.subjects.iter().map(|change| {
        json!({"subject": change.subject, "name": change.name, "change": label(change.change).0})
    });
    Ok(json!({"paths": paths, "subjects": subjects.collect::<Value>()}))
}

pub fn pending(pending: &Pending, out: &mut impl Write) -> io::Result<()> {
    if let Some((active, desired)) = &pending.images {
        line(
            Change::Changed,
            format!("image {active} -> {desired}"),
            true,
            out,
        )?;
    }
    for pending in &pending.changes {
        path_line(&pending.change, true, out)?;
        if let Some((active, desired)) = &pending.texts {
            let mut hunks = Vec::new();
            patch::write_hunks(&mut hunks, active.as_bytes(), desired.as_bytes())?;
            patch::show(out, &hunks, "    ")?;
        }
    }
    Ok(())
}

fn path_line(change: &PathChange, is_coloured: bool, out: &mut impl Write) -> io::Result<()> {
    let what = match &change.details[..] {
        [] => change.path.to_string(),
        details => format!("{} ({})", change.path, details.join(", ")),
    };
    line(change.change, what, is_coloured, out)
}

fn line(change: Change, what: String, is_coloured: bool, out: &mut impl Write) -> io::Result<()> {
    let (label, style) = label(change);
    let style = if is_coloured { style } else { Style::new() };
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
