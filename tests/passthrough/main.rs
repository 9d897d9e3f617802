//! The full mount, one named corner per test, each with and without kernel passthrough.

#[path = "../common/mod.rs"]
mod common;

mod both_sides;
mod concurrent_readers;
mod containers;
mod databases;
mod files;
mod load;
mod locks;
mod moves;
mod names;
mod options;
mod page_cache;
mod provenance;
mod real_indexes;
mod rig;
mod watchers;
