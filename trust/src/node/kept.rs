//! A node's key and certificate, in one file so that they are replaced together.

use std::io;
use std::net::IpAddr;
use std::path::Path;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use super::CredentialsError;
use crate::private_file::certificate_pem;
use crate::{Identity, endpoint};

/// Begins a line outside the PEM blocks, which other readers of the file skip.
const JOINED: &str = "Coordinator: ";

pub(super) struct Kept {
    pub name: String,
    pub identity: Identity,
    key_pem: String,
    /// The addresses that the node had been given when it got the certificate.
    coordinators: Vec<String>,
}

impl Kept {
    /// None unless the chain is a node's, and for this key.
    pub fn new(
        chain: Vec<CertificateDer<'static>>,
        key_pem: &str,
        joined: &[String],
    ) -> Option<Self> {
        let key = PrivateKeyDer::from_pem_slice(key_pem.as_bytes()).ok()?;
        let key_pem = rcgen::KeyPair::try_from(&key).ok()?.serialize_pem();
        let identity = Identity::new(chain, key).ok()?;
        let name = identity.pin.holder(identity.chain())?.node()?.into();
        Some(Self { name, identity, key_pem, coordinators: joined.into() })
    }

    pub fn read(file: &Path) -> Result<Option<Self>, CredentialsError> {
        let bytes = match std::fs::read(file) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            read => read.map_err(|error| CredentialsError::Unreadable(file.into(), error))?,
        };
        let text = String::from_utf8_lossy(&bytes);
        let joined: Vec<_> =
            text.lines().filter_map(|line| Some(line.strip_prefix(JOINED)?.to_owned())).collect();
        let chain = CertificateDer::pem_slice_iter(&bytes).collect::<Result<_, _>>();
        let kept = chain.ok().and_then(|chain| Self::new(chain, &text, &joined));
        kept.map(Some).ok_or_else(|| CredentialsError::Damaged(file.into()))
    }

    pub fn key_pem(&self) -> &str {
        &self.key_pem
    }

    pub fn text(&self) -> String {
        let joined = self.coordinators.iter().map(|url| format!("{JOINED}{url}\n"));
        let chain = self.identity.chain().iter().map(|it| certificate_pem(it));
        joined.chain(chain).chain([self.key_pem.clone()]).collect()
    }

    /// A machine that is in a fleet can still try out a keyless coordinator of its own. Beyond the
    /// machine, a node that has a certificate does not go back to speaking in clear.
    pub fn is_for(&self, coordinators: &[String]) -> bool {
        let uri = |url: &String| endpoint(url).ok().map(|it| it.uri().clone());
        coordinators.iter().filter_map(|url| Some((url, uri(url)?))).any(|(url, given)| {
            let host = given.host().unwrap_or_default().trim_matches(['[', ']']);
            let is_here =
                host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
            let is_known =
                self.coordinators.iter().any(|known| uri(known).as_ref() == Some(&given));
            !is_here || is_known || url.starts_with("https://")
        })
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::authority::new_key;
    use crate::{Authority, Credentials, write_private};

    #[test]
    fn a_kept_certificate_is_used_without_a_token_except_for_a_stranger_on_loopback() {
        let folder = tempfile::tempdir().unwrap();
        let (file, key) = (folder.path().join("node.pem"), new_key().unwrap());
        let authority = Authority::create().unwrap();
        let chain = authority.certify("a", key.public_key_raw(), Duration::ZERO).unwrap();
        let text = Kept::new(chain, &key.serialize_pem(), &["127.0.0.1:1".into()]).unwrap().text();
        let open =
            |token, url: &str| Credentials::open("a", token, Some(file.clone()), &[url.into()]);

        assert!(matches!(open(None, "https://gpu.example:1"), Err(CredentialsError::NoToken(_))));
        write_private(&file, &text).unwrap();
        for (url, is_plain) in
            [("http://127.0.0.1:1", false), ("gpu.example:2", false), ("127.0.0.1:2", true)]
        {
            assert_eq!(open(None, url).unwrap().is_plain(), is_plain, "{url}");
        }
        write_private(&file, &text[..text.len() - 40]).unwrap();
        assert!(matches!(open(None, "gpu.example:2"), Err(CredentialsError::Damaged(_))));
        assert!(!open(Some(authority.token(0)), "gpu.example:2").unwrap().is_plain());
    }
}
