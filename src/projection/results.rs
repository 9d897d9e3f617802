//! The files that a query matches, as a tree.

use bstr::ByteSlice;

use crate::RelPath;
use crate::tree::Kind;

/// The file that results have if they may lack some. It says why.
pub const INCOMPLETE: &[u8] = b"# incomplete";

pub struct Results {
    /// In order.
    pub files: Vec<RelPath>,
    pub gaps: Vec<String>,
}

impl Results {
    /// What is at `path`, if anything.
    pub fn kind(&self, path: &RelPath) -> Option<Kind> {
        if self.files.binary_search(path).is_ok() {
            return Some(Kind::File);
        }
        (path.is_root() || self.below(path).next().is_some()).then_some(Kind::Dir)
    }

    pub fn list(&self, dir: &RelPath) -> Vec<(Vec<u8>, Kind)> {
        let mut entries: Vec<_> = self
            .below(dir)
            .map(|rest| {
                rest.split_once_str("/")
                    .map_or((rest, Kind::File), |(name, _)| (name, Kind::Dir))
            })
            .collect();
        entries.dedup();
        if dir.is_root() && !self.gaps.is_empty() {
            entries.push((INCOMPLETE, Kind::File));
        }
        entries
            .into_iter()
            .map(|(name, kind)| (name.to_vec(), kind))
            .collect()
    }

    /// The rest of each path that lies below `dir`.
    fn below(&self, dir: &RelPath) -> impl Iterator<Item = &[u8]> {
        let first = dir.first_below();
        let start = self.files.partition_point(|path| *path < first);
        self.files[start..].iter().map_while(|path| path.below(dir))
    }
}
