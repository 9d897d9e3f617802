//! What does this file say? Pure functions from text to facts.
