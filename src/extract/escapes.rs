//! Replaces escapes by what they stand for. No byte moves, so a match keeps its column.

use std::borrow::Cow;
use std::iter;

use bstr::ByteSlice;

/// Fills the room that a JSON escape took. It is invisible inside a word.
pub const PAD: u8 = 0x7f;

/// JSON text with its escapes replaced by what they stand for, padded so that no byte moves.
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
        at += length;
    }
    text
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
