//! The ready-made lists in `views/`.

use std::cmp::Reverse;
use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use super::{changes, conversations, secrets, timestamp};
use crate::index::Entry;
use crate::query::{Context, Line, Notes, gaps};
use crate::workspace::{Category, PathType};
use crate::{RelPath, Result, extract};

const RECENT_FILES: usize = 100;

/// A list in `views/`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum View {
    /// Every file, with its title.
    Files,
    /// The files that were modified last.
    Recent,
    /// Open tasks.
    Tasks,
    /// Skills, with their descriptions.
    Skills,
    /// The latest changes in the journal.
    Changes,
    /// Links to what should be in the source and is not.
    BrokenLinks,
    /// Notes that nothing links to.
    Orphans,
    /// What is not indexed, and why.
    Skipped,
    /// Likely credentials, masked.
    Secrets,
    /// Session logs.
    Conversations,
    /// The plans that have this status.
    Plans(String),
    /// The files of this category.
    Category(String),
    /// Each use of this tag, and of those below it such as `tag/part`.
    Tag(String),
}

impl View {
    /// The views that take no argument, by name.
    pub const PLAIN: [(&str, Self); 10] = [
        ("broken-links", Self::BrokenLinks),
        ("changes", Self::Changes),
        ("conversations", Self::Conversations),
        ("files", Self::Files),
        ("orphans", Self::Orphans),
        ("recent", Self::Recent),
        ("secrets", Self::Secrets),
        ("skills", Self::Skills),
        ("skipped", Self::Skipped),
        ("tasks", Self::Tasks),
    ];

    /// The directories of `plans/`.
    pub const PLAN_STATUSES: [&str; 3] = ["abandoned", "active", "completed"];

    /// The view that has `name`, such as `tasks` or `tags/ops`.
    pub fn named(name: &str, context: &Context<'_>) -> Result<Option<Self>> {
        Ok(match name.split_once('/') {
            None => Self::PLAIN
                .into_iter()
                .find_map(|(known, view)| (known == name).then_some(view)),
            Some(("plans", status)) => Self::PLAN_STATUSES
                .contains(&status)
                .then(|| Self::Plans(status.into())),
            Some(("categories", name)) => {
                let is_known = Category::ALL.iter().any(|known| known.as_str() == name);
                is_known.then(|| Self::Category(name.into()))
            }
            Some(("tags", tag)) => {
                let tag = extract::tag_name(&tag.replace("%2F", "/"));
                (!context.facts.tag_uses(&tag)?.is_empty()).then_some(Self::Tag(tag))
            }
            Some(_) => None,
        })
    }

    pub(super) fn lines(&self, sources: &[Context<'_>], notes: &mut Notes) -> Result<Vec<Line>> {
        let context = &sources[0];
        let facts = context.facts;
        let lines = match self {
            Self::Files => titles(context, |_| true),
            Self::Category(name) => titles(context, |file| file.class.category.as_str() == name),
            Self::Plans(status) => plans(status, context)?,
            Self::Orphans => orphans(context)?,
            Self::Recent => recent(context, notes),
            Self::Skills => skills(context)?,
            Self::Tasks => rows(facts.all_tasks(false)?, context),
            Self::Tag(tag) => facts
                .tag_uses(tag)?
                .iter()
                .map(|(path, line)| context.line(path, *line, title_at(path, context)))
                .collect(),
            Self::BrokenLinks => rows(facts.broken_links()?, context),
            Self::Secrets => secrets::list(context, notes)?,
            Self::Conversations => conversations::list(sources)?,
            Self::Changes => return changes::view(sources, notes),
            Self::Skipped => return Ok(skipped(context)),
        };
        let own = &sources[..1];
        notes.gaps.extend(gaps::in_text(own));
        if matches!(
            self,
            Self::Tasks | Self::Tag(_) | Self::BrokenLinks | Self::Orphans
        ) {
            notes.gaps.extend(gaps::in_facts(own));
        }
        Ok(lines)
    }
}

/// A file that has no text has no title either.
pub(super) fn title(file: &Entry) -> &[u8] {
    file.title
        .as_deref()
        .map_or(file.path.name(), str::as_bytes)
}

pub(super) fn title_at<'a>(path: &RelPath, context: &Context<'a>) -> &'a str {
    let file = context.snapshot.entry(path);
    file.and_then(|file| file.title.as_deref())
        .unwrap_or_default()
}

fn rows(rows: Vec<(RelPath, u32, String)>, context: &Context<'_>) -> Vec<Line> {
    let line = |(path, line, text)| context.line(&path, line, text);
    rows.into_iter().map(line).collect()
}

fn titles(context: &Context<'_>, wanted: impl Fn(&Entry) -> bool) -> Vec<Line> {
    let files = context.snapshot.files().filter(|file| wanted(file));
    files
        .map(|file| context.line(&file.path, 1_u32, title(file)))
        .collect()
}

fn skipped(context: &Context<'_>) -> Vec<Line> {
    let line = |entry: &Entry| Some(context.line(&entry.path, 1_u32, entry.skipped.as_deref()?));
    context
        .snapshot
        .entries()
        .filter_map(|entry| line(entry))
        .collect()
}

fn plans(status: &str, context: &Context<'_>) -> Result<Vec<Line>> {
    let root = &context.snapshot.layout().contract_root;
    let dir = root.join(RelPath::new(format!("plans/{status}"))?);
    // A `.gitkeep` is no plan.
    Ok(titles(context, |file| {
        file.path != dir && file.path.starts_with(&dir) && !file.path.name().starts_with(b".")
    }))
}

/// Reading starts at the root's README and index, so they need no link.
fn orphans(context: &Context<'_>) -> Result<Vec<Line>> {
    let linked = context.facts.link_destinations()?;
    Ok(titles(context, |file| {
        file.format.has_headings()
            && !matches!(
                file.class.path_type,
                PathType::Scratch | PathType::Readme | PathType::Index
            )
            && !linked.contains(&file.path)
    }))
}

fn recent(context: &Context<'_>, notes: &mut Notes) -> Vec<Line> {
    let mut files: Vec<_> = context.snapshot.files().collect();
    files.sort_by_key(|file| Reverse(file.mtime_ns));
    if files.len() > RECENT_FILES {
        let total = files.len();
        notes.remarks.push(format!(
            "the newest {RECENT_FILES} of {total} files; for all, read hits/sort:recent limit:0.txt"
        ));
    }
    let newest = files.iter().take(RECENT_FILES).map(|file| {
        let text = [timestamp(file.mtime_ns).as_bytes(), b" ", title(file)].concat();
        context.line(&file.path, 1_u32, text)
    });
    newest.collect()
}

fn skills(context: &Context<'_>) -> Result<Vec<Line>> {
    let files = context.snapshot.files();
    let skills = files.filter(|file| extract::is_skill(&file.path));
    skills.map(|skill| describe_skill(skill, context)).collect()
}

fn describe_skill(skill: &Entry, context: &Context<'_>) -> Result<Line> {
    let fields = context.facts.metadata(skill)?.into_iter();
    let mut fields: HashMap<_, _> = fields
        .map(|(key, value)| (key.to_ascii_lowercase(), value))
        .collect();
    let dir = skill.path.parent().unwrap_or_default();
    let name = fields
        .remove("name")
        .unwrap_or_else(|| String::from_utf8_lossy(dir.name()).into());
    let description = match fields.remove("description") {
        Some(description) => description,
        None => {
            let start = context.snapshot.text(skill).next().transpose()?;
            let start = String::from_utf8_lossy(start.as_ref().map_or(b"", |text| text.bytes()));
            extract::first_paragraph(&start).unwrap_or_default()
        }
    };
    let words: Vec<_> = description.split_whitespace().collect();
    Ok(context.line(&skill.path, 1_u32, format!("{name}: {}", words.join(" "))))
}
