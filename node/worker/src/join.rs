//! Staying in one coordinator's fleet.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use lazaret_proto::{
    Hello, NodeMessage, NodeStatus, coordinator_client, coordinator_message, describe, node_message,
};
use tokio::sync::watch;
use tokio::time::sleep;
use tokio_stream::StreamExt;
use tokio_stream::wrappers::WatchStream;
use tonic::transport::Endpoint;
use tonic::{Code, Status};
use tracing::{info, warn};

use crate::NodeError;
use crate::care::Errand;
use crate::service::Lane;

const FIRST_RETRY: Duration = Duration::from_millis(50);
const LONGEST_RETRY: Duration = Duration::from_secs(2);

/// A link that is down for less, as while `serve` stops, is no news.
const RETRY_WORTH_A_WARNING: Duration = Duration::from_millis(500);

pub(crate) struct Membership {
    pub hello: Hello,
    pub status: watch::Receiver<NodeStatus>,
    pub lanes: Arc<[Lane]>,
    /// Whether any coordinator has ever taken this node in.
    pub welcomed: AtomicBool,
}

impl Membership {
    /// Joins, and joins again whenever the link ends. A refusal ends the command only if the node
    /// has never been in a fleet: after that it may be serving, and the cause may pass.
    pub async fn keep(&self, coordinator: &Endpoint) -> Result<Infallible, NodeError> {
        let address = coordinator.uri().to_string().trim_end_matches('/').to_owned();
        let (mut retry, mut last_reason) = (FIRST_RETRY, None);
        loop {
            let on_welcome = || {
                info!("{} has joined {address}", self.hello.name);
                self.welcomed.store(true, Ordering::Relaxed);
                (retry, last_reason) = (FIRST_RETRY, None);
            };
            let Err(end) = self.join(coordinator, on_welcome).await;
            let reason = describe(&end);
            let refused = matches!(end.code(), Code::FailedPrecondition | Code::InvalidArgument);
            if refused && !self.welcomed.load(Ordering::Relaxed) {
                return Err(NodeError::Refused { address, reason });
            }
            if retry >= RETRY_WORTH_A_WARNING && last_reason.as_ref() != Some(&reason) {
                warn!(?reason, "no link to the coordinator at {address}: trying until there is");
                last_reason = Some(reason);
            }
            sleep(retry).await;
            retry = (retry * 2).min(LONGEST_RETRY);
        }
    }

    async fn join(
        &self,
        coordinator: &Endpoint,
        mut on_welcome: impl FnMut(),
    ) -> Result<Infallible, Status> {
        let channel = coordinator.connect().await.map_err(|e| Status::unavailable(describe(&e)))?;
        // The channel's own task sends these, and would go on after this future was dropped.
        let (_joined, left) = tokio::sync::oneshot::channel::<()>();
        let statuses = WatchStream::new(self.status.clone()).map(node_message::Body::Status);
        let bodies = tokio_stream::once(node_message::Body::Hello(self.hello.clone()))
            .chain(futures_util::StreamExt::take_until(statuses, left));
        let messages = bodies.map(|body| NodeMessage { body: Some(body) });
        let mut replies = coordinator_client(channel).join(messages).await?.into_inner();
        while let Some(reply) = replies.message().await? {
            match reply.body {
                Some(coordinator_message::Body::Welcome(_)) => on_welcome(),
                Some(coordinator_message::Body::Orders(orders)) => {
                    let orders = Arc::new(orders);
                    self.lanes.iter().for_each(|lane| lane.send(Errand::Obey(orders.clone())));
                }
                None => {}
            }
        }
        Err(Status::unavailable("the coordinator ended the link"))
    }
}
