//! Headings, tasks, tags and links, as a CommonMark parser sees them.

use std::borrow::Cow;
use std::ops::Range;

use pulldown_cmark::{Event, LinkType, Options, Parser, Tag as Element, TagEnd};

use super::front_matter::{self, Field};
use super::links::{Link, Origin};
use super::{Facts, SUMMARY_LENGTH, Section, Tag, Task, composed, squeeze, tags};
use crate::RelPath;
use crate::workspace::Layout;

/// A heading or task is cut here: an underline can make a heading of megabytes of text.
const LABEL_LENGTH: usize = 1000;

/// Without footnotes, `[^1]: word` would define a link to `word`.
const EXTENSIONS: Options = Options::ENABLE_TASKLISTS
    .union(Options::ENABLE_WIKILINKS)
    .union(Options::ENABLE_OLD_FOOTNOTES);

pub(super) fn facts(layout: &Layout, path: &RelPath, original: &str) -> Facts {
    let text = without_lone_returns(original);
    let (fields, body_start) = front_matter::read(&text);
    let mut reader = Reader {
        body: &text[body_start..],
        body_start,
        lines: Lines {
            text: original.as_bytes(),
            offset: 0,
            line: 1,
        },
        origin: Origin::new(layout, path),
        facts: Facts::default(),
    };
    for field in &fields {
        reader.field(field);
    }
    reader.body();

    let mut facts = reader.facts;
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
        .or_else(|| squeeze(reader.body, SUMMARY_LENGTH));
    facts.metadata = fields
        .into_iter()
        .map(|field| (composed(field.key), composed(field.value)))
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
    body: &'a str,
    body_start: usize,
    lines: Lines<'a>,
    origin: Origin<'a>,
    facts: Facts,
}

impl Reader<'_> {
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

    fn body(&mut self) {
        let mut hashes = memchr::memchr_iter(b'#', self.body.as_bytes()).peekable();
        // Inside a code block or a link, `#word` is no tag and `a/b.md` no second link.
        let mut literal = 0;
        for (event, range) in Parser::new_ext(self.body, EXTENSIONS).into_offset_iter() {
            match event {
                Event::Text(_) if literal == 0 => {
                    while let Some(hash) = hashes.next_if(|&hash| hash < range.end) {
                        if hash >= range.start {
                            self.tag(hash);
                        }
                    }
                }
                Event::Code(code) if literal == 0 => {
                    self.link(range.start, |origin, line| origin.quoted(line, &code));
                }
                Event::Start(Element::Heading { level, .. }) => self.heading(level as u8, range),
                Event::TaskListMarker(done) => self.task(done, range.end),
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
    }

    fn line(&mut self, offset: usize) -> u32 {
        self.lines.at(self.body_start + offset)
    }

    fn heading(&mut self, depth: u8, range: Range<usize>) {
        let line = self.line(range.start);
        if let Some(title) = squeeze(heading_text(&self.body[range]), LABEL_LENGTH) {
            self.facts.sections.push(Section { line, depth, title });
        }
    }

    fn task(&mut self, done: bool, after_box: usize) {
        let rest = self.body[after_box..].lines().next().unwrap_or_default();
        let text = squeeze(rest, LABEL_LENGTH).unwrap_or_default();
        let line = self.line(after_box);
        self.facts.tasks.push(Task { line, done, text });
    }

    fn tag(&mut self, hash: usize) {
        if let Some(name) = tags::inline(self.body, hash) {
            let line = self.line(hash);
            self.facts.tags.push(Tag { line, name });
        }
    }

    fn link(&mut self, offset: usize, make: impl FnOnce(&Origin, u32) -> Option<Link>) {
        let line = self.line(offset);
        self.facts.links.extend(make(&self.origin, line));
    }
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
