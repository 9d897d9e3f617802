//! The command line's end of the socket.

use std::fs::File;
use std::io::{self, BufReader, Write};
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::net::{RecvFlags, recv};
use rustix::process::{PidfdFlags, Signal, pidfd_open, pidfd_send_signal};
use serde::de::DeserializeOwned;

use super::{Call, RESULT, Report, address, directory_path, read_frame, take_turn};
use crate::mounts::{self, Mount};
use crate::render::Outcome;
use crate::{Context, Error, Request, Result};

/// How long a daemon gets to describe itself, or to end when it is forced to.
const PATIENCE: Duration = Duration::from_secs(10);

/// Has a running mount of `source`, which is canonical, answer `request`. `None` if there is none.
pub fn ask(source: &Path, request: &Request, out: &mut dyn Write) -> Result<Option<Outcome>> {
    let mut mounts = mounts::ours().unwrap_or_default();
    mounts.retain(|mount| mount.source == source);
    // An archive may have been replaced between two mounts of its path.
    mounts.sort_by_key(|mount| mount.root != request.style.roots[0]);
    for client in mounts
        .iter()
        .filter_map(|mount| Client::connect(mount).ok())
    {
        // A daemon that is dying still takes calls. Until it has begun, another can answer.
        if client.send(&Call::Query(request.clone())).is_ok()
            && client.begins_to_answer()
            && let Some(outcome) = client.receive(out)?
        {
            return Ok(Some(outcome));
        }
    }
    Ok(None)
}

/// What the daemon of `mount` says of itself. `ENOENT` if it keeps its state elsewhere.
pub fn report(mount: &Mount) -> Result<Report> {
    let client = Client::connect(mount)?;
    client.stream.set_read_timeout(Some(PATIENCE))?;
    client.call(&Call::Report)
}

/// A connection, which serves for one call.
pub struct Client {
    stream: UnixStream,
    /// The daemon's process, from before it was told something that may end it.
    daemon: Option<OwnedFd>,
}

impl Client {
    pub fn connect(mount: &Mount) -> Result<Self> {
        let directory = File::open(directory_path()?)?;
        let stream = UnixStream::connect(address(&directory, mount))?;
        Ok(Self {
            stream,
            daemon: None,
        })
    }

    /// Waits for mounts that are being made, whose sockets come last. `None` if there is no socket.
    pub fn connect_when_started(mount: &Mount) -> Result<Option<Self>> {
        take_turn()?;
        match Self::connect(mount) {
            Ok(client) => Ok(Some(client)),
            Err(_) if mount.current()?.is_some() => Ok(None),
            Err(_) => Err(lost(io::ErrorKind::NotFound.into())),
        }
    }

    /// Returns once the daemon has unmounted and exited. With `force`, one that takes too long is
    /// killed, and this fails with `ETIMEDOUT`.
    pub fn unmount(mut self, force: bool) -> Result<()> {
        let patience = force.then_some(PATIENCE);
        self.follow_daemon()?;
        self.stream.set_read_timeout(patience)?;
        let outcome = self.call(&Call::Unmount { force });
        let outcome = self.or_exit(outcome, patience);
        if let (Err(error), Some(daemon)) = (&outcome, &self.daemon)
            && error.errno() == libc::ETIMEDOUT
        {
            pidfd_send_signal(daemon, Signal::KILL)?;
        }
        outcome
    }

    /// Keeps a temporary mount for as long as this connection lasts.
    pub fn hold(mut self) -> Result<Self> {
        self.follow_daemon()?;
        match self.call(&Call::Hold) {
            Ok(()) => Ok(self),
            // It is ending, and its source is free once it has.
            Err(error) => self.or_exit(Err(error.clone()), None).and(Err(error)),
        }
    }

    /// Ends a [`Client::hold`]. If the mount goes with it, returns once the daemon has exited.
    pub fn let_go(self) -> Result<()> {
        self.stream.shutdown(Shutdown::Write)?;
        self.or_exit(self.receive(&mut io::sink()), None)
    }

    fn follow_daemon(&mut self) -> Result<()> {
        let pid = rustix::net::sockopt::socket_peercred(&self.stream)?.pid;
        self.daemon = pidfd_open(pid, PidfdFlags::empty()).ok();
        Ok(())
    }

    /// Passes on the daemon's answer. If it hung up instead, waits for it to exit.
    fn or_exit(&self, answer: Result<()>, patience: Option<Duration>) -> Result<()> {
        if answer
            .as_ref()
            .err()
            .is_none_or(|error| error.errno() != libc::ECONNRESET)
        {
            return answer;
        }
        let Some(daemon) = &self.daemon else {
            return Ok(());
        };
        let timeout = patience.and_then(|time| Timespec::try_from(time).ok());
        match rustix::io::retry_on_intr(|| {
            poll(&mut [PollFd::new(daemon, PollFlags::IN)], timeout.as_ref())
        })? {
            0 => Err(lost(io::ErrorKind::WouldBlock.into())),
            _ => Ok(()),
        }
    }

    fn call<T: DeserializeOwned>(&self, call: &Call) -> Result<T> {
        self.send(call)?;
        self.receive(&mut io::sink())
    }

    fn send(&self, call: &Call) -> Result<()> {
        let mut line = serde_json::to_vec(call)?;
        line.push(b'\n');
        (&self.stream).write_all(&line).map_err(lost)
    }

    fn begins_to_answer(&self) -> bool {
        let peek = || recv(&self.stream, &mut [0], RecvFlags::PEEK);
        matches!(rustix::io::retry_on_intr(peek), Ok((1, _)))
    }

    fn receive<T: DeserializeOwned>(&self, out: &mut dyn Write) -> Result<T> {
        let mut frames = BufReader::with_capacity(64 << 10, &self.stream);
        let mut bytes = Vec::new();
        while read_frame(&mut frames, &mut bytes).map_err(lost)? != RESULT {
            out.write_all(&bytes)?;
        }
        serde_json::from_slice(&bytes).context(super::OTHER_VERSION)?
    }
}

/// Left as `EPIPE`, a daemon's end would pass for a reader of our output that has had enough.
fn lost(error: io::Error) -> Error {
    match error.kind() {
        io::ErrorKind::WouldBlock => {
            Error::new(libc::ETIMEDOUT, "the mount's daemon does not answer")
        }
        _ => Error::new(
            libc::ECONNRESET,
            "the mount ended before it had answered; try again",
        ),
    }
}
