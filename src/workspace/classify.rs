//! What a file is for, judged by its path alone, as Fleet Pi judges it.

use bstr::ByteSlice;

use super::contract::{DIR_NAME, POLICIES};
use crate::RelPath;
use crate::tree::{Kind, Tree};

/// Defines an enum whose variants have the names that Fleet Pi gives them.
macro_rules! named {
    ($(#[$doc:meta])* $name:ident { $($variant:ident = $text:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum $name {
            $(#[doc = concat!("`", $text, "`")] $variant,)*
        }

        impl $name {
            /// Every variant.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// The name in the catalog, in queries and in Fleet Pi.
            pub fn as_str(self) -> &'static str {
                match self {
                    $(Self::$variant => $text,)*
                }
            }
        }
    };
}

named! {
    /// The broad purpose of a file.
    Category {
        Artifact = "artifact",
        Eval = "eval",
        Manifest = "manifest",
        Memory = "memory",
        PiResource = "pi-resource",
        Plan = "plan",
        Policy = "policy",
        Scratch = "scratch",
        Skill = "skill",
        Unknown = "unknown",
    }
}

named! {
    /// The exact role of a file.
    PathType {
        Manifest = "workspace-manifest",
        ProjectMemory = "project-memory-canonical",
        OrphanMemory = "project-memory-orphan",
        DailyMemory = "daily-memory",
        ResearchMemory = "research-memory",
        Plan = "plan",
        SkillDefinition = "skill-definition",
        SkillSupport = "skill-support",
        Eval = "eval",
        Artifact = "artifact",
        PiResource = "workspace-pi-resource",
        Scratch = "scratch",
        Policy = "policy",
        System = "workspace-system",
        Instruction = "instruction",
        Readme = "workspace-readme",
        Index = "workspace-index",
        Unknown = "workspace-unknown",
    }
}

named! {
    /// How Fleet Pi would read a file. We only report it: `extract` has our own formats.
    ParserKind {
        Manifest = "manifest-json",
        Markdown = "markdown",
        Json = "json",
        Jsonl = "jsonl",
        Text = "text",
    }
}

/// Everything that a file's path says about it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Class {
    /// Its broad purpose.
    pub category: Category,
    /// Its exact role.
    pub path_type: PathType,
    /// Whether it lies in `scratch/`. All other files are canonical.
    pub temporary: bool,
    /// How Fleet Pi would read it.
    pub parser: ParserKind,
}

impl Class {
    /// `temporary` or `canonical`.
    pub fn kind(&self) -> &'static str {
        if self.temporary {
            "temporary"
        } else {
            "canonical"
        }
    }
}

/// Where the contract lies in a tree: by default, at its root.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Layout {
    /// The directory that holds the sections.
    pub contract_root: RelPath,
}

impl Layout {
    /// The layout of a tree. In a Work, `workspace/` is a workspace or a project with one.
    pub fn of(tree: &dyn Tree) -> Self {
        if !is_work(tree) {
            return Self::default();
        }
        let volume = RelPath::root().join("workspace");
        let nested = volume.join(DIR_NAME);
        let is_project = tree.stat(&nested).is_ok_and(|meta| meta.kind == Kind::Dir);
        Self {
            contract_root: if is_project { nested } else { volume },
        }
    }

    /// The root of the workspace that `path` belongs to: the nearest `agent-workspace/` that holds
    /// it, or else the tree's own.
    pub fn root_of(&self, path: &RelPath) -> RelPath {
        let inside = self.inside(path).unwrap_or_default();
        let above = &path.as_bytes()[..path.as_bytes().len() - inside.len()];
        let nested = above
            .strip_suffix(b"/")
            .and_then(|root| RelPath::new(root).ok());
        nested.unwrap_or_else(|| self.contract_root.clone())
    }

    /// `path` from the root of its workspace.
    pub fn inside<'a>(&self, path: &'a RelPath) -> Option<&'a [u8]> {
        let own = path.below(&self.contract_root);
        let mut rest = own.unwrap_or(path.as_bytes());
        let mut nearest = own;
        while let Some((dir, below)) = split_first_name(rest) {
            if dir == DIR_NAME.as_bytes() {
                nearest = Some(below);
            }
            rest = below;
        }
        nearest
    }

    /// Classifies the file at `path`.
    pub fn classify(&self, path: &RelPath) -> Class {
        let inside = self.inside(path).unwrap_or_default();
        let (category, path_type) = role(inside, path.name());
        Class {
            category,
            path_type,
            temporary: category == Category::Scratch,
            parser: match category {
                Category::Manifest => ParserKind::Manifest,
                _ => parser_for(path.extension().unwrap_or_default()),
            },
        }
    }

    /// The top-level directory that holds `path`: of the workspace or, outside it, of the tree.
    pub fn section<'a>(&self, path: &'a RelPath) -> Option<&'a [u8]> {
        let inside = self.inside(path).unwrap_or(path.as_bytes());
        Some(split_first_name(inside)?.0)
    }
}

/// Whether `tree` is a whole Work: an archive, a mount of one, or what was imported from one.
pub fn is_work(tree: &dyn Tree) -> bool {
    let has = |path| RelPath::new(path).is_ok_and(|path| tree.stat(&path).is_ok());
    ["history/identity-map.json", "manifest.json", "contexts"]
        .into_iter()
        .all(has)
}

/// The first name of `path` and the rest, if it has several.
fn split_first_name(path: &[u8]) -> Option<(&[u8], &[u8])> {
    let slash = path.find_byte(b'/')?;
    Some((&path[..slash], &path[slash + 1..]))
}

fn role(path: &[u8], name: &[u8]) -> (Category, PathType) {
    let Some((section, rest)) = split_first_name(path) else {
        return match path {
            b"manifest.json" => (Category::Manifest, PathType::Manifest),
            b"README.md" => (Category::Unknown, PathType::Readme),
            b"index.md" => (Category::Unknown, PathType::Index),
            _ => (Category::Unknown, PathType::Unknown),
        };
    };
    match section {
        b"memory" => (Category::Memory, memory_type(rest, name)),
        b"plans" => (Category::Plan, PathType::Plan),
        b"skills" if name == b"SKILL.md" => (Category::Skill, PathType::SkillDefinition),
        b"skills" => (Category::Skill, PathType::SkillSupport),
        b"evals" => (Category::Eval, PathType::Eval),
        b"artifacts" => (Category::Artifact, PathType::Artifact),
        b"pi" => (Category::PiResource, PathType::PiResource),
        b"scratch" => (Category::Scratch, PathType::Scratch),
        b"system" if is_policy(rest) => (Category::Policy, PathType::Policy),
        b"system" => (Category::Unknown, PathType::System),
        b"instructions" => (Category::Unknown, PathType::Instruction),
        _ => (Category::Unknown, PathType::Unknown),
    }
}

fn is_policy(in_system: &[u8]) -> bool {
    let key = in_system.strip_suffix(b".md");
    POLICIES
        .iter()
        .any(|policy| key == Some(policy.key.as_bytes()))
}

fn memory_type(in_memory: &[u8], name: &[u8]) -> PathType {
    match split_first_name(in_memory).unwrap_or_default().0 {
        b"project" => match name.trim_suffix(b".md") {
            b"architecture" | b"decisions" | b"preferences" | b"open-questions"
            | b"known-issues" => PathType::ProjectMemory,
            _ => PathType::OrphanMemory,
        },
        b"daily" => PathType::DailyMemory,
        b"research" => PathType::ResearchMemory,
        _ => PathType::Unknown,
    }
}

/// Unlike Fleet Pi, this reads `.markdown` as Markdown.
fn parser_for(extension: &[u8]) -> ParserKind {
    let known = [
        ("md", ParserKind::Markdown),
        ("markdown", ParserKind::Markdown),
        ("json", ParserKind::Json),
        ("jsonl", ParserKind::Jsonl),
    ];
    known
        .into_iter()
        .find(|(known, _)| extension.eq_ignore_ascii_case(known.as_bytes()))
        .map_or(ParserKind::Text, |(_, parser)| parser)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn described(layout: &Layout, path: &str) -> String {
        let class = layout.classify(&RelPath::new(path).unwrap());
        [
            class.category.as_str(),
            class.path_type.as_str(),
            class.parser.as_str(),
        ]
        .join(" ")
    }

    #[test]
    fn the_first_matching_rule_wins() {
        for (path, expected) in [
            ("manifest.json", "manifest workspace-manifest manifest-json"),
            ("pi/manifest.json", "pi-resource workspace-pi-resource json"),
            (
                "pi/skills/a/SKILL.md",
                "pi-resource workspace-pi-resource markdown",
            ),
            (
                "memory/project/old/decisions",
                "memory project-memory-canonical text",
            ),
            (
                "memory/project/decisions.MD",
                "memory project-memory-orphan markdown",
            ),
            ("memory/daily/1.markdown", "memory daily-memory markdown"),
            ("memory/daily", "memory workspace-unknown text"),
            ("skills/a/skill.md", "skill skill-support markdown"),
            ("system/constraints.md", "policy policy markdown"),
            (
                "system/old/constraints.md",
                "unknown workspace-system markdown",
            ),
            ("instructions/a.JSONL", "unknown instruction jsonl"),
            ("plans", "unknown workspace-unknown text"),
        ] {
            assert_eq!(described(&Layout::default(), path), expected, "{path}");
        }
    }

    #[test]
    fn a_workspace_inside_a_larger_source_keeps_its_roles() {
        let layout = Layout::default();
        let path = "code/app/agent-workspace/plans/a.md";
        assert_eq!(described(&layout, path), "plan plan markdown");
        let path = RelPath::new(path).unwrap();
        assert_eq!(layout.section(&path), Some(&b"plans"[..]));
        assert_eq!(
            layout.root_of(&path).to_string(),
            "code/app/agent-workspace"
        );
    }

    #[test]
    fn only_files_below_the_contract_root_have_a_role() {
        let contract_root = RelPath::new("workspace").unwrap();
        let layout = Layout { contract_root };
        assert_eq!(
            described(&layout, "workspace/plans/a.md"),
            "plan plan markdown"
        );
        assert_eq!(
            described(&layout, "manifest.json"),
            "unknown workspace-unknown json"
        );
    }
}
