//! Zyphra's ZAYA1.

use lazaret_graph::RopePairing;

use super::Architecture;

pub(crate) const ARCHITECTURE: Architecture = Architecture {
    name: "zaya1",
    model_types: &["zaya"],
    gguf_pairing: RopePairing::Halves,
    layer: |layer| {
        layer.scale_embedding()?;
        layer.convolved_attention()?;
        layer.balanced_experts()
    },
};
