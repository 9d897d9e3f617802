//! Proves an archive whole: every rule, every digest and every layer.

mod scan;

use std::path::Path;

use rayon::prelude::*;

use super::defect::{Fault, Locate, require};
use super::format::limits;
use super::format::package;
use super::format::rows::Kinds;
use super::json::Json;
use super::{Archive, Job, Summary};
use crate::Digest;

/// How much of an archive to read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Depth {
    /// The manifest, trees, history and image configs.
    Metadata,
    /// Every byte.
    Content,
}

/// What is known of an archive that passed.
#[derive(Debug)]
pub struct Inspection {
    /// piwork's summary.
    pub summary: Summary,
    /// What a user should know although it is no failure.
    pub notes: Vec<String>,
}

/// Checks the archive at `path` strictly, and stops at the first broken rule.
pub fn inspect(path: &Path, depth: Depth, job: &Job) -> Result<Inspection, Fault> {
    let archive = Archive::open_strictly(path)?;
    let digest = match depth {
        Depth::Metadata => None,
        Depth::Content => Some(archive.verify(job)?),
    };
    Ok(archive.inspection(digest))
}

impl Archive {
    pub(super) fn inspection(&self, digest: Option<Digest>) -> Inspection {
        Inspection {
            summary: Summary {
                digest,
                integrity_verified: digest.is_some(),
                ..self.summary()
            },
            notes: self.report().notes.clone(),
        }
    }

    /// Checks all content of an archive that was opened strictly, and gives the file's digest.
    pub(super) fn verify(&self, job: &Job) -> Result<Digest, Fault> {
        job.begin("checking", self.size());
        let scanned = scan::scan(&self.blobs, job).map_err(|(blob, fault)| {
            let paths = self.paths_of(blob.into_iter()).into_values().flatten();
            match paths.min() {
                Some(path) => Err::<(), _>(fault).within(|| path).unwrap_err(),
                None => fault,
            }
        })?;
        let manifest = self.manifest();
        for context in manifest.json().list("contexts") {
            let blob = manifest.blob(context, "agentsBlob", Kinds::FILE)?;
            let key = context.get("key").str();
            let is_text = str::from_utf8(&self.blobs.load(blob)?).is_ok();
            require!(is_text, "contexts/{key}/AGENTS.md: is not UTF-8");
        }
        for image in manifest.json().list("images") {
            let layers = manifest.layers(image)?;
            let headers = layers.iter().map(|layer| scanned.tar_headers[layer]);
            let sizes = layers.iter().map(|&layer| manifest.row(layer).size);
            (limits::TAR_HEADERS.check_sum(headers))
                .and(limits::IMAGE.check_sum(sizes))
                .within(|| format!("image {}", image.get("key").str()))?;
        }
        let artifacts: Vec<_> = manifest.json().list("piPackageArtifacts").collect();
        let check = |artifact: Json<'_>| {
            let place = || format!("package {}", artifact.get("name").str());
            self.verify_package(artifact, job).within(place).err()
        };
        let fault = artifacts.into_par_iter().find_map_first(check);
        fault.map_or(Ok(scanned.digest), Err)
    }

    /// A package's digest covers its files in tree order, so these are read a second time.
    fn verify_package(&self, artifact: Json<'_>, job: &Job) -> Result<(), Fault> {
        let manifest = self.manifest();
        let tree = &self.trees[&manifest.blob(artifact, "treeDigest", Kinds::TREE)?];
        let package_json = package::check_tree(artifact, tree, &manifest.rows)?;
        package::check_package_json(artifact, &self.blobs.load(package_json)?)?;
        let digest = package::content_digest(tree, &manifest.rows, |blob, sink| {
            job.cancel.check()?;
            self.blobs.stream(blob, sink)
        })?;
        require!(
            artifact.get("contentDigest").str() == digest,
            "contentDigest differs from that of its files, {digest}"
        );
        Ok(())
    }
}
