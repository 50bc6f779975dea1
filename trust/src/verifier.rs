//! The check of the other side's certificate in a handshake. Hosts' names play no part in it: a
//! member is known by the authority's signature, at whatever address it is.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::{
    CertificateError, DigitallySignedStruct, DistinguishedName, Error, OtherError,
    PeerIncompatible, SignatureScheme,
};

use crate::holder::Distrust;
use crate::identity::provider;
use crate::{KeyId, Pin, Role};

/// Who must be at the other end.
#[derive(Clone, Debug)]
pub enum Expect {
    Coordinator,
    Node(String),
    Key(KeyId),
    Member,
    /// Also one with no certificate yet, or an expired one: each call then says what it needs.
    Applicant,
}

#[derive(Debug)]
pub(crate) struct Verifier {
    pin: Pin,
    expect: Expect,
    algorithms: WebPkiSupportedAlgorithms,
}

type Signed = Result<HandshakeSignatureValid, Error>;

impl Verifier {
    pub fn new(pin: Pin, expect: Expect) -> Arc<Self> {
        let algorithms = provider().signature_verification_algorithms;
        Arc::new(Self { pin, expect, algorithms })
    }

    fn check(
        &self,
        own: &CertificateDer,
        rest: &[CertificateDer],
        now: UnixTime,
    ) -> Result<(), Error> {
        let checked = self.pin.verify(own, rest, now).and_then(|holder| {
            let is_expected = match &self.expect {
                Expect::Applicant => return Ok(()),
                _ if holder.is_expired => return Err(Distrust::Expired),
                Expect::Coordinator => holder.role == Role::Coordinator,
                Expect::Node(name) => holder.node() == Some(name),
                Expect::Key(key) => holder.key == *key,
                Expect::Member => true,
            };
            is_expected.then_some(()).ok_or(Distrust::Other)
        });
        checked.map_err(|why| CertificateError::Other(OtherError(Arc::new(why))).into())
    }
}

/// rustls asks the same of a client's verifier and a server's, in two traits.
macro_rules! signature_checks {
    () => {
        fn verify_tls12_signature(
            &self,
            _: &[u8],
            _: &CertificateDer,
            _: &DigitallySignedStruct,
        ) -> Signed {
            Err(PeerIncompatible::Tls12NotOffered.into())
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            certificate: &CertificateDer,
            signature: &DigitallySignedStruct,
        ) -> Signed {
            verify_tls13_signature(message, certificate, signature, &self.algorithms)
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            self.algorithms.supported_schemes()
        }
    };
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        own: &CertificateDer,
        rest: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        self.check(own, rest, now).map(|()| ServerCertVerified::assertion())
    }

    signature_checks!();
}

impl ClientCertVerifier for Verifier {
    fn client_auth_mandatory(&self) -> bool {
        !matches!(self.expect, Expect::Applicant)
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        own: &CertificateDer,
        rest: &[CertificateDer],
        now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        self.check(own, rest, now).map(|()| ClientCertVerified::assertion())
    }

    signature_checks!();
}
