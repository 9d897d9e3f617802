//! The rules of the `.work` format. Nothing here touches a file.

pub mod decoder;
pub mod fields;
pub mod history;
pub mod image;
pub mod layer;
pub mod limits;
pub mod listing;
pub mod manifest;
pub mod package;
pub mod references;
pub mod rows;
mod service;
pub mod tree;
pub mod values;
