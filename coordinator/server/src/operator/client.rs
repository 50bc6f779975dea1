//! Asks a running coordinator.

use std::time::Duration;

use lazaret_fleet::{Hold, NodeName};
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::{Value, json};
use ureq::Agent;
use ureq::http::{Method, Request};

use super::table::printable;
use super::{Drill, INCIDENTS_PATH, IncidentReport, IncidentSummary, NODES_PATH, NodeReport};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Longer than a coordinator waits for a node and then for its store.
const TIMEOUT: Duration = Duration::from_secs(45);
const MOST_BYTES: u64 = 256 << 20;

pub struct Client {
    agent: Agent,
    url: String,
}

#[derive(Debug, thiserror::Error)]
pub enum ClientError {
    #[error("cannot reach a coordinator at {url}: {why}: start one, or set --url or LAZARET_URL")]
    Unreachable { url: String, why: String },
    #[error("{url} did not answer as a coordinator does ({why}): check --url or LAZARET_URL")]
    Stranger { url: String, why: String },
    #[error("{0}")]
    Refused(String),
}

impl Client {
    pub fn new(url: &str) -> Self {
        let scheme = if url.contains("://") { "" } else { "http://" };
        let config = (Agent::config_builder().http_status_as_error(false))
            .timeout_connect(Some(CONNECT_TIMEOUT))
            .timeout_global(Some(TIMEOUT))
            // Nodes dial a coordinator directly too: a proxy for the internet has no way to it.
            .proxy(None);
        Self { agent: config.build().into(), url: format!("{scheme}{}", url.trim_end_matches('/')) }
    }

    pub fn nodes(&self) -> Result<Vec<NodeReport>, ClientError> {
        self.call(Method::GET, NODES_PATH, None)
    }

    /// `None` releases the node.
    pub fn hold(&self, node: &NodeName, hold: Option<Hold>) -> Result<NodeReport, ClientError> {
        let path = format!("{NODES_PATH}/{node}/hold");
        match hold {
            Some(hold) => self.call(Method::PUT, &path, Some(json!({ "hold": hold }))),
            None => self.call(Method::DELETE, &path, None),
        }
    }

    pub fn forget(&self, node: &NodeName) -> Result<(), ClientError> {
        self.call::<IgnoredAny>(Method::DELETE, &format!("{NODES_PATH}/{node}"), None).map(drop)
    }

    pub fn drill(&self, node: &NodeName, drill: &Drill) -> Result<(), ClientError> {
        let path = format!("{NODES_PATH}/{node}/drills");
        self.call::<IgnoredAny>(Method::POST, &path, Some(json!(drill))).map(drop)
    }

    pub fn incidents(&self) -> Result<Vec<IncidentSummary>, ClientError> {
        self.call(Method::GET, INCIDENTS_PATH, None)
    }

    pub fn incident(&self, id: &str) -> Result<IncidentReport, ClientError> {
        if !IncidentSummary::is_id(id) {
            let why = format!("{id:?} is not an incident's id: `lazaret incidents` lists them");
            return Err(ClientError::Refused(why));
        }
        self.call(Method::GET, &format!("{INCIDENTS_PATH}/{id}"), None)
    }

    pub(super) fn call<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        body: Option<Value>,
    ) -> Result<T, ClientError> {
        let stranger = |why| ClientError::Stranger { url: self.url.clone(), why };
        let (status, body) = self.exchange(method, path, body).map_err(|error| {
            ClientError::Unreachable { url: self.url.clone(), why: error.to_string() }
        })?;
        if (200..300).contains(&status) {
            return serde_json::from_slice(&body).map_err(|error| stranger(error.to_string()));
        }
        let refusal: Value = serde_json::from_slice(&body).unwrap_or_default();
        Err(match refusal["error"]["message"].as_str() {
            Some(message) if refusal["error"]["type"] == crate::admin::ERROR_TYPE => {
                ClientError::Refused(printable(message))
            }
            _ => stranger(format!("status {status}")),
        })
    }

    fn exchange(
        &self,
        method: Method,
        path: &str,
        body: Option<Value>,
    ) -> Result<(u16, Vec<u8>), ureq::Error> {
        let request = Request::builder().method(method).uri(format!("{}{path}", self.url));
        let mut response = match body {
            Some(body) => (self.agent)
                .run(request.header("content-type", "application/json").body(body.to_string())?),
            None => self.agent.run(request.body(())?),
        }?;
        let body = response.body_mut().with_config().limit(MOST_BYTES).read_to_vec()?;
        Ok((response.status().as_u16(), body))
    }
}
