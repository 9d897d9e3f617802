//! Unix sockets in the state directory, which only their user can enter.
//!
//! A client sends one line of JSON. The server answers in frames, each a tag, a length and that
//! many bytes: any number with output, and a last one with the result as JSON.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::PathBuf;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::tree::proc_path;
use crate::{Context, Error, ErrorKind, Result, dirs, mounts};

const OUTPUT: u8 = b'o';
const RESULT: u8 = b'r';
/// Says only that the server is running.
const HEARTBEAT: u8 = b'h';

/// Output is sent in frames of at most this size.
const FRAME_BYTES: usize = 64 << 10;

pub const OTHER_VERSION: &str =
    "another version of workfs serves this mount; unmount it and mount it again";

pub(super) fn directory_path() -> Result<PathBuf> {
    let state = dirs::state()?;
    Ok(state.join(format!("mounts{}", mounts::machine_suffix(&state))))
}

/// The directory of the sockets, made if need be. Its lock is held while mounts come and go.
pub fn directory() -> Result<File> {
    let path = directory_path()?;
    dirs::create_private(&path)?;
    File::open(&path).with_context(|| format!("cannot open {}", path.display()))
}

/// A socket's address has room for 107 bytes, which the directory's own path may exceed.
fn address(directory: &File, name: &str) -> PathBuf {
    proc_path(directory).join(name)
}

pub fn connect(name: &str) -> Result<UnixStream> {
    let directory = File::open(directory_path()?)?;
    let address = address(&directory, name);
    // A sandbox refuses every socket, and would not say that this one is missing.
    fs::symlink_metadata(&address)?;
    Ok(UnixStream::connect(address)?)
}

/// A socket that is being served, until this is dropped.
pub struct Listener {
    socket: Arc<UnixListener>,
    _directory: File,
    address: PathBuf,
    ino: u64,
}

impl Listener {
    /// Takes `name` from any other listener, and calls `serve` on a new thread for each connection.
    pub fn start(name: &str, serve: impl Fn(&UnixStream) + Send + Sync + 'static) -> Result<Self> {
        let directory = directory()?;
        let address = address(&directory, name);
        let _ = fs::remove_file(&address);
        let socket = UnixListener::bind(&address).with_context(
            || "cannot create a socket in the state directory, which XDG_STATE_HOME can move",
        )?;
        let (socket, serve) = (Arc::new(socket), Arc::new(serve));
        let listener = Self {
            socket: socket.clone(),
            ino: fs::metadata(&address)?.ino(),
            _directory: directory,
            address,
        };
        let accept = move || {
            for stream in socket.incoming() {
                let serve = serve.clone();
                match stream.and_then(|stream| thread::Builder::new().spawn(move || serve(&stream)))
                {
                    Ok(_) => {}
                    // The listener was dropped.
                    Err(error) if error.kind() == io::ErrorKind::InvalidInput => break,
                    Err(error) => {
                        log::error!("cannot take a call: {error}");
                        // Out of descriptors or threads, which trying again at once would not mend.
                        thread::sleep(Duration::from_millis(100));
                    }
                }
            }
        };
        thread::Builder::new()
            .name("listener".into())
            .spawn(accept)?;
        Ok(listener)
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        // Another listener may have taken the name.
        if fs::metadata(&self.address).is_ok_and(|socket| socket.ino() == self.ino) {
            let _ = fs::remove_file(&self.address);
        }
        let _ = rustix::net::shutdown(&*self.socket, rustix::net::Shutdown::Read);
    }
}

/// Sends a client's call.
pub fn send(mut stream: &UnixStream, call: &impl Serialize) -> Result<()> {
    let mut line = serde_json::to_vec(call)?;
    line.push(b'\n');
    stream.write_all(&line).map_err(connection_error)
}

/// Reads a client's call. `None` if it is not one that this version knows.
pub fn read_call<T: DeserializeOwned>(stream: &UnixStream) -> io::Result<Option<T>> {
    let mut line = Vec::new();
    BufReader::new(stream).read_until(b'\n', &mut line)?;
    Ok(serde_json::from_slice(&line).ok())
}

/// Waits for the server's first frame, and drops it.
pub(super) fn await_heartbeat(from: &mut impl Read) -> Result<()> {
    read_frame(from, &mut Vec::new()).map(drop)
}

/// Copies the server's output to `out`, and gives its result.
pub fn receive<T: DeserializeOwned>(from: impl Read, out: &mut dyn Write) -> Result<T> {
    let mut frames = BufReader::with_capacity(FRAME_BYTES, from);
    let mut bytes = Vec::new();
    while read_frame(&mut frames, &mut bytes)? != RESULT {
        out.write_all(&bytes)?;
    }
    serde_json::from_slice(&bytes).context(OTHER_VERSION)?
}

/// Reads a frame into `bytes`, and gives its tag.
fn read_frame(from: &mut impl Read, bytes: &mut Vec<u8>) -> Result<u8> {
    let mut header = [0; 5];
    from.read_exact(&mut header).map_err(connection_error)?;
    let [tag, length @ ..] = header;
    bytes.resize(u32::from_le_bytes(length) as usize, 0);
    from.read_exact(bytes).map_err(connection_error)?;
    Ok(tag)
}

/// Left as `EPIPE`, a server's end would pass for a reader of our output that has had enough.
pub fn connection_error(error: io::Error) -> Error {
    match error.kind() {
        io::ErrorKind::WouldBlock => {
            Error::new(ErrorKind::TimedOut, "the mount's daemon does not answer")
        }
        _ => Error::new(
            ErrorKind::Disconnected,
            "the mount ended before it had answered; try again",
        ),
    }
}

/// The server's side of an answer. What is written to it is sent as output.
pub struct Reply<W: Write>(Mutex<BufWriter<W>>);

impl<W: Write> Reply<W> {
    pub fn new(to: W) -> Self {
        Self(Mutex::new(BufWriter::with_capacity(FRAME_BYTES, to)))
    }

    /// Sends the result.
    pub fn finish<T: Serialize>(&self, result: Result<T>) -> io::Result<()> {
        self.write_frame(RESULT, &serde_json::to_vec(&result)?)?;
        self.0.lock().flush()
    }

    pub(super) fn heartbeat(&self) -> io::Result<()> {
        self.write_frame(HEARTBEAT, &[])?;
        self.0.lock().flush()
    }

    fn write_frame(&self, tag: u8, bytes: &[u8]) -> io::Result<()> {
        let length = u32::try_from(bytes.len()).map_err(io::Error::other)?;
        let [a, b, c, d] = length.to_le_bytes();
        let mut to = self.0.lock();
        to.write_all(&[tag, a, b, c, d])?;
        to.write_all(bytes)
    }
}

impl<W: Write> Write for &Reply<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let piece = &bytes[..bytes.len().min(FRAME_BYTES)];
        self.write_frame(OUTPUT, piece).map(|()| piece.len())
    }

    /// The result follows at once, and a short answer then travels in one piece.
    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
