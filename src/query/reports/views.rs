//! The ready-made lists in `views/`, each in the form `path:line:column:text`.

use std::cmp::Reverse;
use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use super::{changes, conversations, links, secrets, select, timestamp};
use crate::index::Entry;
use crate::query::{Context, Output, gaps};
use crate::workspace::{ParserKind, PathType};
use crate::{RelPath, Result, extract};

/// The directories of `plans/`.
pub(super) const PLAN_STATUSES: [&str; 3] = ["abandoned", "active", "completed"];

/// The tag `?1` or one below it, all of which sort between `tag/` and `tag0`.
pub const HAS_TAG: &str = "tag = ?1 OR (tag > ?1 || '/' AND tag < ?1 || '0')";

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
    /// Pi sessions.
    Conversations,
    /// The plans that have this status.
    Plans(String),
    /// The files of this category.
    Category(String),
    /// Each use of this tag, and of those below it such as `tag/part`.
    Tag(String),
}

impl View {
    pub(super) fn write(&self, context: &Context<'_>, out: &mut Output<'_>) -> Result<()> {
        let snapshot = context.snapshot;
        match self {
            Self::Files => titles(context, out, |_| true),
            Self::Category(name) => {
                titles(context, out, |file| file.class.category.as_str() == name)
            }
            Self::Plans(status) => plans(status, context, out),
            Self::Orphans => orphans(context, out),
            Self::Recent => recent(context, out),
            Self::Skills => skills(context, out),
            Self::Tasks => {
                let sql = "SELECT path, line, text FROM tasks WHERE NOT done ORDER BY path, line";
                rows(select(&*snapshot.catalog()?, sql, [])?, out)
            }
            Self::Tag(tag) => {
                let sql = format!(
                    "SELECT DISTINCT path, line, ifnull(title, '') FROM entry_tags
                           JOIN entries ON id = entry WHERE {HAS_TAG}
                           ORDER BY path, line"
                );
                rows(select(&*snapshot.catalog()?, &sql, [tag])?, out)
            }
            Self::BrokenLinks => rows(links::broken(&*snapshot.catalog()?)?, out),
            Self::Secrets => secrets::write(context, out),
            Self::Conversations => conversations::write_list(context, out),
            Self::Changes => return changes::write_view(context, out),
            Self::Skipped => {
                let skipped = snapshot
                    .entries()
                    .filter_map(|entry| Some((entry, entry.skipped.as_ref()?)));
                return { skipped }
                    .try_for_each(|(entry, why)| out.hit(&entry.path, 1, 1, why.as_bytes()));
            }
        }?;
        out.note_gaps(gaps::in_text(snapshot));
        Ok(())
    }
}

/// A file that has no text has no title either.
pub(super) fn title(file: &Entry) -> &[u8] {
    file.title
        .as_deref()
        .map_or(file.path.name(), str::as_bytes)
}

fn rows(rows: Vec<(RelPath, u64, String)>, out: &mut Output<'_>) -> Result<()> {
    rows.iter()
        .try_for_each(|(path, line, text)| out.hit(path, *line, 1, text.as_bytes()))
}

fn titles(
    context: &Context<'_>,
    out: &mut Output<'_>,
    wanted: impl Fn(&Entry) -> bool,
) -> Result<()> {
    let mut files = context.snapshot.files().filter(|file| wanted(file));
    files.try_for_each(|file| out.hit(&file.path, 1, 1, title(file)))
}

fn plans(status: &str, context: &Context<'_>, out: &mut Output<'_>) -> Result<()> {
    let root = &context.snapshot.layout().contract_root;
    let dir = root.join(RelPath::new(format!("plans/{status}"))?);
    // A `.gitkeep` is no plan.
    titles(context, out, |file| {
        file.path != dir && file.path.starts_with(&dir) && !file.path.name().starts_with(b".")
    })
}

/// Reading starts at the root's README and index, so they need no link.
fn orphans(context: &Context<'_>, out: &mut Output<'_>) -> Result<()> {
    let linked = links::destinations(&*context.snapshot.catalog()?)?;
    titles(context, out, |file| {
        file.class.parser == ParserKind::Markdown
            && !matches!(
                file.class.path_type,
                PathType::Scratch | PathType::Readme | PathType::Index
            )
            && !linked.contains(&file.path)
    })
}

fn recent(context: &Context<'_>, out: &mut Output<'_>) -> Result<()> {
    let mut files: Vec<_> = context.snapshot.files().collect();
    files.sort_by_key(|file| Reverse(file.mtime_ns));
    for file in files.iter().take(RECENT_FILES) {
        let text = [timestamp(file.mtime_ns).as_bytes(), b" ", title(file)].concat();
        out.hit(&file.path, 1, 1, &text)?;
    }
    if files.len() > RECENT_FILES {
        let total = files.len();
        out.note(format!(
            "the newest {RECENT_FILES} of {total} files; for all, read hits/sort:recent limit:0.txt"
        ));
    }
    Ok(())
}

fn skills(context: &Context<'_>, out: &mut Output<'_>) -> Result<()> {
    let db = context.snapshot.catalog()?;
    for skill in context
        .snapshot
        .files()
        .filter(|file| extract::is_skill(&file.path))
    {
        let sql = "SELECT lower(key), value FROM metadata WHERE path = ?";
        let mut fields: HashMap<String, String> =
            select(&db, sql, [&skill.path])?.into_iter().collect();
        let dir = skill.path.parent().unwrap_or_default();
        let name = fields
            .remove("name")
            .unwrap_or_else(|| String::from_utf8_lossy(dir.name()).into());
        let description = match fields.remove("description") {
            Some(description) => description,
            None => {
                let start = context.snapshot.text(skill).next().transpose()?;
                let start =
                    String::from_utf8_lossy(start.as_ref().map_or(b"", |text| text.bytes()));
                extract::first_paragraph(&start).unwrap_or_default()
            }
        };
        let words: Vec<_> = description.split_whitespace().collect();
        out.hit(
            &skill.path,
            1,
            1,
            format!("{name}: {}", words.join(" ")).as_bytes(),
        )?;
    }
    Ok(())
}
