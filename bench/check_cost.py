#!/usr/bin/env python3
"""Keep a running fleet busy, and print the share of each node's work that goes to checking it.

The shares come from the nodes' own counters. Let it run for several rounds of canaries: a node
rests for 100 times a round's length, and for 30 seconds at least.

    check_cost.py http://127.0.0.1:8080 --streams 8 --seconds 300
"""

import argparse
import itertools
import json
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor

from serve_bench import Server

PARTS = ("clients", "audits", "canaries")


def spent(url: str) -> dict[str, list[int]]:
    """Milliseconds, by node, for its first model."""
    with urllib.request.urlopen(f"{url}/admin/v1/nodes", timeout=10) as reply:
        works = {node["name"]: node["models"][0]["work"] or {} for node in json.load(reply)}
    return {name: [it.get(f"{part}_millis", 0) for part in PARTS] for name, it in works.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("url")
    parser.add_argument("--streams", type=int, default=8)
    parser.add_argument("--seconds", type=float, default=300)
    parser.add_argument("--tokens", type=int, default=128)
    args = parser.parse_args()
    server, seeds, before = Server(args.url), itertools.count(), spent(args.url)
    ends = time.monotonic() + args.seconds

    def client(_: int) -> None:
        while time.monotonic() < ends:
            server.chat(next(seeds), args.tokens)

    with ThreadPoolExecutor(args.streams) as pool:
        list(pool.map(client, range(args.streams)))
    print(f"{next(seeds)} requests")
    for name, after in spent(args.url).items():
        each = [now - then for now, then in zip(after, before[name], strict=True)]
        total = max(sum(each), 1)
        shares = ", ".join(f"{part} {it / total:.2%}" for part, it in zip(PARTS, each, strict=True))
        print(f"{name}: {total / 1e3:.0f} s of work: {shares}")


if __name__ == "__main__":
    main()
