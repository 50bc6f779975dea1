"""The measurements of gpu.py. Each yields rows of figures for one model."""

import json
import os
import statistics
import subprocess
import sys
import time
import urllib.error
import urllib.request
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from socket import create_server
from typing import Any

from serve_bench import Server, sameness, throughput

Figures = Iterator[dict[str, Any]]

# The llama.cpp of llama-cpp-python 0.3.38 over b9222, both on Vulkan, measured in one run on an
# H100: at depth 0 and at depth 4,800. Only b9222 can be installed as a package.
NEWEST_OVER_B9222 = {
    ("qwen3-0.6b", "tg"): (525 / 509, 429 / 419),
    ("qwen3-4b", "tg"): (244 / 224, 209 / 199),
    ("qwen3-coder-30b-a3b", "tg"): (220 / 224, 181 / 185),
    ("qwen3-0.6b", "pp"): (46772 / 41172, 29049 / 24630),
    ("qwen3-4b", "pp"): (14795 / 12172, 11244 / 9178),
    ("qwen3-coder-30b-a3b", "pp"): (9980 / 8732, 7410 / 6559),
}
# All of them, since a kernel's boundaries move with the model and the tuning.
DEPTHS = sorted({*range(0, 32801, 100), 1470, 16384, 32768})
STREAMS = list(range(1, 65))
# The largest of hundreds of steps may be noise, so one that falls by more than this many percent is
# measured again. The targets are 2 and 10.
DOUBTFUL_DEPTH_FALL = 1.5
DOUBTFUL_STREAMS_FALL = 8


@dataclass(frozen=True)
class Model:
    shape: str
    path: Path


@dataclass(frozen=True)
class Programs:
    lazaret: Path
    llama: Path

    def bench(
        self, model: Model, options: str, temperature: float = 1
    ) -> dict[tuple[str, int, int], float]:
        """Medians by test, depth and streams, over every turn of a case. By default tokens are
        drawn at random, as llama-bench's are: greedy streams fall into loops, and on a mixture
        then read few experts."""
        command = [self.lazaret, "bench", model.path, "--device", "vulkan", "--json"]
        rows = json.loads(output_of(command, f"--temperature {temperature} {options}"))
        samples: dict[tuple[str, int, int], list[float]] = defaultdict(list)
        for row in rows:
            samples[row["test"], row["depth"], row["streams"]] += row["samples"]
        return {case: statistics.median(speeds) for case, speeds in samples.items()}

    def llama_bench(self, model: Model, options: str, **env: str) -> dict[tuple[str, int], float]:
        command = [self.llama / "llama-bench", "-m", model.path]
        rows = json.loads(output_of(command, f"-fa 1 -o json {options}", **env))
        return {
            ("tg" if r["n_gen"] else "pp", r["n_depth"]): statistics.median(r["samples_ts"])
            for r in rows
        }

    def serve(self, model: Model) -> list[str | Path]:
        """Canaries are put off: their first round has the CPU compute a reference."""
        options = "--device vulkan --listen 127.0.0.1:PORT --canary-interval 3600"
        return [self.lazaret, "serve", model.path, *options.split()]


def output_of(command: list[Any], options: str, **env: str) -> str:
    done = subprocess.run(
        [*command, *options.split()], capture_output=True, text=True, env=os.environ | env
    )
    if done.returncode != 0:
        sys.exit(f"{command[0]} failed with status {done.returncode}:\n{done.stderr[-2000:]}")
    return done.stdout


def single(programs: Programs, model: Model) -> Figures:
    """One stream. The deep case goes first, and so also warms llama.cpp's pipelines."""
    options = "-p 512 -n 128 -d 4800,0 -r 5"
    ours, theirs = programs.bench(model, options), programs.llama_bench(model, options)
    for (test, depth), peer in sorted(theirs.items()):
        own, scale = ours[test, depth, 1], NEWEST_OVER_B9222[model.shape, test][depth > 0]
        speeds = {
            "lazaret": own,
            "b9222": peer,
            "ratio": own / peer,
            "to newest": own / peer / scale,
        }
        yield {"test": test, "depth": depth, **speeds}


def portable(programs: Programs, model: Model) -> Figures:
    """Prefill when llama.cpp, like Lazaret always, uses no extension of NVIDIA's own."""
    options = "-p 512 -n 0 -d 4800,0 -r 3"
    ours = programs.bench(model, options)
    theirs = programs.llama_bench(model, options, GGML_VK_DISABLE_COOPMAT2="1")
    for (test, depth), peer in sorted(theirs.items()):
        own = ours[test, depth, 1]
        yield {"test": test, "depth": depth, "lazaret": own, "b9222": peer, "ratio": own / peer}


def scan(
    measure: Callable[[str], dict[int, float]], points: list[int], step: int, doubtful_fall: float
) -> dict[int, dict[str, float]]:
    """The speed at each point, and its change from `step` before. `measure` takes points with
    commas between them. Both sides of a doubtful fall are measured again, in three turns each."""

    def change(speeds: dict[int, float], point: int) -> float:
        return 100 * (speeds[point] / speeds[point - step] - 1)

    speeds = measure(",".join(map(str, points)))
    changes = {point: change(speeds, point) for point in points if point - step in speeds}
    doubtful = [point for point in changes if changes[point] < -doubtful_fall]
    turns = ",".join(f"{point - step},{point}" for point in doubtful for _ in range(3))
    again = measure(turns) if doubtful else {}

    figures = {point: {"lazaret": speeds[point]} for point in points}
    for point in changes:
        figures[point]["change %"] = changes[point]
    for point in doubtful:
        figures[point]["again %"] = change(again, point)
    return figures


def streams(programs: Programs, model: Model) -> Figures:
    """Decode of many streams in the engine, each after a prompt of 128 tokens."""

    def measure(counts: str) -> dict[int, float]:
        speeds = programs.bench(model, f"-p 0 -n 128 -d 128 -r 1 --streams {counts}")
        return {count: speed for (_, _, count), speed in speeds.items()}

    ours = scan(measure, STREAMS, 1, DOUBTFUL_STREAMS_FALL)
    command = [programs.llama / "llama-batched-bench", "-m", model.path]
    options = "-fa on -c 16384 -npp 128 -ntg 128 -npl 8,32,8,32 --output-format jsonl"
    rows = [json.loads(row) for row in output_of(command, options).splitlines() if row[:1] == "{"]
    theirs = {row["pl"]: row["speed_tg"] for row in rows}
    for count, figure in ours.items():
        if count in theirs:
            figure |= {"b9222": theirs[count], "ratio": figure["lazaret"] / theirs[count]}
        yield {"streams": count, **figure}


def depths(programs: Programs, model: Model) -> Figures:
    """Decode against depth, and at some depths with decode_split off."""

    def measure(depths: str) -> dict[int, float]:
        speeds = programs.bench(model, f"-p 0 -n 32 -r 3 -d {depths}")
        return {depth: speed for (_, depth, _), speed in speeds.items()}

    ours = scan(measure, DEPTHS, 100, DOUBTFUL_DEPTH_FALL)
    off = programs.bench(model, "-p 0 -n 16 -r 2 -d 0,2000,4800,16384 --kernel decode_split=off")
    for depth, figure in ours.items():
        if ("tg", depth, 1) in off:
            figure["decode_split off"] = off["tg", depth, 1]
        yield {"depth": depth, **figure}


def token_times(url: str, name: str, prompt: str, tokens: int, **extra: Any) -> list[float]:
    """When each piece of a streamed answer arrived."""
    body = {"model": name, "messages": [{"role": "user", "content": prompt}], "stream": True}
    body |= {"max_tokens": tokens, "ignore_eos": True, **extra}
    request = urllib.request.Request(
        f"{url}/v1/chat/completions",
        json.dumps(body).encode(),
        {"content-type": "application/json"},
    )
    with urllib.request.urlopen(request, timeout=120) as reply:
        return [
            time.perf_counter()
            for line in reply
            if b'"content":"' in line and b'"role"' not in line
        ]


@contextmanager
def serving(command: list[str | Path], ready: str) -> Iterator[tuple[Server, float]]:
    """A server on a free port, and the seconds from its start to its first token."""
    with create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    url, started = f"http://127.0.0.1:{port}", time.perf_counter()
    words = [
        word if isinstance(word, Path) else word.replace("PORT", str(port)) for word in command
    ]
    with subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            while True:
                try:
                    urllib.request.urlopen(url + ready, timeout=10).close()
                    break
                except (urllib.error.URLError, ConnectionError):
                    if process.poll() is not None or time.perf_counter() - started > 120:
                        sys.exit(f"{command[0]} did not come up")
                    time.sleep(0.02)
            server = Server(url)
            server.chat(0, 1)
            yield server, time.perf_counter() - started
        finally:
            process.kill()


def many_streams(server: Server) -> dict[str, Any]:
    throughput(server, 32, 16)
    speed = statistics.median(throughput(server, 32, 128) for _ in range(3))
    return {"32 streams": speed, "sameness": sameness(server, [1, 2, 3, 4, 6, 7, 12, 16, 24, 31])}


def many_streams_in_engine(programs: Programs, model: Model, prompt: int) -> float:
    """The work of `many_streams` with no server: generated tokens a second, prefill included."""
    prefill = programs.bench(model, f"-p {prompt} -n 0 -r 3 --streams 32")["pp", 0, 32]
    decode = programs.bench(model, f"-p 0 -n 128 -d {prompt} -r 3 --streams 32", temperature=0)
    return 128 / (prompt / prefill + 128 / decode["tg", prompt, 32])


def longest_stall(server: Server) -> float:
    """The longest wait of a running stream while a prompt of 16,000 words arrives."""
    with ThreadPoolExecutor() as pool:
        running = pool.submit(token_times, server.url, server.model, "why", 1000, temperature=1)
        time.sleep(0.1)
        token_times(server.url, server.model, "sky sea " * 8000, 1)
        return max(later - earlier for earlier, later in pairwise(running.result()))


def used_memory_mib() -> int:
    """Once it has settled: the driver takes a while to free what a killed server held."""
    query = "--query-gpu=memory.used --format=csv,noheader,nounits"
    readings: list[int] = []
    while len(readings) < 2 or (readings[-1] != readings[-2] and len(readings) < 10):
        time.sleep(1)
        readings.append(int(output_of(["nvidia-smi"], query).split()[0]))
    return readings[-1]


def http(programs: Programs, model: Model) -> Figures:
    """Through HTTP. Each server is started twice, so that its driver's shader cache is warm."""
    in_engine = programs.bench(model, "-p 0 -n 512 -d 16 -r 3 --top-p 0.9")["tg", 16, 1]
    with serving(programs.serve(model), "/ready") as (_, first_start):
        pass
    with serving(programs.serve(model), "/ready") as (server, start):
        runs = [
            token_times(server.url, server.model, "why", 512, temperature=1, top_p=0.9)
            for _ in range(4)
        ]
        gap = statistics.median((times[-1] - times[0]) / 511 for times in runs[1:])
        many, prompt = many_streams(server), server.chat(0, 1)["usage"]["prompt_tokens"]
        yield {"server": "lazaret", "first start s": first_start, "start s": start, **many}
        yield {
            "gap over bench %": 100 * (gap * in_engine - 1),
            "stall ms": 1000 * longest_stall(server),
        }
    unserved = many_streams_in_engine(programs, model, prompt)
    yield {"32 streams in the engine": unserved, "kept %": 100 * many["32 streams"] / unserved}

    peer: list[str | Path] = [programs.llama / "llama-server", "-m", model.path, "--port", "PORT"]
    peer += ["-fa", "on", "-np", "32", "-c", "32768"]
    with serving(peer, "/health"):
        pass
    with serving(peer, "/health") as (server, start):
        throughput(server, 32, 16)
        yield {"server": "b9222", "start s": start, "32 streams": throughput(server, 32, 128)}


def memory(programs: Programs, model: Model) -> Figures:
    """GPU memory beyond the file's bytes and the cache. NVIDIA only."""
    tokens = 8192
    layers, kv_heads = {"qwen3-0.6b": (28, 8), "qwen3-4b": (36, 8)}.get(model.shape, (48, 4))
    needed = model.path.stat().st_size + tokens * layers * kv_heads * 128 * 4
    before = used_memory_mib()
    with serving([*programs.serve(model), "--kv-tokens", str(tokens)], "/ready") as (server, _):
        throughput(server, 32, 16)
        yield {"beyond weights and cache MiB": used_memory_mib() - before - needed / 2**20}


MEASURES: dict[str, Callable[[Programs, Model], Figures]] = {
    measure.__name__: measure for measure in (single, portable, streams, depths, memory, http)
}
