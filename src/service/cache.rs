//! Engines that a long-running process keeps live, without a mount.

use std::io::Write;
use std::sync::Arc;

use parking_lot::Mutex;

use super::{Role, Server, Target, ask, engines_for, is_served, run, socket};
use crate::engine::{Engine, Mode};
use crate::render::Outcome;
use crate::{Cancel, Request, Result, dirs};

/// Has a live engine for each source that no other process has one for, and serves it to commands.
pub struct EngineCache {
    server: Arc<Server>,
    starting: Mutex<()>,
}

impl EngineCache {
    pub fn new() -> Self {
        Self {
            server: Server::new(Role::Cache),
            starting: Mutex::default(),
        }
    }

    /// Starts the engines that `targets` lack, and closes those of sources that were replaced.
    pub fn keep(&self, targets: &[Target]) -> Result<()> {
        let _alone = self.starting.lock();
        let addresses = targets.iter().map(Target::address);
        let addresses = addresses.collect::<Result<Vec<_>>>()?;
        self.server.retain(|address| addresses.contains(address));
        for (target, address) in targets.iter().zip(addresses) {
            if self.server.engine(&address).is_some() || is_served(&address) {
                continue;
            }
            // While a mount starts, or in a sandbox, each question has engines of its own.
            let lock = socket::directory().ok().filter(|it| it.try_lock().is_ok());
            if lock.is_none() || !dirs::is_cache_writable() || is_served(&address) {
                continue;
            }
            let engine = Engine::start(target.open()?, Mode::Live);
            self.server.add(address.clone(), engine);
            if let Err(error) = self.server.listen(&address) {
                log::warn!("commands cannot share the index: {error}");
            }
        }
        Ok(())
    }

    /// Answers `request` about `targets` into a new `W`, which is returned even after an error.
    pub fn answer<W: Write + Default>(
        &self,
        targets: &[Target],
        request: &Request,
        cancel: &Cancel,
    ) -> (W, Result<Outcome>) {
        let live = |target: &Target| self.server.engine(&target.address().ok()?);
        let count_live = || targets.iter().filter_map(live).count();
        loop {
            let mut out = W::default();
            let were_live = count_live();
            if live(&targets[0]).is_none()
                && let Some(outcome) = ask(targets, request, &mut out).transpose()
            {
                return (out, outcome);
            }
            out = W::default();
            let outcome = engines_for(targets, live)
                .and_then(|engines| run(request, &engines, &mut out, cancel));
            // Otherwise a mount took an engine over halfway.
            if outcome.is_ok() || count_live() >= were_live {
                return (out, outcome);
            }
        }
    }

    /// Returns once every engine is closed.
    pub fn close(&self) {
        let _alone = self.starting.lock();
        self.server.close();
    }
}
