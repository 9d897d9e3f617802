//! Where each part of a manifest appears when the archive is mounted or imported.

use std::collections::{BTreeSet, HashMap};

use serde_json::Value;

use crate::RelPath;
use crate::archive::defect::{Brief, Checked, Defect, Locate, require};
use crate::archive::format::limits::Limit;
use crate::archive::format::manifest::Manifest;
use crate::archive::format::references::each;
use crate::archive::format::rows::Kinds;
use crate::archive::format::values::VOLUME_ROLES;
use crate::archive::json::{self, Json};

/// The directory of the container images. Entering an image's `rootfs/` reads all its layers.
pub const IMAGES_DIR: &str = "images";
pub const WORKSPACE_DIR: &str = "workspace";
pub const PRIVATE_DIR: &str = "agent-private";
pub const MANIFEST_FILE: &str = "manifest.json";
pub const CONTEXTS_DIR: &str = "contexts";
pub const SERVICES_DIR: &str = "services";
pub const CONTROL_FILE: &str = "history/control.json";
pub const IDENTITY_MAP_FILE: &str = "history/identity-map.json";
pub const AGENTS_FILE: &str = "AGENTS.md";
pub const CONFIGURATION_FILE: &str = "configuration.json";
pub const SKILLS_DIR: &str = "skills";
pub const PACKAGES_DIR: &str = "packages";
/// The symlinks in `contexts/`, with the members of the manifest that they show.
pub const CONTEXT_LINKS: [(&str, &str); 2] =
    [("active", "activeContext"), ("desired", "desiredContext")];

/// More than any valid manifest has room for.
const PLACES: Limit = Limit(1_100_000, "contexts, services, revisions and layers");
/// Indenting can multiply the size of deep JSON, so a manifest this large is shown as it is.
const MAX_INDENTED: usize = 1 << 20;

#[derive(Clone, Debug)]
pub enum Item {
    Dir,
    Manifest,
    Blob(u32),
    /// A piece of the manifest, as a file of its own.
    Text(Vec<u8>),
    Symlink(String),
    Tree(u32),
    /// These layers, stacked.
    Rootfs(Vec<u32>),
}

/// Every place but the root, each after its parent.
pub fn items(manifest: &Manifest) -> Checked<Vec<(RelPath, Item)>> {
    let mut layout = Layout {
        manifest,
        items: Vec::new(),
    };
    layout.add_all().within(|| "manifest")?;
    Ok(layout.items)
}

/// The name of a context's directory, which is its key unless a symlink has that name.
pub fn context_name(key: &str) -> String {
    match CONTEXT_LINKS.iter().any(|(link, _)| *link == key) {
        true => format!("{key}.context"),
        false => key.to_owned(),
    }
}

struct Layout<'a> {
    manifest: &'a Manifest,
    items: Vec<(RelPath, Item)>,
}

impl Layout<'_> {
    fn add_all(&mut self) -> Checked {
        let (root, manifest) = (RelPath::root(), self.manifest.json());
        self.add(&root, MANIFEST_FILE, Item::Manifest)?;
        for role in VOLUME_ROLES {
            let mut volumes = manifest.list("volumes");
            let volume = volumes.find(|volume| volume.get("role").str() == role);
            let volume = volume.ok_or_else(|| Defect::invalid(format!("has no {role} volume")))?;
            let tree = self.manifest.blob(volume, "tree", Kinds::TREE);
            self.add(&root, role, Item::Tree(tree.at("volumes")?))?;
        }

        let contexts = self.add(&root, CONTEXTS_DIR, Item::Dir)?;
        let artifacts = manifest
            .list("piPackageArtifacts")
            .map(|artifact| {
                let tree = self.manifest.blob(artifact, "treeDigest", Kinds::TREE);
                Ok((artifact.get("key").str().into_owned(), tree?))
            })
            .collect::<Checked<_>>()
            .at("piPackageArtifacts")?;
        each(manifest, "contexts", |context| {
            self.add_context(&contexts, context, &artifacts)
        })?;
        for (link, member) in CONTEXT_LINKS {
            if let Some(key) = manifest.get(member).as_str() {
                check_name(&key).at(member)?;
                self.add(&contexts, link, Item::Symlink(context_name(&key)))?;
            }
        }

        let services = self.add(&root, SERVICES_DIR, Item::Dir)?;
        each(manifest, "services", |s| self.add_service(&services, s))?;
        let images = self.add(&root, IMAGES_DIR, Item::Dir)?;
        each(manifest, "images", |image| self.add_image(&images, image))?;

        self.add(&root, "history", Item::Dir)?;
        for (file, member, kind) in [
            (CONTROL_FILE, "control", Kinds::CONTROL_HISTORY),
            (IDENTITY_MAP_FILE, "sourceIdentityMap", Kinds::IDENTITY_MAP),
        ] {
            let blob = self.manifest.blob(manifest.get("history"), member, kind);
            self.items
                .push((root.join(file), Item::Blob(blob.at("history")?)));
        }
        Ok(())
    }

    fn add_context(
        &mut self,
        contexts: &RelPath,
        context: Json<'_>,
        artifacts: &HashMap<String, u32>,
    ) -> Checked {
        let dir = self.add(
            contexts,
            &context_name(&context.get("key").str()),
            Item::Dir,
        )?;
        let agents = self.manifest.blob(context, "agentsBlob", Kinds::FILE)?;
        self.add(&dir, AGENTS_FILE, Item::Blob(agents))?;
        let configuration = self.text(context.get("configuration"), None);
        self.add(&dir, CONFIGURATION_FILE, configuration)?;
        let skills = self.manifest.blob(context, "skillsTree", Kinds::TREE)?;
        self.add(&dir, SKILLS_DIR, Item::Tree(skills))?;

        let packages = self.add(&dir, PACKAGES_DIR, Item::Dir)?;
        let mut scopes = BTreeSet::new();
        each(context, "packageBindings", |binding| {
            let tree = artifacts.get(&*binding.get("artifactKey").str());
            let tree = *tree.ok_or_else(|| Defect::invalid("artifactKey names no artifact"))?;
            let name = binding.get("name").str();
            let (dir, name) = match name.split_once('/') {
                Some((scope, name)) if scopes.insert(scope.to_owned()) => {
                    (self.add(&packages, scope, Item::Dir)?, name)
                }
                Some((scope, name)) => (packages.join(scope), name),
                None => (packages.clone(), &*name),
            };
            self.add(&dir, name, Item::Tree(tree)).map(drop)
        })
    }

    fn add_service(&mut self, services: &RelPath, service: Json<'_>) -> Checked {
        let dir = self.add(services, &service.get("name").str(), Item::Dir)?;
        self.add(&dir, "service.json", self.text(service, Some("revisions")))?;
        let revisions = self.add(&dir, "revisions", Item::Dir)?;
        each(service, "revisions", |revision| {
            let name = format!("{}.json", revision.get("revision").int());
            self.add(&revisions, &name, self.text(revision, None))
                .map(drop)
        })
    }

    fn add_image(&mut self, images: &RelPath, image: Json<'_>) -> Checked {
        let dir = self.add(images, &image.get("key").str(), Item::Dir)?;
        let config = self.manifest.blob(image, "config", Kinds::IMAGE_CONFIG)?;
        self.add(&dir, "config.json", Item::Blob(config))?;
        let layers = self.manifest.layers(image)?;
        let layers_dir = self.add(&dir, "layers", Item::Dir)?;
        for (index, &layer) in layers.iter().enumerate() {
            self.add(&layers_dir, &format!("{index}.tar"), Item::Blob(layer))?;
        }
        self.add(&dir, "rootfs", Item::Rootfs(layers)).map(drop)
    }

    fn text(&self, json: Json<'_>, without: Option<&str>) -> Item {
        if self.manifest.json().text().len() > MAX_INDENTED {
            return Item::Text(json.text().into());
        }
        let mut value = json.to_value();
        if let (Value::Object(members), Some(name)) = (&mut value, without) {
            members.shift_remove(name);
        }

        Item::Text(json::pretty(&value))
    }

    fn add(&mut self, dir: &RelPath, name: &str, item: Item) -> Checked<RelPath> {
        check_name(name)?;
        PLACES.check(self.items.len() as u64)?;
        let path = dir.join(name);
        self.items.push((path.clone(), item));
        Ok(path)
    }
}

fn check_name(name: &str) -> Checked {
    require!(
        name.len() <= 255 && RelPath::is_valid_name(name.as_bytes()),
        "'{}' cannot be a name",
        Brief(name.as_bytes())
    );
    Ok(())
}
