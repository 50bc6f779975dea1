//! What a command proves itself with, and whom it trusts.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use ureq::tls::{Certificate, PemItem, RootCerts, TlsConfig, parse_pem};

use crate::access::{Secret, SecretError};

#[derive(Clone, Default)]
pub struct Credentials {
    pub key: Option<KeySource>,
    /// The authorities for HTTPS, in PEM, in place of the system's.
    pub ca_file: Option<PathBuf>,
}

#[derive(Clone)]
pub enum KeySource {
    Text(String),
    File(PathBuf),
}

impl KeySource {
    /// From a pair of options, which exclude each other.
    pub fn either(text: Option<String>, file: Option<PathBuf>) -> Option<Self> {
        text.map(Self::Text).or(file.map(Self::File))
    }

    pub fn read(&self) -> Result<Secret, SecretError> {
        match self {
            Self::Text(text) => text.parse(),
            Self::File(path) => Secret::read(path),
        }
    }
}

impl Credentials {
    pub(super) fn secret(&self) -> Result<Option<Secret>, String> {
        let read = self.key.as_ref().map(KeySource::read).transpose();
        read.map_err(|why| format!("the key cannot be used: {why}"))
    }

    pub(super) fn tls(&self, url: &str) -> Result<TlsConfig, String> {
        let roots = match &self.ca_file {
            Some(path) => read_authorities(path)
                .map_err(|why| format!("cannot use --ca-file {path:?}: {why}"))?,
            // Reading the system's takes longer than most commands do.
            None if url.starts_with("http://") => Vec::new(),
            None => (rustls_native_certs::load_native_certs().certs.iter())
                .map(|der| Certificate::from_der(der).to_owned())
                .collect(),
        };
        #[allow(deprecated, reason = "the provider with post-quantum keys is far slower to build")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let config = TlsConfig::builder().root_certs(RootCerts::Specific(Arc::new(roots)));
        Ok(config.unversioned_rustls_crypto_provider(provider).build())
    }
}

fn read_authorities(path: &Path) -> Result<Vec<Certificate<'static>>, String> {
    let file = std::fs::read(path).map_err(|why| why.to_string())?;
    let mut found = Vec::new();
    for item in parse_pem(file.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&file)) {
        if let PemItem::Certificate(it) = item.map_err(|_| "it is not well-formed PEM")? {
            found.push(it);
        }
    }
    if found.is_empty() { Err("it has no certificate in PEM".into()) } else { Ok(found) }
}
