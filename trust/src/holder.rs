//! What a fleet's certificate says of whoever holds it.

use std::fmt;

use ring::digest::{SHA256, digest};
use rustls::pki_types::{CertificateDer, UnixTime};
use serde::{Deserialize, Serialize};
use webpki::{EndEntityCert, KeyUsage};

const COORDINATOR_URI: &str = "lazaret:coordinator";
const NODE_URI: &str = "lazaret:node:";

/// An uncompressed point of P-256, which is how such a key's `SubjectPublicKeyInfo` ends.
pub(crate) const PUBLIC_KEY_BYTES: usize = 65;

/// The SHA-256 of an authority's certificate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pin(pub(crate) [u8; 32]);

/// The SHA-256 of a public key, in hexadecimal. It stays the same when a certificate is renewed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct KeyId(String);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Role {
    Coordinator,
    Node(String),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Holder {
    pub role: Role,
    pub key: KeyId,
    /// The authority did sign it, so it is still good for getting another.
    pub is_expired: bool,
    pub(crate) public_key: Vec<u8>,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Distrust {
    #[error("its certificate is not from this fleet's authority")]
    Stranger,
    #[error("its certificate is not valid ({0})")]
    Invalid(#[from] webpki::Error),
    #[error("its certificate has expired")]
    Expired,
    #[error("its certificate is not that of the member that was expected there")]
    Other,
}

impl Pin {
    pub fn of(authority: &[u8]) -> Self {
        let mut hash = [0; 32];
        hash.copy_from_slice(digest(&SHA256, authority).as_ref());
        Self(hash)
    }

    /// Who presents this chain, if the pinned authority signed it.
    pub fn holder(&self, chain: &[CertificateDer]) -> Option<Holder> {
        let (own, rest) = chain.split_first()?;
        self.verify(own, rest, UnixTime::now()).ok()
    }

    pub(crate) fn verify(
        &self,
        own: &CertificateDer,
        rest: &[CertificateDer],
        now: UnixTime,
    ) -> Result<Holder, Distrust> {
        let authority = rest.iter().find(|it| Self::of(it) == *self).ok_or(Distrust::Stranger)?;
        let anchors = [webpki::anchor_from_trusted_cert(authority)?];
        let certificate = EndEntityCert::try_from(own)?;
        let verify_at = |time| {
            let (algorithms, usage) = ([webpki::ring::ECDSA_P256_SHA256], KeyUsage::server_auth());
            let path =
                certificate.verify_for_usage(&algorithms, &anchors, &[], time, usage, None, None);
            path.map(drop)
        };
        let is_expired = match verify_at(now) {
            // Dates are checked before the signature, so this has proved nothing yet.
            Err(webpki::Error::CertExpired { not_after, .. }) => {
                verify_at(not_after).map(|()| true)
            }
            verified => verified.map(|()| false),
        }?;
        let role = certificate.valid_uri_names().find_map(Role::from_uri).ok_or(Distrust::Other)?;
        let info = certificate.subject_public_key_info();
        let public_key = info.last_chunk::<PUBLIC_KEY_BYTES>().ok_or(Distrust::Other)?.to_vec();
        Ok(Holder { role, key: KeyId::of(&public_key), is_expired, public_key })
    }
}

impl fmt::Display for Pin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&hexadecimal(&self.0))
    }
}

impl KeyId {
    pub fn of(public_key: &[u8]) -> Self {
        Self(hexadecimal(digest(&SHA256, public_key).as_ref()))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl Role {
    pub(crate) fn uri(&self) -> String {
        match self {
            Self::Coordinator => COORDINATOR_URI.into(),
            Self::Node(name) => format!("{NODE_URI}{name}"),
        }
    }

    fn from_uri(uri: &str) -> Option<Self> {
        let node = uri.strip_prefix(NODE_URI).map(|name| Self::Node(name.into()));
        node.or((uri == COORDINATOR_URI).then_some(Self::Coordinator))
    }
}

impl Holder {
    /// None for a coordinator.
    pub fn node(&self) -> Option<&str> {
        match &self.role {
            Role::Node(name) => Some(name),
            Role::Coordinator => None,
        }
    }

    pub fn public_key(&self) -> &[u8] {
        &self.public_key
    }
}

fn hexadecimal(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::Authority;
    use crate::authority::new_key;

    const HOUR: Duration = Duration::from_secs(3600);

    fn issue(authority: &Authority, name: &str) -> Vec<CertificateDer<'static>> {
        authority.certify(name, new_key().unwrap().public_key_raw(), HOUR).unwrap()
    }

    fn after(time: Duration) -> UnixTime {
        UnixTime::since_unix_epoch(Duration::from_secs(UnixTime::now().as_secs()) + time)
    }

    #[test]
    fn a_certificate_names_its_node_even_years_after_it_has_expired() {
        let authority = Authority::create().unwrap();
        let chain = issue(&authority, "coordinator:gpu_1.a");
        for (time, is_expired) in [(Duration::ZERO, false), (HOUR * 24 * 365 * 20, true)] {
            let holder = authority.pin().verify(&chain[0], &chain[1..], after(time)).unwrap();
            assert_eq!(
                (holder.node(), holder.is_expired),
                (Some("coordinator:gpu_1.a"), is_expired)
            );
        }
    }

    #[test]
    fn a_machine_whose_clock_has_been_reset_still_knows_its_fleet() {
        let authority = Authority::create().unwrap();
        let (chain, reset) = (issue(&authority, "a"), UnixTime::since_unix_epoch(HOUR));
        assert!(authority.pin().verify(&chain[0], &chain[1..], reset).is_ok());
    }

    #[test]
    fn another_authoritys_certificate_fails_fresh_or_expired_whatever_is_sent_with_it() {
        let (ours, theirs) = (Authority::create().unwrap(), Authority::create().unwrap());
        let (chain, genuine) = (issue(&theirs, "a"), issue(&ours, "a"));
        for time in [after(Duration::ZERO), after(HOUR * 2)] {
            assert_eq!(ours.pin().verify(&chain[0], &chain[1..], time), Err(Distrust::Stranger));
            let borrowed = ours.pin().verify(&chain[0], &genuine[1..], time);
            assert!(matches!(borrowed, Err(Distrust::Invalid(_))), "{borrowed:?}");
        }
    }
}
