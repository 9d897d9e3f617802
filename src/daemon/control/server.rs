//! The daemon's end of the socket.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::net::Shutdown;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use crossbeam_channel::Sender;
use serde::Serialize;

use super::{Call, OTHER_VERSION, OUTPUT, RESULT, Report, address, directory, write_frame};
use crate::daemon::event::Event;
use crate::daemon::order::{Mode, Options};
use crate::engine::{Engine, without_panic};
use crate::mounts::Mount;
use crate::render::Outcome;
use crate::{Cancel, Context, Error, Request, Result};

/// Output is sent in pieces of at most this size.
const FRAME: usize = 64 << 10;

/// What answers calls.
pub struct Service {
    engine: Arc<Engine>,
    mode: Mode,
    options: Options,
    log: Option<PathBuf>,
    events: Sender<Event>,
    archive: Option<Version>,
}

/// Tells one state of a file from another.
type Version = (u64, u64, i64, i64);

/// A socket that is being served. Dropping this removes its name.
pub struct Listener {
    _directory: File,
    address: PathBuf,
    ino: u64,
}

impl Listener {
    pub fn start(mount: &Mount, service: Service) -> Result<Self> {
        let directory = directory()?;
        let address = address(&directory, mount);
        // The device is ours now, so a socket of its name is that of a daemon that is gone.
        let _ = fs::remove_file(&address);
        let socket = UnixListener::bind(&address).context("cannot create the control socket")?;
        let ino = fs::metadata(&address)?.ino();
        let service = Arc::new(service);
        thread::Builder::new()
            .name("control".into())
            .spawn(move || {
                for stream in socket.incoming() {
                    let service = service.clone();
                    let serving = stream.and_then(|stream| {
                        thread::Builder::new().spawn(move || service.serve(&stream))
                    });
                    if let Err(error) = serving {
                        log::error!("cannot take a call: {error}");
                        // Out of descriptors or threads, which trying again at once would not mend.
                        thread::sleep(Duration::from_millis(100));
                    }
                }
            })?;
        Ok(Self {
            _directory: directory,
            address,
            ino,
        })
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        // A new mount may have been given our device already.
        if fs::metadata(&self.address).is_ok_and(|socket| socket.ino() == self.ino) {
            let _ = fs::remove_file(&self.address);
        }
    }
}

impl Service {
    pub fn new(
        engine: Arc<Engine>,
        mode: Mode,
        options: Options,
        log: Option<PathBuf>,
        events: Sender<Event>,
    ) -> Self {
        let source = engine.source();
        let archive = source.archive().and_then(|_| version(source.path()));
        Self {
            engine,
            mode,
            options,
            log,
            events,
            archive,
        }
    }

    /// Fails only if the client has left or the daemon is ending, which hanging up tells.
    fn serve(&self, stream: &UnixStream) -> io::Result<()> {
        let mut line = Vec::new();
        BufReader::new(stream).read_until(b'\n', &mut line)?;
        let mut out = Frames(BufWriter::with_capacity(FRAME, stream));
        match serde_json::from_slice(&line) {
            Ok(Call::Query(request)) => {
                let cancel = Cancel::default();
                thread::scope(|scope| {
                    // A client sends nothing more, so this read ends when it does, as on Ctrl-C.
                    scope.spawn(|| {
                        let _ = { stream }.read(&mut [0]);
                        cancel.cancel();
                    });
                    let outcome = without_panic(|| self.query(&request, &mut out, &cancel));
                    let sent = out.finish(outcome);
                    stream.shutdown(Shutdown::Both).and(sent)
                })
            }
            Ok(Call::Report) => out.finish(Ok(self.report())),
            Ok(Call::Unmount { force: true }) => out.finish(Ok(self.tell::<()>(|_| Event::Stop)?)),
            Ok(Call::Unmount { force: false }) => out.finish(self.tell(Event::Unmount)?),
            Ok(Call::Hold) => {
                self.tell(Event::Hold)?;
                let _ = out.finish(Ok(())).and_then(|()| { stream }.read(&mut [0]));
                out.finish(Ok(self.tell(Event::LetGo)?))
            }
            Err(_) => out.finish::<()>(Err(Error::other(OTHER_VERSION))),
        }
    }

    /// Waits for the main thread's reply to an event. There is none if the daemon is ending.
    fn tell<T>(&self, event: impl FnOnce(Sender<T>) -> Event) -> io::Result<T> {
        let (reply, replied) = crossbeam_channel::bounded(1);
        let _ = self.events.send(event(reply));
        replied.recv().map_err(io::Error::other)
    }

    fn query(
        &self,
        request: &Request,
        out: &mut dyn Write,
        cancel: &Cancel,
    ) -> Result<Option<Outcome>> {
        let source = self.engine.source();
        let is_replaced = || {
            source.check_in_place().is_err()
                || self
                    .archive
                    .is_some_and(|was| version(source.path()) != Some(was))
        };
        if request.style.roots[0] == source.path() && is_replaced() {
            return Ok(None);
        }
        request
            .run(std::slice::from_ref(&self.engine), out, cancel)
            .map(Some)
    }

    fn report(&self) -> Report {
        Report {
            mode: self.mode,
            options: self.options,
            pid: std::process::id(),
            log: self.log.as_ref().map(|log| log.display().to_string()),
            index: self.engine.status(),
        }
    }
}

fn version(file: &Path) -> Option<Version> {
    let meta = fs::metadata(file).ok()?;
    Some((meta.ino(), meta.size(), meta.ctime(), meta.ctime_nsec()))
}

/// Frames what is written to it as output.
struct Frames<'a>(BufWriter<&'a UnixStream>);

impl Frames<'_> {
    fn finish<T: Serialize>(&mut self, result: Result<T>) -> io::Result<()> {
        write_frame(&mut self.0, RESULT, &serde_json::to_vec(&result)?)?;
        self.0.flush()
    }
}

impl Write for Frames<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let piece = &bytes[..bytes.len().min(FRAME)];
        write_frame(&mut self.0, OUTPUT, piece).map(|()| piece.len())
    }

    /// The result follows at once, and a short answer then travels in one piece.
    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
