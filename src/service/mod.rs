//! Which process has the engine of a source? It is found by the source, and needs no mount.
//!
//! A mount's daemon and `workfs mcp` each run a [`Server`]. A command tries [`ask`] first, and
//! starts engines of its own if nobody answers.

mod cache;
mod client;
mod selection;
mod server;
pub mod socket;
mod target;
mod through_mount;

use std::io::Write;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub use cache::EngineCache;
pub use client::{ask, is_served, progress, take_over};
pub use selection::{Selection, find_path};
pub use server::{Role, Server};
pub use target::{Address, Target, resolved};
pub use through_mount::{REQUESTS, index_status};

use crate::engine::{Engine, Mode};
use crate::render::Outcome;
use crate::{Cancel, Request, Result};

/// An engine for each target: the one that `live` has, or else one for a single question.
pub fn engines_for(
    targets: &[Target],
    live: impl Fn(&Target) -> Option<Arc<Engine>>,
) -> Result<Vec<Arc<Engine>>> {
    let start = |target: &Target| match live(target) {
        Some(engine) => Ok(engine),
        None => Ok(Engine::start(target.open()?, Mode::Once)),
    };
    targets.iter().map(start).collect()
}

/// Answers `request` from what [`engines_for`] gave.
pub fn run(
    request: &Request,
    engines: &[Arc<Engine>],
    out: &mut dyn Write,
    cancel: &Cancel,
) -> Result<Outcome> {
    // An engine keeps its index locked from its first use. Without one order for all,
    // `-C A -C B` and `-C B -C A` could wait for each other.
    if engines.len() > 1 {
        let mut ordered: Vec<_> = engines.iter().collect();
        ordered.sort_by_cached_key(|engine| engine.source().key());
        for engine in ordered {
            engine.fresh(cancel)?;
        }
    }
    request.run(engines, out, cancel)
}

#[derive(Serialize, Deserialize)]
enum Call {
    /// Gives an `Option<Outcome>`: `None` unless the server has an engine for every source.
    Query(Query),
    /// Gives what [`crate::engine::Engine::progress`] does.
    Progress(Address),
    /// Gives `()` once a server that is no mount has closed this engine.
    Release(Address),
}

#[derive(Serialize, Deserialize)]
struct Query {
    /// One for each root of the request.
    sources: Vec<Address>,
    request: Request,
}
