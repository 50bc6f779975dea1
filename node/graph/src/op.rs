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

use lazaret_registry::OpKind;

use crate::{TensorId, Value};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Op {
    Embed(Embed),
    Norm(Norm),
    MatMul(MatMul),
    HeadNorm(HeadNorm),
    /// Rotates every head of the value in place, by [`crate::Graph::rope`].
    Rope(Value),
    KvWrite(KvWrite),
    Attention(Attention),
    Add(Add),
    SwiGlu(SwiGlu),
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
            Self::Norm(_) => OpKind::Norm,
            Self::MatMul(_) => OpKind::MatMul,
            Self::HeadNorm(_) => OpKind::HeadNorm,
            Self::Rope(_) => OpKind::Rope,
            Self::KvWrite(_) => OpKind::KvWrite,
            Self::Attention(_) => OpKind::Attention,
            Self::Add(_) => OpKind::Add,
            Self::SwiGlu(_) => OpKind::SwiGlu,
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
            | Self::Rope(a)
            | Self::Sample(a) => a == value,
            Self::KvWrite(KvWrite { k: a, v: b, .. })
            | Self::Add(Add { value: a, into: b })
            | Self::SwiGlu(SwiGlu { gate: a, up: b, .. }) => a == value || b == value,
        }
    }

    /// The value that it changes, if any.
    pub fn writes(&self) -> Option<Value> {
        match *self {
            Self::KvWrite(_) | Self::Route(_) | Self::Sample(_) => None,
            Self::Embed(Embed { out, .. })
            | Self::Norm(Norm { out, .. })
            | Self::MatMul(MatMul { out, .. })
            | Self::ExpertMatMul(MatMul { out, .. })
            | Self::ExpertSum(ExpertSum { out, .. })
            | Self::Attention(Attention { out, .. })
            | Self::SwiGlu(SwiGlu { out, .. })
            | Self::HeadNorm(HeadNorm { value: out, .. })
            | Self::Add(Add { into: out, .. })
            | Self::Rope(out) => Some(out),
        }
    }

    /// The tensor that it is named for, if any.
    pub fn weight(&self) -> Option<TensorId> {
        match *self {
            Self::Embed(Embed { table: weight, .. })
            | Self::Norm(Norm { weight, .. })
            | Self::HeadNorm(HeadNorm { weight, .. })
            | Self::MatMul(MatMul { weight, .. })
            | Self::ExpertMatMul(MatMul { weight, .. }) => Some(weight),
            _ => None,
        }
    }
}
