//! The command line's end of the socket.

use std::fs::File;
use std::io::{self, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{PidfdFlags, pidfd_open};
use serde::de::DeserializeOwned;

use super::{Call, RESULT, Report, address, directory_path, read_frame};
use crate::daemon::table::{Mount, mounts};
use crate::query::{Outcome, Request};
use crate::{Context, Error, Result};

/// How long a daemon gets to describe itself, which takes no work.
const PATIENCE: Duration = Duration::from_secs(5);

/// Has a running mount of `source`, which is canonical, answer `request`. `None` if there is none.
pub fn ask(source: &Path, request: &Request, out: &mut dyn Write) -> Result<Option<Outcome>> {
    let mut mounts = mounts().unwrap_or_default();
    mounts.retain(|mount| mount.source == source);
    // An archive may have been replaced between two mounts of its path.
    mounts.sort_by_key(|mount| mount.root != request.style.root);
    for client in mounts
        .iter()
        .filter_map(|mount| Client::connect(mount).ok())
    {
        if let Some(outcome) = client.call(&Call::Query(request.clone()), out)? {
            return Ok(Some(outcome));
        }
    }
    Ok(None)
}

/// What the daemon of `mount` says of itself. `ENOENT` if it keeps its state elsewhere.
pub fn report(mount: &Mount) -> Result<Report> {
    let client = Client::connect(mount)?;
    client.0.set_read_timeout(Some(PATIENCE))?;
    client.call(&Call::Report, &mut io::sink())
}

/// A connection, which serves for one call.
pub struct Client(UnixStream);

impl Client {
    pub fn connect(mount: &Mount) -> Result<Self> {
        let directory = File::open(directory_path()?)?;
        Ok(Self(UnixStream::connect(address(&directory, mount))?))
    }

    /// Returns once the daemon has unmounted and exited.
    pub fn unmount(self, force: bool) -> Result<()> {
        let pid = rustix::net::sockopt::socket_peercred(&self.0)?.pid;
        let daemon = pidfd_open(pid, PidfdFlags::empty())?;
        match self.call::<()>(&Call::Unmount { force }, &mut io::sink()) {
            Err(error) if error.errno() != libc::ECONNRESET => return Err(error),
            _ => {}
        }
        rustix::io::retry_on_intr(|| poll(&mut [PollFd::new(&daemon, PollFlags::IN)], None))?;
        Ok(())
    }

    fn call<T: DeserializeOwned>(mut self, call: &Call, out: &mut dyn Write) -> Result<T> {
        // Left as EPIPE, this would pass for a reader of our output that has had enough.
        let lost = |error: io::Error| match error.kind() {
            io::ErrorKind::WouldBlock => {
                Error::new(libc::ETIMEDOUT, "the mount's daemon does not answer")
            }
            _ => Error::new(
                libc::ECONNRESET,
                "the mount ended before it had answered; try again",
            ),
        };
        let mut bytes = serde_json::to_vec(call)?;
        bytes.push(b'\n');
        self.0.write_all(&bytes).map_err(lost)?;
        let mut frames = BufReader::with_capacity(64 << 10, self.0);
        while read_frame(&mut frames, &mut bytes).map_err(lost)? != RESULT {
            out.write_all(&bytes)?;
        }
        serde_json::from_slice(&bytes).context(super::OTHER_VERSION)?
    }
}
