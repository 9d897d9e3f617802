//! indexes/.
