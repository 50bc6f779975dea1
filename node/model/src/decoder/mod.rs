//! Builds the graph of a decoder: the blocks that architectures are made of, each in the order that
//! the fused kernels look for.

mod zaya;

use std::collections::HashMap;

use lazaret_graph::{
    Add, Attention, AttentionShape, Embed, ExpertSum, Graph, HeadNorm, KvWrite, MatMul, Norm, Op,
    Route, SwiGlu, Tensor, TensorId, Value, ValueShape, WeightType,
};

use crate::Problem;
use crate::architectures::Architecture;
use crate::config::Config;
use crate::error::require;
use crate::weights::{self, Part, Use, Wanted, Weights};

/// How architectures differ in attention.
#[derive(Clone, Copy)]
pub(crate) struct AttentionStyle {
    /// Q, K and V must have biases. Otherwise a product has one if the file does.
    pub qkv_bias: bool,
    /// Each head of Q and K is normalised before it is rotated.
    pub head_norms: bool,
}

pub(crate) struct Decoder<'a> {
    config: &'a Config,
    weights: &'a mut dyn Weights,
    graph: Graph,
    /// The operations of the stage being built.
    ops: Vec<Op>,
    /// Activations by name, so that every layer gets the same ones.
    values: HashMap<&'static str, Value>,
    layer: Option<usize>,
}

pub(crate) fn build(
    architecture: &Architecture,
    config: &Config,
    weights: &mut dyn Weights,
) -> Result<Graph, Problem> {
    config.check()?;
    let Config { layers, hidden, heads, kv_heads, head_dim, vocab, .. } = *config;
    let graph = Graph {
        tensors: Vec::new(),
        values: vec![ValueShape { width: hidden, per_expert: false }],
        body: Vec::new(),
        head: Vec::new(),
        residual: Value(0),
        attention: AttentionShape { layers, heads, kv_heads, head_dim, has_history: false },
        rope: config.rope.build(head_dim)?,
        experts_used: config.experts_used,
        vocab,
        trained_context: config.usable_context(),
    };
    let mut decoder =
        Decoder { config, weights, graph, ops: Vec::new(), values: HashMap::new(), layer: None };

    let table = decoder.required(weights::EMBEDDING, Use::Matrix, [1, vocab, hidden])?;
    decoder.ops.push(Op::Embed(Embed { table, out: decoder.graph.residual }));
    for layer in 0..layers {
        decoder.layer = Some(layer);
        (architecture.layer)(&mut decoder)?;
    }
    decoder.layer = None;
    decoder.graph.body = std::mem::take(&mut decoder.ops);
    decoder.head(table)?;

    // A tensor that nothing reads means a variant of the architecture, which would answer wrongly.
    if let Some(name) = decoder.weights.left_over() {
        let architecture = architecture.name;
        return Err(Problem::Invalid(format!("{architecture} has no use for the tensor {name:?}")));
    }
    Ok(Graph { head: decoder.ops, ..decoder.graph })
}

impl Decoder<'_> {
    /// `residual += attention(norm(residual))`.
    pub fn attention(&mut self, style: AttentionStyle) -> Result<(), Problem> {
        let Config { head_dim, epsilon, .. } = *self.config;
        let [q, k, v] = self.projections(style.qkv_bias)?;
        if style.head_norms {
            for (part, value) in [(weights::Q_NORM, q), (weights::K_NORM, k)] {
                let weight = self.required(part, Use::Norm, [1, 1, head_dim])?;
                self.ops.push(Op::HeadNorm(HeadNorm { value, weight, epsilon }));
            }
        }
        let update = self.attend([q, k, v])?;
        self.add_to_residual(update);
        Ok(())
    }

    /// The Q, K and V products of `norm(residual)`.
    fn projections(&mut self, need_biases: bool) -> Result<[Value; 3], Problem> {
        let Config { heads, kv_heads, head_dim, .. } = *self.config;
        let input = self.norm(weights::ATTENTION_NORM)?;
        let q = self.value("q", heads * head_dim, false);
        let k = self.value("k", kv_heads * head_dim, false);
        let v = self.value("v", kv_heads * head_dim, false);
        for (part, out) in [(weights::Q, q), (weights::K, k), (weights::V, v)] {
            self.product(part, input, out, need_biases)?;
        }
        Ok([q, k, v])
    }

    /// From heads that have yet to be rotated to what attention adds to the residual.
    fn attend(&mut self, [q, k, v]: [Value; 3]) -> Result<Value, Problem> {
        let Config { hidden, heads, head_dim, .. } = *self.config;
        let layer = self.layer.unwrap_or_default();
        let attended = self.value("attended", heads * head_dim, false);
        self.ops.extend([
            Op::Rope(q),
            Op::Rope(k),
            Op::KvWrite(KvWrite { k, v, layer }),
            Op::Attention(Attention { q, layer, out: attended }),
        ]);
        let update = self.value("update", hidden, false);
        self.product(weights::ATTENTION_OUTPUT, attended, update, false)?;
        Ok(update)
    }

    /// `residual += down(silu(gate(x)) * up(x))`, where `x = norm(residual)`.
    pub fn feed_forward(&mut self) -> Result<(), Problem> {
        let Config { hidden, ffn, experts, .. } = *self.config;
        if experts > 0 {
            let supported = ["a mixture of experts as qwen3moe"];
            return Err(Problem::unsupported("expert count", &experts.to_string(), supported));
        }
        let input = self.norm(weights::FFN_NORM)?;
        let [gate, up, out] = ["gate", "up", "gated"].map(|name| self.value(name, ffn, false));
        self.product(weights::GATE, input, gate, false)?;
        self.product(weights::UP, input, up, false)?;
        self.ops.push(Op::SwiGlu(SwiGlu { gate, up, out }));
        let update = self.value("update", hidden, false);
        self.product(weights::DOWN, out, update, false)?;
        self.add_to_residual(update);
        Ok(())
    }

    /// [`Self::feed_forward`] by the experts that a router chooses for the row.
    pub fn mixture_of_experts(&mut self) -> Result<(), Problem> {
        let Config { hidden, experts, renormalise, .. } = *self.config;
        require!(experts > 0, "it is a mixture of experts with no experts");
        let input = self.norm(weights::FFN_NORM)?;
        let logits = self.value("router", experts, false);
        let weight = self.required(weights::ROUTER, Use::Matrix, [1, experts, hidden])?;
        self.ops.push(Op::MatMul(MatMul { input, weight, bias: None, out: logits }));
        let update = self.experts(input, Route { logits, renormalise, balance: None })?;
        self.add_to_residual(update);
        Ok(())
    }

    /// The weighted sum of what the experts that `route` chooses make of `input`.
    fn experts(&mut self, input: Value, route: Route) -> Result<Value, Problem> {
        let Config { hidden, ffn, .. } = *self.config;
        self.ops.push(Op::Route(route));
        let [gate, up, out] =
            ["expert gate", "expert up", "expert gated"].map(|name| self.value(name, ffn, true));
        self.expert_product(weights::EXPERT_GATE, input, gate)?;
        self.expert_product(weights::EXPERT_UP, input, up)?;
        self.ops.push(Op::SwiGlu(SwiGlu { gate, up, out }));
        let each = self.value("expert update", hidden, true);
        self.expert_product(weights::EXPERT_DOWN, out, each)?;
        let update = self.value("update", hidden, false);
        self.ops.push(Op::ExpertSum(ExpertSum { input: each, out: update }));
        Ok(update)
    }

    fn head(&mut self, embedding: TensorId) -> Result<(), Problem> {
        let Config { hidden, vocab, .. } = *self.config;
        let input = self.norm(weights::OUTPUT_NORM)?;
        let own = self.wanted(weights::OUTPUT, Use::Matrix, [1, vocab, hidden], false);
        let weight = self.take(&own)?.unwrap_or(embedding);
        let out = self.value("logits", vocab, false);
        self.ops.extend([Op::MatMul(MatMul { input, weight, bias: None, out }), Op::Sample(out)]);
        Ok(())
    }

    fn norm(&mut self, part: Part) -> Result<Value, Problem> {
        let Config { hidden, epsilon, .. } = *self.config;
        let weight = self.required(part, Use::Norm, [1, 1, hidden])?;
        let out = self.value("normed", hidden, false);
        self.ops.push(Op::Norm(Norm { input: self.graph.residual, weight, epsilon, out }));
        Ok(out)
    }

    fn product(
        &mut self,
        part: Part,
        input: Value,
        out: Value,
        needs_bias: bool,
    ) -> Result<(), Problem> {
        let (rows, cols) = (self.graph.width(out), self.graph.width(input));
        let weight = self.required(part, Use::Matrix, [1, rows, cols])?;
        let bias = match needs_bias {
            true => Some(self.required(part, Use::Bias, [1, 1, rows])?),
            false => self.take(&self.wanted(part, Use::Bias, [1, 1, rows], false))?,
        };
        self.ops.push(Op::MatMul(MatMul { input, weight, bias, out }));
        Ok(())
    }

    fn expert_product(&mut self, part: Part, input: Value, out: Value) -> Result<(), Problem> {
        let shape = [self.config.experts, self.graph.width(out), self.graph.width(input)];
        let weight = self.required(part, Use::Matrix, shape)?;
        self.ops.push(Op::ExpertMatMul(MatMul { input, weight, bias: None, out }));
        Ok(())
    }

    fn add_to_residual(&mut self, value: Value) {
        self.ops.push(Op::Add(Add { value, into: self.graph.residual, scales: None }));
    }

    fn value(&mut self, name: &'static str, width: usize, per_expert: bool) -> Value {
        *self.values.entry(name).or_insert_with(|| {
            self.graph.values.push(ValueShape { width, per_expert });
            Value(self.graph.values.len() - 1)
        })
    }

    fn wanted(&self, part: Part, usage: Use, shape: [usize; 3], required: bool) -> Wanted {
        Wanted { part, layer: self.layer, usage, shape, required }
    }

    fn required(&mut self, part: Part, usage: Use, shape: [usize; 3]) -> Result<TensorId, Problem> {
        let wanted = self.wanted(part, usage, shape, true);
        self.take(&wanted)?.ok_or_else(|| self.missing(&wanted))
    }

    fn missing(&self, wanted: &Wanted) -> Problem {
        Problem::Missing { what: "tensor", name: self.weights.name(wanted) }
    }

    /// Moves a tensor from the file to the graph.
    fn take(&mut self, wanted: &Wanted) -> Result<Option<TensorId>, Problem> {
        let (Some(tensor), name) = (self.fetch(wanted)?, wanted.gguf_name()) else {
            return Ok(None);
        };
        Ok(Some(self.keep(match wanted.usage == Use::Matrix || tensor.kind == WeightType::F32 {
            true => Tensor { name, ..tensor },
            false => Tensor::of_floats(name, wanted.shape, &tensor.to_f32()),
        })))
    }

    fn fetch(&mut self, wanted: &Wanted) -> Result<Option<Tensor>, Problem> {
        let tensor = self.weights.take(wanted)?;
        tensor.iter().try_for_each(|tensor| weights::check_shape(tensor, wanted.shape))?;
        Ok(tensor)
    }

    fn keep(&mut self, tensor: Tensor) -> TensorId {
        self.graph.tensors.push(tensor);
        TensorId(self.graph.tensors.len() - 1)
    }
}
