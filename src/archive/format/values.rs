//! The numbers and strings that members of the format may hold.

use crate::Digest;
use crate::archive::json::MAX_INTEGER;
use crate::archive::json::shape::Shape::{self, *};

pub const COUNT: Shape = Int(0, MAX_INTEGER);
pub const REVISION: Shape = Int(1, MAX_INTEGER);
pub const NAME: Shape = Text(1, 128);
pub const KEY: Shape = Pattern("a key such as c-000001", |text| is_slug(text, 64));
pub const HEX: Shape = Pattern("64 lower-case hex digits", is_hex);
pub const TIME: Shape = Pattern("a time such as 2026-01-31T12:00:00Z", is_time);
pub const IDENT: Shape = Pattern("up to 128 letters, digits and . _ : -", is_ident);
pub const ID: Shape = Pattern("16 to 128 letters, digits and hyphens", |text| {
    (16..=128).contains(&text.len()) && is_made_of(text, u8::is_ascii_alphanumeric, b"-")
});
pub const SKILL: Shape = Pattern("up to 64 lower-case letters, digits and hyphens", |text| {
    text.len() <= 64 && is_word(text, is_lower_or_digit, b"-")
});
pub const PACKAGE: Shape = Pattern("an npm package name", |text| {
    text.len() <= 214 && is_package(text)
});
pub const SHA: Shape = Pattern("sha256: and 64 lower-case hex digits", |text| {
    text.strip_prefix("sha256:").is_some_and(is_hex)
});
pub const TOOL: Shape = Pattern("a tool's name, or package:NAME:TOOL", is_tool);
pub const LINUX: Shape = OneOf(&["linux"]);
pub const LABEL: Shape = Text(1, 64);
pub const LONG_TEXT: Shape = Text(1, 4096);
pub const UTC_TIME: Shape = Pattern("a real UTC time", is_utc_time);

/// The lists of a package's inventory.
pub const RESOURCE_KINDS: [&str; 4] = ["extensions", "skills", "prompts", "themes"];
/// The roles of the two volumes, in their order.
pub const VOLUME_ROLES: [&str; 2] = ["agent-private", "workspace"];

fn is_lower_or_digit(byte: &u8) -> bool {
    byte.is_ascii_lowercase() || byte.is_ascii_digit()
}

fn is_made_of(text: &str, class: fn(&u8) -> bool, extra: &[u8]) -> bool {
    text.bytes()
        .all(|byte| class(&byte) || extra.contains(&byte))
}

/// One character of `class`, then any number of those or of `extra`.
fn is_word(text: &str, class: fn(&u8) -> bool, extra: &[u8]) -> bool {
    text.as_bytes().first().is_some_and(class) && is_made_of(text, class, extra)
}

pub fn is_slug(text: &str, longest: usize) -> bool {
    text.len() <= longest
        && text.starts_with(|first: char| first.is_ascii_lowercase())
        && is_made_of(text, is_lower_or_digit, b"-")
}

fn is_hex(text: &str) -> bool {
    Digest::from_hex(text).is_some()
}

fn is_ident(text: &str) -> bool {
    text.len() <= 128 && is_word(text, u8::is_ascii_alphanumeric, b"._:-")
}

fn is_package(text: &str) -> bool {
    let is_part = |part| is_word(part, is_lower_or_digit, b"._-");
    match text.strip_prefix('@').and_then(|rest| rest.split_once('/')) {
        Some((scope, name)) => is_part(scope) && is_part(name),
        None => is_part(text),
    }
}

fn is_tool(text: &str) -> bool {
    let Some(rest) = text.strip_prefix("package:") else {
        return is_ident(text);
    };
    rest.split_once(':').is_some_and(|(package, tool)| {
        text.len() <= 512
            && is_package(package)
            && (1..=64).contains(&tool.len())
            && is_made_of(tool, u8::is_ascii_alphanumeric, b"_-")
    })
}

/// What follows `template` at the start of `text`, where a `0` in it stands for any digit.
fn after_template<'a>(text: &'a str, template: &str) -> Option<&'a str> {
    let (start, rest) = text.split_at_checked(template.len())?;
    let fits = |(byte, wanted): (u8, u8)| byte == wanted || wanted == b'0' && byte.is_ascii_digit();
    start
        .bytes()
        .zip(template.bytes())
        .all(fits)
        .then_some(rest)
}

fn is_time(text: &str) -> bool {
    (20..=40).contains(&text.chars().count()) && after_template(text, "0000-00-00T").is_some()
}

fn is_utc_time(text: &str) -> bool {
    let Some(rest) = after_template(text, "0000-00-00T00:00:00") else {
        return false;
    };
    let whole = &text[..text.len() - rest.len()];
    let is_fraction = |text: &str| {
        text.strip_prefix('.')
            .is_some_and(|digits| is_word(digits, u8::is_ascii_digit, b""))
    };
    rest.strip_suffix('Z')
        .is_some_and(|rest| rest.is_empty() || is_fraction(rest))
        && !whole.ends_with("60")
        && whole.parse::<jiff::civil::DateTime>().is_ok()
}
