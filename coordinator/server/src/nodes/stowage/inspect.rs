//! Asks the nodes which files a path or a hub name stands for.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::future::join_all;
use lazaret_fleet::stowage::{Files, Found};
use lazaret_fleet::{NodeName, NodeState};
use lazaret_proto::depot_client::DepotClient;
use lazaret_proto::{InspectRequest, Inspection, describe};
use tokio::time::{Instant, timeout, timeout_at};
use tonic::transport::Channel;
use tonic::{Code, Status};

use super::{ModelsError, wire};
use crate::nodes::Roster;

/// A node reads every byte of a model that it has not seen before.
const TIME_LIMIT: Duration = Duration::from_secs(30 * 60);
/// Not every node need have a way to the hub.
const MOST_TRIES_OF_THE_HUB: usize = 8;

pub(super) type Depots = Vec<(NodeName, DepotClient<Channel>)>;

/// One node's answer.
struct Sighting {
    files: Files,
    content: String,
    default_name: String,
    is_here: bool,
}

impl Roster {
    /// The linked nodes that can be given models.
    pub(super) fn depots(&self) -> Depots {
        let state = self.lock();
        let is_linked =
            |name| state.fleet.node(name).is_some_and(|it| it.state() != NodeState::Lost);
        let able =
            state.members.iter().filter(|(name, it)| is_linked(name) && it.status.depot.is_some());
        able.map(|(name, it)| (name.clone(), DepotClient::new(it.channel.clone()))).collect()
    }

    /// Waits for more depots than `known`. False if the deadline comes first.
    pub(super) async fn gains_depot(&self, known: usize, deadline: Instant) -> bool {
        let mut changes = self.changes();
        let joined =
            async { while self.depots().len() <= known && changes.changed().await.is_ok() {} };
        timeout_at(deadline, joined).await.is_ok()
    }

    /// Gives the model's default name too. The hub is asked only if no node has the files.
    pub(super) async fn inspect(&self, source: &str) -> Result<(String, Found), ModelsError> {
        // A script may give the command right after it has started its first node.
        self.gains_depot(0, Instant::now() + self.patience.rejoin).await;
        let depots = self.depots();
        let asked =
            depots.iter().map(async |(node, depot)| (node, ask(depot, source, false).await));
        let (mut here, mut refusal) = (BTreeMap::new(), None);
        for (node, answer) in join_all(asked).await {
            match answer {
                Ok(sighting) if sighting.is_here => drop(here.insert(node.clone(), sighting)),
                Err(status) if status.code() == Code::FailedPrecondition => {
                    refusal.get_or_insert(unusable(node, &status));
                }
                Ok(_) | Err(_) => {}
            }
        }
        if let Some(found) = agreed(source, here)? {
            return Ok(found);
        }
        if let Some(refusal) = refusal {
            return Err(refusal);
        }
        let mut failure = ModelsError::NoNode;
        for (node, depot) in depots.iter().take(MOST_TRIES_OF_THE_HUB) {
            match ask(depot, source, true).await {
                Ok(Sighting { files, default_name, .. }) => {
                    return Ok((default_name, Found { files, ..Found::default() }));
                }
                Err(status) if status.code() == Code::FailedPrecondition => {
                    return Err(unusable(node, &status));
                }
                Err(status) if status.code() == Code::NotFound => {
                    failure = ModelsError::NotFound(status.message().into());
                }
                Err(_) if matches!(failure, ModelsError::NotFound(_)) => {}
                Err(status) => {
                    failure =
                        ModelsError::Unreachable { node: node.clone(), why: describe(&status) };
                }
            }
        }
        Err(failure)
    }
}

/// Which of two files the operator meant is not for a coordinator to guess.
fn agreed(
    source: &str,
    here: BTreeMap<NodeName, Sighting>,
) -> Result<Option<(String, Found)>, ModelsError> {
    let Some((one, first)) = here.first_key_value() else { return Ok(None) };
    if let Some((other, second)) = here.iter().find(|(_, it)| it.files.id != first.files.id) {
        let [one, other] = [(one, first), (other, second)].map(|(node, sighting)| {
            format!("{node} has {} ({})", sighting.files.id, sighting.files.bytes())
        });
        return Err(ModelsError::Ambiguous { model: source.into(), one, other });
    }
    let mut files = first.files.clone();
    files.hub = here.values().find_map(|sighting| sighting.files.hub.clone());
    let content = Some(first.content.clone()).filter(|content| !content.is_empty());
    let found = Found { files, content, on: here.keys().cloned().collect() };
    Ok(Some((first.default_name.clone(), found)))
}

async fn ask(
    depot: &DepotClient<Channel>,
    source: &str,
    ask_hub: bool,
) -> Result<Sighting, Status> {
    let (mut depot, request) = (depot.clone(), InspectRequest { source: source.into(), ask_hub });
    let answer = timeout(TIME_LIMIT, depot.inspect(request)).await;
    let answer = answer.map_err(|_| Status::deadline_exceeded("it did not answer"))??;
    let Inspection { manifest, footprint, default_name, is_here, content_hash } =
        answer.into_inner();
    let (manifest, footprint) =
        manifest.zip(footprint).ok_or_else(|| Status::internal("its answer names no files"))?;
    let files = wire::files(manifest, footprint);
    Ok(Sighting { files, content: content_hash, default_name, is_here })
}

fn unusable(node: &NodeName, status: &Status) -> ModelsError {
    ModelsError::Unusable { node: node.clone(), why: status.message().into() }
}
