#!/usr/bin/env python3
"""Make the files that tests read, under LAZARET_FIXTURES (by default target/fixtures).

A part is made again only when the code or data behind it has changed. The first run downloads
SmolLM2-135M-Instruct. Needs: pip install gguf numpy huggingface_hub

    fixtures.py [PART...]
"""

import argparse
import hashlib
import os
import shutil
import sys
from collections.abc import Callable
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT / "tools"))

import hf_to_gguf  # noqa: E402
import numpy as np  # noqa: E402
import synth_gguf  # noqa: E402
from gguf import GGML_QUANT_SIZES  # noqa: E402
from gguf import GGMLQuantizationType as Type  # noqa: E402
from gguf.quants import dequantize, quantize  # noqa: E402
from model_files import random_models, vocabularies  # noqa: E402

OUT = Path(os.environ.get("LAZARET_FIXTURES") or ROOT / "target" / "fixtures")
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
TINY_SHAPES = [name for name in synth_gguf.SHAPES if name.startswith("tiny-")]
TINY_MIXES = ["q4_k_m", "iq4_xs"]


def smollm2(out: Path) -> None:
    name = SMOLLM2.split("/")[1]
    shutil.copytree(hf_to_gguf.download(SMOLLM2), out / name)
    hf_to_gguf.convert(SMOLLM2, "q8_0", out / f"{name}-Q8_0.gguf")


def tiny(out: Path) -> None:
    for shape in TINY_SHAPES:
        for mix in TINY_MIXES:
            synth_gguf.write(shape, mix, out / f"{shape}-{mix}.gguf")


def dequantised(out: Path) -> None:
    """Random bytes of each type, and the weights that the `gguf` package reads in them."""
    random = np.random.RandomState(0)
    for kind in (Type.F32, Type.F16, Type.BF16, *synth_gguf.SCALE_OFFSETS):
        weights, size = GGML_QUANT_SIZES[kind]
        groups = 16384 // weights
        # The smallest of these are subnormal as f16.
        numbers = random.standard_normal((2, groups, 1)) * 10 ** random.uniform(
            -6, 1, (2, groups, 1)
        )
        if kind in synth_gguf.SCALE_OFFSETS:
            stored = random.randint(0, 256, (groups, size)).astype(np.uint8)
            for offset, scales in zip(synth_gguf.SCALE_OFFSETS[kind], numbers, strict=False):
                stored[:, offset : offset + 2] = scales.astype(np.float16).view(np.uint8)
        else:
            stored = quantize(numbers[0].astype(np.float32), kind)
        stored.tofile(out / f"{kind.name}.stored")
        dequantize(stored, kind).astype("<f4").tofile(out / f"{kind.name}.f32")


# Each part's maker, and the patterns of the files that decide what it makes.
PARTS: dict[str, tuple[Callable[[Path], None], list[str]]] = {
    "tiny": (tiny, ["tools/synth_gguf.py"]),
    "dequantised": (dequantised, ["tools/synth_gguf.py"]),
    "random": (random_models.write_all, ["tools/*_gguf.py", "tests/model_files/*.py"]),
    "tokenizers": (
        vocabularies.write_all,
        ["tests/model_files/*.py", "tests/references/tokenizers/*"],
    ),
    "smollm2": (smollm2, ["tools/hf_to_gguf.py"]),
}


def make(part: str) -> Path:
    maker, patterns = PARTS[part]
    sources = [Path(__file__), *(path for each in patterns for path in sorted(ROOT.glob(each)))]
    stamp = hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()
    folder = OUT / part
    if (folder / ".stamp").exists() and (folder / ".stamp").read_text() == stamp:
        return folder
    print(f"making {folder}", flush=True)
    # A test that is running keeps the files that it has mapped, and none sees half a file.
    fresh = OUT / f".{part}.new"
    shutil.rmtree(fresh, ignore_errors=True)
    fresh.mkdir(parents=True)
    maker(fresh)
    (fresh / ".stamp").write_text(stamp)
    shutil.rmtree(folder, ignore_errors=True)
    return fresh.rename(folder)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)}")
    parts = parser.parse_args().parts or PARTS
    if unknown := [part for part in parts if part not in PARTS]:
        parser.error(f"there is no part {unknown[0]}: choose from {', '.join(PARTS)}")
    for part in parts:
        make(part)


if __name__ == "__main__":
    main()
