//! Turns a plan into dispatches. No device is involved: only addresses and capabilities.

mod attention;
mod convolve;
mod forms;
mod gemm;
mod matvec;
mod matvec_shape;
mod plain;
mod router;
mod sample;
#[cfg(test)]
mod tests;

use lazaret_backend::{Binding, Fault, Plan, Role, Stage};
use lazaret_formats::WeightType;
use lazaret_formats::tiles::TileLayout;
use lazaret_graph::{Graph, MatMul, Op, TensorId, Value};

pub(crate) use self::attention::MAX_SPLITS;
use self::forms::Held;
pub(crate) use self::sample::{HISTOGRAM_BINS, SAMPLE_CHUNK};
use crate::dispatch::{Dispatch, Extent, Place, Section, Traffic};
use crate::gpu::Target;
use crate::inputs::{Passes, STAGE_BYTES};
use crate::placement::{Placement, Region};

/// A stretch of a step that is lowered as a whole. `rows` is the most that it serves.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Part {
    /// With `replays`, a row may attend to others of the same step.
    Body {
        role: Role,
        rows: usize,
        replays: bool,
    },
    /// Without `gathered`, every row of the step goes through it.
    Head {
        rows: usize,
        gathered: bool,
    },
    Sample(Passes),
}

/// The rows of the part that serves `rows`: the next power of two or, if it is nearer, the next whole
/// fragment of a batch. Rounding a batch up further would make one more stream dear.
pub(crate) fn class_of(rows: usize, role: Role) -> usize {
    match role {
        Role::Prompt => rows.next_power_of_two(),
        Role::Generated => rows.next_power_of_two().min(rows.next_multiple_of(8)),
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Context<'a> {
    pub graph: &'a Graph,
    pub plan: &'a Plan,
    pub placement: &'a Placement,
    pub target: &'a Target,
}

impl Context<'_> {
    pub(crate) fn logits(&self) -> Region {
        match self.graph.head.last() {
            Some(Op::Sample(logits)) => self.placement.values[logits.0].floats,
            _ => Region::default(),
        }
    }
}

/// The state of one pass over a stage's bindings.
struct Lowering<'a> {
    context: Context<'a>,
    stage: Stage,
    ops: &'a [Op],
    /// The bindings after the one being lowered, and that one's name.
    later: &'a [Binding],
    variant: &'static str,
    rows: usize,
    replays: bool,
    held: Vec<Held>,
    /// The size of the groups that the rows' experts are sorted into, if they are.
    grouped: Option<usize>,
    dispatches: Vec<Dispatch>,
}

pub(crate) fn lower(context: Context, part: Part) -> Result<Vec<Dispatch>, Fault> {
    let (stage, rows, replays) = match part {
        Part::Body { role, rows, replays } => (role.into(), rows, replays),
        Part::Head { rows, .. } => (Stage::Head, rows, false),
        Part::Sample(_) => (Stage::Head, 1, false),
    };
    let mut this = Lowering {
        context,
        stage,
        ops: Plan::ops(context.graph, stage),
        later: context.plan.bindings(stage),
        variant: "step",
        rows,
        replays,
        held: context.placement.values.iter().map(|&activation| Held::new(activation)).collect(),
        grouped: None,
        dispatches: Vec::new(),
    };
    match part {
        Part::Body { .. } => {
            let stage = Dispatch::new("stage.comp", STAGE_BYTES / 16).over(Extent::Staged, 1);
            this.push(
                "inputs",
                stage.reads("source", Place::HostStep).writes("target", Section::Rows),
            );
        }
        Part::Head { gathered: true, .. } => this.gather(),
        Part::Head { .. } => {}
        Part::Sample(passes) => {
            this.sample(passes);
            return Ok(this.dispatches);
        }
    }
    while let Some(binding) = this.later.split_off_first() {
        this.variant = binding.variant.name;
        let ops = &this.ops[binding.ops.clone()];
        this.binding(ops).ok_or_else(|| {
            Fault::Kernel(format!(
                "{} cannot run {ops:?} on this device: turn it off",
                this.variant
            ))
        })?;
    }
    Ok(this.dispatches)
}

impl Lowering<'_> {
    /// Lowers the operations of the current variant, or gives `None` if it cannot.
    fn binding(&mut self, ops: &[Op]) -> Option<()> {
        match (self.variant, ops) {
            ("matvec" | "matvec_qkv", _) => self.matvec(&products(ops)),
            ("matvec_swiglu" | "matvec_experts_up", _) => self.matvec_swiglu(ops),
            ("matvec_residual" | "matvec_experts_down", _) => self.matvec_residual(ops),
            ("gemm" | "gemm_qkv", _) => self.gemm(&products(ops), None),
            ("gemm_residual", [Op::MatMul(product), Op::Add(add)]) => {
                self.gemm_residual(*product, *add)
            }
            ("gemm_swiglu" | "gemm_experts_up", _) => self.gemm_swiglu(ops),
            ("gemm_experts_down", [Op::ExpertMatMul(down), _, Op::Add(add)]) => {
                self.gemm(&[*down], None)?;
                self.combine(down.out, add, None);
                Some(())
            }
            ("norm_pack", [Op::Norm(norm)]) => {
                self.norm_pack(norm);
                Some(())
            }
            ("convolve_qkv", _) => self.convolve_qkv(ops),
            ("router_mlp", _) => self.router_mlp(ops),
            ("rope_store", _) => self.rope_store(ops, true),
            ("decode_split_rope" | "decode_split", _) => {
                self.split_attention(ops, self.context.splits())
            }
            ("grouped_attention", _) => self.split_attention(ops, 1),
            ("flash_attention", [Op::Attention(attention)]) => self.flash_attention(attention),
            (name, [op]) if name.starts_with("plain_") => {
                self.plain(op);
                Some(())
            }
            _ => None,
        }
    }

    /// Adds a dispatch of the current variant. `detail` tells it from the variant's others.
    fn push(&mut self, detail: &str, dispatch: Dispatch) {
        let capabilities = self.context.target.capabilities;
        let mut dispatch = dispatch
            .with("SOFTWARE", self.context.target.software)
            .with("SUBGROUP", capabilities.subgroup)
            .with("INTEGER_DOT", capabilities.integer_dot);
        dispatch.label = format!("{} {detail}", self.variant).trim_end().to_owned();
        self.dispatches.push(dispatch);
    }

    fn width(&self, value: Value) -> usize {
        crate::placement::padded(self.context.graph.width(value))
    }

    /// One workgroup for each vector of `value`.
    fn vectors(&self, value: Value) -> Extent {
        Extent::Rows { times: self.context.graph.vectors_per_row(value), per: 1 }
    }

    fn tensor(&self, id: TensorId) -> Region {
        self.context.placement.tensors[id.0]
    }

    fn format(&self, id: TensorId) -> TileLayout {
        let tensor = self.context.graph.tensor(id);
        TileLayout::new(tensor.kind, tensor.cols)
    }

    /// How many matrices a product chooses among: 1 unless they are experts.
    fn experts(&self, product: &MatMul) -> usize {
        self.context.graph.tensor(product.weight).matrices
    }

    fn is_routed(&self, product: &MatMul) -> bool {
        self.context.graph.values[product.out.0].per_expert
    }

    /// How many of a product's output vectors come from each of its input vectors.
    fn pairs_per_input(&self, product: &MatMul) -> usize {
        let graph = self.context.graph;
        graph.vectors_per_row(product.out) / graph.vectors_per_row(product.input)
    }

    fn reads_iq4(&self, weights: impl IntoIterator<Item = TensorId>) -> bool {
        weights
            .into_iter()
            .any(|id| matches!(self.format(id).kind, WeightType::IQ4_NL | WeightType::IQ4_XS))
    }

    /// The copies of the IQ4 table that some products could have, most first. Without IQ4, none.
    fn iq4_copies(
        &self,
        products: &[MatMul],
        most: usize,
    ) -> impl Iterator<Item = usize> + Clone + use<> {
        let needed = self.reads_iq4(products.iter().map(|product| product.weight));
        halving(if needed { most } else { 0 })
    }

    /// The shapes and types of some products, for a label, and the bytes that they read.
    fn describe(&self, products: &[MatMul]) -> (String, Traffic) {
        let graph = self.context.graph;
        let tensors: Vec<_> = products.iter().map(|product| graph.tensor(product.weight)).collect();
        let mut kinds: Vec<_> = tensors.iter().map(|tensor| tensor.kind.to_string()).collect();
        kinds.dedup();
        let rows: usize = tensors.iter().map(|tensor| tensor.rows).sum();
        let bytes = tensors.iter().map(|tensor| tensor.bytes() as u64).sum();
        let traffic = match self.is_routed(&products[0]) {
            true => {
                Traffic::Experts { bytes, used: graph.experts_used, experts: tensors[0].matrices }
            }
            false => Traffic::Weights(bytes),
        };
        (format!("{rows}x{} {}", tensors[0].cols, kinds.join("+")), traffic)
    }

    /// Gives a shader of up to three segments the widths, formats, weights and biases of `products`.
    fn segments(&self, mut dispatch: Dispatch, products: &[MatMul]) -> Dispatch {
        const NAMES: [[&str; 5]; 3] = [
            ["WIDTH0", "FORMAT0", "BIAS0", "weights0", "bias0"],
            ["WIDTH1", "FORMAT1", "BIAS1", "weights1", "bias1"],
            ["WIDTH2", "FORMAT2", "BIAS2", "weights2", "bias2"],
        ];
        for (index, [width, format, has_bias, weights, bias]) in NAMES.into_iter().enumerate() {
            let product = products.get(index);
            let own_bias = product.and_then(|product| product.bias).map(|bias| self.tensor(bias));
            dispatch = dispatch
                .with(width, product.map_or(0, |product| self.width(product.out)))
                .with(format, self.format(product.unwrap_or(&products[0]).weight))
                .with(has_bias, own_bias.is_some())
                .may_read(weights, product.map(|product| self.tensor(product.weight)))
                .may_read(bias, own_bias);
        }
        dispatch
    }

    /// Has the grid's x run over groups of up to `size` rows that chose one expert.
    fn by_expert(&mut self, dispatch: Dispatch, product: &MatMul, size: usize) -> Dispatch {
        let Context { graph, placement, .. } = self.context;
        let experts = self.experts(product);
        let groups = Extent::ExpertGroups { used: graph.experts_used, per: size, experts };
        if self.grouped.replace(size) != Some(size) {
            let sort = Dispatch::new("group_experts.comp", 256)
                .with("EXPERTS", experts)
                .with("USED", graph.experts_used)
                .with("GROUP", size)
                .reads("choices", placement.choices)
                .writes("order", placement.order)
                .writes("groups", placement.groups)
                .count("rows", Extent::ROWS)
                .count("group_count", groups);
            self.push("sort", sort);
        }
        let y = dispatch.grid[1];
        dispatch
            .with("GROUPED", true)
            .with("PAIRS_PER_INPUT", self.pairs_per_input(product))
            .reads("groups", placement.groups)
            .reads("order", placement.order)
            .over(groups, y)
    }
}

/// The products among `ops`.
fn products(ops: &[Op]) -> Vec<MatMul> {
    let product = |op: &Op| match op {
        Op::MatMul(product) | Op::ExpertMatMul(product) => Some(*product),
        _ => None,
    };
    ops.iter().filter_map(product).collect()
}

/// `most`, half of it, and so on down to 1.
fn halving(most: usize) -> impl Iterator<Item = usize> + Clone {
    std::iter::successors(Some(most), |&count| (count > 1).then_some(count / 2))
}

const RESULTS: [&str; 3] = ["result0", "result1", "result2"];
