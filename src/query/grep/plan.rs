//! Which trigrams must a text have for a pattern to match in it?
//!
//! A plan may let through text that does not match, and never holds back text that does.

use std::collections::BTreeSet;

use regex_syntax::hir::{Class, Hir, HirKind};

use crate::Result;
use crate::index::text::{Segment, trigrams};

/// The most strings that are tracked for a part of a pattern.
const MAX_STRINGS: usize = 16;

/// A string is cut at this length, which keeps planning linear in the pattern.
const MAX_LENGTH: usize = 64;

/// Strings of byte classes.
type Strings = BTreeSet<Vec<u8>>;

/// A condition on a document's trigrams.
#[derive(Clone, Debug, PartialEq)]
pub enum Plan {
    /// It has all of these trigrams, each given by its classes.
    Has(Vec<[u8; 3]>),
    /// With no parts, this lets everything through.
    All(Vec<Plan>),
    Any(Vec<Plan>),
}

/// What is known of the text that a part of a pattern matches.
enum Known {
    /// It is one of these.
    Exactly(Strings),
    Only(Plan),
}

const ANYTHING: Plan = Plan::All(Vec::new());

impl Plan {
    pub fn of(hir: &Hir) -> Self {
        known(hir).into_plan()
    }

    fn any(plans: Vec<Self>) -> Self {
        if plans.contains(&ANYTHING) {
            ANYTHING
        } else {
            Self::Any(plans)
        }
    }

    fn one_of(strings: Strings) -> Self {
        let has = |string: Vec<u8>| {
            if string.len() < 3 {
                ANYTHING
            } else {
                Self::Has(string.array_windows().copied().collect())
            }
        };
        Self::any(strings.into_iter().map(has).collect())
    }

    /// Puts first the trigrams that are rarest in `sample`. Most segments are then ruled out after
    /// a few lookups.
    pub fn sort_by_rarity(&mut self, sample: &Segment) -> Result<()> {
        match self {
            Self::Has(trigrams) => {
                let counted = |it: &[u8; 3]| Ok((sample.trigram_count(it)?, *it));
                let sorted: Result<BTreeSet<_>> = trigrams.iter().map(counted).collect();
                *trigrams = sorted?.into_iter().map(|(_, trigram)| trigram).collect();
                Ok(())
            }
            Self::All(plans) | Self::Any(plans) => {
                (plans.iter_mut()).try_for_each(|plan| plan.sort_by_rarity(sample))
            }
        }
    }

    /// Those of `docs`, which are in order, that meet the condition.
    pub fn filter(&self, segment: &Segment, mut docs: Vec<u32>) -> Result<Vec<u32>> {
        match self {
            _ if docs.is_empty() => {}
            Self::Has(trigrams) => {
                for trigram in trigrams {
                    docs = in_both(docs, segment.trigram_docs(trigram)?);
                    if docs.is_empty() {
                        break;
                    }
                }
            }
            Self::All(plans) => {
                docs = plans
                    .iter()
                    .try_fold(docs, |docs, plan| plan.filter(segment, docs))?
            }
            Self::Any(plans) => {
                let each = plans.iter().map(|plan| plan.filter(segment, docs.clone()));
                docs = each.collect::<Result<Vec<_>>>()?.concat();
                docs.sort();
                docs.dedup();
            }
        }
        Ok(docs)
    }
}

fn in_both(a: Vec<u32>, b: Vec<u32>) -> Vec<u32> {
    let (mut few, many) = if a.len() < b.len() { (a, b) } else { (b, a) };
    few.retain(|doc| many.binary_search(doc).is_ok());
    few
}

impl Known {
    fn into_plan(self) -> Plan {
        match self {
            Self::Exactly(strings) => Plan::one_of(strings),
            Self::Only(plan) => plan,
        }
    }

    fn one_of(strings: impl Iterator<Item = Vec<u8>>) -> Self {
        let classes = |string: Vec<u8>| string.into_iter().map(trigrams::class).collect();
        let strings: Vec<_> = strings.take(2 * MAX_STRINGS + 1).collect();
        let is_whole = strings.len() <= 2 * MAX_STRINGS;
        let strings: Strings = strings.into_iter().map(classes).collect();
        if is_whole && strings.len() <= MAX_STRINGS {
            Self::Exactly(strings)
        } else {
            Self::Only(ANYTHING)
        }
    }
}

fn empty_string() -> Strings {
    Strings::from([Vec::new()])
}

fn known(hir: &Hir) -> Known {
    match hir.kind() {
        HirKind::Empty | HirKind::Look(_) => Known::Exactly(empty_string()),
        HirKind::Literal(literal) => Known::one_of([literal.0.to_vec()].into_iter()),
        HirKind::Class(Class::Unicode(class)) => {
            let chars = class.iter().flat_map(|range| range.start()..=range.end());
            Known::one_of(chars.map(|c| c.to_string().into_bytes()))
        }
        HirKind::Class(Class::Bytes(class)) => Known::one_of(
            class
                .iter()
                .flat_map(|range| range.start()..=range.end())
                .map(|byte| vec![byte]),
        ),
        HirKind::Capture(capture) => known(&capture.sub),
        HirKind::Repetition(repetition) => {
            match (repetition.min, repetition.max, known(&repetition.sub)) {
                (0, Some(1), Known::Exactly(strings)) => Known::Exactly(&strings | &empty_string()),
                (0, _, _) => Known::Only(ANYTHING),
                (min, _, Known::Exactly(strings)) => {
                    let repeated = (0..min.min(3)).map(|_| Known::Exactly(strings.clone()));
                    Known::Only(sequence(repeated).into_plan())
                }
                (_, _, only) => only,
            }
        }
        HirKind::Concat(parts) => sequence(parts.iter().map(known)),
        HirKind::Alternation(parts) => {
            let (mut strings, mut plans) = (Strings::new(), Vec::new());
            for part in parts.iter().map(known) {
                match part {
                    Known::Exactly(more) => strings.extend(more),
                    Known::Only(plan) => plans.push(plan),
                }
            }
            if plans.is_empty() && strings.len() <= MAX_STRINGS {
                return Known::Exactly(strings);
            }
            plans.push(Plan::one_of(strings));
            Known::Only(Plan::any(plans))
        }
    }
}

fn sequence(parts: impl Iterator<Item = Known>) -> Known {
    let (mut required, mut tails) = (Vec::new(), empty_string());
    for part in parts {
        match part {
            Known::Only(plan) => {
                required.extend([
                    Plan::one_of(std::mem::replace(&mut tails, empty_string())),
                    plan,
                ]);
            }
            Known::Exactly(next) => {
                if tails.len() * next.len() > MAX_STRINGS
                    || tails.iter().any(|tail| tail.len() > MAX_LENGTH)
                {
                    // Only their last two classes can be part of a trigram that is still to come.
                    let ends: Strings = tails
                        .iter()
                        .map(|tail| tail[tail.len().saturating_sub(2)..].to_vec())
                        .collect();
                    let ends = if ends.len() * next.len() > MAX_STRINGS {
                        empty_string()
                    } else {
                        ends
                    };
                    required.push(Plan::one_of(std::mem::replace(&mut tails, ends)));
                }
                tails = tails
                    .iter()
                    .flat_map(|tail| next.iter().map(move |next| [&tail[..], next].concat()))
                    .collect();
            }
        }
    }
    if required.is_empty() {
        return Known::Exactly(tails);
    }
    required.push(Plan::one_of(tails));
    required.retain(|plan| *plan != ANYTHING);
    Known::Only(Plan::All(required))
}
