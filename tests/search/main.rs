//! `search`, `grep`, `index` and `clean` through the real binary, with no mount.

mod ask;
mod cache;
mod commands;
#[path = "../common/mod.rs"]
mod common;
mod meaning;
mod model;
mod text;
