//! What a model needs of a GPU's memory, and the limits with which it fits there.

use lazaret_backend::{Capacity, Limits, LoadError, Memory};
use lazaret_graph::Graph;

use crate::api::{Kind, Physical};
use crate::backend::{GENERATED_ROWS, VulkanBackend, VulkanOptions};
use crate::gpu::{self, Target};
use crate::placement::Placement;
use crate::tuning::Tuning;

const SLOTS: usize = 1024;
/// Enough for 64 streams of 2,048 tokens, if the device has room.
const PREFERRED_TOKENS: usize = 131_072;
/// Left for the driver: pipelines, recordings and page tables.
const DRIVER_BYTES: u64 = 128 << 20;
/// Shaders index a buffer with signed 32-bit numbers.
const INDEXABLE: u64 = i32::MAX as u64;

/// The device's account of its memory with this model, and nothing opened.
pub fn memory(graph: &Graph, options: &VulkanOptions) -> Result<Memory, LoadError> {
    let physical = gpu::find(options.index, options.validate)?;
    let target = Target::new(options.index, &physical, &options.overrides)?;
    account(graph, &physical, &target, options)
}

impl VulkanBackend {
    /// A model's weights and scratch on a GPU that is not at hand, with the tuning that takes most.
    pub fn fixed_bytes(graph: &Graph) -> u64 {
        let sizes = Placement::sizes(graph, &without_cache(&Tuning::nvidia()));
        sizes.iter().sum::<u64>() + DRIVER_BYTES
    }

    pub fn total_and_free_bytes(index: usize) -> Result<(u64, u64), LoadError> {
        let physical = gpu::find(index, false)?;
        Ok((physical.total_bytes(), physical.free_bytes()))
    }
}

pub(crate) fn fit(
    graph: &Graph,
    physical: &Physical,
    target: &Target,
    options: &VulkanOptions,
) -> Result<Limits, LoadError> {
    let memory = account(graph, physical, target, options)?;
    let capacity = options.kv.fit(graph, &name(target), memory)?;
    Ok(Limits { capacity, ..without_cache(&target.tuning) })
}

fn name(target: &Target) -> String {
    format!("{} ({})", target.device.id, target.device.name)
}

fn without_cache(tuning: &Tuning) -> Limits {
    Limits {
        capacity: Capacity { context: 0, pages: 0 },
        prompt_rows: tuning.prompt_rows,
        generated_rows: GENERATED_ROWS,
        outputs: GENERATED_ROWS,
        slots: SLOTS,
        steps_in_flight: 2,
    }
}

fn account(
    graph: &Graph,
    physical: &Physical,
    target: &Target,
    options: &VulkanOptions,
) -> Result<Memory, LoadError> {
    if graph.experts_used > 32 {
        return Err(LoadError::Unsupported(format!(
            "the model takes {} experts for each token, and the GPU's kernels can take 32: use --device cpu",
            graph.experts_used
        )));
    }
    let sizes = Placement::sizes(graph, &without_cache(&target.tuning));
    for (tensor, &bytes) in graph.tensors.iter().zip(&sizes) {
        // Floats are indexed 16 bytes at a time.
        let most = physical
            .max_allocation
            .min(INDEXABLE * if tensor.kind.is_quantised() { 1 } else { 16 });
        if bytes > most {
            return Err(LoadError::Unsupported(format!(
                "{:?} takes {bytes} bytes, and a tensor on {} can take {most}: choose a smaller quantisation",
                tensor.name,
                name(target)
            )));
        }
    }
    // Any other device has the host's memory for its own, so weights kept there save it nothing.
    let is_discrete = physical.kind == Kind::Discrete;
    let on_host = options.host_weights.iter().filter(|_| is_discrete).map(|id| sizes[id.0]);
    let fixed = sizes.iter().sum::<u64>() - on_host.sum::<u64>() + DRIVER_BYTES;
    // One layer's keys are one buffer too, which bounds the cache as free memory does.
    let most_cache = physical.max_allocation.min(INDEXABLE) * 2 * graph.attention.layers as u64;
    Ok(Memory {
        free: physical.free_bytes().min(fixed + most_cache),
        fixed,
        // The host has other uses for its memory.
        preferred_tokens: if is_discrete { PREFERRED_TOKENS } else { PREFERRED_TOKENS / 8 },
    })
}
