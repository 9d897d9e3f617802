//! A private home for each test, and the real binary to run in it.

// Each test binary uses its own share of these helpers.
#![allow(dead_code)]

pub mod model;

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

pub const WORKFS: &str = env!("CARGO_BIN_EXE_workfs");

/// The seconds after which a program or a mount is taken to hang. An emulated machine needs more.
pub fn time_limit() -> u64 {
    std::env::var("WORKFS_TEST_SECONDS").map_or(120, |seconds| seconds.parse().unwrap())
}

/// These would lead `--sessions` to the real logs.
const AGENT_DIRECTORIES: [&str; 5] = [
    "CLAUDE_CONFIG_DIR",
    "CODEX_HOME",
    "GEMINI_CLI_HOME",
    "PI_CODING_AGENT_DIR",
    "PI_CODING_AGENT_SESSION_DIR",
];

/// A temporary directory with its own cache and state.
pub struct Sandbox {
    dir: tempfile::TempDir,
}

impl Sandbox {
    pub fn new() -> Self {
        let parent = std::env::temp_dir().canonicalize().unwrap();
        let dir = tempfile::Builder::new()
            .prefix("workfs-test-")
            .tempdir_in(parent);
        Self { dir: dir.unwrap() }
    }

    pub fn root(&self) -> &Path {
        self.dir.path()
    }

    pub fn path(&self, relative: impl AsRef<Path>) -> PathBuf {
        self.root().join(relative)
    }

    /// Writes a file, making its directories.
    pub fn write(&self, relative: impl AsRef<Path>, content: impl AsRef<[u8]>) {
        let path = self.path(relative);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    /// Any program, under the timeout, in the sandbox and with `workfs` on its `PATH`.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let bin = Path::new(WORKFS).parent().unwrap().display();
        let mut command = Command::new("timeout");
        command
            .args(["--signal=KILL", &time_limit().to_string()])
            .arg(program)
            .current_dir(self.root())
            .env("PATH", format!("{bin}:{}", std::env::var("PATH").unwrap()))
            .env("HOME", self.root())
            .env("XDG_CACHE_HOME", self.path(".cache"))
            .env("XDG_DATA_HOME", self.path(".data"))
            .env("XDG_STATE_HOME", self.path(".state"))
            .env("GIT_CONFIG_GLOBAL", "/dev/null");
        for name in AGENT_DIRECTORIES {
            command.env_remove(name);
        }
        command
    }

    pub fn workfs(&self, args: &[&str]) -> Ran {
        self.command(WORKFS).args(args).output().unwrap().into()
    }

    /// Runs a bash script that stops at its first failing command.
    pub fn sh(&self, script: &str) -> Ran {
        let mut bash = self.command("bash");
        bash.args(["-euo", "pipefail", "-c", script]);
        bash.output().unwrap().into()
    }
}

/// Whatever a test left mounted goes before its directory does.
impl Drop for Sandbox {
    fn drop(&mut self) {
        let root = self.root().to_str().unwrap();
        let mounts = fs::read("/proc/self/mounts").unwrap();
        for line in String::from_utf8_lossy(&mounts).lines().rev() {
            let point = line.split(' ').nth(1).unwrap().replace("\\040", " ");
            if point.starts_with(root) && self.workfs(&["unmount", &point]).code != 0 {
                self.sh(&format!("fusermount3 -uz '{point}' || umount -l '{point}'"));
            }
        }
    }
}

/// A finished command.
#[derive(Debug)]
pub struct Ran {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    /// Asserts success and gives stdout.
    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.code, 0, "{}{}", self.stdout, self.stderr);
        self.stdout
    }

    /// Asserts the exit status and gives stderr.
    #[track_caller]
    pub fn fails(self, code: i32) -> String {
        assert_eq!(self.code, code, "{}{}", self.stdout, self.stderr);
        self.stderr
    }
}

impl From<Output> for Ran {
    fn from(output: Output) -> Self {
        Self {
            code: output.status.code().unwrap_or(-1),
            stdout: String::from_utf8_lossy_owned(output.stdout),
            stderr: String::from_utf8_lossy_owned(output.stderr),
        }
    }
}

/// Whether mounts can be tested. Where they cannot, says so; under `CI=true` that is a failure.
pub fn fuse_available() -> bool {
    let device = fs::File::options().read(true).write(true).open("/dev/fuse");
    if let Err(error) = &device {
        let in_ci = std::env::var("CI").is_ok_and(|value| value == "true");
        assert!(!in_ci, "CI must test mounts, but /dev/fuse: {error}");
        skip(&format!("/dev/fuse: {error}"));
    }
    device.is_ok()
}

/// The directory of conformance data that `WORKFS_VECTORS` names, or a loud skip.
pub fn vectors() -> Option<PathBuf> {
    let dir = std::env::var_os("WORKFS_VECTORS").map(PathBuf::from);
    if dir.is_none() {
        skip("WORKFS_VECTORS is not set");
    }
    dir
}

/// Reports a skipped test. It writes to the real stderr, which the harness does not capture.
pub fn skip(reason: &str) {
    use std::io::Write;
    let thread = std::thread::current();
    let test = thread.name().unwrap_or("a test");
    let _ = writeln!(std::io::stderr(), "SKIPPED {test}: {reason}");
}
