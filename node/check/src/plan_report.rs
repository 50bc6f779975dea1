//! A plan as people and scripts read it: each operation, and the kernel that runs it.

use std::fmt;

use lazaret_backend::{Device, PAGE_TOKENS, Plan, PlanHash, Stage};
use lazaret_graph::{Graph, Op};
use serde::Serialize;

#[derive(Debug, Serialize)]
pub struct PlanReport {
    pub hash: String,
    /// The runs of layers that stay on one device.
    pub splits: usize,
    pub device: Device,
    pub weight_bytes: u64,
    pub kv_bytes_per_token: u64,
    /// One for each split.
    pub memory: Vec<Footprint>,
    pub cpu_operations: usize,
    pub operations: Vec<Operation>,
}

#[derive(Debug, Serialize)]
pub struct Operation {
    /// Its kind, then the tensor that it reads if there is one.
    pub name: String,
    pub device: String,
    pub kernel: &'static str,
    pub stage: Stage,
    /// Operations of a stage with the same number are run together by their kernel.
    pub run: usize,
}

/// What one portion keeps in its device's memory.
#[derive(Debug, Serialize)]
pub struct Footprint {
    pub device: String,
    pub layers: usize,
    pub weight_bytes: u64,
    /// The further weights that a GPU reads from the host's memory.
    pub host_weight_bytes: u64,
    pub kv_bytes_per_token: u64,
}

/// Layers that one device runs, in some stages.
pub struct Portion<'a> {
    pub device: Device,
    pub graph: &'a Graph,
    pub plan: Plan,
    pub stages: &'a [Stage],
    pub host_weight_bytes: u64,
}

impl PlanReport {
    /// `graph` and `device` are the whole that `portions` make up.
    pub fn new(graph: &Graph, device: Device, portions: &[Portion], hash: PlanHash) -> Self {
        let mut operations = Vec::new();
        for &stage in Stage::ALL {
            let bindings = (portions.iter().filter(|portion| portion.stages.contains(&stage)))
                .flat_map(|portion| {
                    portion.plan.bindings(stage).iter().map(move |it| (portion, it))
                });
            for (run, (portion, binding)) in bindings.enumerate() {
                let ops = &Plan::ops(portion.graph, stage)[binding.ops.clone()];
                operations.extend(ops.iter().map(|op| Operation {
                    name: name(portion.graph, op),
                    device: portion.device.id.clone(),
                    kernel: binding.variant.name,
                    stage,
                    run,
                }));
            }
        }
        let footprint = |portion: &Portion| Footprint {
            device: portion.device.id.clone(),
            layers: portion.graph.attention.layers,
            weight_bytes: portion.graph.weight_bytes() - portion.host_weight_bytes,
            host_weight_bytes: portion.host_weight_bytes,
            kv_bytes_per_token: cache_bytes(portion.graph),
        };
        Self {
            hash: hash.to_string(),
            splits: portions.len(),
            device,
            weight_bytes: graph.weight_bytes(),
            kv_bytes_per_token: cache_bytes(graph),
            memory: portions.iter().map(footprint).collect(),
            cpu_operations: operations.iter().filter(|op| op.device == "cpu").count(),
            operations,
        }
    }

    /// A stage's runs, with those that differ only in their layer counted as one.
    fn lines(&self, stage: Stage) -> Vec<(usize, &Operation, String)> {
        let operations: Vec<_> = self.operations.iter().filter(|op| op.stage == stage).collect();
        let mut lines: Vec<(usize, &Operation, String)> = Vec::new();
        for run in operations.chunk_by(|a, b| a.run == b.run) {
            let names: Vec<_> = run.iter().map(|op| without_layer(&op.name)).collect();
            let (first, names) = (run[0], names.join(", "));
            let like = lines.iter_mut().find(|(_, op, earlier)| {
                (&op.device, op.kernel, earlier) == (&first.device, first.kernel, &names)
            });
            match like {
                Some((count, ..)) => *count += 1,
                None => lines.push((1, first, names)),
            }
        }
        lines
    }
}

/// For one token.
fn cache_bytes(graph: &Graph) -> u64 {
    graph.attention.kv_bytes_per_token()
        + graph.attention.history_bytes_per_page() / PAGE_TOKENS as u64
}

fn megabytes(bytes: u64) -> String {
    format!("{:.1} MB", bytes as f64 / 1e6)
}

fn name(graph: &Graph, op: &Op) -> String {
    let kind = match op {
        Op::Embed(_) => "embed",
        Op::Affine(_) => "affine",
        Op::Norm(_) => "norm",
        Op::MatMul(_) => "matmul",
        Op::HeadNorm(_) => "head_norm",
        Op::Convolve(_) => "convolve",
        Op::Delay(_) => "delay",
        Op::Remember(_) => "remember",
        Op::Rope(_) => "rope",
        Op::KvWrite(_) => "kv_write",
        Op::Attention(_) => "attention",
        Op::Add(_) => "add",
        Op::SwiGlu(_) => "swiglu",
        Op::Gelu(_) => "gelu",
        Op::Route(_) => "route",
        Op::ExpertMatMul(_) => "expert_matmul",
        Op::ExpertSum(_) => "expert_sum",
        Op::Sample(_) => "sample",
    };
    match op.weight() {
        Some(weight) => format!("{kind} {}", graph.tensor(weight).name.trim_end_matches(".weight")),
        None => kind.to_owned(),
    }
}

/// `matmul blk.3.attn_q` becomes `matmul attn_q`.
fn without_layer(name: &str) -> String {
    let Some((kind, tensor)) = name.split_once(' ') else { return name.to_owned() };
    let parts: Vec<_> = tensor.split('.').collect();
    let layer = parts.iter().position(|part| part.parse::<usize>().is_ok());
    format!("{kind} {}", parts[layer.map_or(0, |index| index + 1)..].join("."))
}

impl fmt::Display for PlanReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "plan     {}", self.hash)?;
        writeln!(f, "device   {} ({})", self.device.id, self.device.name)?;
        writeln!(f, "splits   {}", self.splits)?;
        writeln!(f, "on cpu   {} of {} operations", self.cpu_operations, self.operations.len())?;
        writeln!(f, "weights  {}", megabytes(self.weight_bytes))?;
        writeln!(f, "cache    {} bytes a token", self.kv_bytes_per_token)?;
        let places = self.memory.iter().map(|it| it.device.len()).max().unwrap_or(0);
        for Footprint { device, layers, weight_bytes, host_weight_bytes, kv_bytes_per_token } in
            &self.memory
        {
            write!(
                f,
                "memory   {device:<places$}  {layers} × layer, {}",
                megabytes(*weight_bytes)
            )?;
            if *host_weight_bytes > 0 {
                write!(f, " (and {} on the host)", megabytes(*host_weight_bytes))?;
            }
            writeln!(f, ", {kv_bytes_per_token} bytes a token")?;
        }
        let width = self.operations.iter().map(|op| op.kernel.len()).max().unwrap_or(0);
        for &stage in Stage::ALL {
            let title = match stage {
                Stage::Prompt => "Prompt tokens",
                Stage::Generated => "Generated tokens",
                Stage::Head => "Drawing a token",
            };
            writeln!(f, "\n{title}")?;
            for (count, Operation { device, kernel, .. }, names) in self.lines(stage) {
                writeln!(f, "{count:>5} × {kernel:<width$}  {device:<places$}  {names}")?;
            }
        }
        Ok(())
    }
}
