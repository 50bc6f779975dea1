//! Qwen2 and Qwen2.5: Llama's layer, with biases on Q, K and V.

use lazaret_graph::RopePairing;

use super::Architecture;
use crate::decoder::AttentionStyle;

pub(super) const ARCHITECTURE: Architecture = Architecture {
    name: "qwen2",
    model_types: &["qwen2"],
    gguf_pairing: RopePairing::Halves,
    layer: |layer| {
        layer.attention(AttentionStyle { qkv_bias: true, head_norms: false })?;
        layer.feed_forward()
    },
};
