//! Gives a question one fresh state of each of its sources.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::engine::{Engine, release_memory, without_panic};
use crate::index::{FactReader, Snapshot};
use crate::{Cancel, ErrorKind, Result};

/// A question that takes this long may have used far more memory than an idle mount needs.
const SLOW: Duration = Duration::from_millis(150);

/// One source of an answer, at one moment.
pub struct Context<'a> {
    /// Its place among the sources of the question.
    pub source: usize,
    /// The engine that made the snapshot.
    pub engine: &'a Engine,
    /// The files and their text, as fresh as the question.
    pub snapshot: &'a Snapshot,
    /// The facts about those same files.
    pub facts: &'a FactReader,
    /// Set once nobody waits for the answer.
    pub cancel: &'a Cancel,
}

/// Runs `work` on a fresh state of each engine's source. If an index proves to be damaged, this
/// rebuilds it and runs `work` again.
pub fn with_fresh<T>(
    engines: &[Arc<Engine>],
    cancel: &Cancel,
    mut work: impl FnMut(&[Context<'_>]) -> Result<T>,
) -> Result<T> {
    let began = Instant::now();
    let mut may_retry = true;
    let result = loop {
        let states = engines.iter().map(|engine| fresh_state(engine, cancel));
        let states = states.collect::<Result<Vec<_>>>()?;
        let sources: Vec<_> = (engines.iter().zip(&states).enumerate())
            .map(|(source, (engine, (snapshot, facts)))| Context {
                source,
                engine,
                snapshot,
                facts,
                cancel,
            })
            .collect();
        let result = without_panic(|| work(&sources));
        let is_mended = |kind| match kind {
            // Another question's rebuild took the catalog away.
            ErrorKind::Outdated => true,
            ErrorKind::Damaged | ErrorKind::Panic => rebuild_damaged(&sources),
            _ => false,
        };
        match result {
            Err(error) if std::mem::take(&mut may_retry) && is_mended(error.kind()) => {}
            result => break result,
        }
    };
    if began.elapsed() > SLOW {
        release_memory();
    }
    result
}

fn fresh_state(engine: &Engine, cancel: &Cancel) -> Result<(Arc<Snapshot>, FactReader)> {
    let (mut failed_before, mut may_rebuild) = (None, true);
    loop {
        let snapshot = engine.fresh(cancel)?;
        let error = match snapshot.facts() {
            Ok(facts) => return Ok((snapshot, facts)),
            Err(error) => error,
        };
        // A newer snapshot will do, but the same one would fail for ever.
        let is_stuck = failed_before.replace(snapshot.generation()) == Some(snapshot.generation());
        match error.kind() {
            ErrorKind::Outdated if !is_stuck => {}
            ErrorKind::Outdated | ErrorKind::Damaged if std::mem::take(&mut may_rebuild) => {
                engine.rebuild()
            }
            _ => return Err(error),
        }
    }
}

/// Says whether any index was really damaged. If none is, the failure has another cause.
fn rebuild_damaged(sources: &[Context<'_>]) -> bool {
    let damaged = sources.iter().filter(|source| source.snapshot.is_damaged());
    damaged.map(|source| source.engine.rebuild()).count() > 0
}
