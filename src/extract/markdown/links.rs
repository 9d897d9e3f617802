//! Where a link may lead, judging by its text alone.
//!
//! Which candidate exists is for the catalog's `links` view to say, so a file need not be read
//! again when another one appears.

use std::borrow::Cow;

use bstr::ByteSlice;
use unicode_normalization::UnicodeNormalization;

use crate::RelPath;
use crate::extract::facts::composed;
use crate::workspace::{self, DIR_NAME, Layout};

/// Nothing longer names a file.
const TARGET_LIMIT: usize = libc::PATH_MAX as usize;

/// How a link is written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LinkKind {
    /// `[text](target)` in any of its forms, or an image.
    Markdown,
    /// `[[target]]`.
    Wiki,
    /// A path in back quotes.
    Quoted,
}

impl LinkKind {
    /// The name in the catalog.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Markdown => "markdown",
            Self::Wiki => "wiki",
            Self::Quoted => "quoted",
        }
    }
}

/// A reference from a file to something else.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Link {
    /// Where it is written.
    pub line: u32,
    /// How it is written.
    pub kind: LinkKind,
    /// As written.
    pub target: String,
    /// The likeliest path; `None` if the link leaves the source.
    pub path: Option<RelPath>,
    /// Tried if nothing is at `path`.
    pub alternative: Option<RelPath>,
    /// Tried last: a file anywhere that has this [`link_name`].
    pub name: Option<String>,
    /// A link that leads nowhere is broken only if this directory exists. Without one, it may well
    /// mean something outside the source.
    pub within: Option<RelPath>,
}

/// The name by which `[[wikilinks]]` find a file: without case, and without `.md`.
pub fn link_name(file_name: &[u8]) -> String {
    let mut name = composed(String::from_utf8_lossy(file_name).to_lowercase());
    let stem = name.strip_suffix(".md").or(name.strip_suffix(".markdown"));
    name.truncate(stem.unwrap_or(&name).len());
    name
}

/// The place that a file's links start from.
pub(super) struct Origin<'a> {
    dir: RelPath,
    /// The root of the workspace, and where the file lies outside it, of its volume.
    root: RelPath,
    /// The top of the volume: in an archive, `workspace/..` is not the archive's root.
    volume: RelPath,
    layout: &'a Layout,
}

impl<'a> Origin<'a> {
    pub fn new(layout: &'a Layout, file: &RelPath) -> Self {
        let dir = file.parent().unwrap_or_default();
        let top = dir
            .names()
            .next()
            .filter(|_| !layout.contract_root.is_root());
        let volume = RelPath::root().join(top.unwrap_or_default());
        let in_workspace = file.starts_with(&layout.contract_root);
        let root = if in_workspace {
            &layout.contract_root
        } else {
            &volume
        }
        .clone();
        Self {
            dir,
            root,
            volume,
            layout,
        }
    }

    pub fn markdown(&self, line: u32, target: &str) -> Option<Link> {
        let written = target
            .split(['#', '?'])
            .next()
            .filter(|path| !path.is_empty())?;
        let mut link = Link::new(line, LinkKind::Markdown, target)?;
        if has_scheme(written) || written.starts_with("//") || written.starts_with("~/") {
            return Some(link);
        }
        let decoded: Cow<[u8]> = percent_encoding::percent_decode_str(written).into();
        if let Some(rooted) = decoded.strip_prefix(b"/") {
            // From the workspace's root if its first name is there, else from a site's or the system's.
            link.path = self.walk(&self.root, rooted);
            link.within = self.first_step(rooted);
        } else {
            link.path = self.walk(&self.dir, &decoded);
            link.alternative = self.canonical(&decoded);
            link.within = link.path.as_ref().map(|_| RelPath::root());
        }
        link.alternative = link
            .alternative
            .or_else(|| other_spelling(link.path.as_ref()?));
        Some(self.spare_indexes(link))
    }

    pub fn wiki(&self, line: u32, target: &str) -> Option<Link> {
        // In a table, the `|` before a label is escaped.
        let target = target.trim_end_matches('\\');
        let written = target.split('#').next()?.trim();
        // `[[1, 2], [3]]` and `[[ -f "$x" ]]` are code.
        if written.is_empty() || target.starts_with(' ') || written.contains(['[', ']', '"', '$']) {
            return None;
        }
        let mut link = Link::new(line, LinkKind::Wiki, target)?;
        if written.contains("://") {
            return Some(link);
        }
        let name = written.rsplit('/').next().unwrap_or_default();
        let file = if has_extension(name) {
            written.into()
        } else {
            format!("{written}.md")
        };
        let file = file.as_bytes();
        link.path = self.walk(&self.dir, file);
        if link.path.is_some() {
            link.alternative = self.canonical(file).or_else(|| self.walk(&self.root, file));
            link.name = Some(link_name(name.as_bytes()));
            link.within = Some(RelPath::root());
        }
        Some(link)
    }

    /// Most code spans are no paths, and most paths in them are the project's and not the
    /// workspace's. So these links count where they lead somewhere, and can be broken only if they
    /// start with `agent-workspace/` or a section.
    pub fn quoted(&self, line: u32, code: &str) -> Option<Link> {
        let written = looks_like_path(code)?;
        let mut link = Link::new(line, LinkKind::Quoted, code)?;
        let bytes = written.as_bytes();
        if let Some(path) = self.canonical(bytes) {
            link.path = Some(path);
            link.within = Some(RelPath::root());
        } else {
            link.path = self.walk(&self.dir, bytes);
            link.alternative = self
                .walk(&self.root, bytes)
                .filter(|path| link.path.as_ref() != Some(path));
            match written.split_once('/') {
                None => link.name = Some(link_name(bytes)),
                // `plans/goals` could be a git branch, and `pi/panel.tsx` the project's own code.
                Some((first, _)) if workspace::is_section(first.as_bytes()) => {
                    let is_deep = written.matches('/').count() > 1 && has_extension(written);
                    let is_clear = is_deep || written.ends_with('/') || written.ends_with(".md");
                    link.within = self.first_step(bytes).filter(|_| is_clear);
                }
                Some(_) => {}
            }
        }
        let leads_somewhere = link
            .path
            .as_ref()
            .is_some_and(|path| *path != self.layout.contract_root);
        leads_somewhere.then(|| self.spare_indexes(link))
    }

    /// Where `agent-workspace/...` leads: Fleet Pi writes paths from the project's root.
    fn canonical(&self, path: &[u8]) -> Option<RelPath> {
        let inside = path.strip_prefix(DIR_NAME.as_bytes())?.strip_prefix(b"/")?;
        self.walk(&self.layout.contract_root, inside)
    }

    fn first_step(&self, path: &[u8]) -> Option<RelPath> {
        self.walk(&self.root, path.split_str("/").next()?)
    }

    /// Follows `path` from `start`; `None` if that leaves the volume.
    fn walk(&self, start: &RelPath, path: &[u8]) -> Option<RelPath> {
        let mut at = Vec::with_capacity(start.as_bytes().len() + path.len() + 1);
        at.extend(start.as_bytes());
        for name in path.split(|&byte| byte == b'/') {
            match name {
                b"" | b"." => {}
                b".." if at.len() <= self.volume.as_bytes().len() => return None,
                b".." => at.truncate(at.rfind_byte(b'/').unwrap_or(0)),
                _ if at.is_empty() => at.extend(name),
                _ => at.extend(b"/".iter().chain(name)),
            }
        }
        RelPath::new(at).ok()
    }

    /// What is in `indexes/` exists only while mounted, and is never in the catalog.
    fn spare_indexes(&self, mut link: Link) -> Link {
        let in_indexes = |path: &RelPath| {
            let inside = path.below(&self.layout.contract_root).unwrap_or_default();
            inside.split_str("/").next() == Some(workspace::INDEXES.as_bytes())
        };
        if link.path.iter().chain(&link.alternative).any(in_indexes) {
            link.within = None;
        }
        link
    }
}

impl Link {
    fn new(line: u32, kind: LinkKind, target: &str) -> Option<Self> {
        (target.len() < TARGET_LIMIT).then(|| Self {
            line,
            kind,
            target: composed(target.into()),
            path: None,
            alternative: None,
            name: None,
            within: None,
        })
    }
}

/// The path in a code span, without a `:12` or `#heading` after it.
fn looks_like_path(code: &str) -> Option<&str> {
    let (path, place) = code.split_once([':', '#']).unwrap_or((code, ""));
    let is_place =
        !code[path.len()..].starts_with(':') || place.starts_with(|c: char| c.is_ascii_digit());
    let is_plain = |c: char| c.is_alphanumeric() || !c.is_ascii() || "/._-+@".contains(c);
    let is_path = (path.contains('/') || has_extension(path))
        && path.chars().all(is_plain)
        && !path.starts_with(['/', '@', '-'])
        // These stand for many paths.
        && !["YYYY", "...", "…"].iter().any(|pattern| path.contains(pattern));
    (is_place && is_path).then_some(path)
}

/// `a.md` and `a.mp4` have one; `v1.2` and `Array.isArray` have none.
fn has_extension(path: &str) -> bool {
    let (stem, extension) = path.rsplit_once('.').unwrap_or_default();
    let in_one_case =
        |case: fn(&u8) -> bool| extension.bytes().all(|b| case(&b) || b.is_ascii_digit());
    !stem.is_empty()
        && extension.len() <= "markdown".len()
        && extension.starts_with(|c: char| c.is_ascii_alphabetic())
        && (in_one_case(u8::is_ascii_lowercase) || in_one_case(u8::is_ascii_uppercase))
}

fn has_scheme(target: &str) -> bool {
    target.split_once(':').is_some_and(|(scheme, _)| {
        !scheme.is_empty()
            && scheme
                .bytes()
                .all(|b| b.is_ascii_alphanumeric() || b"+-".contains(&b))
    })
}

/// What a link may mean besides: the same name with its accents stored the other way, or a page
/// whose `.md` was left out, as wikis and site generators allow.
fn other_spelling(path: &RelPath) -> Option<RelPath> {
    let text = path.as_bytes().to_str().ok()?;
    let other = if path.extension().is_none() {
        format!("{text}.md")
    } else if text.is_ascii() {
        return None;
    } else if unicode_normalization::is_nfc(text) {
        text.nfd().collect()
    } else {
        text.nfc().collect()
    };
    RelPath::new(other).ok()
}
