#!/usr/bin/env python3
"""Test Lazaret on this machine's GPU, run it and llama.cpp's Vulkan back end in turn, print ratios.

The first run makes the three models (22 GB). Needs: pip install gguf numpy, and llama.cpp b9222 as
pack_llama_cpp.sh packs it. With --lazaret and --tests it needs no compiler and no network.

    bench/gpu.py --llama DIR/bin [--only single,streams] [--json results.json]
"""

import argparse
import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

from gpu_measures import MEASURES, Model, Programs

ROOT = Path(__file__).resolve().parents[1]
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "lazaret" / "bench"
MIXES = {"qwen3-0.6b": "q4_k_m", "qwen3-4b": "iq4_xs", "qwen3-coder-30b-a3b": "q4_k_m"}
TESTS = "cargo test --release --locked -p lazaret-vulkan --test kernels"


def make_models(shapes: list[str], folder: Path) -> list[Model]:
    """Those that are missing are written side by side."""
    folder.mkdir(parents=True, exist_ok=True)
    models = [Model(shape, folder / f"{shape}-{MIXES[shape]}.gguf") for shape in shapes]
    tool = ROOT / "tools" / "synth_gguf.py"
    writers = {
        model.path: subprocess.Popen(
            [sys.executable, tool, model.shape, MIXES[model.shape], f"{model.path}.partial"]
        )
        for model in models
        if not model.path.exists()
    }
    for path, writer in writers.items():
        if writer.wait() != 0:
            sys.exit(f"{path} could not be made")
        Path(f"{path}.partial").rename(path)
    return models


def built_lazaret() -> Path:
    subprocess.run(["cargo", "build", "--release", "--locked"], cwd=ROOT, check=True)
    return ROOT / os.environ.get("CARGO_TARGET_DIR", "target") / "release" / "lazaret"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--llama", type=Path, required=True, help="the folder of its programs")
    parser.add_argument("--lazaret", type=Path, help="default: a release build of this checkout")
    parser.add_argument("--tests", default=TESTS, help="the command that tests the kernels")
    parser.add_argument("--model", choices=MIXES, action="append", help="default: all")
    parser.add_argument("--models", type=Path, default=CACHE, help="where the models are kept")
    parser.add_argument("--only", default=",".join(MEASURES), help="default: %(default)s")
    parser.add_argument("--json", type=Path, help="also write every figure here")
    args = parser.parse_args()
    names = args.only.split(",")
    if unknown := set(names) - set(MEASURES):
        parser.error(f"--only takes {', '.join(MEASURES)}, not {', '.join(unknown)}")

    programs = Programs(args.lazaret or built_lazaret(), args.llama)
    if subprocess.run(shlex.split(args.tests), cwd=ROOT).returncode != 0:
        sys.exit("The kernels are wrong on this GPU, so their speed was not measured.")
    models = make_models(args.model or list(MIXES), args.models)

    results = []
    for name in names:
        print(f"\n## {name}")
        for model in models:
            for figure in MEASURES[name](programs, model):
                results.append({"measure": name, "model": model.shape, **figure})
                cells = (
                    f"{k} {round(v, 2) if isinstance(v, float) else v}" for k, v in figure.items()
                )
                print(model.shape, *cells, sep=" | ", flush=True)
                if args.json:
                    args.json.write_text(json.dumps(results, indent=1))


if __name__ == "__main__":
    main()
