//! A member's certificate and key, and the TLS settings that present them.

use std::sync::Arc;
use std::time::Duration;

use rustls::client::Resumption;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::NoServerSessionStorage;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::version::TLS13;
use rustls::{ClientConfig, Error, ServerConfig};

use crate::verifier::Verifier;
use crate::{Expect, Pin};

/// What members ask for in a handshake. It tells them from HTTPS clients on the same port.
pub const FLEET_SERVER_NAME: &str = "fleet.lazaret.invalid";

pub const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Debug)]
pub struct Identity {
    pub(crate) pin: Pin,
    certified: Arc<CertifiedKey>,
}

impl Identity {
    /// The chain ends with the authority's certificate.
    pub(crate) fn new(
        chain: Vec<CertificateDer<'static>>,
        key: PrivateKeyDer<'static>,
    ) -> Result<Self, Error> {
        let pin = Pin::of(chain.last().ok_or(Error::NoCertificatesPresented)?);
        let certified = Arc::new(CertifiedKey::from_der(chain, key, &provider())?);
        Ok(Self { pin, certified })
    }

    pub(crate) fn chain(&self) -> &[CertificateDer<'static>] {
        &self.certified.cert
    }

    /// For connections from the fleet.
    pub fn server(&self, expect: Expect) -> Result<Arc<ServerConfig>, Error> {
        let mut config = ServerConfig::builder_with_provider(provider().into())
            .with_protocol_versions(&[&TLS13])?
            .with_client_cert_verifier(Verifier::new(self.pin, expect))
            .with_cert_resolver(self.resolver());
        config.alpn_protocols = vec![b"h2".into()];
        // A resumed session would skip the check of the certificate.
        (config.session_storage, config.send_tls13_tickets) =
            (Arc::new(NoServerSessionStorage {}), 0);
        Ok(config.into())
    }

    /// For HTTPS clients that trust the fleet's authority.
    pub fn https(&self) -> Result<Arc<ServerConfig>, Error> {
        crate::https::server(self.certified.clone())
    }

    fn resolver(&self) -> Arc<SingleCertAndKey> {
        Arc::new(self.certified.clone().into())
    }
}

pub(crate) fn provider() -> CryptoProvider {
    #[expect(deprecated, reason = "the provider with post-quantum keys is far slower to build")]
    rustls::crypto::ring::default_provider()
}

pub(crate) fn client(
    pin: Pin,
    own: Option<&Identity>,
    expect: Expect,
) -> Result<ClientConfig, Error> {
    let builder = ClientConfig::builder_with_provider(provider().into())
        .with_protocol_versions(&[&TLS13])?
        .dangerous()
        .with_custom_certificate_verifier(Verifier::new(pin, expect));
    let mut config = match own {
        Some(own) => builder.with_client_cert_resolver(own.resolver()),
        None => builder.with_no_client_auth(),
    };
    config.alpn_protocols = vec![b"h2".into()];
    config.resumption = Resumption::disabled();
    Ok(config)
}
