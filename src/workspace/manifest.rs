//! `manifest.json`: the one we write, and what Fleet Pi demands of any.

use std::collections::HashSet;

use serde_json::{Value, json};

use super::contract::{DIR_NAME, INDEXES, POLICIES, SCRATCH_KEEPER, SECTIONS};

/// Fleet Pi accepts no other author, whoever writes the file.
const AUTHOR: &str = "fleet-pi";

pub(super) fn default_text() -> String {
    let canonical = |path: &str| format!("{DIR_NAME}/{path}");
    let sections =
        SECTIONS.map(|s| json!({"name": s.name, "path": canonical(s.name), "kind": s.kind}));
    let policies =
        POLICIES.map(|p| json!({"key": p.key, "path": canonical(&p.path().to_string())}));
    let manifest = json!({
        "version": 1,
        "generatedBy": AUTHOR,
        "workspaceRoot": DIR_NAME,
        "sections": sections,
        "policies": policies,
        "scratch": {
            "path": canonical("scratch"),
            "temporary": true,
            "protectionPaths": [canonical(SCRATCH_KEEPER)],
        },
        "projection": {"path": canonical(INDEXES), "canonical": false},
    });
    format!("{manifest:#}\n")
}

/// Reads a file as Fleet Pi reads JSON, or says why it could not.
pub(super) fn parse_strict(bytes: &[u8]) -> Result<Value, String> {
    if let Some((encoding, _)) = encoding_rs::Encoding::for_bom(bytes) {
        let encoding = encoding.name();
        return Err(format!(
            "starts with a {encoding} byte order mark, which Fleet Pi rejects"
        ));
    }
    if bytes.contains(&0) {
        return Err("holds NUL bytes, as UTF-16 does, which Fleet Pi rejects".into());
    }
    serde_json::from_str(&String::from_utf8_lossy(bytes)).map_err(|e| format!("is not JSON: {e}"))
}

/// Every way in which `manifest` breaks the contract. Extra keys do not.
pub(super) fn faults(manifest: &Value) -> Vec<String> {
    if !manifest.is_object() {
        return vec!["it must be an object".into()];
    }
    let mut check = Checker {
        manifest,
        faults: Vec::new(),
    };
    check.require("/version", "1", |value| value.as_f64() == Some(1.0));
    check.one_of("/generatedBy", &[json!(AUTHOR)]);
    check.one_of("/workspaceRoot", &[json!(DIR_NAME)]);
    let names = SECTIONS.map(|section| json!(section.name));
    let kinds = ["canonical", "temporary", "projection"].map(Value::from);
    for section in check.items("/sections") {
        check.one_of(&format!("{section}/name"), &names);
        check.string(&format!("{section}/path"));
        check.one_of(&format!("{section}/kind"), &kinds);
    }
    for policy in check.items("/policies") {
        check.string(&format!("{policy}/key"));
        check.string(&format!("{policy}/path"));
    }
    check.string("/scratch/path");
    check.one_of("/scratch/temporary", &[json!(true)]);
    for path in check.items("/scratch/protectionPaths") {
        check.string(&path);
    }
    check.string("/projection/path");
    check.one_of("/projection/canonical", &[json!(false)]);
    check.faults
}

/// Section names and policy keys that occur twice. Fleet Pi accepts them, and then cannot index.
pub(super) fn repeats(manifest: &Value) -> Vec<String> {
    let mut seen = HashSet::new();
    let mut repeats = Vec::new();
    for (list, key) in [("sections", "name"), ("policies", "key")] {
        for item in manifest[list].as_array().into_iter().flatten() {
            if !seen.insert((list, item[key].as_str())) {
                repeats.push(format!("{} is in {list} twice", item[key]));
            }
        }
    }
    repeats
}

/// Checks the values at JSON pointers.
struct Checker<'a> {
    manifest: &'a Value,
    faults: Vec<String>,
}

impl Checker<'_> {
    fn require(&mut self, pointer: &str, expected: &str, accepts: impl Fn(&Value) -> bool) {
        let found = match self.manifest.pointer(pointer) {
            Some(value) if accepts(value) => return,
            Some(value) => format!("{:.60}", value.to_string()),
            None => "missing".into(),
        };
        let field = pointer[1..].replace('/', ".");
        self.faults
            .push(format!("{field} is {found} but must be {expected}"));
    }

    fn string(&mut self, pointer: &str) {
        self.require(pointer, "a string", Value::is_string);
    }

    fn one_of(&mut self, pointer: &str, allowed: &[Value]) {
        let shown: Vec<_> = allowed.iter().map(Value::to_string).collect();
        self.require(pointer, &shown.join(" or "), |value| {
            allowed.contains(value)
        });
    }

    /// Requires an array, and gives the pointers of its items.
    fn items(&mut self, pointer: &str) -> Vec<String> {
        self.require(pointer, "an array", Value::is_array);
        let array = self.manifest.pointer(pointer).and_then(Value::as_array);
        (0..array.map_or(0, Vec::len))
            .map(|index| format!("{pointer}/{index}"))
            .collect()
    }
}
