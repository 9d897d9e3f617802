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

/// The tag whose `#` is at `hash` in `text`, if it is one. A vault has Obsidian's rule: any word
/// but a number. Elsewhere, a `#` has other common uses.
pub(super) fn inline(text: &str, hash: usize, in_vault: bool) -> Option<String> {
    let before = text[..hash].trim_end_matches(|c| in_vault && "*=~".contains(c));
    if before.ends_with(|c: char| !c.is_whitespace()) {
        return None;
    }
    let rest = &text[hash + 1..];
    let is_part = |c: char| is_letter(c) || c.is_numeric() || "-_/".contains(c);
    let word = &rest[..rest.find(|c| !is_part(c)).unwrap_or(rest.len())];
    if in_vault {
        let word = word.trim_end_matches('/');
        return word
            .contains(|c: char| !c.is_ascii_digit())
            .then(|| tag_name(word));
    }
    let word = word.trim_end_matches(['-', '_', '/']);
    // `#12` and `#3-4` are issue numbers.
    let is_tag = !word.starts_with(['-', '/']) && (word.contains(is_letter) || is_month(word));
    (is_tag && !is_colour(word) && !DIRECTIVES.contains(&word)).then(|| tag_name(word))
}

/// A letter of any script, a mark on one, or part of an emoji.
fn is_letter(c: char) -> bool {
    let is_emoji = matches!(u32::from(c), 0x200d | 0x2300..=0x23ff | 0x2600..=0x27bf | 0x2b00..=0x2bff | 0x1f000..=0x1faff);
    c.is_alphabetic() || is_combining_mark(c) || is_emoji
}

/// `2024-01` or `2024/01/15`.
fn is_month(word: &str) -> bool {
    matches!(
        word.as_bytes(),
        [b'1' | b'2', _, _, _, b'-' | b'/', b'0' | b'1', _]
            | [
                b'1' | b'2',
                _,
                _,
                _,
                b'-' | b'/',
                b'0' | b'1',
                _,
                b'-' | b'/',
                _,
                _
            ]
    )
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
