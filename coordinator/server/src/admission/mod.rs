//! Who may be a node: the join token, certificates and their revocation, and the TLS handshake.
//!
//! A certificate proves a name and a key. The store says which key each name belongs to now, so
//! changing that record shuts a node out at once, on every coordinator.

mod custody;
mod greeting;
mod guard;
mod reach;
pub(crate) mod records;
mod service;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use lazaret_fleet::NodeName;
use lazaret_store::StoreError;
use lazaret_trust::{
    Authority, AuthorityError, CertificateFiles, GivenCertificate, HttpsError, JoinToken,
};
use serde_json::{Map, Value};

use self::custody::{Custody, Held};
pub(crate) use self::guard::peer_of;
pub(crate) use self::service::Registrar;
use crate::Config;
use crate::nodes::Roster;
use crate::operator::{CertifiedNode, Invitation};

#[derive(Clone, Debug)]
pub struct AdmissionConfig {
    /// How long a node's certificate lasts.
    pub certificate_lifetime: Duration,
    /// Where a copy of the authority's key is kept. By default, beside the embedded store.
    pub key_folder: Option<PathBuf>,
    pub https: Option<CertificateFiles>,
    /// Those that run in the coordinator's own process.
    pub own_nodes: Vec<String>,
}

pub(crate) struct Admission {
    roster: Arc<Roster>,
    /// None without an admin key, and then the fleet has no authority.
    custody: Option<Custody>,
    admits_plain_nodes: bool,
    certificate_lifetime: Duration,
    https: Option<Arc<GivenCertificate>>,
    join_address: String,
    own_nodes: Vec<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum AdmissionError {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Https(#[from] HttpsError),
    #[error(transparent)]
    Authority(#[from] AuthorityError),
    #[error(
        "this admin key does not unseal the key of the certificate authority in those records, and \
         there is no copy at {0:?}: start with the admin key that the fleet last had, or \
         bring that file from another of its coordinators"
    )]
    Locked(PathBuf),
    #[error(
        "this coordinator gives no certificates, and its nodes join without a token: start it \
         with --admin-key-file to change that"
    )]
    NoAuthority,
    #[error("no node named {0} has a certificate: `lazaret token nodes` lists those that have")]
    NotCertified(NodeName),
    #[error(
        "{0} runs in the coordinator's own process, which revoking it would end: `lazaret nodes \
         drain {0}` takes it out of service"
    )]
    OwnNode(NodeName),
    #[error("{0} has not been revoked")]
    NotRevoked(NodeName),
}

impl Default for AdmissionConfig {
    fn default() -> Self {
        let certificate_lifetime = Duration::from_secs(30 * 24 * 3600);
        Self { certificate_lifetime, key_folder: None, https: None, own_nodes: Vec::new() }
    }
}

impl Admission {
    pub async fn open(
        settings: &Config,
        address: SocketAddr,
        store_folder: Option<PathBuf>,
        roster: Arc<Roster>,
    ) -> Result<Self, AdmissionError> {
        let (config, advertise) = (&settings.admission, settings.advertise.as_deref());
        let https = config.https.clone().map(GivenCertificate::open).transpose()?.map(Arc::new);
        let mut custody = None;
        if let Some(admin_key) = &settings.access.admin_key {
            let (hosts, folder) =
                (reach::hosts(advertise), config.key_folder.clone().or(store_folder));
            custody = Some(Custody::open(&roster.ledger, admin_key.expose(), folder, hosts).await?);
        }
        let is_open = custody.is_none() && address.ip().is_loopback();
        Ok(Self {
            roster,
            admits_plain_nodes: is_open || settings.allow_unauthenticated_network,
            custody,
            certificate_lifetime: config.certificate_lifetime,
            https,
            join_address: reach::join_address(address, advertise),
            own_nodes: config.own_nodes.clone(),
        })
    }

    /// Takes up new certificate files, and an authority that is imported.
    pub async fn follow(self: Arc<Self>) {
        let files = async {
            if let Some(https) = self.https.clone() {
                https.follow().await;
            }
        };
        let store = async {
            if let Some(custody) = &self.custody {
                custody.follow(&self.roster.ledger).await;
            }
        };
        tokio::join!(files, store);
    }

    /// Records with an authority that this coordinator cannot open would keep it from starting again.
    pub async fn check_import(&self, records: &Map<String, Value>) -> Result<(), AdmissionError> {
        match (&self.custody, records::authority_among(records)) {
            (Some(custody), Some(record)) => custody.check(&record).await,
            _ => Ok(()),
        }
    }

    fn token(&self) -> Result<JoinToken, AdmissionError> {
        Ok(records::token(&self.roster.ledger.rehearse(), &self.held()?.authority)?)
    }

    pub fn invitation(&self) -> Result<Invitation, AdmissionError> {
        let authority = self.held()?.authority.certificate_pem();
        Ok(Invitation { join: self.join_address.clone(), token: self.token()?.expose(), authority })
    }

    pub fn certified(&self) -> Result<Vec<CertifiedNode>, AdmissionError> {
        self.held()?;
        Ok(records::certified(&self.roster.ledger.view())?)
    }

    pub async fn rotate_token(&self) -> Result<(), AdmissionError> {
        self.held()?;
        let salt = Authority::draw_salt()?;
        self.roster.commit(|edit| records::set_salt(edit, salt)).await?;
        tracing::info!("the operator has rotated the join token");
        Ok(())
    }

    /// Also rotates the token, with which the node could come back under another name.
    pub async fn revoke(&self, name: &NodeName) -> Result<(), AdmissionError> {
        self.held()?;
        if self.own_nodes.iter().any(|own| own == name.as_str()) {
            return Err(AdmissionError::OwnNode(name.clone()));
        }
        let salt = Authority::draw_salt()?;
        self.roster.commit(|edit| records::revoke(edit, name, salt)).await?;
        tracing::warn!("the operator has revoked {name}, and the join token is a new one");
        Ok(())
    }

    /// Frees the name. The old certificate stays void, so the node needs the token.
    pub async fn readmit(&self, name: &NodeName) -> Result<(), AdmissionError> {
        self.held()?;
        self.roster.commit(|edit| records::readmit(edit, name)).await?;
        tracing::info!("the operator has readmitted {name}");
        Ok(())
    }

    fn held(&self) -> Result<Arc<Held>, AdmissionError> {
        self.custody.as_ref().map(Custody::held).ok_or(AdmissionError::NoAuthority)
    }
}
