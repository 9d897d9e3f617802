//! What a file says about itself, whatever its format.

use bstr::ByteSlice;
use unicode_normalization::UnicodeNormalization;

use super::Link;
use super::conversation::ToolWrite;
use super::format::{FactExtractor, Location};
use crate::RelPath;
use crate::workspace::Category;

/// Fleet Pi's limit on a summary, in UTF-16 units.
pub(super) const SUMMARY_LENGTH: usize = 240;

/// How much of a text is enough for its summary, in bytes.
const SUMMARY_SOURCE: usize = 64 << 10;

/// What a file says about itself. Lines count from 1, and end at `\n` as they do for grep.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Facts {
    /// From the front matter, the first level-1 heading or, failing those, the file's name.
    pub title: String,
    /// The front matter's description, or else the start of the text; `None` for a blank file.
    pub summary: Option<String>,
    /// The headings, in order.
    pub sections: Vec<Section>,
    /// The list items with a checkbox, in order.
    pub tasks: Vec<Task>,
    /// Tags from the front matter and the text, in order.
    pub tags: Vec<Tag>,
    /// Links of every kind, in order.
    pub links: Vec<Link>,
    /// The front matter. Nested keys are joined with dots, and a list repeats its key.
    pub metadata: Vec<Property>,
    /// The tool calls of a session that wrote a file, in order.
    pub writes: Vec<ToolWrite>,
    /// The limit that kept some facts from being read.
    pub limit: Option<&'static str>,
}

/// One value of the front matter.
#[derive(Clone, Debug, PartialEq)]
pub struct Property {
    /// With its parents' keys, joined by dots.
    pub key: String,
    /// As it is written.
    pub value: String,
    /// The value as a [`number`].
    pub number: Option<f64>,
}

impl Property {
    pub(super) fn new(key: impl Into<String>, value: impl Into<String>) -> Self {
        let value = composed(value.into());
        Self {
            key: composed(key.into()),
            number: number(&value),
            value,
        }
    }
}

/// The decimal number that `text` is, if it is one.
pub fn number(text: &str) -> Option<f64> {
    text.parse().ok().filter(|number: &f64| number.is_finite())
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
    /// Whether it is ticked with `x`, or cancelled with `-`.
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

impl Facts {
    /// The facts of a file whose text is not read.
    pub fn of_name(location: &Location<'_>) -> Self {
        Self::default().with_title(location)
    }

    /// Titles a file by its name if it has no title of its own.
    pub fn with_title(mut self, location: &Location<'_>) -> Self {
        if self.title.is_empty() {
            self.title = match location.layout.classify(location.path).category {
                Category::Manifest => "Agent Workspace Manifest".into(),
                _ => title_from_name(location.path),
            };
        }
        self
    }
}

/// Reads no fact but a summary: the start of the text.
#[derive(Default)]
pub(super) struct Summary(Vec<u8>);

impl FactExtractor for Summary {
    fn read(&mut self, piece: &[u8]) {
        let room = SUMMARY_SOURCE - self.0.len();
        self.0.extend_from_slice(&piece[..piece.len().min(room)]);
    }

    fn finish(self: Box<Self>, _: &Location<'_>) -> Facts {
        let text = self.0.to_str_lossy();
        Facts {
            summary: squeeze(text.trim_start_matches('\u{feff}'), SUMMARY_LENGTH),
            ..Facts::default()
        }
    }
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
pub(super) fn squeeze(text: &str, limit: usize) -> Option<String> {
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
pub(super) fn composed(text: String) -> String {
    if text.is_ascii() || unicode_normalization::is_nfc(&text) {
        return text;
    }
    text.nfc().collect()
}
