//! The format's limits. All are inclusive.

use crate::archive::defect::{Checked, Code, Defect};

const KIB: u64 = 1 << 10;
const MIB: u64 = 1 << 20;
const GIB: u64 = 1 << 30;

/// The most there may be of something, and the unit it is counted in.
#[derive(Clone, Copy)]
pub struct Limit(pub u64, pub &'static str);

pub const FILE: Limit = Limit(100 * GIB, "bytes in the archive");
pub const DECODED: Limit = Limit(100 * GIB, "bytes once decoded");
pub const RESTORED: Limit = Limit(100 * GIB, "bytes once restored");
pub const ENTRIES: Limit = Limit(1_000_000, "entries");
pub const DOCUMENT: Limit = Limit(64 * MIB, "bytes of JSON");
pub const METADATA: Limit = Limit(256 * MIB, "bytes of metadata");
pub const AGENTS: Limit = Limit(256 * KIB, "bytes in AGENTS.md");
pub const PATH: Limit = Limit(4096, "bytes in a path");
pub const DEPTH: Limit = Limit(128, "names in a path");
pub const TARGET: Limit = Limit(4096, "bytes in a symlink's target");
pub const WINDOW: Limit = Limit(8 * MIB, "bytes of zstd window");
pub const TAR_HEADERS: Limit = Limit(1_000_000, "tar headers");
pub const IMAGE: Limit = Limit(100 * GIB, "bytes in an image");

impl Limit {
    pub fn check(self, amount: u64) -> Checked {
        let Self(most, unit) = self;
        if amount <= most {
            return Ok(());
        }
        let message = format_args!("{amount} {unit}, and the limit is {most}");
        Err(Defect::new(Code::Limit, message))
    }

    /// Checks the sum of `amounts`, and gives it.
    pub fn check_sum(self, amounts: impl IntoIterator<Item = u64>) -> Checked<u64> {
        let sum = amounts.into_iter().fold(0, u64::saturating_add);
        self.check(sum).map(|()| sum)
    }
}

/// Checks the length and depth of names joined by `/`.
pub fn check_path(path: &[u8]) -> Checked {
    PATH.check(path.len() as u64)?;
    DEPTH.check(memchr::memchr_iter(b'/', path).count() as u64 + 1)
}
