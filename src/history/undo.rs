//! What must be put back, and what stands in the way?

use std::collections::BTreeMap;
use std::sync::Arc;

use super::journal::touching;
use super::past::{net_effects, start_of};
use super::{Change, Difference, Journal, Missing, Moment, Version, When};
use crate::source::Source;
use crate::{Error, ErrorKind, RelPath, Result};

/// Changes to a directory that follow one another this closely are one command's, in nanoseconds.
const ONE_COMMAND: i64 = 1_000_000_000;

/// What to undo.
#[derive(Clone, Debug, Default)]
pub struct Undo<'a> {
    /// Files and directories. With none, everything.
    pub paths: &'a [RelPath],
    /// The moment to go back to. Without one, each path gets its previous version.
    pub at: Option<&'a When>,
    /// Only the changes of this `WORKFS_ACTOR`.
    pub actor: Option<&'a str>,
}

/// One file to put back.
#[derive(Clone, Debug)]
pub struct Step {
    /// What it holds, and is to hold.
    pub difference: Difference,
    /// Directories that were made after this time go when they are left empty.
    pub since_ns: i64,
    /// Where the file was before it was last moved here.
    pub moved_from: Option<RelPath>,
    /// Why it must be left as it is.
    pub refusal: Option<String>,
}

impl Journal {
    /// The steps of `undo` in `source`. Removals come first, since they may make way for the others.
    pub fn plan(self: &Arc<Self>, source: &Source, undo: &Undo<'_>) -> Result<Vec<Step>> {
        let everything = [RelPath::root()];
        let tops = if undo.paths.is_empty() {
            &everything
        } else {
            undo.paths
        };
        let at = undo.at.map(|when| self.moment(when)).transpose()?;
        let mut steps = BTreeMap::new();
        for top in tops {
            self.check_recorded(top)?;
            let found = match (at, undo.paths) {
                (None, [_, ..]) => self.steps_to_previous(top, undo.actor)?,
                (at, _) => self.steps_to(top, at.unwrap_or(Moment { last_id: 0 }), undo.actor)?,
            };
            steps.extend(found.into_iter().map(|it| (it.difference.path.clone(), it)));
        }
        let mut steps = Vec::from_iter(steps.into_values());
        steps.retain(|step| !step.difference.is_empty());
        if let Some((when, moment)) = undo.at.zip(at) {
            let mut was_skipped = self.at(moment).skip_rules(source)?;
            steps.retain(|step| undo.actor.is_some() || !was_skipped(&step.difference.path));
            let time_ns = self.read(|db| when.time_ns(db))?;
            for step in &mut steps {
                step.since_ns = time_ns.unwrap_or(step.since_ns);
            }
        }
        for step in steps.iter_mut().filter(|step| step.refusal.is_none()) {
            let mut needed = step.difference.clone();
            if self.can_still_keep(needed.now.as_ref())? {
                needed.now = None;
            }
            step.refusal = self.why_incomplete(&needed)?;
        }
        steps.sort_by_key(|step| step.difference.then.is_some());
        Ok(steps)
    }

    /// Whether a file's present `version` is not kept, for a reason that need not stop a restore.
    pub(super) fn can_still_keep(&self, version: Option<&Version>) -> Result<bool> {
        let why = version.map(|it| self.why_missing(it)).transpose()?;
        Ok(matches!(
            why,
            Some(Some(Missing::NotKept | Missing::DiskFull))
        ))
    }

    fn steps_to(&self, top: &RelPath, moment: Moment, actor: Option<&str>) -> Result<Vec<Step>> {
        let changes = self.read(|db| touching(db, top, moment.last_id))?;
        let mut by_path = BTreeMap::<&RelPath, Vec<Change>>::new();
        for change in &changes {
            for (path, ..) in change.effects().filter(|(path, ..)| path.starts_with(top)) {
                // Whatever others did to a file before the actor touched it stays.
                let is_undone = actor.is_none_or(|actor| change.origin.actor() == Some(actor));
                if is_undone || by_path.contains_key(path) {
                    by_path.entry(path).or_default().push(change.clone());
                }
            }
        }
        let since_ns = self.read(|db| start_of(db, moment))?;
        let step = |(path, changes): (&RelPath, Vec<Change>)| {
            let is_others = |change: &&Change| actor.is_some() && change.origin.actor() != actor;
            let other = changes.iter().rfind(is_others);
            Some(Step {
                difference: net_effects(&changes, moment).remove(path)?,
                since_ns,
                moved_from: changes.iter().rev().find_map(|it| it.old_path.clone()),
                refusal: other.map(|it| format!("changed since by @{} {}", it.id, it.author())),
            })
        };
        Ok(by_path.into_iter().filter_map(step).collect())
    }

    fn steps_to_previous(&self, top: &RelPath, actor: Option<&str>) -> Result<Vec<Step>> {
        let none = || {
            Error::new(
                ErrorKind::NotFound,
                format!("{top} has no previous version"),
            )
        };
        let changes = self.read(|db| touching(db, top, 0))?;
        let last = changes.last().ok_or_else(none)?;
        let mut steps = if last.effects().any(|(path, ..)| path == top) {
            let now = self.current(top)?;
            let mut versions = self.versions(top)?.into_iter().map(|it| it.version);
            let then = versions.nth_back(now.is_some().into()).ok_or_else(none)?;
            vec![Step {
                difference: Difference {
                    path: top.clone(),
                    then: Some(then),
                    now,
                },
                since_ns: last.time_ns,
                moved_from: None,
                refusal: None,
            }]
        } else {
            let last_id = start_of_last_command(&changes) - 1;
            self.steps_to(top, Moment { last_id }, None)?
        };
        if actor.is_some() && last.origin.actor() != actor {
            let refusal = format!("last changed by @{} {}", last.id, last.author());
            steps
                .iter_mut()
                .for_each(|step| step.refusal = Some(refusal.clone()));
        }
        Ok(steps)
    }
}

impl Step {
    /// Fails with the reason for which the file must be left as it is, if there is one.
    pub fn check(&self) -> Result<()> {
        self.refusal
            .as_ref()
            .map_or(Ok(()), |why| Err(Error::other(why)))
    }
}

/// The id at which the last run of like `changes` began: close in time, by one writer, of one
/// kind, and each to another file.
fn start_of_last_command(changes: &[Change]) -> i64 {
    let mut paths = rustc_hash::FxHashSet::default();
    let mut run = changes.iter().rev();
    let Some(mut first) = run.next() else {
        return 1;
    };
    for change in run {
        paths.insert(&first.path);
        let is_alike = (&change.origin, change.kind) == (&first.origin, first.kind);
        if !is_alike || first.time_ns - change.time_ns > ONE_COMMAND || paths.contains(&change.path)
        {
            break;
        }
        first = change;
    }
    first.id
}
