//! What the operator can do to a node.

use std::time::Duration;

use lazaret_fleet::{Hold, HoldError, NodeName, NodeState};
use lazaret_proto::care_client::CareClient;
use lazaret_proto::{DrillKind, DrillRequest, RetryRequest, care_client, describe};
use lazaret_store::StoreError;
use tokio::time::timeout;
use tonic::Code;
use tonic::transport::Channel;

use super::{Roster, records, stowage};

/// For a node to answer.
const TIME_LIMIT: Duration = Duration::from_secs(20);

#[derive(Debug, thiserror::Error)]
pub(crate) enum CommandError {
    #[error(transparent)]
    Hold(#[from] HoldError),
    #[error("{node} refused: {why}")]
    Refused { node: NodeName, why: String },
    #[error("{node} cannot be reached: {why}")]
    Unreachable { node: NodeName, why: String },
    #[error(transparent)]
    Store(#[from] StoreError),
}

impl Roster {
    pub async fn hold(&self, node: &NodeName, hold: Hold) -> Result<(), CommandError> {
        self.set_hold(node, Some(hold)).await?;
        tracing::info!("the operator has put a hold on {node}: {hold:?}");
        Ok(())
    }

    /// Lifts the operator's hold, and has the node check again whatever it took out by itself.
    pub async fn release(&self, node: &NodeName) -> Result<(), CommandError> {
        self.set_hold(node, None).await?;
        tracing::info!("the operator has released {node}");
        // A node that misses this tries again when its back-off ends.
        if let Ok(mut care) = self.care(node) {
            let _ = timeout(TIME_LIMIT, care.retry(RetryRequest {})).await;
        }
        Ok(())
    }

    pub async fn forget(&self, node: &NodeName) -> Result<(), CommandError> {
        self.read(|fleet| fleet.may_forget(node))?;
        let forgotten = self.commit(|edit| {
            records::amend(edit, |memory| memory.forget(node))?;
            stowage::amend(edit, |stowage| {
                stowage.forget(node);
                Ok::<_, StoreError>(())
            })?;
            records::note_forgotten(edit, node)
        });
        forgotten.await?;
        // Its models may have been nobody else's.
        let _ = self.save().await;
        Ok(())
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
            let classes: Vec<_> = self.read(|fleet| {
                let berths = fleet.node(node).into_iter().flat_map(|node| node.berths());
                berths.map(|berth| berth.replica.class.clone()).collect()
            });
            // A verdict that was stored after this would bring its vote back.
            self.save().await?;
            self.commit(|edit| records::amend(edit, |it| it.withdraw_drills(node, &classes)))
                .await?;
        }
        Ok(())
    }

    async fn set_hold(&self, node: &NodeName, hold: Option<Hold>) -> Result<(), CommandError> {
        self.read(|fleet| fleet.node(node).map(drop))
            .ok_or_else(|| HoldError::Unknown(node.clone()))?;
        let set = self.commit(|edit| {
            records::amend(edit, |memory| match hold {
                Some(hold) => memory.holds.insert(node.clone(), hold),
                None => memory.holds.remove(node),
            })
        });
        set.await?;
        // So that what the operator saw before the command is as safe as the command is.
        let _ = self.save().await;
        Ok(())
    }

    fn care(&self, name: &NodeName) -> Result<CareClient<Channel>, CommandError> {
        let state = self.lock();
        let node = state.fleet.node(name).ok_or_else(|| HoldError::Unknown(name.clone()))?;
        let channel = state.channel(name).filter(|_| node.state() != NodeState::Lost);
        let lost = || CommandError::Unreachable { node: name.clone(), why: "it is lost".into() };
        channel.map(care_client).ok_or_else(lost)
    }
}
