//! Asks a running coordinator.

use std::io::ErrorKind::{ConnectionReset, UnexpectedEof};
use std::thread::sleep;
use std::time::{Duration, Instant};

use lazaret_fleet::{Hold, NodeName};
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::{Value, json};
use ureq::http::{Method, Request, Response};
use ureq::{Agent, AsSendBody, Body};

use super::table::printable;
use super::{
    Credentials, Drill, INCIDENTS_PATH, IncidentReport, IncidentSummary, NODES_PATH, NodeReport,
};
use crate::access::Secret;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Longer than a coordinator waits for a node and then for its store.
const TIMEOUT: Duration = Duration::from_secs(45);
/// For a coordinator to restart.
const LONGEST_ABSENCE: Duration = Duration::from_secs(60);
const RETRY_PAUSE: Duration = Duration::from_millis(200);
const MOST_BYTES: u64 = 256 << 20;
const KEY_OPTIONS: &str = "give --admin-key-file FILE, or set LAZARET_ADMIN_KEY";

#[derive(Clone)]
pub struct Client {
    url: String,
    /// Credentials that cannot be used fail the first call, so a command that makes none can run.
    means: Result<(Agent, Option<Secret>), String>,
}

#[derive(Debug, thiserror::Error)]
pub enum ClientError {
    #[error("cannot reach a coordinator at {url}: {why}: start one, or set --url or LAZARET_URL")]
    Unreachable { url: String, why: String },
    #[error("{url} did not answer as a coordinator does ({why}): check --url or LAZARET_URL")]
    Stranger { url: String, why: String },
    #[error("{0}")]
    Credentials(String),
    #[error("{0}")]
    Refused(String),
}

impl Client {
    pub fn new(url: &str) -> Self {
        Self::with(url, &Credentials::default())
    }

    pub fn with(url: &str, credentials: &Credentials) -> Self {
        let scheme = if url.contains("://") { "" } else { "http://" };
        let url = format!("{scheme}{}", url.trim_end_matches('/'));
        let means = || {
            let config = (Agent::config_builder().http_status_as_error(false))
                .timeout_connect(Some(CONNECT_TIMEOUT))
                .tls_config(credentials.tls(&url)?)
                // Nodes dial a coordinator directly too: a proxy for the internet has no way to it.
                .proxy(None);
            Ok((config.build().into(), credentials.secret()?))
        };
        Self { means: means(), url }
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
        self.call_within(TIMEOUT, method, path, body)
    }

    pub(super) fn call_within<T: DeserializeOwned>(
        &self,
        limit: Duration,
        method: Method,
        path: &str,
        body: Option<Value>,
    ) -> Result<T, ClientError> {
        let stranger = |why| ClientError::Stranger { url: self.url.clone(), why };
        let mut response = self.exchange(&method, path, body, Some(limit))?;
        let (status, body) = (response.status().as_u16(), response.body_mut().with_config());
        let body =
            body.limit(MOST_BYTES).read_to_vec().map_err(|why| self.unreachable(&method, why))?;
        if (200..300).contains(&status) {
            return serde_json::from_slice(&body).map_err(|error| stranger(error.to_string()));
        }
        let refusal: Value = serde_json::from_slice(&body).unwrap_or_default();
        let is_ours = refusal["error"]["type"] == crate::admin::ERROR_TYPE;
        let Some(message) = refusal["error"]["message"].as_str().filter(|_| is_ours) else {
            return Err(stranger(format!("status {status}")));
        };
        let (url, has_key) = (&self.url, matches!(self.means, Ok((_, Some(_)))));
        Err(ClientError::Refused(match status {
            401 if has_key => {
                format!("{url} does not know this key, or it has been revoked: {KEY_OPTIONS}")
            }
            401 => format!("{url} needs an admin key: {KEY_OPTIONS}"),
            _ => printable(message),
        }))
    }

    /// With no time limit and the body unread, for an answer that streams.
    pub(super) fn send(
        &self,
        method: Method,
        path: &str,
        body: Option<Value>,
    ) -> Result<Response<Body>, ClientError> {
        self.exchange(&method, path, body, None)
    }

    fn exchange(
        &self,
        method: &Method,
        path: &str,
        body: Option<Value>,
        limit: Option<Duration>,
    ) -> Result<Response<Body>, ClientError> {
        let (agent, key) = self.means.clone().map_err(ClientError::Credentials)?;
        let mut request = Request::builder().method(method).uri(format!("{}{path}", self.url));
        if let Some(key) = key {
            request = request.header("authorization", format!("Bearer {}", key.expose()));
        }
        let response = match body {
            Some(body) => {
                let request = request.header("content-type", "application/json");
                run(&agent, request.body(body.to_string()), limit)
            }
            None => run(&agent, request.body(()), limit),
        };
        response.map_err(|why| self.unreachable(method, why))
    }

    fn unreachable(&self, method: &Method, why: ureq::Error) -> ClientError {
        let had_connected = match &why {
            ureq::Error::Io(error) => matches!(error.kind(), UnexpectedEof | ConnectionReset),
            ureq::Error::Timeout(stage) => *stage == ureq::Timeout::Global,
            _ => false,
        };
        let why = match had_connected && !method.is_safe() {
            true => format!("{why}, though the request may have taken effect"),
            false => why.to_string(),
        };
        ClientError::Unreachable { url: self.url.clone(), why }
    }
}

/// Repeats a call while its coordinator is away. The call may have taken effect all the same, so it
/// must be one that is safe to make twice.
pub(super) fn through_restart<T>(
    call: impl Fn() -> Result<T, ClientError>,
) -> Result<T, ClientError> {
    let mut missed = None;
    loop {
        match call() {
            Err(ClientError::Unreachable { .. })
                if missed.get_or_insert_with(Instant::now).elapsed() < LONGEST_ABSENCE => {}
            answer => return answer,
        }
        sleep(RETRY_PAUSE);
    }
}

fn run(
    agent: &Agent,
    request: ureq::http::Result<Request<impl AsSendBody>>,
    limit: Option<Duration>,
) -> Result<Response<Body>, ureq::Error> {
    agent.run(agent.configure_request(request?).timeout_global(limit).build())
}
