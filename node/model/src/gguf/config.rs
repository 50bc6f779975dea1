//! A model's sizes from GGUF's keys.

use super::Tensors;
use crate::Problem;
use crate::architectures::Architecture;
use crate::config::Config;
use crate::error::require;
use crate::rope::{RopeConfig, Scaling, Yarn};
use crate::settings::Settings;

pub(super) fn read(
    settings: &Settings,
    architecture: &Architecture,
    tensors: &mut Tensors,
) -> Result<Config, Problem> {
    let key = |name: &str| format!("{}.{name}", architecture.name);
    let hidden: usize = settings.required(&key("embedding_length"))?;
    let heads: usize = settings.required(&key("attention.head_count"))?;
    let head_dim = settings.or(&key("attention.key_length"), hidden / heads.max(1))?;
    settings.only(&key("attention.value_length"), head_dim)?;
    let mut router = 0;
    if architecture.is_zaya() {
        router = settings.required(&key("router_hidden_size"))?;
        settings.only(&key("ssm.conv_kernel"), 2)?;
        // Sliding layers have a RoPE base of their own.
        settings.only(&key("attention.sliding_window"), 0)?;
    } else {
        settings.only(&key("rope.dimension_count"), head_dim)?;
    }
    settings.only(&key("attention.causal"), true)?;
    let context = settings.required(&key("context_length"))?;
    let experts = settings.or(&key("expert_count"), 0)?;
    let ffn = match settings.optional(&key("expert_feed_forward_length"))? {
        Some(width) if experts > 0 => width,
        _ => settings.required(&key("feed_forward_length"))?,
    };

    const EMBEDDING: &str = "token_embd.weight";
    let missing = || Problem::Missing { what: "tensor", name: EMBEDDING.into() };
    let vocab = tensors.0.get(EMBEDDING).ok_or_else(missing)?.rows;
    let mut divisors = Vec::new();
    if let Some(factors) = tensors.0.remove("rope_freqs.weight") {
        let shape = [factors.matrices, factors.rows, factors.cols];
        require!(shape == [1, 1, head_dim / 2], "its RoPE factors have the shape {shape:?}");
        divisors = factors.to_f32();
    }

    Ok(Config {
        layers: settings.required(&key("block_count"))?,
        hidden,
        heads,
        kv_heads: settings.or(&key("attention.head_count_kv"), heads)?,
        head_dim,
        ffn,
        vocab,
        epsilon: settings.required(&key("attention.layer_norm_rms_epsilon"))?,
        experts,
        experts_used: settings.or(&key("expert_used_count"), 0)?,
        renormalise: settings.or(&key("expert_weights_norm"), true)?,
        router,
        context,
        sliding_window: settings.optional(&key("attention.sliding_window"))?,
        rope: RopeConfig {
            pairing: architecture.gguf_pairing,
            turned: settings.or(&key("rope.dimension_count"), head_dim)?,
            base: settings.or(&key("rope.freq_base"), 10_000.0)?,
            scaling: scaling(settings, architecture, context)?,
            divisors,
        },
    })
}

fn scaling(
    settings: &Settings,
    architecture: &Architecture,
    context: usize,
) -> Result<Scaling, Problem> {
    let key = |name: &str| format!("{}.rope.scaling.{name}", architecture.name);
    let older = settings.or(&format!("{}.rope.scale_linear", architecture.name), 0.0)?;
    let factor = settings.or(&key("factor"), older)?;
    // A factor with no type is linear, and a factor of zero is none.
    match settings.or(&key("type"), "linear".to_owned())?.as_str() {
        "none" => Ok(Scaling::None),
        "linear" | "yarn" if factor == 0.0 => Ok(Scaling::None),
        "linear" => Ok(Scaling::Linear { factor }),
        "yarn" => {
            settings.only(&key("yarn_log_multiplier"), 0)?;
            settings.only(&key("yarn_ext_factor"), 1)?;
            let usual = Yarn::new(factor, settings.or(&key("original_context_length"), context)?);
            Ok(Scaling::Yarn(Yarn {
                fast_turns: settings.or(&key("yarn_beta_fast"), usual.fast_turns)?,
                slow_turns: settings.or(&key("yarn_beta_slow"), usual.slow_turns)?,
                magnitude: settings.or(&key("yarn_attn_factor"), usual.magnitude)?
                    * settings.or(&key("attn_factor"), 1.0)?,
                ..usual
            }))
        }
        other => Err(Problem::unsupported("RoPE scaling", other, ["linear", "yarn"])),
    }
}
