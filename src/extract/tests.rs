use proptest::prelude::*;

use super::*;
use crate::workspace::Layout;

fn facts(layout: &Layout, path: &RelPath, text: &str) -> Facts {
    let location = Location {
        layout,
        path,
        vault: None,
    };
    let mut reader = format_of(path, text.as_bytes())
        .unwrap_or(&markdown::Markdown)
        .fact_extractor();
    reader.read(text.as_bytes());
    reader.finish(&location).with_title(&location)
}

fn read(path: &str, text: &str) -> Facts {
    facts(&Layout::default(), &RelPath::new(path).unwrap(), text)
}

fn outline(text: &str) -> Vec<String> {
    let sections = read("a.md", text).sections.into_iter();
    sections
        .map(|s| format!("{}:{}:{}", s.line, s.depth, s.title))
        .collect()
}

fn tags(text: &str) -> Vec<String> {
    read("a.md", text)
        .tags
        .into_iter()
        .map(|tag| tag.name)
        .collect()
}

/// Each link as its candidates, with `!` if it can be broken.
fn links(text: &str) -> Vec<String> {
    let describe = |link: Link| {
        let paths = link
            .path
            .iter()
            .chain(&link.alternative)
            .map(RelPath::to_string);
        let words: Vec<_> = paths.chain(link.within.map(|_| "!".into())).collect();
        words.join(" ")
    };
    read("plans/a.md", text)
        .links
        .into_iter()
        .map(describe)
        .collect()
}

#[test]
fn headings_are_commonmarks_on_their_true_lines() {
    let text = "---\na: 1\n# comment\n---\nOne\n===\n```\n# code\n```\n  ## *Two* ##\n> ### C#\n\nTwo\nlines\n--\n#\n#no\n## Two\n";
    assert_eq!(
        outline(text),
        [
            "5:1:One",
            "10:2:*Two*",
            "11:3:C#",
            "13:2:Two lines",
            "18:2:Two"
        ]
    );
}

#[test]
fn line_endings_and_a_bom_change_nothing() {
    let text = "---\ntags:\n  - a\ndescription: >\n  b\n  c\n---\nTitle\n=====\n- [ ] do #it\n\n[x](b.md)\n";
    let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    assert_eq!(read("a.md", &windows), read("a.md", text));
    // For grep and editors, a classic Mac file is one line.
    assert_eq!(outline(&text.replace('\n', "\r")), ["1:1:Title"]);
}

#[test]
fn a_title_comes_from_the_best_place_that_has_one() {
    for (path, text, title) in [
        (
            "a.md",
            "---\ntitle: Front\nname: n\n---\n# Heading",
            "Front",
        ),
        ("a.md", "---\nname: n\n---\n## Two\n# One", "One"),
        ("a.md", "---\nname: n\n---\n## Two", "n"),
        (
            "a.md",
            "---\ntitle: Plan: step two\n---\n",
            "Plan: step two",
        ),
        ("a.md", "+++\ntitle = \"Hugo\"\n+++\n", "Hugo"),
        (
            "a.md",
            "+++\ntitle = \"Zola\"\n[extra]\ntitle = \"no\"\n+++\n",
            "Zola",
        ),
        ("e2e-audit.md", "```\n# code\n```", "E2e Audit"),
        ("skills/doc_gardening/SKILL.md", "", "Doc Gardening"),
        (".env", "", ".env"),
        ("-", "", "-"),
    ] {
        assert_eq!(read(path, text).title, title, "{text}");
    }
}

#[test]
fn tags_are_read_however_they_are_typed() {
    for front in [
        "tags: [a, 1.10]",
        "tags: a, 1.10",
        "tags: a 1.10",
        "Tags:\n- A\n- '1.10'",
        "tags:\n\t- a\n\t- 1.10",
        "tags: #a #1.10",
        "tags: [#a, #1.10]",
        "tags:\n  - #a\n  - #1.10",
        "tags:\n- #a\n- 1.10",
        "tags: [a, 1.10",
        "title: a: b: \"c\ntags: [a, 1.10]\n  stray",
        "title: \"open\ntags:\n  - a\n  - 1.10",
    ] {
        let found = tags(&format!("---\n{front}\n---\ntext"));
        assert_eq!(found[..2], ["a", "1.10"], "{front}");
    }
    assert_eq!(
        tags("---\ntags: [a]\n\n# Never closed\n\nProse.\n\n---\n"),
        ["a"]
    );
    assert_eq!(
        tags("---\ntags: [machine learning]\n---\n"),
        ["machine learning"]
    );
    assert!(tags("---\ntags: # none yet\n---\n").is_empty());
}

#[test]
fn a_horizontal_rule_is_no_front_matter() {
    assert_eq!(outline("---\n# One\n\ntext\n\n---\n"), ["2:1:One"]);
    assert_eq!(
        outline("---\n\n# Plan: one\n\ntext\n\n---\n"),
        ["3:1:Plan: one"]
    );
}

#[test]
fn metadata_is_flattened_and_stays_text() {
    let found = read("a.md", "---\na:\n  b: [1.10, nan]\n  c: ~\nd: 007\n---\n").metadata;
    let found: Vec<_> = found
        .iter()
        .map(|it| (&*it.key, &*it.value, it.number))
        .collect();
    assert_eq!(
        found,
        [
            ("a.b", "1.10", Some(1.1)),
            ("a.b", "nan", None),
            ("d", "007", Some(7.0))
        ]
    );
}

#[test]
fn toml_front_matter_is_read_as_toml() {
    let text = "+++\ntitle = 'a = b: c' # why\nbad = \ntags = [\n  \"x\",\n  \"y\",\n]\nv = 1.10\n[extra]\nby = { name = \"\"\"Z\"\"\" }\n+++\n";
    let found = read("a.md", text);
    assert_eq!(found.title, "a = b: c");
    let tags: Vec<_> = found
        .tags
        .iter()
        .map(|tag| (tag.line, &*tag.name))
        .collect();
    assert_eq!(tags, [(5, "x"), (6, "y")]);
    let last = [("v", "1.10"), ("extra.by.name", "Z")];
    assert!(
        found
            .metadata
            .ends_with(&last.map(|(key, value)| facts::Property::new(key, value)))
    );
}

#[test]
fn inline_tags_are_words_and_not_code_numbers_or_colours() {
    let text = "#One #a/b_c_d, #e2e #Cafe\u{301}.\n\n`#code` x#y #12 #fff #1a2b3c #include \\#no [#link](u)\n\n    #indented\n";
    assert_eq!(tags(text), ["one", "a/b_c_d", "e2e", "café"]);
    let text = "#_draft #2024-01 #idea💡, #2024 #3-4 #--";
    assert_eq!(tags(text), ["_draft", "2024-01", "idea💡"]);
}

#[test]
fn tasks_are_found_in_any_list_but_not_in_code() {
    let tasks = read(
        "a.md",
        "- [ ] one\n  1. [X] `two`\n\n* [ ] loose\n\n* b\n```\n- [ ] no\n```\n",
    )
    .tasks;
    let found: Vec<_> = tasks
        .iter()
        .map(|task| (task.line, task.done, &*task.text))
        .collect();
    assert_eq!(
        found,
        [(1, false, "one"), (2, true, "`two`"), (4, false, "loose")]
    );
}

#[test]
fn any_mark_makes_a_task_which_is_open_unless_ticked_or_cancelled() {
    let text = "- [/] a\n\t- [>] b\n> 1) [-] c\n\n- [✓] d\n- [x](link)\n- [ab] no\n- [[a]] no\n- no [ ] box\n";
    let tasks = read("a.md", text).tasks;
    let found: Vec<_> = tasks
        .iter()
        .map(|task| (task.line, task.done, &*task.text))
        .collect();
    assert_eq!(
        found,
        [
            (1, false, "a"),
            (2, false, "b"),
            (3, true, "c"),
            (5, false, "d")
        ]
    );
}

#[test]
fn a_links_candidates_follow_from_its_text() {
    for (text, expected) in [
        ("[x](b%20c.md#top)", &["plans/b c.md !"][..]),
        ("![x][r]\n\n[r]: <../p.png>", &["p.png !"]),
        (
            "[x](../../docs/a.md) <https://a.b/c> [x](mailto:a@b)",
            &["", "", ""],
        ),
        ("[x](#top) a[^1]\n\n[^1]: word", &[]),
        (
            "[x](../indexes/views/tasks.txt)",
            &["indexes/views/tasks.txt"],
        ),
        ("[[Note#part|label]]", &["plans/Note.md Note.md !"]),
        ("`agent-workspace/memory/a.md:12`", &["memory/a.md !"]),
        ("`memory/a.md`", &["plans/memory/a.md memory/a.md !"]),
        ("`apps/web/a.ts`", &["plans/apps/web/a.ts apps/web/a.ts"]),
        (
            "`memory/*.md` `memory/daily/YYYY-MM-DD.md` `v1.2` `a b.md` `/etc/x` `agent-workspace/`",
            &[],
        ),
        ("[`b.md`](b.md)", &["plans/b.md !"]),
    ] {
        assert_eq!(links(text), expected, "{text}");
    }
}

#[test]
fn links_do_not_climb_out_of_an_archives_volume() {
    let layout = Layout {
        contract_root: RelPath::new("workspace/agent-workspace").unwrap(),
    };
    let file = layout.contract_root.join("a.md");
    let found = facts(
        &layout,
        &file,
        "[x](../b.md) [x](../../c.md) `agent-workspace/d.md`",
    )
    .links;
    let paths: Vec<_> = found
        .iter()
        .map(|link| link.path.as_ref().map(RelPath::to_string))
        .collect();
    assert_eq!(
        paths,
        [
            Some("workspace/b.md".into()),
            None,
            Some("workspace/agent-workspace/d.md".into())
        ]
    );
}

#[test]
fn terminal_codes_are_hidden_and_move_no_byte() {
    for (path, text) in [
        ("a.log", "\x1b[1;31mre\x1b[m\x1b[Ktry\x1b(B\x1b[2Cnow"),
        ("a.ipynb", r"\u001b[1;31mre\u001B[mtry\u001b[2Cnow"),
    ] {
        let format = format_of(&RelPath::new(path).unwrap(), b"").unwrap();
        let read = &format.blocks(text.as_bytes())[0].text;
        assert_eq!(
            (&*unpadded(read), read.len()),
            (&b"retry now"[..], text.len())
        );
    }
}

#[test]
fn facts_past_the_limit_are_left_out_and_named() {
    let found = read("a.md", &"#a ".repeat(500_010));
    assert_eq!((found.tags.len(), found.limit.is_some()), (500_000, true));
}

#[test]
fn a_text_of_many_windows_loses_and_repeats_nothing() {
    let filler = "word ".repeat(200);
    let fence = format!(
        "```\n{}```\n",
        format!("# code\n\n- [ ] {filler}\n").repeat(5000)
    );
    let part = format!(
        "Title\n===\n\n{}\n{fence}#tag é\n\n",
        format!("- [ ] a\n\n  {filler}\n").repeat(5000)
    );
    let found = read("a.md", &part.repeat(2));
    let lines: Vec<_> = found
        .sections
        .iter()
        .map(|section| section.line as usize)
        .collect();
    assert_eq!(
        lines,
        Vec::from_iter((0..2).map(|index| 1 + index * part.lines().count()))
    );
    assert_eq!((found.tasks.len(), found.tags.len()), (10_000, 2));
}

proptest! {
    #[test]
    fn no_text_panics_or_gives_a_line_that_is_not_there(
        parts in prop::collection::vec(prop::sample::select(&[
            "---\n", "+++\n", "\n", "\r", "\r\n", "# ", "#", "é", "a", ": ", "tags", " ", "\t", "- ", "[ ] ", "[", "]",
            "[[", "]]", "(", ")", "`", "```", "../", "/", "|", "!", "\\", "===", "> ", "\"", "{", "&a", "*", "%00", "\0", "^",
        ][..]), 0..40),
    ) {
        let text = parts.concat();
        let found = read("a/b.md", &text);
        let lines = found.sections.iter().map(|section| section.line)
            .chain(found.tasks.iter().map(|task| task.line))
            .chain(found.tags.iter().map(|tag| tag.line))
            .chain(found.links.iter().map(|link| link.line));
        for line in lines {
            prop_assert!((1..=text.split('\n').count()).contains(&(line as usize)));
        }
    }
}
