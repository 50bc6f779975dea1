//! What the operator can do to the fleet's models, at any coordinator.

use std::time::Duration;

use futures_util::future::join_all;
use lazaret_fleet::NodeName;
use lazaret_fleet::flags::Selector;
use lazaret_fleet::stowage::{AmendError, Found, Listing, Stage, Survey, Wish, check_name};
use lazaret_proto::{PruneRequest, StoredModel, describe};
use lazaret_store::StoreError;
use tokio::time::{Instant, sleep, timeout};

use super::records;
use crate::nodes::Roster;
use crate::operator::{Addition, FleetModelReport, PruneReport, PrunedModel, RemovalReport};

const LONGEST_SOURCE: usize = 4096;
const MOST_ALIASES: usize = 16;
/// For a model that has just been removed to give up its name and its memory, and for a node that
/// has just joined to measure its own.
const SETTLING_TIME: Duration = Duration::from_secs(30);
/// For the leader to choose the first nodes, so that the answer can name them.
const PLANNING_TIME: Duration = Duration::from_secs(1);
const PRUNING_TIME: Duration = Duration::from_secs(30);
const LOOK_PERIOD: Duration = Duration::from_millis(100);

#[derive(Debug, thiserror::Error)]
pub(crate) enum ModelsError {
    #[error(transparent)]
    Amend(#[from] AmendError),
    #[error("{0}")]
    Invalid(String),
    #[error(
        "no node that can be given models has joined: start one with `lazaret node --join URL`"
    )]
    NoNode,
    #[error("no node has it: {0}")]
    NotFound(String),
    #[error("{node} cannot use it: {why}")]
    Unusable { node: NodeName, why: String },
    #[error("no node has it, and {node} could not look for it: {why}")]
    Unreachable { node: NodeName, why: String },
    #[error(
        "{model} is not the same on every node: {one}, and {other}. Delete the one that is wrong, \
         or give the right one a path of its own"
    )]
    Ambiguous { model: String, one: String, other: String },
    #[error(transparent)]
    Store(#[from] StoreError),
}

impl ModelsError {
    fn wants_a_node(&self) -> bool {
        matches!(
            self,
            Self::NoNode
                | Self::NotFound(_)
                | Self::Unreachable { .. }
                | Self::Amend(AmendError::NoPlace { .. })
        )
    }
}

impl Roster {
    pub async fn add_model(&self, addition: Addition) -> Result<FleetModelReport, ModelsError> {
        check(&addition)?;
        // After a restart, the node that has the files or the room may not be back yet.
        let all_back = self.started + self.patience.rejoin;
        let name = loop {
            let known = self.depots().len();
            match self.store_model(addition.clone()).await {
                Err(error) if error.wants_a_node() && self.gains_depot(known, all_back).await => {}
                outcome => break outcome?,
            }
        };
        tracing::info!("the operator has added {name:?}");

        let began = Instant::now();
        loop {
            let report = self.models().into_iter().find(|report| report.name == name);
            let report = report.ok_or_else(|| AmendError::Unknown(name.clone()))?;
            if report.nodes.len() >= report.replicas as usize || began.elapsed() >= PLANNING_TIME {
                return Ok(report);
            }
            sleep(LOOK_PERIOD).await;
        }
    }

    pub async fn remove_model(&self, name: &str) -> Result<RemovalReport, ModelsError> {
        let removed = self.commit(|edit| {
            let hosts = self.lock().hosts();
            records::amend(edit, |stowage| Ok::<_, ModelsError>(stowage.remove(name, &hosts)?))
        });
        let removal = removed.await?;
        tracing::info!("the operator has removed {:?}", removal.model.as_deref().unwrap_or(name));
        Ok(RemovalReport { model: removal.model, aliases: removal.aliases })
    }

    /// A spare copy of a model that is short of replicas stays: it may be the only one.
    pub async fn prune_models(&self, dry_run: bool) -> Vec<PruneReport> {
        let keep: Vec<_> = {
            let state = self.lock();
            let survey = Survey { stowage: state.fleet.stowage(), hosts: &state.hosts() };
            let short = survey.stowage.models.iter().filter(|(name, listing)| {
                !listing.is_removed && survey.serving(name, listing) < listing.replicas as usize
            });
            short.map(|(_, listing)| listing.files.id.0.clone()).collect()
        };
        let pruned = self.depots().into_iter().map(async |(node, mut depot)| {
            let request = PruneRequest { keep: keep.clone(), dry_run };
            let (freed, error) = match timeout(PRUNING_TIME, depot.prune(request)).await {
                Ok(Ok(pruned)) => (pruned.into_inner().models, None),
                Ok(Err(status)) => (Vec::new(), Some(describe(&status))),
                Err(_) => (Vec::new(), Some("it did not answer".into())),
            };
            let model = |StoredModel { manifest_id, source, bytes }| PrunedModel {
                source,
                files_id: manifest_id,
                bytes,
            };
            PruneReport { node: node.into(), freed: freed.into_iter().map(model).collect(), error }
        });
        join_all(pruned).await
    }

    /// Gives its name.
    async fn store_model(&self, addition: Addition) -> Result<String, ModelsError> {
        let Addition { model, name, replicas, labels, context, aliases } = addition;
        // A model that has been added keeps its files, whatever the hub has by now.
        let (default_name, found) = match self.read(|fleet| fleet.stowage().live(&model).cloned()) {
            Some(Listing { files, content, keepers: on, .. }) => {
                (model, Found { files, content, on })
            }
            None => self.inspect(&model).await?,
        };
        let name = name.unwrap_or(default_name);
        let wish = Wish { name: name.clone(), found, replicas, labels, context, aliases };

        let began = Instant::now();
        loop {
            let was_unsettled = self.is_unsettled();
            let added = self.commit(|edit| {
                let hosts = self.lock().hosts();
                records::amend(edit, |stowage| Ok(stowage.add(wish.clone(), &hosts)?))
            });
            match added.await {
                Err(ModelsError::Amend(AmendError::Leaving(_) | AmendError::NoPlace { .. }))
                    if was_unsettled && began.elapsed() < SETTLING_TIME => {}
                Err(ModelsError::Amend(AmendError::NoPlace { reasons, .. }))
                    if reasons.is_empty() =>
                {
                    return Err(ModelsError::NoNode);
                }
                outcome => return outcome.map(|()| name),
            }
            sleep(LOOK_PERIOD).await;
        }
    }

    /// Whether there may be more room in a moment.
    fn is_unsettled(&self) -> bool {
        let state = self.lock();
        let (stowage, hosts) = (state.fleet.stowage(), state.hosts());
        let linked = || hosts.values().filter(|host| host.is_linked);
        stowage.models.values().any(|listing| listing.is_removed)
            || linked().any(|host| host.takes_models && host.room.is_none())
            || (linked().flat_map(|host| &host.holdings))
                .any(|(name, it)| it.stage == Stage::Unloading || stowage.live(name).is_none())
    }
}

/// All that can be checked before the nodes are set to reading files.
fn check(addition: &Addition) -> Result<(), ModelsError> {
    let invalid = |why: &str| Err(ModelsError::Invalid(why.into()));
    let Addition { model, name, labels, aliases, .. } = addition;
    if !(1..=LONGEST_SOURCE).contains(&model.len()) || model.contains(char::is_control) {
        return invalid("a model is a path or a hub name, of 1 to 4,096 bytes on one line");
    }
    if aliases.len() > MOST_ALIASES {
        return invalid("give at most 16 aliases at a time");
    }
    name.iter().chain(aliases).try_for_each(|name| check_name(name))?;
    let selector = Selector { labels: labels.clone().unwrap_or_default(), ..Selector::default() };
    selector.check().or_else(|error| invalid(&error.to_string()))
}
