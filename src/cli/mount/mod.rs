//! `mount`, `unmount`, `status` and `shell`.

mod fstab;
mod shell;
mod status;

use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

pub use fstab::as_mount_command;

use super::target::{ProjectArg, SessionsArg};
use super::{Exit, say};
use crate::daemon::{self, Daemon, Mode, MountRequest, Options, Started};
use crate::escape::Escaped;
use crate::{Context, Result};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Mount a directory or a .work file, with indexes/ in its root
    ///
    /// Without MOUNTPOINT, a directory is mounted in place: only its indexes/ becomes a mount, and
    /// its files stay native. A .work file is mounted, read-only, on a new directory of its name.
    #[command(after_help = "Examples:
  workfs mount agent-workspace                    only agent-workspace/indexes is mounted
  workfs mount agent-workspace ~/mnt --strict     every file passes through workfs
  cd \"$(workfs mount team.work)\"                  mounts on ./team")]
    Mount(MountArgs),

    /// Unmount, and wait until all is written
    #[command(
        alias = "umount",
        after_help = "Examples:
  workfs unmount ~/mnt
  workfs unmount agent-workspace"
    )]
    Unmount {
        /// A mount point, or the source that is mounted
        #[arg(value_name = "MOUNTPOINT")]
        path: PathBuf,
        /// Unmount even if it is in use; those who use it get errors
        #[arg(long)]
        force: bool,
    },

    /// Mount for as long as a shell or one command runs
    #[command(after_help = "Examples:
  workfs shell team.work
  workfs shell agent-workspace -- cat indexes/views/tasks.txt")]
    Shell(shell::Args),

    /// List this user's mounts, with the state of their indexes
    #[command(after_help = "Examples:
  workfs status
  workfs status --json | jq -r '.[].mountpoint'")]
    Status {
        /// Print a JSON array with one object per mount
        #[arg(long)]
        json: bool,
    },
}

#[derive(clap::Args)]
pub struct MountArgs {
    /// A directory or .work file
    source: PathBuf,
    /// An empty or new directory, or SOURCE itself
    mountpoint: Option<PathBuf>,
    /// Stay attached and log to stderr; Ctrl-C unmounts
    #[arg(short, long)]
    foreground: bool,
    /// Refuse every change
    #[arg(long)]
    read_only: bool,
    /// Let other users in, as far as each file's mode allows; queries stay yours
    #[arg(long)]
    allow_other: bool,
    /// Refuse changes that break the workspace contract
    #[arg(long)]
    strict: bool,
    /// Keep the journal of changes, but no contents
    #[arg(long)]
    no_history: bool,
    /// Have questions cover this directory or .work file too; repeat it for several
    #[arg(long, value_name = "OTHER")]
    with: Vec<PathBuf>,
    #[command(flatten)]
    project: ProjectArg,
    #[command(flatten)]
    sessions: SessionsArg,
    /// Options as in fstab: ro, allow_other, strict, noexec, no_history, project, sessions, all_sessions, with=OTHER
    #[arg(short = 'o', value_name = "OPTIONS", value_delimiter = ',')]
    options: Vec<String>,
    /// Be the daemon that another command has launched.
    #[arg(long, hide = true)]
    daemon: bool,
    /// Unmount when the last `workfs shell` has left.
    #[arg(long, hide = true, requires = "daemon")]
    temporary: bool,
}

impl Command {
    pub(super) fn run(self) -> Result<Exit> {
        match self {
            Self::Mount(args) => args.run()?,
            Self::Unmount { path, force } => {
                let path = std::path::absolute(&path)
                    .with_context(|| format!("cannot find {}", path.display()))?;
                // `cd mount && exec workfs unmount .` must not be kept from it by ourselves.
                std::env::set_current_dir("/")?;
                daemon::unmount(&path, force)?;
            }
            Self::Shell(args) => return args.run(),
            Self::Status { json } => status::print(json)?,
        }
        Ok(Exit::Success)
    }
}

impl MountArgs {
    fn run(self) -> Result<()> {
        let options = Options {
            read_only: self.read_only,
            allow_other: self.allow_other,
            strict: self.strict,
            no_exec: false,
            no_history: self.no_history,
            temporary: self.temporary,
        };
        let mut request = MountRequest {
            source: self.source,
            point: self.mountpoint,
            options,
            project: self.project.project,
            with: self.with,
            sessions: self.sessions.chosen(),
        };
        fstab::apply(&self.options, &mut request)?;

        if self.daemon {
            daemon::leave_terminal()?;
            let started = Daemon::start(&request, true);
            daemon::announce(started.as_ref().map(Daemon::started))?;
            // The launcher shows a failure to start.
            return started.map_or(Ok(()), Daemon::run);
        }
        if self.foreground {
            let daemon = Daemon::start(&request, false)?;
            // The mount stands whether or not anyone reads this.
            let _ = show(&request, &daemon.started());
            return daemon.run();
        }
        // `mount -a` cannot tell that an in-place line of fstab is mounted, and asks again.
        if !self.options.is_empty() && fstab::is_mounted_in_place(&request) {
            return Ok(());
        }
        show(&request, &daemon::launch(&request)?.0)
    }
}

/// Prints the notes, and the mount point if we chose it.
fn show(request: &MountRequest, started: &Started) -> Result<()> {
    started.notes.iter().for_each(say);
    if started.mode == Mode::Archive && request.point.is_none() {
        let name = Path::new(&started.point).file_name().unwrap_or_default();
        writeln!(io::stdout(), "./{}", Escaped(name.as_bytes()))?;
    }
    Ok(())
}
