//! `views/secrets.txt`: where likely credentials are, without showing them or their lines.

use rayon::prelude::*;

use crate::Result;
use crate::extract::secrets::{Secret, find};
use crate::index::{Coverage, Entry};
use crate::query::{Context, Output};
use crate::tree::Kind;

pub(super) fn write(context: &Context<'_>, out: &mut Output<'_>) -> Result<()> {
    // An ignored `.env` or an editor's backup is kept out of the index, but not out of an archive.
    let files: Vec<_> = context
        .snapshot
        .entries()
        .filter(|entry| entry.kind == Kind::File)
        .collect();
    let found: Vec<_> = files.par_iter().map(|file| scan(file, context)).collect();
    context.cancel.check()?;
    for (file, secrets) in files.iter().zip(found) {
        let secrets = match secrets {
            Err(error) if file.coverage == Coverage::Skipped => {
                out.note_gaps([error.to_string()]);
                continue;
            }
            secrets => secrets?,
        };
        for secret in secrets {
            out.hit(
                &file.path,
                secret.line,
                secret.column,
                secret.description.as_bytes(),
            )?;
        }
    }
    out.note(
        "a heuristic: it can miss secrets and flag harmless text. Binary files, and the \
         directories in skipped.txt, were not read"
            .into(),
    );
    Ok(())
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
