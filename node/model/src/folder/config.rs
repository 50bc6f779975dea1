//! A model's sizes from `config.json`, as transformers 4 and 5 write it.

use lazaret_graph::RopePairing;
use serde_json::{Value, json};

use crate::Problem;
use crate::architectures::Architecture;
use crate::config::Config;
use crate::rope::{RopeConfig, Scaling, Yarn};
use crate::settings::Settings;

pub(super) fn architecture(settings: &Settings) -> Result<&'static Architecture, Problem> {
    Architecture::of_model_type(&settings.required::<String>("model_type")?)
}

pub(super) fn read(settings: &Settings, architecture: &Architecture) -> Result<Config, Problem> {
    let model_type: String = settings.required("model_type")?;
    if let Some(quantisation) = settings.value("quantization_config") {
        let method = quantisation["quant_method"].as_str().unwrap_or("unnamed");
        return Err(Problem::unsupported("quantisation", method, ["those of GGUF files"]));
    }
    settings.only("hidden_act", "silu")?;
    settings.only("partial_rotary_factor", 1)?;
    settings.only("decoder_sparse_step", 1)?;
    settings.only("mlp_only_layers", json!([]))?;

    let hidden: usize = settings.required("hidden_size")?;
    let heads: usize = settings.required("num_attention_heads")?;
    let context = settings.required("max_position_embeddings")?;
    let experts = settings.or("num_experts", settings.or("num_local_experts", 0)?)?;
    let head_dim = settings.or("head_dim", hidden / heads.max(1))?;
    Ok(Config {
        layers: settings.required("num_hidden_layers")?,
        hidden,
        heads,
        kv_heads: settings.or("num_key_value_heads", heads)?,
        head_dim,
        ffn: settings.required(if experts > 0 {
            "moe_intermediate_size"
        } else {
            "intermediate_size"
        })?,
        vocab: settings.required("vocab_size")?,
        epsilon: settings.or("rms_norm_eps", 1e-6)?,
        experts,
        experts_used: if experts > 0 { settings.required("num_experts_per_tok")? } else { 0 },
        renormalise: settings.or("norm_topk_prob", false)?,
        router: if architecture.is_zaya() { settings.required("router_hidden_size")? } else { 0 },
        context,
        sliding_window: sliding_window(settings, &model_type)?,
        rope: rope(settings, architecture, context, head_dim)?,
    })
}

/// Mistral has a window unless it says null. Qwen states one even when it is switched off.
fn sliding_window(settings: &Settings, model_type: &str) -> Result<Option<usize>, Problem> {
    const USUAL: usize = 4096;
    match settings.or("use_sliding_window", model_type == "mistral")? {
        true if settings.0.contains_key("sliding_window") => settings.optional("sliding_window"),
        true => Ok(Some(USUAL)),
        false => Ok(None),
    }
}

fn rope(
    settings: &Settings,
    architecture: &Architecture,
    context: usize,
    head_dim: usize,
) -> Result<RopeConfig, Problem> {
    // Transformers 5 writes `rope_parameters`. A `rope_scaling` added beside it overrides it.
    let mut rope = Settings(settings.or("rope_parameters", Default::default())?);
    let added = Settings(settings.or("rope_scaling", Default::default())?);
    let kind =
        [&added, &rope].iter().find_map(|s| s.value("rope_type").or(s.value("type"))).cloned();
    rope.0.extend(added.0);
    if !architecture.is_zaya() {
        rope.only("partial_rotary_factor", 1)?;
    }
    let turned = (head_dim as f64 * rope.or("partial_rotary_factor", 1.0)?) as usize;

    let original_context = rope.or("original_max_position_embeddings", context)?;
    let scaling = match kind.as_ref().map_or(Some("default"), Value::as_str) {
        Some("default") if kind.is_some() || rope.value("factor").is_none() => Scaling::None,
        Some("default") => {
            return Err(Problem::Missing { what: "setting", name: "rope_type".into() });
        }
        Some("linear") => Scaling::Linear { factor: rope.required("factor")? },
        Some("llama3") => Scaling::Llama3 {
            factor: rope.required("factor")?,
            original_context,
            low_turns: rope.required("low_freq_factor")?,
            high_turns: rope.required("high_freq_factor")?,
        },
        Some("yarn") => {
            let factor = rope.or("factor", context as f64 / original_context as f64)?;
            let usual = Yarn::new(factor, original_context);
            let magnitude = match (rope.or("mscale", 0.0)?, rope.or("mscale_all_dim", 0.0)?) {
                (0.0, _) | (_, 0.0) => usual.magnitude,
                (over, under) => Yarn::magnitude(factor, over) / Yarn::magnitude(factor, under),
            };
            Scaling::Yarn(Yarn {
                fast_turns: rope.or("beta_fast", usual.fast_turns)?,
                slow_turns: rope.or("beta_slow", usual.slow_turns)?,
                magnitude: rope.or("attention_factor", magnitude)?,
                truncate: rope.or("truncate", true)?,
                ..usual
            })
        }
        other => {
            let supported = ["linear", "llama3", "yarn"];
            return Err(Problem::unsupported(
                "RoPE scaling",
                other.unwrap_or("unnamed"),
                supported,
            ));
        }
    };
    let base = rope.or("rope_theta", settings.or("rope_theta", 10_000.0)?)?;
    Ok(RopeConfig { pairing: RopePairing::Halves, turned, base, scaling, divisors: Vec::new() })
}
