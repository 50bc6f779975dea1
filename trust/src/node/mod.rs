//! A node's side: getting a certificate, keeping it, and calling and answering with it.

mod certify;
mod kept;
mod rolls;
mod serve;

use std::future::pending;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use futures_util::FutureExt;
use lazaret_proto::Roll;
use tokio::sync::{Mutex, watch};
use tokio::time::Instant;
use tonic::transport::{Channel, Endpoint};

use self::kept::Kept;
use self::rolls::Rolls;
use crate::{DialError, Expect, JoinToken};

/// By default there are none, and the node speaks in clear. With any, it never does.
#[derive(Clone, Default)]
pub struct Credentials(Option<Arc<Secured>>);

struct Secured {
    name: String,
    token: Option<JoinToken>,
    file: Option<PathBuf>,
    coordinators: Vec<String>,
    /// None until the node has enrolled.
    kept: watch::Sender<Option<Arc<Kept>>>,
    /// When to ask for the next certificate.
    due: watch::Sender<Instant>,
    /// Every link may find the certificate due, and one of them asks.
    asking: Mutex<()>,
    rolls: Rolls,
}

#[derive(Debug, thiserror::Error)]
pub enum CredentialsError {
    #[error("cannot read this node's certificate in {0:?}: {1}")]
    Unreadable(PathBuf, io::Error),
    #[error("this node's certificate in {0:?} is damaged: give --token, and it gets another")]
    Damaged(PathBuf),
    #[error("{0} needs a join token: give --token, which `lazaret token` prints")]
    NoToken(String),
}

impl Credentials {
    /// Those of a node that keeps its certificate in `file` and is to join `coordinators`.
    pub fn open(
        name: &str,
        token: Option<JoinToken>,
        file: Option<PathBuf>,
        coordinators: &[String],
    ) -> Result<Self, CredentialsError> {
        let kept = file.as_deref().map_or(Ok(None), Kept::read);
        let kept = match &token {
            Some(token) => kept.unwrap_or_default().filter(|kept| kept.identity.pin == token.pin),
            None => kept?.filter(|kept| kept.is_for(coordinators)),
        };
        let kept = kept.filter(|kept| kept.name == name).map(Arc::new);
        if token.is_none() && kept.is_none() {
            let secured = coordinators.iter().find(|url| url.starts_with("https://"));
            return secured
                .map_or(Ok(Self(None)), |url| Err(CredentialsError::NoToken(url.clone())));
        }
        Ok(Self(Some(Arc::new(Secured {
            name: name.into(),
            token,
            file,
            coordinators: coordinators.into(),
            kept: watch::Sender::new(kept),
            due: watch::Sender::new(Instant::now()),
            asking: Mutex::default(),
            rolls: Rolls::default(),
        }))))
    }

    pub fn is_plain(&self) -> bool {
        self.0.is_none()
    }

    pub async fn connect(&self, to: &Endpoint, expect: Expect) -> Result<Channel, DialError> {
        let Some(secured) = &self.0 else { return Ok(to.connect().await?) };
        let too_early = || DialError::Unreachable("this node has no certificate yet".into());
        let kept = secured.kept().ok_or_else(too_early)?;
        kept.identity.connect(to, expect, || pending().boxed()).await
    }

    /// Takes a coordinator's word on which nodes are welcome. None: the link to it has ended.
    pub fn hear(&self, coordinator: &str, roll: Option<Roll>) {
        if let Some(secured) = &self.0 {
            secured.rolls.hear(coordinator, roll);
        }
    }
}

impl Secured {
    fn kept(&self) -> Option<Arc<Kept>> {
        self.kept.borrow().clone()
    }
}

impl std::fmt::Debug for Credentials {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Credentials").field("is_plain", &self.is_plain()).finish_non_exhaustive()
    }
}
