//! A fleet's certificate authority, which every coordinator of the fleet holds.

use std::time::{Duration, SystemTime};

use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyPair, KeyUsagePurpose, PKCS_ECDSA_P256_SHA256, PublicKeyData, SanType, SerialNumber,
    SignatureAlgorithm,
};
use ring::hmac;
use ring::rand::SystemRandom;
use rustls::pki_types::CertificateDer;

use crate::holder::PUBLIC_KEY_BYTES;
use crate::private_file::certificate_pem;
use crate::token::SECRET_BYTES;
use crate::{Identity, JoinToken, Pin, Role};

pub struct Authority {
    issuer: Issuer<'static, KeyPair>,
    certificate: CertificateDer<'static>,
}

#[derive(Debug, thiserror::Error)]
pub enum AuthorityError {
    #[error("the key is not that of the fleet's authority")]
    WrongKey,
    #[error("the public key is not a point of P-256")]
    PublicKey,
    #[error("the system gives no random numbers")]
    Random,
    #[error("cannot make a certificate: {0}")]
    Issue(#[from] rcgen::Error),
    #[error("cannot use a certificate: {0}")]
    Use(#[from] rustls::Error),
}

struct Point<'a>(&'a [u8]);

impl Authority {
    pub fn create() -> Result<Self, AuthorityError> {
        let key = new_key()?;
        let certificate = own_params().self_signed(&key)?.into();
        Ok(Self { issuer: Issuer::new(own_params(), key), certificate })
    }

    /// The reverse of [`Authority::certificate`] and [`Authority::expose_key`].
    pub fn open(certificate: Vec<u8>, key: &str) -> Result<Self, AuthorityError> {
        let key = KeyPair::from_pem(key).or(Err(AuthorityError::WrongKey))?;
        let authority =
            Self { issuer: Issuer::new(own_params(), key), certificate: certificate.into() };
        let trial = authority.certify("trial", &[4; PUBLIC_KEY_BYTES], Duration::ZERO)?;
        authority.pin().holder(&trial).map(|_| authority).ok_or(AuthorityError::WrongKey)
    }

    pub fn certificate(&self) -> &[u8] {
        &self.certificate
    }

    pub fn certificate_pem(&self) -> String {
        certificate_pem(&self.certificate)
    }

    /// In PEM.
    pub fn expose_key(&self) -> String {
        self.issuer.key().serialize_pem()
    }

    pub fn pin(&self) -> Pin {
        Pin::of(&self.certificate)
    }

    /// Small enough to survive a JSON tool whose numbers are doubles.
    pub fn draw_salt() -> Result<u64, AuthorityError> {
        Ok(u64::from_le_bytes(ring::rand::generate(&SystemRandom::new())?.expose()) >> 11)
    }

    /// The token follows from the key and a salt. So any coordinator can give it again, though the
    /// store has only the salt, and a new salt makes a new token.
    pub fn token(&self, salt: u64) -> JoinToken {
        let key = hmac::Key::new(hmac::HMAC_SHA256, self.issuer.key().serialized_der());
        let tag = hmac::sign(&key, format!("join token {salt}").as_bytes());
        let mut secret = [0; SECRET_BYTES];
        secret.copy_from_slice(&tag.as_ref()[..SECRET_BYTES]);
        JoinToken { pin: self.pin(), secret }
    }

    /// A node's chain. It names no host, so no HTTPS client takes a node for a coordinator.
    pub fn certify(
        &self,
        node: &str,
        public_key: &[u8],
        lifetime: Duration,
    ) -> Result<Vec<CertificateDer<'static>>, AuthorityError> {
        if public_key.len() != PUBLIC_KEY_BYTES || public_key.first() != Some(&4) {
            return Err(AuthorityError::PublicKey);
        }
        let mut params = params("Lazaret node");
        params.not_after = (SystemTime::now() + lifetime).into();
        self.sign(params, &Role::Node(node.into()), &Point(public_key))
    }

    /// A coordinator's identity, good for HTTPS at `hosts` too. Its key never leaves the process,
    /// which has the authority's anyway, so an expiry would protect nothing.
    pub fn coordinator(&self, hosts: &[String]) -> Result<Identity, AuthorityError> {
        let (key, mut params) = (new_key()?, params("Lazaret coordinator"));
        let name = |host: &String| match host.parse() {
            Ok(address) => Some(SanType::IpAddress(address)),
            Err(_) => host.as_str().try_into().ok().map(SanType::DnsName),
        };
        params.subject_alt_names.extend(hosts.iter().filter_map(name));
        Ok(Identity::new(self.sign(params, &Role::Coordinator, &key)?, key.into())?)
    }

    fn sign(
        &self,
        mut params: CertificateParams,
        role: &Role,
        key: &impl PublicKeyData,
    ) -> Result<Vec<CertificateDer<'static>>, AuthorityError> {
        params.subject_alt_names.push(SanType::URI(role.uri().try_into()?));
        params.serial_number = Some(SerialNumber::from(Self::draw_salt()?));
        params.is_ca = IsCa::ExplicitNoCa;
        params.use_authority_key_identifier_extension = true;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages =
            vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth];
        Ok(vec![params.signed_by(key, &self.issuer)?.into(), self.certificate.clone()])
    }
}

impl From<ring::error::Unspecified> for AuthorityError {
    fn from(_: ring::error::Unspecified) -> Self {
        Self::Random
    }
}

impl PublicKeyData for Point<'_> {
    fn der_bytes(&self) -> &[u8] {
        self.0
    }

    fn algorithm(&self) -> &'static SignatureAlgorithm {
        &PKCS_ECDSA_P256_SHA256
    }
}

pub(crate) fn new_key() -> Result<KeyPair, rcgen::Error> {
    KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256)
}

/// Valid since 1970, which is the date on a machine whose clock lost its battery.
fn params(name: &str) -> CertificateParams {
    let mut params = CertificateParams::default();
    params.not_before = SystemTime::UNIX_EPOCH.into();
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, name);
    params
}

/// Certificates name their issuer by these, so they must not change between versions.
fn own_params() -> CertificateParams {
    let mut params = params("Lazaret fleet authority");
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    params
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_authority_opens_with_its_own_key_only_and_then_gives_the_same_tokens() {
        let (first, other) = (Authority::create().unwrap(), Authority::create().unwrap());
        let open = |key: &str| Authority::open(first.certificate().into(), key);
        let again = open(&first.expose_key()).unwrap();
        assert!(again.token(1).matches(&first.token(1)));
        assert!(!again.token(2).matches(&first.token(1)));
        for wrong in [&other.expose_key(), "", "words"] {
            assert!(matches!(open(wrong), Err(AuthorityError::WrongKey)));
        }
    }
}
