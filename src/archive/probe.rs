//! Ways into the parsers for fuzzers and conformance tests. Not part of the interface.

use std::fs::File;
use std::io::Write;

use rustix::fs::MemfdFlags;

use super::defect::Checked;
use super::format::layer::Scanner;
use super::format::manifest::{Header, Manifest};
use super::format::tree;
use super::json::{self, Json};
use super::read::layout;
use super::{Archive, Depth, Job, inspect};

/// The canonical form of strict JSON.
pub fn canonical_json(bytes: &[u8]) -> Checked<String> {
    Ok(json::canonical(&Json::parse(bytes)?.to_value()))
}

/// Opens bytes as an archive file, reads all that a mount would show, and inspects it.
pub fn archive(bytes: &[u8]) {
    let file = rustix::fs::memfd_create("archive", MemfdFlags::CLOEXEC).expect("memory is at hand");
    let file = File::from(file);
    (&file).write_all(bytes).expect("memory is at hand");
    let path = crate::tree::proc_path(&file);
    let passes = inspect(&path, Depth::Content, &Job::default()).is_ok();
    let Ok(archive) = Archive::open(&path) else {
        return assert!(!passes, "what passes inspection can be opened");
    };
    let mut inodes = vec![Archive::ROOT];
    while let Some(ino) = inodes.pop() {
        match archive.children(ino) {
            Ok(children) => inodes.extend(children.map(|(_, meta)| meta.ino)),
            Err(_) => drop(archive.read_inode(ino, 1, 100)),
        }
    }
    let health = archive.health();
    assert!(!passes || health["damaged"][0].is_null(), "{health}");
}

/// Reads a manifest in each version, and lays it out.
pub fn manifest(bytes: &[u8]) {
    for version in [1, 2] {
        if let Ok(manifest) = Manifest::parse(version, bytes) {
            assert!(manifest.file_size() >= Header::SIZE + bytes.len() as u64);
            drop(layout::items(&manifest));
        }
    }
    if let Ok(text) = canonical_json(bytes) {
        assert_eq!(canonical_json(text.as_bytes()).ok(), Some(text));
    }
}

/// Reads a tree. One that is accepted must come back the same from being written.
pub fn tree(bytes: &[u8]) {
    if let Ok(entries) = tree::parse_entries(bytes) {
        let written = tree::write(&entries).expect("a tree that was read can be written");
        assert_eq!(tree::parse_entries(&written).ok(), Some(entries));
    }
}

/// Scans a layer. The outcome must not depend on the pieces that it arrives in.
pub fn layer(bytes: &[u8]) {
    let scan = |piece: usize| {
        let (mut scanner, mut paths) = (Scanner::default(), Vec::new());
        for (offset, piece) in (0..).step_by(piece).zip(bytes.chunks(piece)) {
            scanner.feed(offset, piece, &mut |member| {
                paths.push(member.path);
                Ok(())
            })?;
        }
        scanner.finish(bytes.len() as u64).map(|_| paths)
    };
    let [whole, pieces] = [1 << 30, 333].map(|size| scan(size).map_err(|d| d.to_string()));
    assert_eq!(whole, pieces);
}
