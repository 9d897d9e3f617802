//! Archives and imported Works, described for people.

use std::fmt::Display;
use std::io::{self, Write};
use std::path::Path;

use anstyle::Style;
use bytesize::ByteSize;
use serde_json::Value;

use crate::RelPath;
use crate::archive::{ImportReport, Remnant, Secrets, Summary};
use crate::cli::count;
use crate::escape::Escaped;

pub fn summary(summary: &Summary, out: &mut impl Write) -> io::Result<()> {
    let counts = &summary.counts;
    let (size, restored) = (ByteSize(summary.size), ByteSize(summary.restored_bytes));
    let version = summary.format_version;
    row(out, "name", &summary.source_name)?;
    row(
        out,
        "format",
        format!("V{version}, {size}; {restored} restored"),
    )?;
    if let Some(digest) = summary.digest {
        row(out, "sha256", digest)?;
    }
    let contents = [
        count(counts.entries, "entry", "entries"),
        count(counts.contexts as u64, "context", "contexts"),
        count(counts.services as u64, "service", "services"),
        count(counts.images as u64, "image", "images"),
        count(counts.blobs as u64, "blob", "blobs"),
    ];
    row(out, "holds", contents.join(", "))?;
    let packages = summary
        .packages
        .iter()
        .map(|package| match &package.version {
            Some(version) => format!("{} {version}", package.name),
            None => package.name.clone(),
        });
    row(out, "packages", list(packages))?;
    requirements(summary, out)?;
    let checked = match summary.integrity_verified {
        true => "structure and all content",
        false => "structure only; the content was skipped",
    };
    row(out, "checked", checked)
}

pub fn imported(report: &ImportReport, dir: &Path, out: &mut impl Write) -> io::Result<()> {
    let summary = &report.inspection.summary;
    let (name, dir) = (&summary.source_name, dir.display());
    row(out, "imported", format!("{name} into {dir}, stopped"))?;
    row(out, "id", &report.id)?;
    let desired = &report.desired;
    let contexts = match &report.active {
        None => format!("{desired} desired, none active yet"),
        Some(active) if active == desired => format!("{active} active"),
        Some(active) => format!("{active} active, {desired} desired and not applied"),
    };
    row(out, "contexts", contexts)?;
    requirements(summary, out)?;
    let needs = &report.needs;
    let quota = [
        format!("{} CPU", needs.cpu_millis as f64 / 1000.0),
        format!("{} of memory", ByteSize(needs.memory_bytes)),
        count(needs.service_slots, "service", "services"),
        count(needs.volume_slots, "volume", "volumes"),
    ];
    row(out, "quota", quota.join(", "))
}

/// What an installation must have in order to run the Work.
fn requirements(summary: &Summary, out: &mut impl Write) -> io::Result<()> {
    let platform = ["os", "architecture", "variant"].map(|name| summary.platform[name].as_str());
    let platform: Vec<_> = platform.into_iter().flatten().collect();
    row(out, "platform", platform.join("/"))?;
    let rows = |name: &str| {
        summary.binding_requirements[name]
            .as_array()
            .into_iter()
            .flatten()
    };
    let text = |row: &Value, name: &str| row[name].as_str().unwrap_or_default().to_owned();
    let models = rows("models").map(|model| {
        let name = format!("{}/{}", text(model, "provider"), text(model, "model"));
        match model["baseUrl"].as_str() {
            Some(url) => format!("{name} at {url}"),
            None => name,
        }
    });
    row(out, "models", list(models))?;
    let secrets = list(rows("secrets").map(|secret| text(secret, "key")));
    row(
        out,
        "secrets",
        format!("{secrets} needed; `workfs view secrets` looks for those in its files"),
    )
}

pub fn remnant(remnant: &Remnant) -> String {
    let paths = |paths: &[RelPath]| list(paths.iter().map(RelPath::to_string));
    let (gone, left) = (paths(&remnant.gone), paths(&remnant.left));
    format!("the bytes that were in {gone} are still in the archive, as {left}")
}

/// One warning for each file and repository, up to a screenful of each.
pub fn secrets(secrets: &Secrets) -> impl Iterator<Item = String> {
    let files = secrets.files.iter().map(|(path, kind)| {
        format!("{path} seems to hold a secret ({kind}), and is in the archive")
    });
    let repositories = secrets.repositories.iter().map(|path| {
        format!("{path} is in the archive, and its history was not searched for secrets")
    });
    let more_files = "more files seem to hold secrets";
    abridged(files, more_files).chain(abridged(repositories, "more repositories are in it"))
}

fn abridged(
    lines: impl ExactSizeIterator<Item = String>,
    others: &str,
) -> impl Iterator<Item = String> {
    const MOST_LINES: usize = 50;
    let left_out = lines.len().saturating_sub(MOST_LINES);
    lines
        .take(MOST_LINES)
        .chain((left_out > 0).then(|| format!("{left_out} {others}")))
}

fn row(out: &mut impl Write, label: &str, value: impl Display) -> io::Result<()> {
    let (bold, value) = (Style::new().bold(), value.to_string());
    writeln!(
        out,
        "{bold}{label:<9}{bold:#} {}",
        Escaped(value.as_bytes())
    )
}

fn list(items: impl Iterator<Item = String>) -> String {
    let joined = items.collect::<Vec<_>>().join(", ");
    if joined.is_empty() {
        "none".into()
    } else {
        joined
    }
}
