//! The CPU's tuned variants, most preferred first. A name that the GPU's table has too stands for
//! the same idea. One family of products, `matvec`, serves any number of rows in either role.

use crate::Covers::{self, *};
use crate::OpKind::{Attention, MatMul};
use crate::Stage::{self, Generated, Prompt};
use crate::Variant;

/// Needs no feature: each has code for every instruction set, and for none.
const fn anywhere(
    name: &'static str,
    stages: &'static [Stage],
    covers: &'static [Covers],
    fallback: &'static str,
    summary: &'static str,
) -> Variant {
    Variant { name, summary, stages, covers, needs: &[], builds_on: None, fallback: Some(fallback) }
}

const fn product(
    name: &'static str,
    covers: &'static [Covers],
    fallback: &'static str,
    summary: &'static str,
) -> Variant {
    Variant { builds_on: Some("matvec"), ..anywhere(name, Stage::ALL, covers, fallback, summary) }
}

#[rustfmt::skip]
pub(crate) const TUNED: &[Variant] = &[
    product("matvec_qkv", &[Qkv], "matvec", "Q, K and V from one rounding of their input"),
    product("matvec_swiglu", &[GateUp], "matvec", "Gate, up and SwiGLU, with neither product stored"),
    product("matvec_residual", &[ProductAdd], "matvec", "A product added straight to the residual"),
    product("matvec_experts_up", &[ExpertsUp], "plain_expert_matmul",
        "Groups rows by expert, then gate, up and SwiGLU for all experts at once"),
    product("matvec_experts_down", &[ExpertsDown], "plain_expert_matmul",
        "All experts' down products at once, then their sum and the residual"),
    anywhere("matvec", Stage::ALL, &[One(MatMul)], "plain_matmul",
        "Matrix product in vector registers, with exact int8 sums on quantised weights"),

    anywhere("rope_store", &[Prompt, Generated], &[RopeStore], "plain_rope",
        "Q and K norms, RoPE and the cache write in one pass"),
    anywhere("decode_split", &[Generated], &[One(Attention)], "grouped_attention",
        "Attention split along the cache, across threads"),
    anywhere("flash_attention", &[Prompt], &[One(Attention)], "grouped_attention",
        "Attention in which a tile of prompt rows shares one read of the cache"),
    anywhere("grouped_attention", &[Prompt, Generated], &[One(Attention)], "plain_attention",
        "Attention in which a group of query heads shares one read of the cache"),
];
