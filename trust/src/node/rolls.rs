//! Which other nodes are welcome, as each linked coordinator has last said.

use std::collections::BTreeMap;

use lazaret_proto::Roll;
use tokio::sync::watch;

use crate::Holder;

#[derive(Clone, Default)]
pub(super) struct Rolls(watch::Sender<BTreeMap<String, Roll>>);

impl Rolls {
    pub fn hear(&self, coordinator: &str, roll: Option<Roll>) {
        self.0.send_modify(|rolls| {
            match roll {
                Some(roll) => rolls.insert(coordinator.into(), roll),
                None => rolls.remove(coordinator),
            };
        });
    }

    /// With no link the node would not hear of a revocation, so then it welcomes no other node.
    pub fn welcome(&self, peer: &Holder) -> bool {
        let rolls = self.0.borrow();
        !rolls.is_empty() && rolls.values().all(|roll| lists(roll, peer))
    }

    /// Resolves when any coordinator objects, since another may lag behind the store.
    pub async fn objection(self, peer: Holder) {
        let mut rolls = self.0.subscribe();
        // The sender is in `self`.
        let _ = rolls.wait_for(|rolls| !rolls.values().all(|roll| lists(roll, &peer))).await;
    }
}

fn lists(roll: &Roll, peer: &Holder) -> bool {
    peer.node().and_then(|name| roll.keys.get(name)).is_some_and(|key| key == peer.key.as_str())
}
