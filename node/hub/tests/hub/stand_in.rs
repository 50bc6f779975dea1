//! A hub on a loopback port, with one repository, that can be told to misbehave.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use lazaret_hub::Settings;
use ring::digest::{SHA1_FOR_LEGACY_USE_ONLY, SHA256, digest};
use serde_json::json;
use tempfile::TempDir;

pub const REPO: &str = "owner/model";
pub const COMMIT: &str = "0123456789abcdef0123456789abcdef01234567";
const PAGE: usize = 3;

#[derive(Default)]
pub struct State {
    pub files: BTreeMap<String, Vec<u8>>,
    pub requests: Vec<Request>,
    pub token: Option<&'static str>,
    /// Each answer for a file is dropped after this many bytes.
    pub cut_after: Option<usize>,
    /// The answers for files that are left before the hub says 503.
    pub answers_left: Option<usize>,
    pub ignores_ranges: bool,
    pub flips_a_bit: bool,
    pub redirects_files_to: Option<String>,
    /// It names a newer commit than it holds, and gives this one with the files of `main`.
    pub lags_at: Option<&'static str>,
}

#[derive(Clone, Debug)]
pub struct Request {
    pub path: String,
    pub from: usize,
    pub authorization: Option<String>,
}

pub struct StandIn {
    pub settings: Settings,
    state: Arc<Mutex<State>>,
    _home: TempDir,
}

pub fn contents(name: &str) -> Vec<u8> {
    name.bytes().cycle().take(if is_large(name) { 10_000 } else { 100 }).collect()
}

fn is_large(name: &str) -> bool {
    name.ends_with(".gguf") || name.ends_with(".safetensors")
}

pub fn checksum(name: &str) -> String {
    let bytes = contents(name);
    let as_git_blob = [format!("blob {}\0", bytes.len()).as_bytes(), &bytes].concat();
    let digest = match is_large(name) {
        true => digest(&SHA256, &bytes),
        false => digest(&SHA1_FOR_LEGACY_USE_ONLY, &as_git_blob),
    };
    digest.as_ref().iter().map(|byte| format!("{byte:02x}")).collect()
}

impl StandIn {
    pub fn with(names: &[&str]) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let home = tempfile::tempdir().unwrap();
        let mut settings = Settings::from_variables(|name| match name {
            "HF_HOME" => Some(home.path().to_str().unwrap().to_owned()),
            "HF_ENDPOINT" => Some(format!("http://{}/", listener.local_addr().unwrap())),
            _ => None,
        });
        settings.retry_pause = Duration::ZERO;
        let files = names.iter().map(|&name| (name.to_owned(), contents(name))).collect();
        let state = Arc::new(Mutex::new(State { files, ..State::default() }));
        let shared = state.clone();
        std::thread::spawn(move || {
            listener.incoming().for_each(|stream| serve(stream.unwrap(), &shared));
        });
        Self { settings, state, _home: home }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    /// The files that were asked for, each with the byte that it was asked from.
    pub fn fetched(&self) -> Vec<(String, usize)> {
        let file = |request: &Request| Some((file_name(&request.path)?, request.from));
        self.state().requests.iter().filter_map(file).collect()
    }
}

fn file_name(path: &str) -> Option<String> {
    Some(path.strip_prefix(&format!("/{REPO}/resolve/{COMMIT}/"))?.replace("%20", " "))
}

fn serve(mut stream: TcpStream, state: &Mutex<State>) {
    let lines = BufReader::new(&stream).lines().map(Result::unwrap);
    let lines: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
    let header = |prefix| lines.iter().find_map(|line| line.strip_prefix(prefix));
    let request = Request {
        path: lines[0].split(' ').nth(1).unwrap().to_owned(),
        from: header("range: bytes=")
            .map_or(0, |range| range.trim_end_matches('-').parse().unwrap()),
        authorization: header("authorization: ").map(str::to_owned),
    };
    let mut state = state.lock().unwrap();
    state.requests.push(request.clone());
    let (status, headers, body) = state.answer(&request);
    let cut = state.cut_after.filter(|_| file_name(&request.path).is_some());
    let length = body.len();
    let head = format!(
        "HTTP/1.1 {status} X\r\n{headers}connection: close\r\ncontent-length: {length}\r\n\r\n"
    );
    stream
        .write_all(&[head.as_bytes(), &body[..cut.unwrap_or(length).min(length)]].concat())
        .unwrap();
}

impl State {
    fn answer(&mut self, request: &Request) -> (u16, String, Vec<u8>) {
        let plain = |status| (status, String::new(), Vec::new());
        if self.token.is_some_and(|t| request.authorization != Some(format!("Bearer {t}"))) {
            return plain(401);
        }
        if request.path.contains("owner/renamed/") {
            let moved = request.path.replace("owner/renamed", REPO);
            return (307, format!("location: {moved}\r\n"), Vec::new());
        }
        let api = request.path.strip_prefix(&format!("/api/models/{REPO}/")).unwrap_or("");
        if api == "revision/main" {
            let sha = self.lags_at.map_or(COMMIT.to_owned(), |_| "f".repeat(40));
            return (200, String::new(), json!({ "sha": sha }).to_string().into());
        }
        if let Some(commit) = self.lags_at.filter(|_| request.path.contains("/resolve/main/")) {
            return (200, format!("x-repo-commit: {commit}\r\n"), Vec::new());
        }
        let tree = |revision| api.strip_prefix(&format!("tree/{revision}?"));
        if let Some(query) = tree(COMMIT).or(tree("main")) {
            return self.page(query.strip_prefix("cursor=").map_or(0, |at| at.parse().unwrap()));
        }
        let Some(mut body) = file_name(&request.path).and_then(|n| self.files.get(&n).cloned())
        else {
            return plain(404);
        };
        if let Some(other) = &self.redirects_files_to {
            return (302, format!("location: {other}{}\r\n", request.path), Vec::new());
        }
        match &mut self.answers_left {
            Some(0) => return plain(503),
            Some(left) => *left -= 1,
            None => {}
        }
        body[50] ^= u8::from(self.flips_a_bit);
        match request.from {
            from @ 1.. if !self.ignores_ranges => (206, String::new(), body.split_off(from)),
            _ => (200, String::new(), body),
        }
    }

    fn page(&self, start: usize) -> (u16, String, Vec<u8>) {
        let entry = |(name, bytes): (&String, &Vec<u8>)| {
            let lfs = is_large(name).then(|| json!({ "oid": checksum(name) }));
            let oid = if is_large(name) { COMMIT.to_owned() } else { checksum(name) };
            json!({ "type": "file", "path": name, "size": bytes.len(), "oid": oid, "lfs": lfs })
        };
        let mut entries: Vec<_> = self.files.iter().skip(start).take(PAGE).map(entry).collect();
        entries.push(json!({ "type": "directory", "path": "onnx", "oid": COMMIT }));
        let next = start + PAGE;
        let link =
            (next < self.files.len()).then(|| format!("link: </?cursor={next}>; rel=\"next\"\r\n"));
        (200, link.unwrap_or_default(), json!(entries).to_string().into())
    }
}
