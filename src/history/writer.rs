//! The process behind a change.

use std::fs;
use std::sync::Arc;

use bstr::ByteSlice;

/// The longest `WORKFS_ACTOR` that is kept whole, in characters.
const ACTOR_LENGTH: usize = 200;

/// Who wrote through a mount. It has no command line, since those often hold secrets.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Writer {
    /// The process's short name, as `ps` shows it; `None` if it had gone or is hidden from us.
    pub program: Option<Arc<str>>,
    /// The process, and not the thread that made the call.
    pub pid: u32,
    /// The user.
    pub uid: u32,
    /// `WORKFS_ACTOR` in the environment that the process started with.
    pub actor: Option<Arc<str>>,
}

impl Writer {
    /// Describes the process of the thread `tid`, which is what a FUSE request names. Call it while
    /// the request is unanswered, so that the process is still there.
    pub fn of_process(tid: u32, uid: u32) -> Self {
        let read = |id: u32, file: &str| fs::read(format!("/proc/{id}/{file}")).unwrap_or_default();
        let mut status = read(tid, "status");
        let pid = value(&status, b'\n', "Tgid:\t")
            .and_then(|pid| pid.parse().ok())
            .unwrap_or(tid);
        if pid != tid {
            // Threads have names of their own.
            status = read(pid, "status");
        }
        Self {
            program: value(&status, b'\n', "Name:\t").map(Arc::from),
            pid,
            uid,
            actor: value(&read(tid, "environ"), 0, "WORKFS_ACTOR=").map(Arc::from),
        }
    }
}

/// What follows `prefix` in the first record that has it.
fn value(records: &[u8], separator: u8, prefix: &str) -> Option<String> {
    let mut records = records.split(|&byte| byte == separator);
    let value = records.find_map(|record| record.strip_prefix(prefix.as_bytes()))?;
    (!value.is_empty()).then(|| value.chars().take(ACTOR_LENGTH).collect())
}
