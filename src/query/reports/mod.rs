//! SQL, views and the like.

use super::{Context, Format, Outcome, Output};
use crate::tree::Kind;
use crate::{Error, RelPath, Result};

#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub enum Report {
    Sql(String),
}

pub enum Resolved {
    Dir,
    File(Report, Format),
}

pub fn run(_: &Report, _: &Context<'_>, _: &mut Output<'_>) -> Result<Outcome> {
    Err(Error::new(libc::ENOSYS, "reports are not built yet"))
}

pub fn resolve(_: &RelPath, _: &Context<'_>) -> Result<Resolved> {
    Err(Error::new(libc::ENOSYS, "reports are not built yet"))
}

pub fn list(_: &RelPath, _: &Context<'_>) -> Result<Vec<(Vec<u8>, Kind)>> {
    Err(Error::new(libc::ENOSYS, "reports are not built yet"))
}
