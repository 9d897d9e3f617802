//! `.pi/settings.json`, beside the workspace: the file through which Pi finds `pi/`.

use std::collections::HashMap;
use std::fs;
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use serde_json::Value;
use serde_json::value::RawValue;

use super::manifest::parse_strict;
use crate::{Context, Error, Result};

/// The file, as seen from the workspace.
pub(super) const SETTINGS: &str = "../.pi/settings.json";

/// Each key with the directory that it must list. `packages` is left alone: creating that key would
/// displace Fleet Pi's built-in packages.
const LINKS: [(&str, &str); 3] = [
    ("skills", "pi/skills"),
    ("prompts", "pi/prompts"),
    ("extensions", "pi/extensions/enabled"),
];

/// The settings of the project around one workspace.
pub(super) struct Settings {
    path: PathBuf,
    workspace_name: String,
    text: String,
    value: Value,
}

/// An entry that the settings lack.
pub(super) struct Gap {
    pub key: &'static str,
    pub entry: String,
    /// An absent key gets Fleet Pi's default, which has the entry. A present one replaces it.
    pub key_is_present: bool,
}

impl Settings {
    /// Reads the settings beside `workspace`, an absolute path. A missing file is an empty one.
    /// An error is a predicate, such as "is not JSON".
    pub fn read(workspace: &Path) -> Result<Self, String> {
        let path = workspace.with_file_name(".pi").join("settings.json");
        let bytes = match fs::metadata(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(b"{}\n".to_vec()),
            Ok(meta) if !meta.is_file() => return Err("is not a file".into()),
            _ => fs::read(&path),
        };
        let bytes = bytes.map_err(|error| format!("cannot be read: {}", Error::from(error)))?;
        let name = workspace.file_name().unwrap_or_default();
        Ok(Self {
            path,
            workspace_name: name.to_string_lossy().into_owned(),
            value: parse_strict(&bytes)?,
            text: String::from_utf8(bytes).map_err(|_| "is not UTF-8")?,
        })
    }

    pub fn gaps(&self) -> Vec<Gap> {
        let missing = LINKS.iter().filter(|(key, dir)| !self.lists(key, dir));
        missing
            .map(|&(key, dir)| Gap {
                key,
                entry: self.entry(dir),
                key_is_present: self.value.get(key).is_some(),
            })
            .collect()
    }

    /// Whether the array at `key` names `dir` of the workspace.
    pub fn lists(&self, key: &str, dir: &str) -> bool {
        let entry = self.entry(dir);
        let listed = self.value[key].as_array().into_iter().flatten();
        listed
            .filter_map(Value::as_str)
            .any(|text| Path::new(text) == Path::new(&entry))
    }

    fn entry(&self, dir: &str) -> String {
        format!("../{}/{dir}", self.workspace_name)
    }

    /// Edits the text and not the value, so that every other byte of the file stays.
    fn fill(&mut self, gap: &Gap) -> Result<(), String> {
        let members: HashMap<String, &RawValue> =
            serde_json::from_str(&self.text).map_err(|_| "is not a JSON object")?;
        let entry = Value::from(gap.entry.as_str());
        self.text = match members.get(gap.key).map(|raw| raw.get()) {
            Some(array) if array.starts_with('[') => append(&self.text, array, &entry.to_string()),
            Some(_) => return Err(format!("has a \"{}\" that is not an array", gap.key)),
            None => append(
                &self.text,
                self.text.trim(),
                &format!("\"{}\": [{entry}]", gap.key),
            ),
        };
        Ok(())
    }

    /// Replaces the file in one step, through a symlink if it is one, and keeps its mode.
    fn save(&self) -> Result<()> {
        let Ok(real) = self.path.canonicalize() else {
            fs::create_dir_all(self.path.with_file_name(""))?;
            return Ok(fs::write(&self.path, &self.text)?);
        };
        let old = fs::metadata(&real)?;
        let mut new = tempfile::NamedTempFile::new_in(real.with_file_name(""))?;
        new.write_all(self.text.as_bytes())?;
        new.as_file().set_permissions(old.permissions())?;
        new.as_file().sync_all()?;
        new.persist(real).map_err(|failure| failure.error)?;
        Ok(())
    }
}

/// `text` with `item` at the end of `container`, an array or object that is a slice of `text`.
/// The item is spaced as the container's first one is.
fn append(text: &str, container: &str, item: &str) -> String {
    let inside = &container[1..container.len() - 1];
    let items = text
        .substr_range(inside.trim_end())
        .expect("it is a slice of it");
    let (before, after) = text.split_at(items.end);
    let indent = &inside[..inside.len() - inside.trim_start().len()];
    match inside.trim() {
        "" if container.starts_with('{') => format!("{before}\n  {item}\n{}", after.trim_start()),
        "" => format!("{before}{item}{}", after.trim_start()),
        _ if indent.is_empty() => format!("{before}, {item}{after}"),
        _ => format!("{before},{indent}{item}{after}"),
    }
}

/// Adds the workspace's skills, prompts and enabled extensions to the `.pi/settings.json` beside
/// it, and lists the entries that were not there yet.
pub fn link_settings(workspace: &Path) -> Result<Vec<String>> {
    let shown = workspace.join(SETTINGS);
    let shown = shown.display();
    let refusal = |fault| Error::invalid(format!("{shown} {fault}; mend it and run this again"));
    let mut settings = Settings::read(&workspace.canonicalize()?).map_err(refusal)?;
    let gaps = settings.gaps();
    for gap in &gaps {
        settings.fill(gap).map_err(refusal)?;
    }
    if !gaps.is_empty() {
        settings
            .save()
            .with_context(|| format!("cannot write {shown}"))?;
    }
    Ok(gaps.into_iter().map(|gap| gap.entry).collect())
}
