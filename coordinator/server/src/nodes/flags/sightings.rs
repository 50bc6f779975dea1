//! Nodes' statuses, in the terms of flags and rollouts.

use std::collections::BTreeMap;

use lazaret_fleet::flags::{Engine, KernelState, LastIncident, Presence, Sighting, Site};
use lazaret_fleet::{DeviceClass, Node, NodeName, NodeState, PlanHash};
use lazaret_proto::{Device, ModelStatus};

use crate::nodes::member::Member;
use crate::nodes::roster::State;

impl Member {
    /// A node is one device, so the first model to load speaks for the rest.
    pub(super) fn device(&self) -> Option<&Device> {
        let devices = self.status.models.iter().filter_map(|model| model.device.as_ref());
        devices.min_by_key(|device| device.class.is_empty())
    }

    pub(super) fn is_llama_server(&self) -> bool {
        self.device().is_some_and(|device| device.engine.parse() == Ok(Engine::LlamaServer))
    }

    pub(super) fn site(&self, node: &NodeName, model: &ModelStatus) -> Option<Site> {
        self.site_on(node, model, self.device())
    }

    pub(super) fn site_on(
        &self,
        node: &NodeName,
        model: &ModelStatus,
        device: Option<&Device>,
    ) -> Option<Site> {
        let device = device?;
        Some(Site {
            node: node.clone(),
            labels: self.labels.clone(),
            class: DeviceClass(device.class.clone()),
            device_id: device.id.clone(),
            device_name: device.name.clone(),
            model: model.name.clone(),
            engine: device.engine.parse().unwrap_or_default(),
        })
    }
}

impl State {
    pub(in crate::nodes) fn sightings(&self) -> Vec<Sighting> {
        let mut latest = BTreeMap::new();
        for it in self.archive.summaries().into_iter().rev() {
            let (id, fault, kernel) = (it.id, it.fault, it.kernel);
            let opened_unix_millis = it.opened_unix_millis;
            latest.insert(
                (it.node, it.model),
                LastIncident { id, opened_unix_millis, fault, kernel },
            );
        }
        let mut all = Vec::new();
        for (name, member) in &self.members {
            for model in &member.status.models {
                let Some((site, node)) = member.site(name, model).zip(self.fleet.node(name)) else {
                    continue;
                };
                all.push(Sighting {
                    site,
                    presence: presence(node, &model.name),
                    plan: PlanHash(model.plan_hash.as_str().into()),
                    generation: generation(model),
                    kernels: kernels(model),
                    last_incident: latest.remove(&(name.to_string(), model.name.clone())),
                });
            }
        }
        all
    }
}

pub(super) fn generation(model: &ModelStatus) -> u64 {
    model.health.as_ref().map_or(0, |health| health.generation)
}

pub(super) fn kernels(model: &ModelStatus) -> BTreeMap<String, KernelState> {
    let states = model.kernels.clone().into_iter().map(|(name, kernel)| {
        let lazaret_proto::Kernel { on, reason, pinned, blamed_in, dispatches, .. } = kernel;
        (name, KernelState { on, reason, pinned, blamed_in, dispatches })
    });
    states.collect()
}

fn presence(node: &Node, model: &str) -> Presence {
    let berth = node.berths().iter().find(|berth| berth.replica.model == model);
    match berth.map(|berth| berth.health()) {
        _ if node.hold().is_some() && node.state() == NodeState::Lost => Presence::Retired,
        _ if node.hold().is_some() => Presence::Held,
        _ if node.state() == NodeState::Lost => Presence::Lost,
        Some(NodeState::Healthy) => Presence::Healthy,
        _ => Presence::Unwell,
    }
}
