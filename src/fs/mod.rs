//! The kernel's side: FUSE filesystems.
