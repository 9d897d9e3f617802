//! Writes an archive from a manifest and the blobs that it may draw on.

mod batch;
mod output;
pub mod pool;
mod smallest;

pub use output::Output;
pub use smallest::smallest_work;
