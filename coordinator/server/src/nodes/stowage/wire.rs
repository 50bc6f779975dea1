//! What passes between the nodes' words and the planner's.

use std::net::SocketAddr;

use lazaret_fleet::stowage::{
    Bytes, Condition, File, Files, FilesId, Footprint, Holding, Host, Hosts, HubPlace, Listing,
    Order, Room, Setback, SetbackKind, Stage, Tenant,
};
use lazaret_fleet::{Berth, Node, NodeState, Replica, ReplicaState};
use lazaret_proto as proto;
use lazaret_proto::{Assignment, HoldingStage, Manifest, ModelFile, NodeStatus, Peer};

use crate::nodes::member::Member;
use crate::nodes::roster::State;

impl State {
    pub(super) fn hosts(&self) -> Hosts {
        let heard = self.members.iter().filter(|(_, it)| it.status != NodeStatus::default());
        let host =
            |(name, member)| Some((Clone::clone(name), host(self.fleet.node(name)?, member)));
        let mut hosts: Hosts = heard.filter_map(host).collect();
        if self.fleet.has_waited_for_nodes() {
            for node in self.fleet.stowage().models.values().flat_map(Listing::parties) {
                hosts.entry(node.clone()).or_default();
            }
        }
        hosts
    }

    pub(super) fn assignment(&self, order: Order<'_>) -> Assignment {
        let Order { name, listing, kv_tokens, is_fetcher, peers } = order;
        let peers = peers.into_iter().filter_map(|name| {
            Some(Peer { name: name.to_string(), address: self.members.get(name)?.address.clone() })
        });
        let footprint = listing.files.footprint;
        Assignment {
            name: name.into(),
            manifest: Some(manifest(listing.files.clone())),
            footprint: Some(proto::Footprint {
                weights_bytes: footprint.weights.0,
                cpu_scratch_bytes: footprint.cpu_scratch.0,
                gpu_scratch_bytes: footprint.gpu_scratch.0,
                kv_bytes_per_token: footprint.kv_per_token.0,
                trained_context: footprint.trained_context,
            }),
            context: listing.context,
            kv_tokens: kv_tokens.unwrap_or_default(),
            peers: peers.collect(),
            from_hub: is_fetcher,
            files_only: kv_tokens.is_none(),
            attempt: listing.attempt,
        }
    }
}

/// Has a model that a node was given count as one that it failed to load.
pub(in crate::nodes) fn mark_failed(status: &mut NodeStatus, model: &Replica, why: &str) {
    let is_it = |name: &str, id: &str| {
        name == model.model && model.files.as_ref().is_some_and(|files| files.0 == id)
    };
    for model in status.models.iter_mut().filter(|it| is_it(&it.name, &it.manifest_id)) {
        model.set_state(proto::ModelState::Loading);
    }
    let holdings = status.depot.iter_mut().flat_map(|depot| &mut depot.holdings);
    for holding in holdings.filter(|it| is_it(&it.name, &it.manifest_id)) {
        let kind = proto::SetbackKind::Load.into();
        holding.setback = Some(proto::Setback { kind, detail: why.into() });
        holding.set_stage(HoldingStage::Failed);
    }
}

pub(super) fn files(manifest: Manifest, footprint: proto::Footprint) -> Files {
    let Manifest { id, files, is_folder, source, hub } = manifest;
    let part = |ModelFile { name, bytes, sha256 }| File { name, bytes: Bytes(bytes), sha256 };
    Files {
        id: FilesId(id),
        parts: files.into_iter().map(part).collect(),
        is_folder,
        source,
        hub: hub.map(|proto::HubPlace { repo, commit, folder }| HubPlace { repo, commit, folder }),
        footprint: Footprint {
            weights: Bytes(footprint.weights_bytes),
            cpu_scratch: Bytes(footprint.cpu_scratch_bytes),
            gpu_scratch: Bytes(footprint.gpu_scratch_bytes),
            kv_per_token: Bytes(footprint.kv_bytes_per_token),
            trained_context: footprint.trained_context,
        },
    }
}

fn manifest(Files { id, parts, is_folder, source, hub, .. }: Files) -> Manifest {
    let file = |File { name, bytes, sha256 }| ModelFile { name, bytes: bytes.0, sha256 };
    let hub = hub.map(|HubPlace { repo, commit, folder }| proto::HubPlace { repo, commit, folder });
    Manifest { id: id.0, files: parts.into_iter().map(file).collect(), is_folder, source, hub }
}

fn host(node: &Node, member: &Member) -> Host {
    let depot = member.status.depot.as_ref();
    let mut holdings: Vec<_> = depot.iter().flat_map(|depot| &depot.holdings).collect();
    // Of two under one name, the one that is on its way out gives way.
    holdings.sort_by_key(|holding| holding.stage() != HoldingStage::Unloading);
    let stored = depot.iter().flat_map(|depot| &depot.stored);
    let tenants = node.berths().iter().zip(&member.status.models);
    Host {
        is_linked: node.state() != NodeState::Lost,
        hold: node.hold(),
        labels: member.labels.clone(),
        is_on_loopback: member.address.parse().is_ok_and(|it: SocketAddr| it.ip().is_loopback()),
        takes_models: depot.is_some(),
        room: depot.and_then(|depot| depot.room.as_ref()).map(|room| Room {
            is_gpu: room.is_gpu,
            memory_free: Bytes(room.memory_free_bytes),
            disk_free: Bytes(room.disk_free_bytes),
            closed: room.closed.clone(),
        }),
        holdings: holdings.into_iter().map(|it| (it.name.clone(), holding(it))).collect(),
        tenants: tenants.map(|(berth, it)| (it.name.clone(), tenant(berth, it.load))).collect(),
        stored: stored.map(|model| FilesId(model.manifest_id.clone())).collect(),
    }
}

fn tenant(berth: &Berth, load: Option<proto::Load>) -> Tenant {
    let replica = &berth.replica;
    Tenant {
        files: replica.files.clone(),
        content: replica.content.0.to_string(),
        condition: match berth.health() {
            NodeState::Quarantined => Condition::Quarantined,
            _ if replica.state == ReplicaState::Loading => Condition::Loading,
            _ => Condition::Serving,
        },
        is_busy: load.is_some_and(|load| load.running > 0 || load.waiting > 0)
            || replica.state == ReplicaState::Restarting && replica.has_open_incident,
    }
}

fn holding(holding: &proto::Holding) -> Holding {
    Holding {
        files: FilesId(holding.manifest_id.clone()),
        stage: match holding.stage() {
            HoldingStage::Waiting | HoldingStage::Unspecified => Stage::Waiting,
            HoldingStage::Verifying => Stage::Verifying,
            HoldingStage::Downloading => Stage::Downloading,
            HoldingStage::Copying => Stage::Copying,
            HoldingStage::Loading => Stage::Loading,
            HoldingStage::Held => Stage::Held,
            HoldingStage::Failed => Stage::Failed,
            HoldingStage::Unloading => Stage::Unloading,
        },
        has_files: holding.has_files,
        done: Bytes(holding.done_bytes),
        memory: Bytes(holding.memory_bytes),
        setback: holding.setback.as_ref().map(|setback| Setback {
            kind: match setback.kind() {
                proto::SetbackKind::Peer | proto::SetbackKind::Damaged => SetbackKind::Peer,
                proto::SetbackKind::Hub => SetbackKind::Hub,
                _ => SetbackKind::Own,
            },
            detail: setback.detail.clone(),
        }),
    }
}
