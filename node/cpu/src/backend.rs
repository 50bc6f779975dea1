//! The [`Backend`] itself: loading, and the course of one step.

mod crossing;

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use lazaret_backend::{
    Backend, Binding, Device, Embedder, Fault, Flags, Input, KvRequest, Limits, LoadError, Memory,
    Output, PAGE_TOKENS, Plan, Sequel, Span, Stage, Step, TokenId, Usage, Want,
};
use lazaret_cpu_kernels::{HISTORY, Heads, History, KvCache, Operands, PAGE, Pool, Segment, plain};
use lazaret_graph::{Graph, Op, Value};

use crate::pass::Pass;
use crate::values::Values;
use crate::weights::Weights;
use crate::{host, sampler};

const _: () = assert!(PAGE == PAGE_TOKENS && HISTORY == lazaret_graph::HISTORY);

const ROWS: usize = 512;
const OUTPUTS: usize = 128;
const SLOTS: usize = 1024;
const MOST_THREADS: usize = 1024;

/// Enough cache for a few conversations at once, even when the model's context is short.
const PREFERRED_TOKENS: usize = 32_768;

#[derive(Clone, Debug, Default)]
pub struct CpuOptions {
    /// By default, [`crate::default_threads`].
    pub threads: Option<usize>,
    pub kv: KvRequest,
    pub flags: Flags,
}

/// A model on the CPU. A step runs inside [`Backend::submit`], on the caller's thread and the
/// pool's, so [`Backend::collect`] never waits.
pub struct CpuBackend {
    graph: Arc<Graph>,
    device: Device,
    limits: Limits,
    plan: Plan,
    /// The values that come from the layers before a cut.
    inputs: Vec<Value>,
    embedder: Embedder,
    weights: Weights,
    pool: Pool,
    cache: KvCache,
    history: History,
    values: Values,
    operands: Operands,
    /// The token last drawn in each slot.
    drawn: Vec<TokenId>,
    finished: Option<Vec<Output>>,
    meter: Meter,
}

/// The work of each variant.
#[derive(Default)]
struct Meter {
    usage: HashMap<&'static str, Usage>,
    profiling: bool,
}

impl Meter {
    /// Runs `kernel`, which returns the bytes that it read.
    fn record(&mut self, name: &'static str, kernel: impl FnOnce() -> u64) {
        let began = self.profiling.then(Instant::now);
        let usage = self.usage.entry(name).or_default();
        usage.bytes += kernel();
        usage.dispatches += 1;
        usage.seconds += began.map_or(0.0, |began| began.elapsed().as_secs_f64());
    }
}

/// This machine's account of its memory with this model, and nothing loaded.
pub fn memory(graph: &Arc<Graph>) -> Memory {
    Memory {
        free: host::total_and_free_memory().1,
        fixed: Weights::new(Arc::clone(graph)).bytes() + scratch_bytes(graph),
        preferred_tokens: PREFERRED_TOKENS,
    }
}

pub fn scratch_bytes(graph: &Graph) -> u64 {
    Values::new(graph).bytes(graph, ROWS, OUTPUTS)
}

impl CpuBackend {
    pub fn open(graph: Arc<Graph>, options: &CpuOptions) -> Result<Self, LoadError> {
        let threads = options.threads.unwrap_or_else(host::default_threads);
        if !(1..=MOST_THREADS).contains(&threads) {
            let advice = format!("give --threads a number from 1 to {MOST_THREADS}");
            return Err(LoadError::Unsupported(format!(
                "cannot run on {threads} threads: {advice}"
            )));
        }
        let (device, values) = (host::device(), Values::new(&graph));
        let weights = Weights::new(Arc::clone(&graph));
        let capacity = options.kv.fit(&graph, &device.id, memory(&graph))?;
        let shape = graph.attention;
        let heads = Heads { query: shape.heads, kv: shape.kv_heads, dim: shape.head_dim };
        let mut backend = Self {
            limits: Limits {
                capacity,
                prompt_rows: ROWS,
                generated_rows: ROWS,
                outputs: OUTPUTS,
                slots: SLOTS,
                steps_in_flight: 1,
            },
            plan: Plan::new(&graph, &device, &options.flags),
            inputs: graph.inputs(),
            embedder: Embedder::new(&graph),
            weights,
            operands: Operands::default(),
            pool: Pool::new(threads).map_err(no_room_for("its threads"))?,
            cache: KvCache::new(capacity.pages, shape.layers, heads)
                .map_err(no_room_for("the KV cache"))?,
            history: History::new(capacity.pages, shape.layers, shape.history_width())
                .map_err(no_room_for("the KV cache"))?,
            drawn: vec![TokenId(0); SLOTS],
            finished: None,
            meter: Meter::default(),
            graph,
            device,
            values,
        };
        backend.set_flags(&options.flags)?;
        Ok(backend)
    }

    /// Fills the cache with NaN, so that a check can show that no unwritten position is read.
    pub fn poison_cache(&mut self) {
        self.cache.poison();
        self.history.poison();
    }

    fn require_idle(&self) -> Result<(), Fault> {
        match self.finished {
            Some(_) => Err(Fault::BadStep("the last step has not been collected".to_owned())),
            None => Ok(()),
        }
    }

    /// Runs the model, and leaves the logits of the rows that want an output. The layers before
    /// a cut have no head, and leave every row.
    fn forward(&mut self, step: &Step) {
        let (graph, rope) = (&*self.graph, &self.graph.rope);
        let (mut tokens, mut wanted) = (Vec::new(), Vec::new());
        for span in &step.spans {
            match &span.input {
                Input::Tokens(given) => tokens.extend_from_slice(given),
                Input::Drawn => tokens.push(self.drawn[span.slot.0 as usize]),
            }
            wanted.extend(tokens.len() - span.outputs()..tokens.len());
        }
        let batch: Vec<_> = step.spans.iter().map(segment).collect();
        let turns = Segment::places(&batch)
            .flat_map(|(_, position)| plain::turns(position, &rope.frequencies, rope.magnitude))
            .collect();
        self.values.set_rows(tokens.len());
        let Self { weights, pool, cache, history, values, operands, .. } = self;
        let routes = Vec::new();
        let mut pass = Pass {
            graph,
            weights,
            pool,
            cache,
            history,
            values,
            operands,
            batch,
            tokens,
            turns,
            routes,
        };

        let mut run = |pass: &mut Pass, ops: &[Op], bindings: &[Binding]| {
            for binding in bindings {
                let ops = &ops[binding.ops.clone()];
                self.meter.record(binding.variant.name, || {
                    pass.run(binding, ops);
                    ops.iter().map(|op| pass.bytes_read(op)).sum()
                });
            }
        };
        // After the last attention no row affects another, so only the wanted ones go on.
        let (body, head) = (self.plan.bindings(step.role.into()), self.plan.bindings(Stage::Head));
        let last = graph.body.iter().rposition(|op| matches!(op, Op::Attention(_)));
        let (shared, own) =
            body.split_at(body.partition_point(|b| last.is_none_or(|last| b.ops.start <= last)));
        run(&mut pass, &graph.body, shared);
        if head.is_empty() {
            return run(&mut pass, &graph.body, own);
        }
        pass.values.keep(&wanted);
        if !wanted.is_empty() {
            run(&mut pass, &graph.body, own);
            // The last is the sampler.
            run(&mut pass, &graph.head, &head[..head.len() - 1]);
        }
    }

    fn outputs(&mut self, step: &Step) -> Vec<Output> {
        let (vocab, width) = (self.graph.vocab, self.embedder.width());
        let Some(&Op::Sample(logits)) = self.graph.head.last() else {
            return vec![Output::Nothing; step.spans.len()];
        };
        let [logits, residual] = [logits, self.graph.residual].map(|v| self.values.get(v));
        let (mut outputs, mut row) = (Vec::new(), 0);
        for span in &step.spans {
            outputs.push((span, row, Output::Nothing));
            row += span.outputs();
        }
        let mut fill = || {
            self.pool.chunks(&mut outputs, 1, |_, task| {
                let (span, row, output) = &mut task[0];
                let logits = &logits[*row * vocab..][..span.outputs() * vocab];
                *output = match &span.want {
                    Want::Nothing => Output::Nothing,
                    Want::Logits => Output::Logits(logits.to_vec()),
                    Want::Embedding => self.embedder.embed(&residual[*row * width..][..width]),
                    Want::Scores { next, top } => (logits.chunks(vocab).zip(next))
                        .map(|(logits, &token)| sampler::score(logits, token, *top))
                        .collect::<Option<_>>()
                        .map_or(Output::NotFinite, Output::Scores),
                    Want::Token(draw) => {
                        let uncounted = matches!(span.input, Input::Drawn)
                            .then(|| self.drawn[span.slot.0 as usize]);
                        sampler::sample(logits, draw, uncounted, span.end())
                            .map_or(Output::NotFinite, Output::Token)
                    }
                };
            });
            0
        };
        let draws = step.spans.iter().any(|span| matches!(span.want, Want::Token(_)));
        match self.plan.bindings(Stage::Head).last() {
            Some(sampler) if draws => self.meter.record(sampler.variant.name, fill),
            _ => drop(fill()),
        }
        for (span, _, output) in &outputs {
            match output {
                Output::Token(sampled) => self.drawn[span.slot.0 as usize] = sampled.token,
                Output::NotFinite => self.drawn[span.slot.0 as usize] = TokenId(0),
                _ => {}
            }
        }
        outputs.into_iter().map(|(_, _, output)| output).collect()
    }
}

fn segment(span: &Span) -> Segment {
    let pages = span.pages.iter().map(|page| page.0 as usize).collect();
    Segment { start: span.start, rows: span.rows(), pages }
}

fn no_room_for(what: &str) -> impl Fn(io::Error) -> Fault {
    move |error| Fault::OutOfMemory(format!("the CPU back end has no room for {what}: {error}"))
}

impl Backend for CpuBackend {
    fn device(&self) -> &Device {
        &self.device
    }

    fn limits(&self) -> Limits {
        self.limits
    }

    fn plan(&self) -> &Plan {
        &self.plan
    }

    fn set_flags(&mut self, flags: &Flags) -> Result<(), Fault> {
        self.require_idle()?;
        let plan = Plan::new(&self.graph, &self.device, flags);
        let packed = self.weights.prepare(&plan, &mut self.pool);
        self.pool.rest();
        packed.map_err(no_room_for("the weights"))?;
        self.plan = plan;
        Ok(())
    }

    fn submit(&mut self, step: &Step) -> Result<(), Fault> {
        self.submit_after(step, &[])
    }

    fn collect(&mut self, _limit: Duration) -> Result<Vec<Output>, Fault> {
        self.finished.take().ok_or_else(|| Fault::BadStep("no step was submitted".to_owned()))
    }

    fn take_usage(&mut self) -> BTreeMap<String, Usage> {
        self.meter.usage.drain().map(|(name, usage)| (name.to_owned(), usage)).collect()
    }

    fn set_profiling(&mut self, on: bool) {
        self.meter.profiling = on;
    }
}
