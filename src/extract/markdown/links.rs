//! Where a link may lead, judging by its text alone.
//!
//! Which candidate exists is for the catalog's `links` view to say, so a file need not be read
//! again when another one appears.

use std::borrow::Cow;

use bstr::ByteSlice;
use unicode_normalization::UnicodeNormalization;

use crate::RelPath;
use crate::extract::Location;
use crate::extract::facts::composed;
use crate::workspace::{self, DIR_NAME};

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
    /// Tried last: a file elsewhere that has this [`link_name`].
    pub name: Option<String>,
    /// What the directory of that file must end with, between slashes and in ASCII lower case.
    pub name_dirs: Option<String>,
    /// The vault that such a file must lie in.
    pub vault: Option<RelPath>,
    /// A link that leads nowhere is broken only if this directory exists. Without one, it may well
    /// mean something outside the source.
    pub within: Option<RelPath>,
}

/// The name by which `[[wikilinks]]` find a file: without case, and without an extension of Markdown.
pub fn link_name(file_name: &[u8]) -> String {
    let mut name = composed(String::from_utf8_lossy(file_name).to_lowercase());
    if let Some((stem, extension)) = name.rsplit_once('.')
        && super::EXTENSIONS.contains(&extension)
    {
        name.truncate(stem.len());
    }
    name
}

/// The place that a file's links start from.
pub(super) struct Origin<'a> {
    dir: RelPath,
    /// The root of the file's vault or workspace, and where it lies in neither, of its volume.
    root: RelPath,
    /// The top of the volume: in an archive, `workspace/..` is not the archive's root.
    volume: RelPath,
    /// What `agent-workspace/` stands for.
    workspace: RelPath,
    vault: Option<&'a RelPath>,
}

impl<'a> Origin<'a> {
    pub fn new(location: &Location<'a>) -> Self {
        let (layout, file) = (location.layout, location.path);
        let dir = file.parent().unwrap_or_default();
        let top = dir
            .names()
            .next()
            .filter(|_| !layout.contract_root.is_root());
        let volume = RelPath::root().join(top.unwrap_or_default());
        let workspace = layout.root_of(file);
        let own_workspace = Some(&workspace).filter(|root| file.starts_with(root));
        Self {
            dir,
            root: location.vault.or(own_workspace).unwrap_or(&volume).clone(),
            volume,
            workspace,
            vault: location.vault,
        }
    }

    pub fn is_in_vault(&self) -> bool {
        self.vault.is_some()
    }

    pub fn markdown(&self, line: u32, target: &str) -> Option<Link> {
        // Obsidian has no queries, and leaves a `?` in a file's name as it is.
        let ends_path = |c| c == '#' || (c == '?' && !self.is_in_vault());
        let written = target
            .split(ends_path)
            .next()
            .filter(|path| !path.is_empty())?;
        let mut link = Link::new(line, LinkKind::Markdown, target)?;
        if has_scheme(written) || written.starts_with("//") || written.starts_with("~/") {
            return Some(link);
        }
        let decoded: Cow<[u8]> = percent_encoding::percent_decode_str(without_line(written)).into();
        if let Some(rooted) = decoded.strip_prefix(b"/") {
            // From the workspace's root if its first name is there, else from a site's or the system's.
            link.path = self.walk(&self.root, rooted);
            link.within = self.vault.cloned().or_else(|| self.first_step(rooted));
        } else {
            link.path = self.walk(&self.dir, &decoded);
            link.alternative = self.canonical(&decoded);
            link.within = link.path.as_ref().map(|_| RelPath::root());
            if self.is_in_vault() && link.path.is_some() && !is_relative(&decoded) {
                link.alternative = link.alternative.or_else(|| self.walk(&self.root, &decoded));
                self.find_by_name(&mut link, &decoded);
            }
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
        // `[[1, 2], [3]]` is code, and so is `[[ -f "$x" ]]` outside a vault.
        let is_shell = target.starts_with(' ') || written.contains(['"', '$']);
        if written.is_empty() || written.contains(['[', ']']) || (is_shell && !self.is_in_vault()) {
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
        if link.path.is_none() {
            return Some(link);
        }
        link.within = Some(RelPath::root());
        if self.is_in_vault() && is_relative(file) {
            link.alternative = link.path.as_ref().and_then(other_spelling);
            return Some(link);
        }
        link.alternative = self.canonical(file).or_else(|| self.walk(&self.root, file));
        // Where notes share a name, Obsidian writes the bare name for the one at the root.
        if self.is_in_vault() && link.alternative.is_some() {
            std::mem::swap(&mut link.path, &mut link.alternative);
        }
        self.find_by_name(&mut link, written.as_bytes());
        Some(link)
    }

    /// Lets `link` lead to any file whose path ends with `written`.
    fn find_by_name(&self, link: &mut Link, written: &[u8]) {
        let written = written.to_str_lossy();
        let (dirs, name) = written.rsplit_once('/').unwrap_or(("", &written));
        let dirs = dirs
            .split('/')
            .filter(|dir| !matches!(*dir, "" | "." | ".."));
        let dirs: String = dirs.flat_map(|dir| [dir, "/"]).collect();
        link.name = Some(link_name(name.as_bytes()));
        link.name_dirs = Some(format!("/{}", dirs.to_ascii_lowercase()));
        link.vault = self.vault.filter(|vault| !vault.is_root()).cloned();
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
            .is_some_and(|path| *path != self.workspace);
        leads_somewhere.then(|| self.spare_indexes(link))
    }

    /// Where `agent-workspace/...` leads: Fleet Pi writes paths from the project's root.
    fn canonical(&self, path: &[u8]) -> Option<RelPath> {
        let inside = path.strip_prefix(DIR_NAME.as_bytes())?.strip_prefix(b"/")?;
        self.walk(&self.workspace, inside)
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
            let inside = path.below(&self.workspace).unwrap_or_default();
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
            name_dirs: None,
            vault: None,
            within: None,
        })
    }
}

/// Whether `path` can only start at the linking file's directory.
fn is_relative(path: &[u8]) -> bool {
    path.starts_with(b"./") || path.starts_with(b"../")
}

/// `a.md:12` and `a.md:12:3` lead to `a.md`.
fn without_line(target: &str) -> &str {
    let is_place = |place: &str| {
        place
            .bytes()
            .all(|b| b.is_ascii_digit() || b":-".contains(&b))
    };
    match target.split_once(':') {
        Some((path, place)) if has_extension(path) && is_place(place) => path,
        _ => target,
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
    let other = if !has_extension(text) {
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
