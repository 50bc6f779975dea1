//! How OTLP reaches a collector: the HTTP client, and the certificates for it or for gRPC.

use std::sync::atomic::{AtomicBool, Ordering};

use bytes::Bytes;
use opentelemetry_http::{HttpClient, HttpError, Request, Response};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;
use tonic::transport::{self, ClientTlsConfig, Identity};
use ureq::Agent;
use ureq::tls::{Certificate, ClientCert, PrivateKey};

use crate::ExportError;
use crate::https::{client_with, http_failure};
use crate::variables::{Route, Setting};

/// The contents of a route's PEM files, which have been checked.
pub(crate) struct Certificates {
    authority: Option<Vec<u8>>,
    identity: Option<(Vec<u8>, Vec<u8>)>,
}

/// It blocks, which holds up nothing: the SDK gives each exporter a thread.
#[derive(Debug)]
pub(crate) struct Courier {
    agent: Agent,
    is_failing: AtomicBool,
}

impl Certificates {
    pub fn read(route: &Route) -> Result<Self, ExportError> {
        let identity = match (&route.certificate, &route.key) {
            (Some(certificate), Some(key)) => Some(read_identity(certificate, key)?),
            (None, None) => None,
            (Some(alone), None) | (None, Some(alone)) => {
                return Err(unusable(alone, "a client needs both a certificate and a key"));
            }
        };
        Ok(Self { authority: route.authority.as_ref().map(read_chain).transpose()?, identity })
    }

    pub fn for_grpc(self) -> ClientTlsConfig {
        let tls = match self.authority {
            Some(pem) => {
                ClientTlsConfig::new().ca_certificate(transport::Certificate::from_pem(pem))
            }
            None => ClientTlsConfig::new().with_native_roots(),
        };
        match self.identity {
            Some((chain, key)) => tls.identity(Identity::from_pem(chain, key)),
            None => tls,
        }
    }

    pub fn for_http(self, route: &Route) -> Courier {
        let convert = |pem: Vec<u8>| -> Vec<_> {
            chain(&pem).iter().map(|der| Certificate::from_der(der).to_owned()).collect()
        };
        let identity = self.identity.and_then(|(chain, key)| {
            Some(ClientCert::new_with_certs(&convert(chain), PrivateKey::from_pem(&key).ok()?))
        });
        let agent = client_with(route.timeout, self.authority.map(convert), identity);
        Courier { agent, is_failing: AtomicBool::new(false) }
    }
}

#[async_trait::async_trait]
impl HttpClient for Courier {
    async fn send_bytes(&self, request: Request<Bytes>) -> Result<Response<Bytes>, HttpError> {
        let (head, body) = request.into_parts();
        let answer = self.agent.run(Request::from_parts(head, &*body)).and_then(|answer| {
            let (head, mut body) = answer.into_parts();
            Ok(Response::from_parts(head, body.read_to_vec()?.into()))
        });
        // The exporter says that it failed, but not why.
        let was_failing = self.is_failing.swap(answer.is_err(), Ordering::Relaxed);
        if let (Err(error), false) = (&answer, was_failing) {
            tracing::warn!("cannot reach the OTLP endpoint: {}", http_failure(error));
        }
        answer.map_err(|error| http_failure(&error).into())
    }
}

fn read_identity(certificate: &Setting, key: &Setting) -> Result<(Vec<u8>, Vec<u8>), ExportError> {
    let (chain_pem, key_pem) = (read_chain(certificate)?, read(key)?);
    let der = PrivateKeyDer::from_pem_slice(&key_pem);
    let der = der.map_err(|_| unusable(key, "it holds no private key in PEM"))?;
    let signer = rustls::crypto::ring::sign::any_supported_type(&der);
    // ureq would panic at its first request.
    (signer.and_then(|signer| CertifiedKey::new(chain(&chain_pem), signer).keys_match()))
        .map_err(|_| unusable(key, "it is not the key of the client's certificate"))?;
    Ok((chain_pem, key_pem))
}

fn read_chain(file: &Setting) -> Result<Vec<u8>, ExportError> {
    let pem = read(file)?;
    if chain(&pem).is_empty() {
        Err(unusable(file, "it holds no certificate in PEM"))
    } else {
        Ok(pem)
    }
}

fn chain(pem: &[u8]) -> Vec<CertificateDer<'static>> {
    CertificateDer::pem_slice_iter(pem).map_while(Result::ok).collect()
}

fn read(file: &Setting) -> Result<Vec<u8>, ExportError> {
    let pem = std::fs::read(&file.value).map_err(|error| unusable(file, &error.to_string()))?;
    Ok(pem.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&pem).to_vec())
}

/// The value is left out, in case it is the key itself and not a path.
fn unusable(Setting { variable, .. }: &Setting, why: &str) -> ExportError {
    ExportError::File { variable: variable.clone(), why: why.into() }
}
