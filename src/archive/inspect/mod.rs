//! Verifies an archive: every rule, every digest and every layer.

mod scan;

use std::collections::HashMap;
use std::path::Path;

use rayon::prelude::*;

use self::scan::Stop;
use super::defect::{Fault, Locate, require};
use super::format::limits;
use super::format::package;
use super::format::rows::Kinds;
use super::json::Json;
use super::read::blobs::Blobs;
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
    if depth == Depth::Metadata {
        return Ok(Archive::open_strictly(path)?.inspection(None));
    }
    let (archive, digest, ()) = verify(path, job, |_| Ok(()))?;
    Ok(archive.inspection(Some(digest)))
}

/// Checks all of an archive, and gives it with the digest of its file. `prepare` runs as soon as
/// the metadata has passed, and its failure spares reading the rest.
pub(super) fn verify<T: Send>(
    path: &Path,
    job: &Job,
    prepare: impl FnOnce(&Archive) -> Result<T, Fault> + Send,
) -> Result<(Archive, Digest, T), Fault> {
    let blobs = Blobs::open(path)?;
    let ((archive, prepared), scanned) = scan::scan(&blobs, job, || {
        let archive = Archive::strictly(blobs.clone())?;
        let prepared = prepare(&archive)?;
        Ok((archive, prepared))
    })?;
    let scanned = scanned.map_err(|stop| archive.with_path(stop))?;
    blobs.mark_verified(scanned.checksums);
    archive.verify_content(&scanned.tar_headers, job)?;
    Ok((archive, scanned.digest, prepared))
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

    /// Names a file whose content is the faulty blob.
    fn with_path(&self, (blob, fault): Stop) -> Fault {
        let paths = self.paths_of(blob.into_iter()).into_values().flatten();
        match (fault, paths.min()) {
            (Fault::Refused(defect), Some(path)) => defect.within(|| path).into(),
            (fault, _) => fault,
        }
    }

    /// The rules about content that the scan of single blobs leaves over.
    fn verify_content(&self, tar_headers: &HashMap<u32, u64>, job: &Job) -> Result<(), Fault> {
        let manifest = self.manifest();
        for context in manifest.json().list("contexts") {
            let blob = manifest.blob(context, "agentsBlob", Kinds::FILE)?;
            let key = context.get("key").str();
            let is_text = str::from_utf8(&self.blobs.load(blob)?).is_ok();
            require!(is_text, "contexts/{key}/AGENTS.md: is not UTF-8");
        }
        for image in manifest.json().list("images") {
            let layers = manifest.layers(image)?;
            let headers = layers.iter().map(|layer| tar_headers[layer]);
            let sizes = layers.iter().map(|&layer| manifest.row(layer).size);
            limits::TAR_HEADERS
                .check_sum(headers)
                .and(limits::IMAGE.check_sum(sizes))
                .within(|| format!("image {}", image.get("key").str()))?;
        }
        let artifacts: Vec<_> = manifest.json().list("piPackageArtifacts").collect();
        let check = |artifact: Json<'_>| {
            let place = || format!("package {}", artifact.get("name").str());
            self.verify_package(artifact, job).within(place).err()
        };
        let fault = artifacts.into_par_iter().find_map_first(check);
        fault.map_or(Ok(()), Err)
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_blob_that_changes_after_the_check_is_refused() {
        let mut bytes = include_bytes!("../../../tests/archive/stored/v1.work").to_vec();
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, &bytes).unwrap();
        let (archive, ..) = verify(file.path(), &Job::default(), |_| Ok(())).unwrap();
        let last = archive.manifest().rows.iter().rposition(|row| row.size > 0);
        let read = || archive.blobs.stream(last.unwrap() as u32, &mut |_| Ok(()));
        read().unwrap();

        *bytes.last_mut().unwrap() ^= 1;
        std::fs::write(&file, &bytes).unwrap();
        std::assert_matches!(read(), Err(Fault::Refused(_)));
    }
}
