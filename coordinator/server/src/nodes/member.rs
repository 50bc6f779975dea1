//! What routing has no need to know of a node, and what passes between its words and the fleet's.

use std::collections::{BTreeMap, BTreeSet};

use lazaret_fleet::stowage::FilesId;
use lazaret_fleet::{ContentHash, DeviceClass, Pace, PlanHash, Replica, ReplicaState, Standing};
use lazaret_proto as proto;
use lazaret_proto::{Assignments, Hello, Incident, ModelState, ModelStatus, NodeStatus, Orders};
use tokio::sync::watch;
use tonic::transport::Channel;

pub(super) struct Member {
    pub channel: Channel,
    pub address: String,
    pub version: String,
    pub labels: BTreeMap<String, String>,
    pub status: NodeStatus,
    /// The models that have had the fleet's flags since it joined.
    pub briefed: BTreeSet<String>,
    pub orders: watch::Sender<Option<Orders>>,
    pub assignments: watch::Sender<Option<Assignments>>,
    /// For each model, the audits in which it took part and all runs agreed.
    pub audits_passed: BTreeMap<String, u64>,
}

impl Member {
    pub fn new(channel: Channel, address: String, Hello { version, labels, .. }: Hello) -> Self {
        let (status, briefed, orders, assignments, audits_passed) = Default::default();
        Self {
            channel,
            address,
            version,
            labels,
            status,
            briefed,
            orders,
            assignments,
            audits_passed,
        }
    }

    pub fn incidents(&self) -> impl Iterator<Item = (&ModelStatus, &Incident)> {
        self.status.models.iter().flat_map(|model| {
            model.health.iter().flat_map(|health| &health.incidents).map(move |it| (model, it))
        })
    }
}

pub(super) fn replica(model: &ModelStatus) -> Replica {
    let (health, device) = (model.health.as_ref(), model.device.as_ref());
    Replica {
        model: model.name.clone(),
        content: ContentHash(model.content_hash.as_str().into()),
        files: (!model.manifest_id.is_empty()).then(|| FilesId(model.manifest_id.clone())),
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
