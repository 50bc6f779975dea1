//! The operations that an architecture is written in.
//!
//! Kernels fuse neighbours, so a layer that wants the fused kernels lists them in this order:
//!
//! ```text
//! Norm, MatMul (q), MatMul (k), MatMul (v), [HeadNorm (q), HeadNorm (k),] Rope (q), Rope (k),
//! KvWrite, Attention, MatMul, Add, Norm, and then
//!   dense:   MatMul (gate), MatMul (up), SwiGlu, MatMul (down), Add
//!   mixture: MatMul (router), Route, ExpertMatMul (gate), ExpertMatMul (up), SwiGlu,
//!            ExpertMatMul (down), ExpertSum, Add
//! ```
//!
//! ZAYA1 has `Convolve (q), Convolve (k), Delay, Remember` in place of the head norms, and
//! `[Add,] Norm, MatMul, Gelu, MatMul, Gelu, MatMul` before its `Route`.

use lazaret_registry::OpKind;

use crate::{Convolve, Delay, Projected, TensorId, Value};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Op {
    Embed(Embed),
    Affine(Affine),
    Norm(Norm),
    MatMul(MatMul),
    HeadNorm(HeadNorm),
    Convolve(Convolve),
    Delay(Delay),
    /// Puts these products in their pages' histories. It follows all that read the earlier ones.
    Remember(Projected),
    /// Rotates every head of the value in place, by [`crate::Graph::rope`].
    Rope(Value),
    KvWrite(KvWrite),
    Attention(Attention),
    Add(Add),
    SwiGlu(SwiGlu),
    /// `x * (1 + erf(x / √2)) / 2`, in place.
    Gelu(Value),
    Route(Route),
    /// The product with each expert that the last [`Route`] chose. The input has one vector a row,
    /// or one an expert. There is no bias.
    ExpertMatMul(MatMul),
    ExpertSum(ExpertSum),
    /// Draws a token from these logits.
    Sample(Value),
}

/// `out` = the table's row for the token.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Embed {
    pub table: TensorId,
    pub out: Value,
}

/// `value = (value + bias) * scale`, column by column.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Affine {
    pub value: Value,
    pub scale: TensorId,
    pub bias: TensorId,
}

/// `out = input / sqrt(mean(input²) + epsilon) * weight`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Norm {
    pub input: Value,
    pub weight: TensorId,
    pub epsilon: f32,
    pub out: Value,
}

/// `out[r] = weight[r] · input + bias[r]`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct MatMul {
    pub input: Value,
    pub weight: TensorId,
    pub bias: Option<TensorId>,
    pub out: Value,
}

/// [`Norm`] of each head of `value`, in place. The heads share the weight.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct HeadNorm {
    pub value: Value,
    pub weight: TensorId,
    pub epsilon: f32,
}

/// Stores the row's K and V, as f16, at its position in this layer's cache.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct KvWrite {
    pub k: Value,
    pub v: Value,
    pub layer: usize,
}

/// Causal attention over the cache up to and including the row, scaled by `1 / sqrt(head_dim)`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Attention {
    pub q: Value,
    pub layer: usize,
    pub out: Value,
}

/// `into += value`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Add {
    pub value: Value,
    pub into: Value,
    /// A row `[a, b, c]` for each column, which makes it `into = a * value + b * into + c`.
    pub scales: Option<TensorId>,
}

/// `out = silu(gate) * up`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SwiGlu {
    pub gate: Value,
    pub up: Value,
    pub out: Value,
}

/// Chooses the [`crate::Graph::experts_used`] largest logits, ties to the lowest index. Their
/// weights are the softmax over the chosen if `renormalise`, and else over all.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Route {
    pub logits: Value,
    pub renormalise: bool,
    /// With this, the choice is by the softmax plus this bias, and the last logit stands for no
    /// expert: a row that chooses it gets expert 0 with the weight 0. One expert is then used.
    pub balance: Option<TensorId>,
}

/// `out` = the experts' vectors times their weights, summed in router rank.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ExpertSum {
    pub input: Value,
    pub out: Value,
}

impl Op {
    pub fn kind(&self) -> OpKind {
        match self {
            Self::Embed(_) => OpKind::Embed,
            Self::Affine(_) => OpKind::Affine,
            Self::Norm(_) => OpKind::Norm,
            Self::MatMul(_) => OpKind::MatMul,
            Self::HeadNorm(_) => OpKind::HeadNorm,
            Self::Convolve(_) => OpKind::Convolve,
            Self::Delay(_) => OpKind::Delay,
            Self::Remember(_) => OpKind::Remember,
            Self::Rope(_) => OpKind::Rope,
            Self::KvWrite(_) => OpKind::KvWrite,
            Self::Attention(_) => OpKind::Attention,
            Self::Add(_) => OpKind::Add,
            Self::SwiGlu(_) => OpKind::SwiGlu,
            Self::Gelu(_) => OpKind::Gelu,
            Self::Route(_) => OpKind::Route,
            Self::ExpertMatMul(_) => OpKind::ExpertMatMul,
            Self::ExpertSum(_) => OpKind::ExpertSum,
            Self::Sample(_) => OpKind::Sample,
        }
    }

    pub fn reads(&self, value: Value) -> bool {
        match *self {
            Self::Embed(_) => false,
            Self::Norm(Norm { input: a, .. })
            | Self::MatMul(MatMul { input: a, .. })
            | Self::ExpertMatMul(MatMul { input: a, .. })
            | Self::ExpertSum(ExpertSum { input: a, .. })
            | Self::HeadNorm(HeadNorm { value: a, .. })
            | Self::Attention(Attention { q: a, .. })
            | Self::Route(Route { logits: a, .. })
            | Self::Affine(Affine { value: a, .. })
            | Self::Rope(a)
            | Self::Gelu(a)
            | Self::Sample(a) => a == value,
            Self::KvWrite(KvWrite { k: a, v: b, .. })
            | Self::Add(Add { value: a, into: b, .. })
            | Self::SwiGlu(SwiGlu { gate: a, up: b, .. }) => a == value || b == value,
            Self::Convolve(Convolve { from, .. })
            | Self::Delay(Delay { from, .. })
            | Self::Remember(from) => [from.q, from.k, from.v].contains(&value),
        }
    }

    /// The value that it changes, if any.
    pub fn writes(&self) -> Option<Value> {
        match *self {
            Self::KvWrite(_) | Self::Remember(_) | Self::Route(_) | Self::Sample(_) => None,
            Self::Embed(Embed { out, .. })
            | Self::Norm(Norm { out, .. })
            | Self::MatMul(MatMul { out, .. })
            | Self::ExpertMatMul(MatMul { out, .. })
            | Self::ExpertSum(ExpertSum { out, .. })
            | Self::Attention(Attention { out, .. })
            | Self::SwiGlu(SwiGlu { out, .. })
            | Self::HeadNorm(HeadNorm { value: out, .. })
            | Self::Add(Add { into: out, .. })
            | Self::Affine(Affine { value: out, .. })
            | Self::Convolve(Convolve { out, .. })
            | Self::Delay(Delay { out, .. })
            | Self::Gelu(out)
            | Self::Rope(out) => Some(out),
        }
    }

    /// The tensor that it is named for, if any.
    pub fn weight(&self) -> Option<TensorId> {
        match *self {
            Self::Embed(Embed { table: weight, .. })
            | Self::Norm(Norm { weight, .. })
            | Self::HeadNorm(HeadNorm { weight, .. })
            | Self::Affine(Affine { scale: weight, .. })
            | Self::Convolve(Convolve { mixing: weight, .. })
            | Self::MatMul(MatMul { weight, .. })
            | Self::ExpertMatMul(MatMul { weight, .. }) => Some(weight),
            _ => None,
        }
    }

    /// Every tensor that it reads: [`Self::weight`], and then any other.
    pub fn tensors(&self) -> impl Iterator<Item = TensorId> + use<> {
        let other = match *self {
            Self::MatMul(MatMul { bias: other, .. })
            | Self::Add(Add { scales: other, .. })
            | Self::Route(Route { balance: other, .. }) => other,
            Self::Affine(Affine { bias: other, .. })
            | Self::Convolve(Convolve { channels: other, .. }) => Some(other),
            _ => None,
        };
        self.weight().into_iter().chain(other)
    }
}
