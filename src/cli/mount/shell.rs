//! `workfs shell`: a mount that lasts as long as one program.

use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};

use rustix::fs::Access;
use rustix::process::{Pid, Signal, kill_process};
use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM};
use signal_hook::iterator::SignalsInfo;
use signal_hook::iterator::exfiltrator::WithRawSiginfo;

use super::print_notes;
use crate::cli::Exit;
use crate::cli::target::Target;
use crate::daemon::{self, Options, Order};
use crate::projection::DIR_NAME;
use crate::{Context, Error, Result};

const HINTS: &str = "\
Try:  cat 'indexes/hits/some words.txt'      matching lines, best first
      ls 'indexes/search/some words/'        the matching files themselves
      cat indexes/README.md                  all the rest; `exit` leaves";

#[derive(clap::Args)]
pub struct Args {
    /// A directory or .work file
    source: PathBuf,
    /// What to run in the source's root [default: $SHELL]
    #[arg(last = true)]
    command: Vec<OsString>,
}

impl Args {
    pub fn run(self) -> Result<Exit> {
        let source = Target::at(&self.source)?.source;
        let is_dir = source.is_dir();
        let mut running = daemon::mounts()?.into_iter();
        // A directory has one mount at a time, and that one is not ours to take away.
        if let Some(mount) =
            running.find(|mount| is_dir && mount.source == source && !mount.is_dead())
        {
            eprintln!(
                "workfs: using the mount on {}, which stays",
                mount.point.display()
            );
            return self.run_in(&mount.root);
        }
        // In place, git finds the repository above a workspace. An archive has no such place, and
        // nobody can mount inside a directory that they cannot write.
        let indexes = source.join(DIR_NAME);
        let place = if indexes.exists() { &indexes } else { &source };
        let in_place = is_dir && rustix::fs::access(place, Access::WRITE_OK).is_ok();
        let private = tempfile::Builder::new()
            .prefix("workfs-")
            .permissions(PermissionsExt::from_mode(0o700))
            .tempdir()
            .context("cannot make a mount point")?
            // Never by a recursive removal, which could reach into the mount.
            .keep();
        let point =
            (!in_place).then(|| private.join(source.file_stem().unwrap_or("root".as_ref())));
        let order = Order {
            source,
            point,
            options: Options::default(),
        };
        let exit = daemon::launch(&order, true).and_then(|(started, tether)| {
            print_notes(&started);
            let exit = self.run_in(Path::new(&started.root));
            tether.cut().and(exit)
        });
        let _ = std::fs::remove_dir(private);
        exit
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
            Error::new(error.errno(), format!("cannot run {program}: {error}"))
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
