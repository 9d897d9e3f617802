//! The full mount, one named corner per test, each with and without kernel passthrough.

#[path = "../common/mod.rs"]
mod common;

mod both_sides;
mod files;
mod load;
mod locks;
mod moves;
mod names;
mod onlookers;
mod options;
mod provenance;
mod rig;
mod watchers;
