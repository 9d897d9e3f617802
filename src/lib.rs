//! A FUSE filesystem and indexer for AI agents' workspaces and `.work` archives.
//!
//! The library does what the `workfs` command does without a mount. A [`source::Source`] is a
//! directory or an archive, whose files a [`tree::Tree`] reads. An [`engine::Engine`] keeps its
//! index fresh, [`query`] answers from that with values, and [`render`] writes them. A [`Request`]
//! does both. [`archive`] checks, writes and restores
//! archives. Indexes and journals are kept where the command keeps them.
//!
//! ```
//! use workfs::{Cancel, Request};
//! use workfs::engine::{Engine, Mode};
//! use workfs::query::{Question, Search};
//! use workfs::render::{Format, Style};
//! use workfs::source::Source;
//!
//! # let home = tempfile::tempdir()?;
//! # for name in ["XDG_CACHE_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME"] {
//! #     // SAFETY: there is no other thread yet.
//! #     unsafe { std::env::set_var(name, home.path()) };
//! # }
//! let notes = tempfile::tempdir()?;
//! let engine = Engine::start(Source::open(notes.path())?, Mode::Live);
//! std::fs::write(notes.path().join("tides.md"), "The gauges retried.")?;
//!
//! let request = Request {
//!     question: Question::Search(Search { query: "retry".into(), ..Search::default() }),
//!     style: Style { format: Format::Text, roots: vec!["/notes".into()], cwd: None },
//! };
//! let mut hits = Vec::new();
//! request.run(&[engine], &mut hits, &Cancel::default())?;
//! assert_eq!(hits, b"/notes/tides.md:1:12:The gauges retried.\n");
//! # Ok::<(), workfs::Error>(())
//! ```

#![warn(missing_docs)]

// Each group imports only from the groups above it. The hidden modules are public only for the
// binary and the tests.
mod cancel;
mod digest;
mod dirs;
mod error;
mod escape;
mod parallel;
mod patch;
mod path;
mod tick;

pub mod tree;

mod workspace;

mod mounts;

mod extract;

pub mod archive;

#[doc(hidden)]
pub mod meaning;

pub mod source;
mod watch;

#[doc(hidden)]
pub mod index;

pub mod history;

pub mod engine;

pub mod query;

pub mod render;

mod request;

mod service;

#[doc(hidden)]
pub mod projection;

mod fs;

mod daemon;
mod mcp;

#[doc(hidden)]
pub mod cli;

pub use cancel::Cancel;
pub use digest::{Digest, Hasher};
pub use error::{Context, Error, ErrorKind, Result};
pub use path::RelPath;
pub use request::Request;
