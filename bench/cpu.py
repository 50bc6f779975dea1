#!/usr/bin/env python3
"""Compare Lazaret's CPU back end with llama.cpp built for this machine, and print the ratios.

The two take turns, round after round, so that a slow spell of the machine falls on both. The first
run builds them and makes the models. Linux only.
Needs: pip install gguf numpy huggingface_hub cmake ninja scikit-build-core

    bench/cpu.py [--threads N] [--rounds N]
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "lazaret"
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
# Each model's name, and the tool and arguments that make it.
MODELS = {
    "SmolLM2-135M-Q8_0": ["hf_to_gguf.py", SMOLLM2, "q8_0"],
    "SmolLM2-135M-BF16": ["hf_to_gguf.py", SMOLLM2, "bf16"],
    "Qwen3-0.6B-Q4_K_M": ["synth_gguf.py", "qwen3-0.6b", "q4_k_m"],
}
TESTS = {"tg": "decode", "pp": "prefill"}


@dataclass
class Run:
    """Tokens a second by test and depth, and the cores that other programs kept busy meanwhile."""

    speeds: dict[tuple[str, int], list[float]]
    other_cores: float


def model_file(name: str) -> Path:
    path = CACHE / "bench" / f"{name}.gguf"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        tool, *arguments = MODELS[name]
        partial = path.with_suffix(".partial")
        subprocess.run([sys.executable, ROOT / "tools" / tool, *arguments, partial], check=True)
        partial.rename(path)
    return path


def built_lazaret() -> Path:
    subprocess.run(["cargo", "build", "--release", "--locked"], cwd=ROOT, check=True)
    return ROOT / os.environ.get("CARGO_TARGET_DIR", "target") / "release" / "lazaret"


def built_llama_bench() -> Path:
    folder = CACHE / "llama.cpp-native"
    program = folder / "bin" / "llama-bench"
    if not program.exists():
        subprocess.run([ROOT / "bench" / "build_llama_cpp.sh", folder, program.name], check=True)
    return program


def others_seconds() -> float:
    """The machine's busy and stolen CPU time so far, less that of our own children."""
    user, nice, system, _, _, irq, softirq, steal = map(
        int, Path("/proc/stat").read_text().split()[1:9]
    )
    own = os.times()
    ticks = user + nice + system + irq + softirq + steal
    return ticks / os.sysconf("SC_CLK_TCK") - own.children_user - own.children_system


def output_of(command: list[str | Path]) -> tuple[Any, float]:
    """What the command prints as JSON, and the cores that other programs used while it ran."""
    began, others = time.monotonic(), others_seconds()
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode != 0:
        sys.exit(f"{command[0]} failed with status {result.returncode}:\n{result.stderr}")
    return json.loads(result.stdout), (others_seconds() - others) / (time.monotonic() - began)


def run_lazaret(program: Path, model: Path, options: list[str]) -> Run:
    rows, others = output_of([program, "bench", model, "--device", "cpu", "--json", *options])
    return Run({(row["test"], row["depth"]): row["samples"] for row in rows}, others)


def run_llama_cpp(program: Path, model: Path, options: list[str]) -> Run:
    rows, others = output_of([program, "-m", model, "-fa", "1", "-o", "json", *options])
    speeds = {("tg" if row["n_gen"] else "pp", row["n_depth"]): row["samples_ts"] for row in rows}
    return Run(speeds, others)


def median(runs: list[Run], case: tuple[str, int]) -> float:
    return statistics.median(speed for run in runs for speed in run.speeds[case])


def report(name: str, ours: list[Run], theirs: list[Run]) -> None:
    for case in sorted(ours[0].speeds, key=lambda case: (TESTS[case[0]], case[1])):
        rounds = [median([a], case) / median([b], case) for a, b in zip(ours, theirs, strict=True)]
        own, peer = median(ours, case), median(theirs, case)
        print(
            f"| {name} | {TESTS[case[0]]} | {case[1]:,} | {own:,.1f} | {peer:,.1f} "
            f"| {own / peer:.2f} | {min(rounds):.2f}–{max(rounds):.2f} |",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3, help="turns that each program takes")
    parser.add_argument("--repetitions", type=int, default=2, help="timed runs in each turn")
    parser.add_argument("--depths", default="0,2000")
    parser.add_argument("--model", choices=MODELS, action="append", help="default: all")
    parser.add_argument("--lazaret", type=Path, help="default: a release build of this checkout")
    parser.add_argument("--llama-bench", type=Path, help="default: built by build_llama_cpp.sh")
    args = parser.parse_args()
    if min(args.threads, args.rounds, args.repetitions) < 1:
        parser.error("--threads, --rounds and --repetitions are each at least 1")

    lazaret, llama_bench = args.lazaret or built_lazaret(), args.llama_bench or built_llama_bench()
    models = {name: model_file(name) for name in args.model or MODELS}
    options = ["--threads", str(args.threads), "-p", "512", "-n", "32"]
    options += ["-d", args.depths, "-r", str(args.repetitions)]

    print("| model | test | depth | Lazaret | llama.cpp | ratio | by round |")
    print("|---|---|--:|--:|--:|--:|--:|")
    busy: list[float] = []
    for name, model in models.items():
        ours, theirs = [], []
        for _ in range(args.rounds):
            ours.append(run_lazaret(lazaret, model, options))
            theirs.append(run_llama_cpp(llama_bench, model, options))
        report(name, ours, theirs)
        busy += [run.other_cores for run in ours + theirs]
    print(
        f"\nTokens a second, medians. Other programs kept {statistics.mean(busy):.2f} of "
        f"{os.cpu_count()} cores busy, and {max(busy):.2f} in the worst turn."
    )


if __name__ == "__main__":
    main()
