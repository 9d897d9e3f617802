//! What is mounted? The kernel's table says so, and reading that touches no mount.

use std::collections::HashSet;
use std::ffi::OsString;
use std::fs::File;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::thread;
use std::time::Duration;

use bstr::{ByteSlice, ByteVec};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;

use crate::tree::{is_remote, proc_path};
use crate::workspace::INDEXES;
use crate::{Context, Digest, Error, ErrorKind, Result};

pub const SUBTYPE: &str = "workfs";

const TABLE: &str = "/proc/self/mountinfo";

/// Starts the name of a source whose path is not UTF-8, as the table's names must be.
const ESCAPED: &str = "bytes:";

/// How long a command that cannot do without a daemon waits for it.
const STOPPED_AFTER: Duration = Duration::from_secs(5);

/// A workfs mount, whether or not its daemon still runs.
#[derive(Clone, Debug)]
pub struct Mount {
    /// The directory or archive, where it was when it was mounted.
    pub source: PathBuf,
    pub point: PathBuf,
    /// Where the source's root is seen: above the mount point if only `indexes/` is mounted.
    pub root: PathBuf,
    pub device: Device,
    pub owner: u32,
}

/// What has become of the daemon of a mount.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum DaemonState {
    Running,
    /// It did not answer in time.
    Stopped,
    Dead,
}

/// A filesystem's major and minor number.
pub type Device = (u32, u32);

/// One line of the table.
pub struct TableLine {
    /// The mount's ID and device, which differ for another mount on the same point.
    identity: Vec<u8>,
    pub point: PathBuf,
    /// `None` for another kind of filesystem.
    pub mount: Option<Mount>,
}

/// Tells where filesystems were mounted or unmounted.
pub struct TableChanges {
    file: File,
    known: Vec<TableLine>,
}

impl TableChanges {
    pub fn new() -> Result<Self> {
        let file = File::open(TABLE).with_context(|| format!("cannot read {TABLE}"))?;
        let known = table()?;
        Ok(Self { file, known })
    }

    /// The mount points that have changed since the last call.
    pub fn take(&mut self) -> Result<Vec<PathBuf>> {
        // The kernel raises `POLLPRI` once after any change (`mounts_poll`).
        let mut file = [PollFd::new(&self.file, PollFlags::PRI)];
        if rustix::io::retry_on_intr(|| poll(&mut file, Some(&Timespec::default())))? == 0 {
            return Ok(Vec::new());
        }
        let before = std::mem::replace(&mut self.known, table()?);
        let set = |lines: &[TableLine]| -> HashSet<_> {
            let keys = lines
                .iter()
                .map(|row| (row.identity.clone(), row.point.clone()));
            keys.collect()
        };
        let changed = &set(&before) ^ &set(&self.known);
        Ok(changed.into_iter().map(|(_, point)| point).collect())
    }
}

/// Everyone's workfs mounts, oldest first.
pub fn all() -> Result<Vec<Mount>> {
    Ok(table()?.into_iter().filter_map(|row| row.mount).collect())
}

/// This user's mounts, oldest first.
pub fn ours() -> Result<Vec<Mount>> {
    Ok(all()?.into_iter().filter(Mount::is_ours).collect())
}

/// The innermost of this user's mounts that shows `path`, which must be canonical.
pub fn around(path: &Path) -> Option<Mount> {
    let around = ours()
        .ok()?
        .into_iter()
        .filter(|mount| path.starts_with(&mount.root));
    around.max_by_key(|mount| mount.root.as_os_str().len())
}

/// This user's mount that shows its source at `root`, which must be canonical.
pub fn at(root: &Path) -> Option<Mount> {
    around(root).filter(|mount| mount.root == root)
}

/// Whether `device` is that of anyone's workfs mount.
pub fn is_workfs(device: u64) -> bool {
    let device = (rustix::fs::major(device), rustix::fs::minor(device));
    all().is_ok_and(|all| all.iter().any(|mount| mount.device == device))
}

/// Every mount of any kind.
pub fn table() -> Result<Vec<TableLine>> {
    let text = std::fs::read(TABLE).with_context(|| format!("cannot read {TABLE}"))?;
    Ok(text.lines().filter_map(parse).collect())
}

/// What the table calls `source`. A slash at its end marks a mount of only its `indexes/`.
pub fn name_of(source: &Path, in_place: bool) -> String {
    let end = if in_place {
        format!("/{INDEXES}/")
    } else {
        String::new()
    };
    match source.to_str() {
        Some(text) => format!("{text}{end}"),
        None => format!(
            "{ESCAPED}{}{end}",
            source.as_os_str().as_bytes().escape_bytes()
        ),
    }
}

/// What to add to the name of something in `dir` that only one machine can use, such as a socket.
/// It is empty unless other machines may share `dir`.
pub fn machine_suffix(dir: &Path) -> String {
    let nearest = dir.ancestors().find_map(|dir| File::open(dir).ok());
    if !nearest.is_some_and(is_remote) {
        return String::new();
    }
    // Clones of one image share an ID, and machines of one network may share a name.
    let identity = ["/etc/machine-id", "/proc/sys/kernel/hostname"]
        .map(|file| std::fs::read(file).unwrap_or_default());
    format!("@{:.12}", Digest::of(&identity.concat()))
}

/// Like `canonicalize`, but it also works for the root of a mount that is dead or stuck.
pub fn resolve(path: &Path) -> Result<PathBuf> {
    let handle = rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
    Ok(std::fs::read_link(proc_path(&handle))?)
}

impl Mount {
    pub fn is_ours(&self) -> bool {
        self.owner == rustix::process::getuid().as_raw()
    }

    /// Whether only `indexes/` is mounted.
    pub fn is_in_place(&self) -> bool {
        self.root != self.point
    }

    /// The mount as it is now, wherever it has been moved; `None` once it is unmounted.
    pub fn current(&self) -> Result<Option<Self>> {
        // The kernel gives a free device number to the very next mount.
        let is_same = |now: &Self| now.device == self.device && now.source == self.source;
        Ok(all()?.into_iter().find(is_same))
    }

    /// Asks the daemon for `statfs`, to which the kernel caches no answer.
    pub fn daemon_state(&self, timeout: Duration) -> DaemonState {
        // A stopped daemon blocks whoever touches its mount, so another thread does that.
        let (point, (send, answer)) = (self.point.clone(), crossbeam_channel::bounded(1));
        let _ = thread::Builder::new().spawn(move || send.send(rustix::fs::statfs(&point).err()));
        match answer.recv_timeout(timeout) {
            Ok(Some(Errno::NOTCONN | Errno::CONNABORTED)) => DaemonState::Dead,
            Ok(_) => DaemonState::Running,
            Err(_) => DaemonState::Stopped,
        }
    }

    /// Whether its daemon is gone.
    pub fn is_dead(&self) -> bool {
        self.daemon_state(STOPPED_AFTER) == DaemonState::Dead
    }

    /// Whether its daemon runs or is gone. One that is stopped is an error.
    pub fn is_running(&self) -> Result<bool> {
        match self.daemon_state(STOPPED_AFTER) {
            DaemonState::Stopped => Err(Error::new(
                ErrorKind::TimedOut,
                format!(
                    "the mount's daemon does not answer; resume it, or run: workfs unmount --force {}",
                    self.point.display()
                ),
            )),
            state => Ok(state == DaemonState::Running),
        }
    }
}

/// Parses `ID PARENT MAJOR:MINOR ROOT POINT OPTIONS... - TYPE SOURCE OPTIONS`.
fn parse(line: &[u8]) -> Option<TableLine> {
    let (place, filesystem) = line.split_once_str(" - ")?;
    let mut place = place.split_str(" ");
    let (id, _parent) = (place.next()?, place.next()?);
    let (device, shown, point) = (place.next()?, place.next()?, place.next()?);
    let point = path(unescape(point));
    let mount = || {
        let mut fields = filesystem.split_str(" ");
        let (kind, name, options) = (fields.next()?, fields.next()?, fields.next()?);
        // A bind mount of a part has another root, and is not ours to manage.
        if kind.strip_prefix(b"fuse.")? != SUBTYPE.as_bytes() || shown != b"/" {
            return None;
        }
        let number = |digits: &[u8]| digits.to_str().ok()?.parse().ok();
        let (major, minor) = device.split_once_str(":")?;
        let owner = options
            .split_str(",")
            .find_map(|option| option.strip_prefix(b"user_id="))?;
        let name = unescape(name);
        let name = match name.strip_prefix(ESCAPED.as_bytes()) {
            Some(escaped) => Vec::unescape_bytes(escaped.to_str().ok()?),
            None => name,
        };
        let (source, root) = match name.strip_suffix(format!("/{INDEXES}/").as_bytes()) {
            Some(source) => (source.to_vec(), point.parent()?),
            None => (name, &*point),
        };
        Some(Mount {
            source: path(source),
            point: point.clone(),
            root: root.into(),
            device: (number(major)?, number(minor)?),
            owner: number(owner)?,
        })
    };
    Some(TableLine {
        identity: [id, device].join(&b' '),
        mount: mount(),
        point,
    })
}

/// The table writes a space, a tab, a newline, a `#` and a backslash as `\` and three octal digits.
fn unescape(field: &[u8]) -> Vec<u8> {
    let mut pieces = field.split_str("\\");
    let mut bytes = pieces.next().unwrap_or_default().to_vec();
    for piece in pieces {
        let (digits, rest) = piece.split_at(piece.len().min(3));
        bytes.extend(u8::from_str_radix(&digits.to_str_lossy(), 8));
        bytes.extend(rest);
    }
    bytes
}

fn path(bytes: Vec<u8>) -> PathBuf {
    OsString::from_vec(bytes).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn mount(point: &str, kind: &str, name: &str) -> Option<Mount> {
        let line =
            format!("91 30 0:54 / {point} rw shared:7 - {kind} {name} rw,user_id=1000,group_id=5");
        parse(line.as_bytes()).unwrap().mount
    }

    #[test]
    fn an_in_place_mount_is_seen_from_the_directory_above() {
        let mount = mount(
            r"/my\040notes/indexes",
            "fuse.workfs",
            r"/my\040notes/indexes/",
        )
        .unwrap();
        assert_eq!(
            (&*mount.source, &*mount.root),
            (Path::new("/my notes"), Path::new("/my notes"))
        );
        assert_eq!((mount.device, mount.owner), ((0, 54), 1000));
    }

    #[test]
    fn a_source_keeps_bytes_that_are_not_utf8() {
        let source = path(b"/caf\xe9/indexes".to_vec());
        let name = name_of(&source, false).replace('\\', r"\134");
        let mount = mount("/mnt", "fuse.workfs", &name).unwrap();
        assert_eq!((mount.source, mount.root), (source, "/mnt".into()));
    }

    #[test]
    fn other_filesystems_are_not_ours() {
        assert!(mount("/mnt", "fuse.sshfs", "host:").is_none());
    }
}
