//! Downloads the model's files. Nothing else in workfs uses the network.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use ureq::Agent;
use ureq::http::StatusCode;
use ureq::tls::{RootCerts, TlsConfig};

use super::model::{NAME, Published, REVISION};
use crate::{Context, Error, Result};

const HUB: &str = "https://huggingface.co";

/// How long a server may stay silent.
const TIMEOUT: Duration = Duration::from_secs(60);

/// The checked content of `file`. It is collected in `dir`, where a later call finds it and asks
/// only for the rest.
pub fn fetch(file: &Published, dir: &Path, progress: &dyn Fn(u64)) -> Result<Vec<u8>> {
    // The Hub's own clients take a mirror from the same variable.
    let hub = std::env::var("HF_ENDPOINT").ok();
    let hub = hub.as_deref().filter(|hub| !hub.is_empty()).unwrap_or(HUB);
    let hub = hub.trim_end_matches('/');
    let url = format!("{hub}/{NAME}/resolve/{REVISION}/{}", file.name);
    let path = dir.join(format!("{}.part", file.name));
    loop {
        let is_resumed = path.exists();
        complete(&url, file.size, &path, progress)?;
        if let Some(bytes) = file.read(&path)? {
            return Ok(bytes);
        }
        fs::remove_file(&path)?;
        // If it was resumed, the fault may lie in the part that was here.
        if !is_resumed {
            return Err(Error::other(format!(
                "{url} has the wrong SHA-256 digest; nothing was installed"
            )));
        }
    }
}

/// Appends to `path` what it lacks of the first `size` bytes at `url`.
fn complete(url: &str, size: u64, path: &Path, progress: &dyn Fn(u64)) -> Result<()> {
    let writing = || format!("cannot write {}", path.display());
    let failed = |cause: &dyn std::fmt::Display| {
        Error::other(format!(
            "cannot download {url}: {cause}; run the command again to resume, or use --from DIR"
        ))
    };
    let mut done = path.metadata().map_or(0, |metadata| metadata.len());
    if done >= size {
        return Ok(());
    }
    let request = agent().get(url).header("Range", format!("bytes={done}-"));
    let response = request.call().map_err(|error| match error {
        ureq::Error::Io(error) => failed(&Error::from(error)),
        error => failed(&error),
    })?;
    let file = File::options().append(true).create(true).open(path);
    let mut file = file.with_context(writing)?;
    if response.status() != StatusCode::PARTIAL_CONTENT {
        file.set_len(0).with_context(writing)?;
        done = 0;
    }
    let mut body = response.into_body().into_reader().take(size - done);
    let mut buffer = vec![0; 256 << 10];
    loop {
        progress(done);
        let read = body.read(&mut buffer);
        match read.map_err(|error| failed(&Error::from(error)))? {
            0 => return Ok(()),
            count => {
                file.write_all(&buffer[..count]).with_context(writing)?;
                done += count as u64;
            }
        }
    }
}

fn agent() -> Agent {
    #[expect(
        deprecated,
        reason = "it lacks post-quantum ciphers, which public files do not need"
    )]
    let provider = rustls::crypto::ring::default_provider();
    let tls = TlsConfig::builder()
        .root_certs(RootCerts::PlatformVerifier)
        .unversioned_rustls_crypto_provider(Arc::new(provider));
    Agent::config_builder()
        .tls_config(tls.build())
        .user_agent(concat!("workfs/", env!("CARGO_PKG_VERSION")))
        .timeout_connect(Some(TIMEOUT))
        .timeout_per_read(Some(TIMEOUT))
        .build()
        .into()
}
