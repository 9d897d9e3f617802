//! The rules for an image's config.

use super::references::same_platform;
use crate::archive::defect::{Checked, require};
use crate::archive::json::Json;

/// What piwork wants on an image that a context runs in.
const AGENT_LABELS: [(&str, &str); 3] = [
    ("io.piwork.agent.protocol", "v2"),
    ("io.piwork.package-helper.contract", "2"),
    ("io.piwork.service-mcp.contract", "1"),
];

/// The version of the history database that an agent image reads and writes.
pub const HISTORY_SCHEMA_LABEL: &str = "io.piwork.work-history.schema";

/// Checks `config` against the image's row in the manifest.
pub fn check_config(image: Json<'_>, config: Json<'_>) -> Checked {
    same_platform(config, image.get("platform"))?;
    let rootfs = config.get("rootfs");
    require!(
        rootfs.get("type").str() == "layers",
        "rootfs.type must be \"layers\""
    );
    let ids = rootfs.get("diff_ids");
    let wanted = image
        .list("layers")
        .map(|layer| format!("sha256:{}", layer.str()));
    require!(
        ids.is_array() && ids.items().map(Json::str).eq(wanted),
        "rootfs.diff_ids differs from the image's layers"
    );

    let [labels, entrypoint, user] =
        ["Labels", "Entrypoint", "User"].map(|name| config.get("config").get(name));
    require!(
        labels.is_null() || labels.is_object() && labels.members().all(|(_, v)| v.is_string()),
        "config.Labels must map to strings"
    );
    require!(
        entrypoint.is_null() || entrypoint.is_array() && entrypoint.items().all(Json::is_string),
        "config.Entrypoint must be an array of strings"
    );
    require!(
        user.is_null() || user.is_string(),
        "config.User must be a string"
    );
    Ok(())
}

/// Why piwork would refuse a Work whose agent runs in the image `key`, if it would.
pub fn refusal(key: &str, config: Json<'_>) -> Option<String> {
    let labels = config.get("config").get("Labels");
    let has_labels = AGENT_LABELS
        .iter()
        .all(|(name, value)| labels.get(name).str() == *value);
    (!has_labels).then(|| {
        format!(
            "piwork refuses this archive, since image {key} lacks its agent labels; export the \
             workspace with --base and an archive that piwork wrote"
        )
    })
}
