//! Tells the journal who changes a file.

use fuser::INodeNo;
use rustix::io::Result;

use super::core::Core;
use super::handles::OpenState;
use super::real_indexes::is_database;
use crate::RelPath;
use crate::fs::caller::Caller;
use crate::history::Writer;

impl Core {
    /// Runs `change` and tells the journal who made it.
    pub(super) fn credited<T>(
        &self,
        path: Option<&RelPath>,
        writer: Option<Writer>,
        change: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        match path.filter(|path| !is_database(path)).zip(writer) {
            Some((path, writer)) => self.engine.write_as(path, &writer, change),
            None => change(),
        }
    }

    /// Tells the journal who has a file open for writing by kernel passthrough, or that nobody has.
    pub(super) fn report_open_writer(&self, state: &OpenState) {
        if let Some(history) = self.engine.history().filter(|_| state.backing.is_some()) {
            let writer = state.writer.as_ref().map(|known| known.0.clone());
            history.set_open_writer(state.real_inode, writer);
        }
    }

    /// The same as [`Core::credited`], for the mode or times of a node. Those of a directory say
    /// nothing of who wrote the files in it.
    pub(super) fn credited_if_file(
        &self,
        caller: Caller,
        ino: INodeNo,
        change: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let names = self.names.lock();
        let is_file = names.get(ino).is_some_and(|node| !node.stat.is_dir());
        let path = names.path(ino).filter(|_| is_file);
        drop(names);
        let writer = path.as_ref().map(|_| self.writers.describe(caller));
        self.credited(path.as_ref(), writer, change)
    }

    /// Tells the journal who changed a node, if that still has a name.
    pub(super) fn credit_node(&self, ino: INodeNo, writer: Writer) {
        let path = self.names.lock().path(ino);
        let _ = self.credited(path.as_ref(), Some(writer), || Ok(()));
    }
}
