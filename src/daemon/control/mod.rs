//! The socket through which the command line asks a running mount.
//!
//! A client sends one line of JSON. The daemon answers in frames, each a tag, a length and that
//! many bytes: any number with output, and a last one with the result as JSON. Only the mounting
//! user can enter the directory of the sockets.

mod client;
mod server;

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

pub use self::client::{Client, ask, report};
pub use self::server::{Listener, Service};
use super::order::{Mode, Options};
use crate::engine::Status;
use crate::mounts::Mount;
use crate::tree::proc_path;
use crate::{Context, Request, Result, dirs};

const OUTPUT: u8 = b'o';
const RESULT: u8 = b'r';

const OTHER_VERSION: &str =
    "another version of workfs serves this mount; unmount it and mount it again";

#[derive(Serialize, Deserialize)]
enum Call {
    /// Gives an `Option<Outcome>`: `None` if something else now lies at the source's path.
    Query(Request),
    /// Gives a [`Report`].
    Report,
    /// Gives an error, or else the daemon exits.
    Unmount { force: bool },
    /// Gives `()` at once. When the client has stopped writing, gives `()` again or else exits.
    Hold,
}

/// What a daemon says of itself.
#[derive(Debug, Serialize, Deserialize)]
pub struct Report {
    pub mode: Mode,
    #[serde(flatten)]
    pub options: Options,
    pub pid: u32,
    /// `None` in the foreground.
    pub log: Option<String>,
    pub index: Status,
}

/// The directory of the sockets, made if need be.
fn directory() -> Result<File> {
    let path = directory_path()?;
    dirs::create_private(&path)?;
    File::open(&path).with_context(|| format!("cannot open {}", path.display()))
}

/// Waits until no other process is mounting or unmounting, and keeps them out until it is dropped.
pub fn take_turn() -> Result<File> {
    let directory = directory()?;
    directory.lock()?;
    Ok(directory)
}

fn directory_path() -> Result<PathBuf> {
    Ok(dirs::state()?.join("mounts"))
}

/// A socket's address has room for 107 bytes, which the directory's own path may exceed.
fn address(directory: &File, mount: &Mount) -> PathBuf {
    let (major, minor) = mount.device;
    proc_path(directory).join(format!("{major}:{minor}"))
}

fn write_frame(to: &mut impl Write, tag: u8, bytes: &[u8]) -> io::Result<()> {
    let [a, b, c, d] = u32::try_from(bytes.len())
        .map_err(io::Error::other)?
        .to_le_bytes();
    to.write_all(&[tag, a, b, c, d])?;
    to.write_all(bytes)
}

/// Reads a frame into `bytes`, and gives its tag.
fn read_frame(from: &mut impl Read, bytes: &mut Vec<u8>) -> io::Result<u8> {
    let mut header = [0; 5];
    from.read_exact(&mut header)?;
    let [tag, length @ ..] = header;
    bytes.resize(u32::from_le_bytes(length) as usize, 0);
    from.read_exact(bytes)?;
    Ok(tag)
}
