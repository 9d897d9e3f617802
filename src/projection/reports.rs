//! The routes to reports: `views/`, `about/`, `conversations/` and the single files.

use bstr::ByteSlice;

use super::{Listing, Node, Visit};
use crate::query::reports::{Report, View, conversations, file_name};
use crate::query::{Context, Question};
use crate::render::Format;
use crate::tree::Kind;
use crate::workspace::Category;
use crate::{Error, RelPath, Result};

pub fn status(visit: &Visit<'_>) -> Result<Node> {
    let status = serde_json::to_value(visit.engine().status())?;
    Ok(Node::text(format!("{status:#}\n")))
}

pub fn health(visit: &Visit<'_>) -> Result<Node> {
    Ok(Node::text(format!(
        "{:#}\n",
        visit.engine().source().health()?
    )))
}

pub fn catalog(visit: &Visit<'_>) -> Result<Node> {
    visit.answer(&Question::Report(Report::Catalog), Format::Text)
}

pub fn view(visit: &Visit<'_>, rest: &RelPath) -> Result<Node> {
    let name = visit.path.as_bytes().to_str().ok();
    let name = name.and_then(|name| name.strip_circumfix("views/", ".txt"));
    let name = name
        .filter(|_| rest.names().count() == 1)
        .ok_or_else(Error::not_found)?;
    visit.with_fresh(|sources| {
        let view = View::named(name, &sources[0])?.ok_or_else(Error::not_found)?;
        visit.render(&Question::Report(Report::View(view)), Format::Text, sources)
    })
}

pub fn list_plain_views(_: &Visit<'_>, _: &RelPath) -> Result<Listing> {
    Ok(view_files(View::PLAIN.map(|(name, _)| name)))
}

pub fn list_plans(_: &Visit<'_>, _: &RelPath) -> Result<Listing> {
    Ok(view_files(View::PLAN_STATUSES))
}

pub fn list_categories(_: &Visit<'_>, _: &RelPath) -> Result<Listing> {
    Ok(view_files(
        Category::ALL.iter().map(|category| category.as_str()),
    ))
}

pub fn list_tags(visit: &Visit<'_>, _: &RelPath) -> Result<Listing> {
    visit.with_fresh(|sources| Ok(view_files(sources[0].facts.all_tags()?)))
}

fn view_files(names: impl IntoIterator<Item = impl AsRef<str>>) -> Listing {
    let names = names
        .into_iter()
        .filter_map(|name| file_name(name.as_ref(), ".txt"));
    names.map(|name| (name.into(), Kind::File)).collect()
}

pub fn conversation(visit: &Visit<'_>, path: &RelPath) -> Result<Node> {
    visit.with_fresh(|sources| {
        if let Some(report) = conversations::report_at(path.as_bytes(), sources)? {
            return visit.render(&Question::Report(report), Format::Text, sources);
        }
        let found = conversations::find(path.as_bytes(), sources)?;
        found.map(|_| Node::Dir).ok_or_else(Error::not_found)
    })
}

/// A conversation's directory answers only by name, so that a walk meets its text once.
pub fn list_conversations(visit: &Visit<'_>, dir: &RelPath) -> Result<Listing> {
    if !dir.is_root() {
        return Ok(Listing::from_iter([("brief.md".into(), Kind::File)]));
    }
    let all = visit.with_fresh(conversations::all)?.into_iter();
    Ok(all
        .map(|found| ((found.name + ".md").into(), Kind::File))
        .collect())
}

pub fn about(visit: &Visit<'_>, path: &RelPath) -> Result<Node> {
    visit.with_fresh(|sources| {
        let entry = sources[0].snapshot.entry(path);
        if entry.is_some_and(|entry| entry.is_entered()) {
            return Ok(Node::Dir);
        }
        let (file, format) = described_file(path, &sources[0]).ok_or_else(Error::not_found)?;
        visit.render(&Question::Report(Report::About(file)), format, sources)
    })
}

/// `a.md.md` and `a.md.json` describe `a.md`. Where no other file is meant, so do `a.md` and `a.json`.
fn described_file(path: &RelPath, context: &Context<'_>) -> Option<(RelPath, Format)> {
    let (stem, format) = match path.as_bytes().rsplit_once_str(".")? {
        (stem, b"md") => (stem, Format::Text),
        (stem, b"json") => (stem, Format::Json),
        _ => return None,
    };
    let file = [stem, path.as_bytes(), &[stem, b".md"].concat()]
        .into_iter()
        .filter_map(|path| context.snapshot.entry(&RelPath::new(path).ok()?))
        .find(|entry| entry.kind != Kind::Dir)?;
    Some((file.path.clone(), format))
}
