//! `.work` archives: reading them in place, verifying them, and making and unpacking them.

// Each group imports only from the groups above it.
mod defect;
mod job;
mod json;
mod space;

mod format;

mod disk;
mod read;

mod inspect;
mod write;

mod work;

mod secrets;

mod apply;
mod diff;
mod draft;
mod export;
mod import;
#[doc(hidden)]
pub mod probe;

pub use apply::{Pending, PendingChange};
pub use defect::{Code, Defect, Fault};
pub use diff::{Change, Difference, PathChange, SubjectChange, diff};
pub use draft::{Drafted, draft};
pub use export::{ExportOptions, Exported, Remnant, export};
pub use import::{ImportReport, Needs, import};
pub use inspect::{Depth, Inspection, inspect};
pub use job::Job;
pub use read::Archive;
pub use read::layout::IMAGES_DIR;
pub use read::summary::Summary;
pub use secrets::Secrets;
