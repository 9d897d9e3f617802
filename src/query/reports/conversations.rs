//! Which Pi sessions a source has, and what each is called in `conversations/`.

use std::collections::HashSet;

use super::names::file_name;
use super::select;
use crate::extract::session::{ID_KEY, STARTED_KEY};
use crate::query::{Context, Output};
use crate::{Digest, RelPath, Result};

pub(super) struct Conversation {
    /// In `conversations/`.
    pub name: String,
    path: RelPath,
    started: String,
    title: String,
}

/// In path order.
pub(super) fn all(context: &Context<'_>) -> Result<Vec<Conversation>> {
    matching("?1 IS NULL", None, context)
}

fn matching(condition: &str, id: Option<&str>, context: &Context<'_>) -> Result<Vec<Conversation>> {
    let sql = format!(
        "SELECT path, value, ifnull(title, ''),
             ifnull((SELECT value FROM entry_metadata WHERE entry = id AND key = '{STARTED_KEY}'), '')
         FROM entry_metadata INDEXED BY sessions_by_id CROSS JOIN entries ON id = entry
         WHERE key = '{ID_KEY}' AND parser_kind = 'jsonl' AND {condition} ORDER BY path"
    );
    let rows: Vec<(RelPath, String, _, _)> = select(&*context.snapshot.catalog()?, &sql, [id])?;
    let mut taken = HashSet::new();
    let named = rows.into_iter().map(|(path, id, title, started)| {
        // A copy of a session has its id, and an id need not be fit for a name.
        let name = file_name(&id, ".md")
            .filter(|name| !name.starts_with(['.', '*']) && taken.insert(name.clone()));
        let name = name.unwrap_or_else(|| format!("{:.16}.md", Digest::of(path.as_bytes())));
        Conversation {
            name,
            path,
            started,
            title,
        }
    });
    Ok(named.collect())
}

/// The session file that `name` stands for: by its id or, failing that, by the file's own name.
pub(super) fn find(name: &[u8], context: &Context<'_>) -> Result<Option<RelPath>> {
    let Some(stem) = name.strip_suffix(b".md") else {
        return Ok(None);
    };
    // Reading every transcript must not list all sessions for each.
    let with_id = matching("value = ?1", Some(&String::from_utf8_lossy(stem)), context)?;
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
pub(super) fn write_list(context: &Context<'_>, out: &mut Output<'_>) -> Result<()> {
    let mut all = all(context)?;
    all.sort_by(|a, b| b.started.cmp(&a.started));
    all.iter().try_for_each(
        |Conversation {
             name,
             path,
             started,
             title,
         }| {
            out.hit(
                path,
                1,
                1,
                format!("conversations/{name} {started} {title}").as_bytes(),
            )
        },
    )
}
