#!/usr/bin/env python3
"""Write a GGUF file with a published model's shape and quantisation mix, and seeded random weights.

Speed depends on shapes and types, not on what the weights mean, so these files stand in for models
that are too large to move. Their text is noise. The writer is the upstream `gguf` package, which
makes the tiny shapes an independent check of a GGUF reader. Needs: pip install gguf numpy

    synth_gguf.py qwen3-0.6b q4_k_m out.gguf
"""

import argparse
import itertools
import string
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from gguf import GGML_QUANT_SIZES, GGUFWriter, TokenType
from gguf import GGMLQuantizationType as Type
from gguf.quants import dequantize, quantize
from gguf.vocab import bytes_to_unicode


@dataclass(frozen=True)
class Shape:
    arch: str
    layers: int
    hidden: int
    heads: int
    kv_heads: int
    head_dim: int
    ffn: int
    vocab: int
    tied: bool
    experts: int = 0
    experts_used: int = 0
    rope_base: float = 1e6
    router: int = 0


SHAPES = {
    "qwen3-0.6b": Shape("qwen3", 28, 1024, 16, 8, 128, 3072, 151936, True),
    "qwen3-4b": Shape("qwen3", 36, 2560, 32, 8, 128, 9728, 151936, True),
    "qwen3-coder-30b-a3b": Shape("qwen3moe", 48, 2048, 32, 4, 128, 768, 151936, False, 128, 8, 1e7),
    "llama-3-8b": Shape("llama", 32, 4096, 32, 8, 128, 14336, 128256, False, rope_base=5e5),
    "zaya1-8b": Shape("zaya1", 40, 2048, 8, 2, 128, 2048, 262272, True, 16, 1, 5e6, 256),
    "tiny-qwen3": Shape("qwen3", 2, 256, 4, 2, 128, 512, 2048, True),
    "tiny-qwen3moe": Shape("qwen3moe", 2, 256, 8, 1, 128, 256, 2048, False, 16, 4),
    "tiny-qwen2": Shape("qwen2", 2, 256, 4, 2, 64, 512, 2048, True),
    "tiny-llama": Shape("llama", 2, 256, 4, 1, 64, 512, 2048, False, rope_base=1e4),
    "tiny-zaya1": Shape("zaya1", 2, 256, 4, 2, 64, 256, 2048, True, 4, 1, 5e6, 64),
}

# Byte offsets of each block's f16 scale and, where it has one, of its f16 minimum.
SCALE_OFFSETS = {
    Type.Q4_0: (0,), Type.Q4_1: (0, 2), Type.Q5_0: (0,), Type.Q5_1: (0, 2), Type.Q8_0: (0,),
    Type.Q2_K: (80, 82), Type.Q3_K: (108,), Type.Q4_K: (0, 2), Type.Q5_K: (0, 2),
    Type.Q6_K: (208,), Type.IQ4_NL: (0,), Type.IQ4_XS: (0,),
}  # fmt: skip
MIXES = ["q4_k_m", "f32", "f16", "bf16", *(t.name.lower() for t in SCALE_OFFSETS)]
SPECIALS = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
POOL_BLOCKS = 1_000_003  # Prime, so that rows drawn from the pool do not line up.


def matrix_type(mix: str, role: str, layer: int, shape: Shape) -> Type:
    """The type that llama-quantize picks for this tensor in the two mixed recipes."""
    eighth = shape.layers // 8
    if mix == "q4_k_m":
        wide = layer < eighth or layer >= 7 * shape.layers // 8 or (layer - eighth) % 3 == 2
        sensitive = role == "output" or (wide and role in ("attn_v", "ffn_down"))
        return Type.Q6_K if sensitive else Type.Q4_K
    if mix == "iq4_xs":
        if role == "output":
            return Type.Q6_K
        if role == "attn_v" and shape.heads // shape.kv_heads >= 4:
            return Type.Q5_K
    return Type[mix.upper()]


class Weights:
    """Random matrices with mean 0 and variance gain^2 / fan-in, drawn from one pool per type."""

    def __init__(self, seed: int) -> None:
        self.rng = np.random.default_rng(seed)
        self.pools: dict[Type, np.ndarray] = {}

    def matrix(self, dims: tuple[int, ...], kind: Type, gain: float) -> np.ndarray:
        std = gain / dims[-1] ** 0.5
        if kind not in SCALE_OFFSETS:
            return quantize(self.rng.standard_normal(dims, np.float32) * np.float32(std), kind)
        per_block, block_bytes = GGML_QUANT_SIZES[kind]
        if kind not in self.pools:
            self.pools[kind] = self.rng.integers(0, 256, (POOL_BLOCKS, block_bytes), np.uint8)
        pool = self.pools[kind]
        rows = np.arange(int(np.prod(dims)) // per_block) + self.rng.integers(POOL_BLOCKS)
        blocks = pool.take(rows % POOL_BLOCKS, axis=0)
        set_scales(blocks, kind, calibrate(pool[:4096].copy(), kind, std))
        return blocks.reshape(*dims[:-1], -1)

    def norm(self, size: int) -> np.ndarray:
        return self.rng.uniform(0.8, 1.2, size).astype(np.float32)


def set_scales(blocks: np.ndarray, kind: Type, scales: tuple[float, float]) -> None:
    for offset, scale in zip(SCALE_OFFSETS[kind], scales, strict=False):
        blocks[:, offset : offset + 2] = np.array([scale], np.float16).view(np.uint8)


def calibrate(sample: np.ndarray, kind: Type, std: float) -> tuple[float, float]:
    """The scale and minimum that give random blocks mean 0 and this standard deviation."""

    def values(scale: float, minimum: float) -> np.ndarray:
        set_scales(sample, kind, (scale, minimum))
        return dequantize(sample, kind)

    has_minimum = len(SCALE_OFFSETS[kind]) == 2
    minimum = -values(1, 0).mean() / values(0, 1).mean() if has_minimum else 0.0
    scale = std / values(1, minimum).std()
    return scale, scale * minimum


def add_tokenizer(writer: GGUFWriter, size: int, model: str = "gpt2") -> None:
    """BPE: the 256 bytes, then ever longer lower-case words, then the ChatML markers."""
    writer.add_tokenizer_model(model)
    if model == "gemma4":
        stems = ["▁", *string.ascii_lowercase]
        tokens, byte_type = [f"<0x{byte:02X}>" for byte in range(256)] + stems, TokenType.BYTE
        writer.add_add_space_prefix(False)
    else:
        stems = ["Ġ", *string.ascii_lowercase]
        tokens, byte_type = list(bytes_to_unicode().values()), TokenType.NORMAL
        writer.add_tokenizer_pre("qwen2")
    merges = []
    for stem in stems:  # Grows while it is walked, so words come shortest first.
        room = size - len(SPECIALS) - len(tokens)
        if room == 0:
            break
        for letter in itertools.islice(string.ascii_lowercase, room):
            merges.append(f"{stem} {letter}")
            tokens.append(stem + letter)
            stems.append(stem + letter)
    writer.add_token_list(tokens + SPECIALS)
    types = [byte_type] * 256 + [TokenType.NORMAL] * (len(tokens) - 256)
    writer.add_token_types(types + [TokenType.CONTROL] * len(SPECIALS))
    writer.add_token_merges(merges)
    writer.add_bos_token_id(size - 3)
    writer.add_eos_token_id(size - 1)
    writer.add_add_bos_token(False)
    writer.add_chat_template(CHATML)


def add_hyperparameters(writer: GGUFWriter, shape: Shape) -> None:
    writer.add_block_count(shape.layers)
    writer.add_context_length(40960)
    writer.add_embedding_length(shape.hidden)
    writer.add_feed_forward_length(shape.ffn)
    writer.add_head_count(shape.heads)
    writer.add_head_count_kv(shape.kv_heads)
    writer.add_key_length(shape.head_dim)
    writer.add_value_length(shape.head_dim)
    writer.add_rope_freq_base(shape.rope_base)
    writer.add_layer_norm_rms_eps(1e-6)
    if shape.experts:
        writer.add_expert_count(shape.experts)
        writer.add_expert_used_count(shape.experts_used)
        writer.add_expert_feed_forward_length(shape.ffn)
    if shape.arch == "zaya1":
        add_zaya_settings(writer, shape.head_dim // 2, shape.router)


def add_zaya_settings(writer: GGUFWriter, turned: int, router: int) -> None:
    writer.add_rope_dimension_count(turned)
    writer.add_ssm_conv_kernel(2)
    writer.add_uint32("zaya1.router_hidden_size", router)


def add_tensors(writer: GGUFWriter, shape: Shape, mix: str, weights: Weights) -> None:
    def matrix(name: str, role: str, layer: int, *dims: int, gain: float = 1.0) -> None:
        kind = Type.F32 if role == "f32" else matrix_type(mix, role, layer, shape)
        writer.add_tensor(f"{name}.weight", weights.matrix(dims, kind, gain), raw_dtype=kind)

    def norm(name: str, size: int) -> None:
        writer.add_tensor(f"{name}.weight", weights.norm(size))

    def biased(name: str, size: int) -> None:
        # With larger ones, ZAYA1's many biases would send every token to one expert.
        writer.add_tensor(f"{name}.bias", (weights.norm(size) - 1) / 20)

    def zaya_layer(block: str, layer: int) -> None:
        heads, head, router = shape.heads + shape.kv_heads, shape.head_dim, shape.router
        for name, dims, bias in (
            ("ssm_conv1d", (q + kv, 2), q + kv),
            ("cca_conv_grp", (2, heads, head, head), q + kv),
            ("ffn_gate_inp", (router, hidden), router),
            ("ffn_router_fc1", (router, router), router),
            ("ffn_router_fc2", (router, router), router),
        ):
            matrix(f"{block}.{name}", "f32", layer, *dims)
            biased(f"{block}.{name}", bias)
        norm(f"{block}.cca_temp", shape.kv_heads)
        for part in ("attn", "ffn"):
            norm(f"{block}.{part}_res_scale_hs", hidden)
            norm(f"{block}.{part}_resid_scale", hidden)
            biased(f"{block}.{part}_resid_scale", hidden)
        if layer > 0:
            norm(f"{block}.ffn_router_eda", router)
        norm(f"{block}.ffn_router_norm", router)
        matrix(f"{block}.ffn_router_out", "f32", layer, shape.experts + 1, router)
        biased(f"{block}.exp_probs_b", shape.experts + 1)
        matrix(f"{block}.ffn_gate_up_exps", "ffn_up", layer, *experts, 2 * shape.ffn, hidden)

    hidden, q, kv = shape.hidden, shape.heads * shape.head_dim, shape.kv_heads * shape.head_dim
    matrix("token_embd", "output" if shape.tied else "embedding", 0, shape.vocab, hidden, gain=3)
    norm("output_norm", hidden)
    if not shape.tied:
        matrix("output", "output", 0, shape.vocab, hidden, gain=3)
    if shape.arch == "zaya1":
        norm("res_scale_in", hidden)
        biased("res_scale_in", hidden)
    experts, suffix = ((shape.experts,), "_exps") if shape.experts else ((), "")
    for layer in range(shape.layers):
        block = f"blk.{layer}"
        norm(f"{block}.attn_norm", hidden)
        for role, rows in (("attn_q", q), ("attn_k", kv), ("attn_v", kv)):
            matrix(f"{block}.{role}", role, layer, rows, hidden)
            if shape.arch == "qwen2":
                writer.add_tensor(f"{block}.{role}.bias", weights.norm(rows) - 1)
        matrix(f"{block}.attn_output", "attn_output", layer, hidden, q)
        if shape.arch.startswith("qwen3"):
            norm(f"{block}.attn_q_norm", shape.head_dim)
            norm(f"{block}.attn_k_norm", shape.head_dim)
        norm(f"{block}.ffn_norm", hidden)
        if shape.arch == "zaya1":
            zaya_layer(block, layer)
        else:
            if shape.experts:
                matrix(f"{block}.ffn_gate_inp", "f32", layer, shape.experts, hidden)
            matrix(f"{block}.ffn_gate{suffix}", "ffn_gate", layer, *experts, shape.ffn, hidden)
            matrix(f"{block}.ffn_up{suffix}", "ffn_up", layer, *experts, shape.ffn, hidden)
        matrix(f"{block}.ffn_down{suffix}", "ffn_down", layer, *experts, hidden, shape.ffn)


def write(name: str, mix: str, out: Path, seed: int = 0) -> None:
    shape = SHAPES[name]
    writer = GGUFWriter(out, shape.arch)
    writer.add_name(f"synthetic {name}")
    add_hyperparameters(writer, shape)
    add_tokenizer(writer, shape.vocab, "gemma4" if shape.arch == "zaya1" else "gpt2")
    add_tensors(writer, shape, mix, Weights(seed))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("shape", choices=SHAPES)
    parser.add_argument("mix", choices=MIXES)
    parser.add_argument("out", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    write(args.shape, args.mix, args.out, args.seed)


if __name__ == "__main__":
    main()
