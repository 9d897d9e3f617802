//! The conformance data that `WORKFS_VECTORS` names.

use std::fs;
use std::path::Path;

use serde_json::Value;
use workfs::Digest;
use workfs::archive::Archive;

use crate::common::{Sandbox, fuse_available, vectors};
use crate::fixture::*;

fn cases(vectors: &Path, name: &str) -> Vec<Value> {
    let text = fs::read(vectors.join("work").join(name)).unwrap();
    let cases: Vec<Value> = serde_json::from_slice(&text).unwrap();
    assert!(!cases.is_empty());
    cases
}

fn bytes(vectors: &Path, name: &str) -> Vec<u8> {
    fs::read(vectors.join("work").join(name)).unwrap()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

fn code(verdict: Option<String>) -> Value {
    verdict.as_ref().and_then(|v| v.split(':').next()).into()
}

fn take_apart(archive: &[u8]) -> Parts {
    let length = u64::from_be_bytes(archive[8..16].try_into().unwrap()) as usize;
    let (manifest, mut rest) = archive[16..].split_at(length);
    let manifest: Value = serde_json::from_slice(manifest).unwrap();
    let rows = manifest["blobs"].as_array().unwrap().iter();
    let sizes = rows.map(|row| row["size"].as_u64().unwrap() as usize);
    let stored = sizes
        .map(|size| rest.split_off(..size).unwrap().to_vec())
        .collect();
    Parts { manifest, stored }
}

#[test]
fn each_archive_gives_its_result_and_summary() {
    let Some(vectors) = vectors() else { return };
    for case in cases(&vectors, "expected.json") {
        let archive = bytes(&vectors, text(&case["file"]));
        let sandbox = Sandbox::with_archive(archive.clone());
        let ran = sandbox.workfs(&["inspect", "--json", "a.work"]);
        let summary: Value = match case["structure"].as_str() {
            None => {
                let noted = ran.stderr.contains("agent labels");
                assert_eq!(noted, case["inspect"] == "PACKAGE_INCOMPATIBLE");
                serde_json::from_str(&ran.ok()).unwrap()
            }
            Some(code) => {
                assert_says(&ran.fails(1), &[code]);
                let mut summary = sandbox.archive("a.work").summary();
                summary.digest = Some(Digest::of(&archive));
                serde_json::to_value(summary).unwrap()
            }
        };
        for (member, expected) in case["summary"].as_object().unwrap() {
            assert_eq!(&summary[member], expected, "{member} of {}", case["file"]);
        }
    }
}

#[test]
fn each_rejected_archive_gives_its_code() {
    let Some(vectors) = vectors() else { return };
    let sandbox = Sandbox::new();
    for case in cases(&vectors, "rejected/cases.json") {
        let archive = bytes(&vectors, &format!("rejected/{}", text(&case["file"])));
        assert_eq!(code(sandbox.verdict(archive)), case["code"], "{case}");
    }
}

#[test]
fn each_manifest_gives_its_code() {
    let Some(vectors) = vectors() else { return };
    let (sandbox, golden) = (Sandbox::new(), take_apart(&bytes(&vectors, "golden.work")));
    for case in cases(&vectors, "manifest-cases.json") {
        let verdict = sandbox.verdict(golden.bytes_with(text(&case["json"])));
        let name = &case["name"];
        assert!(verdict.iter().all(|v| v.contains(": manifest: ")), "{name}");
        assert_eq!(code(verdict), case["code"], "{name}");
    }
}

/// `golden.work` with `tree` as its workspace. Its private volume keeps the old one in use.
fn with_workspace(golden: &[u8], tree: &str) -> Vec<u8> {
    let digest = Digest::of(tree.as_bytes()).to_string();
    let mut parts = take_apart(golden).set("/volumes/1/tree", &*digest);
    let rows = parts.manifest["blobs"].as_array_mut().unwrap();
    if let Err(index) = rows.binary_search_by(|row| text(&row["digest"]).cmp(&digest)) {
        let row = serde_json::json!({"digest": digest, "size": tree.len(), "kinds": ["tree"]});
        rows.insert(index, row);
        parts.stored.insert(index, tree.into());
    }
    parts.bytes()
}

#[test]
fn each_tree_gives_its_code() {
    let Some(vectors) = vectors() else { return };
    let (sandbox, golden) = (Sandbox::new(), bytes(&vectors, "golden.work"));
    for case in cases(&vectors, "tree-cases.json") {
        let verdict = sandbox.verdict(with_workspace(&golden, text(&case["json"])));
        let name = &case["name"];
        assert!(
            verdict.iter().all(|v| v.contains("tree of workspace/")),
            "{name}"
        );
        assert_eq!(code(verdict), case["code"], "{name}");
    }
}

#[test]
fn each_package_gives_its_digest() {
    let Some(vectors) = vectors() else { return };
    let sandbox = Sandbox::new();
    for case in cases(&vectors, "package-digest-cases.json") {
        let entry = |entry: &Value| {
            let path = text(&entry["path"]);
            let made = match text(&entry["type"]) {
                "file" => file(path, from_hex(text(&entry["dataHex"]))),
                "symlink" => symlink(path, text(&entry["target"])),
                _ => dir(path),
            };
            made.with("mode", entry["mode"].clone())
        };
        let mut work = Work::new();
        work.package = case["entries"]
            .as_array()
            .unwrap()
            .iter()
            .map(entry)
            .collect();
        let parts = work.parts().set("/piPackageArtifacts/0/version", "1.0.0");
        assert_eq!(
            parts.manifest["piPackageArtifacts"][0]["key"],
            case["digest"]
        );
        let manifest = canonical(parts.manifest.clone()).replace("@acme/tools", "@example/fixture");
        assert_eq!(sandbox.verdict(parts.bytes_with(&manifest)), None);
    }
}

fn from_hex(hex: &str) -> Vec<u8> {
    faster_hex::hex_decode_vec(hex.as_bytes()).unwrap()
}

#[test]
fn each_value_is_written_canonically() {
    let Some(vectors) = vectors() else { return };
    for case in cases(&vectors, "canonical-json-cases.json") {
        let written = workfs::archive::probe::canonical_json(text(&case["input"]).as_bytes());
        assert_eq!(
            written.unwrap().as_bytes(),
            from_hex(text(&case["encodedHex"]))
        );
    }
}

#[test]
fn import_then_export_gives_the_same_bytes() {
    let Some(vectors) = vectors() else { return };
    let script = "workfs import a.work w; workfs export w b.work; cmp a.work b.work";
    for case in cases(&vectors, "expected.json") {
        if case["structure"].is_null() && case["summary"]["formatVersion"] == 1 {
            let archive = bytes(&vectors, text(&case["file"]));
            Sandbox::with_archive(archive.clone()).sh(script).ok();
            Sandbox::with_archive(archive).sh_as_user(script).ok();
        }
    }
}

#[test]
fn v2_exports_as_the_v1_of_the_same_work() {
    let Some(vectors) = vectors() else { return };
    let sandbox = Sandbox::with_archive(bytes(&vectors, "full-v2.work"));
    sandbox.write("v1.work", bytes(&vectors, "full-v1.work"));
    let script = "workfs diff a.work v1.work
        workfs import a.work w; workfs export w b.work; cmp v1.work b.work";
    sandbox.sh(script).ok();
}

#[test]
fn a_secret_can_be_taken_out_of_golden() {
    let Some(vectors) = vectors() else { return };
    let sandbox = Sandbox::with_archive(bytes(&vectors, "golden.work"));
    let secret = text_of(&sandbox.archive("a.work"), "workspace/.env");
    sandbox
        .sh("workfs import a.work w; rm w/workspace/.env")
        .ok();
    let ran = sandbox.workfs(&["export", "w", "b.work"]);
    assert_says(&ran.stderr, &["agent-private/.env"]);
    ran.ok();

    let script = "rm w/agent-private/.env; workfs export w c.work; workfs inspect c.work";
    sandbox.sh(script).ok();
    let diff = sandbox.workfs(&["diff", "a.work", "c.work"]);
    let removed = "removed   agent-private/.env\nremoved   workspace/.env\n";
    assert_eq!((diff.code, &*diff.stdout), (1, removed));
    let exported = fs::read(sandbox.path("c.work")).unwrap();
    assert!(!String::from_utf8_lossy(&exported).contains(&secret));
}

#[test]
fn every_archive_mounts_and_reads() {
    let Some(vectors) = vectors().filter(|_| fuse_available()) else {
        return;
    };
    for case in cases(&vectors, "expected.json") {
        let sandbox = Sandbox::with_archive(bytes(&vectors, text(&case["file"])));
        let ran = sandbox
            .sh("mkdir m; workfs mount a.work m; cp -a m copy; cat m/indexes/health.json >&2");
        let findings = Archive::open(&sandbox.path("a.work")).unwrap().findings();
        assert_eq!(findings.is_empty(), case["structure"].is_null());
        assert_eq!(ran.stderr.contains("PACKAGE_INVALID"), !findings.is_empty());
        ran.ok();
    }
}
