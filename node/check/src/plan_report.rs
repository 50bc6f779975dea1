//! A plan as people and scripts read it: each operation, and the kernel that runs it.

use std::fmt;

use lazaret_backend::{Device, Plan, PlanHash, Stage};
use lazaret_graph::{Graph, Op};
use serde::Serialize;

#[derive(Debug, Serialize)]
pub struct PlanReport {
    pub hash: String,
    /// The runs of operations that stay on one device.
    pub splits: usize,
    pub device: Device,
    pub weight_bytes: u64,
    pub kv_bytes_per_token: u64,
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

impl PlanReport {
    pub fn new(graph: &Graph, device: &Device, plan: &Plan, hash: PlanHash) -> Self {
        let mut operations = Vec::new();
        for &stage in Stage::ALL {
            for (run, binding) in plan.bindings(stage).iter().enumerate() {
                let ops = &Plan::ops(graph, stage)[binding.ops.clone()];
                operations.extend(ops.iter().map(|op| Operation {
                    name: name(graph, op),
                    device: device.id.clone(),
                    kernel: binding.variant.name,
                    stage,
                    run,
                }));
            }
        }
        Self {
            hash: hash.to_string(),
            splits: operations.chunk_by(|a, b| a.device == b.device).count(),
            device: device.clone(),
            weight_bytes: graph.weight_bytes(),
            kv_bytes_per_token: graph.attention.kv_bytes_per_token()
                + graph.attention.history_bytes_per_page() / lazaret_backend::PAGE_TOKENS as u64,
            operations,
        }
    }

    /// A stage's runs, with those that differ only in their layer counted as one.
    fn lines(&self, stage: Stage) -> Vec<(usize, (&'static str, String))> {
        let operations: Vec<_> = self.operations.iter().filter(|op| op.stage == stage).collect();
        let mut lines: Vec<(usize, (&str, String))> = Vec::new();
        for run in operations.chunk_by(|a, b| a.run == b.run) {
            let names: Vec<_> = run.iter().map(|op| without_layer(&op.name)).collect();
            let line = (run[0].kernel, names.join(", "));
            match lines.iter_mut().find(|(_, earlier)| *earlier == line) {
                Some((count, _)) => *count += 1,
                None => lines.push((1, line)),
            }
        }
        lines
    }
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
        writeln!(f, "weights  {:.1} MB", self.weight_bytes as f64 / 1e6)?;
        writeln!(f, "cache    {} bytes a token", self.kv_bytes_per_token)?;
        let width = self.operations.iter().map(|op| op.kernel.len()).max().unwrap_or(0);
        for &stage in Stage::ALL {
            let title = match stage {
                Stage::Prompt => "Prompt tokens",
                Stage::Generated => "Generated tokens",
                Stage::Head => "Drawing a token",
            };
            writeln!(f, "\n{title}")?;
            for (count, (kernel, names)) in self.lines(stage) {
                writeln!(f, "{count:>5} × {kernel:<width$}  {names}")?;
            }
        }
        Ok(())
    }
}
