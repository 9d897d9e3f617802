//! A source in `src/` with its full mount on `mnt/`, and a watchdog that ends a stuck one.

use std::fs;
use std::io;
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicI32, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};

use crate::common::{Ran, Sandbox, WORKFS, fuse_available, skip, time_limit};

/// How long something that must happen may take.
pub const PATIENCE: Duration = Duration::from_secs(20);

pub struct Rig {
    sandbox: Sandbox,
    route: &'static str,
    daemon: Arc<AtomicI32>,
    _watchdog: Sender<()>,
}

/// Runs `test` on a fresh mount of an empty source, once for each route to a file's bytes.
pub fn mounted(test: impl Fn(&Rig)) {
    mounted_with(&[], "", test);
}

/// The same with `options`, and a source that the script `prepare` has filled.
pub fn mounted_with(options: &[&str], prepare: &str, test: impl Fn(&Rig)) {
    unmounted(|rig| {
        rig.sh(&format!("cd src\n{prepare}")).ok();
        rig.mount(&[options, &["src", "mnt"]].concat());
        test(rig);
    });
}

/// The same, but `test` does the mounting.
pub fn unmounted(test: impl Fn(&Rig)) {
    if !fuse_available() {
        return;
    }
    // The values of `WORKFS_KERNEL_PASSTHROUGH`. On an older kernel they give the same mount.
    let routes: &[_] = match linux_is_at_least([6, 9]) {
        true => &["on", "off"],
        false => &["on"],
    };
    for route in routes {
        eprintln!("kernel passthrough {route}");
        test(&Rig::new(route));
    }
}

impl Rig {
    fn new(route: &'static str) -> Self {
        let sandbox = Sandbox::new();
        sandbox.sh("mkdir src mnt && chmod 755 .").ok();
        let daemon = Arc::new(AtomicI32::new(0));
        let (watchdog, ended) = mpsc::channel();
        let pid = daemon.clone();
        let limit = Duration::from_secs(
            time_limit() + 2 * setting("WORKFS_SOAK_SECONDS", 0) + setting("WORKFS_KILLS", 0),
        );
        std::thread::spawn(move || {
            if ended.recv_timeout(limit) == Err(RecvTimeoutError::Timeout)
                && let Some(pid) = Pid::from_raw(pid.load(Ordering::Relaxed))
            {
                let _ = kill_process(pid, Signal::KILL);
            }
        });
        Self {
            sandbox,
            route,
            daemon,
            _watchdog: watchdog,
        }
    }

    pub fn mount(&self, args: &[&str]) {
        self.mount_by(self.command(WORKFS), args);
    }

    /// Mounts by a command line that ends in `workfs`.
    pub fn mount_by(&self, mut workfs: Command, args: &[&str]) {
        workfs
            .arg("mount")
            .args(args)
            .env("WORKFS_KERNEL_PASSTHROUGH", self.route);
        Ran::from(workfs.output().unwrap()).ok();
        let status: serde_json::Value =
            serde_json::from_str(&self.workfs(&["status", "--json"]).ok()).unwrap();
        let pid = status[0]["pid"].as_i64().unwrap();
        self.daemon.store(pid as i32, Ordering::Relaxed);
    }

    pub fn daemon(&self) -> Pid {
        Pid::from_raw(self.daemon.load(Ordering::Relaxed)).unwrap()
    }

    /// A path in the daemon's directory of /proc.
    pub fn proc(&self, name: &str) -> PathBuf {
        format!("/proc/{}/{name}", self.daemon().as_raw_nonzero()).into()
    }

    pub fn src(&self, relative: impl AsRef<Path>) -> PathBuf {
        self.path("src").join(relative)
    }

    pub fn mnt(&self, relative: impl AsRef<Path>) -> PathBuf {
        self.path("mnt").join(relative)
    }

    /// Whether a write reaches the source without the daemon's making a system call for it.
    pub fn passes_through(&self) -> bool {
        let written = || {
            let io = read(self.proc("io"));
            let line = io.lines().find_map(|line| line.strip_prefix("wchar: "));
            line.unwrap().parse::<usize>().unwrap()
        };
        let (before, content) = (written(), vec![0; 8 << 20]);
        fs::write(self.mnt("probe"), &content).unwrap();
        fs::remove_file(self.mnt("probe")).unwrap();
        written() - before < content.len()
    }

    pub fn is_route_off(&self) -> bool {
        self.route == "off"
    }
}

impl Deref for Rig {
    type Target = Sandbox;

    fn deref(&self) -> &Sandbox {
        &self.sandbox
    }
}

#[track_caller]
pub fn read(path: impl AsRef<Path>) -> String {
    fs::read_to_string(path).unwrap()
}

#[track_caller]
pub fn write(path: impl AsRef<Path>, content: impl AsRef<[u8]>) {
    fs::write(path, content).unwrap();
}

/// Opens for reading and writing, and creates the file if need be.
#[track_caller]
pub fn open(path: impl AsRef<Path>) -> fs::File {
    let mut options = fs::File::options();
    options.read(true).write(true).create(true).truncate(false);
    options.open(path).unwrap()
}

#[track_caller]
pub fn errno<T: std::fmt::Debug>(result: io::Result<T>) -> i32 {
    result.unwrap_err().raw_os_error().unwrap()
}

/// The sorted names in a directory.
#[track_caller]
pub fn names(dir: impl AsRef<Path>) -> Vec<String> {
    let entries = fs::read_dir(dir).unwrap();
    let mut names: Vec<_> = entries
        .map(|entry| entry.unwrap().file_name().to_string_lossy().into_owned())
        .collect();
    names.sort();
    names
}

/// Runs `work` at the same time in the source and in the mount.
pub fn on_both_sides<T: Send>(rig: &Rig, work: impl Fn(&Path, &str) -> T + Sync) -> [T; 2] {
    let work = &work;
    std::thread::scope(|scope| {
        let threads = ["src", "mnt"].map(|side| scope.spawn(move || work(&rig.path(side), side)));
        threads.map(|thread| thread.join().unwrap())
    })
}

/// Waits for what is promised only as "soon", and far sooner than any cache expires.
#[track_caller]
pub fn soon(mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < PATIENCE, "it never came true");
        std::thread::yield_now();
    }
}

/// A number from the environment, which makes a short test long.
pub fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().unwrap())
}

/// Whether the tests run as the machine's root, who can be other users too.
pub fn is_root() -> bool {
    let is_root =
        rustix::process::geteuid().is_root() && read("/proc/self/uid_map").contains("4294967295");
    if !is_root {
        skip("it needs root");
    }
    is_root
}

pub fn linux_is_at_least(version: [u32; 2]) -> bool {
    let release = read("/proc/sys/kernel/osrelease");
    let numbers = release.split('.').take(2);
    numbers.map(|it| it.parse::<u32>().unwrap()).ge(version)
}

/// A shared, writable mapping of a file's first page.
pub struct Mapping(*mut u8);

impl Mapping {
    const LENGTH: usize = 4096;

    pub fn new(file: &fs::File) -> Self {
        use rustix::mm::{MapFlags, ProtFlags, mmap};
        file.set_len(Self::LENGTH as u64).unwrap();
        let protection = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: a new mapping, at an address of the kernel's choice.
        let start = unsafe {
            mmap(
                std::ptr::null_mut(),
                Self::LENGTH,
                protection,
                MapFlags::SHARED,
                file,
                0,
            )
        };
        Self(start.unwrap().cast())
    }

    pub fn set_first(&self, byte: u8) {
        // SAFETY: the page is mapped, and the file is long enough.
        unsafe { self.0.write_volatile(byte) }
    }

    pub fn first(&self) -> u8 {
        // SAFETY: as above.
        unsafe { self.0.read_volatile() }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: nothing else points into the mapping.
        unsafe { rustix::mm::munmap(self.0.cast(), Self::LENGTH) }.unwrap();
    }
}

/// Reproducible choices, from `WORKFS_SEED` and a stream's own number.
pub struct Rng(u64);

impl Rng {
    pub fn new(stream: u64) -> Self {
        Self(setting("WORKFS_SEED", 1) << 32 | stream << 20)
    }

    pub fn below(&mut self, limit: u64) -> u64 {
        self.0 += 1;
        xxhash_rust::xxh3::xxh3_64(&self.0.to_le_bytes()) % limit
    }
}
