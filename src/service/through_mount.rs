//! Asks a mount's daemon by reading a file in `indexes/`, where its socket is out of reach.
//!
//! The file's path is `.requests/`, then the query in base64 as any number of directories, then
//! `.reply`. It holds the frames that the socket would carry.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{BufReader, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::thread;

use base64_simd::URL_SAFE_NO_PAD;
use crossbeam_channel::RecvTimeoutError;

use super::client::SILENCE;
use super::socket::{self, Reply};
use super::{Query, Server};
use crate::engine::Status;
use crate::mounts::{DaemonState, Mount};
use crate::render::Outcome;
use crate::workspace::INDEXES;
use crate::{Cancel, Error, RelPath, Result};

/// The directory of requests in `indexes/`. It is not listed.
pub const REQUESTS: &str = ".requests";

/// No part of a query can have this name, as base64 has no dot.
const REPLY: &str = ".reply";

/// Gives `None` if the daemon cannot or may not answer this way.
pub(super) fn ask(mount: &Mount, query: &Query, out: &mut dyn Write) -> Result<Option<Outcome>> {
    if !query.request.question.is_read_only() {
        return Ok(None);
    }
    let encoded = URL_SAFE_NO_PAD.encode_to_string(serde_json::to_vec(query)?);
    let mut path = PathBuf::from(REQUESTS);
    let names = encoded.as_bytes().chunks(libc::NAME_MAX as usize);
    path.extend(names.map(OsStr::from_bytes));
    path.push(REPLY);
    open(mount, &path).map_or(Ok(None), |reply| socket::receive(reply, out))
}

/// What `indexes/status.json` of `mount` holds, unless its daemon is stopped or gone.
pub fn index_status(mount: &Mount) -> Option<Status> {
    let file = open(mount, Path::new("status.json"))?;
    serde_json::from_reader(BufReader::new(file)).ok()
}

/// Opens `path` in the `indexes/` of `mount`, and waits only for as long as the daemon runs.
fn open(mount: &Mount, path: &Path) -> Option<File> {
    let path = mount.root.join(INDEXES).join(path);
    // A stopped daemon blocks whoever touches its mount, so another thread does that.
    let (send, opened) = crossbeam_channel::bounded(1);
    thread::Builder::new()
        .spawn(move || send.send(File::open(path)))
        .ok()?;
    loop {
        match opened.recv_timeout(SILENCE / 4) {
            Err(RecvTimeoutError::Timeout)
                if mount.daemon_state(SILENCE) == DaemonState::Running => {}
            ended => return ended.ok()?.ok(),
        }
    }
}

impl Server {
    /// Whether `path`, which is relative to [`REQUESTS`], is a reply and not a directory above one.
    pub fn is_reply(path: &RelPath) -> bool {
        path.name() == REPLY.as_bytes()
    }

    /// Writes the reply at `path`, which is relative to [`REQUESTS`].
    pub fn write_reply(&self, path: &RelPath, out: &mut dyn Write, cancel: &Cancel) -> Result<()> {
        let names = path.names().filter(|name| *name != REPLY.as_bytes());
        let json = URL_SAFE_NO_PAD.decode_to_vec(names.collect::<Vec<_>>().concat());
        let query = json
            .ok()
            .and_then(|json| serde_json::from_slice::<Query>(&json).ok());
        // Whoever may only read the mount must not have the daemon write for them.
        let query = query.filter(|query| query.request.question.is_read_only());
        let query = query.ok_or_else(Error::not_found)?;
        let reply = Reply::new(out);
        let outcome = self.answer(&query, &mut &reply, cancel);
        Ok(reply.finish(outcome)?)
    }
}
