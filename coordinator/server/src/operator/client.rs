//! Asks a running coordinator.

use std::time::Duration;

use serde::de::DeserializeOwned;
use ureq::Agent;

use super::{NODES_PATH, NodeReport};

const TIMEOUT: Duration = Duration::from_secs(10);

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
}

impl Client {
    pub fn new(url: &str) -> Self {
        let scheme = if url.contains("://") { "" } else { "http://" };
        // Nodes dial a coordinator directly too: a proxy for the internet has no way to it.
        let agent =
            Agent::config_builder().timeout_global(Some(TIMEOUT)).proxy(None).build().into();
        Self { agent, url: format!("{scheme}{}", url.trim_end_matches('/')) }
    }

    pub fn nodes(&self) -> Result<Vec<NodeReport>, ClientError> {
        self.get(NODES_PATH)
    }

    fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T, ClientError> {
        let stranger = |why| ClientError::Stranger { url: self.url.clone(), why };
        let response = self.agent.get(format!("{}{path}", self.url)).call();
        let body = response.and_then(|mut response| response.body_mut().read_to_vec());
        let body = body.map_err(|error| match error {
            ureq::Error::StatusCode(status) => stranger(format!("status {status}")),
            other => ClientError::Unreachable { url: self.url.clone(), why: other.to_string() },
        })?;
        serde_json::from_slice(&body).map_err(|error| stranger(error.to_string()))
    }
}
