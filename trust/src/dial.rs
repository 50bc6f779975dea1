//! Opening a gRPC channel to another member.

use std::error::Error;
use std::future::pending;
use std::io;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use hyper_util::rt::TokioIo;
use lazaret_proto::{AddressError, describe};
use rustls::pki_types::ServerName;
use rustls::{CertificateError, ClientConfig};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tonic::transport::{Channel, Endpoint, Uri};

use crate::identity::client;
use crate::severable::Severable;
use crate::{Expect, FLEET_SERVER_NAME, Identity, JoinToken};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DialError {
    #[error("{0}")]
    Unreachable(String),
    #[error("it does not speak the fleet's TLS ({0})")]
    NotTls(String),
    #[error("{0}")]
    Untrusted(String),
}

/// As [`lazaret_proto::endpoint`], and takes `https://` too. Whether a member speaks TLS is settled
/// by its credentials, so that no address can talk it out of that.
pub fn endpoint(address: &str) -> Result<Endpoint, AddressError> {
    let Some(rest) = address.strip_prefix("https://") else {
        return lazaret_proto::endpoint(address);
    };
    let endpoint = lazaret_proto::endpoint(rest)?;
    match (endpoint.uri().host(), endpoint.uri().port()) {
        (Some(host), None) => lazaret_proto::endpoint(&format!("{host}:443")),
        _ => Ok(endpoint),
    }
}

/// Checks that a coordinator of the token's fleet answers. The token's secret is not sent.
pub async fn probe(coordinator: &Endpoint, token: &JoinToken) -> Result<(), DialError> {
    as_applicant(coordinator, token).await.map(drop)
}

pub(crate) async fn as_applicant(to: &Endpoint, token: &JoinToken) -> Result<Channel, DialError> {
    connect(to, client(token.pin, None, Expect::Coordinator)?, || pending().boxed()).await
}

impl Identity {
    /// The channel's connection, and any that replaces it, breaks when `until` resolves.
    pub async fn connect(
        &self,
        to: &Endpoint,
        expect: Expect,
        until: impl Fn() -> BoxFuture<'static, ()> + Send + 'static,
    ) -> Result<Channel, DialError> {
        connect(to, client(self.pin, Some(self), expect)?, until).await
    }
}

pub(crate) async fn connect(
    to: &Endpoint,
    config: ClientConfig,
    until: impl Fn() -> BoxFuture<'static, ()> + Send + 'static,
) -> Result<Channel, DialError> {
    let connector = TlsConnector::from(Arc::new(config));
    let open = tower::service_fn(move |uri: Uri| {
        let (stream, until) = (shake_hands(connector.clone(), uri), until());
        async { Ok::<_, DialError>(TokioIo::new(Severable::new(stream.await?, None, until))) }
    });
    Ok(to.connect_with_connector(open).await?)
}

async fn shake_hands(connector: TlsConnector, uri: Uri) -> Result<TlsStream<TcpStream>, DialError> {
    let host = uri.host().unwrap_or_default().trim_matches(['[', ']']);
    let socket = TcpStream::connect((host, uri.port_u16().unwrap_or(80))).await?;
    socket.set_nodelay(true)?;
    let name = ServerName::try_from(FLEET_SERVER_NAME).map_err(io::Error::other)?;
    Ok(connector.connect(name, socket).await?)
}

impl From<rustls::Error> for DialError {
    fn from(error: rustls::Error) -> Self {
        match error {
            rustls::Error::InvalidCertificate(CertificateError::Other(why)) => {
                Self::Untrusted(why.0.to_string())
            }
            rustls::Error::InvalidCertificate(_) => Self::Untrusted(error.to_string()),
            _ => Self::NotTls(error.to_string()),
        }
    }
}

impl From<io::Error> for DialError {
    fn from(error: io::Error) -> Self {
        (error.downcast::<rustls::Error>())
            .map_or_else(|error| Self::Unreachable(error.to_string()), Into::into)
    }
}

impl From<tonic::transport::Error> for DialError {
    fn from(error: tonic::transport::Error) -> Self {
        let own = std::iter::successors(error.source(), |&cause| cause.source())
            .find_map(|cause| cause.downcast_ref::<Self>());
        own.cloned().unwrap_or_else(|| Self::Unreachable(describe(&error)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_https_address_has_the_usual_port_unless_it_names_one() {
        for (address, port) in
            [("https://a.example", 443), ("https://[::1]/", 443), ("https://a:1", 1)]
        {
            assert_eq!(endpoint(address).unwrap().uri().port_u16(), Some(port));
        }
    }
}
