//! Which Pi sessions a source has, and what each is called in `conversations/`.

use std::collections::HashSet;

use super::file_name;
use crate::index::Session;
use crate::query::{Context, Line};
use crate::{Digest, RelPath, Result};

pub struct Conversation {
    /// In `conversations/`.
    pub name: String,
    path: RelPath,
    started: String,
}

/// In path order.
pub fn all(context: &Context<'_>) -> Result<Vec<Conversation>> {
    Ok(named(context.facts.sessions(None)?))
}

fn named(sessions: Vec<Session>) -> Vec<Conversation> {
    let mut taken = HashSet::new();
    let named = sessions.into_iter().map(|Session { path, id, started }| {
        // A copy of a session has its id, and an id need not be fit for a name.
        let name = file_name(&id, ".md")
            .filter(|name| !name.starts_with(['.', '*']) && taken.insert(name.clone()));
        let name = name.unwrap_or_else(|| format!("{:.16}.md", Digest::of(path.as_bytes())));
        Conversation {
            name,
            path,
            started,
        }
    });
    named.collect()
}

/// The session file that `name` stands for: by its id or, failing that, by the file's own name.
pub fn find(name: &[u8], context: &Context<'_>) -> Result<Option<RelPath>> {
    let Some(stem) = name.strip_suffix(b".md") else {
        return Ok(None);
    };
    // Reading every transcript must not list all sessions for each.
    let with_id = named(
        context
            .facts
            .sessions(Some(&String::from_utf8_lossy(stem)))?,
    );
    if let Some(found) = with_id
        .into_iter()
        .find(|found| found.name.as_bytes() == name)
    {
        return Ok(Some(found.path));
    }
    let all = all(context)?;
    let by_file = || {
        all.iter()
            .find(|found| found.path.name().strip_suffix(b".jsonl") == Some(stem))
    };
    let found = all
        .iter()
        .find(|found| found.name.as_bytes() == name)
        .or_else(by_file);
    Ok(found.map(|found| found.path.clone()))
}

/// Newest first.
pub(super) fn list(context: &Context<'_>) -> Result<Vec<Line>> {
    let mut all = all(context)?;
    all.sort_by(|a, b| b.started.cmp(&a.started));
    let line = |Conversation {
                    name,
                    path,
                    started,
                }| {
        let title = super::views::title_at(&path, context);
        context.line(
            &path,
            1_u32,
            format!("conversations/{name} {started} {title}"),
        )
    };
    Ok(all.into_iter().map(line).collect())
}
