//! Clients and servers with the settings that both sides rely on.

use std::error::Error;
use std::time::Duration;

use tokio::net::TcpListener;
use tonic::service::Routes;
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Channel, Endpoint, Server, Uri};

use crate::care_client::CareClient;
use crate::care_server::{Care, CareServer};
use crate::coordinator_client::CoordinatorClient;
use crate::coordinator_server::{Coordinator, CoordinatorServer};
use crate::node_client::NodeClient;
use crate::node_server::{Node, NodeServer};

/// A frozen or cut-off peer closes no socket, so only unanswered pings show that it is gone.
pub const KEEP_ALIVE_INTERVAL: Duration = Duration::from_secs(5);
pub const KEEP_ALIVE_TIMEOUT: Duration = Duration::from_secs(15);

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// The largest tokenizers are about 35 MB as JSON; gRPC's default is 4 MB.
const MAX_MESSAGE_BYTES: usize = 128 << 20;

/// All of a node's streams share one connection. Its window is far larger than a stream's, so that
/// streams whose clients have stopped reading do not hold up the others.
const STREAM_WINDOW_BYTES: u32 = 256 << 10;
const CONNECTION_WINDOW_BYTES: u32 = 1 << 30;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not an address: write http://HOST:PORT")]
pub struct AddressError(String);

/// How to dial `http://HOST:PORT` or `HOST:PORT`.
pub fn endpoint(address: &str) -> Result<Endpoint, AddressError> {
    let url = if address.contains("://") { address.into() } else { format!("http://{address}") };
    let uri = (url.parse::<Uri>().ok())
        .filter(|uri| uri.scheme_str() == Some("http") && uri.path() == "/")
        .ok_or_else(|| AddressError(address.into()))?;
    Ok(Endpoint::from(uri)
        .tcp_nodelay(true)
        .connect_timeout(CONNECT_TIMEOUT)
        .http2_keep_alive_interval(KEEP_ALIVE_INTERVAL)
        .keep_alive_timeout(KEEP_ALIVE_TIMEOUT)
        .keep_alive_while_idle(true)
        .initial_stream_window_size(STREAM_WINDOW_BYTES)
        .initial_connection_window_size(CONNECTION_WINDOW_BYTES))
}

pub fn node_client(channel: Channel) -> NodeClient<Channel> {
    NodeClient::new(channel).max_decoding_message_size(MAX_MESSAGE_BYTES)
}

pub fn care_client(channel: Channel) -> CareClient<Channel> {
    CareClient::new(channel).max_decoding_message_size(MAX_MESSAGE_BYTES)
}

pub fn coordinator_client(channel: Channel) -> CoordinatorClient<Channel> {
    CoordinatorClient::new(channel)
}

pub fn node_service<N: Node>(node: N) -> NodeServer<N> {
    NodeServer::new(node).max_decoding_message_size(MAX_MESSAGE_BYTES)
}

pub fn coordinator_service<C: Coordinator>(coordinator: C) -> CoordinatorServer<C> {
    CoordinatorServer::new(coordinator)
}

/// Serves `node` until `shutdown` resolves and the calls in progress have ended.
pub async fn serve_node(
    listener: TcpListener,
    node: impl Node,
    shutdown: impl Future<Output = ()>,
) -> Result<(), tonic::transport::Error> {
    serve(listener, Routes::new(node_service(node)), shutdown).await
}

/// As [`serve_node`], with the calls that check and test it.
pub async fn serve_node_with_care(
    listener: TcpListener,
    node: impl Node + Care + Clone,
    shutdown: impl Future<Output = ()>,
) -> Result<(), tonic::transport::Error> {
    serve(listener, node_routes(node), shutdown).await
}

/// The services that every node has.
pub fn node_routes(node: impl Node + Care + Clone) -> Routes {
    let care = CareServer::new(node.clone()).max_decoding_message_size(MAX_MESSAGE_BYTES);
    Routes::new(node_service(node)).add_service(care)
}

/// As [`serve_node`], for any services.
pub async fn serve(
    listener: TcpListener,
    routes: Routes,
    shutdown: impl Future<Output = ()>,
) -> Result<(), tonic::transport::Error> {
    // The builder's own `tcp_nodelay` does not reach a listener that it did not open.
    let incoming = TcpIncoming::from(listener).with_nodelay(Some(true));
    server().serve_with_incoming_shutdown(routes, incoming, shutdown).await
}

/// A node's server, with no services yet.
pub fn server() -> Server {
    Server::builder()
        .http2_keepalive_interval(Some(KEEP_ALIVE_INTERVAL))
        .http2_keepalive_timeout(Some(KEEP_ALIVE_TIMEOUT))
        // Cancelling is how a stop string ends an answer, so many resets at once are no attack.
        .http2_max_pending_accept_reset_streams(Some(usize::MAX))
        .max_concurrent_streams(None)
}

/// The innermost cause of an error: tonic's outermost says only "transport error".
pub fn describe(mut error: &(dyn Error + 'static)) -> String {
    while let Some(cause) = error.source() {
        error = cause;
    }
    match error.downcast_ref::<tonic::Status>() {
        Some(status) => status.message().to_owned(),
        None => error.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_may_leave_out_its_scheme_but_has_no_path() {
        for good in ["127.0.0.1:8080", "http://[::1]:8080/", "localhost:1"] {
            assert_eq!(endpoint(good).unwrap().uri().scheme_str(), Some("http"));
        }
        for bad in ["", "ftp://localhost:1", "http://localhost:1/v1", "a b"] {
            assert_eq!(endpoint(bad).unwrap_err(), AddressError(bad.into()));
        }
    }
}
