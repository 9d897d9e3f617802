//! Which passages are near the question in meaning?

use std::thread;
use std::time::Instant;

use super::PartId;
use crate::engine::{MAX_PASSAGES, Similarities};
use crate::index::Entry;
use crate::meaning::{self, Priority, Runner, Vector, model};
use crate::query::search::Query;
use crate::query::{Context, Notes};
use crate::{Error, Result};

/// The cosine at this rank counts as nothing. No cosine by itself does: the model gives unrelated
/// texts up to 0.86.
const FLOOR_RANK: usize = 100;

pub struct Meaning {
    /// For each source.
    similarities: Vec<Similarities>,
    best: Vec<PartId>,
    /// The cosines that count as nothing and as all.
    floor: f32,
    top: f32,
    /// From 0 to 1: how far the model's opinion counts.
    pub confidence: f32,
}

/// The highest cosines, best first, each with a part that has it. Copies of a text count once.
#[derive(Default)]
struct Nearest(Vec<(f32, PartId)>);

impl Nearest {
    fn offer(&mut self, cosine: f32, part: PartId) {
        if self
            .0
            .get(FLOOR_RANK - 1)
            .is_none_or(|&(floor, _)| cosine > floor)
            && let Err(place) = self
                .0
                .binary_search_by(|(other, _)| cosine.total_cmp(other))
        {
            self.0.insert(place, (cosine, part));
            self.0.truncate(FLOOR_RANK);
        }
    }
}

impl Meaning {
    /// `None` if the answer must do without: no model, no words, or a failure that `notes` tell of.
    pub fn compare(
        text: &str,
        query: &Query,
        sources: &[Context<'_>],
        breadth: usize,
        notes: &mut Notes,
    ) -> Result<Option<Self>> {
        if !text.contains(char::is_alphanumeric) || !model::is_installed() {
            return Ok(None);
        }
        let (vector, familiarity) = match embed_and_prepare(text, sources) {
            Ok(embedded) => embedded,
            Err(error) => {
                notes.gaps.push(format!("not ranked by meaning: {error}"));
                return Ok(None);
            }
        };
        let (mut similarities, mut nearest) = (Vec::new(), Nearest::default());
        for context in sources {
            let found = context
                .engine
                .similarities(context.snapshot, context.facts, &vector)?;
            let passes = query.passing_filters(context)?;
            let source = context.source;
            for (file, index, cosine) in found.all().filter(|&(file, ..)| passes[file as usize]) {
                nearest.offer(
                    cosine,
                    PartId {
                        source,
                        file,
                        index,
                    },
                );
            }
            notes.remarks.extend(context.engine.take_vector_damage());
            similarities.push(found);
        }
        let coverage = note_coverage(&similarities, sources, notes);

        let Nearest(nearest) = nearest;
        // Among a few embedded passages the nearest need not be near, so they count for less.
        let confidence = familiarity * coverage * coverage;
        let ends = nearest
            .first()
            .zip(nearest.last())
            .filter(|_| confidence > 0.0);
        Ok(ends.map(|(&(top, _), &(floor, _))| Self {
            similarities,
            best: nearest
                .iter()
                .take(breadth)
                .map(|&(_, part)| part)
                .collect(),
            floor,
            top,
            confidence,
        }))
    }

    /// The parts that hold the nearest passages.
    pub fn best_parts(&self) -> Vec<PartId> {
        self.best.clone()
    }

    /// From 0 to 1 for each prose passage of a part, and `None` for one without a vector.
    pub fn scores(
        &self,
        source: usize,
        file: &Entry,
        part: usize,
    ) -> impl Iterator<Item = Option<f32>> {
        let scale = |cosine: f32| match cosine >= self.top {
            true => 1.0,
            false => (cosine - self.floor).max(0.0) / (self.top - self.floor).max(f32::EPSILON),
        };
        let cosines = self.similarities[source].of(file, part).iter();
        cosines.map(move |cosine| cosine.map(scale))
    }
}

/// Loading the model and loading the vectors each take a while, so they happen side by side.
fn embed_and_prepare(text: &str, sources: &[Context<'_>]) -> Result<(Vector, f32)> {
    let embed = || {
        let encoder = meaning::encoder()?;
        let vector = encoder.question(text, &Runner::new(Priority::Normal))?;
        Ok((vector, encoder.familiarity(text)))
    };
    thread::scope(|scope| {
        let embedding = thread::Builder::new().spawn_scoped(scope, embed)?;
        let began = Instant::now();
        for context in sources {
            context
                .engine
                .prepare_vectors(context.snapshot, context.facts, began);
        }
        embedding
            .join()
            .unwrap_or_else(|_| Err(Error::other("the model panicked")))
    })
}

/// Says what is not embedded, and returns the share that is.
fn note_coverage(similarities: &[Similarities], sources: &[Context<'_>], notes: &mut Notes) -> f32 {
    let statuses = similarities.iter().map(Similarities::status);
    let (embedded, passages) = statuses.fold((0, 0), |sums, status| {
        (sums.0 + status.embedded, sums.1 + status.passages)
    });
    if embedded < passages {
        let missing = passages - embedded;
        let failure = sources.iter().find_map(|it| it.engine.embedding_failure());
        let cause = failure.map_or("; `workfs index` waits for them".into(), |it| {
            format!(": {it}")
        });
        notes.gaps.push(format!(
            "{missing} of {passages} passages are not embedded yet{cause}"
        ));
    }
    if similarities.iter().any(Similarities::is_over_limit) {
        notes.gaps.push(format!(
            "only the newest {MAX_PASSAGES} passages are embedded"
        ));
    }
    embedded as f32 / passages.max(1) as f32
}
