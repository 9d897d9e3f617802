//! What does this text mean? An embedding model turns it into a vector, and similar texts get
//! similar vectors.
//!
//! The model is optional. [`model`] installs it, an [`Encoder`] runs it, and a [`Store`] keeps the
//! vectors of one source. Nothing here knows of files or passages.

mod download;
mod encoder;
mod graph;
mod key_lists;
mod loaded;
pub mod model;
mod store;
mod vector;

pub use encoder::{Encoder, Priority, Runner};
pub use key_lists::{KEYS_FILE, KeyLists};
pub use loaded::{encoder, unload_encoder};
pub use store::{Key, STORE_FILE, Store};
pub use vector::Vector;
