//! `workfs mcp`, spoken to line by line. `scripts/check-mcp` uses the protocol's own client.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Stdio};

use serde_json::{Value, json};

use crate::common::{Sandbox, WORKFS, fuse_available};
use crate::sources::write_session;

struct Client {
    server: Child,
    replies: BufReader<ChildStdout>,
}

impl Client {
    fn start(sandbox: &Sandbox, arguments: &[&str]) -> Self {
        let mut command = sandbox.command(WORKFS);
        command.arg("mcp").args(arguments);
        let mut server = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let replies = BufReader::new(server.stdout.take().unwrap());
        let mut client = Self { server, replies };
        let hello = json!({
            "protocolVersion": "2024-11-05",
            "capabilities": {},
            "clientInfo": {"name": "test", "version": "1"},
        });
        assert_eq!(
            client.request("initialize", hello)["protocolVersion"],
            "2024-11-05"
        );
        client.send(json!({"jsonrpc": "2.0", "method": "notifications/initialized"}));
        client
    }

    fn send(&mut self, message: Value) {
        writeln!(self.server.stdin.as_ref().unwrap(), "{message}").unwrap();
    }

    fn request(&mut self, method: &str, params: Value) -> Value {
        self.send(json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}));
        let mut line = String::new();
        self.replies.read_line(&mut line).unwrap();
        serde_json::from_str::<Value>(&line).unwrap()["result"].take()
    }

    fn call(&mut self, tool: &str, arguments: Value) -> Result<String, String> {
        let result = self.request("tools/call", json!({"name": tool, "arguments": arguments}));
        let text = result["content"][0]["text"].as_str().unwrap().to_string();
        if result["isError"] == true {
            Err(text)
        } else {
            Ok(text)
        }
    }

    /// Writes a note, and checks that the very next search finds it.
    fn finds_at_once(&mut self, sandbox: &Sandbox, file: &str, word: &str) {
        sandbox.write(file, word);
        let expected = format!("{}:1:1:{word}\n", sandbox.path(file).display());
        assert_eq!(self.call("search", json!({"query": word})), Ok(expected));
    }
}

/// The server must end, and end well, when its stdin does.
impl Drop for Client {
    fn drop(&mut self) {
        let status = self.server.wait().unwrap();
        assert!(status.success() || std::thread::panicking(), "{status}");
    }
}

#[test]
fn it_follows_several_sources_and_one_that_is_replaced() {
    let sandbox = Sandbox::new();
    sandbox.sh("mkdir a b").ok();
    let mut client = Client::start(&sandbox, &["-C", "a", "-C", "b"]);
    client.finds_at_once(&sandbox, "a/one.md", "aardvark");
    client.finds_at_once(&sandbox, "b/two.md", "dugong");
    assert_eq!(
        client.call("read", json!({"path": "two.md"})).unwrap(),
        "dugong"
    );
    sandbox.sh("mv b old && mkdir b").ok();
    client.finds_at_once(&sandbox, "b/three.md", "quokka");
    let gone = client.call("grep", json!({"pattern": "dugong"}));
    assert_eq!(gone.unwrap(), "Nothing found.");
}

#[test]
fn it_reads_only_text_inside_its_sources() {
    let sandbox = Sandbox::new();
    sandbox.write("secret.txt", "outside");
    sandbox.write("w/binary", "a\0b");
    sandbox.write("w/wide.txt", b"\xff\xfeh\0i\0");
    sandbox
        .sh("ln -s ../secret.txt w/link; ln -s .. w/up; mkfifo w/fifo")
        .ok();
    let mut client = Client::start(&sandbox, &["-C", "w"]);
    let absolute = sandbox.path("secret.txt").display().to_string();
    for path in [
        &absolute,
        "secret.txt",
        "../secret.txt",
        "link",
        "up/secret.txt",
        "fifo",
        "binary",
        "a\0b",
    ] {
        let refused = client.call("read", json!({"path": path}));
        assert!(refused.is_err(), "{path}: {refused:?}");
    }
    assert_eq!(
        client.call("read", json!({"path": "wide.txt"})).unwrap(),
        "hi"
    );
    let listing = client.call("read", json!({"path": "w"})).unwrap();
    assert_eq!(listing, "binary\nfifo\nlink\nup\nwide.txt\n");
}

#[test]
fn every_reply_is_bounded_and_says_where_it_was_cut() {
    let sandbox = Sandbox::new();
    let lines: String = (1..=50_000)
        .map(|number| format!("line {number}\n"))
        .collect();
    sandbox.write("w/many.txt", lines);
    sandbox.write("w/long.txt", "é ".repeat(50_000));
    sandbox.write("w/latin.txt", b"\xe9\n".repeat(50_000));
    let mut client = Client::start(&sandbox, &["-C", "w"]);
    for (tool, arguments, end) in [
        ("grep", json!({"pattern": "line"}), "# incomplete"),
        ("read", json!({"path": "many.txt"}), "# more"),
        ("read", json!({"path": "long.txt"}), "# incomplete"),
        ("read", json!({"path": "latin.txt"}), "# more"),
        ("ask", json!({"question": "line", "budget": 0}), "Next best"),
    ] {
        let reply = client.call(tool, arguments).unwrap();
        assert!(reply.len() < 40_200, "{tool}: {}", reply.len());
        assert!(reply.lines().last().unwrap().starts_with(end), "{tool}");
    }
    let part = client.call("read", json!({"path": "many.txt", "line": 7, "limit": 2}));
    assert_eq!(
        part.unwrap(),
        "line 7\nline 8\n# more: read on from line 9\n"
    );
    let past = client.call("read", json!({"path": "many.txt", "line": 50_001}));
    assert!(past.unwrap_err().contains("ends at line 50000"));
}

#[test]
fn it_shares_one_index_with_commands_other_servers_and_a_mount() {
    let sandbox = Sandbox::new();
    sandbox.sh("mkdir w").ok();
    let mut clients = [(); 2].map(|()| Client::start(&sandbox, &["-C", "w"]));
    let mut all_find = |word: &str| {
        for (number, client) in clients.iter_mut().enumerate() {
            client.finds_at_once(&sandbox, "w/note.md", &format!("{word}{number}x"));
        }
        sandbox.sh(&format!("workfs search -C w {word}1x")).ok();
        assert_eq!(sandbox.sh("ls .cache/workfs | wc -l").ok(), "1\n");
    };
    all_find("aardvark");
    if fuse_available() {
        sandbox.workfs(&["mount", "w"]).ok();
        all_find("dugong");
        sandbox.workfs(&["unmount", "w"]).ok();
        all_find("quokka");
    }
}

#[test]
fn it_finds_and_reads_only_this_projects_sessions() {
    let sandbox = Sandbox::new();
    sandbox.sh("mkdir w").ok();
    let mut client = Client::start(&sandbox, &["-C", "w", "--sessions"]);
    let ours = write_session(&sandbox, "w", "the mascot is a quokka");
    let theirs = write_session(&sandbox, "other", "the mascot is a dugong");
    let answer = client.call("ask", json!({"question": "mascot"})).unwrap();
    assert!(
        answer.contains("quokka") && !answer.contains("dugong"),
        "{answer}"
    );
    let transcript = client
        .call("read", json!({"path": ours, "line": 1}))
        .unwrap();
    assert!(
        transcript.contains("quokka") && !transcript.contains("uuid"),
        "{transcript}"
    );
    for path in theirs.ancestors().take(3) {
        assert!(client.call("read", json!({"path": path})).is_err());
    }
}

#[test]
fn it_reads_no_sessions_through_a_mount_that_covers_more() {
    if !fuse_available() {
        return;
    }
    let sandbox = Sandbox::new();
    sandbox.write("w/a.md", "ours");
    write_session(&sandbox, "w", "the mascot is a quokka");
    write_session(&sandbox, "other", "the mascot is a dugong");
    for mount in ["w", "w w"] {
        sandbox
            .sh(&format!("workfs mount {mount} --all-sessions"))
            .ok();
        let mut client = Client::start(&sandbox, &["-C", "w", "--sessions"]);
        let mut read = |path| client.call("read", json!({"path": path}));
        assert_eq!(read("a.md").unwrap(), "ours");
        assert!(read("conversations/w/1.md").unwrap().contains("quokka"));
        assert!(
            read("conversations/w/2.md")
                .unwrap_err()
                .contains("ends at line 1")
        );
        for path in [
            "indexes/conversations/other.md",
            "indexes/conversations",
            "conversations/other.md",
        ] {
            assert!(read(path).is_err(), "{path} with {mount}");
        }
        drop(client);
        sandbox.workfs(&["unmount", "w"]).ok();
    }
}

#[test]
fn the_skill_names_only_commands_that_exist() {
    let sandbox = Sandbox::new();
    let skill = sandbox.workfs(&["skill"]).ok();
    assert!(skill.starts_with("---\nname: workfs\ndescription: "));
    let commands = skill.split("`workfs ").skip(1);
    for command in commands.filter_map(|rest| rest.split(' ').next()) {
        sandbox.workfs(&[command, "--help"]).ok();
    }
}
