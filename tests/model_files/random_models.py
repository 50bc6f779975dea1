"""Small models with every parameter drawn at random, each as a transformers folder and as GGUF.

Matrices have variance 1/fan-in and logits a spread of about 3. At transformers' own initialisation
attention is nearly uniform, and a model gives nearly the same output with RoPE left out.
"""

import json
import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from gguf import MODEL_ARCH, GGUFWriter, RopeScalingType, get_tensor_name_map
from gguf import GGMLQuantizationType as Type
from gguf.quants import dequantize, quantize
from gguf.vocab import bytes_to_unicode
from hf_to_gguf import interleave_rope_halves
from synth_gguf import add_tokenizer, add_zaya_settings

from model_files import zaya

Tensors = dict[str, np.ndarray]

ARCHITECTURES = {
    "llama": ("llama", MODEL_ARCH.LLAMA),
    "mistral": ("llama", MODEL_ARCH.LLAMA),
    "qwen2": ("qwen2", MODEL_ARCH.QWEN2),
    "qwen3": ("qwen3", MODEL_ARCH.QWEN3),
    "qwen3_moe": ("qwen3moe", MODEL_ARCH.QWEN3MOE),
}
USUAL = {
    "num_hidden_layers": 2,
    "hidden_size": 128,
    "intermediate_size": 160,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 64,
    "vocab_size": 288,
    "max_position_embeddings": 256,
    "rms_norm_eps": 1e-5,
    "tie_word_embeddings": False,
    "bos_token_id": None,
    "eos_token_id": None,
}


@dataclass(frozen=True)
class Case:
    model_type: str
    settings: dict[str, Any] = field(default_factory=dict)
    kind: Type = Type.F32
    sharded: bool = False
    fused_experts: bool = False
    fused_qkv: bool = False

    @property
    def config(self) -> dict[str, Any]:
        return {"model_type": self.model_type, **USUAL, **self.settings}

    @property
    def rope(self) -> dict[str, Any]:
        stated = self.settings.get("rope_parameters") or self.settings.get("rope_scaling") or {}
        stated = stated.get("hybrid", stated)
        usual = {
            "rope_theta": self.settings.get("rope_theta", 1e4),
            "rope_type": stated.get("type"),
        }
        return usual | stated

    @property
    def experts(self) -> int:
        return int(self.settings.get("num_experts", self.settings.get("num_local_experts", 0)))


SHORT = {"original_max_position_embeddings": 64}
LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
YARN = {"rope_type": "yarn", "rope_theta": 5e4, "factor": 4.0, "beta_fast": 8, "beta_slow": 2}
MIXTURE = {"num_experts_per_tok": 3, "moe_intermediate_size": 64}
HYBRID = {"rope_type": "default", "rope_theta": 5e4, "partial_rotary_factor": 0.5}
ZAYA = {"num_experts": 4, "num_experts_per_tok": 1, "moe_intermediate_size": 64}
ZAYA |= {"router_hidden_size": 64}
CASES = {
    "llama": Case("llama", {"rope_theta": 1e4}),
    "llama-biases": Case(
        "llama",
        {
            "attention_bias": True,
            "mlp_bias": True,
            "rope_scaling": {"type": "linear", "factor": 2.0},
        },
    ),
    "llama3": Case(
        "llama",
        {"rope_theta": 5e5, "rope_scaling": LLAMA3 | SHORT, "tie_word_embeddings": True},
        Type.BF16,
    ),
    "mistral": Case(
        "mistral", {"sliding_window": 128, "num_key_value_heads": 1}, Type.F16, sharded=True
    ),
    "qwen2": Case("qwen2", {"rope_theta": 1e6, "head_dim": 32, "sliding_window": 16}),
    "qwen2-yarn": Case(
        "qwen2", {"head_dim": 32, "rope_scaling": {"type": "yarn", "factor": 4.0} | SHORT}
    ),
    "qwen3": Case("qwen3", {"rope_theta": 1e6, "head_dim": 128, "tie_word_embeddings": True}),
    "qwen3-yarn": Case("qwen3", {"rope_parameters": YARN | SHORT}),
    "qwen3moe": Case(
        "qwen3_moe", MIXTURE | {"num_experts": 12, "norm_topk_prob": True}, Type.BF16, sharded=True
    ),
    "qwen3moe-fused": Case("qwen3_moe", MIXTURE | {"num_local_experts": 8}, fused_experts=True),
    "zaya1": Case(
        "zaya",
        ZAYA
        | {"num_hidden_layers": 3, "head_dim": 128, "tie_word_embeddings": True}
        | {"rope_parameters": {"hybrid": HYBRID}},
    ),
    "zaya1-fused": Case(
        "zaya",
        ZAYA
        | {"num_attention_heads": 6, "head_dim": 96, "router_hidden_size": 96, "num_experts": 3}
        | {"rope_parameters": {"hybrid": HYBRID | {"partial_rotary_factor": 0.25}}},
        Type.BF16,
        fused_qkv=True,
    ),
}


def draw(case: Case) -> Tensors:
    """The weights under transformers' names, rounded to the case's type."""
    # NumPy promises that this generator's stream never changes.
    random = np.random.RandomState(0)
    config, tensors = case.config, {}

    def add(name: str, values: np.ndarray) -> None:
        tensors[name] = dequantize(quantize(values.astype(np.float32), case.kind), case.kind)

    def linear(name: str, rows: int, cols: int, bias: bool = False, gain: float = 1) -> None:
        add(f"{name}.weight", random.standard_normal((rows, cols)) * gain / cols**0.5)
        if bias:
            add(f"{name}.bias", random.standard_normal(rows) * 0.3)

    def norm(name: str, size: int) -> None:
        add(f"{name}.weight", random.uniform(0.6, 1.4, size))

    def feed_forward(name: str, width: int) -> None:
        bias = config.get("mlp_bias", False)
        linear(f"{name}.gate_proj", width, hidden, bias)
        linear(f"{name}.up_proj", width, hidden, bias)
        linear(f"{name}.down_proj", hidden, width, bias)

    if case.model_type == "zaya":
        for name, values in zaya.draw(config, random).items():
            add(name, values)
        return tensors
    hidden, head = config["hidden_size"], config["head_dim"]
    q, kv = config["num_attention_heads"] * head, config["num_key_value_heads"] * head
    linear("model.embed_tokens", config["vocab_size"], hidden, gain=3)
    norm("model.norm", hidden)
    if not config["tie_word_embeddings"]:
        linear("lm_head", config["vocab_size"], hidden, gain=3)
    for index in range(config["num_hidden_layers"]):
        layer, bias = f"model.layers.{index}", config.get("attention_bias", False)
        norm(f"{layer}.input_layernorm", hidden)
        norm(f"{layer}.post_attention_layernorm", hidden)
        for name, rows in (("q", q), ("k", kv), ("v", kv)):
            linear(
                f"{layer}.self_attn.{name}_proj", rows, hidden, bias or case.model_type == "qwen2"
            )
        linear(f"{layer}.self_attn.o_proj", hidden, q, bias)
        if case.model_type.startswith("qwen3"):
            norm(f"{layer}.self_attn.q_norm", head)
            norm(f"{layer}.self_attn.k_norm", head)
        if case.experts:
            linear(f"{layer}.mlp.gate", case.experts, hidden)
            for expert in range(case.experts):
                feed_forward(f"{layer}.mlp.experts.{expert}", config["moe_intermediate_size"])
        else:
            feed_forward(f"{layer}.mlp", config["intermediate_size"])
    return tensors


def with_stacked_experts(case: Case, tensors: Tensors) -> Tensors:
    """`experts.N.up_proj.weight`, for every N, becomes `experts.up_proj.weight`."""
    stacked = {name: values for name, values in tensors.items() if ".experts." not in name}
    for name in tensors:
        if ".experts.0." in name:
            each = [
                tensors[name.replace("experts.0.", f"experts.{n}.")] for n in range(case.experts)
            ]
            stacked[name.replace("experts.0.", "experts.")] = np.stack(each)
    return stacked


def with_fused_experts(case: Case, tensors: Tensors) -> Tensors:
    fused = with_stacked_experts(case, tensors)
    for layer in range(case.config["num_hidden_layers"]):
        at = f"model.layers.{layer}.mlp.experts"
        gate, up, down = (fused.pop(f"{at}.{part}_proj.weight") for part in ("gate", "up", "down"))
        fused |= {f"{at}.gate_up_proj": np.concatenate([gate, up], 1), f"{at}.down_proj": down}
    return fused


def write_safetensors(path: Path, tensors: Tensors, kind: Type) -> None:
    header: dict[str, Any] = {"__metadata__": {"format": "pt"}}
    data = bytearray()
    for name, values in tensors.items():
        start = len(data)
        data += quantize(values, kind).tobytes()
        header[name] = {
            "dtype": kind.name,
            "shape": values.shape,
            "data_offsets": [start, len(data)],
        }
    text = json.dumps(header).encode()
    path.write_bytes(len(text).to_bytes(8, "little") + text + data)


def write_folder(case: Case, folder: Path) -> None:
    """All but the tokenizer."""
    folder.mkdir(parents=True)
    (folder / "config.json").write_text(json.dumps(case.config, indent=2))
    tensors = with_fused_experts(case, draw(case)) if case.fused_experts else draw(case)
    if not case.sharded:
        write_safetensors(folder / "model.safetensors", tensors, case.kind)
        return
    files = {name: f"model-0000{n % 3 + 1}-of-00003.safetensors" for n, name in enumerate(tensors)}
    for file in set(files.values()):
        shard = {name: values for name, values in tensors.items() if files[name] == file}
        write_safetensors(folder / file, shard, case.kind)
    index = {"metadata": {}, "weight_map": files}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))


def llama3_divisors(rope: dict[str, Any], head: int) -> np.ndarray:
    frequencies = rope["rope_theta"] ** -(np.arange(0, head, 2) / head)
    turns = rope["original_max_position_embeddings"] * frequencies / math.tau
    kept = np.interp(turns, [rope["low_freq_factor"], rope["high_freq_factor"]], [0, 1])
    return np.asarray(1 / (kept + (1 - kept) / rope["factor"]), np.float32)


def add_settings(writer: GGUFWriter, case: Case) -> None:
    config, rope = case.config, case.rope
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_key_length(config["head_dim"])
    writer.add_value_length(config["head_dim"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(rope["rope_theta"])
    if rope["rope_type"] == "llama3":
        writer.add_tensor("rope_freqs.weight", llama3_divisors(rope, config["head_dim"]))
    elif rope["rope_type"] not in (None, "default"):
        writer.add_rope_scaling_type(RopeScalingType(rope["rope_type"]))
        writer.add_rope_scaling_factor(rope["factor"])
    if rope["rope_type"] == "yarn":
        writer.add_rope_scaling_orig_ctx_len(rope["original_max_position_embeddings"])
    if "beta_fast" in rope:
        writer.add_rope_scaling_yarn_beta_fast(rope["beta_fast"])
        writer.add_rope_scaling_yarn_beta_slow(rope["beta_slow"])
    if case.experts:
        writer.add_expert_count(case.experts)
        writer.add_expert_used_count(config["num_experts_per_tok"])
        writer.add_expert_feed_forward_length(config["moe_intermediate_size"])
        writer.add_expert_weights_norm(config.get("norm_topk_prob", False))


def start_zaya_gguf(case: Case, path: Path) -> GGUFWriter:
    config, writer = case.config, GGUFWriter(path, "zaya1")
    add_settings(writer, case)
    turned = int(config["head_dim"] * case.rope["partial_rotary_factor"])
    add_zaya_settings(writer, turned, config["router_hidden_size"])
    for name, values in zaya.for_gguf(config, draw(case), case.fused_qkv).items():
        kind = Type.F32 if values.ndim == 1 or zaya.stays_f32(name) else case.kind
        writer.add_tensor(name, quantize(values, kind), raw_dtype=kind)
    return writer


def start_gguf(case: Case, path: Path) -> GGUFWriter:
    """A writer that holds all but the tokenizer."""
    if case.model_type == "zaya":
        return start_zaya_gguf(case, path)
    config = case.config
    architecture, number = ARCHITECTURES[case.model_type]
    writer = GGUFWriter(path, architecture, split_max_tensors=10 if case.sharded else 0)
    add_settings(writer, case)
    names = get_tensor_name_map(number, config["num_hidden_layers"])
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    for name, values in with_stacked_experts(case, draw(case)).items():
        if architecture == "llama" and (part := name.split(".")[-2]) in heads:
            rows = values.reshape(len(values), -1)
            values = interleave_rope_halves(rows, heads[part]).reshape(values.shape)
        kind = case.kind if values.ndim > 1 else Type.F32
        gguf_name = names.get_name(name, try_suffixes=[".weight", ".bias"])
        assert gguf_name, name
        writer.add_tensor(gguf_name, quantize(values, kind), raw_dtype=kind)
    return writer


def finish_gguf(writer: GGUFWriter) -> None:
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def write_all(out: Path) -> None:
    vocab = {text: number for number, text in enumerate(bytes_to_unicode().values())}
    bytewise = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False}
    model = {"type": "BPE", "vocab": vocab, "merges": []}
    tokenizer = {"model": model, "pre_tokenizer": bytewise, "decoder": bytewise}
    for name, case in CASES.items():
        write_folder(case, out / name)
        (out / name / "tokenizer.json").write_text(json.dumps(tokenizer))
        writer = start_gguf(case, out / f"{name}.gguf")
        add_tokenizer(writer, case.config["vocab_size"])
        finish_gguf(writer)
