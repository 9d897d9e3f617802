//! The block of keys at the top of a Markdown file, read as its author meant it.
//!
//! Each top-level key of YAML is parsed by itself, so one that is not valid costs no other, and its
//! value is then the text as typed. Scalars always stay text: `1.10` is not `1.1`.

use saphyr_parser::{Event, Parser, ScalarStyle};
use toml::Spanned;
use toml::de::{DeTable, DeValue};

/// A key is repeated for each value below it, so an endless one would cost quadratic space.
const KEY_LIMIT: usize = 256;

/// The front matter ends here at the latest.
const MAX_BLOCK: usize = 1 << 20;

/// One scalar.
pub(super) struct Field {
    pub line: u32,
    /// With its parents' keys, joined by dots.
    pub key: String,
    pub value: String,
    pub in_list: bool,
}

/// The fields of the front matter, and the offset at which the body starts.
pub(super) fn read(text: &str) -> (Vec<Field>, usize) {
    let Some(block) = Block::find(&text[..text.floor_char_boundary(MAX_BLOCK)]) else {
        return (Vec::new(), 0);
    };
    let mut fields = Vec::new();
    let mut line = 1 + count_lines(&text[..block.start]);
    let keys = &text[block.start..block.end];
    if block.separator == '=' {
        read_toml(keys, line, &mut fields);
    } else {
        for entry in entries(keys) {
            read_entry(entry, line, &mut fields);
            line += count_lines(entry);
        }
    }
    (fields, block.body)
}

/// The offset at which the body starts.
pub(super) fn length(text: &str) -> usize {
    Block::find(text).map_or(0, |block| block.body)
}

fn count_lines(text: &str) -> u32 {
    memchr::memchr_iter(b'\n', text.as_bytes()).count() as u32
}

/// Where the front matter lies, without its fences.
struct Block {
    start: usize,
    end: usize,
    body: usize,
    separator: char,
}

impl Block {
    fn find(text: &str) -> Option<Self> {
        let (fence, rest) = text.trim_start().split_once('\n')?;
        let (fence, start) = (fence.trim_end(), text.len() - rest.len());
        let separator = match fence {
            "---" => ':',
            "+++" => '=',
            _ => return None,
        };
        let block = |end, body| Self {
            start,
            end,
            body,
            separator,
        };
        // If the closing fence was forgotten, the keys end at the first blank line.
        let mut unclosed = None;
        let mut has_key = false;
        let mut at = start;
        for line in rest.split_inclusive('\n') {
            let content = line.trim_end();
            if content == fence || content == "..." {
                return has_key.then(|| block(at, at + line.len()));
            } else if content.is_empty() {
                unclosed = unclosed.or(has_key.then(|| block(at, at)));
            } else if !has_key && !content.starts_with('#') {
                if !content.contains(separator) {
                    return None;
                }
                has_key = true;
            } else if unclosed.is_some()
                && content.starts_with(char::is_alphabetic)
                && !content.contains(separator)
            {
                // Prose: any fence further down is a horizontal rule.
                return unclosed;
            }
            at += line.len();
        }
        unclosed.or(has_key.then(|| block(at, at)))
    }
}

/// The parser goes on after an error, so a bad line costs only itself.
fn read_toml(block: &str, first_line: u32, fields: &mut Vec<Field>) {
    let (root, _errors) = DeTable::parse_recoverable(block);
    let root = Spanned::new(root.span(), DeValue::Table(root.into_inner()));
    let line_ends: Vec<_> = memchr::memchr_iter(b'\n', block.as_bytes()).collect();
    let mut pending = vec![(String::new(), &root, false)];
    while let Some((key, value, in_list)) = pending.pop() {
        let text =
            match value.get_ref() {
                _ if key.len() > KEY_LIMIT => continue,
                DeValue::Table(table) => {
                    let dot = if key.is_empty() { "" } else { "." };
                    let members = table.iter().rev();
                    pending.extend(members.map(|(name, value)| {
                        (format!("{key}{dot}{}", name.get_ref()), value, false)
                    }));
                    continue;
                }
                DeValue::Array(items) => {
                    pending.extend(items.iter().rev().map(|item| (key.clone(), item, true)));
                    continue;
                }
                DeValue::String(text) => text.trim_end(),
                _ => block.get(value.span()).unwrap_or_default(),
            };
        fields.push(Field {
            line: first_line + line_ends.partition_point(|&end| end < value.span().start) as u32,
            key,
            value: text.into(),
            in_list,
        });
    }
}

fn starts_entry(line: &str) -> bool {
    line.starts_with(|c: char| c.is_alphanumeric() || "_\"'".contains(c)) && line.contains(':')
}

/// Splits a block of YAML before each top-level key.
fn entries(block: &str) -> impl Iterator<Item = &str> {
    let mut rest = block;
    std::iter::from_fn(move || {
        let mut lines = rest.split_inclusive('\n');
        let first = lines.next()?.len();
        let continued = lines.take_while(|line| !starts_entry(line));
        let entry;
        (entry, rest) = rest.split_at(first + continued.map(str::len).sum::<usize>());
        Some(entry)
    })
}

fn read_entry(entry: &str, line: u32, fields: &mut Vec<Field>) {
    // `tags: #a #b` is valid YAML for no tags and a comment.
    let parsed = parse_yaml(entry, line).filter(|_| !has_hashtags(entry));
    fields.extend(parsed.unwrap_or_else(|| as_typed(entry, line)));
}

/// Whether this is the key of the tags, and its value or an item of its list is a bare `#word`.
fn has_hashtags(entry: &str) -> bool {
    let (key, rest) = entry.split_once(':').unwrap_or_default();
    let items = rest
        .lines()
        .filter_map(|line| line.trim_start().strip_prefix("- "));
    let is_hashtag = |value: &str| {
        let word = value.trim_start().strip_prefix('#');
        word.is_some_and(|word| word.starts_with(|c: char| !c.is_whitespace() && !"#-".contains(c)))
    };
    is_tags_key(key.trim()) && std::iter::once(rest).chain(items).any(is_hashtag)
}

pub(super) fn is_tags_key(key: &str) -> bool {
    key.eq_ignore_ascii_case("tags") || key.eq_ignore_ascii_case("tag")
}

/// The text after the key, or after each dash below it.
fn as_typed(entry: &str, first_line: u32) -> Vec<Field> {
    let (key, rest) = entry.split_once(':').unwrap_or_default();
    if key.len() > KEY_LIMIT || key.starts_with('#') {
        return Vec::new();
    }
    let mut fields: Vec<Field> = Vec::new();
    for (line, text) in (first_line..).zip(rest.lines().map(str::trim)) {
        let item = text.strip_prefix("- ");
        match fields.last_mut() {
            _ if text.is_empty() || text.starts_with("# ") => {}
            Some(field) if item.is_none() => field.value.extend([" ", text]),
            _ => fields.push(Field {
                line,
                key: key.trim().into(),
                value: item.unwrap_or(text).into(),
                in_list: item.is_some(),
            }),
        }
    }
    fields
}

/// An open mapping or list.
enum Level {
    /// With the key whose value comes next.
    Mapping(Option<String>),
    List,
}

/// `None` unless `entry` is a YAML mapping.
fn parse_yaml(entry: &str, first_line: u32) -> Option<Vec<Field>> {
    let mut fields = Vec::new();
    let mut levels = Vec::new();
    for event in Parser::new_from_str(entry) {
        let (event, span) = event.ok()?;
        match event {
            Event::MappingStart(..) => levels.push(Level::Mapping(None)),
            Event::SequenceStart(..) => levels.push(Level::List),
            Event::Scalar(text, ..) if let Some(Level::Mapping(key @ None)) = levels.last_mut() => {
                *key = Some(text.into());
            }
            Event::Scalar(text, style, ..) => {
                let is_null = style == ScalarStyle::Plain && matches!(&*text, "" | "~" | "null");
                let key = dotted(&levels)?;
                if !is_null {
                    fields.push(Field {
                        line: first_line + span.start.line().saturating_sub(1) as u32,
                        key,
                        value: text.trim_end().into(),
                        in_list: matches!(levels.last(), Some(Level::List)),
                    });
                }
                end_value(&mut levels);
            }
            Event::MappingEnd | Event::SequenceEnd => {
                levels.pop();
                end_value(&mut levels);
            }
            Event::Alias(_) => end_value(&mut levels),
            _ => {}
        }
    }
    Some(fields)
}

fn end_value(levels: &mut [Level]) {
    if let Some(Level::Mapping(key)) = levels.last_mut() {
        *key = None;
    }
}

fn dotted(levels: &[Level]) -> Option<String> {
    if levels.len() > KEY_LIMIT {
        return None;
    }
    let keys: Vec<&str> = levels
        .iter()
        .filter_map(|level| match level {
            Level::Mapping(key) => key.as_deref(),
            Level::List => None,
        })
        .collect();
    let length: usize = keys.iter().map(|key| key.len() + 1).sum();
    (1..=KEY_LIMIT).contains(&length).then(|| keys.join("."))
}
