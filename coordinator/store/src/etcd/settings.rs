//! Where etcd is, and who to be there. No message here repeats a secret.

use std::path::{Path, PathBuf};
use std::time::Duration;

use etcd_client::ConnectOptions;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tonic::transport::{Certificate, ClientTlsConfig, Endpoint, Identity, Uri};

/// etcd hangs up on a client that pings more often than every five seconds.
const PING_INTERVAL: Duration = Duration::from_secs(10);
const DEFAULT_PORT: u16 = 2379;

/// It has no `Debug`, so that the password cannot reach a log.
#[derive(Clone, Default)]
pub struct EtcdSettings {
    /// Members of one cluster.
    pub urls: Vec<String>,
    /// All keys are under it, so that fleets can share a cluster.
    pub prefix: String,
    /// By default, the system's authorities.
    pub authority: Option<PathBuf>,
    /// A client certificate and its key.
    pub identity: Option<(PathBuf, PathBuf)>,
    /// A user's name and password.
    pub user: Option<(String, String)>,
}

#[derive(Debug, thiserror::Error)]
pub enum SettingsError {
    #[error("address {0} of --etcd is not valid: write http://HOST:PORT or https://HOST:PORT")]
    Url(usize),
    #[error(
        "--etcd has a user or a password in it, where `ps` shows it: use --etcd-user and \
         --etcd-password-file"
    )]
    SecretInUrl,
    #[error("{0} would be used without TLS: write https:// for every member")]
    Plain(String),
    #[error("cannot read {path:?}: {cause}")]
    Unreadable { path: PathBuf, cause: std::io::Error },
    #[error("{path:?} has no {what} in it: give a PEM file, without a passphrase")]
    NotPem { path: PathBuf, what: &'static str },
    #[error("cannot set up TLS for etcd: {0}: check --etcd-ca, --etcd-cert and --etcd-key")]
    Tls(String),
}

impl EtcdSettings {
    /// Reads the certificates again, so that renewed ones are taken up at the next connection.
    pub(super) fn endpoints(&self) -> Result<Vec<Endpoint>, SettingsError> {
        if self.urls.iter().any(|url| url.contains('@')) {
            return Err(SettingsError::SecretInUrl);
        }
        let has_files = self.authority.is_some() || self.identity.is_some();
        let is_secure = has_files || self.urls.iter().any(|url| url.starts_with("https://"));
        let tls = is_secure.then(|| self.tls()).transpose()?;
        let endpoint = |(index, url): (usize, &String)| {
            let uri = parse(url.trim(), is_secure).ok_or(SettingsError::Url(index + 1))?;
            let endpoint = Endpoint::from(uri.clone()).http2_keep_alive_interval(PING_INTERVAL);
            let Some(tls) = tls.clone() else { return Ok(endpoint) };
            if uri.scheme_str() != Some("https") {
                return Err(SettingsError::Plain(name(&endpoint)));
            }
            endpoint.tls_config(tls).map_err(|error| SettingsError::Tls(innermost(&error)))
        };
        match self.urls.is_empty() {
            true => Err(SettingsError::Url(1)),
            false => self.urls.iter().enumerate().map(endpoint).collect(),
        }
    }

    pub(super) fn options(&self) -> ConnectOptions {
        // A member that is cut off from the rest then fails at once, and ends its watches.
        let options = ConnectOptions::new().with_require_leader(true);
        match &self.user {
            Some((name, password)) => options.with_user(name, password),
            None => options,
        }
    }

    fn tls(&self) -> Result<ClientTlsConfig, SettingsError> {
        let mut tls = match &self.authority {
            Some(path) => {
                let pem = read_pem::<CertificateDer>(path, "certificate")?;
                ClientTlsConfig::new().ca_certificate(Certificate::from_pem(pem))
            }
            None => ClientTlsConfig::new().with_native_roots(),
        };
        if let Some((certificate, key)) = &self.identity {
            let certificate = read_pem::<CertificateDer>(certificate, "certificate")?;
            let key = read_pem::<PrivateKeyDer>(key, "private key")?;
            tls = tls.identity(Identity::from_pem(certificate, key));
        }
        Ok(tls)
    }
}

pub(super) fn name(endpoint: &Endpoint) -> String {
    endpoint.uri().to_string().trim_end_matches('/').to_owned()
}

/// tonic's outermost error says only "transport error".
pub(super) fn innermost(error: &(dyn std::error::Error + 'static)) -> String {
    error.source().map_or_else(|| error.to_string(), innermost)
}

fn parse(url: &str, is_secure: bool) -> Option<Uri> {
    let implied = if is_secure { "https" } else { "http" };
    let (scheme, rest) = url.split_once("://").unwrap_or((implied, url));
    let given: Uri = format!("{scheme}://{rest}").parse().ok()?;
    let (host, authority) = (given.host().filter(|host| !host.is_empty())?, given.authority()?);
    let port = if authority.as_str() == host { DEFAULT_PORT } else { given.port_u16()? };
    let is_bare = given.path_and_query().is_none_or(|path| path == "/");
    (is_bare && ["http", "https"].contains(&scheme))
        .then(|| format!("{scheme}://{host}:{port}").parse().ok())?
}

fn read_pem<T: PemObject>(path: &Path, what: &'static str) -> Result<Vec<u8>, SettingsError> {
    let unreadable = |cause| SettingsError::Unreadable { path: path.into(), cause };
    let file = std::fs::read(path).map_err(unreadable)?;
    // Some editors begin a file with a byte order mark.
    let pem = file.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&file);
    T::from_pem_slice(pem).map_err(|_| SettingsError::NotPem { path: path.into(), what })?;
    Ok(pem.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names(urls: &str) -> Result<Vec<String>, String> {
        let urls = urls.split(',').map(Into::into).collect();
        let endpoints = EtcdSettings { urls, ..EtcdSettings::default() }.endpoints();
        endpoints.map(|all| all.iter().map(name).collect()).map_err(|error| error.to_string())
    }

    #[test]
    fn an_address_may_leave_out_its_scheme_and_its_port() {
        let whole = ["http://a:2379", "http://[::1]:1", "http://b:2"];
        assert_eq!(names("a, http://[::1]:1/,b:2").unwrap(), whole);
    }

    #[test]
    fn a_bad_address_is_refused_without_being_shown() {
        for bad in ["", "a,", "ftp://a", "a/secret", "a:secret", "a:65536", "http://me:secret@a"] {
            assert!(!names(bad).unwrap_err().contains("secret"), "{bad}");
        }
    }
}
