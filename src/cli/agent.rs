//! `mcp` and `skill`: the ways in for an agent.

use std::io::{Write, stdout};

use super::Exit;
use super::target::SourcesArg;
use crate::{Result, mcp};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Serve ask, search, grep, read and log to an agent, by the Model Context Protocol on stdio
    #[command(after_help = "Examples:
  claude mcp add workfs -- workfs mcp --project --sessions
  workfs mcp -C ~/notes -C team.work")]
    Mcp(SourcesArg),
    /// Print a SKILL.md that teaches an agent to use workfs
    #[command(after_help = "Example:
  mkdir -p .agents/skills/workfs && workfs skill > .agents/skills/workfs/SKILL.md")]
    Skill,
}

impl Command {
    pub(super) fn run(self) -> Result<Exit> {
        match self {
            Self::Mcp(sources) => mcp::serve(sources.selection()?)?,
            Self::Skill => stdout().write_all(include_bytes!("SKILL.md"))?,
        }
        Ok(Exit::Success)
    }
}
