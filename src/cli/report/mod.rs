//! The report commands.

use super::Exit;
use crate::Result;

#[derive(clap::Subcommand)]
pub enum Command {}

impl Command {
    pub(super) fn run(self) -> Result<Exit> {
        match self {}
    }
}
