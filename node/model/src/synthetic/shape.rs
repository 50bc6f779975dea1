//! The sizes of a random model. The presets are those of `tools/synth_gguf.py`.

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Shape {
    /// `llama`, `qwen2`, `qwen3`, `qwen3moe` or `zaya1`.
    pub architecture: &'static str,
    pub layers: usize,
    pub hidden: usize,
    pub heads: usize,
    pub kv_heads: usize,
    pub head_dim: usize,
    /// The width of the feed-forward block, or of one expert.
    pub ffn: usize,
    pub vocab: usize,
    /// Whether the embedding is also the output matrix.
    pub tied: bool,
    pub experts: usize,
    pub experts_used: usize,
    /// The width of ZAYA1's router.
    pub router: usize,
    pub trained_context: usize,
    pub rope_base: f64,
}

impl Shape {
    pub const TINY_QWEN3: Self = Self {
        architecture: "qwen3",
        layers: 2,
        hidden: 256,
        heads: 4,
        kv_heads: 2,
        head_dim: 128,
        ffn: 512,
        vocab: 2048,
        tied: true,
        experts: 0,
        experts_used: 0,
        router: 0,
        trained_context: 40960,
        rope_base: 1e6,
    };
    pub const TINY_QWEN3MOE: Self = Self {
        architecture: "qwen3moe",
        heads: 8,
        kv_heads: 1,
        ffn: 256,
        tied: false,
        experts: 16,
        experts_used: 4,
        ..Self::TINY_QWEN3
    };
    pub const TINY_QWEN2: Self = Self { architecture: "qwen2", head_dim: 64, ..Self::TINY_QWEN3 };
    pub const TINY_LLAMA: Self = Self {
        architecture: "llama",
        kv_heads: 1,
        tied: false,
        rope_base: 1e4,
        ..Self::TINY_QWEN2
    };
    pub const TINY_ZAYA1: Self = Self {
        architecture: "zaya1",
        head_dim: 64,
        ffn: 256,
        experts: 4,
        experts_used: 1,
        router: 64,
        rope_base: 5e6,
        ..Self::TINY_QWEN3
    };
    /// One of each architecture.
    pub const TINY: [Self; 5] = [
        Self::TINY_LLAMA,
        Self::TINY_QWEN2,
        Self::TINY_QWEN3,
        Self::TINY_QWEN3MOE,
        Self::TINY_ZAYA1,
    ];

    pub const QWEN3_0_6B: Self = Self {
        layers: 28,
        hidden: 1024,
        heads: 16,
        kv_heads: 8,
        ffn: 3072,
        vocab: 151_936,
        ..Self::TINY_QWEN3
    };
    pub const QWEN3_4B: Self =
        Self { layers: 36, hidden: 2560, heads: 32, ffn: 9728, ..Self::QWEN3_0_6B };
    pub const QWEN3_CODER_30B_A3B: Self = Self {
        layers: 48,
        hidden: 2048,
        heads: 32,
        kv_heads: 4,
        ffn: 768,
        vocab: 151_936,
        experts: 128,
        experts_used: 8,
        rope_base: 1e7,
        ..Self::TINY_QWEN3MOE
    };
    pub const ZAYA1_8B: Self = Self {
        layers: 40,
        hidden: 2048,
        heads: 8,
        head_dim: 128,
        ffn: 2048,
        vocab: 262_272,
        experts: 16,
        router: 256,
        ..Self::TINY_ZAYA1
    };
    pub const LLAMA_3_8B: Self = Self {
        layers: 32,
        hidden: 4096,
        heads: 32,
        kv_heads: 8,
        head_dim: 128,
        ffn: 14336,
        vocab: 128_256,
        rope_base: 5e5,
        ..Self::TINY_LLAMA
    };
}
