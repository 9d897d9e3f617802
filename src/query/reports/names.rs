//! Which report a path below `indexes/` names.

use bstr::ByteSlice;

use super::views::{HAS_TAG, PLAN_STATUSES, View};
use super::{Report, conversations, select};
use crate::query::{Context, Format};
use crate::tree::Kind;
use crate::workspace::Category;
use crate::{Error, RelPath, Result};

/// What is at a path.
#[derive(Clone, Debug)]
pub enum Resolved {
    /// A directory, which [`list`] lists.
    Dir,
    /// A file that holds this report.
    File(Report, Format),
}

const VIEW_DIRS: [&str; 3] = ["categories", "plans", "tags"];

const PLAIN_VIEWS: [(&str, View); 10] = [
    ("broken-links", View::BrokenLinks),
    ("changes", View::Changes),
    ("conversations", View::Conversations),
    ("files", View::Files),
    ("orphans", View::Orphans),
    ("recent", View::Recent),
    ("secrets", View::Secrets),
    ("skills", View::Skills),
    ("skipped", View::Skipped),
    ("tasks", View::Tasks),
];

/// Looks up a path in `views/`, `about/` or `conversations/`, or `catalog.sqlite`.
pub fn resolve(path: &RelPath, context: &Context<'_>) -> Result<Resolved> {
    let text = |report| Resolved::File(report, Format::Text);
    let names: Vec<&[u8]> = path.names().collect();
    let found = match names[..] {
        [b"views" | b"about" | b"conversations"] => Some(Resolved::Dir),
        [b"views", dir] if VIEW_DIRS.iter().any(|known| known.as_bytes() == dir) => {
            Some(Resolved::Dir)
        }
        [b"views", ref rest @ ..] => view(rest, context)?.map(Report::View).map(text),
        [b"about", ..] => about(&RelPath::new(names[1..].join(&b'/'))?, context),
        [b"conversations", name] => conversations::find(name, context)?
            .map(Report::Conversation)
            .map(text),
        [b"catalog.sqlite"] => Some(text(Report::Catalog)),
        _ => None,
    };
    found.ok_or_else(Error::not_found)
}

/// The entries of a directory that [`resolve`] found. Those of `about/` answer only by name.
pub fn list(dir: &RelPath, context: &Context<'_>) -> Result<Vec<(Vec<u8>, Kind)>> {
    let view = |stem: &str| file_name(stem, ".txt");
    let files: Vec<_> = match dir.as_bytes() {
        b"views" => PLAIN_VIEWS.iter().map(|(stem, _)| view(stem)).collect(),
        b"views/plans" => PLAN_STATUSES.map(view).into(),
        b"views/categories" => Category::ALL
            .iter()
            .map(|category| view(category.as_str()))
            .collect(),
        b"views/tags" => {
            let sql = "SELECT DISTINCT tag FROM entry_tags ORDER BY tag";
            let tags: Vec<(String,)> = select(&*context.snapshot.catalog()?, sql, [])?;
            tags.iter().map(|(tag,)| view(tag)).collect()
        }
        b"conversations" => conversations::all(context)?
            .into_iter()
            .map(|found| Some(found.name))
            .collect(),
        _ => Vec::new(),
    };
    let files = files
        .into_iter()
        .flatten()
        .map(|name| (name.into_bytes(), Kind::File));
    let dirs = VIEW_DIRS.iter().filter(|_| dir.as_bytes() == b"views");
    Ok(dirs
        .map(|name| (name.as_bytes().to_vec(), Kind::Dir))
        .chain(files)
        .collect())
}

/// `stem` and `suffix` as a file's name, if they can be one.
pub(super) fn file_name(stem: &str, suffix: &str) -> Option<String> {
    let name = stem.replace('/', "%2F") + suffix;
    let is_usable = name.len() <= libc::NAME_MAX as usize && !name.contains(char::is_control);
    is_usable.then_some(name)
}

pub(super) fn view_named(name: &str, context: &Context<'_>) -> Result<View> {
    let file = format!("{}.txt", name.trim_end_matches(".txt"));
    let names: Vec<_> = file.splitn(2, '/').map(str::as_bytes).collect();
    view(&names, context)?.ok_or_else(|| {
        let message = format!("there is no view '{name}'; `workfs view --help` lists them");
        Error::new(libc::ENOENT, message)
    })
}

fn view(names: &[&[u8]], context: &Context<'_>) -> Result<Option<View>> {
    let stem = names
        .last()
        .and_then(|name| name.to_str().ok()?.strip_suffix(".txt"));
    let Some(stem) = stem else {
        return Ok(None);
    };
    Ok(match names {
        [_] => PLAIN_VIEWS
            .into_iter()
            .find(|(known, _)| *known == stem)
            .map(|(_, view)| view),
        [b"plans", _] => PLAN_STATUSES
            .contains(&stem)
            .then(|| View::Plans(stem.into())),
        [b"categories", _] => {
            let is_known = Category::ALL
                .iter()
                .any(|category| category.as_str() == stem);
            is_known.then(|| View::Category(stem.into()))
        }
        [b"tags", _] => {
            let tag = crate::extract::tag_name(&stem.replace("%2F", "/"));
            let sql = format!("SELECT 1 FROM entry_tags WHERE {HAS_TAG} LIMIT 1");
            let uses: Vec<(u8,)> = select(&*context.snapshot.catalog()?, &sql, [&tag])?;
            (!uses.is_empty()).then_some(View::Tag(tag))
        }
        _ => None,
    })
}

/// `a.md.md` and `a.md.json` describe `a.md`. Where no other file is meant, so do `a.md` and `a.json`.
fn about(path: &RelPath, context: &Context<'_>) -> Option<Resolved> {
    let entry = |path: &[u8]| context.snapshot.entry(&RelPath::new(path).ok()?);
    if entry(path.as_bytes()).is_some_and(|entry| entry.is_entered()) {
        return Some(Resolved::Dir);
    }
    let (stem, format) = match path.as_bytes().rsplit_once_str(".")? {
        (stem, b"md") => (stem, Format::Text),
        (stem, b"json") => (stem, Format::Json),
        _ => return None,
    };
    let file = [stem, path.as_bytes(), &[stem, b".md"].concat()]
        .into_iter()
        .filter_map(entry)
        .find(|entry| entry.kind != Kind::Dir)?;
    Some(Resolved::File(Report::About(file.path.clone()), format))
}
