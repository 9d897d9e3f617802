//! What the source itself has in its `indexes/`.

use super::{Listing, Node, Visit};
use crate::tree::Kind;
use crate::workspace::INDEXES;
use crate::{Error, RelPath, Result};

pub fn lookup(visit: &Visit<'_>, path: &RelPath) -> Result<Node> {
    let source = visit.engine().source();
    let path = in_source(path);
    let meta = source.tree().stat(&path)?;
    match meta.kind {
        Kind::Dir => Ok(Node::Dir),
        Kind::Special => Err(Error::not_found()),
        Kind::File | Kind::Symlink => Ok(Node::Source(path, meta)),
    }
}

/// The real file at the visited path or, if there is none, `text`.
pub fn or_text(visit: &Visit<'_>, text: &str) -> Result<Node> {
    lookup(visit, visit.path).or_else(|_| Ok(Node::text(text)))
}

pub fn list_root_or_below(visit: &Visit<'_>, dir: &RelPath) -> Result<Listing> {
    let entries = match visit.engine().source().tree().list(&in_source(dir)) {
        // The source need not have an `indexes/`.
        Err(_) if dir.is_root() => Vec::new(),
        entries => entries?,
    };
    let entries = entries
        .into_iter()
        .map(|entry| (entry.name, entry.meta.kind));
    Ok(entries.filter(|(_, kind)| *kind != Kind::Special).collect())
}

fn in_source(path: &RelPath) -> RelPath {
    RelPath::root().join(INDEXES).join(path)
}
