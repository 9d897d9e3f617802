//! The rules that span an archive's metadata: history, image configs, packages and closure.

use std::collections::HashSet;

use super::Archive;
use super::layout::Item;
use crate::archive::defect::{Defect, Fault, Locate, require};
use crate::archive::format::listing::Body;
use crate::archive::format::rows::Kinds;
use crate::archive::format::{history, image, package};
use crate::archive::json::Json;

/// What can be said of an archive without reading its content.
#[derive(Default)]
pub struct StructureReport {
    /// The first broken rule of each group of rules.
    pub faults: Vec<Fault>,
    /// Worth knowing, but not against the rules that workfs checks.
    pub notes: Vec<String>,
}

impl Archive {
    pub(in crate::archive) fn report(&self) -> &StructureReport {
        self.report.get_or_init(|| {
            let mut report = StructureReport::default();
            report
                .faults
                .extend(self.minor_defects.iter().cloned().map(Fault::from));
            // The checks below rely on the manifest's fields.
            if self.manifest().finding.is_none() {
                let outcomes = [
                    self.check_history(),
                    self.check_images(&mut report.notes),
                    self.check_closure(),
                    self.check_packages(),
                ];
                report
                    .faults
                    .extend(outcomes.into_iter().filter_map(Result::err));
            }
            report
        })
    }

    /// The control history and the identity map.
    pub(in crate::archive) fn history_blobs(&self) -> Result<[u32; 2], Defect> {
        let manifest = self.manifest();
        let history = manifest.json().get("history");
        Ok([
            manifest.blob(history, "control", Kinds::CONTROL_HISTORY)?,
            manifest.blob(history, "sourceIdentityMap", Kinds::IDENTITY_MAP)?,
        ])
    }

    fn check_history(&self) -> Result<(), Fault> {
        let [control, map] = self.history_blobs()?;
        let (control, map) = (self.blobs.load(control)?, self.blobs.load(map)?);
        Ok(history::check(self.manifest().json(), &control, &map)?)
    }

    fn check_images(&self, notes: &mut Vec<String>) -> Result<(), Fault> {
        let manifest = self.manifest();
        let agent_images: HashSet<_> = manifest.json().get("contexts").column("imageKey").collect();
        // Many images may share one large config, which is then read once.
        let mut checked = HashSet::new();
        for row in manifest.json().list("images") {
            let key = row.get("key").str();
            let blob = manifest.blob(row, "config", Kinds::IMAGE_CONFIG)?;
            let is_agent = agent_images.contains(&key);
            if !checked.insert((blob, manifest.layers(row)?, is_agent)) {
                continue;
            }
            let place = || format!("images/{key}/config.json");
            let text = self.blobs.load(blob).within(place)?;
            let config = Json::parse(&text).within(place)?;
            image::check_config(row, config).within(place)?;
            notes.extend(image::refusal(&key, config).filter(|_| is_agent));
        }
        Ok(())
    }

    /// Each blob must have exactly the kinds that it is used as.
    fn check_closure(&self) -> Result<(), Fault> {
        let manifest = self.manifest();
        let mut used = vec![Kinds::default(); manifest.rows.len()];
        let mut mark = |blob: u32, kind| used[blob as usize].add(kind);
        let [control, map] = self.history_blobs()?;
        mark(control, Kinds::CONTROL_HISTORY);
        mark(map, Kinds::IDENTITY_MAP);
        for context in manifest.json().list("contexts") {
            let agents = manifest.blob(context, "agentsBlob", Kinds::FILE)?;
            mark(agents, Kinds::FILE);
        }
        for image in manifest.json().list("images") {
            let config = manifest.blob(image, "config", Kinds::IMAGE_CONFIG)?;
            mark(config, Kinds::IMAGE_CONFIG);
        }
        for (_, item) in &self.places {
            if let Item::Rootfs(layers) = item {
                layers
                    .iter()
                    .for_each(|&layer| mark(layer, Kinds::IMAGE_LAYER));
            }
        }
        for (&blob, tree) in &self.trees {
            mark(blob, Kinds::TREE);
            for node in tree.nodes() {
                if let Body::File(blob) = node.body {
                    mark(blob, Kinds::FILE);
                }
            }
        }
        for (row, used) in manifest.rows.iter().zip(used) {
            require!(used != Kinds::default(), "{row}: nothing uses it");
            let kinds = row.kinds;
            require!(
                kinds == used,
                "{row}: has kinds {kinds} but is used as {used}"
            );
        }
        Ok(())
    }

    fn check_packages(&self) -> Result<(), Fault> {
        let manifest = self.manifest();
        for artifact in manifest.json().list("piPackageArtifacts") {
            let tree = &self.trees[&manifest.blob(artifact, "treeDigest", Kinds::TREE)?];
            let place = || format!("package {}", artifact.get("name").str());
            package::check_tree(artifact, tree, &manifest.rows).within(place)?;
        }
        Ok(())
    }
}
