//! All that is known of one file, as Markdown or JSON.

use std::io::Write;

use bstr::ByteSlice;
use serde::Serialize;
use serde_json::Value;

use super::{Format, Output, tool_call};
use crate::Result;
use crate::escape::Escaped;
use crate::query::reports::{About, Change, Heading, Link, Task, ToolCall};

#[derive(Serialize)]
struct Object<'a> {
    path: &'a str,
    abs: &'a str,
    #[serde(flatten)]
    about: &'a About,
    tool_calls: Vec<Value>,
    changes: Vec<Value>,
}

/// JSON has all of them.
const CALLS_SHOWN: usize = 50;

pub fn write(about: &About, out: &mut Output<'_>) -> Result<()> {
    let abs = out.paths().absolute(0, &about.path);
    let abs = &abs.to_string_lossy();
    if out.format() != Format::Json {
        return write_markdown(about, abs, out);
    }
    let call = |call| tool_call::to_json(call, out);
    let change = |it: &Change| tool_call::change_to_json(it, about.inferred.get(&it.id), out);
    let object = Object {
        path: &about.path.as_bytes().to_str_lossy(),
        abs,
        about,
        tool_calls: about.tool_calls.iter().map(call).collect(),
        changes: about.changes.iter().map(change).collect::<Result<_>>()?,
    };
    serde_json::to_writer_pretty(&mut *out, &object)?;
    Ok(writeln!(out)?)
}

fn write_markdown(about: &About, abs: &str, out: &mut Output<'_>) -> Result<()> {
    writeln!(out, "# {}\n", Escaped(about.title.as_bytes()))?;
    let mut facts = vec![format!("- File: {abs}")];
    facts.extend(
        about
            .skipped
            .as_ref()
            .map(|reason| format!("- Not indexed: {reason}")),
    );
    facts.push(format!(
        "- Category: {} ({}), {}",
        about.category, about.path_type, about.kind
    ));
    // Of an entry that is skipped altogether, neither is known.
    if about.size > 0 || about.skipped.is_none() {
        facts.push(format!(
            "- Size: {} bytes, modified {}",
            about.size, about.modified
        ));
    }
    facts.extend(about.sha256.map(|digest| format!("- SHA-256: {digest}")));
    facts.extend((!about.tags.is_empty()).then(|| format!("- Tags: {}", about.tags.join(", "))));
    write_lines(out, facts)?;

    section(out, "Front matter", &about.metadata, |field| {
        format!("- {}: {}", field.key, field.value)
    })?;
    let top = about
        .outline
        .iter()
        .map(|heading| heading.depth)
        .min()
        .unwrap_or(1);
    section(
        out,
        "Outline",
        &about.outline,
        |Heading { line, depth, title }| {
            format!("{}- {title} (line {line})", "  ".repeat(depth - top))
        },
    )?;
    section(out, "Tasks", &about.tasks, |Task { line, done, text }| {
        format!("- [{}] {text} (line {line})", if *done { 'x' } else { ' ' })
    })?;
    section(
        out,
        "Links",
        &about.links,
        |Link {
             line,
             target,
             resolved,
             broken,
         }| match resolved {
            Some(path) => format!("- {path} (line {line})"),
            None => format!(
                "- {target} (line {line}, {})",
                if *broken {
                    "broken"
                } else {
                    "not in the index"
                }
            ),
        },
    )?;
    section(out, "Backlinks", &about.backlinks, |link| {
        format!("- {}:{}", link.path, link.line)
    })?;
    let call = |call: &ToolCall| {
        let time = tool_call::time(call).map(|time| format!("{time:.0} "));
        time.unwrap_or_default() + &tool_call::describe(call, out)
    };
    let mut calls: Vec<_> = about
        .tool_calls
        .iter()
        .take(CALLS_SHOWN)
        .map(call)
        .collect();
    if let older @ 1.. = about.tool_calls.len() - calls.len() {
        calls.push(format!("{older} older ones are in the JSON"));
    }
    section(out, "Tool calls that wrote it", &calls, |call| {
        format!("- {call}")
    })?;
    let change =
        |it: &Change| it.describe() + &tool_call::inferred(about.inferred.get(&it.id), out);
    let changes: Vec<_> = about
        .changes
        .iter()
        .map(change)
        .chain(about.changes_note.clone())
        .collect();
    section(out, "Changes", &changes, |change| format!("- {change}"))
}

/// Writes nothing if there are no items.
fn section<T>(
    out: &mut Output<'_>,
    title: &str,
    items: &[T],
    line: impl Fn(&T) -> String,
) -> Result<()> {
    if !items.is_empty() {
        writeln!(out, "\n## {title}\n")?;
    }
    write_lines(out, items.iter().map(line))
}

fn write_lines(out: &mut Output<'_>, lines: impl IntoIterator<Item = String>) -> Result<()> {
    Ok(lines
        .into_iter()
        .try_for_each(|line| writeln!(out, "{}", Escaped(line.as_bytes())))?)
}
