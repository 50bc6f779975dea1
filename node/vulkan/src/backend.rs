//! A model on a GPU, behind the [`Backend`] trait.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use lazaret_backend::{
    Backend, Device, Fault, Flags, KvRequest, LayerPage, Limits, LoadError, Output, PageId, Paged,
    Plan, Role, Sequel, Span, Step, Usage, Witness,
};
use lazaret_graph::{Graph, Op, TensorId, Value};

use crate::api::{self, CommandPool, Kind};
use crate::ferry::Ferry;
use crate::fit::fit;
use crate::frame::{Frame, Job, Shape};
use crate::gpu::{self, Overrides, Target};
use crate::inputs::{Description, Expected, Passes};
use crate::lower::{Context, Part, class_of};
use crate::placement::{Arena, Placement};
use crate::programs::Programs;
use crate::upload::upload;

pub(crate) const GENERATED_ROWS: usize = 64;
/// A slow bus carries this much in a tenth of a second.
const BUS_BYTES: usize = 512 << 20;

#[derive(Clone, Debug, Default)]
pub struct VulkanOptions {
    /// The `N` of `vulkan:N`.
    pub index: usize,
    pub kv: KvRequest,
    pub flags: Flags,
    /// The tensors that stay in the host's memory, where kernels read them across the bus.
    pub host_weights: BTreeSet<TensorId>,
    pub overrides: Overrides,
    /// Runs under the validation layer. See [`crate::validation_errors`].
    pub validate: bool,
}

pub struct VulkanBackend {
    // First, so that they wait for the GPU before anything else goes.
    frames: [Frame; 2],
    ferry: Ferry,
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
    host_bytes: usize,
    /// The values that come from the layers before a cut.
    inputs: Vec<Value>,
    profiling: bool,
}

impl VulkanBackend {
    pub fn open(graph: Arc<Graph>, options: &VulkanOptions) -> Result<Self, LoadError> {
        let physical = gpu::find(options.index, options.validate)?;
        let mut target = Target::new(options.index, &physical, &options.overrides)?;
        let limits = fit(&graph, &physical, &target, options)?;
        let host_bytes = graph.bytes_of(&options.host_weights);
        target.device = target.device.with_host_weights(host_bytes);
        let device = api::Device::open(physical)?;
        let (arena, placement) = Arena::allocate(&device, &graph, &limits, &options.host_weights)?;
        upload(&device, &graph, &arena, &placement)?;
        let frame = || Frame::new(&device, &graph, limits.outputs);
        Ok(Self {
            frames: [frame()?, frame()?],
            ferry: Ferry::new(&device, graph.attention)?,
            next: 0,
            oldest: 0,
            programs: Programs::new(&device),
            arena,
            device,
            index: options.index,
            plan: Plan::new(&graph, &target.device, &options.flags),
            row_work: row_work(&graph),
            host_bytes,
            inputs: graph.inputs(),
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
        self.target.device = self.target.device.clone().with_host_weights(self.host_bytes);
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
        self.submit_after(step, &[])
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

impl Sequel for VulkanBackend {
    fn submit_after(&mut self, step: &Step, inputs: &[&[f32]]) -> Result<(), Fault> {
        let graph = &*self.graph;
        step.check(&self.limits, graph.vocab)?;
        step.check_inputs(graph, &self.inputs, inputs)?;
        if self.frames[self.next].is_busy() {
            return Err(Fault::BadStep("too many steps are in flight".into()));
        }
        let context =
            Context { graph, plan: &self.plan, placement: &self.placement, target: &self.target };
        let description = Description::new(step, graph.vocab, context.tile_rows());
        let counts = description.counts(context.started_splits(step));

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
        // At worst, each batch of rows reads all of the host's weights afresh.
        let crossings = self.host_bytes * counts.rows.div_ceil(GENERATED_ROWS) / BUS_BYTES;
        let place =
            |value: &Value| self.arena.locate(self.placement.values[value.0].floats.address);
        let job = Job {
            shape: Shape {
                parts,
                counts,
                submissions: work
                    .div_ceil(self.target.tuning.submission_work * 1_000_000_000)
                    .max(1 + crossings),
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
            inputs: inputs.iter().copied().zip(self.inputs.iter().map(place)).collect(),
        };
        self.frames[self.next].submit(job, |parts| self.programs.get(context, parts))?;
        self.next = 1 - self.next;
        Ok(())
    }
}

impl Paged for VulkanBackend {
    fn read_page(&mut self, page: PageId) -> Result<Vec<LayerPage>, Fault> {
        self.require_idle()?;
        self.ferry.read((&self.arena, &self.placement), page)
    }

    fn write_page(&mut self, page: PageId, layers: &[LayerPage]) -> Result<(), Fault> {
        self.require_idle()?;
        self.ferry.write((&self.arena, &self.placement), page, layers)
    }
}
