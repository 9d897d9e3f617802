//! Edits to contexts. A draft's are taken; a captured context is history, and stays as it is.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::checks::skills::Skills;
use super::edits::Edits;
use super::{KnownContext, items, not_editable, text};
use crate::archive::defect::{Checked, Locate};
use crate::archive::disk::capture::Captured;
use crate::archive::format::fields::CONFIGURATION;
use crate::archive::format::tree::{Content, TreeEntry};
use crate::archive::format::{limits, references};
use crate::archive::json::Json;
use crate::archive::read::layout::{
    AGENTS_FILE, CONFIGURATION_FILE, CONTEXT_LINKS, CONTEXTS_DIR, PACKAGES_DIR, SKILLS_DIR,
};
use crate::tree::Kind;
use crate::{Digest, Error, RelPath, Result};

/// Why a Work that has no active context cannot be given one.
pub const NEVER_STARTED: &str = "this Work has never started, and piwork rejects an active context \
    without the database that a start creates; leave the change desired, and start the Work in piwork";

impl<'a> Edits<'a> {
    /// Takes in `contexts/`, last of all that was captured.
    pub fn take_contexts(&mut self) -> Result<()> {
        let (work, dir) = (self.work, RelPath::root().join(CONTEXTS_DIR));
        self.require(&dir, Kind::Dir)?;
        for (link, member) in CONTEXT_LINKS {
            let path = dir.join(link);
            self.claim(&path, Kind::Symlink);

            self.head[member] = match (work.pointed_at(link)?, work.head[member].is_null()) {
                (Some(context), false) => context.key().into(),
                (None, true) => Value::Null,
                (None, false) => return Err(not_editable(self.capture.shown(&path), "removed")),
                (Some(_), true) => {
                    let link = self.capture.shown(&path);
                    return Err(Error::invalid(format!("{link}: {NEVER_STARTED}")));
                }
            };
        }
        let mut rows = Vec::new();
        for context in work.contexts() {
            rows.push(self.take_context(&context)?);
        }
        self.check_all_claimed()?;
        rows.sort_by(|a, b| text(&a["key"]).cmp(text(&b["key"])));
        if self.head["contexts"] != Value::from(&rows[..]) {
            self.head["contexts"] = rows.into();
            rebind(&mut self.head);
            self.check_references()?;
        }
        Ok(())
    }

    /// The context's row in the manifest.
    fn take_context(&mut self, context: &KnownContext<'_>) -> Result<Value> {
        let (dir, mut row) = (&context.dir, context.row.clone());
        self.require(dir, Kind::Dir)?;

        let agents = self.take_file(context, AGENTS_FILE)?;
        if row["agentsBlob"] != json!(agents.meta.digest) {
            self.allow_edit(context, &agents.path)?;
            let place = || self.capture.shown(&agents.path);
            limits::AGENTS.check(agents.meta.size).within(place)?;
            if str::from_utf8(&self.capture.load(agents)?).is_err() {
                let message = format!("{} is not UTF-8; save it as UTF-8", place());
                return Err(Error::invalid(message));
            }
            let was = Digest::from_hex(text(&row["agentsBlob"])).filter(|_| !context.editable);
            self.replaced
                .extend(was.map(|digest| (agents.path.clone(), digest)));
            row["agentsBlob"] = json!(agents.meta.digest);
        }

        let file = self.take_file(context, CONFIGURATION_FILE)?;
        let place = || self.capture.shown(&file.path);
        limits::DOCUMENT.check(file.meta.size).within(place)?;
        let configuration = parse_configuration(&self.capture.load(file)?).within(place)?;
        if configuration != row["configuration"] {
            self.allow_edit(context, &file.path)?;
            row["configuration"] = configuration;
        }

        row["skillsTree"] = json!(self.take_skills(context, &row["configuration"])?);
        row["packageBindings"] = self.take_packages(context, &row["configuration"])?;
        Ok(row)
    }

    fn allow_edit(&self, context: &KnownContext<'_>, path: &RelPath) -> Result<()> {
        if context.editable || self.rewrite_contexts {
            return Ok(());
        }
        let (path, key) = (self.capture.shown(path), context.key());
        let work = self.work.path.display();
        Err(Error::invalid(format!(
            "{path} was edited, but context {key} is history; undo that and edit a copy made by \
             `workfs draft {work}`, or pass --rewrite-contexts to change history, as for a secret"
        )))
    }

    fn take_skills(&mut self, context: &KnownContext<'_>, configuration: &Value) -> Result<Digest> {
        let dir = context.dir.join(SKILLS_DIR);
        self.claim_tree(&dir)?;
        let baseline = self.work.baseline(&context.row["skillsTree"])?;
        let mut now = baseline.entries_now(self.capture, &dir);
        let edited = baseline.first_edit(&now);
        if let Some(edited) = &edited {
            self.allow_edit(context, &dir.join(edited))?;
            let is_symlink = |entry: &&TreeEntry| matches!(entry.content, Content::Symlink(_));
            if let Some(link) = now.iter().find(is_symlink) {
                let path = self.capture.shown(&dir.join(&link.path));
                return Err(Error::invalid(format!(
                    "{path} is a symlink, which piwork refuses in a skill; put a copy there"
                )));
            }
        }
        let before = Skills::new(&context.row["configuration"], &baseline.entries);
        Skills::new(configuration, &now).check(&before, self.capture, &dir)?;
        if edited.is_none() {
            return Ok(self.pool.add_tree(baseline.text, &baseline.entries));
        }
        now.iter_mut().for_each(|entry| entry.link = None);
        // What a draft replaces is meant to stay in the context that it was copied from.
        let then = if context.editable {
            &[]
        } else {
            &baseline.entries[..]
        };
        self.add_edited_tree(&dir, then, &now)
    }

    /// Binds the packages that `configuration` lists. It can leave one out but not add one, and no
    /// package can be edited: only piwork can install one and take its inventory.
    fn take_packages(
        &mut self,
        context: &KnownContext<'_>,
        configuration: &Value,
    ) -> Result<Value> {
        let packages = context.dir.join(PACKAGES_DIR);
        self.claim(&packages, Kind::Dir);
        let listed: Vec<_> = items(&configuration["packages"])
            .map(|p| &p["name"])
            .collect();
        for (name, dir, digest) in self.work.packages(context) {
            self.claim(&dir.parent().unwrap_or_default(), Kind::Dir);
            if self.capture.position(&dir).is_none() && !listed.iter().any(|n| *n == name) {
                continue;
            }
            self.claim_tree(&dir)?;
            let baseline = self.work.baseline(digest)?;
            let now = baseline.entries_now(self.capture, &dir);
            if let Some(edited) = baseline.first_edit(&now) {
                let path = self.capture.shown(&dir.join(edited));
                return Err(Error::invalid(format!(
                    "{path} was edited, and only piwork can change a package; undo that, \
                     or delete {name} here and in {CONFIGURATION_FILE}"
                )));
            }
            self.pool.add_tree(baseline.text, &baseline.entries);
        }
        let bind = |name: &Value| {
            let bound = items(&context.row["packageBindings"]).find(|b| b["name"] == *name);
            bound.cloned().ok_or_else(|| {
                let path = self.capture.shown(&context.dir.join(CONFIGURATION_FILE));
                Error::invalid(format!(
                    "{path} adds the package {name}, which only piwork can install; take it out"
                ))
            })
        };
        listed.into_iter().map(bind).collect()
    }

    /// Checks the references of the edited manifest, in terms of the files that were edited.
    fn check_references(&self) -> Result<()> {
        let head = self.head.to_string();
        let Err(defect) = references::check(Json::of_checked(&head)) else {
            return Ok(());
        };
        let mut message = defect.explanation();
        for (index, row) in items(&self.head["contexts"]).enumerate() {
            if let Some(rest) = message.strip_prefix(&format!("contexts[{index}]")) {
                let path = super::context_dir(row).join(CONFIGURATION_FILE);
                let rest = rest.trim_start_matches(".configuration");
                let rest = rest.trim_start_matches(['.', ':', ' ']);
                message = format!("{}: {rest}", self.capture.shown(&path));
            }
        }
        Err(Error::invalid(message))
    }

    fn take_file(&mut self, context: &KnownContext<'_>, name: &str) -> Result<&'a Captured> {
        self.require(&context.dir.join(name), Kind::File)
    }
}

/// Reads a `configuration.json` as an editor may have saved it.
pub fn parse_configuration(bytes: &[u8]) -> Checked<Value> {
    let text = match encoding_rs::Encoding::for_bom(bytes) {
        Some((encoding, _)) => encoding.decode(bytes).0.into_owned().into_bytes(),
        None => bytes.to_vec(),
    };
    let json = Json::parse(&text)?;
    CONFIGURATION.check(json)?;
    Ok(json.to_value())
}

/// Makes the models, packages and secrets of a manifest exactly those that its contexts use.
fn rebind(head: &mut Value) {
    let contexts = head["contexts"].clone();
    let keep = |list: &mut Value, used: Vec<&Value>| {
        *list = items(list)
            .filter(|row| used.contains(&&row["key"]))
            .cloned()
            .collect();
    };
    let models = items(&contexts).map(|context| &context["configuration"]["modelBindingKey"]);
    keep(&mut head["bindings"]["models"], models.collect());
    let bindings = items(&contexts).flat_map(|context| items(&context["packageBindings"]));
    let artifacts = bindings.map(|binding| &binding["artifactKey"]);
    keep(&mut head["piPackageArtifacts"], artifacts.collect());

    let mut secrets: BTreeMap<&str, Vec<Value>> = BTreeMap::new();
    for context in items(&contexts) {
        for server in items(&context["configuration"]["mcpServers"]) {
            for secret in items(&server["secretRefs"]) {
                let uses = secrets.entry(text(&secret["bindingKey"])).or_default();
                let used = json!({
                    "contextKey": context["key"],
                    "serverId": server["serverId"],
                    "key": secret["key"],
                });
                if !uses.contains(&used) {
                    uses.push(used);
                }
            }
        }
    }
    let secrets = secrets
        .into_iter()
        .map(|(key, uses)| json!({"key": key, "uses": uses}));
    head["bindings"]["secrets"] = secrets.collect();
}
