//! The rules that tie one part of a manifest to another. They assume that its fields are valid.

use std::borrow::Cow;
use std::collections::{BTreeSet, HashMap, HashSet};
use std::fmt::Display;
use std::hash::Hash;

use super::values::{RESOURCE_KINDS, VOLUME_ROLES};
use crate::archive::defect::{Checked, Defect, Locate, require};
use crate::archive::json::Json;

type Keys<'a> = BTreeSet<Cow<'a, str>>;

/// A secret's key, then the context, server and key that it is used under.
type SecretUse<'a> = [Cow<'a, str>; 4];

pub fn check(manifest: Json<'_>) -> Checked {
    let member = |name| manifest.get(name);
    let bindings = member("bindings");
    let contexts = keys(manifest, "contexts")?;
    let mut known = Known {
        services: keys(manifest, "services")?,
        images: keys(manifest, "images")?,
        models: keys(bindings, "models").at("bindings")?,
        artifacts: manifest
            .list("piPackageArtifacts")
            .map(|artifact| (artifact.get("key").str(), artifact.get("name").str()))
            .collect(),
        ..Known::default()
    };
    let artifacts = keys(manifest, "piPackageArtifacts")?;
    keys(bindings, "secrets").at("bindings")?;

    find(manifest, "activeContext", &contexts)?;
    find(manifest, "desiredContext", &contexts)?;
    each(manifest, "contexts", |context| known.check_context(context))?;
    each(manifest, "piPackageArtifacts", check_artifact)?;
    distinct(member("services").column("name")).at("services")?;
    each(manifest, "services", |service| {
        each(service, "revisions", |revision| {
            known
                .used_images
                .extend(find(revision, "imageKey", &known.images)?);
            Ok(())
        })
    })?;
    let compatibility = member("compatibility");
    each(manifest, "images", |i| check_image(i, compatibility))?;
    check_volumes(member("volumes"), &known.services).at("volumes")?;
    check_reservations(member("quotaReservations"), &known.services).at("quotaReservations")?;
    check_secrets(bindings.get("secrets"), &known.used_secrets).at("bindings.secrets")?;

    all_used(&known.models, &known.used_models).at("bindings.models")?;
    all_used(&artifacts, &known.used_artifacts).at("piPackageArtifacts")?;
    all_used(&known.images, &known.used_images).at("images")
}

/// What can be referred to, and what has been.
#[derive(Default)]
struct Known<'a> {
    services: Keys<'a>,
    images: Keys<'a>,
    models: Keys<'a>,
    /// Each artifact's package name, by its key.
    artifacts: HashMap<Cow<'a, str>, Cow<'a, str>>,
    used_images: Keys<'a>,
    used_models: Keys<'a>,
    used_artifacts: Keys<'a>,
    used_secrets: BTreeSet<SecretUse<'a>>,
}

impl<'a> Known<'a> {
    fn check_context(&mut self, context: Json<'a>) -> Checked {
        self.used_images
            .extend(find(context, "imageKey", &self.images)?);
        let configuration = context.get("configuration");
        self.check_configuration(context.get("key").str(), configuration)
            .at("configuration")?;
        let bound = || context.get("packageBindings").column("name");
        require!(
            bound().eq(configuration.get("packages").column("name")),
            "packageBindings and configuration.packages name different packages"
        );
        distinct(bound()).at("packageBindings")?;
        each(context, "packageBindings", |binding| {
            let key = binding.get("artifactKey").str();
            require!(
                self.artifacts.get(&key) == Some(&binding.get("name").str()),
                "artifactKey names no artifact of this package"
            );
            self.used_artifacts.insert(key);
            Ok(())
        })
    }

    fn check_configuration(&mut self, context: Cow<'a, str>, configuration: Json<'a>) -> Checked {
        self.used_models
            .extend(find(configuration, "modelBindingKey", &self.models)?);
        let resources = configuration.get("resources");
        for (part, whole) in [
            ("agentCpuMillis", "cpuMillis"),
            ("agentMemoryBytes", "memoryBytes"),
        ] {
            let fits = resources.get(part).int() <= resources.get(whole).int();
            require!(fits, "resources.{part} exceeds resources.{whole}");
        }
        distinct(configuration.get("mcpServers").column("serverId")).at("mcpServers")?;
        each(configuration, "mcpServers", |server| {
            find(server, "requiredServiceKey", &self.services)?;
            let id = server.get("serverId").str();
            for secret in server.list("secretRefs") {
                let (binding, key) = (secret.get("bindingKey").str(), secret.get("key").str());
                self.used_secrets
                    .insert([binding, context.clone(), id.clone(), key]);
            }
            Ok(())
        })
    }
}

fn check_artifact(artifact: Json<'_>) -> Checked {
    require!(
        artifact.get("key").str() == artifact.get("contentDigest").str(),
        "key differs from contentDigest"
    );
    let (inventory, counts) = (
        artifact.get("resourceInventory"),
        artifact.get("resourceCounts"),
    );
    for kind in RESOURCE_KINDS {
        let in_utf16 = |path: Json<'_>| path.str().encode_utf16().collect::<Vec<_>>();
        ascending(inventory.list(kind).map(in_utf16))
            .at(kind)
            .at("resourceInventory")?;
        require!(
            counts.get(kind).int() == inventory.list(kind).count() as i64,
            "resourceCounts.{kind} is not the length of its list"
        );
    }
    Ok(())
}

fn check_image(image: Json<'_>, compatibility: Json<'_>) -> Checked {
    require!(
        image.get("imageId").str().strip_prefix("sha256:") == Some(&image.get("config").str()),
        "imageId is not the digest in config"
    );
    same_platform(image.get("platform"), compatibility).at("platform")
}

/// Compares the three members that make a platform. An absent one counts as null.
pub fn same_platform(found: Json<'_>, wanted: Json<'_>) -> Checked {
    for member in ["os", "architecture", "variant"] {
        let (found, wanted) = (found.get(member), wanted.get(member));
        require!(
            found.is_null() == wanted.is_null() && found.as_str() == wanted.as_str(),
            "{member} is {found}, but the Work's is {wanted}"
        );
    }
    Ok(())
}

fn check_volumes(volumes: Json<'_>, services: &Keys<'_>) -> Checked {
    require!(
        volumes.column("role").eq(VOLUME_ROLES),
        "the roles must be agent-private, then workspace"
    );
    for (index, volume) in volumes.items().enumerate() {
        let users = || volume.list("serviceRefKeys").map(Json::str);
        ascending(users()).at("serviceRefKeys").at_index(index)?;
        for key in users() {
            require!(
                index == 1,
                "no service may use agent-private, as {key} does"
            );
            require!(services.contains(&key), "{key} is not a service");
        }
    }
    Ok(())
}

fn check_reservations(reservations: Json<'_>, services: &Keys<'_>) -> Checked {
    let wanted = services.iter().map(|key| ("service".into(), key.clone()));
    let wanted = std::iter::once(("agent".into(), "agentd".into())).chain(wanted);
    let found = reservations
        .column("subjectKind")
        .zip(reservations.column("subjectKey"));
    require!(
        found.eq(wanted),
        "must be one row for the agent agentd, then one for each service in order"
    );
    Ok(())
}

fn check_secrets<'a>(secrets: Json<'a>, referenced: &BTreeSet<SecretUse<'a>>) -> Checked {
    let mut declared = BTreeSet::new();
    for secret in secrets.items() {
        let key = secret.get("key").str();
        for used in secret.list("uses") {
            let [context, server, name] = ["contextKey", "serverId", "key"].map(|m| used.get(m));
            let row = [key.clone(), context.str(), server.str(), name.str()];
            require!(declared.insert(row), "{key} repeats a use");
        }
    }
    match declared.symmetric_difference(referenced).next() {
        None => Ok(()),
        Some([key, context, server, _]) => Err(Defect::invalid(format_args!(
            "the uses of {key} and the secretRefs of server {server} in context {context} disagree"
        ))),
    }
}

/// The keys of the list `name`, which must ascend.
fn keys<'a>(object: Json<'a>, name: &str) -> Checked<Keys<'a>> {
    let keys: Vec<_> = object.get(name).column("key").collect();
    ascending(&keys).at(name)?;
    Ok(keys.into_iter().collect())
}

/// The key in the member `name`, which must be known unless it is null.
fn find<'a>(object: Json<'a>, name: &str, known: &Keys<'a>) -> Checked<Option<Cow<'a, str>>> {
    match object.get(name).as_str() {
        Some(key) if !known.contains(&key) => {
            Err(Defect::invalid(format_args!("nothing has the key {key}")).at(name))
        }
        key => Ok(key),
    }
}

fn all_used(known: &Keys<'_>, used: &Keys<'_>) -> Checked {
    match known.difference(used).next() {
        Some(key) => Err(Defect::invalid(format_args!("nothing uses {key}"))),
        None => Ok(()),
    }
}

/// Checks each item of the list `name`.
pub fn each<'a>(
    object: Json<'a>,
    name: &str,
    mut check: impl FnMut(Json<'a>) -> Checked,
) -> Checked {
    let mut items = object.list(name).enumerate();
    items
        .try_for_each(|(index, item)| check(item).at_index(index))
        .at(name)
}

/// Requires strictly ascending order, which also rules out repeats.
pub fn ascending<T: Ord>(items: impl IntoIterator<Item = T>) -> Checked {
    let mut previous = None;
    for (index, item) in items.into_iter().enumerate() {
        if previous.is_some_and(|previous| previous >= item) {
            return Err(Defect::invalid("is repeated or out of order").at_index(index));
        }
        previous = Some(item);
    }
    Ok(())
}

/// Requires that no item is repeated. The items must be safe to show.
pub fn distinct<T: Eq + Hash + Display>(items: impl IntoIterator<Item = T>) -> Checked {
    let mut seen = HashSet::new();
    match items.into_iter().find_map(|item| seen.replace(item)) {
        Some(item) => Err(Defect::invalid(format_args!("repeats {item}"))),
        None => Ok(()),
    }
}
