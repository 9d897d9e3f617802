//! `about/PATH.md` and `.json`: all that is known of one file.

use bstr::ByteSlice;
use serde::Serialize;

use super::changes::{self, lossy};
use super::tool_calls::{self, Inferred, ToolCall};
use super::{Change, timestamp, views};
use crate::query::Context;
use crate::{Digest, Error, ErrorKind, RelPath, Result};

const CHANGES_SHOWN: usize = 50;

/// All that is known of one file. The names of its fields are those of `about/PATH.json`.
#[derive(Serialize)]
pub struct About {
    /// From the source's root.
    #[serde(skip)]
    pub path: RelPath,
    /// Its title, or else its name.
    pub title: String,
    /// Its description, or the start of its text.
    pub summary: Option<String>,
    /// By the workspace contract.
    pub category: &'static str,
    /// By the workspace contract.
    pub path_type: &'static str,
    /// `canonical` or `temporary`.
    pub kind: &'static str,
    /// In bytes.
    pub size: u64,
    /// In UTC.
    pub modified: String,
    /// If it was read.
    pub sha256: Option<Digest>,
    /// Why not all of it is indexed.
    pub skipped: Option<Box<str>>,
    /// Its front matter.
    pub metadata: Vec<Field>,
    /// Each once.
    pub tags: Vec<String>,
    /// Its headings.
    pub outline: Vec<Heading>,
    /// Open or done.
    pub tasks: Vec<Task>,
    /// From it.
    pub links: Vec<Link>,
    /// To it.
    pub backlinks: Vec<Backlink>,
    /// Those that wrote it, newest first.
    #[serde(skip)]
    pub tool_calls: Vec<ToolCall>,
    /// Newest first.
    #[serde(skip)]
    pub changes: Vec<Change>,
    /// The tool calls behind those.
    #[serde(skip)]
    pub inferred: Inferred,
    /// Why `changes` is not the whole history.
    pub changes_note: Option<String>,
}

/// One value of front matter.
#[derive(Serialize)]
pub struct Field {
    /// Nested keys are joined with dots.
    pub key: String,
    /// As text.
    pub value: String,
}

/// A heading.
#[derive(Serialize)]
pub struct Heading {
    /// Counted from 1.
    pub line: u32,
    /// From 1 to 6.
    pub depth: usize,
    /// Its text.
    pub title: String,
}

/// A list item with a checkbox.
#[derive(Serialize)]
pub struct Task {
    /// Counted from 1.
    pub line: u32,
    /// Whether it is ticked.
    pub done: bool,
    /// The rest of its line.
    pub text: String,
}

/// A link in the file.
#[derive(Serialize)]
pub struct Link {
    /// Counted from 1.
    pub line: u32,
    /// As it is written.
    pub target: String,
    /// The path that it leads to.
    pub resolved: Option<String>,
    /// Whether it should lead to something in the source, and does not.
    pub broken: bool,
}

/// A link to the file.
#[derive(Serialize)]
pub struct Backlink {
    /// The file that holds it.
    #[serde(serialize_with = "lossy")]
    pub path: RelPath,
    /// Counted from 1.
    pub line: u32,
}

impl About {
    pub(super) fn gather(path: &RelPath, sources: &[Context<'_>]) -> Result<Self> {
        let context = &sources[0];
        let absent = || Error::new(ErrorKind::NotFound, format!("{path}: no such file"));
        let (file, facts) = (
            context.snapshot.entry(path).ok_or_else(absent)?,
            context.facts,
        );
        let history = changes::journal(context).and_then(|journal| {
            journal
                .map(|journal| changes::newest(&journal, path, CHANGES_SHOWN))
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
            title: views::title(file).to_str_lossy().into(),
            summary: facts.summary(file)?,
            category: file.class.category.as_str(),
            path_type: file.class.path_type.as_str(),
            kind: file.class.kind(),
            size: file.size,
            modified: timestamp(file.mtime_ns),
            sha256: file.digest,
            skipped: file.skipped.clone(),
            metadata: each(facts.metadata(file)?, |(key, value)| Field { key, value }),
            tags: facts.tags(file)?,
            outline: each(facts.sections(file)?, |section| Heading {
                line: section.line,
                depth: section.depth.into(),
                title: section.title,
            }),
            tasks: each(facts.tasks(file)?, |task| Task {
                line: task.line,
                done: task.done,
                text: task.text,
            }),
            links: each(facts.links(file)?, |link| Link {
                line: link.line,
                target: link.target,
                resolved: link.resolved.map(|path| path.to_str_lossy().into()),
                broken: link.broken,
            }),
            backlinks: each(facts.backlinks(path)?, |(path, line)| Backlink {
                path,
                line,
            }),
            tool_calls: tool_calls::writing(path, sources)?,
            inferred: tool_calls::behind(&changes, sources)?,
            changes,
            changes_note,
        })
    }
}

fn each<Row, Item>(rows: Vec<Row>, convert: impl FnMut(Row) -> Item) -> Vec<Item> {
    rows.into_iter().map(convert).collect()
}
