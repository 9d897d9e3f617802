//! What is at this path under `indexes/`? It knows nothing of FUSE, or of the kind of its source.

mod content;
mod names;
mod recent;
mod results;

use std::path::PathBuf;
use std::sync::Arc;

use bstr::ByteSlice;

pub use content::Content;
use recent::Recent;
use results::{INCOMPLETE, Results};

use crate::engine::Engine;
use crate::query::reports::{self, Report, Resolved, View};
use crate::query::{self, Context, Format, Question, Request, Style};
use crate::tree::{Kind, Meta};
use crate::workspace::{INDEXES, is_fleet_pi_database};
use crate::{Cancel, Error, RelPath, Result};

/// The first line undoes a real `.gitignore`, which would make rg find nothing inside a result.
/// The second keeps rg out of the views when it starts above them.
const IGNORE: &str = "!*\n/*\n";

/// Keeps git from picking up a view.
const GITIGNORE: &str = "*\n";

const LISTED: [(&str, Kind); 12] = [
    (".gitignore", Kind::File),
    (".ignore", Kind::File),
    ("README.md", Kind::File),
    ("about", Kind::Dir),
    ("grep", Kind::Dir),
    ("health.json", Kind::File),
    ("hits", Kind::Dir),
    ("json", Kind::Dir),
    ("search", Kind::Dir),
    ("sql", Kind::Dir),
    ("status.json", Kind::File),
    ("views", Kind::Dir),
];

/// What a path stands for.
#[derive(Clone)]
pub enum Node {
    /// A directory, for [`Projection::list`].
    Dir,
    /// A virtual file.
    Rendered(Content),
    /// A file or symlink of the source, to be shown read-only.
    Source(RelPath, Meta),
    /// Fleet Pi's own database, which passes through. It may not exist yet.
    Writable,
}

/// The `indexes/` of one mount. Its methods may wait for as long as the first index takes.
pub struct Projection {
    engine: Arc<Engine>,
    shown_root: PathBuf,
    renderings: Recent<RelPath, Content>,
    searches: Recent<String, Arc<Results>>,
}

impl Projection {
    /// `shown_root` is the absolute path at which readers see the source's root.
    pub fn new(engine: Arc<Engine>, shown_root: PathBuf) -> Self {
        Self {
            engine,
            shown_root,
            renderings: Recent::new(),
            searches: Recent::new(),
        }
    }

    /// What is at `path`, which is relative to `indexes/`.
    pub fn lookup(&self, path: &RelPath, cancel: &Cancel) -> Result<Node> {
        let text = |text: &str| Ok(Node::Rendered(text.to_string().into()));
        let json = |value: serde_json::Value| text(&format!("{value:#}\n"));
        match split(path) {
            (
                b"" | b"search" | b"hits" | b"json" | b"grep" | b"sql" | b"about" | b"views"
                | b"conversations",
                None,
            ) => Ok(Node::Dir),
            (b"status.json", None) => json(serde_json::to_value(self.engine.status())?),
            (b"health.json", None) => json(self.engine.source().health()?),
            (name, None) if is_fleet_pi_database(name) && self.engine.source().dir().is_some() => {
                Ok(Node::Writable)
            }
            // Hiding a real file would look like an edit to git.
            (b"README.md", None) => self.real(path).or_else(|_| text(include_str!("README.md"))),
            (b".ignore", None) => self.real(path).or_else(|_| text(IGNORE)),
            (b".gitignore", None) => self.real(path).or_else(|_| text(GITIGNORE)),
            (b"search", Some(rest)) => {
                let (results, inner) = self.search(rest, cancel)?;
                if inner.as_bytes() == INCOMPLETE && !results.gaps.is_empty() {
                    return text(&(results.gaps.join("\n") + "\n"));
                }
                match results.kind(&inner).ok_or_else(Error::not_found)? {
                    Kind::Dir => Ok(Node::Dir),
                    _ => {
                        let meta = Some(self.engine.source().tree().stat(&inner)?)
                            .filter(|meta| meta.kind == Kind::File);
                        Ok(Node::Source(inner, meta.ok_or_else(Error::not_found)?))
                    }
                }
            }
            (dir @ (b"hits" | b"json" | b"grep" | b"sql"), Some(name)) if !name.contains(&b'/') => {
                let answer = names::question(dir, name).and_then(|(question, format)| {
                    query::with_fresh(&self.engine, cancel, |context| {
                        self.render(path, &question, format, context)
                    })
                });
                match answer {
                    // An editor that is given this list shows the line; an errno would say less.
                    Err(error) if dir == b"hits" && error.errno() == libc::EINVAL => {
                        text(&format!("# {error}\n"))
                    }
                    answer => answer.map(Node::Rendered),
                }
            }
            (b"about" | b"views" | b"conversations", Some(_)) | (b"catalog.sqlite", None) => {
                query::with_fresh(&self.engine, cancel, |context| {
                    match reports::resolve(path, context)? {
                        Resolved::Dir => Ok(Node::Dir),
                        Resolved::File(report, format) => self
                            .render(path, &Question::Report(report), format, context)
                            .map(Node::Rendered),
                    }
                })
            }
            _ => self.real(path),
        }
    }

    /// The entries of the directory at `path`, which is relative to `indexes/`.
    pub fn list(&self, path: &RelPath, cancel: &Cancel) -> Result<Vec<(Vec<u8>, Kind)>> {
        match split(path) {
            (b"", None) => {
                let mut entries = self.list_real(path).unwrap_or_default();
                entries.retain(|(name, _)| LISTED.iter().all(|(own, _)| own.as_bytes() != name));
                entries.extend(LISTED.map(|(name, kind)| (name.into(), kind)));
                Ok(entries)
            }
            // Their questions are endless, and a walk must not meet a file's text twice.
            (b"search" | b"hits" | b"json" | b"grep" | b"sql" | b"about", None) => Ok(Vec::new()),
            (b"search", Some(rest)) => self
                .search(rest, cancel)
                .map(|(results, inner)| results.list(&inner)),
            (b"about" | b"views" | b"conversations", _) => {
                query::with_fresh(&self.engine, cancel, |context| reports::list(path, context))
            }
            _ => self.list_real(path),
        }
    }

    fn render(
        &self,
        path: &RelPath,
        question: &Question,
        format: Format,
        context: &Context<'_>,
    ) -> Result<Content> {
        let render = || {
            let style = Style {
                format,
                root: self.shown_root.clone().into(),
                cwd: None,
            };
            let request = Request {
                question: question.clone(),
                style,
            };
            Content::render(|out| query::answer(&request, context, out).map(drop))
        };
        match question {
            // It also reads skipped files, whose changes leave the index as it is.
            Question::Report(Report::View(View::Secrets)) => render(),
            _ => self
                .renderings
                .get_or(path.clone(), context.snapshot, render),
        }
    }

    /// The results of the query that `path` starts with, and the rest of the path.
    fn search(&self, path: &[u8], cancel: &Cancel) -> Result<(Arc<Results>, RelPath)> {
        let (name, inner) = path.split_once_str("/").unwrap_or((path, b""));
        let text = names::search_query(name)?;
        let results = query::with_fresh(&self.engine, cancel, |context| {
            let find = || {
                let files = query::matching_files(&text, context)?;
                let gaps = query::gaps::in_index(context.snapshot);
                Ok(Arc::new(Results { files, gaps }))
            };
            self.searches.get_or(text.clone(), context.snapshot, find)
        })?;
        Ok((results, RelPath::new(inner)?))
    }

    fn real(&self, path: &RelPath) -> Result<Node> {
        let path = in_source(path);
        let meta = self.engine.source().tree().stat(&path)?;
        match meta.kind {
            Kind::Dir => Ok(Node::Dir),
            Kind::Special => Err(Error::not_found()),
            Kind::File | Kind::Symlink => Ok(Node::Source(path, meta)),
        }
    }

    fn list_real(&self, path: &RelPath) -> Result<Vec<(Vec<u8>, Kind)>> {
        let entries = self
            .engine
            .source()
            .tree()
            .list(&in_source(path))?
            .into_iter();
        Ok(entries
            .map(|entry| (entry.name, entry.meta.kind))
            .filter(|(_, kind)| *kind != Kind::Special)
            .collect())
    }
}

/// The first name of `path`, and the rest if there is more.
fn split(path: &RelPath) -> (&[u8], Option<&[u8]>) {
    let path = path.as_bytes();
    path.split_once_str("/")
        .map_or((path, None), |(first, rest)| (first, Some(rest)))
}

fn in_source(path: &RelPath) -> RelPath {
    RelPath::root().join(INDEXES).join(path)
}
