//! A coordinator, and an HTTP client of it.

use std::time::Duration;

use axum::body::{Body, BodyDataStream};
use axum::http::{HeaderMap, Request};
use futures_util::StreamExt;
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use lazaret_server::{Config, Coordinator, operator};
use serde_json::{Value, json};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

pub struct Server {
    pub url: String,
    pub stop: Option<oneshot::Sender<()>>,
    running: JoinHandle<()>,
}

pub struct Response {
    pub status: u16,
    headers: HeaderMap,
    body: BodyDataStream,
    unread: Vec<u8>,
}

/// Turns a test that would hang into one that fails.
pub async fn soon<T>(work: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(60), work).await.expect("it never happened")
}

impl Server {
    pub async fn start() -> Self {
        Self::with(|_| {}).await
    }

    pub async fn with(adjust: impl FnOnce(&mut Config)) -> Self {
        let mut config = Config::new("127.0.0.1:0");
        adjust(&mut config);
        let coordinator = Coordinator::bind(config).await.unwrap();
        let (url, (stop, stopped)) = (coordinator.url(), oneshot::channel());
        let run = async { coordinator.run(async { drop(stopped.await) }).await.close().await };
        Self { url, stop: Some(stop), running: tokio::spawn(run) }
    }

    pub async fn close(self) {
        drop(self.stop);
        soon(self.running).await.unwrap();
    }

    /// Does as the operator's commands do.
    pub async fn operate<T: Send + 'static>(
        &self,
        act: impl FnOnce(operator::Client) -> T + Send + 'static,
    ) -> T {
        let client = operator::Client::new(&self.url);
        tokio::task::spawn_blocking(|| act(client)).await.unwrap()
    }

    pub async fn get(&self, path: &str) -> Response {
        send(Request::get(format!("{}{path}", self.url)).body(Body::empty()).unwrap()).await
    }

    /// Sends no content type. `fields` are laid over a request that says "Hi" to the model "m".
    pub fn chat(&self, fields: Value) -> JoinHandle<Response> {
        let mut body = json!({ "model": "m", "messages": [{ "role": "user", "content": "Hi" }] });
        body.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        self.post_chat(body.to_string())
    }

    pub fn post_chat(&self, body: String) -> JoinHandle<Response> {
        self.post("/v1/chat/completions", body)
    }

    pub fn post(&self, path: &str, body: String) -> JoinHandle<Response> {
        let request = Request::post(format!("{}{path}", self.url));
        tokio::spawn(send(request.body(body.into()).unwrap()))
    }

    pub async fn nodes(&self) -> Value {
        self.get("/admin/v1/nodes").await.json().await
    }

    /// Waits for a field of a node's report to have a value.
    pub async fn shows(&self, name: &str, pointer: &str, value: impl Into<Value>) {
        let value = value.into();
        let is_it = |node: &Value| node["name"] == name && node.pointer(pointer) == Some(&value);
        soon(async {
            while !self.nodes().await.as_array().unwrap().iter().any(is_it) {
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
        })
        .await;
    }
}

pub async fn send(request: Request<Body>) -> Response {
    let client = Client::builder(TokioExecutor::new()).build_http();
    let (head, body) = soon(client.request(request)).await.unwrap().into_parts();
    let body = Body::new(body).into_data_stream();
    Response { status: head.status.as_u16(), headers: head.headers, body, unread: Vec::new() }
}

impl Response {
    pub fn header(&self, name: &str) -> &str {
        self.headers[name].to_str().unwrap()
    }

    pub fn has_header(&self, name: &str) -> bool {
        self.headers.contains_key(name)
    }

    pub async fn json(mut self) -> Value {
        while self.read_more().await {}
        serde_json::from_slice(&self.unread).unwrap()
    }

    pub async fn text(mut self) -> String {
        while self.read_more().await {}
        String::from_utf8(self.unread).unwrap()
    }

    /// The next server-sent event or comment.
    pub async fn frame(&mut self) -> Option<String> {
        loop {
            if let Some(end) = self.unread.windows(2).position(|pair| pair == b"\n\n") {
                let frame = String::from_utf8(self.unread.drain(..end + 2).collect()).unwrap();
                return Some(frame.trim_end().into());
            }
            if !self.read_more().await {
                return None;
            }
        }
    }

    /// The next event's data, with `[DONE]` as a string.
    pub async fn chunk(&mut self) -> Option<Value> {
        loop {
            match self.frame().await?.strip_prefix("data: ") {
                Some("[DONE]") => return Some("[DONE]".into()),
                Some(data) => return Some(serde_json::from_str(data).unwrap()),
                None => {}
            }
        }
    }

    pub async fn chunks(mut self) -> Vec<Value> {
        let mut chunks = Vec::new();
        while let Some(chunk) = self.chunk().await {
            chunks.push(chunk);
        }
        chunks
    }

    async fn read_more(&mut self) -> bool {
        let Some(bytes) = soon(self.body.next()).await else { return false };
        self.unread.extend(bytes.unwrap());
        true
    }
}

pub fn streamed_text(chunks: &[Value], choice: usize) -> String {
    let own = chunks.iter().map(|chunk| &chunk["choices"][0]).filter(|c| c["index"] == choice);
    own.filter_map(|choice| choice["delta"]["content"].as_str()).collect()
}
