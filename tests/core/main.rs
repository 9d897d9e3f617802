//! The engine, queries and the projection, in this process and with no kernel.

mod equals_scratch;
mod fixture;
mod grep_differential;
mod languages;
mod projection;
mod queries;
mod words;
