//! From a file, or a change to it, to the tool call that wrote it.

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;

use super::{Change, changes, conversations};
use crate::extract::conversation::{DIRECTORY_DIGEST_KEY, ToolWrite};
use crate::history::Filter;
use crate::index::Entry;
use crate::query::Context;
use crate::{Digest, RelPath, Result, mounts};

/// Where piwork shows a Work's volumes to its agent.
const WORK_VOLUMES: &str = "/var/data";

/// A change can be this far outside the time from a call to its result, since neither the log nor
/// the journal stamps the write itself.
const SLACK_MS: i64 = 3000;

/// How long a call is taken to run if the log has no result for it.
const UNANSWERED_MS: i64 = 30_000;

/// A tool call that wrote a file.
pub struct ToolCall {
    /// The place of the log's source among those of the question.
    pub source: usize,
    /// The log.
    pub log: RelPath,
    /// The log's name in `conversations/`.
    pub conversation: String,
    /// As `agent:` names it.
    pub agent: &'static str,
    /// The call.
    pub write: ToolWrite,
}

/// The agent, the tool, and where to read what led to the call.
impl fmt::Display for ToolCall {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (agent, name) = (self.agent, &self.conversation);
        let ToolWrite { tool, line, .. } = &self.write;
        write!(out, "{agent} {tool} in conversations/{name}/{line}.md")
    }
}

/// By the id of a change, the call that wrote its path at its moment.
pub type Inferred = HashMap<i64, ToolCall>;

/// The calls in any source's logs that wrote `path` of the first source, newest first.
pub(super) fn writing(path: &RelPath, sources: &[Context<'_>]) -> Result<Vec<ToolCall>> {
    Finder::new(sources).writing(path)
}

/// The calls behind `changes` of the first source.
pub(crate) fn behind(changes: &[Change], sources: &[Context<'_>]) -> Result<Inferred> {
    let (mut finder, mut written) = (Finder::new(sources), Vec::new());
    for path in HashSet::<_>::from_iter(changes.iter().map(|change| &change.path)) {
        let calls = finder.writing(path)?;
        written.extend((!calls.is_empty()).then_some((path, calls)));
    }
    let mut inferred = Inferred::new();
    if !written.is_empty()
        && let Some(journal) = changes::journal(&sources[0])?
    {
        for (path, calls) in written {
            // A change that is not asked about may be the one that a call made.
            let mut all = journal.changes(&Filter {
                path: path.clone(),
                ..Filter::default()
            })?;
            all.retain(|change| change.path == *path);
            pair(calls, all, &mut inferred);
        }
    }
    Ok(inferred)
}

/// A call explains only the nearest change, so that an edit just after it is not taken for the
/// agent's. The nearest is one made while the call ran, and then the one closest to its end.
fn pair(calls: Vec<ToolCall>, mut changes: Vec<Change>, inferred: &mut Inferred) {
    changes.sort_by_key(|change| change.time_ns);
    let time = |change: &Change| change.time_ns / 1_000_000;
    let first_from = |moment| changes.partition_point(|change| time(change) < moment);
    let mut pairs = Vec::new();
    for (number, ToolCall { write, .. }) in calls.iter().enumerate() {
        let Some(start) = write.called_ms else {
            continue;
        };
        let end = write
            .returned_ms
            .unwrap_or(start + UNANSWERED_MS)
            .max(start);
        for change in &changes[first_from(start - SLACK_MS)..first_from(end + SLACK_MS + 1)] {
            let outside = time(change).abs_diff(time(change).clamp(start, end));
            let from_end = time(change).abs_diff(write.returned_ms.unwrap_or(start));
            pairs.push((outside, from_end, number, change.id));
        }
    }
    pairs.sort_unstable();
    let mut unused: Vec<_> = calls.into_iter().map(Some).collect();
    for (.., number, id) in pairs {
        if !inferred.contains_key(&id) {
            inferred.extend(unused[number].take().map(|call| (id, call)));
        }
    }
}

/// Looks up calls. What it needs for that is read when the first one is found.
struct Finder<'a> {
    sources: &'a [Context<'a>],
    /// Where the first source can be reached.
    roots: Vec<PathBuf>,
    /// The name of each log, by its source and path.
    names: HashMap<(usize, RelPath), String>,
}

impl<'a> Finder<'a> {
    fn new(sources: &'a [Context<'a>]) -> Self {
        Self {
            sources,
            roots: Vec::new(),
            names: HashMap::new(),
        }
    }

    fn writing(&mut self, path: &RelPath) -> Result<Vec<ToolCall>> {
        let mut calls = Vec::new();
        for context in self.sources {
            for (id, write) in context.facts.writes_to(&path.name().to_str_lossy())? {
                self.prepare()?;
                if let Some(log) = context.snapshot.by_id(id)
                    && let Some(format) = log.format.as_log()
                    && self.is_same_file(path, Path::new(&write.file), log, context)?
                    && let Some(name) = self.names.get(&(context.source, log.path.clone()))
                {
                    calls.push(ToolCall {
                        source: context.source,
                        log: log.path.clone(),
                        conversation: name.clone(),
                        agent: format.agent(),
                        write,
                    });
                }
            }
        }
        calls.sort_by_key(|call| std::cmp::Reverse((call.write.called_ms, call.write.line)));
        Ok(calls)
    }

    fn prepare(&mut self) -> Result<()> {
        if self.roots.is_empty() {
            let source = self.sources[0].engine.source().path();
            let mounts = mounts::ours().unwrap_or_default().into_iter();
            let mounted = mounts
                .filter(|mount| mount.source == source)
                .map(|mount| mount.root);
            self.roots = mounted.chain([source.into()]).collect();
            let all = conversations::all(self.sources)?.into_iter();
            self.names = all.map(|it| ((it.source, it.path), it.name)).collect();
        }
        Ok(())
    }

    /// Whether `written`, as `log` names it, is `path` of the first source.
    fn is_same_file(
        &self,
        path: &RelPath,
        written: &Path,
        log: &Entry,
        context: &Context<'_>,
    ) -> Result<bool> {
        let source = self.sources[0].engine.source();
        if written.is_absolute() {
            let is_own_work =
                context.source == 0 && !context.snapshot.layout().contract_root.is_root();
            let roots = self.roots.iter().map(PathBuf::as_path);
            let mut roots = roots.chain(is_own_work.then_some(Path::new(WORK_VOLUMES)));
            return Ok(roots.any(|root| written.strip_prefix(root) == Ok(path.as_path())));
        }
        // Such a log has only the digest of the directory that its paths start from.
        let file = source.path().join(path.as_path());
        let start = file.ancestors().nth(written.components().count());
        let Some(start) = start.filter(|_| file.ends_with(written)) else {
            return Ok(false);
        };
        let digest = Digest::of(start.as_os_str().as_encoded_bytes()).to_string();
        Ok(context
            .facts
            .metadata(log)?
            .contains(&(DIRECTORY_DIGEST_KEY.into(), digest)))
    }
}
