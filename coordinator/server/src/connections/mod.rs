//! Keeps slow and idle connections from piling up.
//!
//! One rule covers a handshake, headers, an idle keep-alive, a body and a reader that has stopped,
//! in HTTP/1 and HTTP/2 alike: the server waits for a client for so long and no longer. Time that
//! the client spends waiting for the server never counts, so no stream or node's link is too long.

mod activity;
mod exchange;
mod reply;
mod upload;

use std::collections::HashMap;
use std::convert::Infallible;
use std::pin::pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use axum::extract::Request;
use axum::response::Response;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto::Builder;
use rustix::process::{Resource, getrlimit};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use self::activity::Activity;
use crate::nodes::Patience;

/// A connection that has kept the server waiting for less than this is not closed to make room.
const SHORTEST_NEGLECT: Duration = Duration::from_secs(1);
const WARNING_PAUSE: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug)]
pub struct ConnectionLimits {
    pub most: usize,
    /// How long a client may keep the server waiting.
    pub timeout: Duration,
}

pub(crate) struct Connections {
    limits: ConnectionLimits,
    builder: Builder<TokioExecutor>,
    table: Mutex<Table>,
    /// Each connection holds a receiver.
    closing: watch::Sender<bool>,
}

#[derive(Default)]
struct Table {
    open: HashMap<u64, Arc<Activity>>,
    admitted: u64,
    warned: Option<Instant>,
}

/// One connection's place under the cap. Dropping it frees the place.
pub(crate) struct Slot {
    connections: Arc<Connections>,
    number: u64,
    activity: Arc<Activity>,
    closing: watch::Receiver<bool>,
}

impl Default for ConnectionLimits {
    fn default() -> Self {
        Self { most: 16_384, timeout: Duration::from_secs(60) }
    }
}

impl Connections {
    pub fn new(mut limits: ConnectionLimits, patience: Patience) -> Arc<Self> {
        // A quarter of the descriptors is kept for the store, and for dialling nodes.
        let files = getrlimit(Resource::Nofile).current.and_then(|it| usize::try_from(it).ok());
        limits.most = limits.most.min(files.map_or(usize::MAX, |files| files - files / 4));
        let mut builder = Builder::new(TokioExecutor::new());
        builder.http1().header_read_timeout(None);
        // Without pings a frozen node would stay in the fleet.
        let (interval, limit) = patience.pings();
        (builder.http2().timer(TokioTimer::new()))
            .keep_alive_interval(interval)
            .keep_alive_timeout(limit);
        Arc::new(Self {
            limits,
            builder,
            table: Mutex::default(),
            closing: watch::Sender::new(false),
        })
    }

    /// At the cap, the connection that has kept the server waiting longest makes room, so that
    /// idle ones cannot lock out a node or the operator. If all are at work there is no room.
    pub fn admit(self: &Arc<Self>) -> Option<Slot> {
        let mut table = lock(&self.table);
        if table.open.len() >= self.limits.most {
            if table.warned.is_none_or(|then| then.elapsed() > WARNING_PAUSE) {
                let most = self.limits.most;
                tracing::warn!("{most} connections are open: raise --max-connections or ulimit -n");
                table.warned = Some(Instant::now());
            }
            let waits = table.open.iter().filter_map(|(n, it)| Some((it.waiting_since()?, *n)));
            let (_, number) =
                waits.min().filter(|(since, _)| since.elapsed() >= SHORTEST_NEGLECT)?;
            table.open.remove(&number)?.evicted.notify_one();
        }
        table.admitted += 1;
        let (number, activity) = (table.admitted, Arc::new(Activity::new()));
        table.open.insert(number, activity.clone());
        Some(Slot {
            connections: self.clone(),
            number,
            activity,
            closing: self.closing.subscribe(),
        })
    }

    /// Lets each connection finish the requests that it has, and waits until all have closed.
    pub async fn close(self: Arc<Self>) {
        self.closing.send_replace(true);
        self.closing.closed().await;
    }
}

impl Slot {
    /// `opening` is all that comes before HTTP. It gives the stream and the routes for it.
    pub async fn serve<I, S>(self, opening: impl Future<Output = Option<(I, S)>>)
    where
        I: AsyncRead + AsyncWrite + Unpin + Send + 'static,
        S: Service<Request, Response = Response, Error = Infallible> + Send + 'static,
        S::Future: Send + 'static,
    {
        let mut closing = self.closing.clone();
        let served = async {
            let opened = tokio::select! {
                opened = timeout(self.connections.limits.timeout, opening) => opened.ok()?,
                _ = closing.wait_for(|is_closing| *is_closing) => None,
            };
            let (stream, routes) = opened?;
            self.speak(stream, routes).await;
            Some(())
        };
        tokio::select! {
            _ = served => {}
            () = self.activity.evicted.notified() => {}
        }
    }

    async fn speak<I, S>(&self, stream: I, routes: S)
    where
        I: AsyncRead + AsyncWrite + Unpin + Send + 'static,
        S: Service<Request, Response = Response, Error = Infallible> + Send + 'static,
        S::Future: Send + 'static,
    {
        let (activity, limit) = (self.activity.clone(), self.connections.limits.timeout);
        let service =
            service_fn(move |request| exchange::carry(activity.begin(), request, &routes, limit));
        let connection = self.connections.builder.serve_connection(TokioIo::new(stream), service);
        let mut closing = self.closing.clone();
        let mut stop = pin!(async { drop(closing.wait_for(|is_closing| *is_closing).await) });
        let (mut connection, mut review) = (pin!(connection), pin!(sleep(limit)));
        let mut is_ending = false;
        loop {
            tokio::select! {
                biased;
                _ = &mut connection => return,
                () = &mut stop, if !is_ending => {}
                () = &mut review => {
                    review.set(sleep(limit / 4));
                    self.activity.cut_stalled(limit);
                    match self.activity.waiting_since() {
                        Some(since) if since.elapsed() >= limit && is_ending => return,
                        Some(since) if since.elapsed() >= limit => {}
                        _ => continue,
                    }
                }
            }
            // In HTTP/2 this tells the client which of its requests to send again.
            connection.as_mut().graceful_shutdown();
            is_ending = true;
        }
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        lock(&self.connections.table).open.remove(&self.number);
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
