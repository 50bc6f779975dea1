#!/usr/bin/env python3
"""Compares `-ngl`, `--host-weights` and `--prefill-device` with `--device cpu`.

    bench/placement.py target/release/lazaret model.gguf

Each placement serves the same greedy requests, and is then timed by `lazaret bench`. The exit
status is 1 unless `-ngl 0` has the CPU's bits, `--host-weights` has the GPU's, and every answer is
within tolerance of the CPU's. It needs only the standard library.
"""

import argparse
import json
import math
import statistics
import subprocess
import sys
import tempfile
import urllib.request
from typing import Any

TOLERANCE = 0.01
SEEDS = ["The history of the lighthouse", "def merge(left, right):", "A recipe for bread", "1, 2,"]

Ranking = dict[str, float]


class Server:
    def __init__(self, binary: str, model: str, options: list[str], folder: str) -> None:
        where = ["--alias", "m", "--listen", "127.0.0.1:0", "--data-dir", folder, "-c", "1024"]
        command = [binary, "serve", model, *where, *options]
        self.child = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
        for line in self.child.stdout or []:
            if line.startswith("Listening on "):
                self.url = line.split()[-1]
            if line.startswith("Ready: "):
                return
        sys.exit(f"{' '.join(command)} failed")

    def complete(self, prompt: str, tokens: int) -> Any:
        settings = {"temperature": 0, "max_tokens": tokens, "logprobs": 20, "ignore_eos": True}
        body = json.dumps({"model": "m", "prompt": prompt} | settings).encode()
        headers = {"content-type": "application/json"}
        request = urllib.request.Request(f"{self.url}/v1/completions", body, headers)
        with urllib.request.urlopen(request, timeout=600) as response:
            return json.load(response)["choices"][0]["logprobs"]


def answers(arguments: argparse.Namespace, options: list[str]) -> list[Any]:
    """Prompts of up to three pages, that end at many places in a page."""
    prompts = [f"{seed} " * times + seed for seed in SEEDS for times in (0, 7, 13, 24)]
    with tempfile.TemporaryDirectory() as folder:
        server = Server(arguments.binary, arguments.model, options, folder)
        try:
            return [server.complete(prompt, arguments.tokens) for prompt in prompts]
        finally:
            server.child.terminate()
            server.child.wait()


def divergence(expected: Ranking, found: Ranking) -> float:
    """KL over the tokens that both rank, with all the others as one."""
    pairs = [(math.exp(expected[it]), math.exp(found[it])) for it in expected.keys() & found.keys()]
    rest = [max(1 - sum(pair[side] for pair in pairs), 1e-7) for side in (0, 1)]
    return sum(p * math.log(p / q) for p, q in [*pairs, (rest[0], rest[1])] if p > 0 and q > 0)


def divergences(expected: list[Any], found: list[Any]) -> list[float]:
    """At each position up to which the two answers have the same tokens."""
    result = []
    for a, b in zip(expected, found, strict=True):
        for index, token in enumerate(a["tokens"]):
            result.append(divergence(a["top_logprobs"][index], b["top_logprobs"][index]))
            if token != b["tokens"][index]:
                break
    return result


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary")
    parser.add_argument("model")
    parser.add_argument("--tokens", type=int, default=32, help="in each answer")
    parser.add_argument("--bench", default="-p 512 -n 64 -r 3", help="options of lazaret bench")
    arguments = parser.parse_args()

    def report(command: str, options: list[str]) -> Any:
        words = [arguments.binary, command, arguments.model, "--json", *options]
        return json.loads(subprocess.run(words, check=True, stdout=subprocess.PIPE).stdout)

    cpu, gpu = "--device cpu", "--device vulkan"
    half = report("plan", cpu.split())["memory"][0]["layers"] // 2
    # Each with the placement whose bits it must have, if there is one.
    placements = {
        cpu: None,
        f"{gpu} -ngl 0": cpu,
        gpu: None,
        f"{gpu} -ngl {half}": None,
        f"{gpu} --host-weights": gpu,
        f"{gpu} --prefill-device cpu": None,
        f"{cpu} --prefill-device vulkan": None,
    }
    print("| Options | Splits | Prefill | Decode | Mean KL | Tokens | Same bits as |")
    print("|---|--:|--:|--:|--:|--:|---|")
    given, passed = {}, True
    for words, twin in placements.items():
        options = words.split()
        given[words] = answers(arguments, options)
        found = divergences(given[cpu], given[words])
        mean, is_twin = statistics.mean(found), twin is None or given[twin] == given[words]
        passed &= is_twin and mean <= TOLERANCE
        speeds = report("bench", options + arguments.bench.split())
        cells = [f"`{words}`", report("plan", options)["splits"]]
        cells += [f"{test['tokens_per_second']:.0f}" for test in speeds]
        cells += [f"{mean:.5f}", len(found), (twin or "") if is_twin else f"NOT {twin}"]
        print("|", " | ".join(map(str, cells)), "|", flush=True)
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
