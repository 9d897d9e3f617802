//! The names that the contract fixes. Editing a manifest changes none of them.

use crate::RelPath;

/// What a workspace's directory is called inside its project.
pub const DIR_NAME: &str = "agent-workspace";

/// The section that a mount serves, at the root of a source.
pub const INDEXES: &str = "indexes";

pub(super) const MANIFEST: &str = "manifest.json";

/// Keeps `scratch/tmp/` in git, which stores no empty directories.
pub(super) const SCRATCH_KEEPER: &str = "scratch/tmp/.gitkeep";

pub(super) const ROOT_FILES: [&str; 5] = [
    MANIFEST,
    "README.md",
    "AGENTS.md",
    "ARCHITECTURE.md",
    "index.md",
];

/// A top-level directory.
pub(super) struct Section {
    pub name: &'static str,
    pub kind: &'static str,
    /// Required directories inside it, each after its parent.
    subdirs: &'static [&'static str],
}

impl Section {
    const fn new(name: &'static str, kind: &'static str, subdirs: &'static [&str]) -> Self {
        Self {
            name,
            kind,
            subdirs,
        }
    }
}

/// In the manifest's order.
pub(super) const SECTIONS: [Section; 10] = [
    Section::new("instructions", "canonical", &[]),
    Section::new("system", "canonical", &[]),
    Section::new("memory", "canonical", &["daily", "project", "research"]),
    Section::new("plans", "canonical", &["active", "completed", "abandoned"]),
    Section::new("skills", "canonical", &[]),
    Section::new("evals", "canonical", &[]),
    Section::new(
        "artifacts",
        "canonical",
        &["reports", "datasets", "traces", "diagrams"],
    ),
    Section::new("scratch", "temporary", &["tmp"]),
    Section::new(
        "pi",
        "canonical",
        &[
            "skills",
            "prompts",
            "extensions",
            "extensions/enabled",
            "extensions/staged",
            "packages",
        ],
    ),
    Section::new(INDEXES, "projection", &[]),
];

/// A required file in `system/`.
pub(super) struct Policy {
    pub key: &'static str,
    /// What a new workspace starts with.
    pub text: &'static str,
}

impl Policy {
    pub fn path(&self) -> RelPath {
        RelPath::root().join(format!("system/{}.md", self.key))
    }
}

pub(super) const POLICIES: [Policy; 4] = [
    Policy {
        key: "workspace-policy",
        text: "# Workspace Policy\n\nThe files here are the record. Keep what should last in its \
               section, and throwaway work in `scratch/`.\n",
    },
    Policy {
        key: "tool-policy",
        text: "# Tool Policy\n\nRead before writing, and use the narrowest tool that does the job.\n",
    },
    Policy {
        key: "self-improvement-policy",
        text: "# Self-Improvement Policy\n\nChange skills and policies in small steps, each with \
               its reason, so that a person can review them.\n",
    },
    Policy {
        key: "constraints",
        text: "# Constraints\n\nKeep credentials out of this workspace.\n",
    },
];

/// All required directories, each after its parent.
pub(super) fn required_dirs() -> impl Iterator<Item = RelPath> {
    SECTIONS.iter().flat_map(|section| {
        let top = RelPath::root().join(section.name);
        std::iter::once(&"")
            .chain(section.subdirs)
            .map(move |subdir| top.join(subdir))
    })
}

/// Whether `name` is one of the contract's ten top-level directories.
pub fn is_section(name: &[u8]) -> bool {
    SECTIONS
        .iter()
        .any(|section| section.name.as_bytes() == name)
}

/// Whether the contract requires a directory at `path`.
pub fn is_required_dir(path: &RelPath) -> bool {
    required_dirs().any(|dir| dir == *path)
}

/// Whether `name`, in `indexes/`, belongs to Fleet Pi's own database, which we never touch.
pub fn is_fleet_pi_database(name: &[u8]) -> bool {
    matches!(
        name.strip_prefix(b"workspace-projection.sqlite"),
        Some(b"" | b"-journal" | b"-wal" | b"-shm")
    )
}
