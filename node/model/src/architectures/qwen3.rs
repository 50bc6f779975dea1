//! Qwen3: Llama's layer, with a norm on each head of Q and K.

use lazaret_graph::RopePairing;

use super::Architecture;
use crate::decoder::AttentionStyle;

pub(super) const ARCHITECTURE: Architecture = Architecture {
    name: "qwen3",
    model_types: &["qwen3"],
    gguf_pairing: RopePairing::Halves,
    layer: |layer| {
        layer.attention(AttentionStyle { qkv_bias: false, head_norms: true })?;
        layer.feed_forward()
    },
};
