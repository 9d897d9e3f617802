//! `.work` archives: reading, inspecting, exporting, importing and comparing them.

#[path = "../common/mod.rs"]
mod common;
mod fixture;

mod conformance;
mod contexts;
mod diff;
mod export;
mod import;
mod inspect;
mod interruptions;
mod layers;
mod mounted;
mod piwork;
mod properties;
mod reading;
