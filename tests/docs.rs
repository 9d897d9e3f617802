//! Runs the `console` blocks of the manual, and compares what they print.
//!
//! Each page is one bash, in a directory that holds a copy of the sample workspace and is shown as
//! `/tmp/demo`. In the expected output, `...` stands for any lines and `[..]` for any text.

mod common;

use std::fs;
use std::path::{Path, PathBuf};

use common::{Sandbox, fuse_available};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
const SEPARATOR: &str = "@@ next command @@\n";

fn pages() -> Vec<PathBuf> {
    let docs = fs::read_dir(Path::new(ROOT).join("docs"))
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let mut pages: Vec<_> = docs
        .filter(|path| path.extension() == Some("md".as_ref()))
        .collect();
    pages.push(Path::new(ROOT).join("README.md"));
    pages
}

/// Each command of a page, with the output that it is said to give.
fn transcript(page: &str) -> Vec<(String, String)> {
    let mut steps: Vec<(String, String)> = Vec::new();
    let blocks = page.split("```console\n").skip(1);
    for line in blocks.flat_map(|block| block.split("```").next().unwrap().lines()) {
        match line.strip_prefix("$ ") {
            Some(command) => steps.push((command.into(), String::new())),
            None => steps.last_mut().unwrap().1 += &format!("{line}\n"),
        }
    }
    steps
}

fn is_as_expected(output: &str, expected: &str) -> bool {
    let line = |line: &str| match line {
        "..." => "(?:.*\n)*".into(),
        _ => regex::escape(line).replace(r"\[\.\.\]", ".*") + "\n",
    };
    let pattern: String = expected.lines().map(line).collect();
    regex::Regex::new(&format!("^{pattern}$"))
        .unwrap()
        .is_match(output)
}

#[test]
fn transcripts_are_true() {
    if !fuse_available() {
        return;
    }
    let (mut checked, mut faults) = (0, String::new());
    for page in pages() {
        let steps = transcript(&fs::read_to_string(&page).unwrap());
        let sandbox = Sandbox::new();
        let mut script =
            format!("cp -r '{ROOT}/examples/agent-workspace' .; set +euo pipefail; exec 2>&1\n");
        for (command, _) in &steps {
            // The next command may ask for this one's status.
            script += &format!("{command}\nstatus=$?; echo -n '{SEPARATOR}'; (exit $status)\n");
        }
        let printed = sandbox
            .sh(&script)
            .stdout
            .replace(sandbox.root().to_str().unwrap(), "/tmp/demo");
        let mut outputs = printed.split(SEPARATOR);
        for (command, expected) in &steps {
            let output = outputs.next().unwrap_or("(the page's shell ended early)");
            if !is_as_expected(output, expected) {
                faults += &format!(
                    "{}: $ {command}\n{output}--- expected:\n{expected}\n",
                    page.display()
                );
            }
            checked += 1;
        }
    }
    assert!(checked > 0 && faults.is_empty(), "{faults}");
}

#[test]
fn links_between_pages_lead_somewhere() {
    let link = regex::Regex::new(r"\]\(([^):#]+)(#[^)]*)?\)").unwrap();
    let code = regex::Regex::new(r"(?s)```.*?```|`[^`\n]*`").unwrap();
    for page in pages() {
        let text = fs::read_to_string(&page).unwrap();
        for found in link.captures_iter(&code.replace_all(&text, "")) {
            assert!(
                page.with_file_name(&found[1]).exists(),
                "{}: {}",
                page.display(),
                &found[1]
            );
        }
    }
}
