"""ZAYA1's tensors: under transformers' names, and as llama.cpp's converter arranges them."""

from typing import Any

import numpy as np

Tensors = dict[str, np.ndarray]

ATTENTION, ROUTER = "self_attn.qkv_proj", "mlp.gate"
RESIDUALS = {"attn": "post_attention_residual_scale", "ffn": "post_mlp_residual_scale"}
RENAMED = {
    "attn_norm.weight": "input_layernorm.weight",
    "attn_output.weight": "self_attn.o_proj.weight",
    "ssm_conv1d.bias": f"{ATTENTION}.conv_qk_depthwise.bias",
    "cca_conv_grp.bias": f"{ATTENTION}.conv_qk_grouped.bias",
    "cca_temp.weight": "self_attn.qk_norm.temp",
    "ffn_norm.weight": "post_attention_layernorm.weight",
    "ffn_gate_inp.weight": f"{ROUTER}.down_proj.weight",
    "ffn_gate_inp.bias": f"{ROUTER}.down_proj.bias",
    "ffn_router_eda.weight": f"{ROUTER}.router_states_scale",
    "ffn_router_norm.weight": f"{ROUTER}.router_mlp.norm.weight",
    "ffn_router_fc1.weight": f"{ROUTER}.router_mlp.fc1.weight",
    "ffn_router_fc1.bias": f"{ROUTER}.router_mlp.fc1.bias",
    "ffn_router_fc2.weight": f"{ROUTER}.router_mlp.fc2.weight",
    "ffn_router_fc2.bias": f"{ROUTER}.router_mlp.fc2.bias",
    "ffn_router_out.weight": f"{ROUTER}.router_mlp.out_proj.weight",
    "exp_probs_b.bias": f"{ROUTER}.balancing_biases",
    "ffn_gate_up_exps.weight": "mlp.experts.gate_up_proj",
    "ffn_down_exps.weight": "mlp.experts.down_proj",
}


def draw(config: dict[str, Any], random: np.random.RandomState) -> Tensors:
    """Transformers starts with keys of zero, and a bias that rules the skip expert out."""

    def normal(*dims: int, deviation: float) -> np.ndarray:
        return np.asarray(random.standard_normal(dims) * deviation)

    def matrix(*dims: int, gain: float = 1) -> np.ndarray:
        return normal(*dims, deviation=gain / dims[-1] ** 0.5)

    def scale(size: int) -> np.ndarray:
        return random.uniform(0.6, 1.4, size)

    hidden, head, router = config["hidden_size"], config["head_dim"], config["router_hidden_size"]
    q, kv = config["num_attention_heads"] * head, config["num_key_value_heads"] * head
    experts, ffn = config["num_experts"], config["moe_intermediate_size"]
    tensors = {
        "model.embed_tokens.weight": matrix(config["vocab_size"], hidden, gain=3),
        "model.input_hidden_states_scale": scale(hidden),
        "model.input_hidden_states_bias": normal(hidden, deviation=0.1),
        "model.norm.weight": scale(hidden),
    }
    if not config["tie_word_embeddings"]:
        tensors["lm_head.weight"] = matrix(config["vocab_size"], hidden, gain=3)
    for index in range(config["num_hidden_layers"]):
        # GELU's outputs are mostly positive, so a row with a mean would favour its expert.
        choices = matrix(experts + 1, router, gain=2)
        layer = {
            "input_layernorm.weight": scale(hidden),
            f"{ATTENTION}.q_proj.weight": matrix(q, hidden),
            f"{ATTENTION}.k_proj.weight": matrix(kv, hidden),
            f"{ATTENTION}.v_proj_current.weight": matrix(kv // 2, hidden),
            f"{ATTENTION}.v_proj_delayed.weight": matrix(kv // 2, hidden),
            f"{ATTENTION}.conv_qk_depthwise.weight": matrix(q + kv, 1, 2),
            f"{ATTENTION}.conv_qk_depthwise.bias": normal(q + kv, deviation=0.3),
            f"{ATTENTION}.conv_qk_grouped.weight": matrix(q + kv, head, 2, gain=head**-0.5),
            f"{ATTENTION}.conv_qk_grouped.bias": normal(q + kv, deviation=0.3),
            "self_attn.qk_norm.temp": 1.5 * scale(kv // head),
            "self_attn.o_proj.weight": matrix(hidden, q),
            "post_attention_layernorm.weight": scale(hidden),
            f"{ROUTER}.down_proj.weight": matrix(router, hidden),
            f"{ROUTER}.down_proj.bias": normal(router, deviation=0.3),
            f"{ROUTER}.router_mlp.norm.weight": scale(router),
            f"{ROUTER}.router_mlp.out_proj.weight": choices - choices.mean(1, keepdims=True),
            f"{ROUTER}.balancing_biases": normal(experts + 1, deviation=0.1),
            "mlp.experts.gate_up_proj": matrix(experts, 2 * ffn, hidden),
            "mlp.experts.down_proj": matrix(experts, hidden, ffn, gain=2),
        }
        for name in ("fc1", "fc2"):
            layer[f"{ROUTER}.router_mlp.{name}.weight"] = matrix(router, router, gain=1.5)
            layer[f"{ROUTER}.router_mlp.{name}.bias"] = normal(router, deviation=0.3)
        for module in RESIDUALS.values():
            for term in ("hidden_states", "residual"):
                layer[f"{module}.{term}_scale"] = scale(hidden)
                layer[f"{module}.{term}_bias"] = normal(hidden, deviation=0.05)
        if index > 0:
            layer[f"{ROUTER}.router_states_scale"] = scale(router)
        tensors |= {f"model.layers.{index}.{name}": values for name, values in layer.items()}
    return tensors


def for_gguf(config: dict[str, Any], tensors: Tensors, fused_qkv: bool) -> Tensors:
    out = {
        "token_embd.weight": tensors["model.embed_tokens.weight"],
        "res_scale_in.weight": tensors["model.input_hidden_states_scale"],
        "res_scale_in.bias": tensors["model.input_hidden_states_bias"],
        "output_norm.weight": tensors["model.norm.weight"],
    }
    if "lm_head.weight" in tensors:
        out["output.weight"] = tensors["lm_head.weight"]
    head = config["head_dim"]
    for index in range(config["num_hidden_layers"]):
        at = f"model.layers.{index}."
        own = {name.removeprefix(at): v for name, v in tensors.items() if name.startswith(at)}
        layer = {name: own[source] for name, source in RENAMED.items() if source in own}
        q, k, *v = (
            own[f"{ATTENTION}.{name}.weight"]
            for name in ("q_proj", "k_proj", "v_proj_current", "v_proj_delayed")
        )
        if fused_qkv:
            layer["attn_qkv.weight"] = np.concatenate([q, k, *v])
        else:
            layer |= {"attn_q.weight": q, "attn_k.weight": k, "attn_v.weight": np.concatenate(v)}
        layer["ssm_conv1d.weight"] = own[f"{ATTENTION}.conv_qk_depthwise.weight"][:, 0]
        by_head = own[f"{ATTENTION}.conv_qk_grouped.weight"].reshape(-1, head, head, 2)
        layer["cca_conv_grp.weight"] = np.ascontiguousarray(np.moveaxis(by_head, -1, 0))
        for block, module in RESIDUALS.items():
            update, residual = own[f"{module}.hidden_states_scale"], own[f"{module}.residual_scale"]
            layer[f"{block}_res_scale_hs.weight"] = update
            layer[f"{block}_resid_scale.weight"] = residual
            layer[f"{block}_resid_scale.bias"] = (
                own[f"{module}.hidden_states_bias"] * update
                + own[f"{module}.residual_bias"] * residual
            )
        out |= {f"blk.{index}.{name}": values for name, values in layer.items()}
    return out


def stays_f32(gguf_name: str) -> bool:
    return any(word in gguf_name for word in ("conv", "ffn_gate_inp", "ffn_router"))
