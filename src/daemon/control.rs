//! The socket through which a mount's daemon is described, held and ended. It is named after the
//! mount's device and source, since the kernel gives a free device number to the very next mount.

use std::fs::File;
use std::io::{self, Read};
use std::net::Shutdown;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use crossbeam_channel::Sender;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::event::Event;
use super::request::{Mode, Options};
use crate::engine::Status;
use crate::mounts::Mount;
use crate::service::socket::{self, Listener, OTHER_VERSION, Reply, connection_error};
use crate::{Digest, Error, ErrorKind, Result};

/// How long a daemon gets to describe itself, or to end when it is forced to.
const TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Serialize, Deserialize)]
enum Call {
    /// Gives a [`MountStatus`].
    Report,
    /// Gives an error, or else the daemon exits.
    Unmount { force: bool },
    /// Gives `()` at once. When the client has stopped writing, gives `()` again or else exits.
    Hold,
}

/// What a daemon says of itself.
#[derive(Debug, Serialize, Deserialize)]
pub struct MountStatus {
    pub mode: Mode,
    #[serde(flatten)]
    pub options: Options,
    /// The other sources that its questions cover.
    #[serde(default)]
    pub with: Vec<String>,
    pub pid: u32,
    /// `None` in the foreground.
    pub log: Option<String>,
    pub index: Status,
}

/// Waits until no other process is mounting or unmounting, and keeps them out until it is dropped.
pub fn lock_mounts() -> Result<File> {
    let directory = socket::directory()?;
    directory.lock()?;
    Ok(directory)
}

fn socket_name(mount: &Mount) -> String {
    let (major, minor) = mount.device;
    let source = Digest::of(mount.source.as_os_str().as_bytes());
    format!("{major}:{minor}-{source:.12}")
}

/// Serves the socket of `mount`, and passes on what is asked to the daemon's main thread.
pub fn listen(
    mount: &Mount,
    status: impl Fn() -> MountStatus + Send + Sync + 'static,
    events: Sender<Event>,
) -> Result<Listener> {
    // A failure means that the client has left or the daemon is ending, which hanging up tells.
    Listener::start(&socket_name(mount), move |stream| {
        drop(serve(stream, &status, &events))
    })
}

fn serve(
    mut stream: &UnixStream,
    status: impl Fn() -> MountStatus,
    events: &Sender<Event>,
) -> io::Result<()> {
    let reply = Reply::new(stream);
    match socket::read_call(stream)? {
        Some(Call::Report) => reply.finish(Ok(status())),
        Some(Call::Unmount { force: true }) => {
            reply.finish(Ok(tell::<()>(events, |_| Event::Stop)?))
        }
        Some(Call::Unmount { force: false }) => reply.finish(tell(events, Event::Unmount)?),
        Some(Call::Hold) => {
            tell(events, Event::Hold)?;
            let _ = reply.finish(Ok(())).and_then(|()| stream.read(&mut [0]));
            reply.finish(Ok(tell(events, Event::Release)?))
        }
        None => reply.finish::<()>(Err(Error::other(OTHER_VERSION))),
    }
}

/// Waits for the main thread's reply to an event. There is none if the daemon is ending.
fn tell<T>(events: &Sender<Event>, event: impl FnOnce(Sender<T>) -> Event) -> io::Result<T> {
    let (reply, replied) = crossbeam_channel::bounded(1);
    let _ = events.send(event(reply));
    replied.recv().map_err(io::Error::other)
}

/// What the daemon of `mount` says of itself. It is not found if it keeps its state elsewhere.
pub fn status(mount: &Mount) -> Result<MountStatus> {
    let client = Client::connect(mount)?;
    client.stream.set_read_timeout(Some(TIMEOUT))?;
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
        let stream = socket::connect(&socket_name(mount))?;
        Ok(Self {
            stream,
            daemon: None,
        })
    }

    /// Waits for mounts that are being made, whose sockets come last. `None` if there is no socket.
    pub fn connect_when_started(mount: &Mount) -> Result<Option<Self>> {
        // A sandbox may refuse the lock, and then refuses the socket too.
        let _lock = lock_mounts();
        match mount.current()? {
            Some(_) => Ok(Self::connect(mount).ok()),
            None => Err(connection_error(io::ErrorKind::NotFound.into())),
        }
    }

    /// Returns once the daemon has unmounted and exited. With `force`, one that takes too long is
    /// killed, and this times out.
    pub fn unmount(mut self, force: bool) -> Result<()> {
        let timeout = force.then_some(TIMEOUT);
        self.follow_daemon();
        self.stream.set_read_timeout(timeout)?;
        let outcome = self.call(&Call::Unmount { force });
        let outcome = self.or_exit(outcome, timeout);
        if let (Err(error), Some(daemon)) = (&outcome, &self.daemon)
            && error.kind() == ErrorKind::TimedOut
        {
            pidfd_send_signal(daemon, Signal::KILL)?;
        }
        outcome
    }

    /// Keeps a temporary mount for as long as this connection lasts.
    pub fn hold(mut self) -> Result<Self> {
        self.follow_daemon();
        match self.call(&Call::Hold) {
            Ok(()) => Ok(self),
            // It is ending, and its source is free once it has.
            Err(error) => self.or_exit(Err(error.clone()), None).and(Err(error)),
        }
    }

    /// Ends a [`Client::hold`]. If the mount goes with it, returns once the daemon has exited.
    pub fn release(self) -> Result<()> {
        self.stream.shutdown(Shutdown::Write)?;
        self.or_exit(socket::receive(&self.stream, &mut io::sink()), None)
    }

    fn follow_daemon(&mut self) {
        self.daemon = peer(&self.stream).and_then(|pid| pidfd_open(pid, PidfdFlags::empty()).ok());
    }

    /// Passes on the daemon's answer. If it hung up instead, waits for it to exit.
    fn or_exit(&self, answer: Result<()>, timeout: Option<Duration>) -> Result<()> {
        if answer
            .as_ref()
            .err()
            .is_none_or(|error| error.kind() != ErrorKind::Disconnected)
        {
            return answer;
        }
        let Some(daemon) = &self.daemon else {
            return Ok(());
        };
        let timeout = timeout.and_then(|time| Timespec::try_from(time).ok());
        match rustix::io::retry_on_intr(|| {
            poll(&mut [PollFd::new(daemon, PollFlags::IN)], timeout.as_ref())
        })? {
            0 => Err(connection_error(io::ErrorKind::WouldBlock.into())),
            _ => Ok(()),
        }
    }

    fn call<T: DeserializeOwned>(&self, call: &Call) -> Result<T> {
        socket::send(&self.stream, call)?;
        socket::receive(&self.stream, &mut io::sink())
    }
}

/// The process at the other end. `None` if it is outside our PID namespace: the kernel then gives
/// pid 0, which rustix's `socket_peercred` cannot hold.
fn peer(stream: &UnixStream) -> Option<Pid> {
    let mut peer = libc::ucred {
        pid: 0,
        uid: 0,
        gid: 0,
    };
    let mut size = size_of_val(&peer) as libc::socklen_t;
    let (socket, value) = (stream.as_raw_fd(), (&raw mut peer).cast());
    // SAFETY: `value` points to a `ucred` of `size` bytes. A failure leaves it as it is.
    unsafe {
        libc::getsockopt(
            socket,
            libc::SOL_SOCKET,
            libc::SO_PEERCRED,
            value,
            &mut size,
        )
    };
    Pid::from_raw(peer.pid)
}
