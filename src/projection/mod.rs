//! What is at this path under `indexes/`? It knows nothing of FUSE, or of the kind of its source.

mod content;
mod history;
mod questions;
mod real;
mod recent;
mod reports;
mod requests;
mod results;
mod routes;

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;

pub use content::Content;
pub use history::Kept;
use recent::Recent;
use results::Results;
use routes::Target;

use crate::engine::Engine;
use crate::history::Versions;
use crate::query::reports::{Report, View};
use crate::query::{self, Context, Question};
use crate::render::{self, Format, Style};
use crate::service::Server;
use crate::tree::{Kind, Meta};
use crate::{Cancel, Error, RelPath, Result};

/// A virtual file is made whole at its first `stat`, which needs its size.
const MAX_ANSWER: u64 = 64 << 20;

/// The names in a directory, each with its kind.
pub type Listing = Vec<(Vec<u8>, Kind)>;

/// What a path stands for.
#[derive(Clone)]
pub enum Node {
    /// A directory, for [`Projection::list`].
    Dir,
    /// A virtual file.
    Rendered(Content),
    /// A file or symlink of the source, to be shown read-only.
    Source(RelPath, Meta),
    /// A file or directory of the past.
    Kept(Kept),
}

impl Node {
    fn text(text: impl Into<String>) -> Self {
        Self::Rendered(text.into().into())
    }
}

/// The `indexes/` of one mount. Its methods may wait for as long as the first index takes.
pub struct Projection {
    /// The mounted source, and then any others that questions cover.
    engines: Vec<Arc<Engine>>,
    shown_roots: Vec<OsString>,
    /// Answers the commands that cannot reach its socket.
    server: Option<Arc<Server>>,
    /// By path and, for `ask/`, by whether all passages had their vectors.
    renderings: Recent<(RelPath, Option<bool>), Content>,
    searches: Recent<String, Arc<Results>>,
    versions: Mutex<Option<Arc<Versions>>>,
}

impl Projection {
    /// `shown_root` is the absolute path at which readers see the source's root.
    pub fn new(engine: Arc<Engine>, shown_root: PathBuf) -> Self {
        Self {
            engines: vec![engine],
            shown_roots: vec![shown_root.into()],
            server: None,
            renderings: Recent::new(Content::is_large),
            searches: Recent::new(|_| false),
            versions: Mutex::default(),
        }
    }

    /// Has questions cover another source too.
    pub fn add_source(&mut self, engine: Arc<Engine>, shown_root: PathBuf) {
        self.engines.push(engine);
        self.shown_roots.push(shown_root.into());
    }

    /// Lets commands in a sandbox ask `server` through a file.
    pub(crate) fn take_requests_for(&mut self, server: Arc<Server>) {
        self.server = Some(server);
    }

    /// Whether `name` in `indexes/` is that of a virtual file or directory.
    pub fn is_virtual_name(name: &[u8]) -> bool {
        routes::has(name)
    }

    /// What is at `path`, which is relative to `indexes/`.
    pub fn lookup(&self, path: &RelPath, cancel: &Cancel) -> Result<Node> {
        let (route, rest) = routes::find(path)?;
        let visit = self.visit(path, cancel);
        match route.target {
            Target::File(lookup) if rest.is_root() => lookup(&visit),
            Target::File(_) => real::lookup(&visit, path),
            Target::Dir(..) if rest.is_root() => Ok(Node::Dir),
            Target::Dir(lookup, _) => lookup(&visit, &rest),
        }
    }

    /// The entries of the directory at `path`, which is relative to `indexes/`.
    pub fn list(&self, path: &RelPath, cancel: &Cancel) -> Result<Listing> {
        let (route, rest) = routes::find(path)?;
        let Target::Dir(_, list) = route.target else {
            return Err(Error::not_found());
        };
        let mut entries = list(&self.visit(path, cancel), &rest)?;
        let routes = routes::listed_in(path);
        entries.retain(|(name, _)| routes.iter().all(|(route, _)| route != name));
        entries.extend(routes);
        Ok(entries)
    }

    fn visit<'a>(&'a self, path: &'a RelPath, cancel: &'a Cancel) -> Visit<'a> {
        Visit {
            projection: self,
            path,
            cancel,
        }
    }
}

/// One lookup or listing, as its route sees it.
struct Visit<'a> {
    projection: &'a Projection,
    /// Relative to `indexes/`.
    path: &'a RelPath,
    cancel: &'a Cancel,
}

impl Visit<'_> {
    /// The engine of the mounted source.
    fn engine(&self) -> &Engine {
        &self.projection.engines[0]
    }

    fn with_fresh<T>(&self, work: impl FnMut(&[Context<'_>]) -> Result<T>) -> Result<T> {
        query::with_fresh(&self.projection.engines, self.cancel, work)
    }

    fn style(&self, format: Format) -> Style {
        Style {
            format,
            roots: self.projection.shown_roots.clone(),
            cwd: None,
        }
    }

    /// The virtual file that holds a fresh answer.
    fn answer(&self, question: &Question, format: Format) -> Result<Node> {
        self.with_fresh(|sources| self.render(question, format, sources))
    }

    /// The virtual file that holds the answer from `sources`.
    fn render(&self, question: &Question, format: Format, sources: &[Context<'_>]) -> Result<Node> {
        let render = || {
            let style = self.style(format);
            let answer = query::answer(question, sources)?;
            Content::render(size_limit(question), |out| {
                render::write(answer, &style, out).map(drop)
            })
        };
        let remembered = |is_embedded, render| {
            let key = (self.path.clone(), is_embedded);
            self.projection.renderings.get_or(key, sources, render)
        };
        let content = match question {
            // It also reads skipped files, whose changes leave the index as it is.
            Question::Report(Report::View(View::Secrets)) => render(),
            Question::Ask(_) => remembered(is_embedded(sources), &render),
            _ => remembered(None, &render),
        };
        content.map(Node::Rendered)
    }
}

/// A few characters can ask for many times the size of the source. Other answers grow only with it.
fn size_limit(question: &Question) -> u64 {
    match question {
        Question::Grep(_) | Question::Report(Report::Sql(_)) => MAX_ANSWER,
        _ => u64::MAX,
    }
}

/// Whether every passage has its vector; `None` without the model.
fn is_embedded(sources: &[Context<'_>]) -> Option<bool> {
    sources.iter().try_fold(true, |all, source| {
        Some(source.engine.meaning(source.snapshot)?.is_complete() && all)
    })
}
