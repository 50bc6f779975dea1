//! What the operator can do to a node.

use std::time::Duration;

use lazaret_fleet::{Hold, HoldError, NodeName, NodeState};
use lazaret_proto::care_client::CareClient;
use lazaret_proto::{DrillKind, DrillRequest, RetryRequest, care_client, describe};
use tokio::time::timeout;
use tonic::Code;
use tonic::transport::Channel;

use super::Roster;

/// For a node to answer, and for the store.
const TIME_LIMIT: Duration = Duration::from_secs(20);

#[derive(Debug, thiserror::Error)]
pub(crate) enum CommandError {
    #[error(transparent)]
    Hold(#[from] HoldError),
    #[error("{node} refused: {why}")]
    Refused { node: NodeName, why: String },
    #[error("{node} cannot be reached: {why}")]
    Unreachable { node: NodeName, why: String },
    #[error("the change is in force, but would not outlast a restart: {0}")]
    NotStored(String),
}

impl Roster {
    pub async fn hold(&self, node: &NodeName, hold: Hold) -> Result<(), CommandError> {
        self.change(|state| state.fleet.set_hold(node, Some(hold)))?;
        tracing::info!("the operator has put a hold on {node}: {hold:?}");
        self.stored().await
    }

    /// Lifts the operator's hold, and has the node check again whatever it took out by itself.
    pub async fn release(&self, node: &NodeName) -> Result<(), CommandError> {
        self.change(|state| state.fleet.set_hold(node, None))?;
        tracing::info!("the operator has released {node}");
        self.stored().await?;
        // A node that misses this tries again when its back-off ends.
        if let Ok(mut care) = self.care(node) {
            let _ = timeout(TIME_LIMIT, care.retry(RetryRequest {})).await;
        }
        Ok(())
    }

    pub async fn forget(&self, node: &NodeName) -> Result<(), CommandError> {
        self.change(|state| {
            state.fleet.forget(node).inspect(|()| {
                self.drop_forgotten(state);
                state.review_orders();
            })
        })?;
        self.stored().await
    }

    pub async fn drill(&self, node: &NodeName, drill: DrillRequest) -> Result<(), CommandError> {
        let is_clear = drill.kind() == DrillKind::Clear;
        let unreachable = |why| CommandError::Unreachable { node: node.clone(), why };
        let called = timeout(TIME_LIMIT, self.care(node)?.drill(drill)).await;
        called.map_err(|_| unreachable("it did not answer".into()))?.map_err(
            |status| match status.code() {
                Code::PermissionDenied | Code::InvalidArgument | Code::FailedPrecondition => {
                    CommandError::Refused { node: node.clone(), why: status.message().into() }
                }
                _ => unreachable(describe(&status)),
            },
        )?;
        if is_clear {
            self.change(|state| {
                state.fleet.withdraw_drills(node);
                state.review_orders();
            });
            self.stored().await?;
        }
        Ok(())
    }

    fn care(&self, name: &NodeName) -> Result<CareClient<Channel>, CommandError> {
        let state = self.lock();
        let node = state.fleet.node(name).ok_or_else(|| HoldError::Unknown(name.clone()))?;
        let channel = state.channel(name).filter(|_| node.state() != NodeState::Lost);
        let lost = || CommandError::Unreachable { node: name.clone(), why: "it is lost".into() };
        channel.map(care_client).ok_or_else(lost)
    }

    async fn stored(&self) -> Result<(), CommandError> {
        match timeout(TIME_LIMIT, self.save()).await {
            Ok(Ok(outcome)) => outcome.map_err(CommandError::NotStored),
            _ => Err(CommandError::NotStored("the store did not answer".into())),
        }
    }
}
