//! The HTTP client for what goes out of the fleet: OTLP and the webhook.

use std::sync::Arc;
use std::time::Duration;

use ureq::Agent;
use ureq::tls::{Certificate, ClientCert, RootCerts, TlsConfig};

/// It trusts the system's authorities, follows no redirect, and takes any status for an answer.
pub fn http_client(time_limit: Duration) -> Agent {
    client_with(time_limit, None, None)
}

/// Why a request failed, without its URL, which may hold a secret.
pub fn http_failure(error: &ureq::Error) -> String {
    use ureq::Error::{ConnectionFailed, HostNotFound, Io, Protocol, Rustls, Timeout, Tls};
    match error {
        Io(cause) => cause.to_string(),
        ConnectionFailed | HostNotFound | Protocol(_) | Rustls(_) | Timeout(_) | Tls(_) => {
            error.to_string()
        }
        _ => "the request could not be made".into(),
    }
}

pub(crate) fn client_with(
    time_limit: Duration,
    roots: Option<Vec<Certificate<'static>>>,
    identity: Option<ClientCert>,
) -> Agent {
    let roots = roots.unwrap_or_else(|| {
        let system = rustls_native_certs::load_native_certs().certs;
        system.iter().map(|der| Certificate::from_der(der).to_owned()).collect()
    });
    #[expect(deprecated, reason = "the provider with post-quantum keys is far slower to build")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let tls = TlsConfig::builder().unversioned_rustls_crypto_provider(provider);
    let tls = tls.client_cert(identity).root_certs(RootCerts::Specific(roots.into())).build();
    let config = Agent::config_builder().timeout_global(Some(time_limit)).max_redirects(0);
    let config = config.user_agent(concat!("lazaret/", env!("CARGO_PKG_VERSION")));
    config.http_status_as_error(false).tls_config(tls).build().into()
}
