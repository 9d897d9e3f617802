//! All the content that an archive could be made of, and the part of it that a manifest uses.

use std::collections::HashMap;

use rayon::prelude::*;
use serde_json::Value;

use crate::Digest;
use crate::archive::Archive;
use crate::archive::defect::{Checked, Defect, Fault};
use crate::archive::disk::capture::{Capture, Captured};
use crate::archive::format::decoder::{Sink, gather};
use crate::archive::format::listing::Body;
use crate::archive::format::manifest::Manifest;
use crate::archive::format::rows::{BlobRow, Kinds};
use crate::archive::format::tree::{Content, TreeEntry};
use crate::archive::json::canonical;
use crate::archive::read::blobs::Blobs;
use crate::archive::read::{Totals, layout};

/// Where a blob's content comes from.
pub enum Source<'a> {
    Memory(Vec<u8>),
    Disk(&'a Capture, &'a Captured),
    Archive(&'a Blobs, u32),
}

impl Source<'_> {
    fn size(&self) -> u64 {
        match self {
            Self::Memory(content) => content.len() as u64,
            Self::Disk(_, found) => found.meta.size,
            Self::Archive(blobs, blob) => blobs.row(*blob).size,
        }
    }

    /// Passes the content to `sink`, and fails in the end if it was not what its digest says.
    pub fn stream(&self, sink: &mut Sink<'_>) -> Result<(), Fault> {
        match self {
            Self::Memory(content) => sink(content),
            Self::Disk(capture, found) => capture.reread(found, sink),
            Self::Archive(blobs, blob) => blobs.stream(*blob, sink),
        }
    }
}

#[derive(Default)]
pub struct Pool<'a> {
    sources: HashMap<Digest, Source<'a>>,
    /// For each tree, its number of entries and the digest of each of its files.
    trees: HashMap<Digest, (u64, Vec<Digest>)>,
}

/// A blob on its way into an archive.
pub struct Blob<'a> {
    pub row: BlobRow,
    pub source: &'a Source<'a>,
}

impl<'a> Pool<'a> {
    pub fn add_bytes(&mut self, content: impl Into<Vec<u8>>) -> Digest {
        let content = content.into();
        let digest = Digest::of(&content);
        self.sources.insert(digest, Source::Memory(content));
        digest
    }

    /// Adds `text`, the blob of a tree that has these entries.
    pub fn add_tree(&mut self, text: Vec<u8>, entries: &[TreeEntry]) -> Digest {
        let files = entries.iter().filter_map(|entry| match entry.content {
            Content::File { digest, .. } if entry.link.is_none() => Some(digest),
            _ => None,
        });
        let digest = self.add_bytes(text);
        self.trees
            .insert(digest, (entries.len() as u64, files.collect()));
        digest
    }

    pub fn add_capture(&mut self, capture: &'a Capture) {
        let files = capture
            .found
            .iter()
            .filter_map(|found| Some((found.meta.digest?, Source::Disk(capture, found))));
        self.sources.reserve(capture.found.len());
        self.sources.extend(files);
    }

    pub fn add_archive(&mut self, archive: &'a Archive) {
        let rows = &archive.manifest().rows;
        for (blob, row) in (0..).zip(rows.iter()) {
            self.sources
                .insert(row.digest, Source::Archive(&archive.blobs, blob));
        }
        for (&blob, tree) in &archive.trees {
            let files = tree.nodes().iter().filter_map(|node| match node.body {
                Body::File(blob) => Some(rows[blob as usize].digest),
                _ => None,
            });
            let facts = (tree.nodes().len() as u64, files.collect());
            self.trees.insert(rows[blob as usize].digest, facts);
        }
    }

    /// The content of a blob that is known to be small.
    pub fn load(&self, hex: &str) -> Result<Vec<u8>, Fault> {
        let source = Digest::from_hex(hex).and_then(|digest| self.sources.get(&digest));
        let source = source.ok_or_else(|| lacking(hex))?;
        gather(|sink| source.stream(sink))
    }

    /// The blobs that `head`, a manifest without `blobs`, reaches: in order, each with exactly the
    /// kinds that it is used as.
    pub fn closure(&self, head: &Value) -> Checked<Vec<Blob<'_>>> {
        let list = |name: &str| head[name].as_array().into_iter().flatten();
        let history = &head["history"];
        let mut references = vec![
            (&history["control"], Kinds::CONTROL_HISTORY),
            (&history["sourceIdentityMap"], Kinds::IDENTITY_MAP),
        ];
        references.extend(list("volumes").map(|volume| (&volume["tree"], Kinds::TREE)));
        references.extend(list("piPackageArtifacts").map(|a| (&a["treeDigest"], Kinds::TREE)));
        for context in list("contexts") {
            references.push((&context["skillsTree"], Kinds::TREE));
            references.push((&context["agentsBlob"], Kinds::FILE));
        }
        for image in list("images") {
            references.push((&image["config"], Kinds::IMAGE_CONFIG));
            let layers = image["layers"].as_array().into_iter().flatten();
            references.extend(layers.map(|layer| (layer, Kinds::IMAGE_LAYER)));
        }

        let mut uses = Vec::new();
        for (reference, kind) in references {
            let digest = reference.as_str().and_then(Digest::from_hex);
            let digest = digest.ok_or_else(|| lacking(reference))?;
            uses.push((digest, kind));
            if kind == Kinds::TREE {
                let (_, files) = self.trees.get(&digest).ok_or_else(|| lacking(digest))?;
                uses.extend(files.iter().map(|&file| (file, Kinds::FILE)));
            }
        }
        uses.par_sort_unstable_by_key(|(digest, _)| *digest);
        let blob = |uses: &[(Digest, Kinds)]| {
            let digest = uses[0].0;
            let source = self.sources.get(&digest).ok_or_else(|| lacking(digest))?;
            let mut row = BlobRow::plain(digest, source.size(), Kinds::default());
            uses.iter().for_each(|&(_, kind)| row.kinds.add(kind));
            Ok(Blob { row, source })
        };
        uses.chunk_by(|a, b| a.0 == b.0).map(blob).collect()
    }

    /// The canonical manifest for `head` and `blobs`, checked as a reader would check it.
    pub fn manifest(
        &self,
        head: &Value,
        blobs: &[Blob<'_>],
        version: u8,
    ) -> Checked<(Vec<u8>, Manifest)> {
        let text = manifest_text(head, blobs, version);
        let manifest = Manifest::parse(version, &text)?;
        manifest.finding.clone().map_or(Ok(()), Err)?;
        Totals::of(&manifest, &layout::items(&manifest)?, |blob| {
            let (entries, files) = &self.trees[&manifest.row(blob).digest];
            Totals {
                entries: *entries,
                bytes: files.iter().map(|file| self.sources[file].size()).sum(),
            }
        })?;
        Ok((text, manifest))
    }
}

fn lacking(blob: impl std::fmt::Display) -> Defect {
    Defect::invalid(format_args!("the content of blob {blob} is not at hand"))
}

fn manifest_text(head: &Value, blobs: &[Blob<'_>], version: u8) -> Vec<u8> {
    let mut head = head.clone();
    head["formatVersion"] = version.into();
    let members = || head.as_object().into_iter().flatten();
    let part = |side| {
        let members = members().filter(|(name, _)| name.as_str().cmp("blobs") == side);
        canonical(&members.map(|(name, value)| (name, value.clone())).collect())
    };
    // The rows are spliced in as text: as values they would take ten times the memory.
    let (before, after) = (
        part(std::cmp::Ordering::Less),
        part(std::cmp::Ordering::Greater),
    );
    let mut text = format!(r#"{},"blobs":["#, &before[..before.len() - 1]).into_bytes();
    for blob in blobs {
        blob.row.write(&mut text);
        text.push(b',');
    }
    text.pop();
    text.extend(format!("],{}", &after[1..]).into_bytes());
    text
}
