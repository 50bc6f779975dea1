//! The plain variants: one for each operation, on both back ends, in `f32` and never off.

use crate::{Covers::One, OpKind::*, Stage, Variant};

const fn plain(
    name: &'static str,
    covers: &'static [crate::Covers],
    summary: &'static str,
) -> Variant {
    Variant {
        name,
        summary,
        stages: Stage::ALL,
        covers,
        needs: &[],
        builds_on: None,
        fallback: None,
    }
}

pub(crate) const PLAIN: &[Variant] = &[
    plain("plain_embed", &[One(Embed)], "Looks up each token's embedding"),
    plain("plain_affine", &[One(Affine)], "Shifts and scales each column"),
    plain("plain_norm", &[One(Norm)], "RMS norm of a row"),
    plain("plain_matmul", &[One(MatMul)], "Matrix product on f32 activations"),
    plain("plain_head_norm", &[One(HeadNorm)], "RMS norm of each head"),
    plain(
        "plain_convolve",
        &[One(Convolve)],
        "Causal convolutions over Q or K, and each head's norm",
    ),
    plain("plain_delay", &[One(Delay)], "Takes half of V from the previous token"),
    plain("plain_remember", &[One(Remember)], "Stores Q, K and V in their page's history"),
    plain("plain_rope", &[One(Rope)], "Rotates each head by its position"),
    plain("plain_kv_write", &[One(KvWrite)], "Stores K and V in the cache"),
    plain("plain_attention", &[One(Attention)], "Attention, one head of one row at a time"),
    plain("plain_add", &[One(Add)], "Adds to the residual"),
    plain("plain_swiglu", &[One(SwiGlu)], "SiLU of the gate, times the up product"),
    plain("plain_gelu", &[One(Gelu)], "GELU of each element"),
    plain("plain_route", &[One(Route)], "Chooses each row's experts and their weights"),
    plain("plain_expert_matmul", &[One(ExpertMatMul)], "Product with each chosen expert"),
    plain("plain_expert_sum", &[One(ExpertSum)], "Weighted sum of the experts, in router rank"),
    plain("plain_sample", &[One(Sample)], "Draws a token from the logits"),
];
