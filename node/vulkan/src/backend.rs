//! A model on a GPU, behind the [`Backend`] trait.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use lazaret_backend::{
    Backend, Capacity, Device, Fault, Flags, KvRequest, Limits, LoadError, Memory, Output,
    PAGE_TOKENS, Plan, Role, Span, Step, Usage, Witness,
};
use lazaret_graph::{Graph, Op};

use crate::api::{self, CommandPool, Kind, Physical};
use crate::frame::{Frame, Job, Shape};
use crate::gpu::{self, Overrides, Target};
use crate::inputs::{Description, Expected, Passes};
use crate::lower::{Context, Part, class_of};
use crate::placement::{Arena, Placement};
use crate::programs::Programs;
use crate::upload::upload;

pub(crate) const GENERATED_ROWS: usize = 64;
const SLOTS: usize = 1024;
/// Enough for 64 streams of 2,048 tokens, if the device has room.
const PREFERRED_TOKENS: usize = 131_072;
/// Left for the driver: pipelines, recordings and page tables.
const DRIVER_BYTES: u64 = 128 << 20;
/// Shaders index a buffer with signed 32-bit numbers.
const INDEXABLE: u64 = i32::MAX as u64;

#[derive(Clone, Debug, Default)]
pub struct VulkanOptions {
    /// The `N` of `vulkan:N`.
    pub index: usize,
    pub kv: KvRequest,
    pub flags: Flags,
    pub overrides: Overrides,
    /// Runs under the validation layer. See [`crate::validation_errors`].
    pub validate: bool,
}

pub struct VulkanBackend {
    // First, so that they wait for the GPU before anything else goes.
    frames: [Frame; 2],
    /// The frame that takes the next step, and the one with the oldest.
    next: usize,
    oldest: usize,
    programs: Programs,
    arena: Arena,
    device: Arc<api::Device>,
    index: usize,
    graph: Arc<Graph>,
    target: Target,
    placement: Placement,
    limits: Limits,
    flags: Flags,
    plan: Plan,
    /// Multiplications by weights in one row of the body.
    row_work: usize,
    profiling: bool,
}

impl VulkanBackend {
    pub fn open(graph: Arc<Graph>, options: &VulkanOptions) -> Result<Self, LoadError> {
        let physical = gpu::find(options.index, options.validate)?;
        let target = Target::new(options.index, &physical, &options.overrides)?;
        let limits = fit(&graph, &physical, &target, options.kv)?;
        let device = api::Device::open(physical)?;
        let (arena, placement) = Arena::allocate(&device, &graph, &limits)?;
        upload(&device, &graph, &arena, &placement)?;
        let frame = || Frame::new(&device, &graph, limits.outputs);
        Ok(Self {
            frames: [frame()?, frame()?],
            next: 0,
            oldest: 0,
            programs: Programs::new(&device),
            arena,
            device,
            index: options.index,
            plan: Plan::new(&graph, &target.device, &options.flags),
            row_work: row_work(&graph),
            graph,
            target,
            placement,
            limits,
            flags: options.flags.clone(),
            profiling: false,
        })
    }

    /// Takes other constants or shaders with no reload, for sweeps. The limits stay as they are.
    pub fn set_overrides(&mut self, overrides: &Overrides) -> Result<(), LoadError> {
        self.require_idle()?;
        self.target = Target::new(self.index, &self.device.physical, overrides)?;
        self.set_flags(&self.flags.clone())?;
        self.programs = Programs::new(&self.device);
        Ok(())
    }

    /// Fills the cache and all scratch with NaN, so that a test sees any read of what was not written.
    pub fn poison(&mut self) -> Result<(), Fault> {
        self.require_idle()?;
        let mut pool = CommandPool::new(&self.device)?;
        let commands = pool.record(|recorder| {
            recorder.transfer_barrier();
            for (buffer, start) in self.arena.onwards(self.placement.first_scratch()) {
                recorder.fill((buffer, start), buffer.size - start, u32::MAX);
            }
            recorder.transfer_barrier();
        })?;
        pool.submit(&[commands])?;
        pool.wait(Duration::from_secs(60))
    }

    fn require_idle(&self) -> Result<(), Fault> {
        match self.frames.iter().any(Frame::is_busy) {
            true => Err(Fault::BadStep("a step is in flight".into())),
            false => Ok(()),
        }
    }

    /// Every part that some step could need.
    fn all_parts(&self) -> Vec<Part> {
        let classes = |most: usize, role| -> BTreeSet<_> {
            (1..=most).map(|rows| class_of(rows, role)).collect()
        };
        let mut parts = Vec::new();
        for (role, replays) in
            [(Role::Prompt, true), (Role::Generated, false), (Role::Generated, true)]
        {
            let classes = classes(self.limits.rows(role), role).into_iter();
            parts.extend(classes.map(|rows| Part::Body { role, rows, replays }));
        }
        for gathered in [false, true] {
            let classes = classes(self.limits.outputs, Role::Generated).into_iter();
            parts.extend(classes.map(|rows| Part::Head { rows, gathered }));
        }
        parts.push(Part::Sample(Passes { random: true, top_k: true, top_p: true }));
        parts
    }
}

/// The limits with which the model fits on the device.
fn fit(
    graph: &Graph,
    physical: &Physical,
    target: &Target,
    kv: KvRequest,
) -> Result<Limits, LoadError> {
    let mut limits = Limits {
        capacity: Capacity { context: 0, pages: 0 },
        prompt_rows: target.tuning.prompt_rows,
        generated_rows: GENERATED_ROWS,
        outputs: GENERATED_ROWS,
        slots: SLOTS,
        steps_in_flight: 2,
    };
    let name = format!("{} ({})", target.device.id, target.device.name);
    if graph.experts_used > 32 {
        return Err(LoadError::Unsupported(format!(
            "the model takes {} experts for each token, and the GPU's kernels can take 32: use --device cpu",
            graph.experts_used
        )));
    }
    let sizes = Placement::sizes(graph, &limits);
    for (tensor, &bytes) in graph.tensors.iter().zip(&sizes) {
        // Floats are indexed 16 bytes at a time.
        let most = physical
            .max_allocation
            .min(INDEXABLE * if tensor.kind.is_quantised() { 1 } else { 16 });
        if bytes > most {
            return Err(LoadError::Unsupported(format!(
                "{:?} takes {bytes} bytes, and a tensor on {name} can take {most}: choose a smaller quantisation",
                tensor.name
            )));
        }
    }
    // One layer's keys are one buffer too, which bounds the cache as free memory does.
    let fixed = sizes.iter().sum::<u64>() + DRIVER_BYTES;
    let most_cache = physical.max_allocation.min(INDEXABLE) * 2 * graph.attention.layers as u64;
    let memory = Memory {
        free: physical.free_bytes().min(fixed + most_cache),
        fixed,
        // Other devices take their memory from the host, which has other uses for it.
        preferred_tokens: if physical.kind == Kind::Discrete {
            PREFERRED_TOKENS
        } else {
            PREFERRED_TOKENS / 8
        },
    };
    limits.capacity = kv.fit(graph, &name, memory)?;
    Ok(limits)
}

fn row_work(graph: &Graph) -> usize {
    let work = |op: &Op| match op {
        Op::MatMul(product) | Op::ExpertMatMul(product) => {
            graph.width(product.input)
                * graph.width(product.out)
                * graph.vectors_per_row(product.out)
        }
        _ => 0,
    };
    graph.body.iter().map(work).sum()
}

impl Backend for VulkanBackend {
    fn device(&self) -> &Device {
        &self.target.device
    }

    fn limits(&self) -> Limits {
        self.limits
    }

    fn plan(&self) -> &Plan {
        &self.plan
    }

    fn set_flags(&mut self, flags: &Flags) -> Result<(), Fault> {
        self.require_idle()?;
        self.frames.iter_mut().for_each(Frame::forget_recordings);
        self.programs.forget_programs();
        self.plan = Plan::new(&self.graph, &self.target.device, flags);
        self.flags = flags.clone();
        Ok(())
    }

    fn warm_up(&mut self) -> Result<(), Fault> {
        // A software driver does most of its compiling at the first dispatch in any case.
        if self.device.physical.kind == Kind::Software {
            return Ok(());
        }
        let context = Context {
            graph: &self.graph,
            plan: &self.plan,
            placement: &self.placement,
            target: &self.target,
        };
        self.programs.get(context, &self.all_parts()).map(drop)
    }

    fn submit(&mut self, step: &Step) -> Result<(), Fault> {
        let graph = &*self.graph;
        step.check(&self.limits, graph.vocab)?;
        if self.frames[self.next].is_busy() {
            return Err(Fault::BadStep("too many steps are in flight".into()));
        }
        let context =
            Context { graph, plan: &self.plan, placement: &self.placement, target: &self.target };
        let description = Description::new(step, graph.vocab, context.tile_rows());
        let longest = step.spans.iter().map(Span::end).max().unwrap_or(0);
        let splits = if step.role == Role::Generated { longest.div_ceil(PAGE_TOKENS) } else { 1 };
        let counts = description.counts(splits.min(context.splits()));

        let replays = step.role == Role::Prompt || counts.rows > step.spans.len();
        let mut parts =
            vec![Part::Body { role: step.role, rows: class_of(counts.rows, step.role), replays }];
        if counts.outputs > 0 {
            parts.push(Part::Head {
                rows: class_of(counts.outputs, Role::Generated),
                gathered: counts.outputs < counts.rows,
            });
        }
        parts.extend(description.passes.map(Part::Sample));

        let attended: usize = step.spans.iter().map(|span| span.rows() * span.end()).sum();
        let shape = graph.attention;
        let work = counts.rows * self.row_work
            + attended * shape.layers * shape.heads * shape.head_dim * 2;
        let expected: Vec<_> =
            step.spans.iter().map(|span| Expected::of(span, graph.vocab)).collect();
        let residual = match counts.outputs < counts.rows {
            true => self.placement.gathered,
            false => self.placement.values[graph.residual.0].floats,
        };
        let job = Job {
            shape: Shape {
                parts,
                counts,
                submissions: work
                    .div_ceil(self.target.tuning.submission_work * 1_000_000_000)
                    .max(1),
                copies_logits: expected
                    .iter()
                    .any(|expected| matches!(expected, Expected::Logits { .. })),
                copies_residual: expected
                    .iter()
                    .any(|expected| matches!(expected, Expected::Embedding)),
                profiled: self.profiling,
            },
            description,
            expected,
            cached_tokens: step.spans.iter().map(Span::end).sum(),
            logits: self.arena.locate(context.logits().address),
            residual: self.arena.locate(residual.address),
        };
        self.frames[self.next].submit(job, |parts| self.programs.get(context, parts))?;
        self.next = 1 - self.next;
        Ok(())
    }

    fn collect(&mut self, limit: Duration) -> Result<Vec<Output>, Fault> {
        let outputs = self.frames[self.oldest].collect(limit)?;
        self.oldest = 1 - self.oldest;
        Ok(outputs)
    }

    fn take_usage(&mut self) -> BTreeMap<String, Usage> {
        let mut all = BTreeMap::<String, Usage>::new();
        for (label, usage) in self.frames.iter_mut().flat_map(Frame::take_usage) {
            let sum = all.entry(label).or_default();
            sum.dispatches += usage.dispatches;
            sum.seconds += usage.seconds;
            sum.bytes += usage.bytes;
        }
        all
    }

    fn set_profiling(&mut self, on: bool) {
        self.profiling = on;
    }

    fn set_witness(&mut self, witness: Option<Witness>) {
        self.frames.iter_mut().for_each(|frame| frame.set_witness(witness.clone()));
    }
}
