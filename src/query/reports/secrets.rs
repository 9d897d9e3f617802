//! `views/secrets.txt`: where likely credentials are, without showing them or their lines.

use std::sync::Arc;

use crate::extract::secrets::{Secret, find, is_git_file};
use crate::index::{Coverage, Entry};
use crate::query::{Context, Line, Notes};
use crate::tree::{Kind, Tree};
use crate::{Context as _, RelPath, Result, parallel};

/// Fewer files than this are not worth another thread.
const FILES_PER_TASK: usize = 8;

/// No configuration of git comes near this size.
const LARGEST_GIT_FILE: u64 = 16 << 20;

pub(super) fn list(context: &Context<'_>, notes: &mut Notes) -> Result<Vec<Line>> {
    // An ignored `.env` or an editor's backup is kept out of the index, but not out of an archive.
    let files: Vec<_> = context
        .snapshot
        .entries()
        .filter(|entry| entry.kind == Kind::File)
        .collect();
    let found = parallel::map(&files, FILES_PER_TASK, |file| Ok(scan(file, context)))?;
    context.cancel.check()?;
    let mut by_path = Vec::new();
    for (file, secrets) in files.iter().zip(found) {
        let secrets = match secrets {
            Err(error) if file.coverage == Coverage::Skipped => {
                notes.gaps.push(error.to_string());
                continue;
            }
            secrets => secrets?,
        };
        by_path.push((file.path.clone(), secrets));
    }
    let is_repository =
        |entry: &&Arc<Entry>| entry.kind == Kind::Dir && entry.path.name() == b".git";
    for repository in context.snapshot.entries().filter(is_repository) {
        let tree = context.engine.source().tree();
        let scanned = scan_repository(tree, &repository.path, &mut by_path);
        notes
            .gaps
            .extend(scanned.err().map(|error| error.to_string()));
    }
    by_path.sort_by(|(a, _), (b, _)| a.cmp(b));
    let mut lines = Vec::new();
    for (path, secrets) in by_path {
        lines.extend(secrets.into_iter().map(|secret| Line {
            column: secret.column,
            ..context.line(&path, secret.line, secret.description)
        }));
    }
    notes.remarks.push(
        "a heuristic: it can miss secrets and flag harmless text. Binary files, git's history \
         and the other directories in skipped.txt were not read"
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

/// Scans the configuration and credentials in `dir`, which is in a `.git`. The index has no entries
/// for them. Submodules and worktrees have their own, further down.
fn scan_repository(
    tree: &dyn Tree,
    dir: &RelPath,
    found: &mut Vec<(RelPath, Vec<Secret>)>,
) -> Result<()> {
    let mut dirs = vec![dir.clone()];
    while let Some(dir) = dirs.pop() {
        let entries = tree
            .list(&dir)
            .with_context(|| format!("cannot read {dir}"))?;
        let is_top = entries.iter().any(|entry| entry.name == b"HEAD");
        for entry in entries {
            let path = dir.join(&entry.name);
            match entry.meta.kind {
                Kind::Dir if !is_top || matches!(path.name(), b"modules" | b"worktrees") => {
                    dirs.push(path);
                }
                Kind::File if is_git_file(&path) => {
                    let text = tree.read(&path, LARGEST_GIT_FILE);
                    let text = text.with_context(|| format!("cannot read {path}"))?;
                    let secrets = find(&path, &text, 1);
                    found.push((path, secrets));
                }
                _ => {}
            }
        }
    }
    Ok(())
}
