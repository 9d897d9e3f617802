//! piwork's `.work` archives.
