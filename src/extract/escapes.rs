//! Replaces escapes by what they stand for. No byte moves, so a match keeps its column.

use std::borrow::Cow;
use std::iter;

use bstr::ByteSlice;

/// Fills the room that an escape took. It is invisible inside a word.
pub const PAD: u8 = 0x7f;

/// Starts a terminal code.
const ESCAPE: u8 = 0x1b;

/// No real terminal code has more parameters.
const MAX_CODE: usize = 64;

/// `text` as it is shown: without [`PAD`].
pub fn unpadded(text: &[u8]) -> Cow<'_, [u8]> {
    match memchr::memchr(PAD, text) {
        Some(_) => text.replace([PAD], "").into(),
        None => text.into(),
    }
}

/// `text` without the codes that colour it or move a terminal's cursor.
pub fn hide_terminal_codes(mut text: Cow<'_, [u8]>) -> Cow<'_, [u8]> {
    let mut at = 0;
    while let Some(found) = memchr::memchr(ESCAPE, &text[at..]) {
        at += found;
        let Some((length, parts_words)) = terminal_code(&text[at + 1..]) else {
            at += 1;
            continue;
        };
        let room = &mut text.to_mut()[at..=at + length];
        room.fill(PAD);
        room[0] = if parts_words { b' ' } else { PAD };
        at += length + 1;
    }
    text
}

/// The length of the code that follows an ESC, and whether the text on its two sides is shown apart.
/// A colour can change inside a word, as where grep marks a match.
fn terminal_code(code: &[u8]) -> Option<(usize, bool)> {
    match code {
        [b'[', rest @ ..] => {
            let parameters = rest
                .iter()
                .take(MAX_CODE)
                .take_while(|byte| matches!(byte, b'0'..=b'?'))
                .count();
            let command = rest
                .get(parameters)
                .filter(|byte| byte.is_ascii_alphabetic())?;
            Some((parameters + 2, !matches!(command, b'm' | b'K')))
        }
        // `tput sgr0` chooses the character set too.
        [b'(', b'B', ..] => Some((2, false)),
        [b'7' | b'8' | b'M' | b'c', ..] => Some((1, true)),
        _ => None,
    }
}

/// JSON text with its escapes replaced by what they stand for, and without terminal codes.
pub fn unescape(json: &[u8]) -> Cow<'_, [u8]> {
    let mut text = Cow::Borrowed(json);
    let mut at = 0;
    while let Some(found) = memchr::memchr(b'\\', &json[at..]) {
        at += found;
        let Some((meant, length)) = decode_escape(&json[at..]) else {
            at += 1;
            continue;
        };
        let room = &mut text.to_mut()[at..at + length];
        room.fill(PAD);
        // An escaped line break must not start a line.
        if meant.is_control() { ' ' } else { meant }.encode_utf8(room);
        if meant == char::from(ESCAPE) && terminal_code(&json[at + length..]).is_some() {
            room.fill(PAD);
            room[length - 1] = ESCAPE;
        }
        at += length;
    }
    hide_terminal_codes(text)
}

fn decode_escape(text: &[u8]) -> Option<(char, usize)> {
    let unit = |at: usize| {
        let digits = text.get(at..at + 6)?.strip_prefix(b"\\u")?;
        u16::from_str_radix(digits.to_str().ok()?, 16).ok()
    };
    match *text.get(1)? {
        literal @ (b'"' | b'\\' | b'/') => Some((literal.into(), 2)),
        b'b' | b'f' | b'n' | b'r' | b't' => Some((' ', 2)),
        _ => {
            let meant = char::decode_utf16(iter::once(unit(0)?).chain(unit(6))).next()?;
            Some(meant.map_or((' ', 6), |meant| (meant, 6 * meant.len_utf16())))
        }
    }
}
