//! `search`, `grep`, `index` and `clean` through the real binary, with no mount.

mod cache;
mod commands;
#[path = "../common/mod.rs"]
mod common;
mod model;
