//! Real directories: reading one into an archive, and making one from it.

pub mod capture;
pub mod restore;
pub mod staging;
