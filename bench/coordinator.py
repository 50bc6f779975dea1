#!/usr/bin/env python3
"""Measure the coordinator against a node that answers at once, and beside vllm-router.

The node, the client and whichever proxy is being measured share this machine's cores. The proxies
take turns, round after round. Everything listens on loopback. Linux only.
Needs: pip install vllm-router; and tests/fixtures.py, for the model whose engine is killed.

    bench/coordinator.py [--rounds N] [--streams N] [--router PATH] [--profile release|dev]
"""

import argparse
import http.client
import itertools
import json
import os
import resource
import shutil
import signal
import socket
import statistics
import subprocess
import tempfile
import time
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
TARGET = Path(os.environ.get("CARGO_TARGET_DIR") or ROOT / "target")
FIXTURES = Path(os.environ.get("LAZARET_FIXTURES") or ROOT / "target" / "fixtures")
MODEL = FIXTURES / "tiny" / "tiny-qwen3-q4_k_m.gguf"
QUESTION = {"model": "m", "prompt": "Why is the sky blue?"}


def start(stack: ExitStack, *command: str | Path) -> subprocess.Popen[str]:
    quiet = dict(os.environ) | {"LAZARET_LOG": "off"}
    child = stack.enter_context(
        subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=quiet)
    )
    stack.callback(child.kill)
    return child


def last_word(child: subprocess.Popen[str]) -> str:
    assert child.stdout
    return (child.stdout.readline().split() or [""])[-1]


def call(url: str, path: str, body: Any = None) -> http.client.HTTPResponse:
    connection = http.client.HTTPConnection(url.removeprefix("http://"), timeout=60)
    headers = {"content-type": "application/json", "connection": "close"}
    connection.request("POST" if body else "GET", path, body and json.dumps(body), headers)
    return connection.getresponse()


def wait_for(url: str) -> None:
    for _ in range(600):
        with suppress(OSError), call(url, "/v1/completions", QUESTION | {"max_tokens": 1}) as reply:
            if reply.status == 200:
                return
        time.sleep(0.1)
    raise SystemExit(f"nothing answered at {url}")


def free_port() -> str:
    with closing(socket.create_server(("127.0.0.1", 0))) as listener:
        return str(listener.getsockname()[1])


def peak_megabytes(pid: int) -> float:
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("VmHWM")) * 1024 / 1e6


def spread(values: list[float], digits: int) -> str:
    middle, low, high = statistics.median(values), min(values), max(values)
    return f"{middle:,.{digits}f} ({low:,.{digits}f} to {high:,.{digits}f})"


def measure_proxies(folder: Path, router: str, rounds: int, streams: int) -> None:
    rig = folder / "examples" / "coordinator_rig"
    with ExitStack() as stack:
        # The node that answers at once takes no audits, which are the nodes' work in any case.
        options = ["--listen", "127.0.0.1:0", "--audit-share", "0"]
        coordinator = start(stack, folder / "lazaret", "coordinator", *options)
        urls = {"lazaret": last_word(coordinator)}
        urls["no proxy"] = last_word(start(stack, rig, "node", urls["lazaret"]))
        port = free_port()
        options = ["--host", "127.0.0.1", "--port", port, "--log-level", "error"]
        options += ["--prometheus-host", "127.0.0.1", "--prometheus-port", free_port()]
        start(stack, router, *options, "--worker-urls", urls["no proxy"])
        urls["vllm-router"] = f"http://127.0.0.1:{port}"
        for url in urls.values():
            wait_for(url)

        results: dict[tuple[str, str], list[float]] = {}
        for _, test, name in itertools.product(range(rounds), ["first", "relay"], urls):
            figure = float(subprocess.check_output([rig, test, urls[name]]))
            results.setdefault((name, test), []).append(figure)
        print(f"{'':12} {'first token, ms':26} tokens a second")
        for name in urls:
            first, relay = spread(results[name, "first"], 3), spread(results[name, "relay"], 0)
            print(f"{name:12} {first:26} {relay}")

        held = last_word(start(stack, rig, "hold", urls["lazaret"], str(streams)))
        peak = peak_megabytes(coordinator.pid)
        print(f"With {int(held):,} streams open, the coordinator's peak memory is {peak:.0f} MB")


def pause_after_a_crash(folder: Path, nodes: int) -> float:
    """The longest gap in a stream whose engine is killed, in milliseconds."""
    with ExitStack() as stack:
        data = stack.enter_context(tempfile.TemporaryDirectory())
        options = ["--listen", "127.0.0.1:0", "--device", "cpu", "--threads", "1", "--alias", "m"]
        options += ["--nodes", str(nodes), "--data-dir", data]
        server = start(stack, folder / "lazaret", "serve", MODEL, *options)
        url = last_word(server)
        last_word(server)
        engines = {it["name"]: it["engine_pid"] for it in json.load(call(url, "/admin/v1/nodes"))}
        body = QUESTION | {"stream": True, "max_tokens": 2000, "ignore_eos": True}
        reply = call(url, "/v1/completions", body)
        times = []
        for line in reply:
            times.append(time.monotonic())
            if len(times) == 20:
                os.kill(engines[reply.getheader("x-lazaret-node")], signal.SIGKILL)
            if line.startswith(b'data: {"error"'):
                raise SystemExit(f"the stream failed: {line.decode()}")
        if not any(it["models"][0]["faults"] for it in json.load(call(url, "/admin/v1/nodes"))):
            raise SystemExit("the stream was over before its engine was killed")
        return max(after - before for before, after in itertools.pairwise(times)) * 1000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--streams", type=int, default=5000)
    parser.add_argument("--router", default="vllm-router")
    parser.add_argument("--profile", choices=["release", "dev"], default="release")
    args = parser.parse_args()
    if not shutil.which(args.router):
        raise SystemExit(f"{args.router} is not there: pip install vllm-router, or give --router")
    if not MODEL.exists():
        raise SystemExit(f"{MODEL} is missing: make it with tests/fixtures.py")
    targets = ["-p", "lazaret", "-p", "lazaret-server", "--bins", "--example", "coordinator_rig"]
    subprocess.run(["cargo", "build", "--profile", args.profile, *targets], cwd=ROOT, check=True)
    folder = TARGET / ("debug" if args.profile == "dev" else "release")
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))

    measure_proxies(folder, args.router, args.rounds, args.streams)
    for nodes in (2, 1):
        pauses = [pause_after_a_crash(folder, nodes) for _ in range(args.rounds)]
        print(f"Pause after a crash in a fleet of {nodes}, in ms: {spread(pauses, 0)}")


if __name__ == "__main__":
    main()
