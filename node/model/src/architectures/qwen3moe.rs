//! Qwen3's mixtures of experts, such as Qwen3-Coder-30B-A3B.

use lazaret_graph::RopePairing;

use super::Architecture;
use crate::decoder::AttentionStyle;

pub(super) const ARCHITECTURE: Architecture = Architecture {
    name: "qwen3moe",
    model_types: &["qwen3_moe"],
    gguf_pairing: RopePairing::Halves,
    layer: |layer| {
        layer.attention(AttentionStyle { qkv_bias: false, head_norms: true })?;
        layer.mixture_of_experts()
    },
};
