//! Patches in git's format, which `git apply` and `patch -p1` take.

use std::io::{self, Write};

use anstyle::{AnsiColor, Style};
use bstr::ByteSlice;
use similar::udiff::UnifiedHunkHeader;
use similar::{Algorithm, ChangeTag};

use crate::RelPath;
use crate::escape::Escaped;

/// How many unchanged lines are shown on each side of a change.
const CONTEXT: usize = 3;

/// One side of a patch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Version<'a> {
    content: &'a [u8],
    /// One of the three modes that git knows.
    mode: u32,
}

impl<'a> Version<'a> {
    const SYMLINK: u32 = 0o120000;

    /// A file. Of its permissions, git keeps only whether the owner may execute it.
    pub fn file(content: &'a [u8], permissions: u32) -> Self {
        let is_executable = permissions & 0o100 != 0;
        let mode = if is_executable { 0o100755 } else { 0o100644 };
        Self { content, mode }
    }

    /// A symbolic link to `target`.
    pub fn symlink(target: &'a [u8]) -> Self {
        Self {
            content: target,
            mode: Self::SYMLINK,
        }
    }
}

/// Like [`write_exact`], but content with a NUL byte gets only one line. `git apply` ignores that
/// line, so the patches of other files around it still apply.
pub fn write(
    out: &mut dyn Write,
    path: &RelPath,
    old: Option<Version<'_>>,
    new: Option<Version<'_>>,
) -> io::Result<()> {
    let [before, after] = contents(old, new);
    if before != after && (before.contains(&0) || after.contains(&0)) {
        return writeln!(out, "Binary file {} differs", quoted("", path));
    }
    write_exact(out, path, old, new)
}

/// Writes the patch that turns `old` into `new`, or nothing if they are the same. `None` means that
/// nothing is at `path`. Binary content is written as lines too, as by `git diff --text`.
pub fn write_exact(
    out: &mut dyn Write,
    path: &RelPath,
    old: Option<Version<'_>>,
    new: Option<Version<'_>>,
) -> io::Result<()> {
    if old == new {
        return Ok(());
    }
    let [before, after] = contents(old, new);
    let (a, b) = (quoted("a/", path), quoted("b/", path));
    let modes = match (old.map(|old| old.mode), new.map(|new| new.mode)) {
        (None, Some(mode)) => format!("new file mode {mode:o}\n"),
        (Some(mode), None) => format!("deleted file mode {mode:o}\n"),
        (Some(from), Some(to)) if from != to => {
            // git has no patch between a file and a link, only a deletion and a creation.
            if [from, to].contains(&Version::SYMLINK) {
                write_exact(out, path, old, None)?;
                return write_exact(out, path, None, new);
            }
            format!("old mode {from:o}\nnew mode {to:o}\n")
        }
        // Without this line `git apply -R` takes a link for a file.
        (Some(Version::SYMLINK), _) => format!("index 0000001..0000002 {:o}\n", Version::SYMLINK),
        _ => String::new(),
    };
    write!(out, "diff --git {a} {b}\n{modes}")?;
    if before == after {
        return Ok(());
    }
    for (marker, name, side) in [("---", &a, old), ("+++", &b, new)] {
        let name = side.map_or("/dev/null", |_| name);
        // The tab tells `patch` where a name with spaces ends.
        let end = if name.contains(' ') { "\t" } else { "" };
        writeln!(out, "{marker} {name}{end}")?;
    }
    write_hunks(out, before, after)
}

fn contents<'a>(old: Option<Version<'a>>, new: Option<Version<'a>>) -> [&'a [u8]; 2] {
    [old, new].map(|side| side.map_or(&[][..], |side| side.content))
}

/// Writes only the hunks between two texts, with no file header.
pub fn write_hunks(out: &mut dyn Write, old: &[u8], new: &[u8]) -> io::Result<()> {
    // `similar`'s own splitting also ends a line at a lone CR, which git does not.
    let [old, new] = [old, new].map(|text| text.lines_with_terminator().collect::<Vec<_>>());
    let ops = similar::capture_diff_slices(Algorithm::Myers, &old, &new);
    for hunk in similar::group_diff_ops(ops, CONTEXT) {
        writeln!(out, "{}", UnifiedHunkHeader::new(&hunk))?;
        for change in hunk.iter().flat_map(|op| op.iter_changes(&old, &new)) {
            let (tag, line): (ChangeTag, &[u8]) = (change.tag(), change.value());
            write!(out, "{tag}")?;
            out.write_all(line)?;
            if !line.ends_with(b"\n") {
                out.write_all(b"\n\\ No newline at end of file\n")?;
            }
        }
    }
    Ok(())
}

/// Writes `patch` for a terminal: indented, in colour, and with its control characters escaped.
pub fn show(out: &mut dyn Write, patch: &[u8], indent: &str) -> io::Result<()> {
    let mut in_hunk = false;
    for line in patch.lines() {
        in_hunk = line.starts_with(b"@@") || in_hunk && !line.starts_with(b"diff ");
        let style = match line.first() {
            _ if !in_hunk => Style::new().bold(),
            Some(b'@') => AnsiColor::Cyan.on_default(),
            Some(b'-') => AnsiColor::Red.on_default(),
            Some(b'+') => AnsiColor::Green.on_default(),
            _ => Style::new(),
        };
        writeln!(out, "{indent}{style}{}{style:#}", Escaped(line))?;
    }
    Ok(())
}

/// The path as it is if that is harmless, and otherwise as a C string with octal escapes.
fn quoted(prefix: &str, path: &RelPath) -> String {
    let is_special = |c: char| c.is_control() || c == '"' || c == '\\';
    match path.as_bytes().to_str() {
        Ok(name) if !name.contains(is_special) => format!("{prefix}{name}"),
        _ => {
            let escape = |&byte: &u8| match char::from(byte) {
                c if c.is_ascii() && !is_special(c) => c.to_string(),
                _ => format!("\\{byte:03o}"),
            };
            let name: String = path.as_bytes().iter().map(escape).collect();
            format!("\"{prefix}{name}\"")
        }
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::{PermissionsExt, symlink};
    use std::path::Path;
    use std::process::{Command, Stdio};

    use super::*;

    fn text(content: &[u8]) -> Option<Version<'_>> {
        Some(Version::file(content, 0o644))
    }

    fn patch(name: &[u8], old: Option<Version<'_>>, new: Option<Version<'_>>) -> Vec<u8> {
        let mut patch = Vec::new();
        write_exact(&mut patch, &RelPath::new(name).unwrap(), old, new).unwrap();
        patch
    }

    #[test]
    fn a_changed_line_reads_as_in_git() {
        let expected = "diff --git a/a.md b/a.md\n--- a/a.md\n+++ b/a.md\n@@ -1,2 +1,2 @@\n \
                        one\n-two\n+2\n\\ No newline at end of file\n";
        let patch = patch(b"a.md", text(b"one\ntwo\n"), text(b"one\n2"));
        assert_eq!(patch.as_bstr(), expected);
    }

    #[test]
    fn git_applies_each_kind_of_change_in_both_directions() {
        let link = |target| Some(Version::symlink(target));
        let changes: [(&[u8], _, _); 11] = [
            (b"made", None, text(b"a\n")),
            (b"with space/gone", text(b"a"), None),
            (b"returns", text(b"a\rb\r\nc\r"), text(b"a\rB\r\nc\r")),
            (b"\"caf\xe9\"\n\\", text(b"\xe9\n"), text(b"\xe8\n")),
            ("é".as_bytes(), text(b"-- a\n"), text(b"++ b\n")),
            (b"mode", text(b"a\n"), Some(Version::file(b"a\n", 0o700))),
            (b"link", link(b"a"), link(b"b")),
            (b"type", text(b"a\n"), link(b"a")),
            (b"binary", text(b"\0\n\xff\0"), text(b"\0\n\0")),
            (b"emptied", text(b"a\n"), text(b"")),
            (b"empty", None, text(b"")),
        ];
        let dir = tempfile::tempdir().unwrap();
        let place = |name| dir.path().join(RelPath::new(name).unwrap().as_path());
        let mut all = Vec::new();
        for (name, old, new) in changes {
            all.extend(patch(name, old, new));
            old.inspect(|old| create(&place(name), old));
        }
        let left_out = RelPath::new("left-out").unwrap();
        write(&mut all, &left_out, text(b"\0"), text(b"\0\0")).unwrap();

        for reverse in [false, true] {
            let mut git = Command::new("git");
            git.args(["apply", "--whitespace=nowarn"])
                .args(reverse.then_some("-R"));
            git.env("GIT_CONFIG_GLOBAL", "/dev/null");
            let mut git = git.current_dir(&dir).stdin(Stdio::piped()).spawn().unwrap();
            git.stdin.take().unwrap().write_all(&all).unwrap();
            assert!(git.wait().unwrap().success());
            for (name, old, new) in changes {
                assert_holds(&place(name), if reverse { old } else { new });
            }
        }
    }

    fn create(path: &Path, version: &Version<'_>) {
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        match version.mode {
            Version::SYMLINK => symlink(version.content.to_path().unwrap(), path).unwrap(),
            _ => fs::write(path, version.content).unwrap(),
        }
    }

    fn assert_holds(path: &Path, expected: Option<Version<'_>>) {
        let content;
        let found = match path.symlink_metadata() {
            Err(_) => None,
            Ok(meta) if meta.is_symlink() => {
                content = (path.read_link().unwrap().into_os_string()).into_encoded_bytes();
                Some(Version::symlink(&content))
            }
            Ok(meta) => {
                content = fs::read(path).unwrap();
                Some(Version::file(&content, meta.permissions().mode()))
            }
        };
        assert_eq!(found, expected, "{path:?}");
    }
}
