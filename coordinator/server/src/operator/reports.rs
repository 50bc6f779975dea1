//! The JSON of the admin routes. States are strings, so that a command can show one that a newer
//! coordinator has and it has not.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeReport {
    pub name: String,
    pub state: String,
    pub address: String,
    pub version: String,
    pub device: Option<DeviceReport>,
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
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ModelReport {
    pub name: String,
    pub state: String,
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
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct KernelReport {
    pub on: bool,
    pub reason: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FaultReport {
    pub kind: String,
    pub detail: String,
    pub unix_millis: u64,
}
