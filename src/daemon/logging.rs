//! Where a daemon says what went wrong: its terminal, or a file of bounded size.

use std::fs::File;
use std::io::{self, Write};
use std::path::PathBuf;

use env_logger::{Builder, Env, Target};

use crate::source::Source;
use crate::{Context, Result, dirs};

/// A log that has grown beyond this starts again.
const LIMIT: i64 = 4 << 20;

/// Starts the log, and gives its path if it is a file. Panics go there too.
pub fn start(source: &Source, to_file: bool) -> Result<Option<PathBuf>> {
    // fuser warns of each request that is left to the kernel's default.
    let mut builder =
        Builder::from_env(Env::new().filter_or("WORKFS_LOG", "warn,workfs=info,fuser=error"));
    builder.format_target(false);
    let mut path = None;
    if to_file {
        let dir = dirs::state()?.join("logs");
        dirs::create_private(&dir)?;
        let path = path.insert(dir.join(format!("{}.log", source.key())));
        let file = File::options().create(true).append(true).open(&path);
        let file = file.with_context(|| format!("cannot write {}", path.display()))?;
        rustix::stdio::dup2_stderr(&file)?;
        builder.target(Target::Pipe(Box::new(BoundedStderr)));
    }
    builder.init();
    Ok(path)
}

/// The log goes to stderr, since the passthrough's `ChangeNotifier` thread closes all later descriptors.
struct BoundedStderr;

impl Write for BoundedStderr {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let mut log = io::stderr();
        if rustix::fs::fstat(&log)?.st_size > LIMIT {
            rustix::fs::ftruncate(&log, 0)?;
        }
        log.write(line)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
