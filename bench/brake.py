#!/usr/bin/env python3
"""Measure how long `lazaret flags set NAME off` takes to be in force on every node.

The command returns once each node's engine has bound its new plan, so its running time is the
figure. `lazaret nodes`, timed in turn with it, shows what any command costs under the same load.
Every node is a process of its own, on loopback. Exits with 1 if any round takes over a second.
Needs: a build, and tests/fixtures.py for the default model.

    bench/brake.py [--nodes N] [--streams N] [--rounds N] [--model FILE] [--binary PATH]
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import ExitStack
from typing import Any

from coordinator import MODEL, QUESTION, TARGET, call, last_word, start

KERNEL = "decode_split"
LIMIT_SECONDS = 1.0


def stream_until(url: str, ended: threading.Event, statuses: list[int]) -> None:
    while not ended.is_set():
        request = QUESTION | {"max_tokens": 64, "ignore_eos": True}
        with call(url, "/v1/completions", request) as reply:
            reply.read()
            statuses.append(reply.status)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--nodes", type=int, default=5)
    parser.add_argument("--streams", type=int, default=10)
    parser.add_argument("--rounds", type=int, default=20)
    parser.add_argument("--model", default=str(MODEL))
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--binary", default=str(TARGET / "release" / "lazaret"))
    given = parser.parse_args()

    def timed(*arguments: str) -> tuple[float, Any]:
        began = time.perf_counter()
        output = subprocess.check_output([given.binary, *arguments, "--url", url, "--json"])
        return time.perf_counter() - began, json.loads(output)

    brakes: list[float] = []
    listings: list[float] = []
    statuses: list[int] = []
    with ExitStack() as stack:
        data = ["--data-dir", stack.enter_context(tempfile.TemporaryDirectory())]
        url = last_word(start(stack, given.binary, "coordinator", "--listen", "127.0.0.1:0", *data))
        model = ["--model", given.model, "--alias", "m", "--ctx-size", "256", "--kv-tokens", "4096"]
        device = ["--device", given.device, "--threads", "1"]
        nodes = [
            start(stack, given.binary, "node", "--join", url, *data, *model, *device)
            for _ in range(given.nodes)
        ]
        while [node["state"] for node in timed("nodes")[1]] != ["healthy"] * given.nodes:
            if any(node.poll() is not None for node in nodes):
                sys.exit("a node did not start")
            time.sleep(0.2)

        ended = threading.Event()
        for _ in range(given.streams):
            client = threading.Thread(target=stream_until, args=(url, ended, statuses))
            client.start()
            stack.callback(client.join)
        stack.callback(ended.set)
        for _ in range(given.rounds):
            time.sleep(0.5)
            listings.append(timed("nodes")[0])
            seconds, report = timed("flags", "set", KERNEL, "off")
            if len(report["changed"]) != given.nodes:
                sys.exit(f"the brake did not reach every node: {report}")
            brakes.append(seconds)
            timed("flags", "unset", KERNEL)

    failed = sum(status != 200 for status in statuses)
    print(
        f"{given.nodes} nodes, {given.streams} streams, {failed} of {len(statuses)} answers failed"
    )
    for name, times in [("the brake", brakes), ("lazaret nodes", listings)]:
        median, worst = statistics.median(times) * 1000, max(times) * 1000
        print(f"{name:14} median {median:5.0f} ms, worst {worst:5.0f} ms")
    sys.exit(failed > 0 or max(brakes) > LIMIT_SECONDS)


if __name__ == "__main__":
    main()
