//! `inspect`: what it accepts, and how it refuses.

use std::io::Write;

use serde_json::{Value, json};
use workfs::Digest;

use crate::common::Sandbox;
use crate::fixture::*;

const INVALID: &str = "PACKAGE_INVALID";
const LIMIT: &str = "PACKAGE_LIMIT_EXCEEDED";

#[track_caller]
fn assert_refused(archive: Vec<u8>, says: &[&str]) {
    let verdict = Sandbox::new().verdict(archive);
    assert_says(&verdict.expect("it was accepted"), says);
}

#[test]
fn json_has_piworks_members_in_order() {
    for zstd in [false, true] {
        let archive = Work::new()
            .with([file("big", noise(3 << 20))])
            .compressed(zstd)
            .bytes();
        let sandbox = Sandbox::with_archive(archive.clone());
        let summary = sandbox.workfs(&["verify", "--json", "a.work"]).ok();
        let summary: Value = serde_json::from_str(&summary).unwrap();
        let members: Vec<_> = summary.as_object().unwrap().keys().cloned().collect();
        assert_eq!(
            members.join(" "),
            "sourceName formatVersion snapshotKind platform digest size restoredBytes counts \
             packages bindingRequirements integrityVerified installationValidated warning"
        );
        assert_eq!(summary["digest"], json!(Digest::of(&archive)));
        assert_eq!(summary["size"], archive.len());
        assert_eq!(summary["counts"]["entries"], 11);
    }
}

#[test]
fn missing_agent_labels_are_a_note() {
    let ran = Sandbox::with_archive(Work::new().bytes()).workfs(&["inspect", "a.work"]);
    assert_says(&ran.stderr, &["note: piwork refuses", "i-000001 lacks"]);
    assert_says(&ran.ok(), &["team", "acme/large", "@acme/tools 2.0.0"]);
}

#[test]
fn damage_is_named_by_path_blob_and_offset_unless_quick_skips_it() {
    for content in [SECRET.into(), noise(3 << 20)] {
        let parts = Work::new().with([file("-x", &content)]).parts();
        let after: usize = parts.stored[parts.row_of(&content)..].concat().len();
        let archive = parts.damage(&content).bytes();
        let place = format!(
            "blob {} at offset {}",
            Digest::of(&content),
            archive.len() - after
        );
        let sandbox = Sandbox::with_archive(archive);
        let refusal = sandbox.workfs(&["inspect", "a.work"]).fails(1);
        assert_says(&refusal, &[INVALID, "workspace/-x", &place]);

        let quick = sandbox.workfs(&["inspect", "--quick", "--json", "a.work"]);
        assert_says(&quick.stderr, &["skipped the content"]);
        assert_says(&quick.ok(), &[r#""integrityVerified":false"#]);
    }
}

#[test]
fn what_cannot_be_read_is_an_error_and_not_a_verdict() {
    let sandbox = Sandbox::new();
    sandbox.sh("mkfifo pipe").ok();
    for name in ["absent", ".", "pipe"] {
        assert_says(&sandbox.workfs(&["inspect", name]).fails(2), &[name]);
    }
}

#[test]
fn every_truncation_is_refused() {
    let (sandbox, archive) = (Sandbox::new(), Work::new().compressed(true).bytes());
    for length in (0..40).chain((40..archive.len()).step_by(97)) {
        let verdict = sandbox.verdict(archive[..length].to_vec());
        assert_says(&verdict.unwrap(), &[INVALID]);
    }
}

#[test]
fn a_wrong_field_is_named() {
    let definition = "/services/0/revisions/0/definition";
    let defined = |member| format!("{definition}/{member}");
    let configured = |member| format!("/contexts/0/configuration/{member}");
    for (pointer, value, says) in [
        ("/owner".into(), json!("x"), "owner: is not a known member"),
        (
            "/createdAt".into(),
            json!("2026-02-30T00:00:00Z"),
            "createdAt",
        ),
        (
            "/createdAt".into(),
            json!("2026-02-03T00:00:60Z"),
            "createdAt",
        ),
        ("/sourceName".into(), json!("other"), "work.name differs"),
        (
            "/activeContext".into(),
            json!("c-9"),
            "nothing has the key c-9",
        ),
        (
            "/compatibility/workHistorySchema".into(),
            json!(9),
            "must be 4 to 8",
        ),
        ("/blobs/0/note".into(), json!(1), "blobs[0].note"),
        ("/blobs/0/size".into(), json!(1.5), "blobs[0].size"),
        (
            "/images/0/platform/architecture".into(),
            json!("arm64"),
            "images[0].platform",
        ),
        (
            "/bindings/secrets/0/uses/0/key".into(),
            json!("K"),
            "bindings.secrets",
        ),
        (
            "/bindings/models/0/api".into(),
            Value::Null,
            "models[0].api",
        ),
        (
            "/quotaReservations/1/subjectKey".into(),
            json!("s-2"),
            "quotaReservations",
        ),
        (
            "/piPackageArtifacts/0/version".into(),
            json!("3"),
            "package.json: version",
        ),
        (
            "/piPackageArtifacts/0/resourceCounts/skills".into(),
            json!(1),
            "resourceCounts",
        ),
        (
            "/services/0/appliedRevision".into(),
            json!(2),
            "appliedRevision",
        ),
        (
            configured("skills"),
            json!(["a", "a"]),
            "configuration.skills: repeats",
        ),
        (configured("packages"), json!([]), "name different packages"),
        (
            configured("tools/denied"),
            json!(["package:x"]),
            "tools.denied[0]",
        ),
        (
            configured("resources/agentCpuMillis"),
            json!(3000),
            "exceeds",
        ),
        (
            defined("image/reference"),
            json!("me:pw@host/x"),
            "image.reference",
        ),
        (
            defined("workingDirectory"),
            json!("/tmp"),
            "workingDirectory",
        ),
        (defined("readiness/path"), json!("/"), "takes no 'path'"),
        (
            defined("ports/0/protocol"),
            json!("udp"),
            "names no tcp port",
        ),
        (defined("environment/X"), json!(1), "environment.X"),
    ] {
        let pointer: String = pointer;
        let archive = Work::new().parts().set(&pointer, value).bytes();
        assert_refused(archive, &[INVALID, says]);
    }
}

#[test]
fn an_unknown_version_outranks_what_else_is_odd() {
    let parts = Work::new().parts().set("/blobs", "elsewhere");
    let archive = parts.set("/formatVersion", "3").bytes();
    assert_refused(archive, &["PACKAGE_FORMAT_UNSUPPORTED"]);
}

#[test]
fn a_wrong_tree_is_refused_with_the_entry() {
    let deep = vec!["d"; 129].join("/");
    for (entries, says) in [
        (
            vec![dir("a"), file("a/..", "")],
            [INVALID, "'..' cannot be a name"],
        ),
        (vec![file("a\0b", "")], [INVALID, "cannot be a name"]),
        (vec![file("lost/x", "")], [INVALID, "'lost/x': its parent"]),
        (
            vec![symlink("l", "/"), file("l/x", "")],
            [INVALID, "'l/x': its parent"],
        ),
        (vec![dir("a"), file("a", "")], [INVALID, "'a': is repeated"]),
        (vec![hardlink("h", "h")], [INVALID, "hard link 'h'"]),
        (
            vec![hardlink("h", ".env").with("uid", 0)],
            [INVALID, "same owner"],
        ),
        (vec![file("a", "").with("size", 1)], [INVALID, "has size 1"]),
        (
            vec![dir("a").with("size", 0)],
            [INVALID, "members of a known type"],
        ),
        (vec![dir("a").with("mode", 4096)], [INVALID, "mode"]),
        (vec![dir("a").with("mtimeNs", "01")], [INVALID, "mtimeNs"]),
        (
            vec![dir("a").with("segmentsBase64", json!(["YR=="]))],
            [INVALID, "base64"],
        ),
        (
            vec![dir("a").with("segmentsBase64", json!(["YQ"]))],
            [INVALID, "base64"],
        ),
        (
            vec![dir("a").with("colour", 1)],
            [INVALID, "entries[2].colour"],
        ),
        (vec![dir(deep)], [LIMIT, "129 names"]),
        (vec![dir("n".repeat(4097))], [LIMIT, "4097 bytes"]),
        (vec![symlink("l", "t".repeat(4097))], [LIMIT, "4097 bytes"]),
    ] {
        assert_refused(Work::new().with(entries).bytes(), &says);
    }
}

#[test]
fn a_package_must_stay_inside_itself_and_match_its_digest() {
    let with = |entries: Vec<Entry>| {
        let mut work = Work::new();
        work.package.extend(entries);
        work
    };
    let sound = with(vec![dir("d"), symlink("d/up", "../d/../package.json")]);
    assert_eq!(Sandbox::new().verdict(sound.bytes()), None);
    for target in ["..", "/package.json", "absent", "l", "package.json/."] {
        assert_refused(
            with(vec![symlink("l", target)]).bytes(),
            &["'l' is a symlink"],
        );
    }
    assert_refused(
        with(vec![hardlink("h", "package.json")]).bytes(),
        &["hard link"],
    );

    let parts = Work::new().parts();
    let right = parts.manifest["piPackageArtifacts"][0]["key"]
        .as_str()
        .unwrap();
    let wrong = format!("sha256:{}", Digest::of(b"other"));
    let manifest = canonical(parts.manifest.clone()).replace(right, &wrong);
    assert_refused(
        parts.bytes_with(&manifest),
        &["contentDigest differs", right],
    );
}

#[test]
fn kinds_must_be_exactly_the_uses() {
    let parts = Work::new().parts();
    let pointer = format!("/blobs/{}/kinds", parts.row_of(SECRET));
    let archive = parts.set(&pointer, json!(["file", "image-layer"])).bytes();
    assert_refused(archive, &[INVALID, r#"is used as ["file"]"#]);
}

#[test]
fn agents_md_is_text_of_at_most_256_kib() {
    let with = |agents| {
        Work {
            agents,
            ..Work::new()
        }
        .bytes()
    };
    assert_eq!(Sandbox::new().verdict(with(vec![b'a'; 256 << 10])), None);
    assert_refused(with(vec![b'a'; (256 << 10) + 1]), &[LIMIT]);
    assert_refused(with(vec![0xff]), &["AGENTS.md: is not UTF-8"]);
}

#[test]
fn a_blob_is_one_modest_frame_and_nothing_else() {
    let frame = zstd::encode_all(SECRET.as_bytes(), 1).unwrap();
    let mut wide = zstd::Encoder::new(Vec::new(), 1).unwrap();
    wide.window_log(24).unwrap();
    wide.write_all(SECRET.as_bytes()).unwrap();
    let empty = zstd::encode_all(&b""[..], 1).unwrap();
    for (stored, says) in [
        ([&frame[..], &empty].concat(), [INVALID, "bytes after"]),
        ([&frame[..], &[0]].concat(), [INVALID, "bytes after"]),
        (frame[..frame.len() - 1].to_vec(), [INVALID, "ends inside"]),
        (SECRET.into(), [INVALID, "does not start with"]),
        (empty, [INVALID, "another size"]),
        (wide.finish().unwrap(), [LIMIT, "window"]),
    ] {
        let parts = Work::new().compressed(true).parts();
        assert_refused(parts.store(SECRET, stored).bytes(), &says);
    }
}

/// A zstd frame of `blocks` times 128 KiB of zeros, at four bytes a block.
fn bomb(blocks: usize) -> Vec<u8> {
    let header = [0x28, 0xb5, 0x2f, 0xfd, 0, 0x58];
    [&header[..], &[2, 0, 0x10, 0].repeat(blocks), &[1, 0, 0]].concat()
}

#[test]
fn hostile_sizes_are_refused_within_a_gibibyte() {
    let v2 = || Work::new().compressed(true).parts();
    let size = format!("/blobs/{}/size", v2().row_of(SECRET));
    let plain = Work::new().parts();
    let padded = |padding: String| {
        let manifest = canonical(plain.manifest.clone());
        plain.bytes_with(&format!("{{\"padding\":{padding},{}", &manifest[1..]))
    };
    for (archive, says) in [
        ([&b"PIWORK1\n"[..], &[0xff; 8]].concat(), LIMIT),
        (
            [&b"PIWORK1\n"[..], &(64_u64 << 20).to_be_bytes()].concat(),
            INVALID,
        ),
        (v2().set(&size, (1_u64 << 53) - 1).bytes(), LIMIT),
        (
            v2().store(SECRET, bomb(800_000)).bytes(),
            "decodes to more than",
        ),
        (padded("[".repeat(1 << 20)), "nests deeper"),
        (
            padded(format!("0{}", r#","blobs":[]"#.repeat(1 << 20))),
            "repeats the member",
        ),
        (
            padded(format!("[{}0]", "0,".repeat(1 << 20))),
            "padding: is not a known member",
        ),
    ] {
        let sandbox = Sandbox::with_archive(archive);
        let script = "ulimit -v 1048576; RAYON_NUM_THREADS=2 workfs inspect a.work";
        assert_says(&sandbox.sh(script).fails(1), &[says]);
    }
}

#[test]
fn a_tree_counts_towards_the_entry_limit_each_time_it_is_used() {
    let mut work = Work::new();
    work.skills = (0..2000).map(|n| dir(n.to_string())).collect();
    let parts = work.parts();
    let copy = |n| {
        let mut context = parts.manifest["contexts"][0].clone();
        context["key"] = format!("c-{n:06}").into();
        context["configuration"]["mcpServers"] = json!([]);
        context
    };
    let contexts: Value = (1..=500).map(copy).collect();
    let parts = parts
        .set("/contexts", contexts)
        .set("/bindings/secrets", json!([]));
    assert_refused(parts.bytes(), &[LIMIT, "entries"]);
}
