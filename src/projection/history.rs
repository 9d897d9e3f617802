//! The routes into the past: `at/`, `history/` and `diff/`.

use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;

use bstr::ByteSlice;

use super::{Content, Listing, Node, Visit, size_limit};
use crate::history::{History, Journal, Thoroughness, Versions, When};
use crate::query::Question;
use crate::query::history::{self, HistoryQuestion};
use crate::render::{self, Format};
use crate::tree::{Kind, Meta, Tree};
use crate::{Error, ErrorKind, RelPath, Result, mounts};

/// A file or directory of the past. What is below such a directory never changes.
#[derive(Clone)]
pub struct Kept {
    /// The tree that holds it.
    pub tree: Arc<dyn Tree>,
    /// Its place there.
    pub path: RelPath,
    /// What it is.
    pub meta: Meta,
    /// Tells that tree from the others which the same name has stood for.
    pub state: i64,
}

impl Kept {
    fn new(tree: Arc<dyn Tree>, path: RelPath, state: i64) -> Result<Self> {
        let meta = tree.stat(&path)?;
        Ok(Self {
            tree,
            path,
            meta,
            state,
        })
    }

    /// The entry `name` of this directory.
    pub fn child(&self, name: &[u8]) -> Result<Self> {
        Self::new(self.tree.clone(), self.path.join(name), self.state)
    }

    /// The entries of this directory.
    pub fn list(&self) -> Result<Listing> {
        list(&*self.tree, &self.path)
    }
}

fn list(tree: &dyn Tree, dir: &RelPath) -> Result<Listing> {
    let entries = tree.list(dir)?.into_iter();
    Ok(entries.map(|entry| (entry.name, entry.meta.kind)).collect())
}

fn journal(visit: &Visit<'_>) -> Result<Arc<Journal>> {
    let journal = visit
        .engine()
        .journal(Thoroughness::Contents, visit.cancel)?;
    journal.ok_or_else(Error::not_found)
}

/// Programs probe for all sorts of names, so one that is no WHEN is merely absent.
fn when(name: &[u8]) -> Result<When> {
    let when = name.to_str().ok().and_then(|name| name.parse().ok());
    when.ok_or_else(Error::not_found)
}

fn kept_at(visit: &Visit<'_>, path: &RelPath) -> Result<Kept> {
    let (name, rest) = (path.as_bytes().split_once_str("/")).unwrap_or((path.as_bytes(), b""));
    let when = when(name)?;
    let journal = journal(visit).or_else(|error| {
        // On a full disk the latest changes are missing, which only a time can depend on.
        let is_harmless = error.kind() == ErrorKind::NoSpace && !matches!(when, When::Time(_));
        let so_far = visit.engine().history().and_then(History::recorded_so_far);
        so_far.filter(|_| is_harmless).ok_or(error)
    })?;
    let moment = journal.moment(&when)?;
    Kept::new(
        Arc::new(journal.at(moment)),
        RelPath::new(rest)?,
        moment.last_id,
    )
}

pub fn at(visit: &Visit<'_>, path: &RelPath) -> Result<Node> {
    kept_at(visit, path).map(Node::Kept)
}

/// `at/` itself lists as empty, or a walk of the tree would meet each file again for each mark.
pub fn list_at(visit: &Visit<'_>, path: &RelPath) -> Result<Listing> {
    match path.is_root() {
        true => Ok(Listing::new()),
        false => kept_at(visit, path)?.list(),
    }
}

fn versions(visit: &Visit<'_>) -> Result<Arc<Versions>> {
    let journal = journal(visit)?;
    let mut last = visit.projection.versions.lock();
    last.take_if(|versions| !versions.is_of(&journal));
    Ok(last
        .get_or_insert_with(|| Versions::new(journal).into())
        .clone())
}

pub fn version(visit: &Visit<'_>, path: &RelPath) -> Result<Node> {
    let kept = Kept::new(versions(visit)?, path.clone(), 0)?;
    // Such a directory grows, so it is no `Kept`.
    Ok(match kept.meta.kind {
        Kind::Dir => Node::Dir,
        _ => Node::Kept(kept),
    })
}

/// `history/` itself lists as empty, or a walk of the tree would find text that is gone.
pub fn list_versions(visit: &Visit<'_>, path: &RelPath) -> Result<Listing> {
    match path.is_root() {
        true => Ok(Listing::new()),
        false => list(&*versions(visit)?, path),
    }
}

pub fn diff(visit: &Visit<'_>, name: &RelPath) -> Result<Node> {
    let name = name.as_bytes().strip_suffix(b".diff");
    let diff = HistoryQuestion::Diff {
        since: when(name.ok_or_else(Error::not_found)?)?,
        prefix: place_in_repository(visit).unwrap_or_default(),
    };
    let answer = history::answer(&diff, visit.engine(), visit.cancel)?;
    let style = visit.style(Format::Text);
    let limit = size_limit(&Question::History(diff));
    Content::render(limit, |out| render::write(answer, &style, out).map(drop)).map(Node::Rendered)
}

/// `git apply` takes paths from the top of the repository that it runs in, and silently skips
/// those outside the current directory.
fn place_in_repository(visit: &Visit<'_>) -> Option<RelPath> {
    // The root may be our own mount, so it is asked through the source.
    let tree = visit.engine().source().tree();
    if tree.stat(&RelPath::root().join(".git")).is_ok() {
        return None;
    }
    let root = Path::new(&visit.projection.shown_roots[0]);
    // git looks for no repository above a mount point, or on another filesystem.
    if mounts::at(root).is_some_and(|mount| mount.point == root) {
        return None;
    }
    let device = tree.stat(&RelPath::root()).ok()?.dev;
    let top = root
        .ancestors()
        .skip(1)
        .take_while(|dir| dir.metadata().is_ok_and(|dir| dir.dev() == device))
        .find(|dir| dir.join(".git").exists())?;
    RelPath::new(root.strip_prefix(top).ok()?.as_os_str().as_bytes()).ok()
}
