//! Pure functions from a file's text to facts about it.
//!
//! Nothing here fails: what cannot be understood is passed over, and the rest is still read.

mod front_matter;
mod links;
mod markdown;
pub mod secrets;
pub(crate) mod session;
mod tags;

use unicode_normalization::UnicodeNormalization;

pub use links::{Link, LinkKind, link_name};
pub use markdown::first_paragraph;
pub use tags::tag_name;

use crate::RelPath;
use crate::workspace::{Layout, ParserKind};

/// Fleet Pi's limit on a summary, in UTF-16 units.
const SUMMARY_LENGTH: usize = 240;

/// How much of a file other than Markdown [`facts`] needs, in bytes.
pub const HEAD: usize = 64 * 1024;

/// What a file says about itself. Lines count from 1, and end at `\n` as they do for grep.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Facts {
    /// From the front matter, the first level-1 heading or, failing those, the file's name.
    pub title: String,
    /// The front matter's description, or else the start of the text; `None` for a blank file.
    pub summary: Option<String>,
    /// The headings, in order.
    pub sections: Vec<Section>,
    /// The `- [ ]` and `- [x]` items, in order.
    pub tasks: Vec<Task>,
    /// Tags from the front matter and the text, in order.
    pub tags: Vec<Tag>,
    /// Links of every kind, in order.
    pub links: Vec<Link>,
    /// The front matter. Nested keys are joined with dots, and a list repeats its key.
    pub metadata: Vec<(String, String)>,
}

/// A heading.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Section {
    /// Where it starts.
    pub line: u32,
    /// From 1 to 6.
    pub depth: u8,
    /// Its text, with any inline markup.
    pub title: String,
}

/// A list item with a checkbox.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Task {
    /// Where the checkbox is.
    pub line: u32,
    /// Whether it is ticked.
    pub done: bool,
    /// The rest of that line.
    pub text: String,
}

/// One use of a tag.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tag {
    /// Where it is written.
    pub line: u32,
    /// As [`tag_name`] gives it.
    pub name: String,
}

/// Reads the decoded `text` of the file at `path`: all of it for Markdown, and otherwise at least
/// its first [`HEAD`] bytes. A binary file has the empty text.
pub fn facts(layout: &Layout, path: &RelPath, text: &str) -> Facts {
    let text = text.trim_start_matches('\u{feff}');
    let head = &text[..text.floor_char_boundary(HEAD)];
    let mut facts = match layout.classify(path).parser {
        ParserKind::Markdown => markdown::facts(layout, path, text),
        ParserKind::Jsonl if let Some(facts) = session::facts(head) => facts,
        parser => Facts {
            title: match parser {
                ParserKind::Manifest => "Agent Workspace Manifest".into(),
                _ => String::new(),
            },
            summary: squeeze(head, SUMMARY_LENGTH),
            ..Facts::default()
        },
    };
    if facts.title.is_empty() {
        facts.title = title_from_name(path);
    }
    facts
}

/// `e2e-audit.md` gives `E2e Audit`. A `SKILL.md` is named by its directory.
fn title_from_name(path: &RelPath) -> String {
    let file = path.as_path();
    let skill = file
        .parent()
        .filter(|_| is_skill(path))
        .and_then(|dir| dir.file_name());
    let stem = skill
        .or(file.file_stem())
        .unwrap_or_default()
        .to_string_lossy();
    let mut title = String::with_capacity(stem.len());
    for word in stem.split(['-', '_']).filter(|word| !word.is_empty()) {
        if !title.is_empty() {
            title.push(' ');
        }
        let mut letters = word.chars();
        title.extend(letters.next().into_iter().flat_map(char::to_uppercase));
        title.push_str(letters.as_str());
    }
    composed(if title.is_empty() { stem.into() } else { title })
}

/// Whether `path` is a skill's definition. Early workspaces spell it `skill.md`.
pub fn is_skill(path: &RelPath) -> bool {
    path.name().eq_ignore_ascii_case(b"SKILL.md")
}

/// The start of `text` on one line, of at most `limit` UTF-16 units; `None` if it is blank.
fn squeeze(text: &str, limit: usize) -> Option<String> {
    let mut line = String::with_capacity(text.len().min(limit));
    let mut length = 0;
    let mut gap = false;
    for letter in text.trim_start().chars() {
        if letter.is_whitespace() {
            gap = true;
            continue;
        }
        length += usize::from(gap) + letter.len_utf16();
        if length > limit {
            break;
        }
        if std::mem::take(&mut gap) {
            line.push(' ');
        }
        line.push(letter);
    }
    (!line.is_empty()).then(|| composed(line))
}

/// Joins accents to their letters, so that facts do not depend on the system that saved a file.
fn composed(text: String) -> String {
    if text.is_ascii() || unicode_normalization::is_nfc(&text) {
        return text;
    }
    text.nfc().collect()
}

#[cfg(test)]
mod tests;
