//! Shows strangers' bytes as one line of inert text.

use std::fmt::{self, Write};

/// Displays bytes with control characters (but tabs) and invalid UTF-8 as `\n` or `\xNN`, so that
/// they can neither start a new line nor command a terminal.
pub struct Escaped<'a>(pub &'a [u8]);

impl fmt::Display for Escaped<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for chunk in self.0.utf8_chunks() {
            let mut rest = chunk.valid();
            while let Some((at, control)) = rest.char_indices().find(|&(_, c)| is_active(c)) {
                f.write_str(&rest[..at])?;
                match control {
                    '\n' => f.write_str("\\n")?,
                    '\r' => f.write_str("\\r")?,
                    _ => write!(f, "\\x{:02x}", u32::from(control))?,
                }
                rest = &rest[at + control.len_utf8()..];
            }
            f.write_str(rest)?;
            for byte in chunk.invalid().escape_ascii() {
                f.write_char(byte.into())?;
            }
        }
        Ok(())
    }
}

fn is_active(c: char) -> bool {
    c.is_control() && c != '\t'
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn controls_and_invalid_bytes_become_visible() {
        let shown = Escaped(b"a\nb\x1b[2J\tc\xff\xc3\xa9\xc2\x9b").to_string();
        assert_eq!(shown, "a\\nb\\x1b[2J\tc\\xffé\\x9b");
    }
}
