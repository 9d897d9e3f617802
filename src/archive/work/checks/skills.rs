//! piwork imports exactly the skills that a context's configuration lists, within limits, and its
//! agent does not start unless each of them loads.

use std::collections::{BTreeMap, HashSet};

use bstr::ByteSlice;
use saphyr_parser::{Event, Parser, ScalarStyle};
use serde_json::Value;

use crate::archive::disk::capture::Capture;
use crate::archive::format::limits::Limit;
use crate::archive::format::tree::{Content, TreeEntry};
use crate::archive::read::layout::CONFIGURATION_FILE;
use crate::archive::work::{items, text};
use crate::{Error, RelPath, Result};

const SKILL_FILE: &str = "SKILL.md";
const FILES: Limit = Limit(2048, "files in a skill");
const FILE_SIZE: Limit = Limit(8 << 20, "bytes in a skill's file");
const TOTAL_SIZE: Limit = Limit(32 << 20, "bytes in a skill");

/// A context's skills at one time, by the names at the top of its `skills/`.
pub struct Skills<'a>(BTreeMap<&'a [u8], Skill<'a>>);

#[derive(Default)]
struct Skill<'a> {
    is_listed: bool,
    entries: Vec<&'a TreeEntry>,
}

impl<'a> Skills<'a> {
    pub fn new(configuration: &'a Value, tree: &'a [TreeEntry]) -> Self {
        let mut skills: BTreeMap<_, Skill<'_>> = BTreeMap::new();
        for name in items(&configuration["skills"]) {
            skills.entry(text(name).as_bytes()).or_default().is_listed = true;
        }
        for entry in tree {
            if let Some(name) = entry.path.names().next() {
                skills.entry(name).or_default().entries.push(entry);
            }
        }
        Self(skills)
    }

    /// Checks each skill that is not as it was `before`. They are in `dir` of the capture.
    pub fn check(&self, before: &Skills<'_>, capture: &Capture, dir: &RelPath) -> Result<()> {
        for (name, skill) in &self.0 {
            let before = before.0.get(name);
            if before.is_some_and(|before| skill.is_same(before)) {
                continue;
            }
            let shown = capture.shown(&dir.join(name));
            if !skill.is_listed {
                return Err(Error::invalid(format!(
                    "{shown} is not under \"skills\" in {CONFIGURATION_FILE}, so piwork would drop \
                     it; list it there or delete it"
                )));
            }
            let file = RelPath::root().join(name).join(SKILL_FILE);
            let Some(content @ Content::File { .. }) = skill.content(&file) else {
                return Err(Error::invalid(format!(
                    "{shown} has no {SKILL_FILE}, and piwork refuses that in a listed skill; write \
                     one, or take the skill out of \"skills\" in {CONFIGURATION_FILE} and delete it"
                )));
            };
            skill.check_limits(capture, dir, &shown)?;
            if before.is_none_or(|then| !then.is_listed || then.content(&file) != Some(content)) {
                check_description(capture, &dir.join(file))?;
            }
        }
        Ok(())
    }
}

impl Skill<'_> {
    fn files(&self) -> impl Iterator<Item = (&RelPath, &Content)> {
        self.entries
            .iter()
            .map(|entry| (&entry.path, &entry.content))
    }

    fn is_same(&self, other: &Skill<'_>) -> bool {
        self.is_listed == other.is_listed && self.files().eq(other.files())
    }

    fn content(&self, wanted: &RelPath) -> Option<&Content> {
        self.files()
            .find(|(path, _)| *path == wanted)
            .map(|(_, content)| content)
    }

    fn check_limits(&self, capture: &Capture, dir: &RelPath, shown: &str) -> Result<()> {
        let within = |limit: Limit, amount, place: &str| {
            limit.check(amount).map_err(|defect| {
                let cause = defect.explanation();
                Error::invalid(format!(
                    "{place}: {cause} in piwork; move some to workspace/"
                ))
            })
        };
        let (mut count, mut total) = (0, 0);
        for (path, content) in self.files() {
            let place = capture.shown(&dir.join(path));
            if !path.name().is_utf8() || path.name().contains(&b'\\') {
                return Err(Error::invalid(format!(
                    "{place} has a backslash or is not UTF-8, which piwork refuses in a skill; \
                     rename it"
                )));
            }
            if let Content::File { size, .. } = *content {
                within(FILE_SIZE, size, &place)?;
                (count, total) = (count + 1, total + size);
            }
        }
        within(FILES, count, shown)?;
        within(TOTAL_SIZE, total, shown)
    }
}

fn check_description(capture: &Capture, file: &RelPath) -> Result<()> {
    let content = capture.load_at(file)?;
    description(&String::from_utf8_lossy(&content)).map_err(|cause| {
        Error::invalid(format!(
            "{} {cause}, so piwork's agent would not start; begin it, in UTF-8, with the three \
             lines `---`, `description: \"What it is for\"` and `---`",
            capture.shown(file)
        ))
    })
}

/// Looks for the description as the Pi SDK does. That takes only well-formed YAML, and so the
/// forgiving reader in `extract` would accept too much.
fn description(text: &str) -> Result<(), String> {
    let after_fence = text.trim_start_matches('\u{feff}').strip_prefix("---");
    let (yaml, _) = after_fence
        .and_then(|rest| rest.split_once("\n---"))
        .ok_or("has no front matter")?;
    let (mut depth, mut key, mut keys, mut is_described) = (0, None, HashSet::new(), false);
    for event in Parser::new_from_str(yaml) {
        let (event, _) = event.map_err(|error| format!("has broken front matter ({error})"))?;
        match event {
            Event::MappingStart(..) | Event::SequenceStart(..) => {
                (depth, key) = (depth + 1, None);
            }
            Event::MappingEnd | Event::SequenceEnd => depth -= 1,
            Event::Alias(_) if depth == 1 => {
                is_described |= key.take().is_some_and(|key| key == "description");
            }
            Event::Scalar(value, style, ..) if depth == 1 => match key.take() {
                None if !keys.insert(value.clone()) => return Err(format!("repeats '{value}'")),
                None => key = Some(value),
                Some(key) => is_described |= key == "description" && is_text(&value, style),
            },
            _ => {}
        }
    }
    is_described.ok_or_else(|| "has no description".into())
}

/// Whether a YAML scalar is a string with something in it.
fn is_text(value: &str, style: ScalarStyle) -> bool {
    let is_other_type = matches!(value, "~" | "null" | "true" | "false")
        || value.parse::<f64>().is_ok_and(f64::is_finite);
    !(value.trim().is_empty() || style == ScalarStyle::Plain && is_other_type)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_description_counts_only_where_the_agent_finds_it() {
        for text in [
            "---\nname: a\ndescription: Says hello.\n---\n",
            "\u{feff}---\r\ntags: [a, b]\r\ndescription: >\r\n  Folded\r\n---\r\n",
            "---\nmore: {description: x}\ndescription: \"1\"\n---",
        ] {
            assert_eq!(description(text), Ok(()), "{text}");
        }
        for (text, says) in [
            ("\n---\ndescription: Late\n---\n", "no front matter"),
            ("---\ndescription: Unclosed\n", "no front matter"),
            ("---\ndescription: Use when: asked\n---\n", "broken"),
            ("---\ndescription: a\ndescription: b\n---\n", "repeats"),
            ("---\ndescription:\nname: a\n---\n", "no description"),
            ("---\ndescription: ' '\n---\n", "no description"),
            ("---\ndescription: [a]\n---\n", "no description"),
            ("---\nmore:\n  description: Nested\n---\n", "no description"),
        ] {
            assert!(description(text).unwrap_err().contains(says), "{text}");
        }
    }
}
