//! Real mounts, driven through the real binary and the programs that people use on them.

#[path = "../common/mod.rs"]
mod common;

mod archives;
mod ask;
mod bad_input;
mod faults;
mod filesystems;
mod fixture;
mod fleet_pi;
mod history;
mod history_model;
mod indexes;
mod journal;
mod lifecycle;
mod sandboxes;
mod shell;
mod slow_queries;
mod tree_tools;
mod users;
