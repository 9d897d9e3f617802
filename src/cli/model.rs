//! The commands that install and remove the embedding model.

use std::io::{Write, stdout};
use std::path::{Path, PathBuf};

use bytesize::ByteSize;

use super::{Exit, progress};
use crate::Result;
use crate::meaning::{Encoder, model};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Install or remove the model with which `ask` ranks by meaning
    #[command(
        subcommand,
        after_help = "Examples:\n  workfs model install\n  workfs model remove"
    )]
    Model(Action),
}

#[derive(clap::Subcommand)]
pub enum Action {
    /// Download the model (134 MB) and check its digests
    #[command(
        after_help = "Examples:\n  workfs model install\n  workfs model install --from ~/e5-small-v2"
    )]
    Install {
        /// Take model.safetensors and tokenizer.json from this directory
        #[arg(long, value_name = "DIR")]
        from: Option<PathBuf>,
    },
    /// Delete the model and all vectors
    #[command(after_help = "Examples:\n  workfs model remove")]
    Remove,
}

impl Command {
    pub(super) fn run(self) -> Result<Exit> {
        let Self::Model(action) = self;
        let report = match action {
            Action::Install { from } => install(from.as_deref())?,
            Action::Remove => format!("freed {}", ByteSize(model::remove()?)),
        };
        writeln!(stdout(), "{report}")?;
        Ok(Exit::Success)
    }
}

fn install(from: Option<&Path>) -> Result<String> {
    let (name, path) = (model::NAME, model::path()?);
    if from.is_none() && Encoder::load(&path).is_ok() {
        return Ok(format!("{name} is already installed"));
    }
    let bar = progress::bytes("downloading");
    model::install(from, &|bytes| {
        bar.set_length(model::DOWNLOAD_BYTES);
        bar.set_position(bytes);
    })?;
    Ok(format!("installed {name} as {}", path.display()))
}
