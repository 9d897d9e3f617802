//! Questions about the past. They are answered from the history alone, whatever the index's state.

use std::sync::Arc;

use rustc_hash::FxHashSet;
use serde::{Deserialize, Serialize};

use super::grep::Pattern;
use super::reports::Inferred;
use super::{Answer, Grep, Line, Notes, Payload};
use crate::engine::Engine;
use crate::history::{
    Change, Difference, Filter, History, Journal, Summary, Thoroughness, When, no_history,
};
use crate::index::MAX_TEXT_BYTES;
use crate::workspace::INDEXES;
use crate::{Cancel, ErrorKind, RelPath, Result};

/// A question about the past of the first source.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum HistoryQuestion {
    /// Changes, newest first.
    Log(LogQuestion),
    /// All that has changed since then.
    Diff {
        /// The moment to compare with.
        since: When,
        /// The source's place in the git repository in which the patch will be applied.
        prefix: RelPath,
    },
    /// Lines that past versions had, and their files have no more.
    Grep(Grep),
    /// Brings the history up to date, and answers with what it holds.
    Summary(Thoroughness),
}

/// Which changes to show.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct LogQuestion {
    /// Those at or below this path.
    pub path: RelPath,
    /// Those after this moment.
    pub since: Option<When>,
    /// Those of this `WORKFS_ACTOR`.
    pub actor: Option<String>,
    /// The newest so many.
    pub limit: Option<usize>,
    /// With the patch of each.
    pub patches: bool,
    /// With the tool call behind each, which takes the indexes of all sources.
    pub tool_calls: bool,
}

impl HistoryQuestion {
    /// Whether [`answer`] gives only a part of the answer.
    pub fn needs_index(&self) -> bool {
        matches!(self, Self::Log(log) if log.tool_calls)
    }
}

/// The answer to a [`HistoryQuestion`].
pub enum HistoryAnswer {
    /// Changes, newest first.
    Log {
        /// The rows of the journal.
        changes: Vec<Change>,
        /// The tool calls behind them, if those are wanted.
        inferred: Inferred,
        /// Has their contents, if patches are wanted.
        patches: Option<Arc<Journal>>,
    },
    /// Files that are not as they were.
    Diff {
        /// Only those of which both contents are kept.
        differences: Vec<Difference>,
        /// What to put before each path.
        prefix: RelPath,
        /// Has their contents.
        journal: Arc<Journal>,
    },
    /// Matching lines, in files under `indexes/history/`.
    Lines(Vec<Line>),
    /// What the history holds.
    Summary(Summary),
}

/// Answers `question` about the source of `engine`.
pub fn answer(
    question: &HistoryQuestion,
    engine: &Engine,
    cancel: &Cancel,
) -> Result<Answer<'static>> {
    let thoroughness = match question {
        HistoryQuestion::Log(LogQuestion { patches: false, .. }) => Thoroughness::Changes,
        HistoryQuestion::Summary(thoroughness) => *thoroughness,
        _ => Thoroughness::Contents,
    };
    let mut notes = Notes::default();
    let journal = match engine.journal(thoroughness, cancel) {
        // On a full disk the past can still be read. Commands that write ask for the summary.
        Err(error)
            if error.kind() == ErrorKind::NoSpace
                && !matches!(question, HistoryQuestion::Summary(_)) =>
        {
            notes
                .gaps
                .push(format!("the latest changes are missing: {error}"));
            engine
                .history()
                .and_then(History::recorded_so_far)
                .ok_or(error)?
        }
        journal => journal?.ok_or_else(no_history)?,
    };
    let answer = match question {
        HistoryQuestion::Log(question) => HistoryAnswer::Log {
            changes: log(question, &journal, &mut notes)?,
            inferred: Inferred::new(),
            patches: question.patches.then_some(journal),
        },
        HistoryQuestion::Diff { since, prefix } => HistoryAnswer::Diff {
            differences: diff(since, &journal, engine, &mut notes)?,
            prefix: prefix.clone(),
            journal,
        },
        HistoryQuestion::Grep(question) => {
            HistoryAnswer::Lines(grep(question, &journal, engine, cancel, &mut notes)?)
        }
        HistoryQuestion::Summary(_) => HistoryAnswer::Summary(journal.summary()?),
    };
    let payload = Payload::History(answer);
    Ok(Answer { payload, notes })
}

fn log(question: &LogQuestion, journal: &Journal, notes: &mut Notes) -> Result<Vec<Change>> {
    let since = question.since.as_ref().map(|it| journal.nearest_moment(it));
    let (since, shortfall) = since.transpose()?.unzip();
    let changes = journal.changes(&Filter {
        path: question.path.clone(),
        since,
        actor: question.actor.as_deref(),
        limit: question.limit,
    })?;

    let is_behind = !notes.gaps.is_empty();
    let summary = journal.summary()?;
    let reaches_start = question.limit != Some(changes.len()) && shortfall != Some(None);
    let lacks_oldest = reaches_start && summary.has_dropped_changes;
    if lacks_oldest {
        let start = &summary.since;
        notes
            .gaps
            .push(format!("the changes before {start} were dropped"));
    }
    let thinned = changes.iter().filter(|change| change.dropped_id.is_some());
    let thinned = std::collections::BTreeSet::from_iter(thinned.map(|change| &change.path));
    for path in thinned {
        notes.gaps.push(format!(
            "some changes to {path} were dropped, since it has so many"
        ));
    }
    if changes.is_empty() && !is_behind {
        let path = Some(&question.path).filter(|path| !path.is_root());
        let what = path.map(|path| format!(" to {path}")).unwrap_or_default();
        let who = question.actor.as_ref().map(|actor| format!(" by {actor}"));
        let start = match &question.since {
            Some(when) if !reaches_start => when.to_string(),
            _ if lacks_oldest => summary.since,
            _ => format!("the journal began at {}", summary.since),
        };
        let who = who.unwrap_or_default();
        notes
            .remarks
            .push(format!("no changes{what}{who} since {start}"));
    }
    Ok(changes)
}

fn diff(
    since: &When,
    journal: &Arc<Journal>,
    engine: &Engine,
    notes: &mut Notes,
) -> Result<Vec<Difference>> {
    let (moment, shortfall) = journal.nearest_moment(since)?;
    notes.gaps.extend(shortfall);
    let mut shown = Vec::new();
    for difference in journal.differences(engine.source(), moment)? {
        match journal.why_incomplete(&difference)? {
            Some(why) => notes
                .gaps
                .push(format!("{} is left out: {why}", difference.path)),
            None => shown.push(difference),
        }
    }
    Ok(shown)
}

/// Each line is given once for its file, in the newest version that had it.
fn grep(
    question: &Grep,
    journal: &Journal,
    engine: &Engine,
    cancel: &Cancel,
    notes: &mut Notes,
) -> Result<Vec<Line>> {
    let pattern = Pattern::compile(question)?;
    let matches = |content: &[u8]| {
        // A byte order mark may name another encoding.
        let text = encoding_rs::UTF_8.decode(content).0;
        if text.contains('\0') {
            return Vec::new();
        }
        let lines = text.lines().zip(1..).filter_map(|(line, number)| {
            let (_, start) = pattern.find_line(line.as_bytes(), 0)?;
            Some((number, start + 1, line.to_owned()))
        });
        lines.collect::<Vec<(u64, _, _)>>()
    };
    let (mut found, mut not_kept) = (Vec::new(), 0);
    for file in journal.replaced_versions(&question.paths)? {
        let present = engine
            .source()
            .tree()
            .read(&file.present_path, MAX_TEXT_BYTES);
        let present = matches(&present.unwrap_or_default()).into_iter();
        let mut seen = FxHashSet::from_iter(present.map(|(.., text)| text));
        let dir = RelPath::root()
            .join(INDEXES)
            .join("history")
            .join(&file.path);
        for named in file.versions.iter().rev() {
            cancel.check()?;
            let Ok(content) = journal.content(&named.version)? else {
                not_kept += 1;
                continue;
            };
            let path = dir.join(named.name(&file.path));
            let lines = matches(&content).into_iter();
            let lines = lines.filter(|(.., text)| seen.insert(text.clone()));
            found.extend(lines.map(|(line, column, text)| Line {
                source: 0,
                path: path.clone(),
                line,
                column,
                text: text.into(),
            }));
        }
    }
    if not_kept > 0 {
        notes.gaps.push(format!(
            "past versions that are not kept were not searched ({not_kept}); `workfs log -p` says why"
        ));
    }
    Ok(found)
}
