//! Asks the process that has the engine of a source.

use std::io::{self, Write};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use serde::de::DeserializeOwned;

use super::socket;
use super::{Address, Call, Query, Target, through_mount};
use crate::engine::Activity;
use crate::render::Outcome;
use crate::{ErrorKind, Request, Result};

/// A server that says nothing for this long is taken to be stopped.
pub(super) const SILENCE: Duration = Duration::from_secs(1);

/// Has a running engine answer `request` about `targets`.
///
/// `None` if there is none, or it stopped or ended on the way. Some output may then be written.
pub fn ask(targets: &[Target], request: &Request, out: &mut dyn Write) -> Result<Option<Outcome>> {
    let query = Query {
        sources: targets.iter().map(Target::address).collect::<Result<_>>()?,
        request: request.clone(),
    };
    let answered = match socket::connect(query.sources[0].socket_name()) {
        Ok(stream) => call(&stream, &Call::Query(query), out),
        // Sandboxes refuse sockets, but carry mounts in.
        Err(_) => match targets[0].mount() {
            Ok(Some(mount)) => through_mount::ask(&mount, &query, out),
            _ => Ok(None),
        },
    };
    match answered {
        Err(error) if error.kind() == ErrorKind::Disconnected => Ok(None),
        answered => answered,
    }
}

/// What the running engine of `target` is busy with.
pub fn progress(target: &Target) -> Option<Activity> {
    let address = target.address().ok()?;
    let stream = socket::connect(address.socket_name()).ok()?;
    call(&stream, &Call::Progress(address), &mut io::sink()).ok()?
}

/// Whether a process listens at `address`.
pub fn is_served(address: &Address) -> bool {
    socket::connect(address.socket_name()).is_ok()
}

/// Has a process that is no mount close its engine at `address`, so that a mount gets the index.
pub fn take_over(address: &Address) {
    if let Ok(stream) = socket::connect(address.socket_name()) {
        // Otherwise the mount makes an index of its own.
        let _: Result<()> = call(&stream, &Call::Release(address.clone()), &mut io::sink());
    }
}

/// A server that falls silent counts as one that hung up.
fn call<T: DeserializeOwned>(stream: &UnixStream, call: &Call, out: &mut dyn Write) -> Result<T> {
    stream.set_read_timeout(Some(SILENCE))?;
    let mut from = SilenceIsEnd(stream);
    socket::await_heartbeat(&mut from)?;
    socket::send(stream, call)?;
    socket::receive(from, out)
}

struct SilenceIsEnd<'a>(&'a UnixStream);

impl io::Read for SilenceIsEnd<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self.0.read(buffer) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(0),
            read => read,
        }
    }
}
