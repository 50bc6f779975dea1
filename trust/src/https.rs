//! HTTPS for clients, from a certificate and a key that the operator gives and may replace.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{InconsistentKeys, ServerConfig};

use crate::identity::provider;

const LOOK_EVERY: Duration = Duration::from_secs(1);
const MOST_BYTES: u64 = 1 << 20;

#[derive(Clone, Debug)]
pub struct CertificateFiles {
    /// In PEM: the server's own, and then any intermediates.
    pub certificate: PathBuf,
    pub key: PathBuf,
}

pub struct GivenCertificate {
    files: CertificateFiles,
    current: Mutex<(Contents, Arc<ServerConfig>)>,
}

type Contents = (Vec<u8>, Vec<u8>);

#[derive(Debug, thiserror::Error)]
pub enum HttpsError {
    #[error("cannot read {0:?}: {1}")]
    Read(PathBuf, io::Error),
    #[error("--tls-cert {0:?} holds no whole certificate: give a PEM file with BEGIN CERTIFICATE")]
    NoCertificate(PathBuf),
    #[error(
        "--tls-key {0:?} holds no whole private key: give a PEM file with BEGIN PRIVATE KEY, and no \
         passphrase"
    )]
    NoKey(PathBuf),
    #[error(
        "--tls-key {:?} is not the key of the first certificate in {:?}: give the pair, with the \
         server's own certificate before any intermediates", .0.key, .0.certificate
    )]
    Mismatch(CertificateFiles),
    #[error(
        "cannot use {:?} with {:?}: {}: give an X.509 v3 certificate, with an RSA (2048 to 4096 \
         bits), P-256, P-384 or Ed25519 key", .0.certificate, .0.key, .1
    )]
    Unusable(CertificateFiles, rustls::Error),
}

impl GivenCertificate {
    pub fn open(files: CertificateFiles) -> Result<Self, HttpsError> {
        let contents = files.read()?;
        let config = files.parse(&contents)?;
        Ok(Self { files, current: Mutex::new((contents, config)) })
    }

    pub fn config(&self) -> Arc<ServerConfig> {
        self.current.lock().unwrap_or_else(PoisonError::into_inner).1.clone()
    }

    /// Takes up the files whenever they change, and never returns. While they are not a good pair,
    /// as between the writing of one and the other, the last good one stays.
    pub async fn follow(self: Arc<Self>) {
        let mut last_complaint = None;
        loop {
            tokio::time::sleep(LOOK_EVERY).await;
            let this = self.clone();
            let reloaded = tokio::task::spawn_blocking(move || this.reload()).await;
            let complaint = reloaded.ok().and_then(Result::err).map(|error| error.to_string());
            if let Some(why) = complaint.as_ref().filter(|_| complaint != last_complaint) {
                tracing::warn!("HTTPS goes on with the certificate that it has: {why}");
            }
            last_complaint = complaint;
        }
    }

    /// Compares contents, since a mounted secret is swapped by a link and may keep its times.
    fn reload(&self) -> Result<(), HttpsError> {
        let contents = self.files.read()?;
        let mut current = self.current.lock().unwrap_or_else(PoisonError::into_inner);
        if current.0 != contents {
            let config = self.files.parse(&contents)?;
            *current = (contents, config);
            tracing::info!("HTTPS now uses the new certificate in {:?}", self.files.certificate);
        }
        Ok(())
    }
}

impl CertificateFiles {
    fn read(&self) -> Result<Contents, HttpsError> {
        let read = |path: &Path| {
            let mut bytes = Vec::new();
            (File::open(path).and_then(|file| file.take(MOST_BYTES).read_to_end(&mut bytes)))
                .map_err(|error| HttpsError::Read(path.into(), error))?;
            Ok(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).to_vec())
        };
        Ok((read(&self.certificate)?, read(&self.key)?))
    }

    fn parse(&self, (chain, key): &Contents) -> Result<Arc<ServerConfig>, HttpsError> {
        let chain = CertificateDer::pem_slice_iter(chain).collect::<Result<Vec<_>, _>>();
        let chain = (chain.ok().filter(|chain| !chain.is_empty()))
            .ok_or_else(|| HttpsError::NoCertificate(self.certificate.clone()))?;
        let key =
            PrivateKeyDer::from_pem_slice(key).or(Err(HttpsError::NoKey(self.key.clone())))?;
        let certified = CertifiedKey::from_der(chain, key, &provider());
        certified.and_then(|certified| server(certified.into())).map_err(|error| match error {
            rustls::Error::InconsistentKeys(InconsistentKeys::KeyMismatch) => {
                HttpsError::Mismatch(self.clone())
            }
            error => HttpsError::Unusable(self.clone(), error),
        })
    }
}

pub(crate) fn server(certified: Arc<CertifiedKey>) -> Result<Arc<ServerConfig>, rustls::Error> {
    let mut config = ServerConfig::builder_with_provider(provider().into())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_cert_resolver(Arc::new(SingleCertAndKey::from(certified)));
    config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    Ok(config.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pair() -> (String, String) {
        let made = rcgen::generate_simple_self_signed(["localhost".into()]).unwrap();
        (made.cert.pem(), made.signing_key.serialize_pem())
    }

    #[test]
    fn wrong_files_are_told_apart_and_never_replace_a_good_pair() {
        let folder = tempfile::tempdir().unwrap();
        let (certificate, key) = (folder.path().join("cert.pem"), folder.path().join("key.pem"));
        let files = CertificateFiles { certificate, key };
        assert!(matches!(GivenCertificate::open(files.clone()), Err(HttpsError::Read(..))));
        let write = |certificate: &str, key: &str| {
            std::fs::write(&files.certificate, certificate).unwrap();
            std::fs::write(&files.key, key).unwrap();
        };
        let ((certificate, key), other) = (pair(), pair());
        write(&format!("\u{feff}{}", certificate.replace('\n', "\r\n")), &key);
        let given = GivenCertificate::open(files.clone()).unwrap();
        let first = given.config();
        for (certificate, key, complaint) in [
            (&key[..], &certificate[..], "no whole certificate"),
            (&certificate[..99], &key, "no whole certificate"),
            (&certificate, "", "no whole private key"),
            (&certificate, &other.1, "is not the key of"),
        ] {
            write(certificate, key);
            assert!(given.reload().unwrap_err().to_string().contains(complaint), "{complaint}");
            assert!(Arc::ptr_eq(&first, &given.config()));
        }
        write(&other.0, &other.1);
        given.reload().unwrap();
        assert!(!Arc::ptr_eq(&first, &given.config()));
    }
}
