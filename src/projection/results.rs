//! The route `search/`: the files that a query matches, as a tree.

use std::sync::Arc;

use bstr::ByteSlice;

use super::{Listing, Node, Visit, questions};
use crate::query::{Notes, search};
use crate::tree::Kind;
use crate::{Error, RelPath, Result};

/// The file that results have if they may lack some. It says why.
const INCOMPLETE: &[u8] = b"# incomplete";

pub struct Results {
    /// In order.
    files: Vec<RelPath>,
    gaps: Vec<String>,
}

pub fn lookup(visit: &Visit<'_>, path: &RelPath) -> Result<Node> {
    let (results, inner) = find(visit, path)?;
    if inner.as_bytes() == INCOMPLETE && !results.gaps.is_empty() {
        return Ok(Node::text(results.gaps.join("\n") + "\n"));
    }
    if results.kind(&inner).ok_or_else(Error::not_found)? == Kind::Dir {
        return Ok(Node::Dir);
    }
    match visit.engine().source().tree().stat(&inner)? {
        meta if meta.kind == Kind::File => Ok(Node::Source(inner, meta)),
        _ => Err(Error::not_found()),
    }
}

pub fn list(visit: &Visit<'_>, path: &RelPath) -> Result<Listing> {
    if path.is_root() {
        return Ok(Listing::new());
    }
    find(visit, path).map(|(results, inner)| results.list(&inner))
}

/// The results of the query that `path` starts with, and the rest of the path.
fn find(visit: &Visit<'_>, path: &RelPath) -> Result<(Arc<Results>, RelPath)> {
    let path = path.as_bytes();
    let (name, inner) = path.split_once_str("/").unwrap_or((path, b""));
    let query = questions::search_query(name)?;
    let results = visit.with_fresh(|sources| {
        // A tree has room for the paths of one source.
        let own = &sources[..1];
        visit.projection.searches.get_or(query.clone(), own, || {
            let mut notes = Notes::default();
            let files = search::matching_files(&query, &own[0], &mut notes)?;
            let gaps = notes.gaps;
            Ok(Arc::new(Results { files, gaps }))
        })
    })?;
    Ok((results, RelPath::new(inner)?))
}

impl Results {
    /// What is at `path`, if anything.
    fn kind(&self, path: &RelPath) -> Option<Kind> {
        if self.files.binary_search(path).is_ok() {
            return Some(Kind::File);
        }
        (path.is_root() || self.below(path).next().is_some()).then_some(Kind::Dir)
    }

    fn list(&self, dir: &RelPath) -> Listing {
        let mut entries: Vec<_> = self
            .below(dir)
            .map(|rest| {
                rest.split_once_str("/")
                    .map_or((rest, Kind::File), |(name, _)| (name, Kind::Dir))
            })
            .collect();
        entries.dedup();
        if dir.is_root() && !self.gaps.is_empty() {
            entries.push((INCOMPLETE, Kind::File));
        }
        entries
            .into_iter()
            .map(|(name, kind)| (name.to_vec(), kind))
            .collect()
    }

    /// The rest of each path that lies below `dir`.
    fn below(&self, dir: &RelPath) -> impl Iterator<Item = &[u8]> {
        let first = dir.first_below();
        let start = self.files.partition_point(|path| *path < first);
        self.files[start..].iter().map_while(|path| path.below(dir))
    }
}
