//! `search`, `grep`, `index` and `clean` through the real binary, with no mount.

mod ask;
mod cache;
mod commands;
#[path = "../common/mod.rs"]
mod common;
mod mcp;
mod meaning;
mod model;
mod sources;
mod text;
