//! What piwork demands of a Work when it imports and starts it, beyond the format's rules.
//!
//! Each check looks only at what was edited. A Work that broke a rule when it was imported still
//! exports, since the user did not cause that and may be unable to mend it.

pub mod conversations;
pub mod skills;

use std::fs;

use serde_json::Value;

use super::{Work, context_dir, items, text};
use crate::archive::format::image;
use crate::archive::json::Json;
use crate::archive::read::layout::{CONFIGURATION_FILE, CONTEXTS_DIR, CONTROL_FILE, IMAGES_DIR};
use crate::{Context, Error, Result};

/// Checks the edited manifest `head` against the one that `work` was imported with.
pub fn manifest(work: &Work, head: &Value) -> Result<()> {
    let edited = Edited { work, head };
    edited.check_desired_is_newest()?;
    edited.check_resources()?;
    edited.check_secrets()?;
    edited.check_history_schema()
}

struct Edited<'a> {
    work: &'a Work,
    head: &'a Value,
}

impl Edited<'_> {
    /// piwork numbers the next revision from the desired one, which would then repeat a number.
    fn check_desired_is_newest(&self) -> Result<()> {
        let (work, desired) = (self.work, &self.head["desiredContext"]);
        let newest = match work.record.drafts.last() {
            Some(draft) => draft.context["key"].clone(),
            None if *desired == work.head["desiredContext"] => return Ok(()),
            None => {
                let control = self.read_json(CONTROL_FILE)?;
                let last = items(&control["configurationRevisions"]).last();
                last.map_or(Value::Null, |revision| revision["contextKey"].clone())
            }
        };
        if *desired == newest {
            return Ok(());
        }
        let (dir, desired, newest) = (work.path.display(), text(desired), text(&newest));
        Err(Error::invalid(format!(
            "{dir}/{CONTEXTS_DIR}/desired points back at {desired}, and piwork needs the newest \
             context there; point it at {newest}, or run `workfs draft {dir}` to make a copy of \
             {desired} the newest"
        )))
    }

    /// At import, piwork reserves the Work's quota within the resources of the desired context.
    fn check_resources(&self) -> Result<()> {
        let (now, then) = (self.head, &self.work.head);
        let reserved = |member| {
            let rows = items(&now["quotaReservations"]);
            rows.fold(0_u64, |sum, row| sum.saturating_add(number(&row[member])))
        };
        let services = items(&now["services"]).filter(|row| row["tombstonedAt"].is_null());
        for (member, needed) in [
            ("cpuMillis", reserved("desiredCpuMillis")),
            ("memoryBytes", reserved("desiredMemoryBytes")),
            ("maxServices", services.count() as u64),
            ("maxRetainedVolumes", items(&now["volumes"]).count() as u64),
        ] {
            let [now, then] = [now, then].map(|head| context(head, "desiredContext"));
            let [allowed, before] =
                [now, then].map(|row| number(&row["configuration"]["resources"][member]));
            if allowed < needed.min(before) {
                return Err(Error::invalid(format!(
                    "{}: resources.{member} is {allowed}, and piwork refuses less than the \
                     {needed} that this Work holds; raise it",
                    self.configuration_of(now)
                )));
            }
        }
        Ok(())
    }

    fn check_secrets(&self) -> Result<()> {
        let is_new = |secret: &&Value| {
            let mut imported = items(&self.work.head["bindings"]["secrets"]);
            !imported.any(|known| known["key"] == secret["key"])
        };
        let Some(secret) = items(&self.head["bindings"]["secrets"]).find(is_new) else {
            return Ok(());
        };
        let user = keyed(&self.head["contexts"], &secret["uses"][0]["contextKey"]);
        Err(Error::invalid(format!(
            "{} binds the secret {}, and piwork imports no Work that binds one; take it out of \
             secretRefs, and add it in piwork after the import",
            self.configuration_of(user),
            text(&secret["key"])
        )))
    }

    /// Only piwork's own Apply migrates the history database, and never to an older schema.
    fn check_history_schema(&self) -> Result<()> {
        let (now, then) = (self.head, &self.work.head);
        if then["activeContext"].is_null() {
            return Ok(());
        }
        let image_of = |head, link| text(&context(head, link)["imageKey"]);
        let in_use = image_of(then, "activeContext");
        for link in ["activeContext", "desiredContext"] {
            let image = image_of(now, link);
            if image == in_use || image == image_of(then, link) {
                continue;
            }
            let (Some(wanted), Some(stored)) = (self.schema_of(image)?, self.schema_of(in_use)?)
            else {
                continue;
            };
            let way_out = if wanted < stored {
                "piwork cannot go back; draft from a context that has a newer image"
            } else if wanted > stored && link == "activeContext" {
                "only piwork can migrate it; leave that context desired, and apply it in piwork"
            } else {
                continue;
            };
            return Err(Error::invalid(format!(
                "the image {image} of context {} needs history schema {wanted}, and the database \
                 has {stored}: {way_out}",
                text(&now[link])
            )));
        }
        Ok(())
    }

    fn schema_of(&self, image: &str) -> Result<Option<u32>> {
        let config = self.read_json(&format!("{IMAGES_DIR}/{image}/config.json"))?;
        let label = &config["config"]["Labels"][image::HISTORY_SCHEMA_LABEL];
        Ok(text(label).parse().ok())
    }

    fn read_json(&self, file: &str) -> Result<Value> {
        let path = self.work.path.join(file);
        let read = || Ok::<_, Error>(Json::parse(&fs::read(&path)?)?.to_value());
        read().context(path.display())
    }

    fn configuration_of(&self, context: &Value) -> String {
        let file = context_dir(context).join(CONFIGURATION_FILE);
        self.work.path.join(file.as_path()).display().to_string()
    }
}

/// The row of the context that the member `link` of a manifest names.
fn context<'a>(head: &'a Value, link: &str) -> &'a Value {
    keyed(&head["contexts"], &head[link])
}

fn keyed<'a>(rows: &'a Value, key: &Value) -> &'a Value {
    items(rows)
        .find(|row| row["key"] == *key)
        .unwrap_or(&Value::Null)
}

fn number(value: &Value) -> u64 {
    value.as_u64().unwrap_or_default()
}
