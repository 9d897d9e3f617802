//! Builds archives from the format's rules, sharing no code with the writer under test.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use base64_simd::STANDARD as BASE64;
use serde_json::{Value, json};
use workfs::archive::{self, Archive, Depth, Fault, Job};
use workfs::tree::Tree;
use workfs::{Digest, RelPath};

use crate::common::{Ran, Sandbox, WORKFS};

pub const TIME: &str = "2026-03-04T05:06:07Z";
pub const MTIME: &str = "1700000000123456789";
pub const SECRET: &str = "TOKEN=hunter2-0123456789\n";
pub const PACKAGE_JSON: &str = r#"{"name":"@acme/tools","version":"2.0.0"}"#;
const KINDS: [&str; 6] = [
    "file",
    "tree",
    "control-history",
    "identity-map",
    "image-config",
    "image-layer",
];

/// An entry of a tree, as JSON that a test can bend, with the content of a file beside it.
#[derive(Clone)]
pub struct Entry {
    path: Vec<u8>,
    json: Value,
    content: Option<Vec<u8>>,
}

fn segments(path: &[u8]) -> Value {
    let names = path.split(|&byte| byte == b'/').filter(|n| !n.is_empty());
    names.map(|name| BASE64.encode_to_string(name)).collect()
}

fn entry(kind: &str, path: &[u8], mode: u32) -> Entry {
    Entry {
        path: path.to_vec(),
        json: json!({
            "type": kind, "segmentsBase64": segments(path),
            "uid": 10001, "gid": 10002, "mode": mode, "mtimeNs": MTIME,
        }),
        content: None,
    }
}

pub fn dir(path: impl AsRef<[u8]>) -> Entry {
    entry("directory", path.as_ref(), 0o755)
}

pub fn file(path: impl AsRef<[u8]>, content: impl AsRef<[u8]>) -> Entry {
    let content = content.as_ref();
    let mut file = entry("file", path.as_ref(), 0o644);
    file.content = Some(content.to_vec());
    file.with("blob", Digest::of(content).to_string())
        .with("size", content.len())
}

pub fn symlink(path: impl AsRef<[u8]>, target: impl AsRef<[u8]>) -> Entry {
    entry("symlink", path.as_ref(), 0o777).with("targetBase64", BASE64.encode_to_string(target))
}

pub fn hardlink(path: impl AsRef<[u8]>, target: impl AsRef<[u8]>) -> Entry {
    entry("hardlink", path.as_ref(), 0o644).with("targetSegmentsBase64", segments(target.as_ref()))
}

impl Entry {
    pub fn with(mut self, member: &str, value: impl Into<Value>) -> Self {
        self.json[member] = value.into();
        self
    }
}

/// A started Work with a context, a skill, a package, a service and an image.
#[derive(Clone)]
pub struct Work {
    /// The entries below the root, in any order. Likewise the next three.
    pub workspace: Vec<Entry>,
    pub private: Vec<Entry>,
    pub skills: Vec<Entry>,
    pub package: Vec<Entry>,
    pub agents: Vec<u8>,
    pub layers: Vec<Vec<u8>>,
    pub context: &'static str,
    pub zstd: bool,
    /// If set, a second context is desired, with an image of its own. These are the history
    /// schemas in the labels of the two images.
    pub schemas: Option<[&'static str; 2]>,
}

/// An archive before it is joined up.
pub struct Parts {
    pub manifest: Value,
    /// The stored bytes of each row.
    pub stored: Vec<Vec<u8>>,
}

#[derive(Default)]
struct Blobs(BTreeMap<Digest, (Vec<u8>, BTreeSet<usize>)>);

impl Blobs {
    fn add(&mut self, content: impl Into<Vec<u8>>, kind: &str) -> String {
        let content = content.into();
        let digest = Digest::of(&content);
        let kinds = &mut self.0.entry(digest).or_insert((content, BTreeSet::new())).1;
        kinds.insert(KINDS.iter().position(|known| *known == kind).unwrap());
        digest.to_string()
    }

    fn add_tree(&mut self, entries: &[Entry]) -> String {
        let mut entries = [&[dir("")], entries].concat();
        entries.sort_by(|a, b| a.path.cmp(&b.path));
        for content in entries.iter().filter_map(|entry| entry.content.clone()) {
            self.add(content, "file");
        }
        let entries: Value = entries.into_iter().map(|entry| entry.json).collect();
        self.add(canonical(json!({"entries": entries, "version": 1})), "tree")
    }
}

pub fn canonical(mut value: Value) -> String {
    value.sort_all_objects();
    value.to_string()
}

impl Work {
    pub fn new() -> Self {
        Self {
            workspace: vec![
                file(".env", SECRET),
                file("notes.md", "# Notes\n\nThe quokka plan.\n"),
            ],
            private: vec![file("work.sqlite", "not really a database")],
            skills: vec![dir("review"), file("review/SKILL.md", "# Review\n")],
            package: vec![file("package.json", PACKAGE_JSON)],
            agents: b"Be brief.\n".to_vec(),
            layers: vec![Layer::new().file("etc/os-release", "ID=test\n").finish()],
            context: "c-000001",
            zstd: false,
            schemas: None,
        }
    }

    pub fn with(mut self, entries: impl IntoIterator<Item = Entry>) -> Self {
        self.workspace.extend(entries);
        self
    }

    pub fn compressed(self, zstd: bool) -> Self {
        Self { zstd, ..self }
    }

    pub fn bytes(&self) -> Vec<u8> {
        self.parts().bytes()
    }

    pub fn parts(&self) -> Parts {
        let mut blobs = Blobs::default();
        let mut manifest = self.head(&mut blobs);
        let (mut rows, mut stored) = (Vec::new(), Vec::new());
        for (digest, (mut content, kinds)) in blobs.0 {
            let kinds: Value = kinds.into_iter().map(|kind| KINDS[kind]).collect();
            let mut row = json!({"digest": digest, "size": content.len(), "kinds": kinds});
            if self.zstd {
                content = zstd::encode_all(&content[..], 1).unwrap();
                row["encoding"] = "zstd".into();
                row["storedSize"] = content.len().into();
            }
            rows.push(row);
            stored.push(content);
        }
        manifest["blobs"] = rows.into();
        Parts { manifest, stored }
    }

    fn head(&self, blobs: &mut Blobs) -> Value {
        let platform = json!({"os": "linux", "architecture": "amd64", "variant": null});
        let layers = self.layers.iter().map(|l| blobs.add(&l[..], "image-layer"));
        let layers: Vec<_> = layers.collect();
        let ids: Vec<_> = layers.iter().map(|hex| format!("sha256:{hex}")).collect();
        let schemas = self
            .schemas
            .map_or(vec![None], |both| both.map(Some).into());
        let mut images = Vec::new();
        for (number, schema) in (1..).zip(schemas) {
            let mut config = json!({
                "os": "linux", "architecture": "amd64",
                "rootfs": {"type": "layers", "diff_ids": ids},
            });
            if let Some(schema) = schema {
                config["config"] = json!({"Labels": {"io.piwork.work-history.schema": schema}});
            }
            let config = blobs.add(canonical(config), "image-config");
            images.push(json!({
                "key": format!("i-00000{number}"), "imageId": format!("sha256:{config}"),
                "platform": platform, "config": config, "layers": layers,
            }));
        }
        let package = self.package_digest();
        let keys = &[self.context, "c-000009"][..images.len()];
        let (mut contexts, mut revisions, mut identities) = (Vec::new(), Vec::new(), Vec::new());
        for (index, key) in keys.iter().enumerate() {
            contexts.push(json!({
                "key": key, "createdAt": TIME, "imageKey": images[index]["key"],
                "skillsTree": blobs.add_tree(&self.skills),
                "agentsBlob": blobs.add(&self.agents[..], "file"),
                "packageBindings": [{"name": "@acme/tools", "artifactKey": package}],
                "configuration": configuration(),
            }));
            revisions.push(json!({"revision": 4 + index, "contextKey": key}));
            identities.push(json!({"sourceId": format!("context-of-fixture-{index}"), "key": key}));
        }
        let uses = keys
            .iter()
            .map(|key| json!({"contextKey": key, "serverId": "wiki", "key": null}));
        let control = json!({
            "version": 1, "work": {"name": "team", "createdAt": TIME},
            "configurationRevisions": revisions, "operations": [], "idempotency": [],
        });
        let map = json!({
            "version": 1, "sourceWorkId": "work-of-the-fixture", "operations": [],
            "contexts": identities,
            "services": [{"sourceId": "service-of-the-fixture", "key": "s-000001"}],
        });
        let reservation = |kind, key| {
            json!({
                "subjectKind": kind, "subjectKey": key, "desiredCpuMillis": 250,
                "desiredMemoryBytes": 1 << 27, "serviceSlots": 1, "volumeSlots": 1,
            })
        };
        json!({
            "formatVersion": 1 + u8::from(self.zstd), "snapshotKind": "cold-full",
            "createdAt": TIME, "sourceName": "team",
            "compatibility": {
                "os": "linux", "architecture": "amd64", "variant": null, "agentProtocol": "v2",
                "workHistorySchema": 5, "storageLayout": 2, "piPackageContract": 1,
            },
            "activeContext": self.context, "desiredContext": keys.last(), "contexts": contexts,
            "piPackageArtifacts": [artifact(&package, &blobs.add_tree(&self.package))],
            "services": [service()],
            "quotaReservations": [reservation("agent", "agentd"), reservation("service", "s-000001")],
            "images": images,
            "volumes": [
                {"role": "agent-private", "tree": blobs.add_tree(&self.private), "serviceRefKeys": []},
                {"role": "workspace", "tree": blobs.add_tree(&self.workspace), "serviceRefKeys": []},
            ],
            "bindings": {
                "models": [{"key": "m-000001", "provider": "acme", "model": "large", "baseUrl": null}],
                "secrets": [{"key": "k-000001", "uses": uses.collect::<Value>()}],
            },
            "history": {
                "control": blobs.add(canonical(control), "control-history"),
                "sourceIdentityMap": blobs.add(canonical(map), "identity-map"),
            },
        })
    }

    fn package_digest(&self) -> String {
        let mut entries = self.package.clone();
        entries.sort_by(|a, b| a.path.cmp(&b.path));
        let mut text = b"piwork-pi-package-tree-v1\0".to_vec();
        for entry in entries {
            let json = &entry.json;
            let executable = json["mode"].as_u64().unwrap() & 0o111 != 0;
            let kind = json["type"].as_str().unwrap();
            let rest: Vec<Vec<u8>> = match (&entry.content, json["targetBase64"].as_str()) {
                (Some(content), _) => vec![
                    if executable { "755" } else { "644" }.into(),
                    content.len().to_string().into(),
                ],
                (_, Some(target)) => vec!["777".into(), BASE64.decode_to_vec(target).unwrap()],
                _ => vec!["755".into()],
            };
            for field in [entry.path, kind.into()].into_iter().chain(rest) {
                text.extend((field.len() as u32).to_be_bytes());
                text.extend(field);
            }
            text.extend(entry.content.unwrap_or_default());
        }
        format!("sha256:{}", Digest::of(&text))
    }
}

fn configuration() -> Value {
    json!({
        "modelBindingKey": "m-000001", "skills": ["review"],
        "packages": [{"name": "@acme/tools", "enabled": true}],
        "tools": {"allowed": ["read"], "denied": []},
        "mcpServers": [{
            "serverId": "wiki", "transport": "stdio", "required": false, "command": "wiki",
            "secretRefs": [{"bindingKey": "k-000001"}],
        }],
        "resources": {
            "cpuMillis": 2000, "agentCpuMillis": 250, "memoryBytes": 1 << 30,
            "agentMemoryBytes": 1 << 27, "maxServices": 3, "maxRetainedVolumes": 3,
        },
    })
}

fn artifact(digest: &str, tree: &str) -> Value {
    json!({
        "key": digest, "contentDigest": digest, "name": "@acme/tools", "version": "2.0.0",
        "sourceKind": "npm", "resolvedSource": "npm:@acme/tools@2.0.0", "treeDigest": tree,
        "preparedEnvironment": {
            "os": "linux", "architecture": "amd64", "variant": null,
            "nodeAbi": "127", "piSdkVersion": "0.86.1",
        },
        "resourceInventory": {"extensions": [], "skills": [], "prompts": [], "themes": []},
        "resourceCounts": {"extensions": 0, "skills": 0, "prompts": 0, "themes": 0},
    })
}

fn service() -> Value {
    json!({
        "key": "s-000001", "name": "cache", "enabled": true, "tombstonedAt": null,
        "desiredRevision": 3, "appliedRevision": 3,
        "recovery": {"count": 0, "windowStartedAt": null, "nextRetryAt": null, "readySince": null},
        "sourceObservation": {"state": "stopped", "lastError": null},
        "revisions": [{
            "revision": 3, "createdAt": TIME, "imageKey": "i-000001",
            "definition": {
                "name": "cache", "image": {"reference": "acme/cache:7"}, "command": "cache",
                "args": [], "environment": {"LEVEL": "1"}, "secretRefs": [], "mounts": [],
                "workingDirectory": "/", "cpuMillis": 250, "memoryBytes": 0, "enabled": true,
                "required": false, "restartPolicy": "bounded",
                "ports": [{"name": "main", "containerPort": 6379, "protocol": "tcp"}],
                "readiness": {"kind": "tcp", "portName": "main"},
            },
        }],
    })
}

impl Parts {
    pub fn bytes(&self) -> Vec<u8> {
        self.bytes_with(&canonical(self.manifest.clone()))
    }

    /// The archive with `text` in place of its manifest.
    pub fn bytes_with(&self, text: &str) -> Vec<u8> {
        let is_v2 = self.manifest["formatVersion"] == 2;
        let magic = if is_v2 { b"PIWORK2\n" } else { b"PIWORK1\n" };
        let length = (text.len() as u64).to_be_bytes();
        [magic, &length, text.as_bytes(), &self.stored.concat()].concat()
    }

    /// Sets the member at a JSON pointer, which need not exist yet.
    pub fn set(mut self, pointer: &str, value: impl Into<Value>) -> Self {
        let (parent, name) = pointer.rsplit_once('/').unwrap();
        match (
            self.manifest.pointer_mut(parent).unwrap(),
            name.parse::<usize>(),
        ) {
            (Value::Array(items), Ok(index)) => items[index] = value.into(),
            (parent, _) => parent[name] = value.into(),
        }
        self
    }

    pub fn row_of(&self, content: impl AsRef<[u8]>) -> usize {
        let digest = Digest::of(content.as_ref()).to_string();
        let mut rows = self.manifest["blobs"].as_array().unwrap().iter();
        rows.position(|row| row["digest"] == *digest).unwrap()
    }

    /// Stores other bytes for the blob that should hold `content`.
    pub fn store(mut self, content: impl AsRef<[u8]>, stored: Vec<u8>) -> Self {
        let row = self.row_of(content);
        if let Some(size) = self.manifest["blobs"][row].get_mut("storedSize") {
            *size = stored.len().into();
        }
        self.stored[row] = stored;
        self
    }

    /// Flips a bit in the middle of the blob that holds `content`.
    pub fn damage(mut self, content: impl AsRef<[u8]>) -> Self {
        let row = self.row_of(content);
        let middle = self.stored[row].len() / 2;
        self.stored[row][middle] ^= 1;
        self
    }
}

/// A tar, with names written as they are given.
pub struct Layer(pub tar::Builder<Vec<u8>>);

impl Layer {
    pub fn new() -> Self {
        Self(tar::Builder::new(Vec::new()))
    }

    pub fn add(mut self, kind: u8, name: &str, link: &str, content: &[u8]) -> Self {
        let mut header = tar::Header::new_ustar();
        let fields = header.as_old_mut();
        fields.name[..name.len()].copy_from_slice(name.as_bytes());
        fields.linkname[..link.len()].copy_from_slice(link.as_bytes());
        fields.linkflag = [kind];
        header.set_size(content.len() as u64);
        header.set_mode(0o750);
        header.set_cksum();
        self.0.append(&header, content).unwrap();
        self
    }

    pub fn file(self, name: &str, content: &str) -> Self {
        self.add(b'0', name, "", content.as_bytes())
    }

    pub fn finish(self) -> Vec<u8> {
        self.0.into_inner().unwrap()
    }
}

/// Bytes that differ at every offset and compress only a little.
pub fn noise(length: usize) -> Vec<u8> {
    let mut state = length as u64 | 1;
    let mut next = || {
        state = state
            .wrapping_mul(6_364_136_223_846_793_005)
            .wrapping_add(1);
        (state & 0x3f3f_3f3f_3f3f_3f00).to_le_bytes()
    };
    let mut bytes = Vec::with_capacity(length + 8);
    while bytes.len() < length {
        bytes.extend_from_slice(&next());
    }
    bytes.truncate(length);
    bytes
}

pub fn path(text: impl AsRef<[u8]>) -> RelPath {
    RelPath::new(text).unwrap()
}

pub fn text_of(archive: &Archive, file: &str) -> String {
    String::from_utf8(archive.read(&path(file), u64::MAX).unwrap()).unwrap()
}

pub fn names_in(archive: &Archive, dir: &str) -> Vec<String> {
    let entries = archive.list(&path(dir)).unwrap().into_iter();
    entries
        .map(|entry| String::from_utf8(entry.name).unwrap())
        .collect()
}

impl Sandbox {
    /// A sandbox that holds `bytes` as `a.work`.
    pub fn with_archive(bytes: Vec<u8>) -> Self {
        let sandbox = Self::new();
        sandbox.write("a.work", bytes);
        sandbox
    }

    /// A sandbox in which `work` is `a.work`, and has been imported as `w`.
    pub fn with_imported(work: &Work) -> Self {
        let sandbox = Self::with_archive(work.bytes());
        sandbox.workfs(&["import", "a.work", "w"]).ok();
        sandbox
    }

    pub fn archive(&self, name: &str) -> Archive {
        Archive::open(&self.path(name)).unwrap()
    }

    /// Why `inspect` refuses `bytes`, or `None` if it does not.
    pub fn verdict(&self, bytes: Vec<u8>) -> Option<String> {
        self.write("judged.work", bytes);
        match archive::inspect(&self.path("judged.work"), Depth::Content, &Job::default()) {
            Ok(_) => None,
            Err(Fault::Refused(defect)) => Some(defect.to_string()),
            Err(Fault::Failed(error)) => panic!("{error}"),
        }
    }

    /// Runs a script as an ordinary user, who is given the sandbox if the tests run as root.
    pub fn sh_as_user(&self, script: &str) -> Ran {
        if !is_root() {
            return self.sh(script);
        }
        // The build directory may be closed to that user.
        let copy: PathBuf = self.path(".bin/workfs");
        if !copy.exists() {
            let place = format!("mkdir .bin; ln '{WORKFS}' .bin/ || cp '{WORKFS}' .bin/");
            self.sh(&format!("chown -R 4321:4321 .; {place}")).ok();
        }
        let script = format!("PATH=$PWD/.bin:$PATH; {script}");
        let mut command = self.command("setpriv");
        command.args(["--reuid=4321", "--regid=4321", "--clear-groups"]);
        command.args(["bash", "-euo", "pipefail", "-c", &script]);
        command.output().unwrap().into()
    }
}

pub fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

/// Asserts that a text holds each of some parts.
#[track_caller]
pub fn assert_says(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is not in {text:?}");
    }
}
