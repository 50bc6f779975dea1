//! The part of a model that one device runs, and the one or two that make a whole model.

use std::collections::BTreeSet;
use std::sync::Arc;

use lazaret_backend::{Capacity, Device, Flags, KvRequest, LoadError, Memory, Paged, Plan, Sequel};
use lazaret_cpu::{CpuBackend, CpuOptions};
use lazaret_graph::{Graph, TensorId};
use lazaret_split::Layered;
use lazaret_vulkan::{VulkanBackend, VulkanOptions};

use crate::Options;
use crate::target::Target;

pub struct Share {
    pub(crate) target: Target,
    pub graph: Arc<Graph>,
    host_weights: BTreeSet<TensorId>,
    /// Its device counts as having no more than this free.
    pub(crate) memory_limit: Option<u64>,
}

impl Share {
    pub fn device(&self) -> Device {
        self.target.device.clone().with_host_weights(self.host_weight_bytes())
    }

    pub fn plan(&self, flags: &Flags) -> Plan {
        Plan::new(&self.graph, &self.target.device, flags)
    }

    pub fn host_weight_bytes(&self) -> usize {
        self.graph.bytes_of(&self.host_weights)
    }

    pub(crate) fn memory(&self) -> Result<Memory, LoadError> {
        let memory = match self.target.index {
            None => lazaret_cpu::memory(&self.graph),
            Some(index) => lazaret_vulkan::memory(&self.graph, &self.on_gpu(index))?,
        };
        Ok(Memory { free: memory.free.min(self.memory_limit.unwrap_or(u64::MAX)), ..memory })
    }

    pub(crate) fn fit(&self, kv: KvRequest) -> Result<Capacity, LoadError> {
        kv.fit(&self.graph, &self.target.to_string(), self.memory()?)
    }

    fn on_gpu(&self, index: usize) -> VulkanOptions {
        VulkanOptions { index, host_weights: self.host_weights.clone(), ..VulkanOptions::default() }
    }

    fn open_on_cpu(&self, options: &Options, kv: KvRequest) -> Result<CpuBackend, LoadError> {
        let options = CpuOptions { threads: options.threads, kv, flags: options.flags.clone() };
        CpuBackend::open(self.graph.clone(), &options)
    }

    fn open(&self, options: &Options, kv: KvRequest) -> Result<Box<dyn Sequel>, LoadError> {
        let Some(index) = self.target.index else {
            return Ok(Box::new(self.open_on_cpu(options, kv)?));
        };
        let options = VulkanOptions { kv, flags: options.flags.clone(), ..self.on_gpu(index) };
        Ok(Box::new(VulkanBackend::open(self.graph.clone(), &options)?))
    }
}

/// All of a model's layers.
pub(crate) struct Stack {
    /// The layers that are left to the CPU, if a GPU has the rest.
    first: Option<Share>,
    pub last: Share,
}

impl Stack {
    /// A GPU gets the last `count` layers.
    pub fn new(graph: &Arc<Graph>, target: &Target, count: usize, host_weights: bool) -> Self {
        let share = |target, graph| Share {
            target,
            graph,
            host_weights: BTreeSet::new(),
            memory_limit: None,
        };
        let whole = share(target.clone(), graph.clone());
        let cut = graph.attention.layers.saturating_sub(count);
        let (first, last) = match (count, host_weights) {
            _ if cut == 0 || target.index.is_none() => (None, whole),
            (0, false) => (None, Share { target: Target::cpu(), ..whole }),
            (_, false) => {
                let [first, last] = graph.cut(cut).map(Arc::new);
                (Some(share(Target::cpu(), first)), share(target.clone(), last))
            }
            (0, true) => {
                let host_weights = (0..graph.tensors.len()).map(TensorId).collect();
                (None, Share { host_weights, ..whole })
            }
            (_, true) => (None, Share { host_weights: graph.tensors_before(cut), ..whole }),
        };
        Self { first, last }
    }

    pub fn shares(&self) -> impl Iterator<Item = &Share> {
        self.first.iter().chain([&self.last])
    }

    pub fn device(&self) -> Device {
        let last = self.last.device();
        match &self.first {
            Some(first) => Layered::device_of(&first.device(), &last, first.graph.attention.layers),
            None => last,
        }
    }

    pub fn plan(&self, flags: &Flags) -> Plan {
        let last = self.last.plan(flags);
        match &self.first {
            Some(first) => first.plan(flags).followed_by(&last),
            None => last,
        }
    }

    /// `cache_of` is asked just before each share is opened.
    pub fn open(
        &self,
        options: &Options,
        mut cache_of: impl FnMut(&Share) -> Result<KvRequest, LoadError>,
    ) -> Result<Box<dyn Paged>, LoadError> {
        let last = self.last.open(options, cache_of(&self.last)?)?;
        let Some(first) = &self.first else { return Ok(last) };
        let before = first.open_on_cpu(options, cache_of(first)?)?;
        Ok(Box::new(Layered::new(before, last, [&first.graph, &self.last.graph])))
    }
}
