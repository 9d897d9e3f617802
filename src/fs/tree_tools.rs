//! Which program sent a request, and so what does it see of `indexes/`?
//!
//! git and the tools that copy or remove trees see the real directory. They would otherwise keep
//! answers that never change again, and fail on files that they cannot remove.

use bstr::ByteSlice;

/// Programs that always work on whole trees. `workfs` is one when it exports.
const TREE_TOOLS: [&str; 21] = [
    "7z",
    "7za",
    "7zr",
    "7zz",
    "bsdtar",
    "cpio",
    "docker",
    "git",
    "gtar",
    "jj",
    "mksquashfs",
    "pax",
    "podman",
    "rclone",
    "restic",
    "rsync",
    "syncthing",
    "tar",
    "unzip",
    "workfs",
    "zip",
];

/// Programs that do so only with one of these options.
const WHEN_RECURSIVE: [(&str, &str, &[&str]); 7] = [
    ("chgrp", "R", &["--recursive"]),
    ("chmod", "R", &["--recursive"]),
    ("chown", "R", &["--recursive"]),
    ("cp", "arR", &["--recursive", "--archive"]),
    ("find", "", &["-delete"]),
    ("rm", "rR", &["--recursive"]),
    ("scp", "r", &[]),
];

/// Programs with which a person looks at one directory. Shells complete names.
const LISTERS: [&str; 9] = [
    "bash", "dash", "exa", "eza", "fish", "ls", "lsd", "sh", "zsh",
];

/// One executable that holds many programs, and takes the name of one as its first argument.
const MULTI_CALL: [&str; 3] = ["busybox", "coreutils", "toybox"];

/// What a listing of `indexes/` holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RootListing {
    /// The real files.
    Real,
    /// Also the virtual names that hold no answer, so that a walk never needs the index.
    WithoutAnswers,
    /// Every name that shows a newcomer the way.
    Everything,
}

/// The command line of the process behind a request.
pub struct Program {
    pid: u32,
    /// Empty if the process is hidden from us, as in a PID namespace outside ours.
    name: String,
    arguments: Vec<String>,
}

impl Program {
    /// Describes the process of the thread `pid`, which is what a FUSE request names.
    pub fn of(pid: u32) -> Self {
        let command_line = std::fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
        Self::parse(pid, &command_line)
    }

    fn parse(pid: u32, command_line: &[u8]) -> Self {
        let mut words = command_line.split_str("\0").map(<[u8]>::to_str_lossy);
        let name_of = |path: &str| {
            // A login shell has a dash before its name.
            let name = path.rsplit('/').next().unwrap_or(path);
            name.trim_start_matches('-').to_string()
        };
        let name = words
            .by_ref()
            .map(|word| name_of(&word))
            .find(|name| !MULTI_CALL.contains(&name.as_str()));
        Self {
            pid,
            name: name.unwrap_or_default(),
            arguments: words.map(Into::into).collect(),
        }
    }

    /// Whether it may change the real files of `indexes/`. A hidden process may be git.
    pub fn is_tree_tool(&self) -> bool {
        let is_recursive = |(name, letters, words): &(&str, &str, &[&str])| {
            self.name == *name && self.has_option(letters, words)
        };
        self.name.is_empty()
            || self.name.starts_with("git-")
            || TREE_TOOLS.contains(&self.name.as_str())
            || WHEN_RECURSIVE.iter().any(is_recursive)
    }

    pub fn listing(&self) -> RootListing {
        // mv lists a directory only to copy it to another filesystem.
        if self.is_tree_tool() || self.name == "mv" || self.is_this_executable() {
            RootListing::Real
        } else if LISTERS.contains(&self.name.as_str()) && !self.has_option("R", &["--recursive"]) {
            RootListing::Everything
        } else {
            RootListing::WithoutAnswers
        }
    }

    /// Whether this is a `git clean` that leaves nested repositories, as `git stash -u` runs it.
    pub fn is_git_clean(&self) -> bool {
        self.name == "git"
            && self.has_option("", &["clean"])
            && self.count_options("f", &["--force"]) < 2
    }

    /// Whether this is the side of rsync that deletes what the sender lacks.
    pub fn is_deleting_rsync(&self) -> bool {
        let deletes = self.arguments.iter().any(|word| word.starts_with("--del"));
        let mut paths = self.arguments.iter().filter(|word| !word.is_empty()).rev();
        // In a local copy, the first process sends and its child deletes.
        self.name == "rsync"
            && deletes
            && (self.has_option("", &["--server"])
                || paths.nth(1).is_some_and(|source| source.contains(':'))
                || self.parent().is_some_and(|parent| parent.name == "rsync"))
    }

    /// Whether it is workfs under another name, whose export would otherwise hold answers.
    fn is_this_executable(&self) -> bool {
        let executable = |process: &str| std::fs::read_link(format!("/proc/{process}/exe")).ok();
        executable(&self.pid.to_string()).is_some_and(|theirs| Some(theirs) == executable("self"))
    }

    fn has_option(&self, letters: &str, words: &[&str]) -> bool {
        self.count_options(letters, words) > 0
    }

    fn count_options(&self, letters: &str, words: &[&str]) -> usize {
        let count_in = |word: &String| match word.starts_with('-') && !word.starts_with("--") {
            true if !words.contains(&word.as_str()) => {
                word.matches(|c| letters.contains(c)).count()
            }
            _ => usize::from(words.contains(&word.as_str())),
        };
        let options = self.arguments.iter().take_while(|word| *word != "--");
        options.map(count_in).sum()
    }

    fn parent(&self) -> Option<Self> {
        let status = std::fs::read(format!("/proc/{}/status", self.pid)).ok()?;
        let parent = status
            .lines()
            .find_map(|line| line.strip_prefix(b"PPid:"))?;
        Some(Self::of(parent.trim().to_str().ok()?.parse().ok()?))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_command_line_decides_what_is_listed() {
        for (command, expected) in [
            ("/usr/bin/git status", RootListing::Real),
            ("cp -pR a b", RootListing::Real),
            ("/bin/busybox rm -rf a", RootListing::Real),
            ("find . -name x -delete", RootListing::Real),
            ("", RootListing::Real),
            ("rm --force -- -r", RootListing::WithoutAnswers),
            ("find . -print", RootListing::WithoutAnswers),
            ("ls -lR", RootListing::WithoutAnswers),
            ("ls -lr", RootListing::Everything),
            ("-bash", RootListing::Everything),
        ] {
            let program = Program::parse(0, command.replace(' ', "\0").as_bytes());
            assert_eq!(program.listing(), expected, "{command}");
        }
    }
}
