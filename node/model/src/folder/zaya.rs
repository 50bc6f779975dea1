//! ZAYA1 as transformers saves it differs from the other folders, and from its own GGUF files, in
//! more than names. This puts its settings and tensors in the form that the rest of the crate reads.

use lazaret_graph::Tensor;
use serde_json::{Value, json};

use super::tensors::Tensors;
use crate::Problem;
use crate::config::Config;
use crate::error::require;
use crate::settings::Settings;

/// The settings, with transformers' defaults for this model and RoPE's where others have them.
pub(super) fn settings(mut settings: Settings) -> Result<Settings, Problem> {
    for (key, supported) in [("cca_time0", 2), ("cca_time1", 2)] {
        settings.only(key, supported)?;
    }
    settings.only("attention_bias", false)?;
    settings.only("lm_head_bias", false)?;
    // Sliding layers have a RoPE base of their own.
    let layers: Vec<String> = settings.or("layer_types", Vec::new())?;
    if let Some(other) = layers.iter().find(|&kind| kind != "hybrid") {
        return Err(Problem::unsupported("layer type", other, ["hybrid"]));
    }
    let missing = || Problem::Missing { what: "setting", name: "rope_parameters.hybrid".into() };
    let rope = match settings.value("rope_parameters") {
        Some(by_layer_type) => by_layer_type.get("hybrid").ok_or_else(missing)?.clone(),
        None => json!({ "rope_theta": 5e6, "partial_rotary_factor": 0.5 }),
    };
    settings.0.insert("rope_parameters".into(), rope);
    settings.0.remove("partial_rotary_factor");
    let defaults: [(&str, Value); 8] = [
        ("tie_word_embeddings", true.into()),
        ("rms_norm_eps", 1e-5.into()),
        ("head_dim", 128.into()),
        ("num_key_value_heads", 2.into()),
        ("num_experts", 16.into()),
        ("num_experts_per_tok", 1.into()),
        ("moe_intermediate_size", 2048.into()),
        ("router_hidden_size", 256.into()),
    ];
    for (key, default) in defaults {
        settings.0.entry(key).or_insert(default);
    }
    Ok(settings)
}

/// The tensors of a layer that only need another name.
const RENAMED: [(&str, &str); 6] = [
    ("self_attn.qkv_proj.q_proj.weight", "self_attn.q_proj.weight"),
    ("self_attn.qkv_proj.k_proj.weight", "self_attn.k_proj.weight"),
    ("self_attn.qk_norm.temp", "self_attn.qk_norm.weight"),
    ("mlp.gate.down_proj.weight", "mlp.gate.weight"),
    ("mlp.gate.down_proj.bias", "mlp.gate.bias"),
    ("mlp.gate.balancing_biases", "mlp.gate.balancing.bias"),
];

pub(super) fn regularise(tensors: &mut Tensors, config: &Config) -> Result<(), Problem> {
    let model = if tensors.is_bare { "" } else { "model." };
    let mut scope = Scope { tensors, prefix: model.to_owned() };
    scope.rename("input_hidden_states_scale", "input_hidden_states.weight")?;
    scope.rename("input_hidden_states_bias", "input_hidden_states.bias")?;
    for layer in 0..config.layers {
        scope.prefix = format!("{model}layers.{layer}.");
        RENAMED.into_iter().try_for_each(|(from, to)| scope.rename(from, to))?;
        if layer > 0 {
            scope.rename("mlp.gate.router_states_scale", "mlp.gate.router_states.weight")?;
        }
        scope.join_values(config)?;
        scope.reorder_convolutions(config)?;
        scope.fold_biases("post_attention_residual_scale", config.hidden)?;
        scope.fold_biases("post_mlp_residual_scale", config.hidden)?;
    }
    Ok(())
}

/// The tensors whose names start alike.
struct Scope<'a> {
    tensors: &'a mut Tensors,
    prefix: String,
}

impl Scope<'_> {
    /// V is the rows for this position above those for the next.
    fn join_values(&mut self, config: &Config) -> Result<(), Problem> {
        let shape = [1, config.kv_heads * config.head_dim / 2, config.hidden];
        let current = self.take("self_attn.qkv_proj.v_proj_current.weight", shape)?;
        let delayed = self.take("self_attn.qkv_proj.v_proj_delayed.weight", shape)?;
        require!(current.kind == delayed.kind, "the tensors {current:?} and {delayed:?} differ");
        let data = [current.data, delayed.data].concat().into();
        self.put("self_attn.v_proj.weight", Tensor { rows: 2 * current.rows, data, ..current })
    }

    /// Torch keeps a convolution as `[output][input][tap]`.
    fn reorder_convolutions(&mut self, config: &Config) -> Result<(), Problem> {
        const TAPS: &str = "self_attn.qkv_proj.conv_qk_depthwise.weight";
        const MIXING: &str = "self_attn.qkv_proj.conv_qk_grouped.weight";
        let (heads, dim) = (config.heads + config.kv_heads, config.head_dim);
        let taps = self.take(TAPS, [heads * dim, 1, 2])?;
        self.put(TAPS, Tensor { matrices: 1, rows: heads * dim, ..taps })?;
        let mixing = self.take(MIXING, [heads * dim, dim, 2])?;
        let floats = mixing.to_f32();
        let by_tap: Vec<f32> =
            (0..2).flat_map(|tap| floats[tap..].iter().step_by(2)).copied().collect();
        self.put(MIXING, Tensor::of_floats(mixing.name, [2 * heads, dim, dim], &by_tap))
    }

    /// `(update + a) * s + (residual + b) * t` has one bias, `a * s + b * t`.
    fn fold_biases(&mut self, module: &str, width: usize) -> Result<(), Problem> {
        let mut folded = vec![0.0; width];
        for term in ["hidden_states", "residual"] {
            let scale = self.take(&format!("{module}.{term}_scale"), [1, 1, width])?;
            let bias = self.take(&format!("{module}.{term}_bias"), [1, 1, width])?;
            for ((sum, scale), bias) in folded.iter_mut().zip(scale.to_f32()).zip(bias.to_f32()) {
                *sum += bias * scale;
            }
            self.put(&format!("{module}.{term}.weight"), scale)?;
        }
        let name = format!("{module}.residual.bias");
        self.put(&name, Tensor::of_floats(name.clone(), [1, 1, width], &folded))
    }

    fn rename(&mut self, from: &str, to: &str) -> Result<(), Problem> {
        let tensor = self.tensors.required(format!("{}{from}", self.prefix))?;
        self.put(to, tensor)
    }

    fn take(&mut self, name: &str, shape: [usize; 3]) -> Result<Tensor, Problem> {
        let tensor = self.tensors.required(format!("{}{name}", self.prefix))?;
        crate::weights::check_shape(&tensor, shape)?;
        Ok(tensor)
    }

    fn put(&mut self, name: &str, tensor: Tensor) -> Result<(), Problem> {
        self.tensors.insert(format!("{}{name}", self.prefix), tensor)
    }
}
