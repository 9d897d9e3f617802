//! Completions and the man page, from the argument definitions.

use std::io::{Write, stdout};

use clap::CommandFactory;
use clap_mangen::Man;

use super::{Cli, Exit};
use crate::Result;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print a shell's completions
    #[command(
        after_help = "Example:\n  workfs completions bash > ~/.local/share/bash-completion/completions/workfs"
    )]
    Completions { shell: clap_complete::Shell },
    /// Print the man page
    #[command(after_help = "Example:\n  workfs man | man -l -")]
    Man,
}

impl Command {
    pub(super) fn run(self) -> Result<Exit> {
        let mut text = Vec::new();
        match self {
            Self::Completions { shell } => {
                clap_complete::generate(shell, &mut Cli::command(), "workfs", &mut text)
            }
            Self::Man => man_page(&mut text)?,
        }
        stdout().write_all(&text)?;
        Ok(Exit::Success)
    }
}

/// One page for all commands, since one is all that can be printed.
fn man_page(page: &mut Vec<u8>) -> Result<()> {
    let mut cli = Cli::command().disable_help_subcommand(true);
    cli.build();
    let top = Man::new(cli.clone());
    top.render_title(page)?;
    top.render_name_section(page)?;
    top.render_synopsis_section(page)?;
    top.render_description_section(page)?;
    for command in cli
        .get_subcommands()
        .filter(|command| !command.is_hide_set())
    {
        let (man, mut sections) = (Man::new(command.clone()), Vec::new());
        man.render_synopsis_section(&mut sections)?;
        man.render_description_section(&mut sections)?;
        man.render_options_section(&mut sections)?;
        man.render_extra_section(&mut sections)?;
        writeln!(page, ".SH \"WORKFS {}\"", command.get_name().to_uppercase())?;
        for line in String::from_utf8_lossy(&sections).lines() {
            match line {
                ".SH EXTRA" => writeln!(page, ".PP\n.nf")?,
                _ if line.starts_with(".SH") => writeln!(page, ".PP")?,
                _ => writeln!(page, "{line}")?,
            }
        }
        writeln!(page, ".fi")?;
    }
    Ok(())
}
