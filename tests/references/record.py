#!/usr/bin/env python3
"""Record what outside judges say, so that the tests need none of them installed.

Needs: pip install torch transformers sentencepiece protobuf gguf, and llama.cpp's programs
(`llama-results`, `llama-tokenize`) on the PATH. ZAYA1 needs a build that has it, such as that
of llama-cpp-python 0.3.38.

    record.py [transformers] [llama.cpp] [tokenizers] [--only WORD]

A file of predictions holds `tokens`, and for each position `logprobs` (f16). Where the vocabulary
is large these are the likeliest tokens only, named in `ids`, and `rest` is the log of all the
others' probability together. A KL over such buckets is a lower bound of the KL over all tokens.
"""

import argparse
import io
import json
import subprocess
import sys
import tempfile
import unicodedata
from importlib.metadata import version
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parent))

import fixtures  # noqa: E402
import numpy as np  # noqa: E402
import sentencepiece  # noqa: E402
import tokenizers  # noqa: E402
import torch  # noqa: E402
import transformers  # noqa: E402
from gguf import GGUFReader, TokenType  # noqa: E402
from model_files.random_models import CASES  # noqa: E402
from model_files.vocabularies import PRE_TOKENIZERS  # noqa: E402
from safetensors import safe_open  # noqa: E402
from safetensors.numpy import save_file  # noqa: E402
from sentencepiece.sentencepiece_model_pb2 import ModelProto  # noqa: E402

POSITIONS = 128
LIKELIEST = 256
# For these architectures it ignores the file's YaRN betas and `expert_weights_norm`.
MISREAD_BY_LLAMA_CPP = ["qwen3-yarn", "qwen3moe-fused"]
PASSAGE = (
    "<|im_start|>user\nWhy is the sky blue?<|im_end|>\n<|im_start|>assistant\nSunlight holds every "
    "colour, and the molecules of the air scatter short waves far more than long ones. Blue light, "
    "at about 450 nanometres, is scattered 5.8 times as much as red.\n\n```python\ndef ratio(a, b):"
    "\n    return (b / a) ** 4\n```"
)
TEXTS = [
    "Hello, world! It's what they'LL say; we've seen HTTPServer and camelCase.",
    'fn main() {\n    let x: Vec<u8> = vec![0x1f; 1024];\n\tprintln!("{x:?}");// a/b\r\n}\n\n\n',
    "def f(n):\n        return n**2  # two  spaces   three    four \n",
    "1 12 123 1234 12345 1234567890 3.14159 -2e10 2026-12-25 ١٢٣ ½",
    "🙂 👩‍👩‍👧‍👦 🇯🇵 ok👍🏽!",
    "漢字と仮名、ひらがな。你好，世界！한국어 문장",
    "naïve café, cafe\u0301, Straße, Привет",
    "  leading and trailing  ",
    "<s>a <think>b</think> c</s><|im_start|>user\nHi<|im_end|>",
]


def log_softmax(logits: np.ndarray) -> np.ndarray:
    logits = logits.astype(np.float64)
    return np.asarray(logits - np.logaddexp.reduce(logits, axis=1, keepdims=True))


def save(path: Path, tokens: np.ndarray, logits: np.ndarray, judge: str) -> None:
    logprobs, tensors = log_softmax(logits), {"tokens": tokens.astype(np.uint32)}
    covered = 1.0
    if logits.shape[1] > 2 * LIKELIEST:
        order = np.argsort(-logprobs, axis=1)
        logprobs = np.take_along_axis(logprobs, order, axis=1)
        rest = np.logaddexp.reduce(logprobs[:, LIKELIEST:], axis=1)
        tensors |= {"ids": order[:, :LIKELIEST].astype(np.uint16), "rest": rest.astype(np.float16)}
        logprobs, covered = logprobs[:, :LIKELIEST], 1 - np.exp(rest).mean()
    tensors["logprobs"] = logprobs.astype(np.float16)
    path.parent.mkdir(exist_ok=True)
    save_file({k: np.ascontiguousarray(v) for k, v in tensors.items()}, path, {"judge": judge})
    print(f"{path.stem}: {len(tokens)} tokens, spread {logits.std():.2f}, {covered:.1%} recorded")


def load(folder: Path) -> Any:
    model, report = transformers.AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, attn_implementation="eager", output_loading_info=True
    )
    assert not any(report.values()), report
    if model.config.model_type == "zaya":
        # Loading sets the skip expert's bias to -1, whatever the file says.
        with safe_open(folder / "model.safetensors", "pt") as file:
            for name, buffer in model.named_buffers():
                if name.endswith("balancing_biases"):
                    buffer.copy_(file.get_tensor(name))
    return model


def forward(model: Any, tokens: np.ndarray, **options: bool) -> Any:
    with torch.no_grad():
        return model(torch.tensor(tokens, dtype=torch.long)[None], **options)


def router_scores(model: Any, tokens: np.ndarray) -> np.ndarray:
    """What each layer's router ranks, for each token."""
    logits = torch.stack(forward(model, tokens, output_router_logits=True).router_logits)
    if model.config.model_type == "zaya":
        biases = torch.stack([layer.mlp.gate.balancing_biases for layer in model.model.layers])
        logits = logits.softmax(-1) + biases[:, None]
    return np.asarray(logits)


def check_skips(model: Any, tokens: np.ndarray) -> None:
    """Every expert must be taken, and so must the choice of none."""
    scores = router_scores(model, tokens)
    taken = np.bincount(scores.argmax(-1).ravel(), minlength=scores.shape[-1])
    print(f"each expert, and then none, was chosen {taken} times")
    assert taken.min() >= 5


def draw_tokens(model: Any) -> np.ndarray:
    """Random tokens, none of which leaves a router within rounding of another choice."""
    random = np.random.RandomState(1)
    tokens = random.randint(model.config.vocab_size, size=POSITIONS)
    while used := getattr(model.config, "num_experts_per_tok", 0):
        routers = np.sort(router_scores(model, tokens))
        close = np.flatnonzero((routers[..., -used] - routers[..., -used - 1]).min(axis=0) < 0.02)
        if len(close) == 0:
            break
        tokens[close[0]] = random.randint(model.config.vocab_size)
    return tokens


def llama_cpp(model: Path, prompt: str) -> tuple[np.ndarray, np.ndarray]:
    with tempfile.TemporaryDirectory() as scratch:
        out = Path(scratch) / "results.gguf"
        options = ["-dev", "none", "-t", "1", "-c", "256", "-p", prompt]
        subprocess.run(
            ["llama-results", "-m", str(model), "-o", str(out), *options],
            check=True,
            capture_output=True,
        )
        tokens, logits = (np.array(tensor.data) for tensor in GGUFReader(out).tensors)
    return tokens[:POSITIONS], logits.reshape(len(tokens), -1)[:POSITIONS]


def check_twin(model: Any, twin: Path) -> None:
    """Our GGUF of a random model must mean to llama.cpp what the folder means to transformers."""
    tokens, logits = llama_cpp(twin, PASSAGE[:200])
    p, q = log_softmax(forward(model, tokens).logits[0].numpy()), log_softmax(logits)
    kl = np.median((np.exp(p) * (p - q)).sum(axis=1))
    assert kl < 1e-3, f"{twin.name}: llama.cpp is a median KL of {kl:.1e} from transformers"


def record_transformers(only: str) -> None:
    judge, out = f"transformers {version('transformers')}", HERE / "transformers"
    models = fixtures.make("random")
    for name in (name for name in CASES if only in name):
        model = load(models / name)
        tokens = draw_tokens(model)
        if model.config.model_type == "zaya":
            check_skips(model, tokens)
        save(out / f"{name}.safetensors", tokens, forward(model, tokens).logits[0].numpy(), judge)
        if name not in MISREAD_BY_LLAMA_CPP:
            check_twin(model, min([*models.glob(f"{name}.gguf"), *models.glob(f"{name}-0*.gguf")]))
    if only not in "smollm2":
        return
    folder = fixtures.make("smollm2") / "SmolLM2-135M-Instruct"
    tokenizer = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokens = np.array(tokenizer.encode(PASSAGE).ids)
    save(
        out / "smollm2.safetensors", tokens, forward(load(folder), tokens).logits[0].numpy(), judge
    )


def record_llama_cpp(only: str) -> None:
    said = subprocess.run(
        ["llama-results", "--version"], capture_output=True, text=True, check=True
    )
    judge = "llama.cpp " + next(line for line in said.stderr.splitlines() if "version" in line)
    # Every two letters are a token of the synthetic vocabulary, so these are spread over it.
    letters = np.random.RandomState(2).choice(list("abcdefghijklmnopqrstuvwxyz   "), 320)
    for model in sorted(fixtures.make("tiny").glob(f"*{only}*.gguf" if only else "*.gguf")):
        tokens, logits = llama_cpp(model, "".join(letters))
        save(HERE / "llama.cpp" / f"{model.stem}.safetensors", tokens, logits, judge)


def write_json(path: Path, value: Any) -> None:
    path.write_text(json.dumps(value, ensure_ascii=False) + "\n", "utf-8")


def train_sentencepiece(out: Path) -> None:
    """With Llama 2's options. The last texts are left out, so that some of theirs fall to bytes."""
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter([PASSAGE.replace("<|", "").replace("|>", ""), *TEXTS[:4]]),
        model_writer=model,
        model_type="bpe",
        vocab_size=640,
        byte_fallback=True,
        split_digits=True,
        allow_whitespace_only_pieces=True,
        remove_extra_whitespaces=False,
        normalization_rule_name="identity",
        user_defined_symbols=["<think>", "</think>"],
        minloglevel=2,
    )
    (out / "sentencepiece.model").write_bytes(model.getvalue())
    pieces = ModelProto.FromString(model.getvalue()).pieces
    columns = {"tokens": "piece", "scores": "score", "types": "type"}
    table = {name: [getattr(piece, key) for piece in pieces] for name, key in columns.items()}
    write_json(out / "sentencepiece_pieces.json", table)
    with tempfile.TemporaryDirectory() as scratch:
        (Path(scratch) / "tokenizer.model").write_bytes(model.getvalue())
        converted = transformers.LlamaTokenizer.from_pretrained(scratch).backend_tokenizer
    converted.save(str(out / "sentencepiece.json"), pretty=False)


def train_byte_level(out: Path) -> Any:
    """Trained on unsplit text, so that merges cross the boundaries that pre-tokenizers draw."""
    byte_level = tokenizers.pre_tokenizers.ByteLevel
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE())
    tokenizer.pre_tokenizer = byte_level(add_prefix_space=False, use_regex=False)
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=560, initial_alphabet=byte_level.alphabet(), show_progress=False
    )
    tokenizer.train_from_iterator(TEXTS[:-1], trainer)
    model = json.loads(tokenizer.to_str())["model"]
    # No merge leads to "Straße", so only a tokenizer that looks up whole words finds it.
    normal = [*sorted(model["vocab"], key=model["vocab"].get), "ĠStraÃŁe"]
    control, user = ["<|im_start|>", "<|im_end|>"], ["<think>", "</think>"]
    types = (
        [TokenType.NORMAL] * len(normal) + [TokenType.CONTROL] * 2 + [TokenType.USER_DEFINED] * 2
    )
    merges = [" ".join(pair) for pair in model["merges"]]
    tokens = normal + control + user
    write_json(out / "byte_level.json", {"tokens": tokens, "types": types, "merges": merges})
    vocab = {text: number for number, text in enumerate(tokens)}
    qwen2 = transformers.Qwen2Tokenizer(vocab=vocab, merges=[tuple(m) for m in model["merges"]])
    qwen2.add_tokens(control + user)
    return qwen2.backend_tokenizer


def llama_tokenize(model: Path, text: str) -> Any:
    options = ["--ids", "--no-bos", "--no-escape", "--log-disable", "--stdin"]
    command = ["llama-tokenize", "-m", str(model), *options]
    said = subprocess.run(command, input=text.encode(), capture_output=True, check=True)
    return json.loads(said.stdout)


def record_tokenizers(only: str) -> None:
    if not only:
        record_trained_tokenizers()
    if only in "gemma4":
        model = fixtures.make("tokenizers") / "gemma4.gguf"
        ids = {"gemma4": [llama_tokenize(model, text) for text in TEXTS]}
        write_json(HERE / "llama.cpp" / "gemma4.json", {"texts": TEXTS, "ids": ids})


def record_trained_tokenizers() -> None:
    out = HERE / "tokenizers"
    out.mkdir(exist_ok=True)
    train_sentencepiece(out)
    smollm2 = fixtures.make("smollm2") / "SmolLM2-135M-Instruct" / "tokenizer.json"
    judges = {
        "qwen2": train_byte_level(out),
        "sentencepiece": tokenizers.Tokenizer.from_file(str(out / "sentencepiece.json")),
        "smollm2": tokenizers.Tokenizer.from_file(str(smollm2)),
    }
    by_tokenizers = {
        name: [judge.encode(text, add_special_tokens=False).ids for text in TEXTS]
        for name, judge in judges.items()
    }

    # On combining accents llama.cpp departs from Qwen's and Mistral's own tokenizers.
    composed = [unicodedata.normalize("NFC", text) for text in TEXTS]
    models = fixtures.make("tokenizers")
    by_llama_cpp = {
        name: [llama_tokenize(models / f"{name}.gguf", text) for text in composed]
        for name in PRE_TOKENIZERS
    }
    write_json(out / "ids.json", {"texts": TEXTS, "ids": by_tokenizers})
    write_json(HERE / "llama.cpp" / "ids.json", {"texts": composed, "ids": by_llama_cpp})


def main() -> None:
    judges = {
        "transformers": record_transformers,
        "llama.cpp": record_llama_cpp,
        "tokenizers": record_tokenizers,
    }
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("judges", nargs="*", help=f"any of {', '.join(judges)}")
    parser.add_argument("--only", default="", metavar="WORD", help="models with it in their names")
    args = parser.parse_args()
    for name in args.judges or judges:
        judges[name](args.only)


if __name__ == "__main__":
    main()
