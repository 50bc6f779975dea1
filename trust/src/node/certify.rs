//! Asking a coordinator for a certificate: by the last one if it will do, or else by the token.

use std::convert::Infallible;
use std::future::pending;
use std::time::Duration;

use futures_util::FutureExt;
use lazaret_proto::admission_client::AdmissionClient;
use lazaret_proto::{Certificate, Enrolment, Renewal};
use tokio::sync::MutexGuard;
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tonic::transport::Endpoint;
use tonic::{Code, Status};
use tracing::{debug, info, warn};

use super::kept::Kept;
use super::{Credentials, Secured};
use crate::authority::new_key;
use crate::dial::as_applicant;
use crate::{DialError, Expect, JoinToken, write_private};

/// Longer than a coordinator waits for its store.
const CALL_TIMEOUT: Duration = Duration::from_secs(20);
const RETRY: Duration = Duration::from_secs(2);
const LONGEST_WAIT: Duration = Duration::from_secs(24 * 3600);

impl Credentials {
    /// Gets a certificate if one is due, as it is at each start. PERMISSION_DENIED means that the
    /// node has been revoked, and FAILED_PRECONDITION that it needs another token.
    pub async fn certify(&self, coordinator: &Endpoint) -> Result<(), Status> {
        let Some(secured) = self.0.as_ref().filter(|secured| secured.is_due()) else {
            return Ok(());
        };
        (timeout(CALL_TIMEOUT, secured.certify(coordinator)).await)
            .unwrap_or_else(|_| Err(Status::unavailable("it gave no certificate in time")))
    }

    /// Renews the certificate each time that it is due.
    pub async fn keep_fresh(&self, coordinator: &Endpoint) -> Infallible {
        let Some(secured) = &self.0 else { return pending().await };
        let mut due = secured.due.subscribe();
        loop {
            let deadline = *due.borrow_and_update();
            if timeout_at(deadline, due.changed()).await.is_err()
                && let Err(failure) = self.certify(coordinator).await
            {
                debug!(reason = ?failure.message(), "the certificate has not been renewed");
                sleep(RETRY).await;
            }
        }
    }

    /// A coordinator has not accepted the certificate, so the next is due now.
    pub fn doubt(&self) {
        if let Some(secured) = &self.0 {
            secured.due.send_replace(Instant::now());
        }
    }
}

impl Secured {
    fn is_due(&self) -> bool {
        *self.due.borrow() <= Instant::now()
    }

    /// None if another link has got the certificate meanwhile. It is taken after dialling, so that
    /// a coordinator that is down holds up no other.
    async fn turn(&self) -> Option<MutexGuard<'_, ()>> {
        Some(self.asking.lock().await).filter(|_| self.is_due())
    }

    async fn certify(&self, coordinator: &Endpoint) -> Result<(), Status> {
        let renewed = match self.kept() {
            Some(kept) => self.renew(coordinator, &kept).await,
            None => Err(Status::failed_precondition("this node has no certificate")),
        };
        match (renewed, &self.token) {
            (Err(refusal), Some(token)) if refusal.code() == Code::FailedPrecondition => {
                self.enrol(coordinator, token).await
            }
            (renewed, _) => renewed,
        }
    }

    async fn renew(&self, coordinator: &Endpoint, kept: &Kept) -> Result<(), Status> {
        let channel = kept.identity.connect(coordinator, Expect::Coordinator, || pending().boxed());
        // A coordinator that has lost its store may yet be restored, so the node waits for that.
        let channel = channel.await.map_err(|error| match (&error, &self.file) {
            (DialError::NotTls(_) | DialError::Untrusted(_), Some(file)) => {
                Status::unavailable(format!(
                    "{error}: if this node has left its fleet, give the new one's --token, or \
                     delete {}",
                    file.display()
                ))
            }
            _ => Status::unavailable(error.to_string()),
        })?;
        let Some(_turn) = self.turn().await else { return Ok(()) };
        let certificate = AdmissionClient::new(channel).renew(Renewal {}).await?;
        self.adopt(certificate.into_inner(), kept.key_pem())
    }

    /// The token goes only to a peer whose certificate it pins.
    async fn enrol(&self, coordinator: &Endpoint, token: &JoinToken) -> Result<(), Status> {
        let channel = as_applicant(coordinator, token).await.map_err(|error| match error {
            DialError::Unreachable(why) => Status::unavailable(why),
            DialError::NotTls(_) => Status::failed_precondition(format!(
                "{error}: check --join, or leave out the token if that coordinator has no admin key"
            )),
            DialError::Untrusted(why) => Status::failed_precondition(format!(
                "{why}, so the token was not sent: check --join, and take the token that `lazaret \
                 token` prints for that coordinator"
            )),
        })?;
        let Some(_turn) = self.turn().await else { return Ok(()) };
        // Always a new key, so that no copy of a revoked one becomes good again.
        let key = new_key().map_err(|error| Status::internal(error.to_string()))?;
        let (name, public_key) = (self.name.clone(), key.public_key_raw().into());
        let enrolment = Enrolment { token: token.expose(), name, public_key };
        let certificate = AdmissionClient::new(channel).enrol(enrolment).await?;
        self.adopt(certificate.into_inner(), &key.serialize_pem())?;
        info!("{} has a certificate from its fleet's authority", self.name);
        Ok(())
    }

    fn adopt(&self, certificate: Certificate, key_pem: &str) -> Result<(), Status> {
        let chain = certificate.chain.into_iter().map(Into::into).collect();
        let kept = Kept::new(chain, key_pem, &self.coordinators)
            .ok_or_else(|| Status::unavailable("it gave a certificate that is not this node's"))?;
        if let Some(file) = &self.file
            && let Err(error) = write_private(file, &kept.text())
        {
            warn!("cannot write {}: {error}: the next start may need the token", file.display());
        }
        self.kept.send_replace(Some(kept.into()));
        let wait = Duration::from_secs(certificate.lifetime_seconds.max(1)) / 3;
        self.due.send_replace(Instant::now() + wait.min(LONGEST_WAIT));
        Ok(())
    }
}
