//! Files whose contents workfs must not keep once they are gone: `.env` files and private keys.

use std::sync::LazyLock;

use bstr::ByteSlice;
use regex::bytes::Regex;

/// Whether a file of this name holds secrets, whatever its bytes look like.
pub fn is_confidential_name(name: &[u8]) -> bool {
    let ssh_keys = ["id_rsa", "id_dsa", "id_ecdsa", "id_ed25519"];
    let key_stores = [".p12", ".pfx", ".jks", ".keystore"];
    super::secrets::is_env_file(name)
        || ssh_keys.iter().any(|key| name == key.as_bytes())
        || key_stores.iter().any(|suffix| name.ends_with_str(suffix))
}

/// Whether `content` holds a private key of PEM, OpenPGP, PuTTY or age.
pub fn has_private_key(content: &[u8]) -> bool {
    static KEY: LazyLock<Regex> = LazyLock::new(|| {
        let pattern = concat!(
            r"-----BEGIN [A-Z0-9 ]{0,20}PRIVATE KEY[A-Z ]{0,6}-----",
            r"|PuTTY-User-Key-File-[0-9]:",
            r"|AGE-SECRET-KEY-1[A-Z0-9]{58}",
        );
        Regex::new(pattern).expect("the pattern is valid")
    });
    KEY.is_match(content)
}
