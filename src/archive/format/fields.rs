//! The members of a manifest and the values they may have.

use super::service::SERVICE;
use crate::Digest;
use crate::archive::defect::Checked;
use crate::archive::json::shape::MANY;
use crate::archive::json::shape::Shape::{self, *};
use crate::archive::json::{Json, MAX_INTEGER};

pub const COUNT: Shape = Int(0, MAX_INTEGER);
pub const REVISION: Shape = Int(1, MAX_INTEGER);
pub const NAME: Shape = Text(1, 128);
pub const KEY: Shape = Pattern("a key such as c-000001", |text| is_slug(text, 64));
pub const HEX: Shape = Pattern("64 lower-case hex digits", is_hex);
pub const TIME: Shape = Pattern("a time such as 2026-01-31T12:00:00Z", is_time);
pub const IDENT: Shape = Pattern("up to 128 letters, digits and . _ : -", is_ident);
pub const ID: Shape = Pattern("16 to 128 letters, digits and hyphens", |text| {
    (16..=128).contains(&text.len()) && is_made_of(text, u8::is_ascii_alphanumeric, b"-")
});
pub const SKILL: Shape = Pattern("up to 64 lower-case letters, digits and hyphens", |text| {
    text.len() <= 64 && is_word(text, is_lower_or_digit, b"-")
});
const PACKAGE: Shape = Pattern("an npm package name", |text| {
    text.len() <= 214 && is_package(text)
});
const SHA: Shape = Pattern("sha256: and 64 lower-case hex digits", |text| {
    text.strip_prefix("sha256:").is_some_and(is_hex)
});
const TOOL: Shape = Pattern("a tool's name, or package:NAME:TOOL", is_tool);
const LINUX: Shape = OneOf(&["linux"]);
const LABEL: Shape = Text(1, 64);
const LONG_TEXT: Shape = Text(1, 4096);

/// Everything but `blobs`, which [`super::rows`] reads.
pub const MANIFEST: Shape = Object(&[
    ("formatVersion", Int(1, 2)),
    ("snapshotKind", OneOf(&["cold-full"])),
    ("createdAt", Pattern("a real UTC time", is_utc_time)),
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

/// The lists of a package's inventory.
pub const RESOURCE_KINDS: [&str; 4] = ["extensions", "skills", "prompts", "themes"];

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

/// The roles of the two volumes, in their order.
pub const VOLUME_ROLES: [&str; 2] = ["agent-private", "workspace"];

const VOLUME: Shape = Object(&[
    ("role", OneOf(&VOLUME_ROLES)),
    ("tree", HEX),
    ("serviceRefKeys", List(&KEY, 0, MANY)),
]);

fn is_lower_or_digit(byte: &u8) -> bool {
    byte.is_ascii_lowercase() || byte.is_ascii_digit()
}

fn is_made_of(text: &str, class: fn(&u8) -> bool, extra: &[u8]) -> bool {
    (text.bytes()).all(|byte| class(&byte) || extra.contains(&byte))
}

/// One character of `class`, then any number of those or of `extra`.
fn is_word(text: &str, class: fn(&u8) -> bool, extra: &[u8]) -> bool {
    text.as_bytes().first().is_some_and(class) && is_made_of(text, class, extra)
}

pub fn is_slug(text: &str, longest: usize) -> bool {
    text.len() <= longest
        && text.starts_with(|first: char| first.is_ascii_lowercase())
        && is_made_of(text, is_lower_or_digit, b"-")
}

fn is_hex(text: &str) -> bool {
    Digest::from_hex(text).is_some()
}

fn is_ident(text: &str) -> bool {
    text.len() <= 128 && is_word(text, u8::is_ascii_alphanumeric, b"._:-")
}

fn is_package(text: &str) -> bool {
    let is_part = |part| is_word(part, is_lower_or_digit, b"._-");
    match text.strip_prefix('@').and_then(|rest| rest.split_once('/')) {
        Some((scope, name)) => is_part(scope) && is_part(name),
        None => is_part(text),
    }
}

fn is_tool(text: &str) -> bool {
    let Some(rest) = text.strip_prefix("package:") else {
        return is_ident(text);
    };
    rest.split_once(':').is_some_and(|(package, tool)| {
        text.len() <= 512
            && is_package(package)
            && (1..=64).contains(&tool.len())
            && is_made_of(tool, u8::is_ascii_alphanumeric, b"_-")
    })
}

/// What follows `template` at the start of `text`, where a `0` in it stands for any digit.
fn after_template<'a>(text: &'a str, template: &str) -> Option<&'a str> {
    let (start, rest) = text.split_at_checked(template.len())?;
    let fits = |(byte, wanted): (u8, u8)| byte == wanted || wanted == b'0' && byte.is_ascii_digit();
    (start.bytes().zip(template.bytes()).all(fits)).then_some(rest)
}

fn is_time(text: &str) -> bool {
    (20..=40).contains(&text.chars().count()) && after_template(text, "0000-00-00T").is_some()
}

fn is_utc_time(text: &str) -> bool {
    let Some(rest) = after_template(text, "0000-00-00T00:00:00") else {
        return false;
    };
    let whole = &text[..text.len() - rest.len()];
    let is_fraction = |text: &str| {
        (text.strip_prefix('.')).is_some_and(|digits| is_word(digits, u8::is_ascii_digit, b""))
    };
    (rest.strip_suffix('Z')).is_some_and(|rest| rest.is_empty() || is_fraction(rest))
        && !whole.ends_with("60")
        && whole.parse::<jiff::civil::DateTime>().is_ok()
}
