//! Files as people save them give the same answers as their clean twins, on the same lines.

use serde_json::Value;

use crate::Workspace;

const CLEAN: &str = "\
---
title: \"Plan: step two\"
tags: [café, \"1.10\"]
---
# Café notes

Some prose.

## Example

- [ ] find the zebra #urgent

```
# not a heading
```

## Example

[other](other.md) and [[gone]]
";

/// `text` as Windows and careless editors store it.
pub fn encodings(text: &str) -> Vec<(&'static str, Vec<u8>)> {
    let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let utf16 = |bytes: fn(u16) -> [u8; 2]| windows.encode_utf16().flat_map(bytes).collect();
    vec![
        ("bom", format!("\u{feff}{text}").into()),
        ("crlf", text.replace('\n', "\r\n").into()),
        ("utf-16le", utf16(u16::to_le_bytes)),
        ("utf-16be", utf16(u16::to_be_bytes)),
        ("no-final-newline", text.trim_end().into()),
    ]
}

/// All that the catalog and search say of the file `name`, but for the name.
fn answers(name: &str, content: &[u8]) -> Vec<Value> {
    let workspace = Workspace::new(&[("other.md", "")]);
    workspace.put(name, content);
    let facts = "select 'title' fact, 0 line, title value from files where size > 0
        union all select 'section ' || depth, line, title from sections
        union all select 'task', line, text from tasks
        union all select 'tag', 0, tag from tags
        union all select 'link ' || broken, line, target from links
        order by 1, 2, 3";
    let mut answers = workspace.json(&["sql", facts]);
    for query in ["zebra", "tag:café", "heading:example"] {
        let hits = workspace.json(&["search", query]);
        assert_eq!(hits[0]["path"], name);
        let first = &hits[0]["matches"][0];
        answers.extend([first["line"].clone(), first["heading"].clone()]);
    }
    answers
}

#[test]
fn the_clean_file_is_read_rightly() {
    let describe = |row: &Value| {
        let cells: Vec<_> = row.as_object()?.values().map(Value::to_string).collect();
        Some(cells.join(" ").replace('"', ""))
    };
    let found: Vec<_> = answers("a.md", CLEAN.as_bytes())
        .iter()
        .filter_map(describe)
        .collect();
    let expected = [
        "link 0 19 other.md",
        "link 1 19 gone",
        "section 1 5 Café notes",
        "section 2 9 Example",
        "section 2 17 Example",
        "tag 0 1.10",
        "tag 0 café",
        "tag 0 urgent",
        "task 11 find the zebra #urgent",
        "title 0 Plan: step two",
    ];
    assert_eq!(found, expected);
}

#[test]
fn content_saved_another_way_gives_the_same_answers() {
    let typed = |name, from, to: &str| {
        assert!(CLEAN.contains(from));
        (name, CLEAN.replace(from, to).into_bytes())
    };
    let (before, after) = CLEAN.split_once("prose").unwrap();
    let mut variants = encodings(CLEAN);
    variants.extend([
        (
            "invalid byte",
            [before.as_bytes(), b"pros\xe9", after.as_bytes()].concat(),
        ),
        typed("decomposed", "é", "e\u{301}"),
        typed("underlined", "## Example\n\n", "Example\n-------\n"),
        typed("closed headings", "## Example", "  ## Example ##"),
        typed("unquoted", "\"", ""),
        typed("commas", "[café, \"1.10\"]", "café, 1.10"),
        typed("unclosed list", "\"1.10\"]", "1.10"),
        typed("no-break spaces", " ", "\u{a0}"),
        typed("trailing spaces", "\n", "  \n"),
        typed("long line", "Some prose.", &"prose ".repeat(20_000_000 / 6)),
    ]);
    let clean = answers("a.md", CLEAN.as_bytes());
    for (variant, content) in variants {
        assert_eq!(answers("a.md", &content), clean, "{variant}");
    }
}

#[test]
fn another_name_gives_the_same_answers() {
    let clean = answers("a.md", CLEAN.as_bytes());
    for name in ["A.MD", "a.markdown", "a:1:2:b.md", "a\nb.md", "-a b'\".md"] {
        assert_eq!(answers(name, CLEAN.as_bytes()), clean, "{name:?}");
    }
}

#[test]
fn a_hit_is_one_line_whatever_the_name() {
    let Some(workspace) = Workspace::mounted(&[]) else {
        return;
    };
    workspace
        .sh(r"printf -- '- [ ] see [x](a%%FF%%0A.md)\n' > agent-workspace/$'a\xff\n.md'")
        .ok();
    assert_eq!(
        workspace.read("views/tasks.txt"),
        "a\u{fffd}\\n.md:1:1:see [x](a%FF%0A.md)\n"
    );
    assert_eq!(workspace.read("views/broken-links.txt"), "");
    assert_eq!(workspace.read("views/orphans.txt").lines().count(), 1);
    let about = workspace
        .sh(r"cat agent-workspace/indexes/about/$'a\xff\n.md.md'")
        .ok();
    assert!(
        about.contains("## Backlinks\n\n- a\\xff\\n.md:1\n"),
        "{about}"
    );
}
