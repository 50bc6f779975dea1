//! What a model would take of a device, and what a device has, with nothing loaded.

use std::path::Path;

use lazaret_backend::{LoadError, PAGE_TOKENS};
use lazaret_graph::Graph;
use lazaret_model::{LoadOptions, ModelError};
use lazaret_vulkan::VulkanBackend;
use serde::{Deserialize, Serialize};

use crate::Options;
use crate::target::Target;

/// In bytes, with all of the model on one device.
#[derive(Clone, Copy, Debug)]
pub struct Needs {
    pub weights: u64,
    pub cpu_scratch: u64,
    pub gpu_scratch: u64,
    pub kv_per_token: u64,
    pub trained_context: usize,
}

/// A device's memory at one moment, in bytes.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Gauge {
    pub device_id: String,
    pub device_name: String,
    /// A software one counts, since it is laid out as a GPU is.
    pub is_gpu: bool,
    pub total: u64,
    pub free: u64,
}

impl Options {
    /// Reads only the headers of the weights, and loads no driver.
    pub fn needs(&self, path: &Path) -> Result<Needs, ModelError> {
        let graph = lazaret_model::outline(path, &LoadOptions { rope_scaling: self.rope_scaling })?;
        let weights = graph.weight_bytes();
        // Repacking makes weights a little larger, which is counted as scratch.
        let on_cpu = lazaret_cpu::memory(&graph).fixed.saturating_sub(weights);
        Ok(Needs {
            weights,
            cpu_scratch: on_cpu.max(lazaret_cpu::scratch_bytes(&graph)),
            gpu_scratch: VulkanBackend::fixed_bytes(&graph).saturating_sub(weights),
            kv_per_token: kv_per_token(&graph),
            trained_context: graph.trained_context,
        })
    }

    /// Loads the driver if [`Self::may_use_gpu`], which a process that is to outlive faults must
    /// not. With `needs_gpu`, it takes nothing less than a real GPU.
    pub fn gauge(&self, needs_gpu: bool) -> Result<Gauge, LoadError> {
        let target = match self.sharing.is_cpu_route() {
            true => Target::cpu(),
            false => Target::choose(self.device)?.0,
        };
        if needs_gpu {
            Target::require_hardware([&target].into_iter())?;
        }
        let (total, free) = match target.index {
            Some(index) => VulkanBackend::total_and_free_bytes(index)?,
            None => lazaret_cpu::total_and_free_memory(),
        };
        let (device, is_gpu) = (target.device, target.index.is_some());
        Ok(Gauge { device_id: device.id, device_name: device.name, is_gpu, total, free })
    }
}

pub(crate) fn kv_per_token(graph: &Graph) -> u64 {
    let history = graph.attention.history_bytes_per_page().div_ceil(PAGE_TOKENS as u64);
    graph.attention.kv_bytes_per_token() + history
}
