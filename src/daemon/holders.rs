//! Who keeps a mount busy?

use std::fs;
use std::path::Path;

use bstr::ByteSlice;
use rustix::fs::{AtFlags, CWD, StatxFlags, statx};

use crate::escape::Escaped;
use crate::mounts::{self, Device, Mount};

/// How many are named.
const SHOWN: usize = 8;

/// The processes and mounts that use `mount`, such as `vim (pid 4021), bash (pid 3977)`.
pub fn describe(mount: &Mount) -> String {
    let rows = mounts::table().unwrap_or_default().into_iter();
    let mut holders: Vec<String> = rows
        .filter(|row| row.point != mount.point && row.point.starts_with(&mount.point))
        .map(|row| format!("the mount on {}", row.point.display()))
        .collect();
    for process in fs::read_dir("/proc").into_iter().flatten().flatten() {
        let pid = process
            .file_name()
            .to_str()
            .and_then(|name| name.parse::<u32>().ok());
        if let Some(pid) = pid
            && uses(&process.path(), mount.device)
            && let Ok(name) = fs::read(process.path().join("comm"))
        {
            holders.push(format!("{} (pid {pid})", Escaped(name.trim_end())));
        }
    }
    match holders.len() {
        0 => "another user's process".into(),
        1..=SHOWN => holders.join(", "),
        all => format!("{} and {} more", holders[..SHOWN].join(", "), all - SHOWN),
    }
}

fn uses(process: &Path, device: Device) -> bool {
    let is_on_device = |link: &Path| {
        // Only from the kernel's cache: the file may lie on some other mount that hangs.
        statx(CWD, link, AtFlags::STATX_DONT_SYNC, StatxFlags::empty())
            .is_ok_and(|stat| (stat.stx_dev_major, stat.stx_dev_minor) == device)
    };
    let open_files = fs::read_dir(process.join("fd"))
        .into_iter()
        .flatten()
        .flatten();
    let places = ["cwd", "root", "exe"].map(|link| process.join(link));
    let mapped = format!("{:02x}:{:02x}", device.0, device.1);
    places
        .into_iter()
        .chain(open_files.map(|file| file.path()))
        .any(|link| is_on_device(&link))
        || fs::read(process.join("maps")).is_ok_and(|maps| {
            maps.lines()
                .any(|line| line.split_str(" ").nth(3) == Some(mapped.as_bytes()))
        })
}
