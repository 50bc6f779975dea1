//! The gRPC service that gives nodes their certificates.

use std::sync::Arc;

use lazaret_fleet::{NameError, NodeName, NodeState};
use lazaret_proto::{Certificate, Enrolment, Renewal, admission_server};
use lazaret_store::{Edit, StoreError};
use lazaret_trust::{Authority, AuthorityError, JoinToken, KeyId};
use tonic::{Request, Response, Status};

use super::guard::{peer_of, revoked};
use super::{Admission, AdmissionError, records};
use crate::peer::Peer;

pub(crate) struct Registrar(pub Arc<Admission>);

/// A `Status` that the store's errors convert to.
struct Refusal(Status);

#[tonic::async_trait]
impl admission_server::Admission for Registrar {
    async fn enrol(&self, call: Request<Enrolment>) -> Result<Response<Certificate>, Status> {
        let peer = peer_of(call.extensions())?;
        self.enrol_from(&peer, call.into_inner()).await.map(Response::new).map_err(
            |Refusal(why)| {
                tracing::warn!(
                    "a node at {} could not enrol: {}",
                    peer.address.ip(),
                    why.message()
                );
                why
            },
        )
    }

    async fn renew(&self, call: Request<Renewal>) -> Result<Response<Certificate>, Status> {
        let peer = peer_of(call.extensions())?;
        let node = peer.certificate.as_ref().and_then(|holder| Some((holder, holder.node()?)));
        let (holder, name) =
            node.ok_or_else(|| Status::unauthenticated("no node's certificate"))?;
        self.0.check_standing(holder, &peer).await?;
        self.certify(name, holder.public_key()).map(Response::new).map_err(|refusal| refusal.0)
    }
}

impl Registrar {
    async fn enrol_from(&self, peer: &Peer, enrolment: Enrolment) -> Result<Certificate, Refusal> {
        let Enrolment { token, name, public_key } = enrolment;
        let (roster, held) = (&self.0.roster, self.0.held()?);
        if !peer.is_encrypted {
            return Err(Refusal(Status::failed_precondition("a node enrols over TLS only")));
        }
        // On the copy first, so that a stranger costs the store nothing and learns no node's name.
        check_token(&roster.ledger.rehearse(), &held.authority, &token)?;
        let name: NodeName = name.parse().map_err(|error: NameError| {
            Refusal(Status::invalid_argument(format!("{error}: choose another --name")))
        })?;
        let certificate = self.certify(name.as_str(), &public_key)?;
        let enrol = |edit: &mut Edit| {
            check_token(edit, &held.authority, &token)?;
            if records::is_revoked(edit.base(), name.as_str()) {
                return Err(Refusal(revoked(name.as_str())));
            }
            let state = roster.read(|fleet| fleet.node(&name).map(|node| node.state()));
            if state.is_some_and(|state| state != NodeState::Lost) {
                let taken = format!("a node named {name} is in the fleet: choose another --name");
                return Err(Refusal(Status::already_exists(taken)));
            }
            Ok(records::enrol(edit, name.as_str(), KeyId::of(&public_key))?)
        };
        let from = peer.address.ip();
        match roster.commit(enrol).await? {
            None => tracing::info!("node {name} at {from} has enrolled"),
            Some(_) => tracing::warn!("node {name} at {from} has enrolled again, with a new key"),
        }
        Ok(certificate)
    }

    fn certify(&self, name: &str, public_key: &[u8]) -> Result<Certificate, Refusal> {
        let lifetime = self.0.certificate_lifetime;
        let chain = self.0.held()?.authority.certify(name, public_key, lifetime);
        let chain = chain.map_err(AdmissionError::from)?.iter().map(|it| it.to_vec()).collect();
        Ok(Certificate { chain, lifetime_seconds: lifetime.as_secs() })
    }
}

fn check_token(records: &Edit, authority: &Authority, shown: &str) -> Result<(), Refusal> {
    let current = records::token(records, authority)?;
    let wrong =
        "the join token is wrong, or has been rotated: `lazaret token` prints the current one";
    match shown.parse().is_ok_and(|shown: JoinToken| shown.matches(&current)) {
        true => Ok(()),
        false => Err(Refusal(Status::failed_precondition(wrong))),
    }
}

impl From<StoreError> for Refusal {
    fn from(error: StoreError) -> Self {
        Self(Status::unavailable(error.to_string()))
    }
}

impl From<AdmissionError> for Refusal {
    fn from(error: AdmissionError) -> Self {
        let why = error.to_string();
        Self(match error {
            AdmissionError::NoAuthority => Status::failed_precondition(why),
            AdmissionError::Authority(AuthorityError::PublicKey) => Status::invalid_argument(why),
            _ => Status::unavailable(why),
        })
    }
}
