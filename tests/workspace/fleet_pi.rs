//! Fleet Pi's own workspace, against what Fleet Pi made of it.

use std::fs;
use std::path::Path;

use serde_json::Value;

use crate::common::{Sandbox, vectors};
use crate::{health, initialised};

fn json(path: &Path) -> Value {
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

#[test]
fn our_manifest_equals_fleet_pis() {
    let Some(vectors) = vectors() else { return };
    let ours = json(&initialised().path("agent-workspace/manifest.json"));
    let theirs = json(&vectors.join("fleet-pi/agent-workspace/manifest.json"));
    // As text, so that the order of keys counts.
    assert_eq!(ours.to_string(), theirs.to_string());
}

#[test]
fn a_fresh_clone_is_healthy_and_init_creates_what_fleet_pi_does() {
    let Some(vectors) = vectors() else { return };
    let sandbox = Sandbox::new();
    sandbox
        .sh(&format!(
            "cp -r --no-preserve=mode '{}/fleet-pi/agent-workspace' .",
            vectors.display()
        ))
        .ok();
    assert_eq!(health(&sandbox).0, 0);
    let report = json(&vectors.join("fleet-pi/expected/health.json"));
    let created = report["bootstrap"]["createdPaths"]
        .as_array()
        .unwrap()
        .iter();
    let expected: String = created
        .map(|path| format!("created {}\n", path.as_str().unwrap()))
        .collect();
    assert_eq!(sandbox.workfs(&["init"]).ok(), expected);
}
