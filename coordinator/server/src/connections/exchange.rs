//! One request and its reply, and whether the server is waiting for the client in it.

use std::convert::Infallible;
use std::sync::Mutex;
use std::time::Duration;

use axum::body::Body;
use axum::extract::Request;
use axum::response::Response;
use hyper::body::Incoming;
use hyper::service::Service;
use lazaret_api::{ApiError, ErrorKind};
use tokio::time::{Instant, sleep_until};

use super::activity::Entry;
use super::lock;
use super::reply::Reply;
use super::upload::Upload;
use crate::http::Dialect;

/// A body that trickles in never pauses for long, so it has a least speed too.
const SLOWEST_BYTES_A_SECOND: u64 = 8 << 10;

#[derive(Default)]
pub(super) struct Exchange {
    turn: Mutex<Turn>,
    /// The reply's body is kept here, where it can be dropped while hyper waits to write.
    pub reply: Mutex<Option<Body>>,
}

#[derive(Clone, Copy, Default)]
struct Turn {
    waiting_since: Option<Instant>,
    received: u64,
    is_replying: bool,
}

/// Runs a request with both of its bodies watched.
pub(super) fn carry<S>(
    entry: Entry,
    request: Request<Incoming>,
    routes: &S,
    limit: Duration,
) -> impl Future<Output = Result<Response<Reply>, Infallible>> + use<S>
where
    S: Service<Request, Response = Response, Error = Infallible>,
{
    let dialect = Dialect::of(&request);
    let response =
        routes.call(request.map(|body| Body::new(Upload::new(body, entry.exchange.clone()))));
    async move {
        let response = tokio::select! {
            biased;
            Ok(response) = response => response,
            () = entry.exchange.upload_overdue(limit) => {
                dialect.refusal(ApiError::new(ErrorKind::TimedOut, "The body came too slowly."))
            }
        };
        Ok(response.map(|body| Reply::new(body, entry)))
    }
}

impl Exchange {
    pub fn waiting_since(&self) -> Option<Instant> {
        lock(&self.turn).waiting_since
    }

    /// A node's request goes on for as long as its link, so it counts only until the reply begins.
    pub fn note_upload(&self, bytes: usize, is_waiting: bool) {
        let mut turn = lock(&self.turn);
        if !turn.is_replying {
            turn.received += bytes as u64;
            turn.wait(is_waiting);
        }
    }

    pub fn note_reply(&self, is_waiting: bool) {
        let mut turn = lock(&self.turn);
        (turn.is_replying, turn.waiting_since) = (true, is_waiting.then(Instant::now));
    }

    pub fn cut_if_stalled(&self, limit: Duration) {
        let Turn { waiting_since, is_replying, .. } = *lock(&self.turn);
        if is_replying && waiting_since.is_some_and(|since| since.elapsed() >= limit) {
            lock(&self.reply).take();
        }
    }

    async fn upload_overdue(&self, limit: Duration) {
        let began = Instant::now();
        loop {
            let (Turn { waiting_since, received, .. }, now) = (*lock(&self.turn), Instant::now());
            let earned = began + Duration::from_secs(received / SLOWEST_BYTES_A_SECOND);
            let deadline = waiting_since.map_or(now, |since| since.min(earned)) + limit;
            if deadline <= now {
                return;
            }
            sleep_until(deadline).await;
        }
    }
}

impl Turn {
    /// Being polled again while it waits does not begin the wait anew.
    fn wait(&mut self, is_waiting: bool) {
        self.waiting_since = is_waiting.then(|| self.waiting_since.unwrap_or_else(Instant::now));
    }
}
