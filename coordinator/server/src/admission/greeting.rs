//! The start of a connection. One port takes plain HTTP, HTTPS and the fleet's mutual TLS.

use std::io;
use std::net::SocketAddr;

use lazaret_trust::{FLEET_SERVER_NAME, HANDSHAKE_TIMEOUT};
use rustls::server::Acceptor;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::LazyConfigAcceptor;

use super::Admission;
use crate::peer::Peer;

/// The first byte of a TLS handshake, with which no HTTP request begins.
const HANDSHAKE_RECORD: u8 = 22;

pub(crate) trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<S: AsyncRead + AsyncWrite + Send + Unpin> Stream for S {}

type Greeted = (Box<dyn Stream>, Peer);

impl Admission {
    /// None if the peer left, was too slow, or failed its handshake.
    pub async fn greet(&self, socket: TcpStream, address: SocketAddr) -> Option<Greeted> {
        // This fails only if the peer has already left, which serving it will show.
        let _ = socket.set_nodelay(true);
        let mut first = [0];
        if self.custody.is_some() || self.https.is_some() {
            socket.peek(&mut first).await.ok()?;
        }
        if first != [HANDSHAKE_RECORD] {
            return Some((
                Box::new(socket),
                Peer { address, is_encrypted: false, certificate: None },
            ));
        }
        let shaken = timeout(HANDSHAKE_TIMEOUT, self.shake_hands(socket, address)).await;
        (shaken.unwrap_or_else(|elapsed| Err(elapsed.into())))
            .inspect_err(|error| tracing::debug!("a handshake with {address} failed: {error}"))
            .ok()
    }

    async fn shake_hands(&self, socket: TcpStream, address: SocketAddr) -> io::Result<Greeted> {
        let begun = LazyConfigAcceptor::new(Acceptor::default(), socket).await?;
        // Only members are asked for a certificate: a browser would ask its user to choose one.
        let is_member = begun.client_hello().server_name() == Some(FLEET_SERVER_NAME);
        let held = self.held().ok();
        let config = match (&held, &self.https) {
            (Some(held), _) if is_member => held.for_nodes.clone(),
            (_, Some(given)) => given.config(),
            (Some(held), None) => held.for_clients.clone(),
            (None, None) => return Err(io::ErrorKind::Unsupported.into()),
        };
        let stream = begun.into_stream(config).await?;
        let chain = stream.get_ref().1.peer_certificates();
        let certificate = held.zip(chain).and_then(|(held, it)| held.authority.pin().holder(it));
        Ok((Box::new(stream), Peer { address, is_encrypted: true, certificate }))
    }
}
