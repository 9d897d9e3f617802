//! Which sessions the sources have, and what each is called in `conversations/`.

use std::collections::HashSet;

use bstr::ByteSlice;

use super::{Extent, Report, file_name};
use crate::extract::conversation::file_stem;
use crate::index::Session;
use crate::query::{Context, Line};
use crate::{Digest, RelPath, Result};

/// A session log.
pub struct Conversation {
    /// In `conversations/`, without `.md`.
    pub name: String,
    /// The place of its source among those of the question.
    pub source: usize,
    /// In that source.
    pub path: RelPath,
    started: String,
}

/// In the order of their sources.
pub fn all(sources: &[Context<'_>]) -> Result<Vec<Conversation>> {
    with_id(None, sources)
}

fn with_id(id: Option<&str>, sources: &[Context<'_>]) -> Result<Vec<Conversation>> {
    let (mut found, mut taken) = (Vec::new(), HashSet::new());
    for context in sources {
        // A resumed session starts with another's id, which must lead to the log that is named so.
        let mut sessions = context.facts.sessions(id)?;
        sessions.sort_by_key(|it| file_stem(&it.path) != it.id.as_bytes());
        for Session { path, id, started } in sessions {
            // A copy of a session has its id, and an id need not be fit for a name.
            let is_fit =
                file_name(&id, ".md").is_some() && !id.starts_with(['.', '*']) && !id.contains('/');
            let name = if is_fit && taken.insert(id.clone()) {
                id
            } else {
                let place = [path.as_bytes(), &vec![0; context.source]].concat();
                format!("{:.16}", Digest::of(&place))
            };
            found.push(Conversation {
                name,
                source: context.source,
                path,
                started,
            });
        }
    }
    Ok(found)
}

/// The conversation of this name or, failing that, the one whose log has it.
pub fn find(name: &[u8], sources: &[Context<'_>]) -> Result<Option<Conversation>> {
    let is_named = |found: &Conversation| found.name.as_bytes() == name;
    // Reading every transcript must not list all sessions for each.
    let by_id = with_id(Some(&name.to_str_lossy()), sources)?;
    if let Some(found) = by_id.into_iter().find(is_named) {
        return Ok(Some(found));
    }
    let mut all = all(sources)?;
    let by_file = || all.iter().position(|found| file_stem(&found.path) == name);
    let index = all.iter().position(is_named).or_else(by_file);
    Ok(index.map(|index| all.swap_remove(index)))
}

/// What `ID.md`, `ID/brief.md` or `ID/LINE.md` asks for.
pub fn report_at(path: &[u8], sources: &[Context<'_>]) -> Result<Option<Report>> {
    let Some(stem) = path.strip_suffix(b".md") else {
        return Ok(None);
    };
    let (name, extent) = match stem.split_once_str("/") {
        None => (stem, Extent::Whole),
        Some((name, b"brief")) => (name, Extent::Brief),
        Some((name, line)) if let Ok(line) = line.to_str_lossy().parse() => {
            (name, Extent::Around(line))
        }
        Some(_) => return Ok(None),
    };
    let report = |Conversation { source, path, .. }| Report::Conversation {
        source,
        path,
        extent,
    };
    Ok(find(name, sources)?.map(report))
}

/// Newest first.
pub(super) fn list(sources: &[Context<'_>]) -> Result<Vec<Line>> {
    let mut all = all(sources)?;
    all.sort_by(|a, b| b.started.cmp(&a.started));
    let line = |found: Conversation| {
        let (name, started, context) = (found.name, found.started, &sources[found.source]);
        let title = super::views::title_at(&found.path, context);
        let text = format!("conversations/{name}.md {started} {title}");
        context.line(&found.path, 1_u32, text)
    };
    Ok(all.into_iter().map(line).collect())
}
