//! Describes nodes and incidents for the operator.

use std::collections::BTreeMap;

use lazaret_fleet::{Berth, DeviceClass, Fleet, Hold, Node, NodeName, NodeState, ReplicaState};
use lazaret_proto::{Device, Fault, Kernel, ModelStatus, Sensors, Work};

use super::Roster;
use super::member::Member;
use crate::operator::{
    DeviceReport, FaultReport, IncidentReport, IncidentSummary, KernelReport, MemoryReport,
    ModelReport, NodeReport, SensorsReport, WorkReport,
};

/// What describing one node needs to know of the rest.
struct Survey<'a> {
    fleet: &'a Fleet,
    audit_share: f64,
    /// How many linked replicas have each plan.
    twins: BTreeMap<&'a str, usize>,
}

impl Roster {
    pub fn reports(&self) -> Vec<NodeReport> {
        let state = self.lock();
        let (fleet, mut twins) = (&state.fleet, BTreeMap::new());
        let linked = fleet.nodes().filter(|(_, node)| node.state() != NodeState::Lost);
        for berth in linked.flat_map(|(_, node)| node.berths()) {
            *twins.entry(&*berth.replica.plan.0).or_default() += 1;
        }
        let survey = Survey { fleet, audit_share: self.audit_share, twins };
        fleet.nodes().map(|(name, node)| survey.node(name, node, state.members.get(name))).collect()
    }

    /// The new requests that wait here for a node.
    pub fn unplaced(&self) -> usize {
        self.patience.waiting - self.waiting_room.available_permits()
    }

    pub fn incidents(&self) -> Vec<IncidentSummary> {
        self.lock().archive.summaries()
    }

    pub fn incident(&self, id: &str) -> Option<IncidentReport> {
        let state = self.lock();
        let report = state.archive.whole(id, &state.records)?;
        let (class, summary) = (DeviceClass(report.device_class.clone()), &report.summary);
        let rule = (state.fleet.rules(&class)).find(|rule| {
            rule.model == summary.model && Some(&rule.kernel) == summary.kernel.as_ref()
        });
        let off_for_class = rule.is_some_and(|rule| {
            (state.sightings().iter())
                .filter(|seen| seen.site.class == class && seen.site.model == rule.model)
                .all(|seen| state.law().class_blame(&seen.site, &rule.kernel).is_some())
        });
        Some(IncidentReport { off_for_class, ..report })
    }
}

impl Survey<'_> {
    fn node(&self, name: &NodeName, node: &Node, member: Option<&Member>) -> NodeReport {
        let mut report = NodeReport {
            name: name.to_string(),
            state: state_name(node.state()).into(),
            hold: node.hold().map(|hold| match hold {
                Hold::Drain => "drain".into(),
                Hold::Quarantine => "quarantine".into(),
            }),
            requests: node.placed(),
            ..NodeReport::default()
        };
        let Some(member) = member else { return report };
        let statuses = &member.status.models;
        let model = |(status, berth)| self.model(status, berth, node, member);
        report.models = statuses.iter().zip(node.berths()).map(model).collect();
        report.sensors =
            member.status.sensors.filter(|_| node.state() != NodeState::Lost).map(sensors);
        report.labels = member.labels.clone();
        (report.address, report.version) = (member.address.clone(), member.version.clone());
        let room = member.status.depot.as_ref().and_then(|depot| depot.room.as_ref());
        report.memory = room.map(|room| MemoryReport {
            total_bytes: room.memory_total_bytes,
            free_bytes: room.memory_free_bytes,
        });
        let idle_device = room.map(|room| Device {
            id: room.device_id.clone(),
            name: room.device_name.clone(),
            ..Device::default()
        });
        let device = statuses.iter().find_map(|model| model.device.clone());
        report.device = device.or(idle_device).map(|device| {
            let Device { id, name, class, engine, .. } = device;
            DeviceReport {
                id,
                name,
                class,
                engine: if engine.is_empty() { "native".into() } else { engine },
            }
        });
        if let Some(first) = report.models.first() {
            (report.engine_pid, report.kernels) = (first.engine_pid, first.kernels.clone());
        }
        report
    }

    fn model(&self, status: &ModelStatus, berth: &Berth, node: &Node, of: &Member) -> ModelReport {
        let (replica, is_lost) = (&berth.replica, node.state() == NodeState::Lost);
        let state = match replica.state {
            _ if is_lost => "lost",
            ReplicaState::Loading => "loading",
            _ if self.fleet.is_shadowed(&replica.model, &replica.content) => "conflict",
            ReplicaState::Ready => "ready",
            ReplicaState::Restarting => "restarting",
        };
        let if_any = |text: &str| (!text.is_empty()).then(|| text.to_owned());
        let (load, health) = (status.load.unwrap_or_default(), status.health.as_ref());
        let kernels = status.kernels.iter().map(|(name, kernel)| {
            let Kernel { on, reason, pinned, dispatches, blamed_in, .. } = kernel.clone();
            let blamed = !on && !blamed_in.is_empty();
            (name.clone(), KernelReport { on, reason, pinned, blamed, dispatches })
        });
        ModelReport {
            name: replica.model.clone(),
            state: state.into(),
            health: state_name(berth.health()).into(),
            reason: health.and_then(|health| if_any(&health.reason)),
            checks: self.checks(status, of, replica.is_llama_server),
            drills: health.map(|health| health.drills.clone()).unwrap_or_default(),
            cpu_fallback: health.and_then(|health| health.cpu_fallback.clone()),
            content_hash: if_any(&status.content_hash),
            plan_hash: if_any(&status.plan_hash),
            context: status.context,
            // The number may by now be another process's.
            engine_pid: status.engine_pid.filter(|_| !is_lost),
            kernels: kernels.collect(),
            running: load.running,
            waiting: load.waiting,
            kv_tokens_used: load.kv_tokens_used,
            kv_tokens: load.kv_tokens,
            faults: status.faults.iter().map(fault).collect(),
            work: health.and_then(|health| health.work).map(work),
        }
    }

    /// The node's own checks, and those of the coordinator's that cover it.
    fn checks(
        &self,
        status: &ModelStatus,
        member: &Member,
        is_llama_server: bool,
    ) -> BTreeMap<String, String> {
        let Some(health) = &status.health else { return BTreeMap::new() };
        let mut checks = health.checks.clone();
        let twins = self.twins.get(status.plan_hash.as_str()).map_or(0, |all| all - 1);
        if is_llama_server {
            checks.insert("audits".into(), "none: llama-server promises no bits".into());
        } else if self.audit_share > 0.0 {
            let passed = member.audits_passed.get(&status.name).unwrap_or(&0);
            let against = if twins > 0 { "other nodes with its plan" } else { "itself" };
            checks.insert("audits".into(), format!("{passed} passed, against {against}"));
        }
        if let Some(pace) = health.pace.filter(|_| twins > 0) {
            let (micros, nodes) = (pace.micros_per_token, twins + 1);
            checks.insert("pace".into(), format!("{micros} µs a token, in a class of {nodes}"));
        }
        checks
    }
}

fn state_name(state: NodeState) -> &'static str {
    match state {
        NodeState::Joining => "joining",
        NodeState::Healthy => "healthy",
        NodeState::Probation => "probation",
        NodeState::Suspect => "suspect",
        NodeState::Quarantined => "quarantined",
        NodeState::Draining => "draining",
        NodeState::Drained => "drained",
        NodeState::Lost => "lost",
    }
}

fn sensors(sensors: Sensors) -> SensorsReport {
    let if_finite = |reading: Option<f32>| reading.filter(|it| it.is_finite());
    SensorsReport {
        temperature_celsius: if_finite(sensors.temperature_celsius),
        core_clock_mhz: sensors.core_clock_mhz,
        memory_clock_mhz: sensors.memory_clock_mhz,
        power_watts: if_finite(sensors.power_watts),
        busy_percent: sensors.busy_percent,
        memory_used_bytes: sensors.memory_used_bytes,
    }
}

fn work(work: Work) -> WorkReport {
    let millis = |seconds: f64| (seconds * 1e3) as u64;
    WorkReport {
        elapsed_millis: millis(work.elapsed),
        clients_millis: millis(work.clients),
        audits_millis: millis(work.audits),
        canaries_millis: millis(work.canaries),
        trials_millis: millis(work.trials),
    }
}

fn fault(fault: &Fault) -> FaultReport {
    let kind = fault.kind().name().into();
    FaultReport { kind, detail: fault.detail.clone(), unix_millis: fault.unix_millis }
}
