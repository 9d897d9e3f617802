//! `.work` archives: reading them in place, proving them whole, and making and unpacking them.

mod defect;
mod format;
mod json;
mod read;
mod space;

pub use defect::{Code, Defect, Fault};
pub use read::Archive;
pub use read::layout::IMAGES_DIR;
