//! The source's own `indexes/`, which holds Fleet Pi's database and whatever git tracks there.
//!
//! The kernel knows that directory as the virtual one. In our table it has the same number, and a
//! name that no walk from the root finds.

use fuser::INodeNo;
use rustix::fs::{self, Mode, OFlags};
use rustix::io::{Errno, Result};

use super::core::Core;
use super::creator::set_thread_umask;
use crate::RelPath;
use crate::fs::indexes::Indexes;
use crate::workspace::is_fleet_pi_database;

pub const INDEXES: &[u8] = crate::workspace::INDEXES.as_bytes();

fn path() -> RelPath {
    RelPath::root().join(INDEXES)
}

/// Whether `file` is part of Fleet Pi's database.
pub fn is_database(file: &RelPath) -> bool {
    file.below(&path()).is_some_and(is_fleet_pi_database)
}

impl Core {
    /// Points the node at whichever directory has the name now.
    pub(super) fn find_real_indexes(&self) -> Result<INodeNo> {
        let stat = self.stat_path(&path())?;
        if !stat.is_dir() {
            return Err(Errno::NOTDIR);
        }
        self.names.lock().enter_hidden(Indexes::ROOT, INDEXES, stat);
        Ok(Indexes::ROOT)
    }

    /// The same, for a change. A full mount shows `indexes/` even if the source has none yet.
    pub(super) fn make_real_indexes(&self) -> Result<INodeNo> {
        match self.find_real_indexes() {
            Err(Errno::NOENT) => set_thread_umask(Mode::empty())?,
            found => return found,
        }
        match fs::mkdirat(self.tree.root(), INDEXES, Mode::from_raw_mode(0o755)) {
            Ok(()) | Err(Errno::EXIST) => self.find_real_indexes(),
            Err(errno) => Err(errno),
        }
    }

    /// Whether the node lies in `indexes/`, and is not Fleet Pi's database.
    pub(super) fn is_protected(&self, ino: INodeNo) -> bool {
        let names = self.names.lock();
        names.ancestors(ino).any(|(dir, _)| dir == Indexes::ROOT)
            && !names.path(ino).is_some_and(|path| is_database(&path))
    }

    /// SQLite syncs the directory of a journal that it has made.
    pub(super) fn sync_real_indexes(&self) -> Result<()> {
        match self
            .tree
            .open_beneath(&path(), OFlags::DIRECTORY, Mode::empty())
        {
            Err(Errno::NOENT) => Ok(()),
            dir => fs::fsync(dir?),
        }
    }
}
