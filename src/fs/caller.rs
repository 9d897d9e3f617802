//! Who sent a request?

use fuser::Request;

/// The thread behind a request.
#[derive(Clone, Copy)]
pub struct Caller {
    /// Zero when the kernel acts by itself, or for a thread outside our PID namespace.
    pub tid: u32,
    pub uid: u32,
}

impl Caller {
    /// Whether it cannot be told from other callers.
    pub fn is_anonymous(self) -> bool {
        self.tid == 0
    }
}

impl From<&Request> for Caller {
    fn from(request: &Request) -> Self {
        // Only an idmapped mount withholds the uid, and we do not offer to be one.
        let (tid, uid) = (request.pid(), request.uid().unwrap_or(u32::MAX));
        Self { tid, uid }
    }
}
