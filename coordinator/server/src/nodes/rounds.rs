//! Gives the fleet the time, and tells the nodes that it finds slow.

use std::sync::Arc;
use std::time::Duration;

use lazaret_fleet::NodeName;
use lazaret_proto::{Accusation, accusation, care_client, describe};
use tokio::time::{Instant, sleep};

use super::Roster;

const PERIOD: Duration = Duration::from_secs(1);

pub(crate) async fn make_rounds(roster: Arc<Roster>) {
    let began = Instant::now();
    loop {
        sleep(PERIOD).await;
        let laggards = roster.lock().fleet.tick(began.elapsed());
        for laggard in laggards {
            let accusation = Accusation {
                content_hash: laggard.content.0.to_string(),
                plan_hash: laggard.plan.0.to_string(),
                detail: format!("it takes {:.1} times as long as its class", laggard.slower_by),
                fault: Some(accusation::Fault::SlowerBy(laggard.slower_by)),
            };
            accuse(&roster, laggard.node, accusation);
        }
    }
}

/// The node decides what follows. If the call is lost, the next finding makes another.
pub(super) fn accuse(roster: &Roster, node: NodeName, accusation: Accusation) {
    let Some(channel) = roster.lock().channel(&node) else { return };
    tracing::warn!("{node} is asked to check itself: {}", accusation.detail);
    tokio::spawn(async move {
        if let Err(status) = care_client(channel).accuse(accusation).await {
            tracing::warn!("{node} could not be told: {:?}", describe(&status));
        }
    });
}
