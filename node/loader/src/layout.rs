//! Which device runs each layer in each role, and opening the back end that does so.

#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

use lazaret_backend::{
    Backend, Device, Flags, KvRequest, LoadError, Memory, PAGE_TOKENS, Plan, Stage,
};
use lazaret_graph::Graph;
use lazaret_split::HandOver;
use tracing::{info, warn};

use crate::room::kv_per_token;
use crate::share::{Share, Stack};
use crate::target::Target;
use crate::{CPU_STEP_TIMEOUT, DeviceChoice, GPU_STEP_TIMEOUT, GpuLayers, Options, Sharing};

/// The context that `-ngl auto` leaves room for, if none is asked for.
const AUTO_CONTEXT: usize = 4096;

/// `-ngl auto` leaves one part in so many of the free memory, since an engine that restarts must
/// find room for the same layers.
const AUTO_MARGIN: u64 = 20;

pub struct Layout {
    /// The stack for prompts, if they have one of their own.
    prefill: Option<Stack>,
    decoder: Stack,
    /// With [`Self::sharing`], the options that give this layout whatever memory is free.
    pub device_choice: DeviceChoice,
    pub sharing: Sharing,
    /// Why the CPU has work that it was not asked to take.
    pub cpu_fallback: Option<String>,
}

impl Layout {
    /// Chooses, and logs what and why. With `needs_gpu`, it takes nothing less than a real GPU.
    pub fn choose(
        graph: &Arc<Graph>,
        options: &Options,
        needs_gpu: bool,
    ) -> Result<Self, LoadError> {
        let choose = |choice| match options.sharing.is_cpu_route() {
            true => Ok((Target::cpu(), "-ngl 0 leaves a GPU nothing to do".to_owned())),
            false => Target::choose(choice),
        };
        let decoder = choose(options.device)?;
        let prefill = options.sharing.prefill_device.map(choose).transpose()?;
        if needs_gpu {
            Target::require_hardware(prefill.iter().chain([&decoder]).map(|(target, _)| target))?;
        }
        let running = [("running", &decoder)].into_iter();
        for (what, (target, why)) in running.chain(prefill.iter().map(|it| ("prompts run", it))) {
            info!("{what} on {} ({}): {why}", target.device.id, target.device.name);
        }
        Self::on(graph, options, decoder.0, prefill.map(|(target, _)| target), Share::memory)
    }

    fn on(
        graph: &Arc<Graph>,
        options: &Options,
        decoder: Target,
        prefill: Option<Target>,
        memory: impl Fn(&Share) -> Result<Memory, LoadError>,
    ) -> Result<Self, LoadError> {
        let Sharing { gpu_layers, host_weights, .. } = options.sharing;
        let targets = || [&decoder].into_iter().chain(&prefill);
        let gpus: Vec<_> = targets().filter(|target| target.index.is_some()).collect();
        let layers = graph.attention.layers;
        let count = match gpu_layers {
            GpuLayers::All => layers,
            GpuLayers::Auto => layers_that_fit(graph, options, &gpus, memory)?,
            GpuLayers::Count(count) => count.min(layers),
        };

        let mut cpu_fallback = targets().find_map(|target| target.cpu_fallback.clone());
        let rest =
            if host_weights { "the others' weights in host memory" } else { "the rest on the CPU" };
        match (gpus.first(), gpu_layers) {
            (None, GpuLayers::All | GpuLayers::Count(0)) if !host_weights => {}
            (None, _) => warn!("-ngl and --host-weights do nothing without a GPU"),
            (Some(_), GpuLayers::Auto) if count == layers => {
                info!("-ngl auto chose all {layers} layers")
            }
            (Some(gpu), GpuLayers::Auto) => {
                let why = format!("only {count} of {layers} layers fit on {}", gpu.device.id);
                warn!("-ngl auto chose {count}, with {rest}: {why}");
                cpu_fallback = cpu_fallback.or((!host_weights).then_some(why));
            }
            (Some(_), _) if count < layers => {
                info!("{count} of {layers} layers are on the GPU, with {rest}")
            }
            (Some(_), _) => {}
        }

        let stack = |target| Stack::new(graph, target, count, host_weights);
        let (mut decoder, prefill) = (stack(&decoder), prefill.as_ref().map(stack));
        decoder.last.memory_limit = options.memory_limit;
        let choice = |stack: &Stack| stack.last.target.as_choice();
        let prefill = prefill.filter(|prefill| choice(prefill) != choice(&decoder));
        if prefill.is_none() && options.sharing.prefill_device.is_some() {
            warn!("--prefill-device does nothing, since {} decodes too", decoder.last.target);
        }
        let sharing = Sharing {
            prefill_device: prefill.as_ref().map(choice),
            gpu_layers: if count == layers { GpuLayers::All } else { GpuLayers::Count(count) },
            host_weights,
        };
        Ok(Self { device_choice: choice(&decoder), sharing, cpu_fallback, prefill, decoder })
    }

    /// Each with the stages that it runs, in the order in which a request meets them.
    pub fn shares(&self) -> impl Iterator<Item = (&Share, &'static [Stage])> {
        let (prompts, later): (&[_], &[_]) = match self.prefill {
            Some(_) => (&[Stage::Prompt, Stage::Head], &[Stage::Generated, Stage::Head]),
            None => (&[], Stage::ALL),
        };
        let first = self.prefill.iter().flat_map(Stack::shares).map(move |share| (share, prompts));
        first.chain(self.decoder.shares().map(move |share| (share, later)))
    }

    /// The device that its back end would show.
    pub fn device(&self) -> Device {
        match &self.prefill {
            Some(prefill) => HandOver::device_of(&prefill.device(), &self.decoder.device()),
            None => self.decoder.device(),
        }
    }

    /// The plan that its back end would bind.
    pub fn plan(&self, flags: &Flags) -> Plan {
        match &self.prefill {
            Some(prefill) => self.decoder.plan(flags).with_prompts_of(&prefill.plan(flags)),
            None => self.decoder.plan(flags),
        }
    }

    /// Whether any of it is on a real GPU.
    pub fn has_gpu(&self) -> bool {
        self.shares().any(|(share, _)| share.target.is_hardware())
    }

    /// Whether all of it is.
    pub fn is_hardware(&self) -> bool {
        self.shares().all(|(share, _)| share.target.is_hardware())
    }

    /// How long a step may take here before it counts as a hang.
    pub fn step_timeout(&self) -> Duration {
        if self.is_hardware() { GPU_STEP_TIMEOUT } else { CPU_STEP_TIMEOUT }
    }

    /// What it takes of the device that decodes, with a cache of so many pages.
    pub fn memory_bytes(&self, pages: usize) -> Result<u64, LoadError> {
        let share = &self.decoder.last;
        Ok(share.memory()?.fixed + kv_per_token(&share.graph) * (pages * PAGE_TOKENS) as u64)
    }

    pub fn open(&self, options: &Options) -> Result<Box<dyn Backend>, LoadError> {
        let (kv, graph) = (options.kv, &self.decoder.last.graph);
        // A page has one number on every device, so the tightest sets the cache's size for all.
        // Each is asked again at its turn, as two may draw on one memory.
        let mut common = self.decoder.last.fit(kv)?;
        for (share, _) in self.shares() {
            common = common.within(share.fit(kv)?);
        }
        let mut cache_of = |share: &Share| {
            common = common.within(share.fit(kv)?);
            Ok(common.into())
        };
        let decoder = self.decoder.open(options, &mut cache_of)?;
        let backend: Box<dyn Backend> = match &self.prefill {
            Some(prefill) => {
                Box::new(HandOver::new(prefill.open(options, cache_of)?, decoder, graph.vocab))
            }
            None => decoder,
        };

        let (context, trained) = (backend.limits().capacity.context, graph.trained_context);
        if context > trained {
            warn!(
                "a context of {context} tokens is longer than the {trained} that the model is made \
                 for, so long answers may be poor: see --rope-scaling"
            );
        } else if context < trained && kv.context.is_none() {
            let cause = if kv.tokens.is_some() { "--kv-tokens" } else { "the free memory" };
            warn!("the context is cut from {trained} to {context} tokens, to fit {cause}");
        }
        Ok(backend)
    }
}

/// The most layers that fit on each of `gpus`, with their part of the cache.
fn layers_that_fit(
    graph: &Arc<Graph>,
    options: &Options,
    gpus: &[&Target],
    memory: impl Fn(&Share) -> Result<Memory, LoadError>,
) -> Result<usize, LoadError> {
    let kv = match options.kv {
        KvRequest { context: None, tokens: None } => {
            KvRequest { context: Some(graph.trained_context.min(AUTO_CONTEXT)), tokens: None }
        }
        asked => asked,
    };
    let mut count = graph.attention.layers;
    for gpu in gpus {
        while count > 0 {
            let mut share = Stack::new(graph, gpu, count, options.sharing.host_weights).last;
            share.memory_limit = options.memory_limit;
            let mut memory = memory(&share)?;
            memory.free -= memory.free / AUTO_MARGIN;
            if kv.fit(&share.graph, &gpu.device.id, memory).is_ok() {
                break;
            }
            count -= 1;
        }
    }
    Ok(count)
}
