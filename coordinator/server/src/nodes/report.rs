//! Describes a node for the operator.

use lazaret_fleet::{Fleet, Node, NodeName, NodeState, ReplicaState};
use lazaret_proto::{Fault, FaultKind, ModelStatus};

use super::roster::{Member, replica};
use crate::operator::{DeviceReport, FaultReport, KernelReport, ModelReport, NodeReport};

pub(super) fn node(fleet: &Fleet, name: &NodeName, node: &Node, member: &Member) -> NodeReport {
    let state = node.state();
    let models: Vec<_> = member.status.models.iter().map(|m| model(fleet, m, state)).collect();
    let device = member.status.models.iter().find_map(|model| model.device.clone());
    NodeReport {
        name: name.to_string(),
        state: match state {
            NodeState::Joining => "joining",
            NodeState::Healthy => "healthy",
            NodeState::Lost => "lost",
        }
        .into(),
        address: member.address.clone(),
        version: member.version.clone(),
        device: device.map(|device| DeviceReport {
            id: device.id,
            name: device.name,
            class: device.class,
        }),
        requests: node.placed(),
        engine_pid: models.first().and_then(|first| first.engine_pid),
        kernels: models.first().map(|first| first.kernels.clone()).unwrap_or_default(),
        models,
    }
}

fn model(fleet: &Fleet, status: &ModelStatus, node: NodeState) -> ModelReport {
    let replica = replica(status);
    let state = match replica.state {
        _ if node == NodeState::Lost => "lost",
        ReplicaState::Loading => "loading",
        _ if fleet.is_shadowed(&replica.model, &replica.content) => "conflict",
        ReplicaState::Ready => "ready",
        ReplicaState::Restarting => "restarting",
    };
    let if_known = |hash: &str| (!hash.is_empty()).then(|| hash.to_owned());
    let load = status.load.unwrap_or_default();
    let kernels = status.kernels.iter().map(|(name, kernel)| {
        (name.clone(), KernelReport { on: kernel.on, reason: kernel.reason.clone() })
    });
    ModelReport {
        name: replica.model,
        state: state.into(),
        content_hash: if_known(&status.content_hash),
        plan_hash: if_known(&status.plan_hash),
        context: status.context,
        // The number may by now be another process's.
        engine_pid: status.engine_pid.filter(|_| node != NodeState::Lost),
        kernels: kernels.collect(),
        running: load.running,
        waiting: load.waiting,
        kv_tokens_used: load.kv_tokens_used,
        kv_tokens: load.kv_tokens,
        faults: status.faults.iter().map(fault).collect(),
    }
}

fn fault(fault: &Fault) -> FaultReport {
    let kind = match fault.kind() {
        FaultKind::DeviceLost => "device-lost",
        FaultKind::Hang => "hang",
        FaultKind::Crash => "crash",
        FaultKind::Nan => "nan",
        FaultKind::OutOfMemory => "out-of-memory",
        FaultKind::Kernel => "kernel",
        FaultKind::Unspecified => "unknown",
    };
    FaultReport { kind: kind.into(), detail: fault.detail.clone(), unix_millis: fault.unix_millis }
}
