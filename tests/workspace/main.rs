//! `init` and `health` through the real binary, and agreement with Fleet Pi's own results.

#[path = "../common/mod.rs"]
mod common;

mod bridge;
mod fleet_pi;
mod health;
mod init;

use common::Sandbox;
use serde_json::Value;

/// A sandbox with a new `agent-workspace/`.
fn initialised() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.workfs(&["init"]).ok();
    sandbox
}

/// The exit status of `health`, and each finding as `severity code path: message`.
fn health(sandbox: &Sandbox) -> (i32, Vec<String>) {
    let ran = sandbox.workfs(&["health", "--json"]);
    let report: Value = serde_json::from_str(&ran.stdout).expect(&ran.stderr);
    assert_eq!(
        report["status"],
        if ran.code == 0 { "ok" } else { "degraded" }
    );
    let describe = |found: &Value| {
        let [severity, code, path, message] =
            ["severity", "code", "path", "message"].map(|key| found[key].as_str().unwrap());
        format!("{severity} {code} {path}: {message}")
    };
    (
        ran.code,
        report["diagnostics"]
            .as_array()
            .unwrap()
            .iter()
            .map(describe)
            .collect(),
    )
}

/// Every path in the sandbox with its size and times.
fn listing(sandbox: &Sandbox) -> String {
    sandbox.sh("find . -printf '%p %s %T@ %C@\\n' | sort").ok()
}
