//! The plain variants: one dispatch for each operation, on floats.

use lazaret_backend::PAGE_TOKENS;
use lazaret_graph::{Add, MatMul, Op, Route, TensorId, Value};

use super::{Context, Lowering};
use crate::dispatch::{Dispatch, Extent, Place, Section};

const THREADS: usize = 64;

impl Lowering<'_> {
    pub(super) fn plain(&mut self, op: &Op) {
        let Context { graph, placement, .. } = self.context;
        let shape = graph.attention;
        let dispatch = match *op {
            // It reads the host's copy of the step, so as to run beside the dispatch that copies it.
            Op::Embed(embed) => Dispatch::new("embed.comp", THREADS)
                .with("FORMAT", self.format(embed.table))
                .with("IQ4_COPIES", self.reads_iq4([embed.table]))
                .with("VOCAB", graph.tensor(embed.table).rows)
                .over(Extent::ROWS, 1)
                .reads("step_rows", Place::HostStep)
                .reads("drawn", placement.drawn)
                .reads("table", self.tensor(embed.table))
                .writes("result", self.make_floats(embed.out)),
            Op::Affine(affine) => self
                .each_vector("affine.comp", affine.value)
                .reads("scale", self.tensor(affine.scale))
                .reads("bias", self.tensor(affine.bias)),
            Op::Norm(norm) => self.plain_norm(norm.input, norm.weight, norm.epsilon, norm.out),
            Op::HeadNorm(norm) => {
                self.plain_norm(norm.value, norm.weight, norm.epsilon, norm.value)
            }
            Op::MatMul(product) | Op::ExpertMatMul(product) => return self.plain_matmul(&product),
            Op::Convolve(convolve) => self.plain_convolve(convolve, THREADS),
            Op::Delay(delay) => self.plain_delay(delay, THREADS),
            Op::Remember(from) => self.remember(from),
            Op::Rope(value) => self
                .rotating(Dispatch::new("rope.comp", THREADS))
                .over(Extent::ROWS, self.width(value) / shape.head_dim)
                .writes("value", self.make_floats(value)),
            Op::KvWrite(store) => self
                .in_cache(Dispatch::new("kv_write.comp", THREADS))
                .over(Extent::ROWS, shape.kv_heads)
                .reads("k", self.floats(store.k))
                .reads("v", self.floats(store.v))
                .writes("keys", placement.cache[store.layer][0])
                .writes("values", placement.cache[store.layer][1]),
            Op::Attention(attention) => self
                .attending(
                    Dispatch::new("attention.comp", PAGE_TOKENS),
                    attention.layer,
                    ["keys", "values"],
                )
                .over(Extent::ROWS, shape.heads)
                .reads("q", self.floats(attention.q))
                .writes("result", self.make_floats(attention.out)),
            Op::Add(add) => {
                let dispatch = self.each_vector("add.comp", add.into);
                self.scaling(dispatch, &add).reads("source", self.floats(add.value))
            }
            Op::Gelu(value) => self.each_vector("gelu.comp", value),
            Op::SwiGlu(glu) => {
                let (gate, up) = (self.floats(glu.gate), self.floats(glu.up));
                self.each_vector("swiglu.comp", glu.out).reads("gate", gate).reads("up", up)
            }
            Op::Route(route) => return self.route(&route),
            Op::ExpertSum(sum) => self
                .each_vector("expert_sum.comp", sum.out)
                .with("USED", graph.experts_used)
                .reads("source", self.floats(sum.input))
                .reads("choices", placement.choices),
            // It depends on the step's settings, and so is a part of its own.
            Op::Sample(_) => return,
        };
        self.push("", dispatch);
    }

    /// A shader with one workgroup for each vector of its result.
    fn each_vector(&mut self, file: &'static str, out: Value) -> Dispatch {
        let dispatch = Dispatch::new(file, THREADS).with("WIDTH", self.width(out));
        dispatch.over(self.vectors(out), 1).writes("result", self.make_floats(out))
    }

    /// Gives a shader that adds the scales of `add`, if it has any.
    pub(super) fn scaling(&self, dispatch: Dispatch, add: &Add) -> Dispatch {
        let scales = add.scales.map(|scales| self.tensor(scales));
        dispatch.with("SCALED", scales.is_some()).may_read("scales", scales)
    }

    /// Normalises each stretch of `input` that is as long as the weight.
    fn plain_norm(&mut self, input: Value, weight: TensorId, epsilon: f32, out: Value) -> Dispatch {
        let width = self.context.graph.tensor(weight).cols;
        Dispatch::new("norm.comp", THREADS)
            .with("WIDTH", width)
            .with("EPSILON", epsilon)
            .over(self.vectors(input), self.width(input) / width)
            .reads("source", self.floats(input))
            .reads("weight", self.tensor(weight))
            .writes("result", self.make_floats(out))
    }

    fn plain_matmul(&mut self, product: &MatMul) {
        let (label, traffic) = self.describe(&[*product]);
        let dispatch = Dispatch::new("matmul.comp", THREADS)
            .with("FORMAT", self.format(product.weight))
            .with("IQ4_COPIES", self.reads_iq4([product.weight]))
            .with("OUT_WIDTH", self.width(product.out))
            .with("EXPERTS", self.experts(product))
            .with("PAIRS_PER_INPUT", self.pairs_per_input(product))
            .with("BIAS", product.bias.is_some())
            .over(self.vectors(product.out), self.width(product.out).div_ceil(THREADS))
            .reads("source", self.floats(product.input))
            .reads("weights", self.tensor(product.weight))
            .may_read("bias", product.bias.map(|bias| self.tensor(bias)))
            .may_read("choices", self.is_routed(product).then_some(self.context.placement.choices))
            .writes("result", self.make_floats(product.out));
        self.push(&label, dispatch.moving(traffic));
    }

    pub(super) fn route(&mut self, route: &Route) {
        let dispatch = self.routing(Dispatch::new("route.comp", 32), route);
        self.push("route", dispatch.over(Extent::ROWS, 1));
    }

    /// Sets up a shader that includes `route.glsl`.
    pub(super) fn routing(&mut self, dispatch: Dispatch, route: &Route) -> Dispatch {
        self.grouped = None;
        dispatch
            .with("EXPERTS", self.context.graph.width(route.logits))
            .with("EXPERT_MASK", self.context.graph.width(route.logits).next_power_of_two() - 1)
            .with("USED", self.context.graph.experts_used)
            .with("RENORMALISE", route.renormalise)
            .with("BALANCED", route.balance.is_some())
            .may_read("balance", route.balance.map(|balance| self.tensor(balance)))
            .reads("logits", self.floats(route.logits))
            .writes("choices", self.context.placement.choices)
    }

    /// Sets up a shader that includes `rope.glsl`.
    pub(super) fn rotating(&self, dispatch: Dispatch) -> Dispatch {
        let graph = self.context.graph;
        dispatch
            .with("HEAD_DIM", graph.attention.head_dim)
            .with("TURNED_PAIRS", graph.rope.frequencies.len())
            .with("NEIGHBOURS", graph.rope.pairing == lazaret_graph::RopePairing::Neighbours)
            .with("MAGNITUDE", graph.rope.magnitude)
            .reads("step_rows", Section::Rows)
            .reads("frequencies", self.context.placement.frequencies)
    }
}
