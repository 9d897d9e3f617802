//! Gives each input to the framing, manifest, tree and layer parsers. `scripts/fuzz` runs it.

#![no_main]

use workfs::archive::probe;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    probe::archive(bytes);
    probe::manifest(bytes);
    probe::tree(bytes);
    probe::layer(bytes);
});
