//! What a node's certificate is good for, and for how long.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::Request;
use axum::http::Extensions;
use axum::middleware::{Next, from_fn};
use futures_util::{FutureExt, Stream, StreamExt};
use lazaret_api::{ApiError, ErrorKind};
use lazaret_proto::{Roll, describe};
use lazaret_store::View;
use lazaret_trust::{Expect, Holder};
use tokio::sync::watch;
use tokio::time::timeout;
use tokio_stream::wrappers::WatchStream;
use tonic::Status;
use tonic::transport::{Channel, Endpoint};

use super::Admission;
use super::records::{self, Standing};
use crate::access::{Need, refuse};
use crate::peer::Peer;

const REFRESH_TIMEOUT: Duration = Duration::from_secs(5);

impl Admission {
    /// Lets only the fleet's nodes call these services.
    pub fn for_nodes(self: &Arc<Self>, services: Router) -> Router {
        let admission = self.clone();
        services.route_layer(from_fn(move |call: Request, next: Next| {
            let admission = admission.clone();
            async move {
                let peer = peer_of(call.extensions());
                match async { admission.check_caller(&peer?).await }.await {
                    Ok(()) => next.run(call).await,
                    Err(refusal) => refusal.into_http(),
                }
            }
        }))
    }

    /// With a certificate given, a client on another machine must use it. Probes need not, and
    /// nodes have their own rules.
    pub fn for_clients(&self, routes: Router) -> Router {
        if self.https.is_none() {
            return routes;
        }
        routes.layer(from_fn(async |request: Request, next: Next| {
            let is_private =
                |peer: &Peer| peer.is_encrypted || peer.address.ip().to_canonical().is_loopback();
            let is_exempt = matches!(Need::of(request.uri().path()), Need::Probe | Need::Fleet);
            if is_exempt || request.extensions().get().is_some_and(is_private) {
                return next.run(request).await;
            }
            let message = "This address takes HTTPS: write https:// in place of http://.";
            refuse(request, ApiError::new(ErrorKind::Invalid, message)).await
        }))
    }

    /// A certificate binds its node's name.
    pub fn check_name(&self, peer: &Peer, name: &str) -> Result<(), Status> {
        match &peer.certificate {
            Some(holder) if holder.node() != Some(name) => {
                Err(Status::invalid_argument("the node's certificate is for another name"))
            }
            None if self.custody.is_some()
                && records::is_revoked(&self.roster.ledger.view(), name) =>
            {
                Err(Status::failed_precondition(revoked(name).message()))
            }
            _ => Ok(()),
        }
    }

    /// Reaches the very key that `peer` has, and for only as long as that is welcome.
    pub async fn dial(&self, node: &Endpoint, peer: &Peer) -> Result<Channel, String> {
        let Some(holder) = peer.certificate.clone() else {
            return node.connect().await.map_err(|error| describe(&error));
        };
        let (expect, views) = (Expect::Key(holder.key.clone()), self.roster.ledger.views());
        let until = move || lapse(views.clone(), Some(holder.clone())).map(drop).boxed();
        let held = self.held().map_err(|error| error.to_string())?;
        held.identity.connect(node, expect, until).await.map_err(|error| error.to_string())
    }

    /// Resolves, with what to tell the node, once its certificate is no longer welcome.
    pub fn lapse(&self, peer: &Peer) -> impl Future<Output = Status> + use<> {
        lapse(self.roster.ledger.views(), peer.certificate.clone())
    }

    /// The roll now and after each change, for a node that has a certificate.
    pub fn rolls(&self, peer: &Peer) -> impl Stream<Item = Roll> + use<> {
        let (is_certified, mut last) = (peer.certificate.is_some(), None);
        WatchStream::new(self.roster.ledger.views()).filter_map(move |view| {
            let is_news = is_certified
                && last.replace(view.clone()).is_none_or(|it| records::roll_differs(&it, &view));
            std::future::ready(is_news.then(|| records::roll(&view)))
        })
    }

    async fn check_caller(&self, peer: &Peer) -> Result<(), Status> {
        match &peer.certificate {
            None if self.admits_plain_nodes => Ok(()),
            None => Err(Status::failed_precondition(
                "this fleet takes nodes by token, over TLS: use the command that `lazaret token` \
                 prints, with a version of Lazaret that has --token",
            )),
            Some(holder) if holder.is_expired => {
                Err(Status::unauthenticated("the node's certificate has expired"))
            }
            Some(holder) => self.check_standing(holder, peer).await,
        }
    }

    pub(super) async fn check_standing(&self, holder: &Holder, peer: &Peer) -> Result<(), Status> {
        let ledger = &self.roster.ledger;
        if refusal(&ledger.view(), holder).is_none() {
            return Ok(());
        }
        // It may have enrolled with another coordinator a moment ago.
        let Ok(Ok(view)) = timeout(REFRESH_TIMEOUT, ledger.refresh()).await else {
            return Err(Status::unavailable("the coordinator cannot reach its store"));
        };
        let Some(refusal) = refusal(&view, holder) else { return Ok(()) };
        tracing::warn!("a node at {} was turned away: {}", peer.address.ip(), refusal.message());
        Err(refusal)
    }
}

pub(crate) fn peer_of(extensions: &Extensions) -> Result<Peer, Status> {
    extensions.get().cloned().ok_or_else(|| Status::internal("the call has no address"))
}

pub(super) fn revoked(name: &str) -> Status {
    Status::permission_denied(format!(
        "{name} has been revoked: to let it back, run `lazaret nodes readmit {name}` and give it \
         the current token"
    ))
}

fn refusal(view: &View, holder: &Holder) -> Option<Status> {
    let name = holder.node().unwrap_or("a coordinator");
    match records::standing(view, holder) {
        Standing::Welcome => None,
        Standing::Revoked => Some(revoked(name)),
        Standing::Unknown => Some(Status::failed_precondition(format!(
            "the fleet no longer knows this certificate for {name}: give the node the token that \
             `lazaret token` prints"
        ))),
    }
}

async fn lapse(mut views: watch::Receiver<View>, holder: Option<Holder>) -> Status {
    let Some(holder) = holder else { return pending().await };
    loop {
        if let Some(refusal) = refusal(&views.borrow_and_update(), &holder) {
            return refusal;
        }
        if views.changed().await.is_err() {
            return pending().await;
        }
    }
}
