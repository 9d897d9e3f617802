//! The full mount: every operation goes to the real file, and `indexes/` to the virtual directory.
//! A mount in place uses it for the real files of `indexes/` alone, and watches nothing.
//!
//! `docs/semantics.md` has its promises. Each module uses only those above it:
//!
//! | Modules | Job |
//! |---|---|
//! | `stat`, `file_io`, `creator`, `writers`, `locks`, `handles` | Real files, and who uses them |
//! | `names` | The kernel's inodes and their names, with no system call |
//! | `path_queue`, `notifier`, `watcher` | inotify on the source, and the thread that passes changes on |
//! | `core`, `real_indexes`, `credits` | The state that all threads share |
//! | `events` | A change in the source invalidates the kernel's caches |
//! | `resolve`, `lookup` | From a node to its file, and from a name to a node |
//! | `entries`, `page_cache`, `attributes`, `data`, `open` | The operations |
//! | `reply`, `listing`, `locking`, `filesystem`, `routing`, `requests` | FUSE requests and their replies |

mod attributes;
mod core;
mod creator;
mod credits;
mod data;
mod entries;
mod events;
mod file_io;
mod filesystem;
mod handles;
mod listing;
mod locking;
mod locks;
mod lookup;
mod names;
mod notifier;
mod open;
mod page_cache;
mod path_queue;
mod real_indexes;
mod reply;
mod requests;
mod resolve;
mod routing;
mod stat;
mod watcher;
mod writers;

pub use self::core::Options;
pub use self::filesystem::{CacheUpdater, Passthrough};
