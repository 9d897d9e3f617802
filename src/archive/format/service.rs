//! The rules for a service and its definitions.

use std::sync::LazyLock;

use regex::Regex;

use super::references::{ascending, distinct};
use super::values::{COUNT, ID, IDENT, KEY, REVISION, SKILL, TIME, is_slug};
use crate::RelPath;
use crate::archive::defect::{Checked, Locate, require};
use crate::archive::json::shape::MANY;
use crate::archive::json::shape::Shape::{self, *};
use crate::archive::json::{Json, MAX_INTEGER, canonical};

const MOUNT_TARGET: &str = "/var/data/workspace";
const MAX_DEFINITION: usize = 1 << 20;

pub const SERVICE: Shape = Custom(check_service);

const SERVICE_NAME: Shape = Pattern("a service name such as my-db", |text| is_slug(text, 48));

const SERVICE_FIELDS: Shape = Object(&[
    ("key", KEY),
    ("name", SERVICE_NAME),
    ("enabled", Bool),
    ("desiredRevision", REVISION),
    ("appliedRevision", Nullable(&REVISION)),
    ("tombstonedAt", Nullable(&TIME)),
    ("revisions", List(&SERVICE_REVISION, 1, MANY)),
    (
        "recovery",
        Object(&[
            ("count", COUNT),
            ("windowStartedAt", Nullable(&TIME)),
            ("nextRetryAt", Nullable(&TIME)),
            ("readySince", Nullable(&TIME)),
        ]),
    ),
    (
        "sourceObservation",
        Object(&[
            ("state", Text(1, MANY)),
            ("lastError", Nullable(&DIAGNOSTIC)),
        ]),
    ),
]);

const SERVICE_REVISION: Shape = Object(&[
    ("revision", REVISION),
    ("createdAt", TIME),
    ("imageKey", Nullable(&KEY)),
    ("definition", Custom(check_definition)),
]);

const ARGUMENT: Shape = Pattern("at most 4096 bytes, with no NUL", |text| {
    is_c_string(text, 4096)
});
const COMMAND: Shape = Pattern("1 to 4096 bytes, with no NUL", |text| {
    !text.is_empty() && is_c_string(text, 4096)
});

const DEFINITION: Shape = Object(&[
    ("name", SERVICE_NAME),
    (
        "image",
        Object(&[(
            "reference",
            Pattern("an image name with no scheme or password", is_reference),
        )]),
    ),
    ("command", COMMAND),
    ("args", List(&ARGUMENT, 0, 128)),
    ("environment", Custom(check_environment)),
    ("secretRefs", List(&Bool, 0, 0)),
    ("mounts", List(&MOUNT, 0, 1)),
    (
        "workingDirectory",
        Pattern("a clean absolute path", |text| {
            text.chars().count() <= 4096 && is_clean_path(text)
        }),
    ),
    ("ports", List(&PORT, 0, 64)),
    ("cpuMillis", Int(10, 128_000)),
    ("memoryBytes", COUNT),
    ("enabled", Bool),
    ("required", Bool),
    ("restartPolicy", OneOf(&["never", "bounded"])),
    ("readiness?", READINESS),
]);

const MOUNT: Shape = Object(&[
    ("source", OneOf(&["workspace"])),
    ("target", OneOf(&[MOUNT_TARGET])),
    ("readOnly", Bool),
]);

const PORT: Shape = Object(&[
    ("name", IDENT),
    ("containerPort", Int(1, 65_535)),
    ("protocol", OneOf(&["tcp", "udp"])),
]);

const READINESS: Shape = Object(&[
    ("kind", OneOf(&["exec", "tcp", "http"])),
    ("deadlineMs?", Int(1000, 300_000)),
    ("timeoutMs?", Int(1, 2000)),
    ("command?", List(&COMMAND, 1, 128)),
    ("portName?", IDENT),
    (
        "path?",
        Pattern("a clean absolute path of at most 2048 bytes", |text| {
            text.len() <= 2048 && is_clean_path(text)
        }),
    ),
]);

const DIAGNOSTIC: Shape = Object(&[
    (
        "code",
        Pattern("a known diagnostic code", |code| is_among(code, CODES)),
    ),
    (
        "stage",
        Pattern("a known stage", |stage| is_among(stage, STAGES)),
    ),
    ("message", Text(1, 1024)),
    ("remediation", Text(1, 1024)),
    ("retryable", Bool),
    ("field?", Text(1, 256)),
    ("skillName?", SKILL),
    ("serviceId?", ID),
    ("correlationId?", ID),
    ("exitCode?", Int(-MAX_INTEGER, MAX_INTEGER)),
]);

const STAGES: &str = "activation context-copy context-validate mcp-initialize package-load \
    readiness rollback runtime-prepare runtime-start service-accept service-image \
    service-readiness service-recovery service-remove service-start service-stop service-storage \
    skill-load skill-validate";

const CODES: &str = "AGENT_CONTEXT_INCOMPATIBLE AGENT_CONTEXT_MISMATCH AGENT_EXITED \
    AGENT_READINESS_TIMEOUT CONTEXT_COPY_FAILED CONTEXT_FORMAT_UNSUPPORTED CONTEXT_NOT_FOUND \
    DIAGNOSTIC_COLLECTION_FAILED DIAGNOSTIC_PERSIST_FAILED DOCKER_UNAVAILABLE \
    HISTORY_BACKUP_CLEANUP_REQUIRED IMAGE_UNAVAILABLE INVALID_SERVICE_DEFINITION \
    MCP_INITIALIZATION_FAILED MOUNT_DENIED OPERATION_SUPERSEDED PACKAGE_INCOMPATIBLE \
    PACKAGE_LOAD_FAILED QUOTA_EXCEEDED ROLLBACK_FAILED RUNTIME_PREPARE_FAILED \
    RUNTIME_START_FAILED SERVICE_EXITED SERVICE_FORMAT_UNSUPPORTED SERVICE_READINESS_TIMEOUT \
    SERVICE_START_FAILED SKILL_DIRECTORY_MISMATCH SKILL_LOAD_FAILED SKILL_VALIDATION_FAILED \
    TARGET_MODEL_UNAVAILABLE UNSUPPORTED_SERVICE_OPTION WORK_BUSY WORK_OPERATION_FAILED";

fn check_service(service: Json<'_>) -> Checked {
    SERVICE_FIELDS.check(service)?;
    let numbers = service.list("revisions").map(|r| r.get("revision").int());
    let numbers: Vec<i64> = numbers.collect();
    ascending(&numbers).at("revisions")?;
    for member in ["desiredRevision", "appliedRevision"] {
        let wanted = service.get(member).as_int();
        require!(
            wanted.is_none_or(|number| numbers.contains(&number)),
            "{member} names no revision"
        );
    }
    let name = service.get("name").str();
    for revision in service.list("revisions") {
        let defined = revision.get("definition").get("name");
        require!(defined.str() == name, "has a definition named {defined}");
    }
    Ok(())
}

fn check_definition(definition: Json<'_>) -> Checked {
    DEFINITION.check(definition)?;
    require!(
        definition.text().len() <= MAX_DEFINITION
            || canonical(&definition.to_value()).len() <= MAX_DEFINITION,
        "is larger than 1 MiB"
    );
    let name = definition.get("name").str();
    require!(
        !matches!(&*name, "agentd" | "piwork-core"),
        "has the reserved name {name}"
    );
    let directory = definition.get("workingDirectory").str();
    if definition.list("mounts").next().is_some() {
        let inside = std::path::Path::new(&*directory).starts_with(MOUNT_TARGET);
        require!(inside, "workingDirectory must lie in {MOUNT_TARGET}");
    } else {
        require!(directory == "/", "workingDirectory must be / with no mount");
    }
    let ports = definition.get("ports");
    distinct(ports.column("name")).at("ports")?;
    let socket = |port: Json<'_>| {
        let number = port.get("containerPort").int();
        format!("{number}/{}", port.get("protocol").str())
    };
    distinct(ports.items().map(socket)).at("ports")?;
    check_readiness(definition.get("readiness"), ports).at("readiness")
}

fn check_readiness(readiness: Json<'_>, ports: Json<'_>) -> Checked {
    let kind = readiness.get("kind").str();
    for (member, needed) in [
        ("command", kind == "exec"),
        ("portName", kind == "tcp" || kind == "http"),
        ("path", kind == "http"),
    ] {
        let verb = if needed { "needs" } else { "takes no" };
        let absent = readiness.get(member).is_null();
        require!(absent != needed, "the kind {kind} {verb} '{member}'");
    }
    if let Some(name) = readiness.get("portName").as_str() {
        let mut tcp = ports.items().filter(|p| p.get("protocol").str() == "tcp");
        let declared = tcp.any(|port| port.get("name").str() == name);
        require!(declared, "portName names no tcp port");
    }
    Ok(())
}

fn check_environment(environment: Json<'_>) -> Checked {
    const VALUE: Shape = Pattern("a string of at most 16384 bytes, with no NUL", |text| {
        is_c_string(text, 16_384)
    });
    require!(environment.is_object(), "must be an object");
    for (index, (name, value)) in environment.members().enumerate() {
        require!(index < 128, "has more than 128 members");
        VALUE.check(value).at(&name)?;
    }
    Ok(())
}

fn is_among(word: &str, words: &str) -> bool {
    words.split(' ').any(|known| known == word)
}

fn is_c_string(text: &str, longest: usize) -> bool {
    text.len() <= longest && !text.contains('\0')
}

fn is_clean_path(text: &str) -> bool {
    text.strip_prefix('/').is_some_and(|names| {
        names
            .split_terminator('/')
            .all(|name| RelPath::is_valid_name(name.as_bytes()))
    })
}

fn is_reference(text: &str) -> bool {
    static FORBIDDEN: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new("^[a-zA-Z][a-zA-Z0-9+.-]*://|//[^/]*@|^[^/@]+:[^/@]+@").expect("a valid pattern")
    });
    (1..=2048).contains(&text.chars().count()) && !FORBIDDEN.is_match(text)
}
