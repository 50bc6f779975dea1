//! A node's port: coordinators may call anything, and other nodes one service.

use std::convert::Infallible;
use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::Request;
use axum::middleware::{Next, from_fn};
use futures_util::{FutureExt, Stream, stream};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc;
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;
use tonic::Status;
use tonic::service::Routes;

use super::{Credentials, Secured};
use crate::severable::Severable;
use crate::{Expect, HANDSHAKE_TIMEOUT, Holder, Role};

/// Beyond these, each new connection ends the oldest that has not said who it is.
const MOST_HANDSHAKES: usize = 256;
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

type Connection = Severable<TlsStream<TcpStream>>;

impl Credentials {
    /// Serves until `shutdown` resolves and the calls in progress have ended. `for_peers` names the
    /// service that other nodes may call.
    pub async fn serve(
        &self,
        listener: TcpListener,
        routes: Routes,
        for_peers: &'static str,
        shutdown: impl Future<Output = ()>,
    ) -> Result<(), tonic::transport::Error> {
        let Some(secured) = self.0.clone() else {
            return lazaret_proto::serve(listener, routes, shutdown).await;
        };
        let (sender, connections) = mpsc::unbounded_channel();
        let rolls = secured.rolls.clone();
        let guard = from_fn(move |call: Request, next: Next| {
            let is_for_peers = call.uri().path().split('/').nth(1) == Some(for_peers);
            let caller = call.extensions().get::<Option<Holder>>().and_then(Option::as_ref);
            let may_call = caller.is_some_and(|caller| {
                caller.role == Role::Coordinator || is_for_peers && rolls.welcome(caller)
            });
            async move {
                match may_call {
                    true => next.run(call).await,
                    false => Status::permission_denied("that call is not open to you").into_http(),
                }
            }
        });
        let routes = Routes::from(routes.into_axum_router().layer(guard));
        let mut server = lazaret_proto::server();
        tokio::select! {
            ended = server.add_routes(routes).serve_with_incoming_shutdown(drain(connections), shutdown) => ended,
            never = accept(listener, secured, sender) => match never {},
        }
    }
}

async fn accept(
    listener: TcpListener,
    secured: Arc<Secured>,
    connections: mpsc::UnboundedSender<Connection>,
) -> Infallible {
    let (mut tasks, mut handshakes) = (JoinSet::new(), Vec::<AbortHandle>::new());
    loop {
        let Ok((socket, _)) = listener.accept().await else {
            sleep(ACCEPT_PAUSE).await;
            continue;
        };
        while tasks.try_join_next().is_some() {}
        handshakes.retain(|task| !task.is_finished());
        if handshakes.len() >= MOST_HANDSHAKES {
            handshakes.remove(0).abort();
        }
        let (greeting, connections) = (greet(socket, secured.clone()), connections.clone());
        handshakes.push(tasks.spawn(async move {
            if let Ok(Some(connection)) = timeout(HANDSHAKE_TIMEOUT, greeting).await {
                // With no receiver, the node is stopping.
                let _ = connections.send(connection);
            }
        }));
    }
}

async fn greet(socket: TcpStream, secured: Arc<Secured>) -> Option<Connection> {
    socket.set_nodelay(true).ok()?;
    let identity = secured.kept()?.identity.clone();
    let acceptor = TlsAcceptor::from(identity.server(Expect::Member).ok()?);
    let stream = acceptor.accept(socket).await.ok()?;
    let peer = identity.pin.holder(stream.get_ref().1.peer_certificates()?)?;
    let until = match peer.role {
        Role::Coordinator => pending().boxed(),
        Role::Node(_) => secured.rolls.clone().objection(peer.clone()).boxed(),
    };
    Some(Severable::new(stream, Some(peer), until))
}

fn drain(
    mut connections: mpsc::UnboundedReceiver<Connection>,
) -> impl Stream<Item = Result<Connection, Infallible>> {
    stream::poll_fn(move |context| connections.poll_recv(context).map(|next| next.map(Ok)))
}
