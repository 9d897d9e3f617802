//! Runs a user's statement, which can read the catalog and do nothing else.
//!
//! Each runs in a process of its own. SQLite cannot be stopped inside a function call, and has
//! one limit on memory for a whole process.

mod table;
mod worker;

use std::ffi::OsString;
use std::io::{Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::retry_on_intr;
use serde::{Deserialize, Serialize};

pub use table::{Cell, Table};
pub use worker::serve_statement_if_asked;

use crate::index::CatalogFile;
use crate::query::{Context, Notes, gaps};
use crate::{Cancel, Context as _, Error, ErrorKind, Result};

/// For a statement and the wait for its turn together.
const DEADLINE: Duration = Duration::from_secs(10);

/// How many statements run at once.
const MAX_RUNNING: usize = 12;

/// How soon a cancelled statement is given up.
const CANCEL_CHECK: Duration = Duration::from_millis(25);

const ADVICE: &str = "narrow it, or run it on a copy of indexes/catalog.sqlite";

/// Holds one message for each statement that is running.
static RUNNING: LazyLock<(Sender<()>, Receiver<()>)> =
    LazyLock::new(|| crossbeam_channel::bounded(MAX_RUNNING));

/// What a worker reads from its standard input.
#[derive(Serialize, Deserialize)]
struct Job {
    statement: String,
    catalog: CatalogFile,
    journal: Option<OsString>,
}

pub(super) fn run(statement: &str, context: &Context<'_>, notes: &mut Notes) -> Result<Table> {
    context.facts.release();
    // A journal that cannot be read must not fail statements that have no use for it.
    let journal = match statement.to_ascii_lowercase().contains("changes") {
        true => super::changes::journal(context)?,
        false => None,
    };
    let job = Job {
        statement: statement.into(),
        catalog: context.snapshot.catalog_file().clone(),
        journal: journal.as_ref().map(|it| it.path().into()),
    };
    let own = std::slice::from_ref(context);
    notes.gaps.extend(gaps::in_text(own));
    notes.gaps.extend(gaps::in_facts(own));

    let limit = TimeLimit {
        deadline: Instant::now() + DEADLINE,
        cancel: context.cancel,
    };
    let _turn = Turn::wait(&limit)?;
    let reply = Process::start()
        .context("cannot start the statement")?
        .ask(&job, &limit)?;
    Table::decode(reply)
}

struct TimeLimit<'a> {
    deadline: Instant,
    cancel: &'a Cancel,
}

impl TimeLimit<'_> {
    fn check(&self) -> Result<()> {
        if Instant::now() > self.deadline {
            let seconds = DEADLINE.as_secs();
            let message = format!("the statement ran past its deadline of {seconds} s; {ADVICE}");
            return Err(Error::new(ErrorKind::TimedOut, message));
        }
        self.cancel.check()
    }
}

/// One of the [`MAX_RUNNING`] places.
struct Turn;

impl Turn {
    fn wait(limit: &TimeLimit<'_>) -> Result<Self> {
        while RUNNING.0.send_timeout((), CANCEL_CHECK).is_err() {
            limit.check()?;
        }
        Ok(Self)
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        let _ = RUNNING.1.recv();
    }
}

/// A worker. Dropping this kills it.
struct Process(Child);

impl Process {
    fn start() -> Result<Self> {
        worker::check_available()?;
        // This path leads to the running program even after an upgrade has replaced its file.
        let child = Command::new("/proc/self/exe")
            .arg0(worker::NAME)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;
        Ok(Self(child))
    }

    /// Only a whole reply is returned, so that a breach of a limit never looks like a short answer.
    fn ask(&mut self, job: &Job, limit: &TimeLimit<'_>) -> Result<Vec<u8>> {
        let job = postcard::to_vec(job).map_err(Error::other)?;
        let mut input = self.0.stdin.take().expect("it is piped");
        input.write_all(&job).map_err(Error::other)?;
        drop(input);

        let mut output = self.0.stdout.take().expect("it is piped");
        let timeout = Timespec::try_from(CANCEL_CHECK).map_err(Error::other)?;
        while retry_on_intr(|| poll(&mut [PollFd::new(&output, PollFlags::IN)], Some(&timeout)))?
            == 0
        {
            limit.check()?;
        }
        // The worker writes nothing until it has all of the reply.
        let mut reply = Vec::new();
        output.read_to_end(&mut reply)?;
        match self.0.wait()? {
            status if status.success() => Ok(reply),
            status => Err(Error::other(format!("the statement crashed ({status})"))),
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
