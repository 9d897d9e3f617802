//! `workfs model`, against a local stand-in for the Hub, and the encoder's arithmetic.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::path::Path;
use std::sync::mpsc::{self, Receiver};

use workfs::meaning::{Encoder, Priority, Runner, Vector};

use crate::common::model::{INSTALLED, published};
use crate::common::{Ran, Sandbox, WORKFS};

/// How the server answers one request.
enum Reply {
    /// The range that was asked for.
    Range,
    /// The whole file, though a range was asked for.
    Whole,
    /// The range, but the connection breaks after this many bytes.
    Broken(usize),
    /// What a captive portal would send.
    Page,
    NotFound,
}

/// Answers one request with each reply, and then stops listening.
struct Hub {
    url: String,
    /// The file and offset of each request.
    requests: Receiver<(String, usize)>,
}

impl Hub {
    fn start(dir: &'static Path, replies: Vec<Reply>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let (sender, requests) = mpsc::channel();
        std::thread::spawn(move || {
            for reply in replies {
                let (mut stream, _) = listener.accept().unwrap();
                let lines = BufReader::new(&stream).lines().map(Result::unwrap);
                let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
                let name = head[0].split(' ').nth(1).unwrap().rsplit('/').next();
                let name = name.unwrap().to_owned();
                let range = head.iter().find_map(|it| it.strip_prefix("range: bytes="));
                let offset = range.unwrap().trim_end_matches('-').parse().unwrap();
                let file = || fs::read(dir.join(&name)).unwrap();
                let (status, body) = match reply {
                    Reply::Range | Reply::Broken(_) => (206, file().split_off(offset)),
                    Reply::Whole => (200, file()),
                    Reply::Page => (200, b"<html>Sign in</html>".to_vec()),
                    Reply::NotFound => (404, Vec::new()),
                };
                let length = body.len();
                let sent = match reply {
                    Reply::Broken(after) => after,
                    _ => length,
                };
                sender.send((name, offset)).unwrap();
                let head = format!("HTTP/1.1 {status} X\r\nContent-Length: {length}\r\n\r\n");
                stream.write_all(head.as_bytes()).unwrap();
                // The client hangs up when its disk is full.
                let _ = stream.write_all(&body[..sent]);
            }
        });
        Self { url, requests }
    }

    fn install(&self, sandbox: &Sandbox) -> Ran {
        let mut workfs = sandbox.command(WORKFS);
        workfs.env("HF_ENDPOINT", &self.url).env("NO_PROXY", "*");
        workfs.args(["model", "install"]).output().unwrap().into()
    }
}

#[track_caller]
fn assert_one_line(ran: Ran, cause: &str) {
    let error = ran.fails(2);
    assert!(
        error.contains(cause) && error.lines().count() == 1,
        "{error}"
    );
}

fn files(sandbox: &Sandbox) -> String {
    sandbox.sh("find .data -type f -printf '%P\n'").ok()
}

#[test]
fn a_broken_download_is_resumed() {
    let Some(dir) = published() else { return };
    let sandbox = Sandbox::new();
    let replies = vec![
        Reply::Broken(1000),
        Reply::Whole,
        Reply::Broken(5000),
        Reply::Range,
    ];
    let hub = Hub::start(dir, replies);
    assert_one_line(hub.install(&sandbox), "run the command again");
    assert_one_line(hub.install(&sandbox), "run the command again");
    assert!(hub.install(&sandbox).ok().starts_with("installed"));
    let (tokenizer, weights) = ("tokenizer.json".to_owned(), "model.safetensors".to_owned());
    assert_eq!(
        hub.requests.iter().collect::<Vec<_>>(),
        [
            (tokenizer.clone(), 0),
            (tokenizer, 1000),
            (weights.clone(), 0),
            (weights, 5000)
        ]
    );
    assert_eq!(files(&sandbox), format!("{INSTALLED}\n"));
    assert!(hub.install(&sandbox).ok().contains("already installed"));

    sandbox.write(".cache/workfs/some.0/vectors", "vectors");
    sandbox.workfs(&["model", "remove"]).ok();
    assert_eq!(sandbox.sh("find . -type f").ok(), "");
    assert_eq!(sandbox.workfs(&["model", "remove"]).ok(), "freed 0 B\n");
}

#[test]
fn each_failure_is_one_line_and_installs_nothing() {
    let sandbox = Sandbox::new();
    let hub = Hub::start(Path::new(""), vec![Reply::NotFound, Reply::Page]);
    assert_one_line(hub.install(&sandbox), "404");
    assert_one_line(hub.install(&sandbox), "wrong SHA-256");
    assert_eq!(hub.requests.iter().count(), 2);
    assert_one_line(hub.install(&sandbox), "cannot download");

    let from = || sandbox.workfs(&["model", "install", "--from", "files"]);
    assert_one_line(from(), "cannot read files/tokenizer.json");
    sandbox.write("files/tokenizer.json", "{}");
    assert_one_line(from(), "files/tokenizer.json has the wrong SHA-256");
    assert_eq!(files(&sandbox), "");
}

#[test]
fn a_download_that_fills_the_disk_is_removed() {
    let Some(dir) = published() else { return };
    let sandbox = Sandbox::new();
    sandbox.sh("mkdir -p .data/workfs/model; ln -s /dev/full .data/workfs/model/model.safetensors.part").ok();
    let hub = Hub::start(dir, vec![Reply::Range, Reply::Range]);
    assert_one_line(hub.install(&sandbox), "No space left on device");
    assert_eq!(sandbox.sh("ls .data/workfs/model").ok(), "");
}

/// The fixture holds the model's output in 32-bit floats, computed with NumPy, in thousandths.
#[test]
fn the_encoder_agrees_with_the_unquantized_model() {
    let Some(dir) = published() else { return };
    let encoder = Encoder::load(&dir.join(INSTALLED)).unwrap();
    let runner = Runner::new(Priority::Normal);
    for line in include_str!("fixtures/embeddings.jsonl").lines() {
        let row: serde_json::Value = serde_json::from_str(line).unwrap();
        let text = row["text"].as_str().unwrap();
        let ours = match row["kind"].as_str() {
            Some("query") => encoder.question(text, &runner),
            _ => encoder.passage(text, &runner),
        };
        let exact = std::array::from_fn(|at| row["vector"][at].as_f64().unwrap() as f32);
        let cosine = ours.unwrap().cosine(&Vector::new(&exact));
        assert!(cosine > 0.99, "{cosine} for {text}");
    }
    for odd in ["", "\0", "[SEP]", &"word ".repeat(5000), &"é".repeat(9000)] {
        let vector = encoder.passage(odd, &runner).unwrap();
        assert!((vector.cosine(&vector) - 1.0).abs() < 1e-4);
    }
}
