//! The reader, with no kernel in between.

use std::fs::File;
use std::os::unix::fs::FileExt;

use serde_json::{Value, json};
use workfs::Error;
use workfs::archive::Archive;
use workfs::tree::{Kind, Tree};

use crate::common::Sandbox;
use crate::fixture::*;

fn open(archive: Vec<u8>) -> Archive {
    Sandbox::with_archive(archive).archive("a.work")
}

fn read(archive: &Archive, file: &str, offset: usize, size: usize) -> Result<Vec<u8>, i32> {
    let ino = archive.stat(&path(file)).unwrap().ino;
    archive
        .read_inode(ino, offset as u64, size)
        .map_err(|error| Error::from(error).errno())
}

#[test]
fn the_layout_shows_each_part_of_the_manifest() {
    let parts = Work::new().parts();
    let archive = open(parts.bytes());
    let names = |dir| names_in(&archive, dir).join(" ");
    let json = |file| serde_json::from_str::<Value>(&text_of(&archive, file)).unwrap();
    let root = "agent-private contexts history images manifest.json services workspace";
    assert_eq!(names(""), root);
    assert_eq!(names("contexts"), "active c-000001 desired");
    assert_eq!(
        names("contexts/c-000001"),
        "AGENTS.md configuration.json packages skills"
    );
    assert_eq!(
        names("contexts/c-000001/packages/@acme/tools"),
        "package.json"
    );
    assert_eq!(names("images/i-000001"), "config.json layers rootfs");
    assert_eq!(names("images/i-000001/layers"), "0.tar");
    assert_eq!(names("history"), "control.json identity-map.json");
    assert_eq!(
        archive.read_link(&path("contexts/active")).unwrap(),
        b"c-000001"
    );

    let manifest = &parts.manifest;
    assert_eq!(
        text_of(&archive, "manifest.json"),
        canonical(manifest.clone())
    );
    let configuration = &manifest["contexts"][0]["configuration"];
    assert_eq!(&json("contexts/c-000001/configuration.json"), configuration);
    let revision = &manifest["services"][0]["revisions"][0];
    assert_eq!(&json("services/cache/revisions/3.json"), revision);
    assert_eq!(json("services/cache/service.json")["desiredRevision"], 3);
}

#[test]
fn only_hard_links_share_an_inode() {
    let entries = [dir("a"), hardlink("a.txt", "a/x"), file("a/x", SECRET)];
    let mut work = Work::new().with(entries);
    work.private = work.workspace.clone();
    let archive = open(work.bytes());
    let stat = |file| archive.stat(&path(file)).unwrap();
    assert_eq!(stat("workspace/a.txt"), stat("workspace/a/x"));
    assert_eq!(stat("workspace/a.txt").nlink, 2);
    assert_ne!(stat("workspace/.env").ino, stat("workspace/a/x").ino);
    assert_ne!(stat("agent-private/a/x").ino, stat("workspace/a/x").ino);
    assert_eq!((stat("workspace").nlink, stat("workspace").uid), (3, 10001));
    let parent = |dir| archive.parent(stat(dir).ino).unwrap();
    assert_eq!(parent("workspace/a"), stat("workspace").ino);
    assert_eq!(parent("workspace"), Archive::ROOT);
}

#[test]
fn no_path_goes_through_a_symlink() {
    let archive = open(
        Work::new()
            .with([symlink("up", "../agent-private")])
            .bytes(),
    );
    assert_eq!(
        archive.stat(&path("workspace/up")).unwrap().kind,
        Kind::Symlink
    );
    assert!(archive.stat(&path("workspace/up/work.sqlite")).is_err());
    assert!(archive.list(&path("contexts/active")).is_err());
}

#[test]
fn any_range_of_any_size_of_blob_reads_right() {
    for size in [0, 1, 65_536, 65_537, 1_500_000] {
        for zstd in [false, true] {
            let content = noise(size);
            let archive = open(
                Work::new()
                    .with([file("f", &content)])
                    .compressed(zstd)
                    .bytes(),
            );
            for offset in [size + 9, size, size / 2, 65_535, 1, 0] {
                let expected = &content[offset.min(size)..(offset + 70_000).min(size)];
                assert_eq!(
                    read(&archive, "workspace/f", offset, 70_000).unwrap(),
                    expected
                );
            }
            assert!(archive.read(&path("workspace/f"), u64::MAX).unwrap() == content);
            assert_eq!(
                read(&archive, "workspace/f", usize::MAX, usize::MAX),
                Ok(vec![])
            );
        }
    }
}

#[test]
fn a_damaged_blob_gives_no_byte_and_spoils_no_other() {
    for (size, zstd) in [(100, false), (100, true), (300_000, false), (300_000, true)] {
        let content = noise(size);
        let work = Work::new().with([file("f", &content)]).compressed(zstd);
        let archive = open(work.parts().damage(&content).bytes());
        assert_eq!(archive.health()["status"], "ok");
        assert_eq!(read(&archive, "workspace/f", 0, 1), Err(libc::EIO));
        assert_eq!(text_of(&archive, "workspace/.env"), SECRET);
        let health = archive.health();
        assert_eq!(health["status"], "degraded");
        assert_eq!(health["damaged"][0]["paths"], json!(["workspace/f"]));
    }
}

#[test]
fn a_file_that_changes_after_its_check_gives_errors_and_never_other_bytes() {
    let content = noise(300_000);
    let bytes = Work::new().with([file("f", &content)]).bytes();
    let offset = memchr::memmem::find(&bytes, &content).unwrap() as u64 + 200_000;
    let changes: [fn(&File, u64); 2] = [
        |file, offset| file.write_all_at(b"\xff", offset).unwrap(),
        |file, offset| file.set_len(offset).unwrap(),
    ];
    for change in changes {
        let sandbox = Sandbox::with_archive(bytes.clone());
        let archive = sandbox.archive("a.work");
        assert_eq!(read(&archive, "workspace/f", 0, 4).unwrap(), content[..4]);
        let file = File::options().write(true).open(sandbox.path("a.work"));
        change(&file.unwrap(), offset);
        assert_eq!(read(&archive, "workspace/f", 200_000, 4), Err(libc::EIO));
    }
}

#[test]
fn older_and_newer_vintages_open_with_a_finding() {
    let mut before_packages = Work::new().parts();
    let remove = |object: &mut Value, name| object.as_object_mut().unwrap().remove(name);
    remove(&mut before_packages.manifest, "piPackageArtifacts");
    remove(
        &mut before_packages.manifest["contexts"][0],
        "packageBindings",
    );
    for (bytes, finding) in [
        (before_packages.bytes(), "packageBindings"),
        (
            Work::new().parts().set("/temperature", 0.5).bytes(),
            "temperature",
        ),
        (
            Work::new().parts().set("/blobs/1/hint", "x").bytes(),
            "blobs[1].hint",
        ),
        (
            Work::new().with([dir("a").with("acl", "x")]).bytes(),
            "entries[2].acl",
        ),
    ] {
        let archive = open(bytes);
        assert_eq!(text_of(&archive, "workspace/.env"), SECRET);
        assert_says(&archive.findings().concat(), &[finding]);
        assert_says(&archive.health()["findings"].to_string(), &[finding]);
    }
}

#[test]
fn a_manifest_cannot_name_a_place_outside_the_layout() {
    for (pointer, name) in [
        ("/contexts/0/key", ".."),
        ("/services/0/name", "../workspace"),
        ("/contexts/0/packageBindings/0/name", "../x"),
        ("/desiredContext", "/etc"),
        ("/images/0/key", ""),
    ] {
        let sandbox = Sandbox::with_archive(Work::new().parts().set(pointer, name).bytes());
        let error = Archive::open(&sandbox.path("a.work")).err().unwrap();
        assert_says(&error.to_string(), &["cannot be a name"]);
    }
}

#[test]
fn the_identity_follows_the_content_and_not_the_file() {
    let identity = |work: Work| open(work.bytes()).identity();
    assert_eq!(identity(Work::new()), identity(Work::new()));
    assert_ne!(
        identity(Work::new()),
        identity(Work::new().with([dir("a")]))
    );
}
