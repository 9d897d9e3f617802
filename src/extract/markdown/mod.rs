//! Markdown: headings, tasks, tags and links, as a CommonMark parser sees them.

mod front_matter;
mod links;
mod tags;

use std::borrow::Cow;
use std::ops::Range;

use bstr::ByteSlice;
use pulldown_cmark::{Event, LinkType, Options, Parser, Tag as Element, TagEnd};

use super::facts::{Facts, Property, SUMMARY_LENGTH, Section, Tag, Task, squeeze};
use super::format::{Block, FactExtractor, FileFormat, Location, has_extension};
use crate::RelPath;
use front_matter::Field;
use links::Origin;
pub use links::{Link, LinkKind, link_name};
pub use tags::tag_name;

const EXTENSIONS: [&str; 11] = [
    "md", "markdown", "mdx", "mdc", "qmd", "rmd", "mdown", "mkd", "mkdn", "mdwn", "livemd",
];

/// A heading or task is cut here: an underline can make a heading of megabytes of text.
const LABEL_LENGTH: usize = 1000;

/// The parser needs ten times its input in memory, so a larger text is parsed in parts. That costs
/// only the links whose definition is in another part.
const WINDOW: usize = 4 << 20;

/// A block that is larger still is cut.
const MAX_WINDOW: usize = 2 * WINDOW;

/// Facts are read from this much text, and up to this many. They take memory, and rows in the catalog.
const MAX_TEXT: usize = 32 << 20;
const MAX_FACTS: usize = 500_000;

/// What a file loses that is past those limits.
pub const FACTS_LEFT_OUT: &str =
    "its headings, tasks, tags and links past the first 500,000 or 32 MiB";

/// Without footnotes, `[^1]: word` would define a link to `word`.
const SYNTAX: Options = Options::ENABLE_TASKLISTS
    .union(Options::ENABLE_WIKILINKS)
    .union(Options::ENABLE_OLD_FOOTNOTES);

/// The format.
pub struct Markdown;

impl FileFormat for Markdown {
    fn name(&self) -> &'static str {
        "markdown"
    }

    fn recognizes(&self, path: &RelPath, _: &[u8]) -> bool {
        has_extension(path, &EXTENSIONS)
    }

    fn blocks<'a>(&self, piece: &'a [u8]) -> Vec<Block<'a>> {
        super::PLAIN.blocks(piece)
    }

    fn fact_extractor(&self) -> Box<dyn FactExtractor> {
        Box::new(WholeText(Vec::new()))
    }

    fn has_prose(&self) -> bool {
        true
    }

    fn body_start(&self, text: &[u8]) -> usize {
        // Counted in lines, since replacing invalid bytes moves offsets.
        let decoded = text.to_str_lossy();
        let front_matter = &decoded[..front_matter::length(&decoded)];
        let lines = text
            .lines_with_terminator()
            .take(front_matter.lines().count());
        lines.map(<[u8]>::len).sum()
    }

    fn has_headings(&self) -> bool {
        true
    }
}

/// What a line means can depend on any other, so nothing is parsed before the end.
struct WholeText(Vec<u8>);

impl FactExtractor for WholeText {
    fn read(&mut self, piece: &[u8]) {
        if self.0.len() <= MAX_TEXT {
            self.0.extend_from_slice(piece);
        }
    }

    fn finish(self: Box<Self>, location: &Location<'_>) -> Facts {
        facts(
            location,
            self.0.to_str_lossy().trim_start_matches('\u{feff}'),
        )
    }
}

fn facts(location: &Location<'_>, text: &str) -> Facts {
    let original = with_plain_spaces(text);
    let text = without_lone_returns(&original);
    let (fields, body_start) = front_matter::read(&text);
    let mut reader = Reader {
        window: "",
        window_start: 0,
        lines: Lines {
            text: original.as_bytes(),
            offset: 0,
            line: 1,
        },
        origin: Origin::new(location),
        facts: Facts::default(),
    };
    for field in &fields {
        reader.field(field);
    }
    reader.body(&text, body_start);

    let limit = (text.len() > MAX_TEXT || reader.is_full()).then_some(FACTS_LEFT_OUT);
    let mut facts = Facts {
        limit,
        ..reader.facts
    };
    let field = |key: &str| {
        let found = fields
            .iter()
            .find(|field| field.key.eq_ignore_ascii_case(key) && !field.in_list);
        squeeze(&found?.value, LABEL_LENGTH)
    };
    let heading = || {
        Some(
            facts
                .sections
                .iter()
                .find(|section| section.depth == 1)?
                .title
                .clone(),
        )
    };
    facts.title = field("title")
        .or_else(heading)
        .or_else(|| field("name"))
        .unwrap_or_default();
    facts.summary = field("description")
        .or_else(|| field("summary"))
        .or_else(|| squeeze(&text[body_start..], SUMMARY_LENGTH));
    facts.metadata = fields
        .into_iter()
        .map(|field| Property::new(field.key, field.value))
        .collect();
    facts
}

/// The first paragraph of a Markdown text, on one line.
pub fn first_paragraph(text: &str) -> Option<String> {
    let body = &text[front_matter::read(text).1..];
    let mut events = Parser::new(body).into_offset_iter();
    let (_, range) = events.find(|(event, _)| *event == Event::Start(Element::Paragraph))?;
    squeeze(&body[range], LABEL_LENGTH)
}

/// Pasting from a web page, or a slip on a Mac, puts a no-break space after a `#` or in a `[ ]`.
fn with_plain_spaces(text: &str) -> Cow<'_, str> {
    match memchr::memmem::find(text.as_bytes(), "\u{a0}".as_bytes()) {
        Some(_) => text.replace('\u{a0}', " ").into(),
        None => text.into(),
    }
}

/// Turns the line ends of classic Mac OS into `\n`, keeping every offset.
fn without_lone_returns(text: &str) -> Cow<'_, str> {
    let bytes = text.as_bytes();
    if memchr::memchr_iter(b'\r', bytes).all(|at| bytes.get(at + 1) == Some(&b'\n')) {
        return text.into();
    }
    text.replace("\r\n", " \n").replace('\r', "\n").into()
}

/// Gives the line of an offset, cheaply when offsets come nearly in order.
struct Lines<'a> {
    text: &'a [u8],
    offset: usize,
    line: u32,
}

impl Lines<'_> {
    fn at(&mut self, offset: usize) -> u32 {
        let between = &self.text[offset.min(self.offset)..offset.max(self.offset)];
        let count = memchr::memchr_iter(b'\n', between).count() as u32;
        self.line = if offset < self.offset {
            self.line - count
        } else {
            self.line + count
        };
        self.offset = offset;
        self.line
    }
}

struct Reader<'a> {
    /// The part of the text that is being parsed, and its offset.
    window: &'a str,
    window_start: usize,
    lines: Lines<'a>,
    origin: Origin<'a>,
    facts: Facts,
}

impl<'a> Reader<'a> {
    fn field(&mut self, field: &Field) {
        let line = field.line;
        if front_matter::is_tags_key(&field.key) {
            let names = tags::listed(&field.value, field.in_list);
            self.facts.tags.extend(names.map(|name| Tag { line, name }));
        } else if let Some(inside) = field
            .value
            .strip_prefix("[[")
            .and_then(|rest| rest.strip_suffix("]]"))
        {
            let target = inside.split('|').next().unwrap_or_default();
            self.facts.links.extend(self.origin.wiki(line, target));
        }
    }

    fn body(&mut self, text: &'a str, mut start: usize) {
        let mut size = WINDOW;
        while start < text.len() && !self.is_full() {
            let least = text.ceil_char_boundary(start + size);
            let most = text.ceil_char_boundary(start + MAX_WINDOW);
            let end = text[least..most]
                .find('\n')
                .map_or(most, |newline| least + newline + 1);
            (self.window, self.window_start) = (&text[start..end], start);
            let read = self.whole_blocks(end == most);
            size = if read == 0 { size * 2 } else { WINDOW };
            start += read;
        }
    }

    fn is_full(&self) -> bool {
        let Facts {
            sections,
            tasks,
            tags,
            links,
            ..
        } = &self.facts;
        sections.len() + tasks.len() + tags.len() + links.len() >= MAX_FACTS
    }

    /// Reads the window up to a block that may go on beyond it, and says how many bytes that was.
    fn whole_blocks(&mut self, is_last: bool) -> usize {
        let last_text = if is_last {
            usize::MAX
        } else {
            self.window.trim_end().len()
        };
        let mut depth = 0;
        let mut hashes = memchr::memchr_iter(b'#', self.window.as_bytes()).peekable();
        // Inside a code block or a link, `#word` is no tag and `a/b.md` no second link.
        let mut literal = 0;
        for (event, range) in Parser::new_ext(self.window, SYNTAX).into_offset_iter() {
            match event {
                _ if self.is_full() => break,
                // A list can be split between its items.
                Event::Start(Element::List(_)) | Event::End(TagEnd::List(_)) => {}
                Event::Start(_) if depth == 0 && range.end >= last_text => {
                    return self.window[..range.start]
                        .rfind('\n')
                        .map_or(0, |newline| newline + 1);
                }
                Event::Start(_) => depth += 1,
                Event::End(_) => depth -= 1,
                _ => {}
            }
            match event {
                Event::Text(_) if literal == 0 => {
                    while let Some(hash) = hashes.next_if(|&hash| hash < range.end) {
                        if hash >= range.start && !self.is_full() {
                            self.tag(hash);
                        }
                    }
                }
                Event::Code(code) if literal == 0 => {
                    self.link(range.start, |origin, line| origin.quoted(line, &code));
                }
                Event::Start(Element::Heading { level, .. }) => self.heading(level as u8, range),
                Event::Start(Element::Item) => self.item(range),
                Event::Start(
                    Element::Link {
                        link_type,
                        dest_url,
                        ..
                    }
                    | Element::Image {
                        link_type,
                        dest_url,
                        ..
                    },
                ) => {
                    literal += 1;
                    self.link(range.start, |origin, line| match link_type {
                        LinkType::WikiLink { .. } => origin.wiki(line, &dest_url),
                        LinkType::Email => None,
                        _ => origin.markdown(line, &dest_url),
                    });
                }
                Event::Start(Element::CodeBlock(_)) => literal += 1,
                Event::End(TagEnd::CodeBlock | TagEnd::Link | TagEnd::Image) => literal -= 1,
                _ => {}
            }
        }
        self.window.len()
    }

    fn line(&mut self, offset: usize) -> u32 {
        self.lines.at(self.window_start + offset)
    }

    fn heading(&mut self, depth: u8, range: Range<usize>) {
        let line = self.line(range.start);
        if let Some(title) = squeeze(heading_text(&self.window[range]), LABEL_LENGTH) {
            self.facts.sections.push(Section { line, depth, title });
        }
    }

    fn item(&mut self, range: Range<usize>) {
        let source = &self.window[range.clone()];
        let Some((mark, rest)) = checkbox(source) else {
            return;
        };
        let (done, after_box) = (matches!(mark, 'x' | 'X' | '-'), range.end - rest.len());
        let rest = self.window[after_box..].lines().next().unwrap_or_default();
        let text = squeeze(rest, LABEL_LENGTH).unwrap_or_default();
        let line = self.line(after_box);
        self.facts.tasks.push(Task { line, done, text });
    }

    fn tag(&mut self, hash: usize) {
        if let Some(name) = tags::inline(self.window, hash, self.origin.is_in_vault()) {
            let line = self.line(hash);
            self.facts.tags.push(Tag { line, name });
        }
    }

    fn link(&mut self, offset: usize, make: impl FnOnce(&Origin, u32) -> Option<Link>) {
        let line = self.line(offset);
        self.facts.links.extend(make(&self.origin, line));
    }
}

/// The mark in the checkbox that a list item starts with, and what follows the box. The parser
/// knows only `[ ]` and `[x]`, but people also write `[/]`, `[>]` and others.
fn checkbox(item: &str) -> Option<(char, &str)> {
    let item = item.trim_start_matches(|c: char| c.is_whitespace() || c == '>');
    let (_bullet, text) = item.split_once([' ', '\t', '\n'])?;
    let mut chars = text
        .trim_start_matches([' ', '\t'])
        .strip_prefix('[')?
        .chars();
    let mark = chars.next().filter(|mark| !"[]\r\n".contains(*mark))?;
    let rest = chars.as_str().strip_prefix(']')?;
    rest.chars()
        .next()
        .is_none_or(char::is_whitespace)
        .then_some((mark, rest))
}

/// The source of a heading without its underline, or its opening and closing `#`s.
fn heading_text(source: &str) -> &str {
    let source = source.trim();
    if let Some((text, _underline)) = source.rsplit_once('\n') {
        return text;
    }
    let text = source.trim_start_matches('#');
    match text.trim_end_matches('#') {
        unclosed if unclosed.ends_with([' ', '\t']) => unclosed,
        _ => text,
    }
}
