//! Answers other processes from the engines of this one.

use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::socket::{self, Listener, Reply};
use super::{Address, Call, Query};
use crate::engine::{Engine, without_panic};
use crate::render::Outcome;
use crate::{Cancel, Result};

/// How often a waiting client is told that we are running.
const HEARTBEAT_EVERY: Duration = Duration::from_millis(200);

/// Why a process keeps engines.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// It serves a mount, which cannot do without them.
    Mount,
    /// It keeps them only to answer quickly, and gives one up when a mount wants it.
    Cache,
}

/// Live engines by their addresses.
pub struct Server {
    role: Role,
    served: Mutex<FxHashMap<Address, Served>>,
}

struct Served {
    engine: Arc<Engine>,
    /// Whether the address is that of a mount, which shows its source wherever that is now.
    is_mount: bool,
    listener: Option<Listener>,
}

impl Server {
    pub fn new(role: Role) -> Arc<Self> {
        let served = Mutex::default();
        Arc::new(Self { role, served })
    }

    /// Has `engine` answer for the source at `address`.
    pub fn add(&self, address: Address, engine: Arc<Engine>) {
        self.insert(address, engine, false);
    }

    /// Has `engine` answer for the mount at `address`.
    pub fn add_mount(&self, address: Address, engine: Arc<Engine>) {
        self.insert(address, engine, true);
    }

    fn insert(&self, address: Address, engine: Arc<Engine>, is_mount: bool) {
        let listener = None;
        let served = Served {
            engine,
            is_mount,
            listener,
        };
        self.served.lock().insert(address, served);
    }

    /// Lets other processes find the engine that was added at `address`.
    pub fn listen(self: &Arc<Self>, address: &Address) -> Result<()> {
        let server = Arc::downgrade(self);
        let listener = Listener::start(address.socket_name(), move |stream| {
            // A failure means that the client has left.
            let _ = server.upgrade().map(|server| server.serve(stream));
        })?;
        if let Some(served) = self.served.lock().get_mut(address) {
            served.listener = Some(listener);
        }
        Ok(())
    }

    /// The engine at `address`, unless its source has been moved and answers would name wrong paths.
    pub fn engine(&self, address: &Address) -> Option<Arc<Engine>> {
        let all = self.served.lock();
        let served = all.get(address)?;
        let is_usable = served.is_mount || served.engine.source().check_in_place().is_ok();
        is_usable.then(|| served.engine.clone())
    }

    /// Stops serving the addresses that `is_kept` refuses, and closes their engines.
    pub fn retain(&self, is_kept: impl Fn(&Address) -> bool) {
        let removed: Vec<_> = self
            .served
            .lock()
            .extract_if(|address, _| !is_kept(address))
            // The listener goes first, so that no client waits for the engine to close.
            .map(|(_, served)| served.engine)
            .collect();
        removed.iter().for_each(|engine| engine.close());
    }

    /// Stops serving, and returns once every engine is closed.
    pub fn close(&self) {
        self.retain(|_| false);
    }

    fn serve(&self, stream: &UnixStream) -> io::Result<()> {
        let reply = Reply::new(stream);
        // A client calls only after this, so a stopped server never finds an abandoned call.
        reply.heartbeat()?;
        let Some(call) = socket::read_call(stream)? else {
            // The client is of another version. It answers by itself once we hang up.
            return Ok(());
        };
        let cancel = Cancel::default();
        thread::scope(|scope| {
            scope.spawn(|| {
                let _ = beat_until_hangup(stream, &reply);
                cancel.cancel();
            });
            let sent = match call {
                Call::Query(query) => reply.finish(self.answer(&query, &mut &reply, &cancel)),
                Call::Progress(address) => {
                    reply.finish(Ok(self.engine(&address).and_then(|it| it.progress())))
                }
                Call::Release(address) => {
                    self.retain(|served| self.role == Role::Mount || *served != address);
                    reply.finish(Ok(()))
                }
            };
            stream.shutdown(Shutdown::Both).and(sent)
        })
    }

    /// `None` if the client has to answer by itself.
    pub(super) fn answer(
        &self,
        query: &Query,
        out: &mut dyn Write,
        cancel: &Cancel,
    ) -> Result<Option<Outcome>> {
        let engines = || -> Option<Vec<_>> {
            let engines = query.sources.iter().map(|source| self.engine(source));
            engines.collect()
        };
        let Some(found) = engines() else {
            return Ok(None);
        };
        match without_panic(|| query.request.run(&found, out, cancel)) {
            // An engine was closed or its source moved meanwhile, which is no fault of the question.
            Err(_) if engines().is_none() => Ok(None),
            outcome => outcome.map(Some),
        }
    }
}

/// A client sends nothing after its call, so a read ends only when it leaves, as on Ctrl-C.
fn beat_until_hangup(mut stream: &UnixStream, reply: &Reply<&UnixStream>) -> io::Result<()> {
    stream.set_read_timeout(Some(HEARTBEAT_EVERY))?;
    loop {
        match stream.read(&mut [0]).map_err(|error| error.kind()) {
            Err(io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted) => reply.heartbeat()?,
            _ => return Ok(()),
        }
    }
}
