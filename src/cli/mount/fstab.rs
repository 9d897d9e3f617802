//! `mount -t fuse.workfs` and fstab lines. For those, `mount.fuse3` runs
//! `workfs SOURCE MOUNTPOINT -o OPTIONS`.

use std::ffi::OsString;

use crate::daemon::MountRequest;
use crate::source::Sessions;
use crate::{Error, Result};

/// Meant for `mount` itself, or asking for what workfs does anyway. `mount.fuse3` adds `dev` and
/// `suid` unasked, and a workspace is never trusted with either.
const IGNORED: [&str; 22] = [
    "",
    "_netdev",
    "async",
    "atime",
    "auto",
    "default_permissions",
    "defaults",
    "dev",
    "exec",
    "noatime",
    "noauto",
    "nodev",
    "nodiratime",
    "nofail",
    "nosuid",
    "nouser",
    "owner",
    "relatime",
    "rw",
    "suid",
    "user",
    "users",
];

/// The arguments, with `mount` put in if they are those of a mount helper.
pub fn as_mount_command(
    mut arguments: Vec<OsString>,
    is_command: fn(&str) -> bool,
) -> Vec<OsString> {
    if let [_, source, _, flag, _] = &arguments[..]
        && flag == "-o"
        && !source.to_str().is_some_and(is_command)
    {
        arguments.insert(1, "mount".into());
    }
    arguments
}

pub fn apply(words: &[String], request: &mut MountRequest) -> Result<()> {
    let options = &mut request.options;
    for word in words {
        match word.as_str() {
            "ro" => options.read_only = true,
            "allow_other" => options.allow_other = true,
            "strict" => options.strict = true,
            "no_history" => options.no_history = true,
            "noexec" => options.no_exec = true,
            "project" => request.project = true,
            "sessions" => request.sessions = Some(Sessions::OfProject),
            "all_sessions" => request.sessions = Some(Sessions::All),
            word if let Some(other) = word.strip_prefix("with=") => request.with.push(other.into()),
            word if IGNORED.contains(&word)
                || word.starts_with("x-")
                || word.starts_with("user=") => {}
            word => {
                return Err(Error::invalid(format!(
                    "unknown mount option {word:?}; `workfs mount --help` lists them"
                )));
            }
        }
    }
    Ok(())
}

pub fn is_mounted_in_place(request: &MountRequest) -> bool {
    let real = |path: &std::path::PathBuf| path.canonicalize().ok();
    let (source, point) = (real(&request.source), request.point.as_ref().and_then(real));
    let mount = source.as_deref().and_then(crate::mounts::around);
    mount.is_some_and(|mount| {
        mount.is_in_place()
            && !mount.is_dead()
            && (Some(mount.source), Some(mount.point)) == (source, point)
    })
}
