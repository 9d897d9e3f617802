//! Starts a daemon in the background, and hears from it whether its mount is usable.

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::process::{ChildStdin, Command, Stdio};

use serde::{Deserialize, Serialize};

use super::request::{Mode, MountRequest};
use crate::source::Sessions;
use crate::{Context, Error, Result};

/// A mount that has just become usable.
#[derive(Debug, Serialize, Deserialize)]
pub struct Started {
    /// Where the source's root is seen.
    pub root: OsString,
    pub point: OsString,
    pub mode: Mode,
    /// Remarks for stderr.
    pub notes: Vec<String>,
}

/// Runs this program again as a daemon, and returns once its mount is usable. Gives its stdin too.
pub fn launch(request: &MountRequest) -> Result<(Started, Option<ChildStdin>)> {
    let flags = [
        ("--temporary", request.options.temporary),
        ("--read-only", request.options.read_only),
        ("--allow-other", request.options.allow_other),
        ("--strict", request.options.strict),
        ("--no-history", request.options.no_history),
        ("-onoexec", request.options.no_exec),
        ("--project", request.project),
        ("--sessions", request.sessions == Some(Sessions::OfProject)),
        ("--all-sessions", request.sessions == Some(Sessions::All)),
    ];
    let with = request
        .with
        .iter()
        .map(|path| OsString::from_iter(["--with=".as_ref(), path.as_os_str()]));
    let mut child = Command::new(std::env::current_exe()?)
        .args(["mount", "--daemon"])
        .args(
            flags
                .iter()
                .filter(|(_, is_on)| *is_on)
                .map(|(flag, _)| flag),
        )
        .args(with)
        .arg("--")
        .arg(&request.source)
        .args(&request.point)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .context("cannot start the daemon")?;
    // One value, and not up to the end: a thread of the daemon may keep a copy of the pipe.
    let answer = child.stdout.take().expect("stdout is piped");
    match serde::Deserialize::deserialize(&mut serde_json::Deserializer::from_reader(answer)) {
        Ok(Result::Ok(started)) => Ok((started, child.stdin)),
        Ok(Err(error)) => child.wait().map_err(Error::from).and(Err(error)),
        Err(_) => Err(Error::other(format!(
            "the daemon ended with {}; --foreground shows why",
            child.wait()?
        ))),
    }
}

/// The first step of a launched daemon: Ctrl-C, a closed terminal and the locks and pipes of the
/// script that started it are no longer its concern.
pub fn leave_terminal() -> Result<()> {
    // SAFETY: nothing has been opened yet, so no object owns any of these descriptors.
    unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, 0) };
    Ok(rustix::process::setsid().map(drop)?)
}

/// Tells [`launch`] how the start went.
pub fn announce(outcome: Result<Started, &Error>) -> Result<()> {
    // Should the launcher have been interrupted, nobody reads this, and the mount still stands.
    let _ =
        serde_json::to_writer(io::stdout(), &outcome).map(|()| io::Write::flush(&mut io::stdout()));
    Ok(rustix::stdio::dup2_stdout(
        File::options().write(true).open("/dev/null")?,
    )?)
}
