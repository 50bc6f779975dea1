//! The GPU's tuned variants, most preferred first.
//!
//! Products come in two families. `gemm` multiplies f16 tiles on matrix units, and takes prompts.
//! `matvec` streams weights past a few rows of int8 activations: it takes generated tokens, and
//! prompts too where there are no matrix units.

use crate::Covers::{self, *};
use crate::Feature::{self, Matrices};
use crate::OpKind::{Attention, MatMul, Norm};
use crate::Stage::{self, Generated, Prompt};
use crate::Variant;

const fn tuned(
    name: &'static str,
    stages: &'static [Stage],
    covers: &'static [Covers],
    needs: &'static [Feature],
    fallback: &'static str,
    summary: &'static str,
) -> Variant {
    Variant { name, summary, stages, covers, needs, builds_on: None, fallback: Some(fallback) }
}

const fn gemm(
    name: &'static str,
    covers: &'static [Covers],
    fallback: &'static str,
    summary: &'static str,
) -> Variant {
    let variant = tuned(name, &[Prompt], covers, &[Matrices], fallback, summary);
    Variant { builds_on: Some("gemm"), ..variant }
}

const fn matvec(
    name: &'static str,
    covers: &'static [Covers],
    fallback: &'static str,
    summary: &'static str,
) -> Variant {
    Variant { builds_on: Some("matvec"), ..tuned(name, Stage::ALL, covers, &[], fallback, summary) }
}

#[rustfmt::skip]
pub(crate) const TUNED: &[Variant] = &[
    tuned("convolve_qkv", &[Prompt, Generated], &[ConvolveQkv], &[], "plain_convolve",
        "ZAYA1's convolutions over Q and K, its delay of V and the history in one dispatch"),
    tuned("router_mlp", &[Prompt, Generated], &[RouterMlp], &[], "plain_gelu",
        "ZAYA1's router, from its state to its logits, in one dispatch"),

    gemm("gemm_qkv", &[Qkv], "gemm", "Q, K and V in one tiled product"),
    gemm("gemm_swiglu", &[GateUp], "gemm", "Gate, up and SwiGLU in one tiled product"),
    gemm("gemm_residual", &[ProductAdd], "gemm", "A tiled product added straight to the residual"),
    gemm("gemm_experts_up", &[ExpertsUp], "matvec_experts_up",
        "Sorts rows by expert, then gate, up and SwiGLU as one grouped product"),
    gemm("gemm_experts_down", &[ExpertsDown], "matvec_experts_down",
        "The experts' down products as one grouped product"),
    tuned("gemm", &[Prompt], &[One(MatMul)], &[Matrices], "matvec",
        "Matrix product in f16 tiles on cooperative matrices"),

    matvec("matvec_qkv", &[Qkv], "matvec", "Q, K and V in one dispatch"),
    matvec("matvec_swiglu", &[GateUp], "matvec", "Gate, up and SwiGLU in one dispatch"),
    matvec("matvec_residual", &[ProductAddNorm, ProductAdd], "matvec",
        "A product, its addition to the residual and the next norm in one dispatch"),
    matvec("matvec_experts_up", &[ExpertsUp], "plain_expert_matmul",
        "Chooses experts and runs gate, up and SwiGLU for all of them in one dispatch"),
    matvec("matvec_experts_down", &[ExpertsDownNorm, ExpertsDown], "plain_expert_matmul",
        "All chosen experts' down products, their sum, the residual and the next norm"),
    tuned("matvec", Stage::ALL, &[One(MatMul)], &[], "plain_matmul",
        "Matrix product for few rows, with exact int8 sums on quantised weights"),
    tuned("norm_pack", Stage::ALL, &[One(Norm)], &[], "plain_norm",
        "RMS norm written in the form that the next product reads"),

    Variant {
        builds_on: Some("decode_split"),
        ..tuned("decode_split_rope", &[Generated], &[RopeAttention], &[], "decode_split",
            "decode_split that also does the Q and K norms, RoPE and the cache write")
    },
    tuned("rope_store", &[Prompt, Generated], &[RopeStore], &[], "plain_rope",
        "Q and K norms, RoPE and the cache write in one dispatch"),
    tuned("decode_split", &[Generated], &[One(Attention)], &[], "grouped_attention",
        "Attention split along the cache, merged in a second dispatch"),
    tuned("flash_attention", &[Prompt], &[One(Attention)], &[Matrices], "grouped_attention",
        "Attention for tiles of prompt rows on cooperative matrices"),
    tuned("grouped_attention", &[Prompt, Generated], &[One(Attention)], &[], "plain_attention",
        "Attention in which a group of query heads shares one read of the cache"),
];
