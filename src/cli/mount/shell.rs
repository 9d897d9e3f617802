//! `workfs shell`: a mount that lasts as long as one program.

use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};

use rustix::process::{Pid, Signal, kill_process};
use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM};
use signal_hook::iterator::SignalsInfo;
use signal_hook::iterator::exfiltrator::WithRawSiginfo;

use crate::cli::target::ProjectArg;
use crate::cli::{Exit, say};
use crate::daemon::Lease;
use crate::{Error, Result};

const HINTS: &str = "\
Try:  cat 'indexes/hits/some words.txt'      matching lines, best first
      ls 'indexes/search/some words/'        the matching files themselves
      cat indexes/README.md                  all the rest; `exit` leaves";

#[derive(clap::Args)]
pub struct Args {
    /// A directory or .work file
    source: PathBuf,
    #[command(flatten)]
    project: ProjectArg,
    /// What to run in the source's root [default: $SHELL]
    #[arg(last = true)]
    command: Vec<OsString>,
}

impl Args {
    pub fn run(self) -> Result<Exit> {
        let lease = Lease::take(&self.project.at(&self.source)?)?;
        lease.notes.iter().for_each(say);
        let exit = self.run_in(&lease.root);
        lease.release().and(exit)
    }

    fn run_in(&self, root: &Path) -> Result<Exit> {
        let shell = std::env::var_os("SHELL")
            .filter(|shell| !shell.is_empty())
            .unwrap_or_else(|| "sh".into());
        let is_interactive = self.command.is_empty() && io::stdin().is_terminal();
        if is_interactive {
            eprintln!("{HINTS}");
        }
        let (program, arguments) = self.command.split_first().unwrap_or((&shell, &[]));
        let mut command = Command::new(program);
        command.args(arguments).current_dir(root).env("PWD", root);
        // Otherwise git stops looking for its repository at the edge of a mount.
        command.env("GIT_DISCOVERY_ACROSS_FILESYSTEM", "1");
        let status = supervise(&mut command, is_interactive).map_err(|error| {
            let program = crate::escape::Escaped(program.as_bytes());
            Error::new(error.kind(), format!("cannot run {program}: {error}"))
        })?;
        let code = status.code().or(status.signal().map(|signal| 128 + signal));
        Ok(Exit::Child(code.unwrap_or(1) as u8))
    }
}

/// Runs `command` to its end, and passes on the signals that are meant to end it.
fn supervise(command: &mut Command, is_interactive: bool) -> Result<ExitStatus> {
    let mut signals =
        SignalsInfo::<WithRawSiginfo>::new([SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM])?;
    let mut child = command.spawn()?;
    loop {
        if let Some(status) = child.try_wait()? {
            return Ok(status);
        }
        for received in signals.wait() {
            let signal = match received.si_signo {
                SIGCHLD => continue,
                // The terminal has sent these to the child too.
                SIGINT | SIGQUIT if received.si_code == libc::SI_KERNEL => continue,
                // An interactive shell ignores all the others.
                _ if is_interactive => Signal::HUP,
                number => Signal::from_named_raw(number).unwrap_or(Signal::TERM),
            };
            // A child that has become another user's cannot be signalled, and is waited for.
            let _ = kill_process(Pid::from_child(&child), signal);
        }
    }
}
