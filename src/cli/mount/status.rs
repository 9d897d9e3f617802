//! `workfs status`.

use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anstyle::{AnsiColor, Style};
use bytesize::ByteSize;
use rustix::fs::{Access, access};
use rustix::io::Errno;
use serde::Serialize;

use crate::daemon::{self, MountStatus};
use crate::engine::{IndexState, MeaningStatus, Status};
use crate::escape::Escaped;
use crate::mounts::{self, Mount};
use crate::service;
use crate::{ErrorKind, Result, dirs};

const HEADING: Style = AnsiColor::Magenta.on_default().bold();

#[derive(Serialize)]
struct MountRow {
    source: String,
    mountpoint: String,
    /// The index's state, or else `dead` or `unreachable`.
    state: String,
    #[serde(flatten)]
    report: Option<MountStatus>,
    /// Why there is no report, and the way out.
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
}

pub fn print(json: bool) -> Result<()> {
    let rows: Vec<MountRow> = mounts::ours()?.iter().filter_map(MountRow::of).collect();
    if json {
        return Ok(writeln!(
            io::stdout(),
            "{}",
            serde_json::to_string_pretty(&rows)?
        )?);
    }
    if rows.is_empty() {
        crate::cli::say("nothing is mounted");
    }
    let mut out = anstream::stdout().lock();
    Ok(rows.iter().try_for_each(|row| row.write(&mut out))?)
}

impl MountRow {
    /// `None` for a mount that was made with another `XDG_STATE_HOME`.
    fn of(mount: &Mount) -> Option<Self> {
        let shown = |path: &Path| Escaped(path.as_os_str().as_bytes()).to_string();
        let (state, report, error) = match daemon::status(mount) {
            Ok(report) => (report.index.state.to_string(), Some(report), None),
            Err(error) if error.kind() == ErrorKind::NotFound && !is_state_read_only() => {
                return None;
            }
            Err(error) if error.kind() == ErrorKind::Os(libc::ECONNREFUSED) => {
                // Otherwise the socket is a leftover from an earlier mount with the same device.
                mount.is_dead().then_some(())?;
                let error = "its daemon is gone; `workfs mount` or `workfs unmount` clears it";
                ("dead".into(), None, Some(error.into()))
            }
            // A sandbox hides or refuses the socket.
            Err(error)
                if matches!(
                    error.kind(),
                    ErrorKind::NotFound | ErrorKind::Os(libc::EPERM | libc::EACCES)
                ) && let Some(index) = service::index_status(mount) =>
            {
                let error = format!("the rest needs its socket: {error}");
                (index.state.to_string(), None, Some(error))
            }
            Err(error) => ("unreachable".into(), None, Some(error.to_string())),
        };
        let (source, mountpoint) = (shown(&mount.source), shown(&mount.point));
        Some(Self {
            source,
            mountpoint,
            state,
            report,
            error,
        })
    }

    fn write(&self, out: &mut impl Write) -> io::Result<()> {
        writeln!(out, "{HEADING}{}{HEADING:#}", self.mountpoint)?;
        let mut line =
            |label: &str, text: &str| writeln!(out, "  {label:7} {}", Escaped(text.as_bytes()));
        line("source", &self.source)?;
        let Some(MountStatus {
            mode,
            options,
            with,
            pid,
            log,
            index,
        }) = &self.report
        else {
            return line(
                "state",
                &format!(
                    "{}: {}",
                    self.state,
                    self.error.as_deref().unwrap_or_default()
                ),
            );
        };
        let flags = [
            (options.read_only, ", read-only"),
            (options.strict, ", strict"),
            (options.no_history, ", no history"),
            (options.temporary, ", for a shell"),
            (options.allow_other, ", allow-other"),
        ];
        let flags: String = flags
            .iter()
            .filter(|(is_on, _)| *is_on)
            .map(|(_, flag)| *flag)
            .collect();
        line("mode", &format!("{mode}{flags}"))?;
        with.iter().try_for_each(|other| line("with", other))?;
        line("index", &describe(index))?;
        if let Some(MeaningStatus { passages, embedded }) = index.meaning {
            line(
                "meaning",
                &format!("{embedded} of {passages} passages embedded"),
            )?;
        }
        if let Some(error) = &index.error {
            line("error", error)?;
        }
        line(
            "daemon",
            &format!(
                "pid {pid}, logging to {}",
                log.as_deref().unwrap_or("its stderr")
            ),
        )
    }
}

/// Whether we are in a sandbox, which may hide the sockets of our own mounts.
fn is_state_read_only() -> bool {
    dirs::state().is_ok_and(|state| access(state, Access::WRITE_OK) == Err(Errno::ROFS))
}

fn describe(index: &Status) -> String {
    let Status {
        state,
        files,
        pending,
        ..
    } = index;
    match state {
        IndexState::Indexing => format!("{state}, {files} files read, {pending} to go"),
        IndexState::Ready if !index.built => "built at the first query".into(),
        _ => format!("{state}, {files} files, {}", ByteSize(index.index_bytes)),
    }
}
