"""The recorded vocabularies, each on the least model that will carry it."""

import json
import shutil
from pathlib import Path

from model_files.random_models import Case, finish_gguf, start_gguf, write_folder

RECORDED = Path(__file__).parents[1] / "references" / "tokenizers"
PRE_TOKENIZERS = ["llama-bpe", "tekken", "qwen2", "smollm", "smaug-bpe", "deepseek-coder", "gpt-2"]


def carrier(vocab: int) -> Case:
    sizes = {"hidden_size": 32, "intermediate_size": 32, "head_dim": 32, "num_hidden_layers": 1}
    return Case("llama", sizes | {"vocab_size": vocab})


def write_all(out: Path) -> None:
    pieces = json.loads((RECORDED / "sentencepiece_pieces.json").read_text("utf-8"))
    case = carrier(len(pieces["tokens"]))
    for suffix in ("model", "json"):
        folder = out / f"sentencepiece-{suffix}"
        write_folder(case, folder)
        shutil.copy(RECORDED / f"sentencepiece.{suffix}", folder / f"tokenizer.{suffix}")
        config = {"bos_token": "<s>", "eos_token": "</s>", "add_bos_token": True}
        (folder / "tokenizer_config.json").write_text(json.dumps(config))
    writer = start_gguf(case, out / "sentencepiece.gguf")
    writer.add_tokenizer_model("llama")
    writer.add_token_list(pieces["tokens"])
    writer.add_token_scores(pieces["scores"])
    writer.add_token_types(pieces["types"])
    writer.add_bos_token_id(1)
    writer.add_eos_token_id(2)
    finish_gguf(writer)

    # Gemma's kind has the same tokens as SentencePiece's, but states its merges.
    writer = start_gguf(case, out / "gemma4.gguf")
    merges = json.loads((RECORDED / "sentencepiece.json").read_text("utf-8"))["model"]["merges"]
    writer.add_tokenizer_model("gemma4")
    writer.add_token_list(pieces["tokens"])
    writer.add_token_types(pieces["types"])
    writer.add_token_merges([" ".join(pair) for pair in merges])
    writer.add_bos_token_id(1)
    writer.add_eos_token_id(2)
    finish_gguf(writer)

    bpe = json.loads((RECORDED / "byte_level.json").read_text("utf-8"))
    for name in PRE_TOKENIZERS:
        writer = start_gguf(carrier(len(bpe["tokens"])), out / f"{name}.gguf")
        writer.add_tokenizer_model("gpt2")
        writer.add_tokenizer_pre(name)
        writer.add_token_list(bpe["tokens"])
        writer.add_token_types(bpe["types"])
        writer.add_token_merges(bpe["merges"])
        finish_gguf(writer)
