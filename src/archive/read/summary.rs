//! What an archive says of itself: piwork's summary, and its health while it is mounted.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::{Value, json};

use super::layout::Item;
use super::{Archive, PartContent};
use crate::archive::defect::{Defect, Locate};
use crate::archive::format::listing::Body;
use crate::archive::json::Json;
use crate::{Digest, Error};

const WARNING: &str = "A .work archive is neither encrypted nor signed. It holds private files and \
    conversations, and may hold credentials.";

/// The members of piwork's own summary, in its order.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Summary {
    /// The Work's name.
    pub source_name: String,
    /// 1 or 2.
    pub format_version: u8,
    /// Always `cold-full`.
    pub snapshot_kind: String,
    /// The manifest's `compatibility`.
    pub platform: Value,
    /// The SHA-256 of the whole file, if it was read.
    pub digest: Option<Digest>,
    /// The length of the file.
    pub size: u64,
    /// The size of the Work once piwork has restored it.
    pub restored_bytes: u64,
    /// How many there are of each thing.
    pub counts: Counts,
    /// By name, then version.
    pub packages: Vec<Package>,
    /// The `models` and `secrets` that a recipient must supply.
    pub binding_requirements: Value,
    /// Whether all content was checked against its digests.
    pub integrity_verified: bool,
    /// Always false: only an installation can tell whether it can run the Work.
    pub installation_validated: bool,
    /// A caution about handing the archive on.
    pub warning: &'static str,
}

/// The sizes of the manifest's lists, and the entries of all trees.
#[derive(Clone, Debug, Serialize)]
#[allow(missing_docs)]
pub struct Counts {
    pub contexts: usize,
    pub services: usize,
    pub images: usize,
    pub packages: usize,
    pub entries: u64,
    pub blobs: usize,
}

/// A Pi package in the archive.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[allow(missing_docs)]
pub struct Package {
    pub name: String,
    pub version: Option<String>,
}

impl Archive {
    /// The summary, with nothing said about the content.
    pub fn summary(&self) -> Summary {
        let manifest = self.manifest().json();
        let count = |name| manifest.list(name).count();
        let mut packages: Vec<_> = manifest
            .list("piPackageArtifacts")
            .map(|artifact| Package {
                name: artifact.get("name").str().into(),
                version: artifact.get("version").as_str().map(Into::into),
            })
            .collect();
        packages.sort();
        // Members that are not known can be of any size, and take far more room as values.
        let unchecked = self.manifest().finding.is_some() && manifest.text().len() > 1 << 20;
        let known = if unchecked { Json::NULL } else { manifest };
        let bindings = known.get("bindings");
        let secrets = bindings.get("secrets").column("key");
        Summary {
            source_name: manifest.get("sourceName").str().into(),
            format_version: self.manifest().header.version,
            snapshot_kind: manifest.get("snapshotKind").str().into(),
            platform: known.get("compatibility").to_value(),
            digest: None,
            size: self.size(),
            restored_bytes: self.totals.bytes,
            counts: Counts {
                contexts: count("contexts"),
                services: count("services"),
                images: count("images"),
                packages: packages.len(),
                entries: self.totals.entries,
                blobs: self.manifest().rows.len(),
            },
            packages,
            binding_requirements: json!({
                "models": bindings.get("models").to_value(),
                "secrets": secrets.map(|key| json!({"key": key})).collect::<Value>(),
            }),
            integrity_verified: false,
            installation_validated: false,
            warning: WARNING,
        }
    }

    /// The rules that the archive breaks although it can be read, as far as is known so far.
    pub fn findings(&self) -> Vec<String> {
        let faults = self.report().faults.iter().cloned();
        let in_images = self.parts.iter().filter_map(|part| {
            let PartContent::Image(image) = &part.content else {
                return None;
            };
            let defect = match image.stacked.get()? {
                Ok(rootfs) => rootfs.finding.clone()?,
                Err(defect) => defect.clone(),
            };
            Some(defect.within(|| self.layout.path(part.anchor)).into())
        });
        faults
            .chain(in_images)
            .map(|fault| Error::from(fault).to_string())
            .collect()
    }

    /// The content of `indexes/health.json`: the findings, the blobs that reads have found
    /// damaged so far, and the summary.
    pub fn health(&self) -> Value {
        let findings = self.findings();
        let damaged = self.blobs.damaged();
        let healthy = findings.is_empty() && damaged.is_empty();
        json!({
            "status": if healthy { "ok" } else { "degraded" },
            "findings": findings,
            "damaged": self.describe_damage(damaged),
            "notes": self.report().notes,
            "summary": self.summary(),
        })
    }

    fn describe_damage(&self, damaged: BTreeMap<u32, Defect>) -> Value {
        let mut paths = self.paths_of(damaged.keys().copied());
        let describe = |(blob, defect): (u32, Defect)| {
            let row = self.blobs.row(blob);
            json!({
                "blob": row.digest,
                "offset": row.offset,
                "paths": paths.remove(&blob),
                "error": defect.to_string(),
            })
        };
        damaged.into_iter().map(describe).collect()
    }

    /// The paths at which each of `blobs` is shown.
    pub(in crate::archive) fn paths_of(
        &self,
        blobs: impl Iterator<Item = u32>,
    ) -> BTreeMap<u32, Vec<String>> {
        let mut paths: BTreeMap<_, _> = blobs.map(|blob| (blob, Vec::new())).collect();
        if paths.is_empty() {
            return paths;
        }
        for (place, item) in &self.places {
            let mut add = |blob, path: &dyn Fn() -> crate::RelPath| {
                if let Some(paths) = paths.get_mut(&blob) {
                    paths.push(path().to_string());
                }
            };
            match item {
                Item::Manifest => add(self.blobs.manifest_blob(), &|| place.clone()),
                Item::Blob(blob) => add(*blob, &|| place.clone()),
                Item::Tree(tree) => {
                    let tree = &self.trees[tree];
                    for node in 0..tree.nodes().len() as u32 {
                        if let Body::File(blob) = tree.node(tree.inode(node)).body {
                            add(blob, &|| place.join(tree.path(node)));
                        }
                    }
                }
                _ => {}
            }
        }
        paths
    }
}
