//! Why might an answer lack something?

use bytesize::ByteSize;

use crate::index::{MAX_TEXT_BYTES, Snapshot};

const SEE: &str = "see indexes/views/skipped.txt";

/// For an answer that is made from the text of all files.
pub fn in_text(snapshot: &Snapshot) -> Option<String> {
    unreadable(snapshot.totals().unreadable)
}

pub fn unreadable(count: u64) -> Option<String> {
    (count > 0).then(|| format!("{count} unreadable; {SEE}"))
}

/// For one that is made from the index, which leaves out the largest files too.
pub fn in_index(snapshot: &Snapshot) -> Vec<String> {
    let (count, limit) = (snapshot.totals().oversize, ByteSize(MAX_TEXT_BYTES));
    let oversize =
        (count > 0).then(|| format!("{count} over {limit}, which only grep reads; {SEE}"));
    in_text(snapshot).into_iter().chain(oversize).collect()
}
