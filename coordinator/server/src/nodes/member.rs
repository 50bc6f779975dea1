//! What routing has no need to know of a node, and what passes between its words and the fleet's.

use std::collections::BTreeMap;

use lazaret_fleet::{
    Blame, ContentHash, DeviceClass, Fleet, Pace, PlanHash, Replica, ReplicaState, Standing,
};
use lazaret_proto as proto;
use lazaret_proto::{Incident, KernelRule, ModelState, ModelStatus, NodeStatus, Orders, RuleRank};
use tokio::sync::watch;
use tonic::transport::Channel;

use super::archive::Archive;

pub(super) struct Member {
    pub channel: Channel,
    pub address: String,
    pub version: String,
    pub status: NodeStatus,
    pub orders: watch::Sender<Option<Orders>>,
    /// For each model, the audits in which it took part and all runs agreed.
    pub audits_passed: BTreeMap<String, u64>,
}

impl Member {
    pub fn new(channel: Channel, address: String, version: String) -> Self {
        let (status, orders, audits_passed) = Default::default();
        Self { channel, address, version, status, orders, audits_passed }
    }

    pub fn incidents(&self) -> impl Iterator<Item = (&ModelStatus, &Incident)> {
        self.status.models.iter().flat_map(|model| {
            model.health.iter().flat_map(|health| &health.incidents).map(move |it| (model, it))
        })
    }

    /// Sends the node its orders if they have changed.
    pub fn review_orders(&self, fleet: &Fleet, archive: &Archive) {
        // Until its class is known, orders would have no rules, and it would drop those it has.
        let Some(device) = self.status.models.iter().find_map(|model| model.device.as_ref()) else {
            return;
        };
        let stored =
            self.incidents().filter_map(|(_, it)| Some((it.id.clone(), archive.stored(&it.id)?)));
        let orders = Some(Orders {
            generation: fleet.generation(),
            rules: fleet.rules(&DeviceClass(device.class.clone())).map(rule).collect(),
            stored: stored.collect(),
            pardons: Vec::new(),
        });
        self.orders.send_if_modified(|sent| std::mem::replace(sent, orders) != *sent);
    }
}

fn rule(blame: &Blame) -> KernelRule {
    let incidents: Vec<_> = blame.votes.values().take(2).map(|v| v.incident.as_str()).collect();
    let label = if blame.votes.values().any(|vote| vote.is_drill) { " (drill)" } else { "" };
    KernelRule {
        kernel: blame.kernel.clone(),
        on: false,
        rank: RuleRank::Blame.into(),
        model: blame.model.clone(),
        reason: format!("blamed for its class in incidents {}{label}", incidents.join(" and ")),
    }
}

pub(super) fn replica(model: &ModelStatus) -> Replica {
    let (health, device) = (model.health.as_ref(), model.device.as_ref());
    Replica {
        model: model.name.clone(),
        content: ContentHash(model.content_hash.as_str().into()),
        state: match model.state() {
            ModelState::Ready => ReplicaState::Ready,
            ModelState::Restarting => ReplicaState::Restarting,
            // A state from a newer node is one in which it gets no work.
            ModelState::Loading | ModelState::Unspecified => ReplicaState::Loading,
        },
        standing: match health.map_or(0, |health| health.standing).try_into() {
            Ok(proto::Standing::Unspecified | proto::Standing::Healthy) => Standing::Healthy,
            Ok(proto::Standing::Suspect) => Standing::Suspect,
            Ok(proto::Standing::Probation) => Standing::Probation,
            Ok(proto::Standing::Out) | Err(_) => Standing::Out,
        },
        has_open_incident: (health.iter().flat_map(|health| &health.incidents))
            .any(|incident| incident.verdict == i32::from(proto::Verdict::Unspecified)),
        plan: PlanHash(model.plan_hash.as_str().into()),
        class: DeviceClass(device.map(|device| device.class.clone()).unwrap_or_default()),
        is_on_cpu: device.is_some_and(|device| device.id == "cpu"),
        is_llama_server: device.is_some_and(|device| device.engine == "llama-server"),
        generation: health.map_or(0, |health| health.generation),
        context: model.context,
        slots: model.load.map_or(1, |load| load.slots),
        kv_tokens: model.load.map_or(0, |load| load.kv_tokens),
        pace: (health.and_then(|health| health.pace))
            .map(|pace| Pace { micros_per_token: pace.micros_per_token, runs: pace.runs }),
    }
}
