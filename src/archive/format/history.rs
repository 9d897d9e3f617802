//! The rules for the two history blobs: the control history and the identity map.

use std::borrow::Cow;
use std::collections::{BTreeSet, HashMap};

use super::references::{ascending, distinct, each};
use super::values::{HEX, ID, KEY, NAME, REVISION, TIME};
use crate::archive::defect::{Checked, Locate, require};
use crate::archive::json::Json;
use crate::archive::json::shape::MANY;
use crate::archive::json::shape::Shape::{self, *};

const ANY_TEXT: Shape = Text(0, MANY);

const CONTROL: Shape = Object(&[
    ("version", Int(1, 1)),
    ("work", Object(&[("name", NAME), ("createdAt", TIME)])),
    (
        "configurationRevisions",
        List(
            &Object(&[("revision", REVISION), ("contextKey", KEY)]),
            0,
            MANY,
        ),
    ),
    ("operations", List(&OPERATION, 0, MANY)),
    ("idempotency", List(&IDEMPOTENCY, 0, MANY)),
]);

const OPERATION: Shape = Object(&[
    ("id", ID),
    ("workId", ID),
    ("serviceId", Nullable(&ID)),
    ("kind", NAME),
    ("state", OneOf(&["succeeded", "failed", "superseded"])),
    ("targetVersion", REVISION),
    ("requestJson", ANY_TEXT),
    ("resultJson", Nullable(&ANY_TEXT)),
    ("errorJson", Nullable(&ANY_TEXT)),
    ("createdAt", TIME),
    ("updatedAt", TIME),
]);

const IDEMPOTENCY: Shape = Object(&[
    ("principalKey", KEY),
    ("principalKind", OneOf(&["owner", "admin", "agent"])),
    ("workScope", Text(1, MANY)),
    ("operationKind", NAME),
    ("idempotencyKey", ANY_TEXT),
    ("requestDigest", HEX),
    ("resourceId", ID),
    ("operationId", ID),
    ("createdAt", TIME),
]);

const IDENTITIES: Shape = List(&Object(&[("sourceId", ID), ("key", KEY)]), 0, MANY);

const IDENTITY_MAP: Shape = Object(&[
    ("version", Int(1, 1)),
    ("sourceWorkId", ID),
    ("contexts", IDENTITIES),
    ("services", IDENTITIES),
    ("operations", IDENTITIES),
]);

/// Checks both blobs, against each other and against the manifest.
pub fn check(manifest: Json<'_>, control: &[u8], map: &[u8]) -> Checked {
    let (in_control, in_map) = (|| "history/control.json", || "history/identity-map.json");
    let control = Json::parse(control).within(in_control)?;
    CONTROL.check(control).within(in_control)?;
    let map = Json::parse(map).within(in_map)?;
    check_map(manifest, control, map).within(in_map)?;
    check_control(manifest, control, map).within(in_control)
}

fn set<'a>(list: Json<'a>, member: &'static str) -> BTreeSet<Cow<'a, str>> {
    list.column(member).collect()
}

fn check_map(manifest: Json<'_>, control: Json<'_>, map: Json<'_>) -> Checked {
    IDENTITY_MAP.check(map)?;
    for name in ["contexts", "services", "operations"] {
        ascending(map.get(name).column("sourceId")).at(name)?;
        distinct(map.get(name).column("key")).at(name)?;
    }
    for name in ["contexts", "services"] {
        let same = set(map.get(name), "key") == set(manifest.get(name), "key");
        require!(same, "{name}: the keys are not those of the manifest");
    }
    require!(
        set(map.get("operations"), "sourceId") == set(control.get("operations"), "id"),
        "operations: the ids are not those of the control history"
    );
    Ok(())
}

fn check_control(manifest: Json<'_>, control: Json<'_>, map: Json<'_>) -> Checked {
    require!(
        control.get("work").get("name").str() == manifest.get("sourceName").str(),
        "work.name differs from the manifest's sourceName"
    );
    let revisions = control.get("configurationRevisions");
    ascending(revisions.items().map(|row| row.get("revision").int()))
        .and(distinct(revisions.column("contextKey")))
        .at("configurationRevisions")?;
    require!(
        set(revisions, "contextKey") == set(manifest.get("contexts"), "key"),
        "configurationRevisions must name each context once"
    );

    let work = map.get("sourceWorkId").str();
    let services = set(map.get("services"), "sourceId");
    let mut operation_kinds = HashMap::new();
    ascending(control.get("operations").column("id")).at("operations")?;
    each(control, "operations", |operation| {
        let text = |member| operation.get(member).str();
        require!(text("workId") == work, "workId is not this Work's");
        require!(
            operation
                .get("serviceId")
                .as_str()
                .is_none_or(|id| services.contains(&id)),
            "serviceId names no service"
        );
        operation_kinds.insert(text("id"), text("kind"));
        Ok(())
    })?;

    let order = [
        "principalKey",
        "workScope",
        "operationKind",
        "idempotencyKey",
    ];
    let rows = control.list("idempotency");
    ascending(rows.map(|row| order.map(|member| row.get(member).str()))).at("idempotency")?;
    let mut principal_kinds = HashMap::new();
    each(control, "idempotency", |row| {
        let text = |member| row.get(member).str();
        let earlier = principal_kinds.insert(text("principalKey"), text("principalKind"));
        require!(
            earlier.is_none_or(|kind| kind == text("principalKind")),
            "gives its principal a second kind"
        );
        require!(
            operation_kinds.get(&text("operationId")) == Some(&text("operationKind")),
            "operationId names no operation of this kind"
        );
        require!(
            text("resourceId") == work || services.contains(&text("resourceId")),
            "resourceId names neither the Work nor a service"
        );
        Ok(())
    })
}
