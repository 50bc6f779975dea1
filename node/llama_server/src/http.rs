//! HTTP to a llama-server, one connection a call. Dropping a call is how it is cancelled.

use std::path::PathBuf;

use bytes::{Bytes, BytesMut};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::{Method, header};
use hyper_util::rt::TokioIo;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::net::UnixStream;
use tokio::task::JoinSet;

/// Above the log-probabilities of a whole vocabulary.
const LONGEST_MESSAGE: usize = 256 << 20;

/// None of these holds the server's own words, which may quote a request.
#[derive(Debug, thiserror::Error)]
pub(crate) enum CallError {
    #[error("it cannot be reached: {0}")]
    Connect(#[from] std::io::Error),
    #[error("the connection broke: {0}")]
    Broken(#[from] hyper::Error),
    #[error("it answered with the status {0}")]
    Status(u16),
    #[error("its answer is not in llama-server's form")]
    Malformed,
}

#[derive(Clone)]
pub(crate) struct Client {
    pub socket: PathBuf,
}

pub(crate) struct Reply {
    body: Incoming,
    received: BytesMut,
    _connection: JoinSet<hyper::Result<()>>,
}

impl Client {
    /// A POST if there is a body.
    pub async fn open(&self, path: &str, body: Option<&Value>) -> Result<Reply, CallError> {
        let socket = TokioIo::new(UnixStream::connect(&self.socket).await?);
        let (mut sender, connection) = hyper::client::conn::http1::handshake(socket).await?;
        let _connection = JoinSet::from_iter([connection]);
        let request = hyper::Request::builder()
            .method(if body.is_some() { Method::POST } else { Method::GET })
            .uri(path)
            .header(header::HOST, "localhost")
            .header(header::CONTENT_TYPE, "application/json")
            .body(Full::new(Bytes::from(body.map(Value::to_string).unwrap_or_default())));
        let response = sender.send_request(request.map_err(std::io::Error::other)?).await?;
        match response.status().as_u16() {
            200 => Ok(Reply { body: response.into_body(), received: BytesMut::new(), _connection }),
            status => Err(CallError::Status(status)),
        }
    }

    pub async fn call<T>(&self, path: &str, body: Option<&Value>) -> Result<T, CallError>
    where
        T: DeserializeOwned,
    {
        let mut reply = self.open(path, body).await?;
        while reply.receive().await? {}
        parse(&reply.received)
    }
}

impl Reply {
    /// The next server-sent event. Dropping this future loses nothing.
    pub async fn event<T: DeserializeOwned>(&mut self) -> Result<T, CallError> {
        loop {
            while let Some(end) = self.received.iter().position(|&byte| byte == b'\n') {
                if let Some(data) = self.received.split_to(end + 1).strip_prefix(b"data: ") {
                    return parse(data);
                }
            }
            if !self.receive().await? {
                return Err(CallError::Malformed);
            }
        }
    }

    /// False at the end.
    async fn receive(&mut self) -> Result<bool, CallError> {
        let Some(frame) = self.body.frame().await.transpose()? else { return Ok(false) };
        self.received.extend_from_slice(&frame.into_data().unwrap_or_default());
        if self.received.len() > LONGEST_MESSAGE { Err(CallError::Malformed) } else { Ok(true) }
    }
}

fn parse<T: DeserializeOwned>(json: &[u8]) -> Result<T, CallError> {
    serde_json::from_slice(json).map_err(|_| CallError::Malformed)
}
