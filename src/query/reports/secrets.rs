//! `views/secrets.txt`: where likely credentials are, without showing them or their lines.

use crate::extract::secrets::{Secret, find};
use crate::index::{Coverage, Entry};
use crate::query::{Context, Line, Notes};
use crate::tree::Kind;
use crate::{Result, parallel};

/// Fewer files than this are not worth another thread.
const FILES_PER_TASK: usize = 8;

pub(super) fn list(context: &Context<'_>, notes: &mut Notes) -> Result<Vec<Line>> {
    // An ignored `.env` or an editor's backup is kept out of the index, but not out of an archive.
    let files: Vec<_> = context
        .snapshot
        .entries()
        .filter(|entry| entry.kind == Kind::File)
        .collect();
    let found = parallel::map(&files, FILES_PER_TASK, |file| Ok(scan(file, context)))?;
    context.cancel.check()?;
    let mut lines = Vec::new();
    for (file, secrets) in files.iter().zip(found) {
        let secrets = match secrets {
            Err(error) if file.coverage == Coverage::Skipped => {
                notes.gaps.push(error.to_string());
                continue;
            }
            secrets => secrets?,
        };
        lines.extend(secrets.into_iter().map(|secret| Line {
            column: secret.column,
            ..context.line(&file.path, secret.line, secret.description)
        }));
    }
    notes.remarks.push(
        "a heuristic: it can miss secrets and flag harmless text. Binary files, and the \
         directories in skipped.txt, were not read"
            .into(),
    );
    Ok(lines)
}

fn scan(file: &Entry, context: &Context<'_>) -> Result<Vec<Secret>> {
    let mut found = Vec::new();
    for piece in context.snapshot.text(file) {
        context.cancel.check()?;
        let piece = piece?;
        found.extend(find(&file.path, piece.bytes(), piece.first_line));
    }
    Ok(found)
}
