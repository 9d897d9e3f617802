//! The smallest valid Work, into which a plain directory goes as the workspace.

use serde_json::{Value, json};

use super::pool::Pool;

use crate::archive::format::tree::{self, Content, TreeEntry};
use crate::archive::json::canonical;
use crate::{RelPath, Result};

/// A manifest with one placeholder for each thing that a Work must have. Its ids and times are
/// always the same, so that two exports of a directory differ only as the directory did.
pub fn smallest_work(name: &str, pool: &mut Pool<'_>) -> Result<Value> {
    let time = "1970-01-01T00:00:00Z";
    let (context, image, model) = ("c-000001", "i-000001", "m-000001");
    let architecture = match std::env::consts::ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        other => other,
    };
    let root = [TreeEntry::bare(RelPath::root(), Content::Dir)];
    let empty_tree = pool.add_tree(tree::write(&root)?, &root);
    let no_agents = pool.add_bytes("");
    let mut add = |document: Value| pool.add_bytes(canonical(&document));
    let config = add(json!({
        "os": "linux", "architecture": architecture, "rootfs": {"type": "layers", "diff_ids": []},
    }));
    let control = add(json!({
        "version": 1, "work": {"name": name, "createdAt": time}, "operations": [], "idempotency": [],
        "configurationRevisions": [{"revision": 1, "contextKey": context}],
    }));
    let identity_map = add(json!({
        "version": 1, "sourceWorkId": "work-of-a-directory", "services": [], "operations": [],
        "contexts": [{"key": context, "sourceId": "context-of-a-directory"}],
    }));
    Ok(json!({
        "snapshotKind": "cold-full",
        "sourceName": name,
        "compatibility": {
            "os": "linux", "architecture": architecture, "variant": null, "agentProtocol": "v2",
            "workHistorySchema": 4, "storageLayout": 2, "piPackageContract": 1,
        },
        "activeContext": null,
        "desiredContext": context,
        "contexts": [{
            "key": context, "createdAt": time, "imageKey": image, "skillsTree": empty_tree,
            "agentsBlob": no_agents, "packageBindings": [],
            "configuration": {
                "modelBindingKey": model, "skills": [], "packages": [], "mcpServers": [],
                "tools": {"allowed": [], "denied": []},
                "resources": {
                    "cpuMillis": 100, "agentCpuMillis": 100, "memoryBytes": 64 << 20,
                    "agentMemoryBytes": 64 << 20, "maxServices": 0, "maxRetainedVolumes": 0,
                },
            },
        }],
        "piPackageArtifacts": [],
        "services": [],
        "quotaReservations": [{
            "subjectKind": "agent", "subjectKey": "agentd", "desiredCpuMillis": 0,
            "desiredMemoryBytes": 0, "serviceSlots": 0, "volumeSlots": 0,
        }],
        "images": [{
            "key": image, "imageId": format!("sha256:{config}"), "config": config, "layers": [],
            "platform": {"os": "linux", "architecture": architecture, "variant": null},
        }],
        "volumes": [
            {"role": "agent-private", "tree": empty_tree, "serviceRefKeys": []},
            {"role": "workspace", "tree": empty_tree, "serviceRefKeys": []},
        ],
        "bindings": {
            "models": [{"key": model, "provider": "none", "model": "none", "baseUrl": null}],
            "secrets": [],
        },
        "history": {"control": control, "sourceIdentityMap": identity_map},
    }))
}
