//! Fleet Pi's `agent-workspace/` contract, version 1: what belongs where, and whether it is there.
//!
//! Real workspaces stray from the contract and any directory can be a source, so nothing else in
//! the crate depends on it being kept.

mod bootstrap;
mod bridge;
mod classify;
mod contract;
mod health;
mod locate;
mod manifest;

pub use bootstrap::bootstrap;
pub use bridge::link_settings;
pub use classify::{Category, Class, Layout, PathType, is_work};
pub use contract::{DIR_NAME, INDEXES, is_fleet_pi_database, is_required_dir, is_section};
pub use health::{Health, Severity, Status, health};
pub use locate::{contract_root, enclosing, holds_manifest, locate};
