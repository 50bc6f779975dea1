//! What the registry says of one variant.

use serde::{Deserialize, Serialize};

/// The kinds of operation that an architecture is written in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum OpKind {
    Embed,
    Affine,
    Norm,
    MatMul,
    HeadNorm,
    Convolve,
    Delay,
    Remember,
    Rope,
    KvWrite,
    Attention,
    Add,
    SwiGlu,
    Gelu,
    Route,
    ExpertMatMul,
    ExpertSum,
    Sample,
}

/// The part of a plan that a variant may serve in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    /// The layers, for rows of a prompt.
    Prompt,
    /// The layers, for generated tokens.
    Generated,
    /// From the last layer to a token, for the few rows of either role that want one.
    Head,
}

impl Stage {
    pub const ALL: &[Self] = &[Self::Prompt, Self::Generated, Self::Head];
}

/// Something that a device may offer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Feature {
    /// `VK_KHR_cooperative_matrix`, with f16 operands and f32 sums.
    Matrices,
    /// Part of the model runs on the CPU, whose variants need nothing.
    Cpu,
}

/// The run of operations that a variant takes at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Covers {
    One(OpKind),
    /// Three products of one input.
    Qkv,
    /// Two products of one input, and the SwiGLU of their results.
    GateUp,
    /// A product, and its addition to the residual.
    ProductAdd,
    /// The same, and the norm of the new residual.
    ProductAddNorm,
    /// The Q and K norms, where the model has them, both rotations and the write to the cache.
    RopeStore,
    /// The same, and the attention that follows.
    RopeAttention,
    /// The choice of experts, their gate and up products and the SwiGLU.
    ExpertsUp,
    /// The experts' down products, their weighted sum and its addition to the residual.
    ExpertsDown,
    /// The same, and the norm of the new residual.
    ExpertsDownNorm,
    /// The convolutions over Q and K, the delay of V and the write to the history.
    ConvolveQkv,
    /// A router's norm and its three products, perhaps after the addition that makes its state.
    RouterMlp,
}

/// One way to run some operations. Its name is an API: it outlives any rewrite of its code.
#[derive(Debug, PartialEq, Eq)]
pub struct Variant {
    pub name: &'static str,
    pub summary: &'static str,
    pub stages: &'static [Stage],
    /// The runs that it can take, longest first.
    pub covers: &'static [Covers],
    pub needs: &'static [Feature],
    /// A variant whose code this one shares, and which takes it along when it is turned off.
    pub builds_on: Option<&'static str>,
    /// The variant that takes its main operation when it is off. A plain variant has none.
    pub fallback: Option<&'static str>,
}

impl Variant {
    /// Plain variants need nothing of a device and cannot be turned off.
    pub fn is_plain(&self) -> bool {
        self.fallback.is_none()
    }
}
