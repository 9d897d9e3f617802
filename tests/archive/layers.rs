//! Image layers, and the `rootfs/` that they make.

use workfs::archive::Archive;
use workfs::tree::{Kind, Tree};

use crate::common::Sandbox;
use crate::fixture::*;

const ROOTFS: &str = "images/i-000001/rootfs";

fn work(layers: impl IntoIterator<Item = Vec<u8>>) -> Work {
    let layers = layers.into_iter().collect();
    Work {
        layers,
        ..Work::new()
    }
}

fn stacked(layers: impl IntoIterator<Item = Layer>) -> Archive {
    let bytes = work(layers.into_iter().map(Layer::finish))
        .compressed(true)
        .bytes();
    let sandbox = Sandbox::with_archive(bytes.clone());
    assert_eq!(sandbox.verdict(bytes), None);
    sandbox.archive("a.work")
}

/// Each path below `dir`, a file's with its content.
fn walk(archive: &Archive, dir: &str) -> Vec<String> {
    let describe = |name: String| {
        let full = format!("{dir}/{name}");
        let short = &full[ROOTFS.len() + 1..];
        match archive.stat(&path(&full)).unwrap().kind {
            Kind::File => vec![format!("{short}={}", text_of(archive, &full))],
            Kind::Dir => [vec![format!("{short}/")], walk(archive, &full)].concat(),
            _ => vec![short.to_owned()],
        }
    };
    names_in(archive, dir)
        .into_iter()
        .flat_map(describe)
        .collect()
}

#[test]
fn whiteouts_act_on_lower_layers_wherever_they_stand() {
    let lower = Layer::new()
        .file("./a/gone", "1")
        .file("a/kept", "2")
        .file("a/again", "3")
        .file("b/old", "4")
        .file("c/deep/x", "5");
    let upper = Layer::new()
        .file("a/.wh.gone", "")
        .file("a/again", "6")
        .file("a/.wh.again", "")
        .file("b/new", "7")
        .file("b/.wh..wh..opq", "")
        .file(".wh.c", "");
    let found = walk(&stacked([lower, upper]), ROOTFS);
    assert_eq!(found, ["a/", "a/again=6", "a/kept=2", "b/", "b/new=7"]);
}

#[test]
fn a_directory_merges_and_anything_else_replaces() {
    let lower = Layer::new()
        .file("merged/a", "1")
        .file("dir/a", "2")
        .file("file", "3")
        .add(b'2', "link", "/etc", b"");
    let upper = Layer::new()
        .add(b'5', "merged/", "", b"")
        .file("dir", "4")
        .file("file/a", "5")
        .file("link/a", "6")
        .add(b'3', "null", "", b"");
    let found = walk(&stacked([lower, upper]), ROOTFS).join(" ");
    assert_eq!(
        found,
        "dir=4 file/ file/a=5 link/ link/a=6 merged/ merged/a=1 null"
    );
}

#[test]
fn a_hard_link_keeps_the_file_that_it_was_made_to() {
    let lower = Layer::new()
        .file("x", "old")
        .add(b'1', "a", "./x", b"")
        .add(b'1', "b", "x", b"");
    let archive = stacked([lower, Layer::new().file("x", "new")]);
    assert_eq!(walk(&archive, ROOTFS), ["a=old", "b=old", "x=new"]);
    let stat = |name| archive.stat(&path(format!("{ROOTFS}/{name}"))).unwrap();
    assert_eq!((stat("a").ino, stat("a").nlink), (stat("b").ino, 2));
}

#[test]
fn pax_and_gnu_headers_are_honoured() {
    let (pax, gnu) = ("p".repeat(200), "g".repeat(200));
    let mut layer = Layer::new();
    let records = [
        ("path", pax.as_bytes()),
        ("uid", b"70000000"),
        ("mtime", b"-1.25"),
    ];
    layer.0.append_pax_extensions(records).unwrap();
    let layer = layer.file("short", "1");
    let layer = layer.add(b'L', "././@LongLink", "", format!("{gnu}\0").as_bytes());
    let archive = stacked([layer.file("short", "2")]);
    assert_eq!(
        walk(&archive, ROOTFS),
        [format!("{gnu}=2"), format!("{pax}=1")]
    );
    let meta = archive.stat(&path(format!("{ROOTFS}/{pax}"))).unwrap();
    assert_eq!((meta.uid, meta.mtime_ns), (70_000_000, -1_250_000_000));
}

#[test]
fn layers_that_gnu_tar_wrote_stack_as_it_would_unpack_them() {
    let sandbox = Sandbox::new();
    let script = "mkdir -p t/$(printf 'd%.0s' {1..120}); seq 30000 > t/seq";
    sandbox.sh(script).ok();
    sandbox
        .sh("ln t/seq t/d*/; truncate -s 1M t/holes; echo end >> t/holes; echo last > t/z")
        .ok();
    for format in ["gnu", "posix"] {
        let script = format!("tar -C t --sparse --sort=name --format={format} -cf layer.tar .");
        sandbox.sh(&script).ok();
        let bytes = work([std::fs::read(sandbox.path("layer.tar")).unwrap()]).bytes();
        assert_eq!(sandbox.verdict(bytes), None);
        let archive = sandbox.archive("judged.work");
        assert_eq!(text_of(&archive, &format!("{ROOTFS}/z")), "last\n");
        assert!(text_of(&archive, &format!("{ROOTFS}/seq")).ends_with("\n30000\n"));
        let holes = path(format!("{ROOTFS}/holes"));
        assert_eq!(archive.stat(&holes).unwrap().size, (1 << 20) + 4);
        // A sparse member is refused, never served as its packed bytes.
        let content = archive.read(&holes, u64::MAX);
        assert!(content.iter().all(|content| content.len() == (1 << 20) + 4));
    }
}

#[test]
fn each_tar_writer_gives_the_same_tree() {
    let sandbox = Sandbox::new();
    let long = "é".repeat(60);
    let script = format!(
        "mkdir -p t/{long}/{long}; cd t; echo deep > {long}/{long}/x; ln {long}/{long}/x linked
        echo odd > $'new\\nline{long}'; ln -s {long}/{long}/x link; touch -d 1960-01-01 linked"
    );
    sandbox.sh(&script).ok();
    let python = |format| {
        format!(
            "python3 -c 'import tarfile as t
with t.open(\"layer.tar\", \"w\", format=t.{format}_FORMAT) as tar: tar.add(\"t\", \".\")'"
        )
    };
    let expected = [
        "link".to_owned(),
        "linked=deep\n".to_owned(),
        format!("new\nline{long}=odd\n"),
        format!("{long}/"),
        format!("{long}/{long}/"),
        format!("{long}/{long}/x=deep\n"),
    ];
    for writer in [
        "tar -C t --format=gnu -cf layer.tar .".to_owned(),
        "tar -C t --format=posix -cf layer.tar .".to_owned(),
        python("GNU"),
        python("PAX"),
    ] {
        sandbox.sh(&writer).ok();
        let bytes = work([std::fs::read(sandbox.path("layer.tar")).unwrap()]).bytes();
        assert_eq!(sandbox.verdict(bytes), None, "{writer}");
        let archive = sandbox.archive("judged.work");
        assert_eq!(walk(&archive, ROOTFS), expected, "{writer}");
        let linked = archive.stat(&path(format!("{ROOTFS}/linked"))).unwrap();
        assert!(linked.mtime_ns < 0, "{writer}");
    }
}

#[test]
fn what_piwork_does_not_look_at_is_no_fault() {
    let mut layer = Layer::new().add(b'5', "bin///", "", b"").file("bin/x", "1");
    let records = [("SCHILY.xattr.user.note", &b"two\n9 path=a\n"[..])];
    layer.0.append_pax_extensions(records).unwrap();
    let layer = layer
        .add(b'1', "absolute", "/bin/x", b"")
        .add(b'1', "winding", "../bin//../bin/./x", b"")
        .add(b'1', "broken", "no\\such", b"");
    let archive = stacked([layer]);
    let found = walk(&archive, ROOTFS);
    assert_eq!(found, ["absolute=1", "bin/", "bin/x=1", "winding=1"]);
    assert_says(&archive.findings().concat(), &["'broken' links to"]);
}

#[test]
fn odd_members_are_refused_and_spoil_only_the_rootfs() {
    let sound = Layer::new().file("x", "content").finish();
    let mut giant = Layer::new().add(b'x', "pax", "", b"").finish();
    let header = tar::Header::from_byte_slice(&giant[..512]);
    let mut header = header.clone();
    header.set_size(4 << 30);
    header.set_cksum();
    giant[..512].copy_from_slice(header.as_bytes());
    for (layer, says) in [
        (
            Layer::new().file("../x", "").finish(),
            "'../x': is not a plain",
        ),
        (
            Layer::new().file("a//x", "").finish(),
            "'a//x': is not a plain",
        ),
        (
            Layer::new().file(".wh.x", "text").finish(),
            "a whiteout must",
        ),
        (
            Layer::new().file("a/.wh...", "").finish(),
            "a whiteout must",
        ),
        (
            Layer::new().add(b'x', "pax", "", b"99 x").finish(),
            "malformed PAX",
        ),
        (sound[..600].to_vec(), "not a whole tar"),
        ([&sound[..], &sound].concat(), "data after the end"),
        (noise(1024), "not a tar header"),
        (giant, "PACKAGE_LIMIT_EXCEEDED"),
    ] {
        let sandbox = Sandbox::new();
        assert_says(&sandbox.verdict(work([layer]).bytes()).unwrap(), &[says]);
        let archive = sandbox.archive("judged.work");
        assert_eq!(archive.stat(&path(ROOTFS)).unwrap().kind, Kind::Dir);
        assert!(
            archive.findings().is_empty(),
            "nothing is scanned until it is entered"
        );
        assert!(archive.list(&path(ROOTFS)).is_err());
        assert_says(&archive.findings().concat(), &[says]);
        assert_eq!(text_of(&archive, "workspace/.env"), SECRET);
    }
}

#[test]
fn a_name_that_only_piwork_objects_to_is_still_shown() {
    let sandbox = Sandbox::new();
    let layer = Layer::new().file("a\\x2d.slice", "unit").finish();
    assert_says(
        &sandbox.verdict(work([layer]).bytes()).unwrap(),
        &["backslash"],
    );
    assert_eq!(
        walk(&sandbox.archive("judged.work"), ROOTFS),
        ["a\\x2d.slice=unit"]
    );
}
