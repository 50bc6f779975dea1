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

#[cfg(test)]
mod tests {
    use axum::routing::post;
    use lazaret_proto::references_client::ReferencesClient;
    use lazaret_proto::references_server::SERVICE_NAME;
    use lazaret_proto::{FindReference, IdentifyRequest, ReferenceKeys, Roll, node_client};
    use tokio::sync::Notify;
    use tonic::Code;
    use tonic::transport::{Channel, Endpoint};

    use super::*;
    use crate::authority::new_key;
    use crate::node::kept::Kept;
    use crate::{Authority, DialError, KeyId};

    /// With no services behind the guard, a call that passes it ends so.
    const PASSED: Code = Code::Unimplemented;

    fn node(authority: &Authority, name: &str, lifetime: u64) -> (Credentials, Roll) {
        let key = new_key().unwrap();
        let chain = authority.certify(name, key.public_key_raw(), Duration::from_secs(lifetime));
        let kept = Kept::new(chain.unwrap(), &key.serialize_pem(), &[]).unwrap();
        let credentials = Credentials::open(name, Some(authority.token(0)), None, &[]).unwrap();
        credentials.0.as_ref().unwrap().kept.send_replace(Some(kept.into()));
        let id = KeyId::of(key.public_key_raw()).as_str().into();
        (credentials, Roll { keys: [(name.into(), id)].into() })
    }

    async fn start(credentials: &Credentials, routes: Routes) -> Endpoint {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let endpoint = crate::endpoint(&listener.local_addr().unwrap().to_string()).unwrap();
        let credentials = credentials.clone();
        tokio::spawn(
            async move { credentials.serve(listener, routes, SERVICE_NAME, pending()).await },
        );
        endpoint
    }

    /// The ends of a coordinator's call and of a peer's.
    async fn calls(channel: Channel) -> [Code; 2] {
        let order = node_client(channel.clone()).identify(IdentifyRequest {}).await;
        let favour = ReferencesClient::new(channel).lacking(ReferenceKeys::default()).await;
        [order.unwrap_err().code(), favour.unwrap_err().code()]
    }

    #[tokio::test]
    async fn a_coordinator_may_call_anything_and_a_node_on_the_roll_one_service() {
        let authority = Authority::create().unwrap();
        let ((server, _), (peer, roll)) = (node(&authority, "a", 999), node(&authority, "b", 999));
        let to = start(&server, Routes::default()).await;
        let expect = || Expect::Node("a".into());
        let coordinator = authority.coordinator(&[]).unwrap();
        let channel = coordinator.connect(&to, expect(), || pending().boxed()).await.unwrap();
        assert_eq!(calls(channel).await, [PASSED; 2]);

        let channel = peer.connect(&to, expect()).await.unwrap();
        assert_eq!(calls(channel.clone()).await, [Code::PermissionDenied; 2]);
        server.hear("one", Some(roll));
        assert_eq!(calls(channel).await, [Code::PermissionDenied, PASSED]);

        for wrong in [Expect::Coordinator, Expect::Node("c".into())] {
            assert!(matches!(peer.connect(&to, wrong).await, Err(DialError::Untrusted(_))));
        }
    }

    #[tokio::test]
    async fn no_call_passes_in_clear_or_with_no_certificate_or_an_expired_one() {
        let authority = Authority::create().unwrap();
        let ((server, _), (expired, roll)) = (node(&authority, "a", 999), node(&authority, "b", 0));
        server.hear("one", Some(roll));
        let to = start(&server, Routes::default()).await;
        // Certificates count in whole seconds.
        sleep(Duration::from_millis(1100)).await;
        let nameless = crate::identity::client(authority.pin(), None, Expect::Member).unwrap();
        for channel in [
            Credentials::default().connect(&to, Expect::Member).await,
            crate::dial::connect(&to, nameless, || pending().boxed()).await,
            expired.connect(&to, Expect::Member).await,
        ] {
            // In TLS 1.3 a client hears of its rejection only after its own side is done.
            let ends = futures_util::future::OptionFuture::from(channel.ok().map(calls)).await;
            assert!(
                !ends.iter().flatten().any(|end| [PASSED, Code::PermissionDenied].contains(end))
            );
        }
    }

    #[tokio::test]
    async fn a_peers_call_in_progress_ends_when_any_coordinator_strikes_it_off() {
        let authority = Authority::create().unwrap();
        let ((server, _), (peer, roll)) = (node(&authority, "a", 999), node(&authority, "b", 999));
        let begun = Arc::new(Notify::new());
        let announce = begun.clone();
        let endless = post(async move || {
            announce.notify_one();
            pending::<()>().await
        });
        let routes = Routes::default().into_axum_router();
        let to =
            start(&server, routes.route(&format!("/{SERVICE_NAME}/Find"), endless).into()).await;
        server.hear("lagging", Some(roll));
        let channel = peer.connect(&to, Expect::Member).await.unwrap();
        let mut client = ReferencesClient::new(channel);
        let (ended, ()) = tokio::join!(client.find(FindReference::default()), async {
            begun.notified().await;
            server.hear("ahead", Some(Roll::default()));
        });
        assert!(ended.is_err());
        assert!(
            client.lacking(ReferenceKeys::default()).await.is_err_and(|end| end.code() != PASSED)
        );
    }
}
