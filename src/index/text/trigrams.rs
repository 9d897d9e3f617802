//! Which three-byte sequences does a text hold? They tell grep where a match cannot be.
//!
//! Bytes fall into 64 classes that ignore ASCII case, so the set of all trigrams fits the
//! processor's first cache. Bytes that share a class only ever add candidates.

/// How many trigrams there are.
pub const COUNT: usize = 1 << 18;

static CLASS: [u8; 256] = {
    let common = b"abcdefghijklmnopqrstuvwxyz0123456789 _-.,:;/\\\"'()[]{}<>=*#&+\t";
    let mut table = [0; 256];
    let mut byte = 0;
    while byte < table.len() {
        // A UTF-8 continuation byte carries exactly six bits.
        table[byte] = if byte >= 128 {
            byte % 64
        } else {
            61 + byte % 3
        } as u8;
        byte += 1;
    }
    let mut class = 0;
    while class < common.len() {
        table[common[class] as usize] = class as u8;
        table[common[class].to_ascii_uppercase() as usize] = class as u8;
        class += 1;
    }
    table
};

/// The class of a byte.
pub fn class(byte: u8) -> u8 {
    CLASS[usize::from(byte)]
}

/// The dictionary key of a trigram: its three classes.
pub fn key(trigram: u32) -> [u8; 3] {
    [trigram >> 12, trigram >> 6, trigram].map(|class| class as u8 & 63)
}

/// Calls `found` once for each distinct trigram of `text`.
pub fn distinct(text: &[u8], mut found: impl FnMut(u32)) {
    let [first, second, rest @ ..] = text else {
        return;
    };
    let mut seen = [0_u64; COUNT / 64];
    let mut pair = usize::from(class(*first)) << 6 | usize::from(class(*second));
    for &byte in rest {
        let last = class(byte) & 63;
        seen[pair % (COUNT / 64)] |= 1 << last;
        pair = pair << 6 | usize::from(last);
    }
    for (pair, mut lasts) in seen.into_iter().enumerate() {
        while lasts != 0 {
            found((pair as u32) << 6 | lasts.trailing_zeros());
            lasts &= lasts - 1;
        }
    }
}
