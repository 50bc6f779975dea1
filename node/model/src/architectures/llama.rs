//! Llama 2 and 3, Mistral and SmolLM: grouped-query attention, then a gated feed-forward block.

use lazaret_graph::RopePairing;

use super::Architecture;
use crate::decoder::AttentionStyle;

pub(super) const ARCHITECTURE: Architecture = Architecture {
    name: "llama",
    model_types: &["llama", "mistral"],
    gguf_pairing: RopePairing::Neighbours,
    layer: |layer| {
        layer.attention(AttentionStyle { qkv_bias: false, head_norms: false })?;
        layer.feed_forward()
    },
};
