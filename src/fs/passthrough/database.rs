//! The source's own `indexes/`, where Fleet Pi's database passes through.
//!
//! The kernel knows that directory as the virtual one. In our table it has the same number, and a
//! name that no walk from the root finds.

use rustix::fs::{self, Mode, OFlags};
use rustix::io::{Errno, Result};

use super::caller::set_thread_umask;
use super::{Core, INDEXES};
use crate::RelPath;
use crate::fs::indexes::Indexes;

fn path() -> RelPath {
    RelPath::root().join(INDEXES)
}

impl Core {
    /// Points the node at whichever directory has the name now.
    pub(super) fn find_real_indexes(&self) -> Result<()> {
        let stat = self.stat_path(&path())?;
        if !stat.is_dir() {
            return Err(Errno::NOTDIR);
        }
        self.nodes.lock().set_hidden(Indexes::ROOT, INDEXES, stat);
        Ok(())
    }

    pub(super) fn make_real_indexes(&self) -> Result<()> {
        set_thread_umask(Mode::empty())?;
        match fs::mkdirat(self.tree.root(), INDEXES, Mode::from_raw_mode(0o755)) {
            Err(Errno::EXIST) => Ok(()),
            made => made,
        }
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
