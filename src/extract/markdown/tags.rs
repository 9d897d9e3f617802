//! Tags: `#word` in the text, and the `tags` of the front matter.

use unicode_normalization::char::is_combining_mark;

use crate::extract::facts::composed;

/// C that was pasted without a fence.
const DIRECTIVES: [&str; 10] = [
    "define", "elif", "else", "endif", "if", "ifdef", "ifndef", "include", "pragma", "undef",
];

/// The form in which a tag is stored and compared: lower case, composed and without its `#`.
pub fn tag_name(written: &str) -> String {
    composed(written.trim().trim_start_matches('#').to_lowercase())
}

/// The tag whose `#` is at `hash` in `text`, if it is one.
pub(super) fn inline(text: &str, hash: usize) -> Option<String> {
    if text[..hash].ends_with(|before: char| !before.is_whitespace()) {
        return None;
    }
    let rest = &text[hash + 1..];
    let is_part = |c: char| c.is_alphanumeric() || is_combining_mark(c) || "-_/".contains(c);
    let word = &rest[..rest.find(|c| !is_part(c)).unwrap_or(rest.len())];
    let word = word.trim_end_matches(['-', '_', '/']);
    // `#12` and `#3/#4` are issue numbers.
    let is_tag = word.starts_with(char::is_alphanumeric) && word.contains(char::is_alphabetic);
    (is_tag && !is_colour(word) && !DIRECTIVES.contains(&word)).then(|| tag_name(word))
}

/// `#1a2b3c` and `#fff` are colours, but `#facade` and `#e2e` are words.
fn is_colour(word: &str) -> bool {
    let digits = word.as_bytes();
    digits.iter().all(u8::is_ascii_hexdigit)
        && match digits.len() {
            3 => digits[0].is_ascii_digit() || digits[0] == digits[1],
            6 | 8 => digits.iter().any(u8::is_ascii_digit) || digits[0] == digits[1],
            _ => false,
        }
}

/// The tags in one front matter value: `a, b`, or `a b` where it is not an item of a list.
pub(super) fn listed(value: &str, in_list: bool) -> impl Iterator<Item = String> {
    let at_spaces = value.starts_with('#') || !(in_list || value.contains(','));
    value
        .split(move |c: char| ",[]".contains(c) || (at_spaces && c.is_whitespace()))
        .map(|tag| tag_name(tag.trim().trim_matches(['"', '\''])))
        .filter(|tag| !tag.is_empty())
}
