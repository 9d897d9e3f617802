//! A FUSE filesystem and indexer for AI agents' workspaces.

// Each group imports only from the groups above it.
mod cancel;
mod digest;
mod dirs;
mod error;
mod escape;
mod path;

pub mod tree;

pub mod workspace;

pub mod archive;

pub mod extract;

pub mod index;
pub mod journal;
pub mod source;
pub mod watch;

pub mod engine;

pub mod query;

pub mod projection;

pub mod fs;

pub mod daemon;

#[doc(hidden)]
pub mod cli;

pub use cancel::Cancel;
pub use digest::{Digest, Hasher};
pub use error::{Context, Error, Result};
pub use path::RelPath;
