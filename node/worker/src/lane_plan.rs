//! `lazaret plan` for a llama-server, whose choice of kernels is its own.

use std::fmt;

use lazaret_backend::Device;
use lazaret_llama_server::{ENGINE, Options, Setup};
use serde::Serialize;

use crate::health::Chart;
use crate::{Config, NodeError};

#[derive(Serialize)]
pub struct LanePlan {
    hash: String,
    splits: usize,
    device: Device,
    operations: [Operation; 2],
    /// The value of HRX's variable, if it is set.
    disabled: Option<String>,
}

#[derive(Serialize)]
struct Operation {
    name: &'static str,
    device: String,
    kernel: &'static str,
}

impl LanePlan {
    /// The plan of a node that has had no rule and no incident.
    pub async fn new(model: &str, lane: Options, config: &Config) -> Result<Self, NodeError> {
        let model = config.options.describe(&lazaret_loader::fetch(model)?);
        let model = model.map_err(|error| NodeError::Load(error.to_string()))?;
        let prefill = lane.prefill_device.as_ref().map(|place| place.id());
        let setup = Setup::new(lane, &model).await.map_err(|why| NodeError::Load(why.detail))?;
        let flags = Chart::open(String::new(), config, None).rules().flags();
        let operation = |name, device: Option<String>| Operation {
            name,
            device: device.unwrap_or(setup.device.id.clone()),
            kernel: ENGINE,
        };
        Ok(Self {
            hash: setup.plan_hash(&flags).to_string(),
            splits: setup.halves().count(),
            operations: [operation("prompt", prefill), operation("generated", None)],
            disabled: setup.disabled(&flags),
            device: setup.device,
        })
    }
}

impl fmt::Display for LanePlan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "plan       {}", self.hash)?;
        writeln!(f, "engine     {}", self.device.class.escape_debug())?;
        for Operation { name, device, .. } in &self.operations {
            writeln!(f, "{name:<10} {device}")?;
        }
        self.disabled.iter().try_for_each(|list| writeln!(f, "disabled   {}", list.escape_debug()))
    }
}
