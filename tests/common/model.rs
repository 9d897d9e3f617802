//! The embedding model, for the tests that need it. It is downloaded once, into `target/`.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

use super::{Ran, Sandbox, WORKFS, skip};

const URL: &str =
    "https://huggingface.co/intfloat/e5-small-v2/resolve/ffb93f3bd4047442299a41ebb6fa998a38507c52";

pub const FILES: [&str; 2] = ["tokenizer.json", "model.safetensors"];

/// Where the model lies below `XDG_DATA_HOME`.
pub const INSTALLED: &str = "workfs/model/e5-small-v2.1.bin";

/// A directory with the published [`FILES`], which is also an `XDG_DATA_HOME` with the model
/// installed. Without a network, a loud skip.
pub fn published() -> Option<&'static Path> {
    static DIR: OnceLock<Result<PathBuf, String>> = OnceLock::new();
    let dir = DIR.get_or_init(fetch).as_deref();
    dir.inspect_err(|error| skip(&format!("no model: {error}")))
        .ok()
}

fn fetch() -> Result<PathBuf, String> {
    let dir = Path::new(env!("CARGO_TARGET_TMPDIR")).join("model");
    fs::create_dir_all(&dir).unwrap();
    let lock = File::open(&dir).unwrap();
    lock.lock().unwrap();
    for name in FILES.iter().filter(|name| !dir.join(name).exists()) {
        let mut curl = Command::new("curl");
        curl.args(["-fsSL", "--connect-timeout", "20", "-o", "part"]);
        let curl = curl.arg(format!("{URL}/{name}")).current_dir(&dir);
        let ran = Ran::from(curl.output().expect("the tests need curl"));
        if ran.code != 0 {
            return Err(ran.stderr);
        }
        fs::rename(dir.join("part"), dir.join(name)).unwrap();
    }
    if !dir.join(INSTALLED).exists() {
        let mut workfs = Command::new(WORKFS);
        workfs.args(["model", "install", "--from"]).arg(&dir);
        Ran::from(workfs.env("XDG_DATA_HOME", &dir).output().unwrap()).ok();
    }
    Ok(dir)
}

impl Sandbox {
    /// A sandbox in which the model is installed, or a loud skip.
    pub fn with_model() -> Option<Self> {
        let model = fs::read(published()?.join(INSTALLED)).unwrap();
        let sandbox = Self::new();
        sandbox.write(Path::new(".data").join(INSTALLED), model);
        Some(sandbox)
    }
}
