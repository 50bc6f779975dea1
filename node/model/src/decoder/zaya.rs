//! The blocks of ZAYA1. Each ends in an addition with learned scales on both of its terms.

use lazaret_graph::{
    Add, Affine, Convolve, Delay, MatMul, Norm, Op, Projected, Route, Side, Tensor, TensorId, Value,
};

use super::Decoder;
use crate::Problem;
use crate::config::Config;
use crate::error::require;
use crate::weights::{self, Part, Use, Wanted, zaya};

/// A router has to fit in one workgroup's shared memory on any GPU.
const WIDEST_ROUTER: usize = 1024;

impl Decoder<'_> {
    /// In the first layer, `residual = (residual + bias) * scale`.
    pub fn scale_embedding(&mut self) -> Result<(), Problem> {
        if let Some(first) = self.layer.take_if(|layer| *layer == 0) {
            let shape = [1, 1, self.config.hidden];
            let scale = self.required(zaya::INPUT_SCALE, Use::Norm, shape)?;
            let bias = self.required(zaya::INPUT_SCALE, Use::Bias, shape)?;
            self.ops.push(Op::Affine(Affine { value: self.graph.residual, scale, bias }));
            self.layer = Some(first);
        }
        Ok(())
    }

    /// Attention whose queries, keys and values draw on the positions just before the row's.
    pub fn convolved_attention(&mut self) -> Result<(), Problem> {
        self.graph.attention.has_history = true;
        let [q, k, v] = self.projections(false)?;
        let from = Projected { q, k, v, layer: self.layer.unwrap_or_default() };
        let [queries, keys, values] = [("queries", q), ("keys", k), ("values", v)]
            .map(|(name, like)| self.value(name, self.graph.width(like), false));
        let (channels, mixing) = (self.channels()?, self.mixing()?);
        let convolve = |side, out| Op::Convolve(Convolve { from, side, channels, mixing, out });
        self.ops.extend([
            convolve(Side::Queries, queries),
            convolve(Side::Keys, keys),
            Op::Delay(Delay { from, out: values }),
            Op::Remember(from),
        ]);
        let update = self.attend([queries, keys, values])?;
        self.add_scaled(update, zaya::ATTENTION_UPDATE_SCALE, zaya::ATTENTION_RESIDUAL_SCALE)
    }

    /// One expert or none, chosen by a small network whose input builds on the last layer's.
    pub fn balanced_experts(&mut self) -> Result<(), Problem> {
        let Config { experts, experts_used, router: width, epsilon, .. } = *self.config;
        require!(
            experts_used == 1,
            "it takes {experts_used} experts for each token, and ZAYA1 takes 1"
        );
        require!(
            (1..=WIDEST_ROUTER).contains(&width) && width % 32 == 0,
            "its router size is {width}, which is no multiple of 32 up to {WIDEST_ROUTER}"
        );
        let input = self.norm(weights::FFN_NORM)?;
        let state = self.router_state(input)?;
        let [normed, first, second] = ["router normed", "router first", "router second"]
            .map(|name| self.value(name, width, false));
        let weight = self.required(zaya::ROUTER_NORM, Use::Norm, [1, 1, width])?;
        self.ops.push(Op::Norm(Norm { input: state, weight, epsilon, out: normed }));
        for (part, input, out) in
            [(zaya::ROUTER_FIRST, normed, first), (zaya::ROUTER_SECOND, first, second)]
        {
            self.product(part, input, out, true)?;
            self.ops.push(Op::Gelu(out));
        }
        let logits = self.value("router", experts + 1, false);
        let weight = self.required(zaya::ROUTER_OUTPUT, Use::Matrix, [1, experts + 1, width])?;
        self.ops.push(Op::MatMul(MatMul { input: second, weight, bias: None, out: logits }));
        let balance = Some(self.required(zaya::BALANCE, Use::Bias, [1, 1, experts + 1])?);
        let update = self.experts(input, Route { logits, renormalise: false, balance })?;
        self.add_scaled(update, zaya::FFN_UPDATE_SCALE, zaya::FFN_RESIDUAL_SCALE)
    }

    /// A product of `input`, plus a share of the last layer's state. Two values take turns to hold it.
    fn router_state(&mut self, input: Value) -> Result<Value, Problem> {
        let (layer, width) = (self.layer.unwrap_or_default(), self.config.router);
        let states =
            ["even router state", "odd router state"].map(|name| self.value(name, width, false));
        let (state, last) = (states[layer % 2], states[(layer + 1) % 2]);
        self.product(weights::ROUTER, input, state, true)?;
        let share = self.wanted(zaya::ROUTER_CARRY, Use::Norm, [1, 1, width], layer > 0);
        if layer == 0 {
            // A file may have it, though there is no earlier state.
            self.fetch(&share)?;
            return Ok(state);
        }
        let scales = self.floats(&share)?.into_iter().flat_map(|share| [share, 1.0, 0.0]).collect();
        let scales = Some(self.derived(&share, 3, scales));
        self.ops.push(Op::Add(Add { value: last, into: state, scales }));
        Ok(state)
    }

    fn add_scaled(
        &mut self,
        value: Value,
        of_update: Part,
        of_residual: Part,
    ) -> Result<(), Problem> {
        let wanted = [(of_update, Use::Norm), (of_residual, Use::Norm), (of_residual, Use::Bias)]
            .map(|(part, usage)| self.wanted(part, usage, [1, 1, self.config.hidden], true));
        let [update, residual, bias] =
            [self.floats(&wanted[0])?, self.floats(&wanted[1])?, self.floats(&wanted[2])?];
        let scales = (0..bias.len()).flat_map(|i| [update[i], residual[i], bias[i]]).collect();
        let scales = Some(self.derived(&wanted[1], 3, scales));
        self.ops.push(Op::Add(Add { value, into: self.graph.residual, scales }));
        Ok(())
    }

    /// The five rows of [`Convolve::channels`]. A query's gain is 1, and a key's its head's own.
    fn channels(&mut self) -> Result<TensorId, Problem> {
        let Config { heads, kv_heads, head_dim, .. } = *self.config;
        let width = (heads + kv_heads) * head_dim;
        let wanted = self.wanted(zaya::TAPS, Use::Kernel, [1, width, 2], true);
        let taps = self.floats(&wanted)?;
        let mut rows: Vec<f32> =
            (0..2).flat_map(|tap| taps.iter().skip(tap).step_by(2)).copied().collect();
        for part in [zaya::TAPS, zaya::MIXING] {
            rows.extend(self.floats(&self.wanted(part, Use::Bias, [1, 1, width], true))?);
        }
        let gains = self.floats(&self.wanted(zaya::KEY_GAIN, Use::Norm, [1, 1, kv_heads], true))?;
        let gains = std::iter::repeat_n(1.0, heads).chain(gains);
        rows.extend(gains.flat_map(|gain| std::iter::repeat_n(gain, head_dim)));
        Ok(self.derived(&wanted, width, rows))
    }

    /// From GGUF's `[tap][head][output][input]` to `[head][tap][input][output]`.
    fn mixing(&mut self) -> Result<TensorId, Problem> {
        let (heads, dim) = (self.config.heads + self.config.kv_heads, self.config.head_dim);
        let wanted = self.wanted(zaya::MIXING, Use::Kernel, [2 * heads, dim, dim], true);
        let stored = self.floats(&wanted)?;
        let mut turned = Vec::with_capacity(stored.len());
        for matrix in (0..heads).flat_map(|head| [head, heads + head]) {
            let matrix = &stored[matrix * dim * dim..][..dim * dim];
            (0..dim).for_each(|input| turned.extend(matrix[input..].iter().step_by(dim)));
        }
        Ok(self.derived(&wanted, dim, turned))
    }

    /// A tensor that the graph will hold in another form.
    fn floats(&mut self, wanted: &Wanted) -> Result<Vec<f32>, Problem> {
        Ok(self.fetch(wanted)?.ok_or_else(|| self.missing(wanted))?.to_f32())
    }

    fn derived(&mut self, from: &Wanted, cols: usize, floats: Vec<f32>) -> TensorId {
        self.keep(Tensor::of_floats(from.gguf_name(), [1, floats.len() / cols, cols], &floats))
    }
}
