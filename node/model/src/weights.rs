//! What an architecture asks of a file: tensors, by the part that they play.

use lazaret_graph::Tensor;

use crate::Problem;
use crate::error::require;

/// A part's name in each format, less the layer's prefix and `.weight` or `.bias`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Part {
    pub gguf: &'static str,
    pub transformers: &'static str,
}

const fn part(gguf: &'static str, transformers: &'static str) -> Part {
    Part { gguf, transformers }
}

pub(crate) const EMBEDDING: Part = part("token_embd", "model.embed_tokens");
pub(crate) const OUTPUT_NORM: Part = part("output_norm", "model.norm");
pub(crate) const OUTPUT: Part = part("output", "lm_head");
pub(crate) const ATTENTION_NORM: Part = part("attn_norm", "input_layernorm");
pub(crate) const Q: Part = part("attn_q", "self_attn.q_proj");
pub(crate) const K: Part = part("attn_k", "self_attn.k_proj");
pub(crate) const V: Part = part("attn_v", "self_attn.v_proj");
pub(crate) const Q_NORM: Part = part("attn_q_norm", "self_attn.q_norm");
pub(crate) const K_NORM: Part = part("attn_k_norm", "self_attn.k_norm");
pub(crate) const ATTENTION_OUTPUT: Part = part("attn_output", "self_attn.o_proj");
pub(crate) const FFN_NORM: Part = part("ffn_norm", "post_attention_layernorm");
pub(crate) const GATE: Part = part("ffn_gate", "mlp.gate_proj");
pub(crate) const UP: Part = part("ffn_up", "mlp.up_proj");
pub(crate) const DOWN: Part = part("ffn_down", "mlp.down_proj");
pub(crate) const ROUTER: Part = part("ffn_gate_inp", "mlp.gate");
pub(crate) const EXPERT_GATE: Part = part("ffn_gate_exps", "mlp.experts.*.gate_proj");
pub(crate) const EXPERT_UP: Part = part("ffn_up_exps", "mlp.experts.*.up_proj");
pub(crate) const EXPERT_DOWN: Part = part("ffn_down_exps", "mlp.experts.*.down_proj");

/// The parts that only ZAYA1 has. Its folders get these names from `folder/zaya.rs`.
#[rustfmt::skip]
pub(crate) mod zaya {
    use super::{Part, part};

    pub const INPUT_SCALE: Part = part("res_scale_in", "model.input_hidden_states");
    pub const TAPS: Part = part("ssm_conv1d", "self_attn.qkv_proj.conv_qk_depthwise");
    pub const MIXING: Part = part("cca_conv_grp", "self_attn.qkv_proj.conv_qk_grouped");
    pub const KEY_GAIN: Part = part("cca_temp", "self_attn.qk_norm");
    pub const ATTENTION_UPDATE_SCALE: Part = part("attn_res_scale_hs", "post_attention_residual_scale.hidden_states");
    pub const ATTENTION_RESIDUAL_SCALE: Part = part("attn_resid_scale", "post_attention_residual_scale.residual");
    pub const FFN_UPDATE_SCALE: Part = part("ffn_res_scale_hs", "post_mlp_residual_scale.hidden_states");
    pub const FFN_RESIDUAL_SCALE: Part = part("ffn_resid_scale", "post_mlp_residual_scale.residual");
    pub const ROUTER_CARRY: Part = part("ffn_router_eda", "mlp.gate.router_states");
    pub const ROUTER_NORM: Part = part("ffn_router_norm", "mlp.gate.router_mlp.norm");
    pub const ROUTER_FIRST: Part = part("ffn_router_fc1", "mlp.gate.router_mlp.fc1");
    pub const ROUTER_SECOND: Part = part("ffn_router_fc2", "mlp.gate.router_mlp.fc2");
    pub const ROUTER_OUTPUT: Part = part("ffn_router_out", "mlp.gate.router_mlp.out_proj");
    pub const BALANCE: Part = part("exp_probs_b", "mlp.gate.balancing");
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Use {
    Matrix,
    /// A convolution's weights.
    Kernel,
    Norm,
    Bias,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Wanted {
    pub part: Part,
    pub layer: Option<usize>,
    pub usage: Use,
    /// Matrices, rows and columns.
    pub shape: [usize; 3],
    pub required: bool,
}

impl Wanted {
    /// The name in a GGUF file, which is also the name in the graph.
    pub fn gguf_name(&self) -> String {
        self.name("blk", self.part.gguf)
    }

    pub fn transformers_name(&self) -> String {
        self.name("model.layers", self.part.transformers)
    }

    fn name(&self, layers: &str, part: &str) -> String {
        let suffix = if self.usage == Use::Bias { "bias" } else { "weight" };
        match self.layer {
            Some(layer) => format!("{layers}.{layer}.{part}.{suffix}"),
            None => format!("{part}.{suffix}"),
        }
    }
}

pub(crate) fn check_shape(tensor: &Tensor, wanted: [usize; 3]) -> Result<(), Problem> {
    let (name, shape) = (&tensor.name, [tensor.matrices, tensor.rows, tensor.cols]);
    require!(
        shape == wanted,
        "the tensor {name:?} has the shape {shape:?}, but the model's sizes call for {wanted:?}"
    );
    Ok(())
}

/// The gates or the ups of a tensor in which each expert's gate lies above its up. Nothing is copied.
pub(crate) fn gate_or_up(both: &Tensor, wanted: &Wanted) -> Result<Tensor, Problem> {
    let [experts, rows, cols] = wanted.shape;
    check_shape(both, [experts, 2 * rows, cols])?;
    let half = rows * both.row_bytes();
    let start = if wanted.part == EXPERT_UP { half } else { 0 };
    let data = both.data.slice(start..start + both.data.len() - half);
    Ok(Tensor { rows, data, ..both.clone() })
}

pub(crate) trait Weights {
    /// Hands the tensor over, under its name in the file, if there is one. Its data matches its
    /// shape, which the caller compares with the one wanted.
    fn take(&mut self, wanted: &Wanted) -> Result<Option<Tensor>, Problem>;

    /// What the file would call it.
    fn name(&self, wanted: &Wanted) -> String {
        wanted.gguf_name()
    }

    /// A tensor that was never taken.
    fn left_over(&self) -> Option<&str>;
}
