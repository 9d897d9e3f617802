//! `about/PATH.md` and `.json`: all that is known of one file.

use std::io::Write;

use bstr::ByteSlice;
use serde::Serialize;

use super::changes::{Change, History, lossy};
use super::{links, select, timestamp, views};
use crate::escape::Escaped;
use crate::index::Entry;
use crate::query::{Context, Format, Output};
use crate::{Digest, Error, RelPath, Result};

const CHANGES_SHOWN: usize = 50;

#[derive(Serialize)]
struct About<'a> {
    #[serde(serialize_with = "lossy")]
    path: RelPath,
    abs: String,
    title: String,
    summary: Option<String>,
    category: &'static str,
    path_type: &'static str,
    kind: &'static str,
    size: u64,
    modified: String,
    sha256: Option<Digest>,
    skipped: Option<&'a str>,
    metadata: Vec<Field>,
    tags: Vec<String>,
    outline: Vec<Heading>,
    tasks: Vec<Task>,
    links: Vec<Link>,
    backlinks: Vec<Backlink>,
    changes: Vec<Change>,
    /// Why `changes` is not the whole history.
    changes_note: Option<String>,
}

#[derive(Serialize)]
struct Field {
    key: String,
    value: String,
}

#[derive(Serialize)]
struct Heading {
    line: u32,
    depth: usize,
    title: String,
}

#[derive(Serialize)]
struct Task {
    line: u32,
    done: bool,
    text: String,
}

#[derive(Serialize)]
struct Link {
    line: u32,
    target: String,
    resolved: Option<String>,
    broken: bool,
}

#[derive(Serialize)]
struct Backlink {
    #[serde(serialize_with = "lossy")]
    path: RelPath,
    line: u32,
}

pub(super) fn write(path: &RelPath, context: &Context<'_>, out: &mut Output<'_>) -> Result<()> {
    let file = context.snapshot.entry(path);
    let file = file.ok_or_else(|| Error::new(libc::ENOENT, format!("{path}: no such file")))?;
    let about = About::gather(file, context, out)?;
    if out.format() == Format::Json {
        serde_json::to_writer_pretty(&mut *out, &about)?;
        return Ok(writeln!(out)?);
    }
    about.write_markdown(out)
}

impl<'a> About<'a> {
    fn gather(file: &'a Entry, context: &Context<'_>, out: &Output<'_>) -> Result<Self> {
        let path = &file.path;
        let catalog = context.snapshot.catalog()?;
        let db = catalog.unchecked_transaction()?;
        let of =
            |columns: &str, table: &str| format!("SELECT {columns} FROM {table} WHERE path = ?");
        let history = History::open(context).and_then(|history| {
            history
                .map(|history| history.newest(path, CHANGES_SHOWN))
                .transpose()
        });
        let (changes, changes_note) = match history {
            Ok(Some((changes, more))) => (
                changes,
                more.then(|| "`workfs log` has the older ones".into()),
            ),
            Ok(None) => (Vec::new(), None),
            Err(error) => (Vec::new(), Some(error.to_string())),
        };
        Ok(Self {
            path: path.clone(),
            abs: out.absolute(path).to_string_lossy().into(),
            title: views::title(file).to_str_lossy().into(),
            summary: select(&db, &of("summary", "files"), [path])?
                .pop()
                .and_then(|(summary,)| summary),
            category: file.class.category.as_str(),
            path_type: file.class.path_type.as_str(),
            kind: file.class.kind(),
            size: file.size,
            modified: timestamp(file.mtime_ns),
            sha256: file.digest,
            skipped: file.skipped.as_deref(),
            metadata: each(
                select(&db, &of("key, value", "metadata"), [path])?,
                |(key, value)| Field { key, value },
            ),
            tags: each(select(&db, &of("tag", "tags"), [path])?, |(tag,)| tag),
            outline: each(
                select(&db, &of("line, depth, title", "sections"), [path])?,
                |(line, depth, title)| Heading { line, depth, title },
            ),
            tasks: each(
                select(&db, &of("line, done, text", "tasks"), [path])?,
                |(line, done, text)| Task { line, done, text },
            ),
            links: each(
                select(
                    &db,
                    &of("line, target, CAST(resolved AS BLOB), broken", "links"),
                    [path],
                )?,
                |(line, target, resolved, broken): (_, _, Option<Vec<u8>>, _)| {
                    let resolved = resolved.map(|path| path.to_str_lossy().into());
                    Link {
                        line,
                        target,
                        resolved,
                        broken,
                    }
                },
            ),
            backlinks: each(links::backlinks(&db, path)?, |(path, line)| Backlink {
                path,
                line,
            }),
            changes,
            changes_note,
        })
    }

    fn write_markdown(&self, out: &mut Output<'_>) -> Result<()> {
        writeln!(out, "# {}\n", Escaped(self.title.as_bytes()))?;
        let mut facts = vec![format!("- File: {}", self.abs)];
        facts.extend(
            self.skipped
                .map(|reason| format!("- Not indexed: {reason}")),
        );
        facts.push(format!(
            "- Category: {} ({}), {}",
            self.category, self.path_type, self.kind
        ));
        // Of an entry that is skipped altogether, neither is known.
        if self.size > 0 || self.skipped.is_none() {
            facts.push(format!(
                "- Size: {} bytes, modified {}",
                self.size, self.modified
            ));
        }
        facts.extend(self.sha256.map(|digest| format!("- SHA-256: {digest}")));
        facts.extend((!self.tags.is_empty()).then(|| format!("- Tags: {}", self.tags.join(", "))));
        write_lines(out, facts)?;

        section(out, "Front matter", &self.metadata, |field| {
            format!("- {}: {}", field.key, field.value)
        })?;
        let top = self
            .outline
            .iter()
            .map(|heading| heading.depth)
            .min()
            .unwrap_or(1);
        section(
            out,
            "Outline",
            &self.outline,
            |Heading { line, depth, title }| {
                format!("{}- {title} (line {line})", "  ".repeat(depth - top))
            },
        )?;
        section(out, "Tasks", &self.tasks, |Task { line, done, text }| {
            format!("- [{}] {text} (line {line})", if *done { 'x' } else { ' ' })
        })?;
        section(
            out,
            "Links",
            &self.links,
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
        section(out, "Backlinks", &self.backlinks, |link| {
            format!("- {}:{}", link.path, link.line)
        })?;
        let changes: Vec<_> = self
            .changes
            .iter()
            .map(Change::describe)
            .chain(self.changes_note.clone())
            .collect();
        section(out, "Changes", &changes, |change| format!("- {change}"))
    }
}

fn each<Row, Item>(rows: Vec<Row>, convert: impl FnMut(Row) -> Item) -> Vec<Item> {
    rows.into_iter().map(convert).collect()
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
