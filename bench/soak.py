#!/usr/bin/env python3
"""Run a fleet under load, drills and cancellations, and say whether it leaks or loses anything.

In each round one node is harmed and recovers, the load goes on a while and then stops, and every
process is read at rest. The last node is never harmed, so that one engine lasts the whole run.
Afterwards a fresh node for each plan answers every request again, alone, and the bits are compared.
Exits with 1 if the verdict is bad. Everything listens on loopback. Linux only.
Needs: a build, and tests/fixtures.py for the default model.

    bench/soak.py [--minutes N] [--clients N] [--model FILE] [--device D] [--binary PATH]
"""

import argparse
import itertools
import json
import signal
import sys
import tempfile
import time
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path

from soak_fleet import HARMS, Fleet, Stuck
from soak_load import Broken, Tally, answer, load
from soak_verdict import MIB, Reading, flatness

from coordinator import MODEL, TARGET, call

NODES = ["a", "b", "c", "spared"]
CALM_SECONDS = 5
# What the status page and Prometheus ask for.
WATCHED = ("/", "/admin/v1/traffic", "/admin/v1/models", "/admin/v1/rollouts", "/metrics")


def node_options(given: argparse.Namespace) -> list[str]:
    model = ["--model", given.model, "--alias", "m", "--ctx-size", "512", "--kv-tokens", "4096"]
    limits = ["--probation", "2", "--step-timeout", "5"]
    return [*model, *limits, "--device", given.device, "--threads", "1"]


def soak(fleet: Fleet, given: argparse.Namespace, tally: Tally, readings: list[Reading]) -> None:
    began = time.monotonic()
    for name, how in zip(itertools.cycle(NODES[:-1]), itertools.cycle(HARMS)):
        with load(fleet.url, given.clients, tally):
            time.sleep(CALM_SECONDS / 2)
            fleet.harm(name, how)
            for path in WATCHED:
                with call(fleet.url, path) as reply:
                    reply.read()
            time.sleep(CALM_SECONDS / 2)
        now = Reading(time.monotonic() - began, tally.requests(), fleet.at_rest())
        readings.append(now)
        memory = sum(it.memory_bytes for it in now.held.values()) / MIB
        figures = f"{now.requests:,} requests, {tally.failures.total()} failed, {memory:.0f} MiB"
        print(f"{now.seconds:5.0f} s  {figures}, after {how} on {name}", file=sys.stderr)
        if now.seconds >= given.minutes * 60:
            return


def wrong_bits(
    given: argparse.Namespace, folder: Path, plans: dict[str, list[str]], tally: Tally
) -> list[str]:
    wrong = []
    for plan in {plan for plan, _, _ in tally.answers}:
        own = {
            (number, digest): n for (of, number, digest), n in tally.answers.items() if of == plan
        }
        off = [f"--kernel={kernel}=off" for kernel in plans.get(plan, [])]
        with ExitStack() as stack:
            options = [*node_options(given), *off]
            fresh = Fleet(stack, given.binary, folder / plan, ["fresh"], options)
            right = {number: answer(fresh.url, number) for number in {number for number, _ in own}}
        if count := sum(n for (number, it), n in own.items() if right[number] != (plan, it)):
            wrong.append(f"{count} answers under plan {plan[:8]} differ from a fresh node's")
    return wrong


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--clients", type=int, default=8)
    parser.add_argument("--model", default=str(MODEL))
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--binary", default=str(TARGET / "release" / "lazaret"))
    given = parser.parse_args()
    for path in (given.binary, given.model):
        if not Path(path).exists():
            sys.exit(f"{path} is missing: see --help, and docs/testing.md")
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("stopped"))

    folder, tally, wrong = Path(tempfile.mkdtemp(prefix="lazaret-soak-")), Tally(), []
    readings: list[Reading] = []
    print(f"Logs and readings are kept in {folder}", file=sys.stderr)
    try:
        with ExitStack() as stack:
            fleet = Fleet(stack, given.binary, folder / "fleet", NODES, node_options(given))
            soak(fleet, given, tally, readings)
            incidents = fleet.get("incidents")
        print(f"{len(readings)} rounds and {len(incidents)} incidents. After each, no KV was held.")
        # Nothing here makes an answer wrong, and nothing harms the last node.
        for it in incidents:
            if it["fault"] == "wrong-answer" or it["node"] == NODES[-1]:
                wrong.append(f"{it['node']} had an incident that no drill caused: {it['fault']}")
        wrong += wrong_bits(given, folder, fleet.plans, tally)
    except (Stuck, Broken, OSError) as error:
        wrong.append(f"it could not go on: {error}")
    (folder / "readings.json").write_text(json.dumps([asdict(it) for it in readings]))

    table, growth = flatness(readings)
    wrong += [f"{n} requests failed: {why}" for why, n in tally.failures.most_common(10)] + growth
    print(f"{tally.answers.total():,} answers were whole, and {tally.cancelled:,} were cancelled.")
    print(f"\nAt rest, in the second quarter of the run → in the last:\n\n{table}\n")
    print(
        "\n".join(f"FAILED: {it}" for it in wrong)
        or "PASSED: nothing grew, and every bit was right."
    )
    sys.exit(1 if wrong else 0)


if __name__ == "__main__":
    main()
