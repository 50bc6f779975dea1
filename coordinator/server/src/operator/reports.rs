//! The JSON of the admin routes. States are strings, so that a command can show one that a newer
//! coordinator has and it has not.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct NodeReport {
    pub name: String,
    pub state: String,
    /// The operator's: `drain` or `quarantine`.
    pub hold: Option<String>,
    pub address: String,
    pub version: String,
    #[serde(default)]
    pub labels: BTreeMap<String, String>,
    pub device: Option<DeviceReport>,
    #[serde(default)]
    pub sensors: Option<SensorsReport>,
    #[serde(default)]
    pub memory: Option<MemoryReport>,
    /// Those that this coordinator has on it.
    pub requests: u32,
    /// Its first model's.
    pub engine_pid: Option<u32>,
    /// Its first model's.
    pub kernels: BTreeMap<String, KernelReport>,
    pub models: Vec<ModelReport>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DeviceReport {
    pub id: String,
    pub name: String,
    pub class: String,
    #[serde(default)]
    pub engine: String,
}

/// The device's, as models are placed by it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MemoryReport {
    pub total_bytes: u64,
    pub free_bytes: u64,
}

/// What the system says of a GPU, as far as its driver offers it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SensorsReport {
    pub temperature_celsius: Option<f32>,
    pub core_clock_mhz: Option<u32>,
    pub memory_clock_mhz: Option<u32>,
    pub power_watts: Option<f32>,
    pub busy_percent: Option<u32>,
    /// By every process.
    pub memory_used_bytes: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ModelReport {
    pub name: String,
    pub state: String,
    /// The state that the node would have with only this model, and no hold.
    pub health: String,
    pub reason: Option<String>,
    /// What watches it, each with its state in words.
    pub checks: BTreeMap<String, String>,
    pub drills: Vec<String>,
    /// Why it is on the CPU, if it was meant for a GPU.
    pub cpu_fallback: Option<String>,
    pub content_hash: Option<String>,
    pub plan_hash: Option<String>,
    pub context: u32,
    pub engine_pid: Option<u32>,
    pub kernels: BTreeMap<String, KernelReport>,
    pub running: u32,
    pub waiting: u32,
    pub kv_tokens_used: u64,
    pub kv_tokens: u64,
    pub faults: Vec<FaultReport>,
    #[serde(default)]
    pub work: Option<WorkReport>,
}

/// The time since a model was first loaded, and how much of it its engine has spent on what.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct WorkReport {
    pub elapsed_millis: u64,
    pub clients_millis: u64,
    pub audits_millis: u64,
    pub canaries_millis: u64,
    /// Experiments and qualification.
    pub trials_millis: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct KernelReport {
    pub on: bool,
    pub reason: String,
    /// By the node's own `--kernel`.
    #[serde(default)]
    pub pinned: bool,
    /// It is off, and an incident on this node names it.
    #[serde(default)]
    pub blamed: bool,
    #[serde(default)]
    pub dispatches: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FaultReport {
    pub kind: String,
    pub detail: String,
    pub unix_millis: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct IncidentSummary {
    pub id: String,
    pub node: String,
    pub model: String,
    pub fault: String,
    /// `None` while it is open.
    pub verdict: Option<String>,
    pub kernel: Option<String>,
    pub opened_unix_millis: u64,
    /// What the operator has to do.
    pub action: Option<String>,
    pub drill: bool,
}

/// This is also an incident's record in the store.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct IncidentReport {
    #[serde(flatten)]
    pub summary: IncidentSummary,
    pub revision: u64,
    pub detail: String,
    pub node_version: String,
    pub device_class: String,
    pub plan_hash: String,
    /// The one that a `request` verdict names.
    pub request_id: Option<String>,
    pub remedy: Option<String>,
    /// Whether a rule now has its kernel off for its model and class.
    pub off_for_class: bool,
    /// The share of generating speed that the remedy costs.
    pub speed_cost: Option<f64>,
    pub timeline: Vec<MomentReport>,
    pub evidence: BTreeMap<String, String>,
    pub experiments: Vec<ExperimentReport>,
    pub requests_running: Vec<String>,
    /// The latest of those served since the last good check.
    pub requests_since_check: Vec<String>,
    pub requests_since_check_count: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MomentReport {
    pub unix_millis: u64,
    pub what: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ExperimentReport {
    pub work: String,
    pub kernels_off: Vec<String>,
    pub runs: u32,
    pub failures: u32,
    pub steps: u64,
}

impl IncidentSummary {
    /// An id goes into paths and the store's keys as it is.
    pub(crate) fn is_id(text: &str) -> bool {
        (1..=64).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_alphanumeric())
    }
}
