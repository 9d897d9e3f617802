//! The command line: arguments in, an exit status out.

mod agent;
mod archive;
mod ask;
mod history;
mod manual;
mod model;
mod mount;
mod progress;
mod query;
mod report;
mod target;
mod workspace;

use std::fmt::Display;
use std::io::{self, Write};
use std::process::ExitCode;

use clap::{Parser, Subcommand};

use crate::escape::Escaped;
use crate::{ErrorKind, Result};

const ABOUT: &str =
    "Mount an AI agent's workspace or .work archive, and search it through indexes/.

The exit status is 0 for success, 1 for a negative answer (no match, a degraded workspace, an \
invalid archive, a difference) and 2 for an error.";

/// Mount an AI agent's workspace or .work archive, and search it through indexes/
#[derive(Parser)]
#[command(name = "workfs", version, max_term_width = 100, long_about = ABOUT)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    #[command(flatten)]
    Mount(mount::Command),
    #[command(flatten)]
    Query(query::Command),
    #[command(flatten)]
    Model(model::Command),
    #[command(flatten)]
    Report(report::Command),
    #[command(flatten)]
    History(history::Command),
    #[command(flatten)]
    Agent(agent::Command),
    #[command(flatten)]
    Workspace(workspace::Command),
    #[command(flatten)]
    Archive(archive::Command),
    #[command(flatten)]
    Manual(manual::Command),
}

/// How a command that did its work ended.
enum Exit {
    Success,
    /// No match, a degraded workspace, an invalid archive or a difference.
    Negative,
    /// The status of a program that was run for the user.
    Child(u8),
}

impl Exit {
    fn success_if(positive: bool) -> Self {
        if positive {
            Self::Success
        } else {
            Self::Negative
        }
    }

    /// The same, once the reasons were `printed`. `| head` must not turn a verdict into success.
    fn verdict(positive: bool, printed: io::Result<()>) -> Result<Self> {
        match printed {
            Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
            _ => Ok(Self::success_if(positive)),
        }
    }
}

/// Runs the command in the process's arguments. Only this function picks the exit status.
pub fn main() -> ExitCode {
    crate::query::reports::serve_statement_if_asked();
    let arguments = mount::as_mount_command(std::env::args_os().collect(), Command::has_subcommand);
    match run(
        Cli::parse_from(query::protect_question(query::protect_exclusions(
            arguments,
        )))
        .command,
    ) {
        Ok(Exit::Success) => ExitCode::SUCCESS,
        Ok(Exit::Negative) => ExitCode::from(1),
        Ok(Exit::Child(status)) => ExitCode::from(status),
        // The reader has what it wanted, as with `| head`.
        Err(error) if error.kind() == ErrorKind::Os(libc::EPIPE) => ExitCode::SUCCESS,
        Err(error) => {
            say(error);
            ExitCode::from(2)
        }
    }
}

fn run(command: Command) -> Result<Exit> {
    match command {
        Command::Mount(command) => command.run(),
        Command::Query(command) => command.run(),
        Command::Model(command) => command.run(),
        Command::Report(command) => command.run(),
        Command::History(command) => command.run(),
        Command::Agent(command) => command.run(),
        Command::Workspace(command) => command.run(),
        Command::Archive(command) => command.run(),
        Command::Manual(command) => command.run(),
    }
}

/// Writes one line to stderr. Whatever names it holds cannot command the terminal.
fn say(text: impl Display) {
    let _ = writeln!(
        io::stderr(),
        "workfs: {}",
        Escaped(text.to_string().as_bytes())
    );
}

fn count(number: u64, one: &str, many: &str) -> String {
    format!("{number} {}", if number == 1 { one } else { many })
}
