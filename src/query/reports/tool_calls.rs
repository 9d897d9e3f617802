//! From a file, or a change to it, to the tool call that wrote it.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;

use super::conversations;
use crate::extract::conversation::{DIRECTORY_DIGEST_KEY, ToolWrite};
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
#[derive(Clone)]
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

/// The calls in any source's logs that wrote `path` of the first source, newest first.
pub fn writing(path: &RelPath, sources: &[Context<'_>]) -> Result<Vec<ToolCall>> {
    Finder::new(sources).writing(path)
}

/// For each change, given by its path and its time in nanoseconds, the call that wrote that path
/// at that moment.
pub fn behind<'a>(
    changes: impl Iterator<Item = (&'a RelPath, i64)>,
    sources: &[Context<'_>],
) -> Result<Vec<Option<ToolCall>>> {
    let (mut found, mut by_path) = (Vec::new(), HashMap::<_, Vec<_>>::new());
    for (index, (path, time_ns)) in changes.enumerate() {
        by_path.entry(path).or_default().push((index, time_ns / 1_000_000));
        found.push(None);
    }
    let mut finder = Finder::new(sources);
    for (path, changes) in by_path {
        let calls = finder.writing(path)?;
        let mut pairs = Vec::new();
        for (number, call) in calls.iter().enumerate() {
            let near = |&(change, time_ms)| Some((distance(&call.write, time_ms)?, number, change));
            pairs.extend(changes.iter().filter_map(near));
        }
        // A call explains one change, so that an edit just after it is not taken for the agent's.
        pairs.sort_unstable();
        let mut unused: Vec<_> = calls.into_iter().map(Some).collect();
        for (_, call, change) in pairs {
            if found[change].is_none() {
                found[change] = unused[call].take();
            }
        }
    }
    Ok(found)
}

/// How far a moment is from the running of a call, and then from its end. `None` if it is too far.
fn distance(write: &ToolWrite, time_ms: i64) -> Option<(i64, i64)> {
    let start = write.called_ms?;
    let end = write.returned_ms.unwrap_or(start + UNANSWERED_MS).max(start);
    let outside = (time_ms - time_ms.clamp(start, end)).abs();
    (outside <= SLACK_MS).then(|| (outside, (time_ms - write.returned_ms.unwrap_or(start)).abs()))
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
            let mounted = mounts.filter(|mount| mount.source == source).map(|mount| mount.root);
            self.roots = mounted.chain([source.into()]).collect();
            let all = conversations::all(self.sources)?.into_iter();
            self.names = all.map(|it| ((it.source, it.path), it.name)).collect();
        }
        Ok(())
    }

    /// Whether `written`, as `log` names it, is `path` of the first source.
    fn is_same_file(&self, path: &RelPath, written: &Path, log: &Entry, context: &Context<'_>) -> Result<bool> {
        let source = self.sources[0].engine.source();
        if written.is_absolute() {
            let is_own_work = context.source == 0 && !context.snapshot.layout().contract_root.is_root();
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
        Ok(context.facts.metadata(log)?.contains(&(DIRECTORY_DIGEST_KEY.into(), digest)))
    }
}
