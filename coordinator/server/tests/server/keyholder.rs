//! A client that has a key.

use axum::http::Request;
use serde_json::{Value, json};
use tokio::task::JoinHandle;

use crate::client::{Response, Server, send};

pub const KEYS: &str = "/admin/v1/keys";

#[derive(Clone)]
pub struct Holder {
    pub url: String,
    pub key: String,
}

impl Holder {
    /// Makes a server's first key, which closes it.
    pub async fn first(server: &Server) -> Self {
        let nobody = Self { url: server.url.clone(), key: "none".into() };
        nobody.create(json!({ "name": "root", "role": "admin" })).await
    }

    pub fn at(&self, server: &Server) -> Self {
        Self { url: server.url.clone(), key: self.key.clone() }
    }

    pub async fn create(&self, new: Value) -> Self {
        self.issued(self.ask("POST", KEYS, new).await).await
    }

    pub async fn issued(&self, response: Response) -> Self {
        let issued = response.json().await;
        let key = issued["secret"].as_str().unwrap_or_else(|| panic!("{issued}"));
        Self { url: self.url.clone(), key: key.into() }
    }

    pub async fn ask(&self, method: &str, path: &str, body: Value) -> Response {
        let request = (Request::builder().method(method).uri(format!("{}{path}", self.url)))
            .header("authorization", format!("Bearer {}", self.key))
            .header("content-type", "application/json");
        let body = if body.is_null() { String::new() } else { body.to_string() };
        send(request.body(body.into()).unwrap()).await
    }

    pub async fn get(&self, path: &str) -> Response {
        self.ask("GET", path, Value::Null).await
    }

    /// `fields` are laid over a request that says "Hi" to the model "m".
    pub fn chat(&self, fields: Value) -> JoinHandle<Response> {
        let mut body = json!({ "model": "m", "messages": [{ "role": "user", "content": "Hi" }] });
        body.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        let holder = self.clone();
        tokio::spawn(async move { holder.ask("POST", "/v1/chat/completions", body).await })
    }

    /// What the list says of one key.
    pub async fn report(&self, name: &str) -> Value {
        let all = self.get(KEYS).await.json().await;
        all.as_array().unwrap().iter().find(|key| key["name"] == name).unwrap().clone()
    }
}
