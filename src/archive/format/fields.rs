//! The members of a manifest.

use super::service::SERVICE;
use super::values::{
    COUNT, HEX, IDENT, KEY, LABEL, LINUX, LONG_TEXT, NAME, PACKAGE, SHA, SKILL, TIME, TOOL,
    UTC_TIME, VOLUME_ROLES,
};
use crate::archive::defect::Checked;
use crate::archive::json::shape::MANY;
use crate::archive::json::shape::Shape::{self, *};
use crate::archive::json::{Json, MAX_INTEGER};

/// Everything but `blobs`, which [`super::rows`] reads.
pub const MANIFEST: Shape = Object(&[
    ("formatVersion", Int(1, 2)),
    ("snapshotKind", OneOf(&["cold-full"])),
    ("createdAt", UTC_TIME),
    ("sourceName", NAME),
    ("compatibility", COMPATIBILITY),
    ("activeContext", Nullable(&KEY)),
    ("desiredContext", KEY),
    ("contexts", List(&CONTEXT, 1, MANY)),
    ("piPackageArtifacts", List(&ARTIFACT, 0, MANY)),
    ("services", List(&SERVICE, 0, MANY)),
    ("quotaReservations", List(&RESERVATION, 1, MANY)),
    ("images", List(&IMAGE, 0, MANY)),
    ("volumes", List(&VOLUME, 2, 2)),
    ("bindings", BINDINGS),
    (
        "history",
        Object(&[("control", HEX), ("sourceIdentityMap", HEX)]),
    ),
]);

const COMPATIBILITY: Shape = Object(&[
    ("os", LINUX),
    ("architecture", LABEL),
    ("variant", Nullable(&LABEL)),
    ("agentProtocol", OneOf(&["v2"])),
    ("workHistorySchema", Int(4, 8)),
    ("storageLayout", Int(2, 2)),
    ("piPackageContract", Int(1, 1)),
]);

const CONTEXT: Shape = Object(&[
    ("key", KEY),
    ("createdAt", TIME),
    ("imageKey", KEY),
    ("skillsTree", HEX),
    ("agentsBlob", HEX),
    (
        "packageBindings",
        List(&Object(&[("name", PACKAGE), ("artifactKey", SHA)]), 0, 64),
    ),
    ("configuration", CONFIGURATION),
]);

pub const CONFIGURATION: Shape = Object(&[
    ("modelBindingKey", KEY),
    ("skills", Set(&SKILL, 0, 128)),
    (
        "packages",
        List(&Object(&[("name", PACKAGE), ("enabled", Bool)]), 0, 64),
    ),
    ("tools", Object(&[("allowed", TOOLS), ("denied", TOOLS)])),
    ("resources", RESOURCES),
    ("mcpServers", List(&MCP_SERVER, 0, 128)),
]);

const TOOLS: Shape = Set(&TOOL, 0, 256);

const RESOURCES: Shape = Object(&[
    ("cpuMillis", Int(100, 128_000)),
    ("agentCpuMillis", Int(100, 128_000)),
    ("memoryBytes", Int(64 << 20, MAX_INTEGER)),
    ("agentMemoryBytes", Int(64 << 20, MAX_INTEGER)),
    ("maxServices", Int(0, 1000)),
    ("maxRetainedVolumes", Int(0, 10_000)),
]);

const MCP_SERVER: Shape = Object(&[
    ("serverId", IDENT),
    ("transport", OneOf(&["stdio", "streamable-http"])),
    ("required", Bool),
    ("command?", LONG_TEXT),
    ("url?", LONG_TEXT),
    ("args?", List(&Text(0, 4096), 0, 128)),
    ("timeoutMs?", Int(1, 300_000)),
    ("requiredServiceKey?", KEY),
    (
        "secretRefs?",
        List(&Object(&[("bindingKey", KEY), ("key?", IDENT)]), 0, 64),
    ),
]);

const BINDINGS: Shape = Object(&[
    ("models", List(&MODEL, 0, MANY)),
    (
        "secrets",
        List(
            &Object(&[("key", KEY), ("uses", List(&SECRET_USE, 1, MANY))]),
            0,
            MANY,
        ),
    ),
]);

const SECRET_USE: Shape = Object(&[
    ("contextKey", KEY),
    ("serverId", IDENT),
    ("key", Nullable(&IDENT)),
]);

const MODEL: Shape = Object(&[
    ("key", KEY),
    ("provider", Text(1, MANY)),
    ("model", Text(1, MANY)),
    ("baseUrl", Nullable(&Text(1, MANY))),
    ("api?", OneOf(&["openai-responses", "anthropic-messages"])),
    ("capabilities?", Custom(check_capabilities)),
]);

fn check_capabilities(capabilities: Json<'_>) -> Checked {
    const KIND: Shape = OneOf(&["sdk", "explicit"]);
    const BY_REFERENCE: Shape = Object(&[
        ("kind", KIND),
        ("provider", Text(1, 256)),
        ("model", Text(1, 256)),
    ]);
    const SPELLED_OUT: Shape = Object(&[("kind", KIND), ("definition", MODEL_DEFINITION)]);
    match &*capabilities.get("kind").str() {
        "sdk" => BY_REFERENCE.check(capabilities),
        _ => SPELLED_OUT.check(capabilities),
    }
}

const MODEL_DEFINITION: Shape = Object(&[
    ("reasoning", Bool),
    ("input", Set(&OneOf(&["text", "image"]), 1, 2)),
    ("contextWindow", Int(1, 10_000_000)),
    ("maxTokens", Int(1, 1_000_000)),
    (
        "thinkingLevelMap?",
        Object(&[
            ("off?", THINKING),
            ("minimal?", THINKING),
            ("low?", THINKING),
            ("medium?", THINKING),
            ("high?", THINKING),
            ("xhigh?", THINKING),
            ("max?", THINKING),
        ]),
    ),
    (
        "compat?",
        Object(&[
            ("forceAdaptiveThinking?", Bool),
            ("supportsLongCacheRetention?", Bool),
        ]),
    ),
]);

const THINKING: Shape = Nullable(&Custom(|level| match level.is_string() {
    true => LABEL.check(level),
    false => Int(0, 1_000_000).check(level),
}));

const ARTIFACT: Shape = Object(&[
    ("key", SHA),
    ("contentDigest", SHA),
    ("name", PACKAGE),
    ("version", Nullable(&Text(1, 256))),
    ("sourceKind", OneOf(&["npm", "git", "local", "zip"])),
    ("resolvedSource", LONG_TEXT),
    (
        "preparedEnvironment",
        Object(&[
            ("os", LINUX),
            ("architecture", LABEL),
            ("variant", Nullable(&LABEL)),
            ("nodeAbi", LABEL),
            ("piSdkVersion", LABEL),
        ]),
    ),
    ("treeDigest", HEX),
    (
        "resourceInventory",
        Object(&[
            ("extensions", INVENTORY),
            ("skills", INVENTORY),
            ("prompts", INVENTORY),
            ("themes", INVENTORY),
        ]),
    ),
    (
        "resourceCounts",
        Object(&[
            ("extensions", COUNT),
            ("skills", COUNT),
            ("prompts", COUNT),
            ("themes", COUNT),
        ]),
    ),
]);

const INVENTORY: Shape = List(&LONG_TEXT, 0, 100_000);

const RESERVATION: Shape = Object(&[
    ("subjectKind", OneOf(&["agent", "service"])),
    ("subjectKey", KEY),
    ("desiredCpuMillis", COUNT),
    ("desiredMemoryBytes", COUNT),
    ("serviceSlots", COUNT),
    ("volumeSlots", COUNT),
]);

const IMAGE: Shape = Object(&[
    ("key", KEY),
    ("imageId", SHA),
    (
        "platform",
        Object(&[
            ("os", LINUX),
            ("architecture", LABEL),
            ("variant", Nullable(&LABEL)),
        ]),
    ),
    ("config", HEX),
    ("layers", List(&HEX, 0, MANY)),
]);

const VOLUME: Shape = Object(&[
    ("role", OneOf(&VOLUME_ROLES)),
    ("tree", HEX),
    ("serviceRefKeys", List(&KEY, 0, MANY)),
]);
