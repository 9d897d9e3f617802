//! What is a word? The indexer and the query parser share these rules.
//!
//! Text is cut into runs by a byte table, which is all that plain ASCII needs, and runs are cut
//! into words by character. Each word takes one position.

use std::iter;
use std::ops::Range;

use bstr::ByteSlice;
use unicode_normalization::UnicodeNormalization;
use unicode_normalization::char::is_combining_mark;

use crate::extract::PAD;

/// Longer words are indexed and asked for by their start. A SHA-512 in hex just fits.
const MAX_WORD: usize = 128;

/// Unbroken base64 of this length is an image or the like, and would flood the dictionary.
const MIN_ENCODED: usize = 512;

static IN_RUN: [bool; 256] = {
    let mut table = [false; 256];
    let mut byte = 0;
    while byte < table.len() {
        table[byte] = (byte as u8).is_ascii_alphanumeric() || byte >= PAD as usize;
        byte += 1;
    }
    table
};

/// The stretches of `line` that may hold words.
pub fn runs(line: &[u8]) -> impl Iterator<Item = Range<usize>> {
    let in_run = |byte: &u8| IN_RUN[usize::from(*byte)];
    let mut at = 0;
    iter::from_fn(move || {
        loop {
            let start = at + line[at..].iter().position(in_run)?;
            let rest = &line[start..];
            let length = rest.iter().position(|byte| !in_run(byte));
            let length = length.unwrap_or(rest.len());
            if length > 24 && rest.get(..MIN_ENCODED).is_some_and(is_encoded) {
                at = start + rest.iter().take_while(|byte| is_base64(byte)).count();
                continue;
            }
            at = start + length;
            return Some(start..at);
        }
    })
}

fn is_base64(byte: &u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'+' | b'/')
}

fn is_encoded(text: &[u8]) -> bool {
    text.iter().all(is_base64) && text.iter().any(u8::is_ascii_digit)
}

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Letter,
    /// A word by itself, since its script has no spaces.
    Single,
    /// Belongs to the character before it.
    Mark,
    Break,
}

fn role(c: char) -> Role {
    match u32::from(c) {
        _ if c.is_ascii_alphanumeric() => Role::Letter,
        // Padding, the soft hyphen, the joiner, Hangul's vowels and finals, and half-width voicing.
        0x7f | 0xad | 0x200d | 0x1160..=0x11ff | 0xff9e..=0xff9f => Role::Mark,
        _ if is_combining_mark(c) => Role::Mark,
        // Emoji, which notes use as status words.
        0x2600..=0x27bf | 0x2b00..=0x2bff | 0x1f000..=0x1faff => Role::Single,
        _ if !c.is_alphanumeric() => Role::Break,
        // Thai, Lao, Myanmar, Hangul, Khmer, kana and Han.
        0x0e00..=0x0eff
        | 0x1000..=0x109f
        | 0x1100..=0x115f
        | 0x1780..=0x17ff
        | 0x2e80..=0x9fff
        | 0xac00..=0xd7ff
        | 0xf900..=0xfaff
        | 0xff66..=0xffdc
        | 0x20000..=0x3ffff => Role::Single,
        _ => Role::Letter,
    }
}

/// Whether `word` is one character of a script that has no spaces.
pub fn is_unspaced(word: &str) -> bool {
    word.starts_with(|c| role(c) == Role::Single)
}

/// The words of one run.
pub fn split(run: &[u8]) -> impl Iterator<Item = Range<usize>> {
    let mut chars = run
        .char_indices()
        .map(|(start, end, c)| (start..end, role(c)))
        .peekable();
    iter::from_fn(move || {
        let (mut word, first) =
            chars.find(|(_, role)| matches!(role, Role::Letter | Role::Single))?;
        let continues = |role| role == Role::Mark || (role == Role::Letter && role == first);
        while let Some((next, _)) = chars.next_if(|(_, role)| continues(*role)) {
            word.end = next.end;
        }
        Some(word)
    })
}

/// The words of `line`, one for each position.
pub fn words(line: &[u8]) -> impl Iterator<Item = Range<usize>> {
    runs(line).flat_map(|run| {
        let offset = run.start;
        split(&line[run]).map(move |word| offset + word.start..offset + word.end)
    })
}

/// The parts of a `camelCase` word or of a version such as `v2`; none if it has only one,
/// or so many that it is no name.
pub fn camel_parts(word: &[u8]) -> Vec<&[u8]> {
    if let [b'v' | b'V', number @ ..] = word
        && number.first().is_some_and(u8::is_ascii_digit)
    {
        return vec![number];
    }
    let lower = |at: usize| word.get(at).is_some_and(u8::is_ascii_lowercase);
    let starts_part = |&at: &usize| {
        word[at].is_ascii_uppercase()
            && (lower(at - 1)
                || (word[at - 1].is_ascii_alphanumeric() && lower(at + 1) && lower(at + 2)))
    };
    let cuts: Vec<_> = (1..word.len()).filter(starts_part).take(9).collect();
    if cuts.is_empty() || cuts.len() > 8 {
        return Vec::new();
    }
    let starts = iter::once(0).chain(cuts.iter().copied());
    let ends = cuts.iter().copied().chain([word.len()]);
    starts
        .zip(ends)
        .map(|(start, end)| &word[start..end])
        .collect()
}

/// Appends `text` without case, accents or compatibility forms.
pub fn fold_into(text: &[u8], folded: &mut String) {
    if text.is_ascii() {
        let visible = text.iter().filter(|&&byte| byte != PAD);
        return folded.extend(visible.map(|byte| char::from(byte.to_ascii_lowercase())));
    }
    let mut previous = ' ';
    let is_kept = |&c: &char| {
        // The Cyrillic й is a letter of its own, although Unicode writes it as и with a breve.
        let is_short_i = std::mem::replace(&mut previous, c) == 'и' && c == '\u{306}';
        is_short_i || !is_optional_mark(c)
    };
    let plain = text.chars().nfkd().flat_map(char::to_lowercase);
    for c in plain.filter(is_kept).nfc() {
        match c {
            'ß' => folded.push_str("ss"),
            'æ' => folded.push_str("ae"),
            'œ' => folded.push_str("oe"),
            'ø' => folded.push('o'),
            'ł' => folded.push('l'),
            'đ' => folded.push('d'),
            'ı' => folded.push('i'),
            'ς' => folded.push('σ'),
            '’' => folded.push('\''),
            // Arabic and Persian letters that writers and keyboards use for one another.
            '\u{671}' => folded.push('\u{627}'),
            '\u{629}' => folded.push('\u{647}'),
            '\u{649}' | '\u{6cc}' => folded.push('\u{64a}'),
            '\u{6a9}' => folded.push('\u{643}'),
            // Their digits. Both sets start at a multiple of 16.
            '\u{660}'..='\u{669}' | '\u{6f0}'..='\u{6f9}' => {
                folded.extend(char::from_digit(u32::from(c) % 16, 10));
            }
            // Hindi writes a nasal vowel with either mark.
            '\u{901}' => folded.push('\u{902}'),
            _ => folded.push(c),
        }
    }
}

/// Whether people write the same word with and without `c`. Other marks, such as the vowels of
/// Hindi and Thai, tell words apart.
fn is_optional_mark(c: char) -> bool {
    match u32::from(c) {
        // Padding, the soft hyphen, accents, Arabic's tatweel, the nukta, the joiner and variants.
        0x7f | 0xad | 0x300..=0x36f | 0x640 | 0x93c | 0x200d | 0xfe00..=0xfe0f => true,
        // Hebrew and Arabic: vowel points, hamza, and the marks for chanting.
        0x590..=0x6ff | 0x898..=0x8ff | 0xfb1e => is_combining_mark(c),
        _ => false,
    }
}

/// `text` without case, accents or compatibility forms.
pub fn fold(text: &[u8]) -> String {
    let mut folded = String::new();
    fold_into(text, &mut folded);
    folded
}

/// Replaces `surface` with the form in which `word` is indexed.
pub fn surface_into(word: &[u8], surface: &mut String) {
    surface.clear();
    fold_into(&word[..word.len().min(MAX_WORD * 8)], surface);
    surface.truncate(surface.floor_char_boundary(MAX_WORD));
}

#[cfg(test)]
mod tests {
    use super::*;

    fn folded_words(line: &[u8]) -> Vec<String> {
        words(line).map(|word| fold(&line[word])).collect()
    }

    #[test]
    fn composed_and_decomposed_text_give_the_same_words() {
        let text = "Café—Straße がメモ 한글";
        let expected = ["cafe", "strasse", "が", "メ", "モ", "한", "글"];
        assert_eq!(folded_words(text.as_bytes()), expected);
        assert_eq!(
            folded_words(text.nfd().collect::<String>().as_bytes()),
            expected
        );
    }

    #[test]
    fn optional_marks_are_dropped_and_others_kept() {
        for (written, plain) in [
            ("كِتَاب", "كتاب"),
            ("أحمد إسلام آمن ٱلله", "احمد اسلام امن الله"),
            ("كتـــاب مدرسة مستشفى ٢٠٢٦", "كتاب مدرسه مستشفي 2026"),
            ("שָׁלוֹם בְּרֵאשִׁ֖ית", "שלום בראשית"),
            ("Ёлка мой", "елка мой"),
            ("कुल कल", "कुल कल"),
        ] {
            assert_eq!(folded_words(written.as_bytes()).join(" "), plain);
        }
    }

    #[test]
    fn an_invalid_byte_only_ends_a_word() {
        assert_eq!(folded_words(b"one\xfftwo"), ["one", "two"]);
    }

    #[test]
    fn camel_case_has_parts() {
        assert_eq!(
            camel_parts(b"parseHTTPHeader"),
            [&b"parse"[..], b"HTTP", b"Header"]
        );
        assert!(camel_parts(b"URLs").is_empty());
    }

    #[test]
    fn unescaping_moves_no_word() {
        let json = br#"{"a":"one\ntwo caf\u00e9s \ud83d\ude00 C:\\new \ud800 \q"}"#;
        let format = crate::extract::format_named(b"json").unwrap();
        let text = format.blocks(json).remove(0).text;
        assert_eq!(
            folded_words(&text),
            ["a", "one", "two", "cafes", "😀", "c", "new", "q"]
        );
        assert_eq!(
            words(&text).nth(2).unwrap().start,
            json.find("two").unwrap()
        );
    }

    #[test]
    fn embedded_base64_has_no_words() {
        let line = format!(
            "before {} after",
            "iVBORw0KGgoAAAANSUhEUgAAAAEAAAAB/".repeat(40)
        );
        assert_eq!(folded_words(line.as_bytes()), ["before", "after"]);
    }
}
